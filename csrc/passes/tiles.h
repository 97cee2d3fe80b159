// Moves tiles between a feature map with any strides and vectors whose lanes are channels.
#pragma once

#include "call.h"
#include "passes/feature_map.h"
#include "team.h"

namespace chanattn {

// A vector of channels for each position. With a step of less than a whole vector they overlap:
// they must then be set in rising order, and the last one needs a whole vector's room.
template <class A>
struct Tile {
  A* data;
  Index step = kLanes<A>;

  INLINE Vec<A> operator[](Index position) const { return load(data + position * step); }
  INLINE void set(Index position, Vec<A> value) const { store(data + position * step, value); }
  // One position after another, which takes fewer registers than indices do.
  INLINE Vec<A> take() { return load(std::exchange(data, data + step)); }
  INLINE void put(Vec<A> value) { store(std::exchange(data, data + step), value); }
  INLINE Tile from(Index position) const { return {data + position * step, step}; }
};

// The channels that a tile holds.
struct ChannelBlock {
  Index first;
  int count;
};

// The block that starts at channel `first`.
template <class A>
ChannelBlock channel_block(Index first, Index channels) {
  return {first, int(std::min<Index>(kLanes<A>, channels - first))};
}

// tile[i] = the channels of `source` at position positions.begin + i.
template <class A, class Source>
void gather(const Source source, Strides strides, ChannelBlock channels, Range positions,
            Tile<A> tile) {
  constexpr int L = kLanes<A>;
  const Index start = channels.first * strides.channel;
  if (strides.channel == 1) {
    for (Index p = positions.begin; p < positions.end; ++p) {
      const Cursor<int, true> at{start + p * strides.position, channels.first, channels.count};
      source.prefetch_beyond(at.offset, 128);  // For the tiles of the next channels.
      tile.put(source.load(at));
    }
  } else if (strides.position == 1) {
    for_vectors<A>(positions.begin, positions.end, [&](Index p, auto count) LAMBDA {
      Vec<A> square[L];
      unroll<L>([&](auto c) LAMBDA {
        const Cursor<decltype(count), false> at{start + c * strides.channel + p, channels.first + c,
                                                count};
        square[c] = c < channels.count ? source.load(at) : Vec<A>{};
      });
      transpose(square);
      unroll<L>([&](auto i) LAMBDA {
        if (has_lane(count, i)) tile.put(square[i]);
      });
    });
  } else {
    for (Index p = positions.begin; p < positions.end; ++p) {
      const StridedCursor at{{start + p * strides.position, channels.first, channels.count},
                             strides.channel};
      tile.put(source.load(at));
    }
  }
}

// The reverse of `gather`, into a channels-first feature map.
template <class A, class Target>
INLINE void scatter_to_planes(const Target target, Index plane_size, ChannelBlock channels,
                              Range positions, Tile<A> tile) {
  constexpr int L = kLanes<A>;
  const Index start = channels.first * plane_size;
  for_vectors<A>(positions.begin, positions.end, [&](Index p, auto count) LAMBDA {
    Vec<A> square[L];
    unroll<L>([&](auto i) LAMBDA { square[i] = has_lane(count, i) ? tile.take() : Vec<A>{}; });
    transpose(square);
    unroll<L>([&](auto i) LAMBDA {
      const Cursor<decltype(count), false> at{start + i * plane_size + p, channels.first + i,
                                              count};
      if (i < channels.count) target.store(at, square[i]);
    });
  });
}

// The reverse of `gather`, into a dense feature map in either layout.
template <class A, class Target>
void scatter(const Target target, Strides strides, ChannelBlock channels, Range positions,
             Tile<A> tile) {
  if (strides.channel != 1) {
    return scatter_to_planes(target, strides.channel, channels, positions, tile);
  }
  for (Index p = positions.begin; p < positions.end; ++p) {
    const Cursor<int, true> at{channels.first + p * strides.position, channels.first,
                               channels.count};
    target.prefetch_beyond(at.offset, 128);
    target.store(at, tile.take());
  }
}

}  // namespace chanattn
