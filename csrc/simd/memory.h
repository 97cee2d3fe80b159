// Loads and stores of whole and partial vectors. Sixteen-bit floats become fp32 in registers.
#pragma once

#include <cstring>

#include "simd/vector.h"

namespace chanattn {

enum class Half : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

// The type in which elements of type T are computed.
template <class T>
using Accumulator =
    std::conditional_t<std::is_same_v<std::remove_const_t<T>, double>, double, float>;

// A lane count that is known to fill the vector. Other counts are ints.
struct Whole {};

using Words = VectorOf<std::uint32_t, kLanes<float>>::type;
using HalfWords = VectorOf<std::uint16_t, kLanes<float>>::type;
template <class T>
using Stored = std::conditional_t<sizeof(T) == 2, HalfWords, Vec<Accumulator<T>>>;

INLINE Words to_words(HalfWords bits) {
#if defined(__AVX512F__)
  return (Words)_mm512_cvtepu16_epi32((__m256i)bits);
#elif defined(__AVX2__)
  return (Words)_mm256_cvtepu16_epi32((__m128i)bits);
#else
  return __builtin_convertvector(bits, Words);
#endif
}

// Every lane must fit.
INLINE HalfWords to_half_words(Words bits) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return (HalfWords)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits),
                                     _mm256_extracti128_si256((__m256i)bits, 1));
#else
  return __builtin_convertvector(bits, HalfWords);
#endif
}

template <class T>
INLINE Vec<Accumulator<T>> widen(Stored<T> stored) {
  using V = Vec<float>;
  if constexpr (std::is_same_v<T, BFloat16>) {
    return (V)(to_words(stored) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return _mm512_cvtph_ps((__m256i)stored);
#elif defined(__AVX2__)
    return _mm256_cvtph_ps((__m128i)stored);
#else
    const Words bits = to_words(stored), size = bits & 0x7fff;
    const Words normal = (size << 13) + (112 << 23), special = (size << 13) | 0x7f800000;
    const Words subnormal = (Words)((V)(size | 0x3f000000) - 0.5f);  // At ½, one unit is 2⁻²⁴.
    return (V)((size < 0x400 ? subnormal : size < 0x7c00 ? normal : special) | (bits >> 15 << 31));
#endif
  } else {
    return stored;
  }
}

// Rounds to nearest, ties to even.
template <class T>
INLINE Stored<T> narrow(Vec<Accumulator<T>> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const Words bits = (Words)value, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return to_half_words(value == value ? rounded : Words{} + 0x7fc0);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    return (HalfWords)_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#elif defined(__AVX2__)
    return (HalfWords)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#else
    const Words bits = (Words)value, size = bits & 0x7fffffff;
    const Words normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const Words subnormal = (Words)((Vec<float>)size + 0.5f) - 0x3f000000;
    const Words special = value == value ? Words{} + 0x7c00 : Words{} + 0x7e00;
    const Words half = size < (113 << 23) ? subnormal : size < (143 << 23) ? normal : special;
    return to_half_words(half | (bits >> 31 << 15));
#endif
  } else {
    return value;
  }
}

template <class T>
INLINE Vec<Accumulator<T>> load(const T* source, Whole = {}) {
  Stored<T> stored;
  std::memcpy(&stored, source, sizeof stored);
  return widen<T>(stored);
}

template <class T>
INLINE void store(T* target, Vec<Accumulator<T>> value, Whole = {}) {
  const Stored<T> stored = narrow<T>(value);
  std::memcpy(target, &stored, sizeof stored);
}

// Touches only the first `count` elements. The other lanes are zero.
template <class T>
INLINE Vec<Accumulator<T>> load(const T* source, int count) {
#if defined(__AVX512F__)
  const unsigned mask = _bzhi_u32(~0u, count);
  if constexpr (sizeof(T) == 2) return widen<T>((HalfWords)_mm256_maskz_loadu_epi16(mask, source));
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps(mask, source);
  if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd(mask, source);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 2) {  // The masks cover pairs, so the last element comes by itself.
    const __m128i pairs = _mm_cmpgt_epi32(_mm_set1_epi32(count / 2), _mm_setr_epi32(0, 1, 2, 3));
    const HalfWords even = (HalfWords)_mm_maskload_epi32((const int*)source, pairs);
    const HalfWords last = HalfWords{} + std::uint16_t(source[count - 1]);
    return widen<T>(HalfWords{0, 1, 2, 3, 4, 5, 6, 7} == std::uint16_t(count - 1) ? last : even);
  } else {
    const __m256i mask = (__m256i)(lane_numbers<T>() < MaskLane<T>(count));
    if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(source, mask);
    if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(source, mask);
  }
#else
  Stored<T> stored{};
  unroll<kLanes<Accumulator<T>>>([&](auto i) LAMBDA {
    if (i < count) stored[i()] = Lane<Stored<T>>(source[i]);
  });
  return widen<T>(stored);
#endif
}

template <class T>
INLINE void store(T* target, Vec<Accumulator<T>> value, int count) {
  const Stored<T> stored = narrow<T>(value);
#if defined(__AVX512F__)
  const unsigned mask = _bzhi_u32(~0u, count);
  if constexpr (sizeof(T) == 2) _mm256_mask_storeu_epi16(target, mask, (__m256i)stored);
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(target, mask, stored);
  if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(target, mask, stored);
#else
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    return _mm256_maskstore_ps(target, (__m256i)(lane_numbers<T>() < count), stored);
  }
#endif
  unroll<kLanes<Accumulator<T>>>([&](auto i) LAMBDA {
    if (i < count) target[i] = T(stored[i()]);
  });
#endif
}

// Asks for the memory a little beyond `place`. The hardware does not do so for masked accesses.
INLINE void prefetch(const void* place, std::uintptr_t distance) {
  __builtin_prefetch((const void*)(std::uintptr_t(place) + distance));
}

template <class T>
INLINE void prefetch_all(const T* first, Index count) {
  for (Index byte = 0; byte < count * Index(sizeof(T)); byte += 64) prefetch(first, byte);
}

template <class V>
INLINE V first_lanes(V value, Whole, Lane<V>) {
  return value;
}

INLINE bool has_lane(Whole, int) { return true; }
INLINE bool has_lane(int count, int lane) { return lane < count; }

// Calls f(start, count) for each vector of [begin, end); only the last may be partial.
template <class A, class F>
INLINE void for_vectors(Index begin, Index end, F&& f) {
  for (; begin + kLanes<A> <= end; begin += kLanes<A>) f(begin, Whole{});
  if (begin < end) f(begin, int(end - begin));
}

}  // namespace chanattn
