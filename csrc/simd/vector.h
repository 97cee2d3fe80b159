// Vectors as wide as the instruction set that this build targets, and operations across lanes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#if defined(__SANITIZE_ADDRESS__)  // Forced inlining would make that build take many minutes.
#define LAMBDA
#else
#define LAMBDA __attribute__((always_inline))
#endif
#define INLINE inline LAMBDA

namespace chanattn {

using Index = std::int64_t;

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// At least four, so that a pooling window and a spare lane fit in one vector.
template <class A>
constexpr int kLanes = std::max<int>(4, kVectorBytes / sizeof(A));

template <class E, int N>
struct VectorOf {
  typedef E type __attribute__((vector_size(N * sizeof(E))));
};
template <class A>
using Vec = typename VectorOf<A, kLanes<A>>::type;
template <class A>
using MaskLane = std::conditional_t<sizeof(A) == 4, std::int32_t, std::int64_t>;
template <class A>
using Mask = typename VectorOf<MaskLane<A>, kLanes<A>>::type;
template <class V>
using Lane = std::decay_t<decltype(std::declval<V>()[0])>;
template <class A>
constexpr A kInfinity = std::numeric_limits<A>::infinity();

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

template <class F, int... I>
INLINE void unroll(F&& f, std::integer_sequence<int, I...>) {
  (f(std::integral_constant<int, I>{}), ...);
}
// Calls f(0) to f(N - 1) with constants, which keeps small arrays of vectors in registers.
template <int N, class F>
INLINE void unroll(F&& f) {
  unroll(f, std::make_integer_sequence<int, N>{});
}

template <class A>
INLINE Vec<A> splat(A value) {
  return value - Vec<A>{};
}

template <class A, int... I>
INLINE Mask<A> lane_numbers(std::integer_sequence<int, I...>) {
  return Mask<A>{I...};
}
template <class A>
INLINE Mask<A> lane_numbers() {
  return lane_numbers<A>(std::make_integer_sequence<int, kLanes<A>>{});
}

// `value` in the first `count` lanes, and `fill` in the rest.
template <class V>
INLINE V first_lanes(V value, int count, Lane<V> fill) {
  return lane_numbers<Lane<V>>() < MaskLane<Lane<V>>(count) ? value : splat(fill);
}

struct Add {
  template <class A>
  static constexpr A kIdentity = 0;
  template <class V>
  static INLINE V of(V a, V b) {
    return a + b;
  }
};

// The hardware's maximum, for callers that find NaN another way.
struct QuickMax {
  template <class V>
  static INLINE V of(V a, V b) {
#if defined(__AVX512F__)
    if constexpr (sizeof(Lane<V>) == 4) return _mm512_max_ps(b, a);
#elif defined(__AVX2__)
    if constexpr (sizeof(Lane<V>) == 4) return _mm256_max_ps(b, a);
#endif
    return b > a ? b : a;
  }
};

// Keeps NaN, which the hardware's maximum may drop.
struct Max {
  template <class A>
  static constexpr A kIdentity = -kInfinity<A>;
  template <class V>
  static INLINE V of(V a, V b) {
#if defined(__AVX512F__)
    if constexpr (sizeof(Lane<V>) == 4) {
      return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a);
    }
#endif
    return b == b ? QuickMax::of(a, b) : b;
  }
};

template <class V>
INLINE V permute(V v, Mask<Lane<V>> source) {
#if defined(__clang__)
  return __builtin_shufflevector(v, source);
#else
  return __builtin_shuffle(v, source);
#endif
}

// Lane i of the result is lane Pattern::source(i, lanes) of a and b laid end to end.
template <class Pattern, class V, int... I>
INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pattern::source(I, sizeof...(I))...);
#else
  return __builtin_shuffle(a, b, Mask<Lane<V>>{Pattern::source(I, sizeof...(I))...});
#endif
}
template <class Pattern, class V>
INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanes<Lane<V>>>{});
}

template <int Step>
struct Swapped {
  static constexpr int source(int i, int) { return i ^ Step; }
};
// Blocks of Step lanes, from a and b in turn: their even blocks, or their odd ones.
template <int Step, bool Odd>
struct Interleaved {
  static constexpr int source(int i, int lanes) {
    return (i & Step ? lanes : 0) + (Odd ? i | Step : i & ~Step);
  }
};

template <class Fold, class V, int Step = kLanes<Lane<V>> / 2>
INLINE Lane<V> fold_lanes(V v) {
  if constexpr (Step == 0) {
    return v[0];
  } else {
    return fold_lanes<Fold, V, Step / 2>(Fold::of(v, shuffle<Swapped<Step>>(v, v)));
  }
}

// Lane i of the result is the sum of v[i], in far fewer steps than one fold for each. Overwrites v.
template <class V, int Step = kLanes<Lane<V>> / 2>
INLINE V sum_each(V* v) {
  if constexpr (Step == 0) {
    return v[0];
  } else {
    unroll<Step>([&](auto i) LAMBDA {
      v[i] = shuffle<Interleaved<Step, false>>(v[i], v[i + Step]) +
             shuffle<Interleaved<Step, true>>(v[i], v[i + Step]);
    });
    return sum_each<V, Step / 2>(v);
  }
}

// Transposes a square of as many vectors as lanes.
template <class V, int Step = kLanes<Lane<V>> / 2>
INLINE void transpose(V* v) {
  if constexpr (Step > 0) {
    unroll<kLanes<Lane<V>> / 2>([&](auto pair) LAMBDA {
      const int i = pair / Step * 2 * Step + pair % Step;
      const V a = v[i], b = v[i + Step];
      v[i] = shuffle<Interleaved<Step, false>>(a, b);
      v[i + Step] = shuffle<Interleaved<Step, true>>(a, b);
    });
    transpose<V, Step / 2>(v);
  }
}

template <class V>
INLINE bool any_less(V a, V b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
#elif defined(__AVX2__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ));
#endif
  return fold_lanes<Add>(a < b ? splat<Lane<V>>(1) : V{}) > 0;
}

}  // namespace chanattn
