// Activations and gates, with PyTorch's choices at their corners. All of them keep NaN.
#pragma once

#include "call.h"
#include "simd/functions.h"

namespace chanattn {

template <class V>
struct Sigmoid {
  V exponential, value;

  INLINE explicit Sigmoid(V logit) : exponential(exp(-logit)), value(1 / (1 + exponential)) {}

  // σ(logit)·σ(−logit). Near 1, the difference 1 − σ(logit) would lose its digits.
  INLINE V derivative() const {
    return value * (exponential < 1 ? exponential * value : 1 - value);
  }
};

template <class V>
INLINE V sigmoid(V logit) {
  return Sigmoid(logit).value;
}

// x + 3, clamped to [0, 6].
template <class V>
INLINE V hard_ramp(V x) {
  const V raised = x + 3;
  return raised < 0 ? V{} : raised > 6 ? splat<Lane<V>>(6) : raised;
}

template <class V>
struct Activated {
  V value, derivative;
};

// An activation maps its input to an `Activated`, and `chain` takes a gradient back through it.
struct Identity {
  template <class V>
  INLINE Activated<V> operator()(V x) const {
    return {x, splat<Lane<V>>(1)};
  }
  template <class V>
  INLINE V chain(V dy, V) const {
    return dy;
  }
};

struct Silu {
  template <class V>
  INLINE Activated<V> operator()(V x) const {
    const V gate = quick_sigmoid(x), value = x * gate;
    return {value, gate + value * (1 - gate)};
  }
  template <class V>
  INLINE V chain(V dy, V derivative) const {
    return dy * derivative;
  }
};

// Any activation, chosen at run time.
struct Activation {
  Nonlinearity kind;

  template <class V>
  INLINE Activated<V> operator()(V x) const {
    using A = Lane<V>;
    const V zero{}, one = splat<A>(1);
    if (kind == Nonlinearity::relu) return {x < 0 ? zero : x, x <= 0 ? zero : one};
    if (kind == Nonlinearity::hardswish) {
      return {x * hard_ramp(x) / 6, x <= -3 ? zero : x < 3 ? x / 3 + A(0.5) : one};
    }
    if (kind == Nonlinearity::relu6) {
      return {x < 0 ? zero : x > 6 ? splat<A>(6) : x, x <= 0 ? zero : x >= 6 ? zero : one};
    }
    return out_of_line(kind, x);
  }

  // The flat parts stop even NaN.
  template <class V>
  INLINE V chain(V dy, V derivative) const {
    const bool has_flat_part = kind == Nonlinearity::relu || kind == Nonlinearity::relu6 ||
                               kind == Nonlinearity::hardswish;
    return has_flat_part ? (derivative == 0 ? V{} : dy * derivative) : dy * derivative;
  }

 private:
  template <class V>
  static __attribute__((noinline)) Activated<V> out_of_line(Nonlinearity kind, V x) {
    using A = Lane<V>;
    if (kind == Nonlinearity::gelu) {
      const V bell = exp(x * x / -2), cdf = normal_cdf(x, bell);
      return {x * cdf, cdf + x * bell * A(0.3989422804014327)};
    }
    if (kind == Nonlinearity::leaky_relu) {
      const V slope = x > 0 ? splat<A>(1) : splat(A(0.01));
      return {x * slope, slope};
    }
    return kind == Nonlinearity::silu ? Silu{}(x) : Identity{}(x);
  }
};

// Calls f(activation). Only the commonest get code of their own, which bounds the build's time.
template <class A, class F>
void with_activation(Nonlinearity kind, F&& f) {
  if constexpr (sizeof(A) == 4) {
    if (kind == Nonlinearity::none) return f(Identity{});
    if (kind == Nonlinearity::silu) return f(Silu{});
  }
  f(Activation{kind});
}

template <class V>
struct HardSigmoid {
  V value;

  INLINE explicit HardSigmoid(V logit) : value(hard_ramp(logit) / 6) {}

  INLINE V derivative() const {
    return value > 0 ? (value < 1 ? splat(Lane<V>(1) / 6) : V{}) : V{};
  }
};

// The gradient of a gate's logit. The flat parts of hardsigmoid stop even NaN.
template <class V>
INLINE V gate_gradient(Nonlinearity kind, V derivative, V dgate) {
  if (kind == Nonlinearity::sigmoid) return dgate * derivative;
  return derivative == 0 ? V{} : dgate * derivative;
}

}  // namespace chanattn
