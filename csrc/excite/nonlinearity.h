// Activations and gates, with PyTorch's choices at their corners. All of them keep NaN.
#pragma once

#include "call.h"
#include "simd/functions.h"

namespace chanattn {

template <class V>
V normal_cdf(V x) {
  using A = Lane<V>;
  return each_lane(x, [](A lane) { return std::erfc(lane * A(-0.70710678118654752)) / 2; });
}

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

// A hidden activation.
template <class V>
V activate(Nonlinearity kind, V x) {
  using A = Lane<V>;
  switch (kind) {
    case Nonlinearity::relu: return x < 0 ? V{} : x;
    case Nonlinearity::leaky_relu: return x > 0 ? x : x * A(0.01);
    case Nonlinearity::gelu: return x * normal_cdf(x);
    case Nonlinearity::hardswish: return x * hard_ramp(x) / 6;
    default: return x / (1 + exp(-x));
  }
}

// For a hidden activation, from its input.
template <class V>
V activation_gradient(Nonlinearity kind, V x, V dy) {
  using A = Lane<V>;
  switch (kind) {
    case Nonlinearity::relu: return x <= 0 ? V{} : dy;
    case Nonlinearity::leaky_relu: return x > 0 ? dy : dy * A(0.01);
    case Nonlinearity::gelu:
      return dy * (normal_cdf(x) + x * exp(x * x / -2) * A(0.3989422804014327));
    case Nonlinearity::hardswish: return x <= -3 ? V{} : x < 3 ? dy * (x / 3 + A(0.5)) : dy;
    default: {
      const V s = sigmoid(x);
      return dy * s * (1 + x * (1 - s));
    }
  }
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
