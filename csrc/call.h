// What the Python side says about a call.
#pragma once

#include <array>

#include "buffers.h"

namespace chanattn {

enum class Pool { none, avg, max, ghp, avg_max, moments, energy, dct, window };
enum class Excite { none, grouped, gsamlp, mixed, se, eca, clocal };
enum class Nonlinearity { relu, silu, gelu, hardswish, leaky_relu, sigmoid, hardsigmoid };
enum class Fusion { fixed, random, mul, tensor, adaptive };

// Inputs and their gradients are listed as x, z, then the weights.
constexpr int kX = 0, kZ = 1, kWeights = 2, kMostInputs = 7;
using Pointers = std::array<void*, kMostInputs>;

// One sample of a dense map. A map that is not 2-D counts as a single row.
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

struct Window {
  Index size, stride, padding;
  Index count(Index length) const { return (length + 2 * padding - size) / stride + 1; }
};

// Everything but the pointers. It is fixed for a plan.
struct Settings {
  Pool pool = Pool::none;
  Excite excite = Excite::none;
  bool scale = false;
  Index batch = 0;
  Shape shape;
  Index groups = 1;  // For C-Local, the number of filters.
  Index hidden = 0;  // The hidden width, a filter's taps, or a grouped product's outputs.
  std::array<Dtype, kMostInputs> dtypes{};
  Dtype result_dtype = Dtype::float32;
  double tau = 0, dropout = 0, blend = 0;
  bool hard_max = false, shuffle = false;
  Fusion fusion = Fusion::fixed;
  Nonlinearity act = Nonlinearity::relu, gate = Nonlinearity::sigmoid;
  Window down{}, across{};
};

struct Call {
  int threads = 1;
  Pointers inputs{};
  const float* noise = nullptr;
  const void* dct_weights = nullptr;  // One sample, laid out like x, in the wide type.
  void* state = nullptr;              // Null in a forward that keeps nothing.
  void* result = nullptr;

  Pointers gradients{};      // Null where none is needed.
  void* dvector = nullptr;   // The gradient of a vector result.
  const void* dy = nullptr;  // The gradient of a map result, or of the scale after a lone pool.
  Strides dy_strides{};
  void* outer_gate = nullptr;  // That scale's gate.
};

}  // namespace chanattn
