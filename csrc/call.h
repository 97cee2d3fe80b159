// What the Python side says about a call. Names are those of chanattn_kernels/stages.py.
#pragma once

#include <array>

#include "buffers.h"

// Defines an enum, and the names by which Python refers to its members.
#define NAMED_ENUM(Name, ...)             \
  enum class Name { __VA_ARGS__, count }; \
  constexpr const char* member_names(Name) { return #__VA_ARGS__; }

namespace chanattn {

NAMED_ENUM(Pool, none, avg, max, ghp, avg_max, moments, energy, dct, window)
NAMED_ENUM(Excite, none, grouped, gsamlp, mixed, se, eca, clocal)
NAMED_ENUM(Nonlinearity, none, relu, relu6, silu, gelu, hardswish, leaky_relu, sigmoid, hardsigmoid)
NAMED_ENUM(Norm, none, batch, running)
NAMED_ENUM(Fusion, fixed, random, mul, tensor, adaptive)
NAMED_ENUM(Input, x, z, gate, weight, theta, omega, w, w1, w2, w3, b1, b2, mix, mix_bias, taps,
           bias, fusion, noise, norm_weight, norm_bias, norm_running_mean, norm_running_var,
           norm_batches, branch_scale, shortcut)
NAMED_ENUM(Saved, z, gate, gate_derivative, peak, mean, u, v, u_derivative, v_derivative, g_logit,
           shuffled_blend, w1_product, w2_product, hidden, hidden_logit, filters, norm_scale,
           norm_shift, norm_mean, norm_inverse_std)

// One value for each member of an enum.
template <class Name, class Value>
struct ByName {
  std::array<Value, std::size_t(Name::count)> values{};

  Value& operator[](Name name) { return values[std::size_t(name)]; }
  const Value& operator[](Name name) const { return values[std::size_t(name)]; }
};

// One sample of a dense feature map. One that is not 2-D counts as a single row.
struct Shape {
  Index channels = 0, height = 0, width = 0;
  bool channels_last = false;

  Index positions() const { return height * width; }
  Index elements() const { return channels * positions(); }
};

struct Strides {
  Index sample, channel, position;
};

inline Strides dense_strides(const Shape& shape) {
  return shape.channels_last ? Strides{shape.elements(), 1, shape.channels}
                             : Strides{shape.elements(), shape.positions(), 1};
}

// A pooling window along one axis.
struct Window {
  Index size, stride, padding;
};

// A part of the saved tensor, in elements. It is empty for a value that the call does not save.
struct Region {
  Index start, size;
};

// Everything that is fixed for a plan.
struct Call {
  Pool pool;
  Excite excite;
  bool scale;

  Index samples;  // N
  Shape shape;
  Index groups, group_outputs;         // G, out
  Index hidden_width;                  // R
  Index filters, filter_taps;          // F, k
  Index windows_down, windows_across;  // P, Q

  double tau, dropout, blend;
  bool hard_max, shuffle;
  Fusion fusion;
  Nonlinearity act, gate;
  Window down, across;
  const void *dct_rows, *dct_columns;  // (16, H) and (16, W), in the accumulation dtype.

  bool has_neighbours;
  Norm norm;
  double eps, momentum;
  bool is_cumulative;  // The momentum is 1 over the count of batches.
  Nonlinearity pre_act, post_act;

  Dtype dtype, result_dtype;
  ByName<Input, Dtype> input_dtypes;
  ByName<Saved, Region> regions;
};

// Everything that changes from run to run. The address of a tensor that is left out is null.
struct Arguments {
  bool is_backward = false;
  int threads = 1;
  ByName<Input, void*> inputs, gradients;
  void* saved = nullptr;
  void* result = nullptr;

  void* dvector = nullptr;   // The gradient of a vector result.
  const void* dy = nullptr;  // That of a feature map result, or of the scale after a lone pool.
  Strides dy_strides{};
  void* outer_gate = nullptr;  // That scale's gate.
  void* dsum = nullptr;        // With a post_act: dy times its derivative, found from `result`.
};

template <class A>
DtypePointer<A> input_of(const Call& call, const Arguments& arguments, Input name) {
  return {arguments.inputs[name], call.input_dtypes[name]};
}
template <class A>
DtypePointer<A> gradient_of(const Call& call, const Arguments& arguments, Input name) {
  return {arguments.gradients[name], call.input_dtypes[name]};
}

}  // namespace chanattn
