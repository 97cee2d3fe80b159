// GHP's windows in small channels-first planes. Their rows would leave most of a vector empty, so
// they are transposed into channels-last tiles.
#pragma once

#include "passes/ghp/channels_last_windows.h"
#include "passes/tiles.h"

namespace chanattn {

template <class A>
struct SmallPlaneWindows {
  static constexpr Index L = kLanes<A>, kMostPositions = 17 * 17;

  static bool suits(const Shape& shape) {
    const bool fills_a_vector = shape.width < L && 4 * shape.width > 3 * L;
    return shape.positions() <= kMostPositions && shape.channels >= L && !fills_a_vector;
  }

  explicit SmallPlaneWindows(const Shape& shape)
      : shape(shape), in_tile({L, shape.height, shape.width, true}) {}

  // Calls f(channels, tile) for each block of channels. The tile holds what x has loaded.
  template <class X, class F>
  void for_tiles(const X x, Part part, F&& f) const {
    const Range mine = part.of(ceil_div(shape.channels, L));
    const Index positions = shape.positions();
    alignas(Vec<A>) A tile[kMostPositions * L];
    for (Index c = mine.begin * L; c < mine.end * L; c += L) {
      const ChannelBlock channels = channel_block<A>(c, shape.channels);
      gather(x, {0, positions, 1}, channels, {0, positions}, Tile<A>{tile});
      x.prefetch_range((c + channels.count) * positions, L * positions);
      f(channels, Reader<A>(tile));
    }
  }

  Shape shape;
  ChannelsLastWindows<A> in_tile;
};

}  // namespace chanattn
