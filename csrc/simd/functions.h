// Elementary functions on vectors, right to about one unit of rounding.
#pragma once

#include <cmath>

#include "simd/vector.h"

namespace chanattn {

template <class V, class F>
INLINE V each_lane(V v, F f) {
  for (int i = 0; i < kLanes<Lane<V>>; ++i) v[i] = f(v[i]);
  return v;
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
