// Copies a dy that has any strides into the layout of x.
#pragma once

#include "passes/sample_traversal.h"
#include "passes/tiles.h"

namespace chanattn {

// Whether a sample with these strides is laid out as `shape` says.
inline bool is_laid_out_as(Strides strides, const Shape& shape) {
  const Strides dense = dense_strides(shape);
  return (shape.channels == 1 || strides.channel == dense.channel) &&
         (shape.positions() == 1 || strides.position == dense.position);
}

// For one value per channel, as in the gradient of a sum or a mean.
template <class T>
void broadcast(const T* source, Index channel_stride, const Shape& shape, Range lines, T* target) {
  const Index channels = shape.channels, positions = shape.positions();
  for (Index i = lines.begin; i < lines.end; ++i) {
    if (!shape.channels_last) {
      std::fill_n(target + i * positions, positions, source[i * channel_stride]);
    } else if (i > lines.begin) {
      std::copy_n(target + lines.begin * channels, channels, target + i * channels);
    } else {
      for (Index c = 0; c < channels; ++c) target[i * channels + c] = source[c * channel_stride];
    }
  }
}

// Copies one part of a sample.
template <class T>
void rearrange(const T* source, Strides strides, const Shape& shape, Part part, T* target) {
  using A = Accumulator<T>;
  constexpr Index kPositions = 64;
  if (strides.position == 0) {
    return broadcast(source, strides.channel, shape, lines_of(shape, part), target);
  }
  const Range mine = part.of(shape.positions());
  alignas(Vec<A>) A memory[kPositions * kLanes<A>];
  const Tile<A> tile{memory};
  for (Index p = mine.begin; p < mine.end; p += kPositions) {
    const Range positions{p, std::min(p + kPositions, mine.end)};
    for (Index c = 0; c < shape.channels; c += kLanes<A>) {
      const ChannelBlock channels = channel_block<A>(c, shape.channels);
      gather(Reader<T>(source), strides, channels, positions, tile);
      scatter(Writer<T>(target), dense_strides(shape), channels, positions, tile);
    }
  }
}

}  // namespace chanattn
