// The smooth maximum of a window, and its gradient (Eq. 3 and 4).
//
// A window type provides `first()`; `each(f)`, which calls f(tap, x) for its vectors, and
// `across<Fold>(v)`, which folds the lanes of v that belong to one window.
#pragma once

#include "call.h"
#include "simd/functions.h"

namespace chanattn {

// Out of line, since at the default τ it is almost never called.
template <class V>
__attribute__((noinline)) V smooth_max_term(V x, V peak, Lane<V> tau) {
  return exp(x == peak ? V{} : (x - peak) / tau);  // The comparison lets infinities tie.
}

template <class A>
class SmoothMax {
  using V = Vec<A>;

 public:
  explicit SmoothMax(const Call& call)
      : tau_(A(call.tau)), reach_(tau_ * kUnderflow), hard_(call.hard_max) {}

  template <class W>
  INLINE V value(const W& window) const {
    const V peak = peak_of<Max>(window);
    return hard_ ? peak : peak + tau_ * log(total_of(window, peak));
  }

  // Calls emit(tap, gradient) for each tap, where `dvalue` is the gradient of the window's value.
  template <class W, class Emit>
  INLINE void gradient(const W& window, V dvalue, Emit&& emit) const {
    const V peak = peak_of<QuickMax>(window), floor = peak - reach_;
    V ties{}, near_peak{};  // NaN counts as near the peak, and never as a tie.
    window.each([&](auto, V x) LAMBDA {
      ties = x == peak ? ties + 1 : ties;
      near_peak = x < floor ? near_peak : near_peak + 1;
    });
    if (__builtin_expect(any_less(ties, near_peak), 0)) {
      const V exact = peak_of<Max>(window), unit = dvalue / total_of(window, exact);
      window.each([&](auto tap, V x) LAMBDA { emit(tap, smooth_max_term(x, exact, tau_) * unit); });
    } else {  // Every term is exactly 1 or 0. A NaN gradient still reaches the whole window.
      const V share = dvalue / window.template across<Add>(ties), none = share * 0;
      window.each([&](auto tap, V x) LAMBDA { emit(tap, x == peak ? share : none); });
    }
  }

 private:
  static constexpr A kUnderflow = sizeof(A) == 4 ? 88 : 746;  // exp(−this) is 0.

  template <class Fold, class W>
  INLINE V peak_of(const W& window) const {
    V peak = window.first();
    window.each([&](auto tap, V x) LAMBDA {
      if constexpr (!std::is_same_v<decltype(tap), std::integral_constant<int, 0>>)
        peak = Fold::of(peak, x);
    });
    return window.template across<Fold>(peak);
  }

  template <class W>
  INLINE V total_of(const W& window, V peak) const {
    V total{};
    window.each([&](auto, V x) LAMBDA { total += smooth_max_term(x, peak, tau_); });
    return window.template across<Add>(total);
  }

  A tau_, reach_;
  bool hard_;
};

// Calls f(size) with a size of 1, 2 or 3 as a constant.
template <class F>
INLINE void with_span_size(Index size, F&& f) {
  if (size == 3) return f(std::integral_constant<int, 3>{});
  if (size == 2) return f(std::integral_constant<int, 2>{});
  f(std::integral_constant<int, 1>{});
}

// Calls f(taps in all, taps in a row) with constants, for a window of at most 3×3.
template <class F>
INLINE void with_window_size(Index rows, Index columns, F&& f) {
  with_span_size(rows, [&](auto height) LAMBDA {
    with_span_size(columns, [&](auto width) LAMBDA {
      f(std::integral_constant<int, decltype(height)::value* decltype(width)::value>{}, width);
    });
  });
}

// A small window, held in registers.
template <class A, int Count, class Lanes>
struct SmallWindow {
  static constexpr int kTaps = Count;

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

// For windows whose lanes are separate channels.
struct SeparateLanes {
  template <class Fold, class V>
  INLINE V across(V v) const {
    return v;
  }
};

}  // namespace chanattn
