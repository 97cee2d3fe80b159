// The windows of global hierarchical pooling: 3×3, with stride 3 and padding 1.
#pragma once

#include "passes/smooth_max.h"
#include "passes/walk.h"

namespace chanattn {

inline Index window_count(Index length) { return (length + 2) / 3; }

// The rows or columns of one window that lie inside the map.
INLINE Range window_span(Index window, Index length) {
  return {std::max<Index>(3 * window - 1, 0), std::min(3 * window + 2, length)};
}

template <class F>
INLINE void with_span_size(Index size, F&& f) {
  if (size == 3) return f(std::integral_constant<int, 3>{});
  if (size == 2) return f(std::integral_constant<int, 2>{});
  f(std::integral_constant<int, 1>{});
}

template <class A, int Count, class Lanes>
struct Taps {
  const Lanes& lanes;
  Vec<A> x[Count];

  INLINE Vec<A> first() const { return x[0]; }
  template <class F>
  INLINE void each(F&& f) const {
    unroll<Count>([&](auto tap) LAMBDA { f(tap, x[tap]); });
  }
  template <class Fold>
  INLINE Vec<A> across(Vec<A> v) const {
    return lanes.template across<Fold>(v);
  }
};

}  // namespace chanattn
