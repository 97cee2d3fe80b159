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
V activate(Nonlinearity kind, V x) {
  using A = Lane<V>;
  const V raised = x + 3, ramp = raised < 0 ? V{} : raised > 6 ? splat<A>(6) : raised;
  switch (kind) {
    case Nonlinearity::relu: return x < 0 ? V{} : x;
    case Nonlinearity::leaky_relu: return x > 0 ? x : x * A(0.01);
    case Nonlinearity::silu: return x / (1 + exp(-x));
    case Nonlinearity::gelu: return x * normal_cdf(x);
    case Nonlinearity::hardswish: return x * ramp / 6;
    case Nonlinearity::hardsigmoid: return ramp / 6;
    default: return sigmoid(x);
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
INLINE V sigmoid_gradient(V y, V dy) {
  return dy * (1 - y) * y;
}

// For a gate, from its output.
template <class V>
INLINE V gate_gradient(Nonlinearity kind, V y, V dy) {
  if (kind == Nonlinearity::sigmoid) return sigmoid_gradient(y, dy);
  return y > 0 ? (y < 1 ? dy / 6 : V{}) : V{};
}

}  // namespace chanattn
