// Elementary functions on vectors, right to about one unit of rounding.
#pragma once

#include <cmath>

#include "simd/memory.h"

namespace chanattn {

template <class V, class F>
INLINE V each_lane(V v, F f) {
  for (int i = 0; i < kLanes<Lane<V>>; ++i) v[i] = f(v[i]);
  return v;
}

// NaN gives any value.
INLINE Vec<float> clamp(Vec<float> x, float lowest, float highest) {
#if defined(__AVX512F__)
  return _mm512_min_ps(_mm512_max_ps(x, splat(lowest)), splat(highest));
#elif defined(__AVX2__)
  return _mm256_min_ps(_mm256_max_ps(x, splat(lowest)), splat(highest));
#else
  return x > lowest ? (x < highest ? x : splat(highest)) : splat(lowest);
#endif
}

template <class V>
INLINE V sqrt(V x) {
#if defined(__AVX512F__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm512_sqrt_ps(x);
#elif defined(__AVX2__)
  if constexpr (sizeof(Lane<V>) == 4) return _mm256_sqrt_ps(x);
#endif
  return each_lane(x, [](Lane<V> lane) { return std::sqrt(lane); });
}

inline Vec<double> exp(Vec<double> x) {
  return each_lane(x, [](double lane) { return std::exp(lane); });
}

inline Vec<double> log(Vec<double> x) {
  return each_lane(x, [](double lane) { return std::log(lane); });
}

// 2ⁿ·exp(r) with |r| ≤ ln 2 / 2, by Taylor's series.
INLINE Vec<float> exp(Vec<float> x) {
  using V = Vec<float>;
  using Ints = Mask<float>;
  constexpr float kLowest = -87.3f, kHighest = 89.f, kRounder = 0x1.8p23f;
  const V bounded = x > kLowest ? (x < kHighest ? x : splat(kHighest)) : V{};
  const V shifted = bounded * 1.44269504f + kRounder, n = shifted - kRounder;
  const V r = (bounded - n * 0.693359375f) + n * 2.12194440e-4f;  // ln 2, in two parts.
  V series = splat(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = series * r + term;
  }
  // Two factors, since 2¹²⁸ is no float.
  const Ints power = (Ints)shifted - (Ints)splat(kRounder), half = power >> 1;
  const V result = series * (V)((half + 127) << 23) * (V)((power - half + 127) << 23);
  return x > kLowest ? result : x == x ? V{} : x;
}

inline Vec<double> quick_sigmoid(Vec<double> x) { return 1 / (1 + exp(-x)); }

// With half the work of `exp`, in a short chain of steps. It is right to three units of rounding.
// NaN gives any value.
INLINE Vec<float> quick_sigmoid(Vec<float> x) {
  using V = Vec<float>;
  constexpr float kRounder = 0x1.8p23f + 127;  // Leaves the biased exponent in the lowest bits.
  const V bounded = clamp(x, -89.f, 87.f);     // At the lower end, 2ⁿ is infinite.
  const V shifted = kRounder - bounded * 1.44269504f, n = shifted - kRounder;
  const V r = (bounded + n * 0.693359375f) - n * 2.12194440e-4f, square = r * r;
  const V high =
      (r * -0.00829030972f + 0.0418980559f) * square + (r * -0.166676368f + 0.499991471f);
  const V series = high * square + (r * -0.999999745f + 1);  // A minimax fit to exp(−r).
  return 1 / (series * (V)((Words)shifted << 23) + 1);
}

// Φ(x), where `bell` is exp(−x²/2).
inline Vec<double> normal_cdf(Vec<double> x, Vec<double> /*bell*/) {
  return each_lane(x, [](double lane) { return std::erfc(lane * -0.70710678118654752) / 2; });
}

INLINE Vec<float> normal_cdf(Vec<float> x, Vec<float> bell) {
  using V = Vec<float>;
  const V t = 1 / (1 + 0.3f * (x < 0 ? -x : x));
  V series = splat(0.00369789172f);  // A minimax fit to Φ(−|x|) / (t·bell).
#pragma GCC unroll 8
  for (float term : {0.0192384589f, -0.126461208f, 0.174873352f, -0.0344577692f, 0.121419676f,
                     0.10148339f, 0.120567873f, 0.119638383f}) {
    series = series * t + term;
  }
  const V tail = series * t * bell;
  return x < 0 ? tail : 1 - tail;
}

// For finite x ≥ 1: n·ln 2 + 2·atanh(s), where x = 2ⁿ·(1 + s)/(1 − s).
INLINE Vec<float> log(Vec<float> x) {
  using V = Vec<float>;
  using Ints = Mask<float>;
  const Ints bits = (Ints)x & 0x7fffffff, n = (bits - (Ints)splat(0.70710678f)) >> 23;
  const V mantissa = (V)(bits - n * (1 << 23)), s = (mantissa - 1) / (mantissa + 1);
  V series = splat(2.f / 9);
  for (float term : {2.f / 7, 2.f / 5, 2.f / 3, 2.f}) series = series * (s * s) + term;
  return __builtin_convertvector(n, V) * 0.69314718f + s * series;
}

}  // namespace chanattn
