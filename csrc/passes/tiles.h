// Moves tiles between a map with any strides and vectors whose lanes are channels.
#pragma once

#include "call.h"
#include "team.h"

namespace chanattn {

// tile[i] = the first `channels` channels of `map` at position positions.begin + i.
template <class T>
void gather(const T* map, Strides strides, int channels, Range positions, Vec<Wide<T>>* tile) {
  using V = Vec<Wide<T>>;
  constexpr int L = kLanes<Wide<T>>;
  if (strides.channel == 1) {
    for (Index p = positions.begin; p < positions.end; ++p) {
      prefetch(map + p * strides.position, 128);  // For the tiles of the next channels.
      *tile++ = load(map + p * strides.position, channels);
    }
  } else if (strides.position == 1) {
    for_vectors<Wide<T>>(positions.begin, positions.end, [&](Index p, auto count) LAMBDA {
      V square[L];
      unroll<L>([&](auto c) LAMBDA {
        square[c] = c < channels ? load(map + c * strides.channel + p, count) : V{};
      });
      transpose(square);
      unroll<L>([&](auto i) LAMBDA {
        if (has_lane(count, i)) tile[i] = square[i];
      });
      tile += L;
    });
  } else {
    for (Index p = positions.begin; p < positions.end; ++p) {
      T lanes[L]{};
      for (int c = 0; c < channels; ++c) lanes[c] = map[c * strides.channel + p * strides.position];
      *tile++ = load(lanes);
    }
  }
}

// Transposes a tile, and calls f(channel, position, count, vector) for each run of positions.
template <class V, class F>
INLINE void for_runs(int channels, Range positions, const V* tile, F&& f) {
  constexpr int L = kLanes<Lane<V>>;
  for_vectors<Lane<V>>(positions.begin, positions.end, [&](Index p, auto count) LAMBDA {
    V square[L];
    unroll<L>([&](auto i) LAMBDA { square[i] = has_lane(count, i) ? tile[i] : V{}; });
    transpose(square);
    unroll<L>([&](auto c) LAMBDA {
      if (c < channels) f(c, p, count, square[c]);
    });
    tile += L;
  });
}

// The reverse of `gather`, into a dense map.
template <class T>
void scatter(T* map, Strides strides, int channels, Range positions, const Vec<Wide<T>>* tile) {
  if (strides.channel == 1) {
    for (Index p = positions.begin; p < positions.end; ++p) {
      prefetch(map + p * strides.position, 128);
      store(map + p * strides.position, *tile++, channels);
    }
    return;
  }
  for_runs(channels, positions, tile, [&](Index c, Index p, auto count, auto run) LAMBDA {
    store(map + c * strides.channel + p, run, count);
  });
}

// Whether a sample with these strides is laid out as `shape` says.
inline bool is_laid_out_as(Strides strides, const Shape& shape) {
  const Strides dense = dense_strides(shape);
  return (shape.channels == 1 || strides.channel == dense.channel) &&
         (shape.positions() == 1 || strides.position == dense.position);
}

// Copies one part of a sample into the layout of `shape`.
template <class T>
void rearrange(const T* source, Strides strides, const Shape& shape, Part part, T* target) {
  constexpr Index L = kLanes<Wide<T>>, kTile = 64;
  const Strides dense = dense_strides(shape);
  const Index positions = shape.positions();
  if (strides.position == 0) {  // The gradient of a sum or a mean.
    const Range mine = part.of(shape.channels_last ? positions : shape.channels);
    for (Index i = mine.begin; i < mine.end; ++i) {
      if (!shape.channels_last) {
        std::fill_n(target + i * positions, positions, source[i * strides.channel]);
      } else if (i > mine.begin) {
        std::copy_n(target + mine.begin * shape.channels, shape.channels,
                    target + i * shape.channels);
      } else {
        for (Index c = 0; c < shape.channels; ++c) {
          target[i * shape.channels + c] = source[c * strides.channel];
        }
      }
    }
    return;
  }
  const Range mine = part.of(positions);
  Vec<Wide<T>> tile[kTile];
  for (Index p = mine.begin; p < mine.end; p += kTile) {
    const Range range{p, std::min(p + kTile, mine.end)};
    for (Index c = 0; c < shape.channels; c += L) {
      const int channels = int(std::min(L, shape.channels - c));
      gather(source + c * strides.channel, strides, channels, range, tile);
      scatter(target + c * dense.channel, dense, channels, range, tile);
    }
  }
}

}  // namespace chanattn
