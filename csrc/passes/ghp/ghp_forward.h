// Global hierarchical pooling (Eq. 3 and 5): each channel's sum of its windows' smooth maxima, over
// one part of a sample. `totals` and `spare` are as in `reduce`.
#pragma once

#include "passes/ghp/windows.h"

namespace chanattn {

template <class A, class X>
void ghp_forward(const ChannelsLastWindows<A>& windows, const SmoothMax<A> smooth_max, const X x,
                 Part part, A* totals, A* spare) {
  const auto leaf = [&](Range range, A* sums) {
    windows.for_each(x, range, [=](const auto& window, auto cursor) LAMBDA {
      const auto at = cursor(0);
      store(sums + at.first_channel, at.channel(sums) + smooth_max.value(window), at.count);
    });
  };
  fold_rows_pairwise<Totals<A, Add>>(part.of(windows.count), 16, windows.shape.channels, totals,
                                     spare, leaf);
}

template <class A, class X>
void ghp_forward(const ChannelsFirstWindows<A>& windows, const SmoothMax<A> smooth_max, const X x,
                 Part part, A* totals, A*) {
  const Range mine = part.of(windows.shape.channels), all{0, windows.down};
  const Index leaf_size = std::max<Index>(1, 32 / windows.segments);
  for (Index c = mine.begin; c < mine.end; ++c) {
    const auto leaf = [&](Range rows) LAMBDA {
      Totals<A, Add> sums;
      windows.for_each(x, c, rows, [&](const auto& window, auto) LAMBDA {
        sums.add({window.lanes.starts_window ? smooth_max.value(window) : Vec<A>{}});
      });
      return sums;
    };
    const auto sums = all.size() <= leaf_size ? leaf(all) : fold_pairwise(all, leaf_size, leaf);
    totals[c] = fold_lanes<Add>(sums.values[0]);
  }
}

template <class A, class X>
void ghp_forward(const SmallPlaneWindows<A>& windows, const SmoothMax<A> smooth_max, const X x,
                 Part part, A* totals, A*) {
  windows.for_tiles(x, part, [&](ChannelBlock channels, Reader<A> tile) {
    A sums[kLanes<A>], spare[8 * kLanes<A>];
    ghp_forward(windows.in_tile, smooth_max, tile, {0, 1}, sums, spare);
    store(totals + channels.first, load(sums), channels.count);
  });
}

}  // namespace chanattn
