// The backward of global hierarchical pooling (Eq. 4), for one part of a sample. `dvalue` holds,
// for each channel, the gradient of one window's value. Every element of dx is stored exactly once.
#pragma once

#include "passes/ghp/windows.h"

namespace chanattn {

template <class A, class X, class Dx>
void ghp_backward(const ChannelsLastWindows<A>& windows, const SmoothMax<A> smooth_max, const X x,
                  Part part, const A* dvalue, const Dx dx) {
  const Index height = windows.shape.height, width = windows.shape.width,
              channels = windows.shape.channels;
  windows.for_each(x, part.of(windows.count), [=](const auto& window, auto cursor) LAMBDA {
    smooth_max.gradient(window, cursor(0).channel(dvalue),
                        [&](auto tap, Vec<A> share) LAMBDA { dx.store(cursor(tap), share); });
  });
  const bool has_spare_row = (height + windows.top_padding) % 3 == 1;
  if (!has_spare_row && width % 3) return;
  const Range rows = part.of(height);  // The last row or column lies in no window.
  for (Index h = rows.begin; h < rows.end; ++h) {
    const Index first = h == height - 1 && has_spare_row ? 0 : width - (width % 3 == 0);
    for (Index p = h * width + first; p < (h + 1) * width; ++p) {
      for_vectors<A>(0, channels, [&](Index c, auto count) LAMBDA {
        dx.store(Cursor<decltype(count), true>{p * channels + c, c, count}, Vec<A>{});
      });
    }
  }
}

template <class A, class X, class Dx>
void ghp_backward(const ChannelsFirstWindows<A>& windows, const SmoothMax<A> smooth_max, const X x,
                  Part part, const A* dvalue, const Dx dx) {
  const Shape shape = windows.shape;
  const Range mine = part.of(shape.channels);
  for (Index c = mine.begin; c < mine.end; ++c) {
    windows.for_each(x, c, {0, windows.down}, [=](const auto& window, auto cursor) LAMBDA {
      constexpr int kRows = std::decay_t<decltype(window)>::kTaps;
      Vec<A> shares[kRows];
      smooth_max.gradient(window, splat(dvalue[c]), [&](auto tap, Vec<A> share) LAMBDA {
        shares[tap] = first_lanes(share, window.lanes.pooled, 0);
      });
      unroll<kRows>([&](auto tap) LAMBDA { dx.prefetch_beyond(cursor(tap).offset); });
      dx.template store_each<kRows>(cursor, shares);
    });
    if (shape.height % 3) continue;
    const Index end = (c + 1) * shape.positions();  // The last row lies in no window.
    for_vectors<A>(end - shape.width, end, [&](Index offset, auto count) LAMBDA {
      dx.store(Cursor<decltype(count), false>{offset, c, count}, Vec<A>{});
    });
  }
}

template <class A, class X, class Dx>
void ghp_backward(const SmallPlaneWindows<A>& windows, const SmoothMax<A> smooth_max, const X x,
                  Part part, const A* dvalue, const Dx dx) {
  constexpr Index L = kLanes<A>;
  const Index positions = windows.shape.positions();
  windows.for_tiles(x, part, [&](ChannelBlock channels, Reader<A> tile) {
    dx.prefetch_range(channels.first * positions, L * positions);
    alignas(Vec<A>) A shares[SmallPlaneWindows<A>::kMostPositions * L], block_dvalue[L];
    store(block_dvalue, load(dvalue + channels.first, channels.count));
    ghp_backward(windows.in_tile, smooth_max, tile, {0, 1}, block_dvalue, Writer<A>(shares));
    scatter_to_planes(dx, positions, channels, {0, positions}, Tile<A>{shares});
  });
}

}  // namespace chanattn
