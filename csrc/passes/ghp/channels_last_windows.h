// GHP's windows in a channels-last feature map: a vector holds one tap of as many channels.
#pragma once

#include "passes/ghp/geometry.h"

namespace chanattn {

template <class A>
struct ChannelsLastWindows {
  explicit ChannelsLastWindows(const Shape& shape, Index top_padding = 1)
      : shape(shape),
        top_padding(top_padding),
        across(window_count(shape.width)),
        count(window_count(shape.height, top_padding) * across) {}

  // Calls f(window, cursor) for each vector of channels; cursor(tap) is where a tap came from.
  template <class X, class F>
  INLINE void for_each(const X x, Range windows, const F f) const {
    const Index channels = shape.channels, row_step = shape.width * channels;
    const SeparateLanes lanes;
    Index p = windows.begin / across, q = windows.begin % across;
    for (Index left = windows.size(); left; --left) {
      const Range rows = window_span(p, shape.height, top_padding);
      const Range columns = window_span(q, shape.width);
      const Index corner = rows.begin * row_step + columns.begin * channels;
      with_window_size(rows.size(), columns.size(), [&](auto taps, auto row_taps) LAMBDA {
        for_vectors<A>(0, channels, [&](Index c, auto lane_count) LAMBDA {
          const auto cursor = [=](int tap) LAMBDA {
            const Index offset = corner + tap / row_taps * row_step + tap % row_taps * channels + c;
            return Cursor<decltype(lane_count), true>{offset, c, lane_count};
          };
          SmallWindow<A, decltype(taps)::value, SeparateLanes> window{lanes, {}};
          unroll<decltype(taps)::value>([&](auto tap)
                                            LAMBDA { window.x[tap] = x.load(cursor(tap)); });
          f(window, cursor);
        });
      });
      if (++q == across) q = 0, ++p;
    }
  }

  Shape shape;
  Index top_padding;
  Index across, count;  // Windows in a row, and in a plane.
};

}  // namespace chanattn
