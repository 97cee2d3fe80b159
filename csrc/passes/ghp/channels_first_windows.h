// GHP's windows in a channels-first feature map: a vector holds one row of neighbouring windows.
#pragma once

#include "passes/ghp/geometry.h"

namespace chanattn {

struct SegmentCursor : Cursor<int, false> {
  bool may_overrun;  // Whether a whole vector from here reaches only elements that come later.
};

template <class A>
class ChannelsFirstWindows {
  using V = Vec<A>;
  static constexpr int kSpan = (kLanes<A> - 1) / 3 * 3;  // Leaves the last lane spare.

  // The columns that one vector covers.
  struct Segment {
    Mask<A> other_lanes[2];  // For each lane, its window's other two lanes, or else the spare one.
    Mask<A> starts_window;
    int pooled, count;  // Lanes in a window; and those plus a last column that lies in none.

    template <class Fold>
    INLINE V across(V v) const {
      if constexpr (std::is_same_v<Fold, Add>) v = first_lanes(v, pooled, 0);
      return Fold::of(v, Fold::of(permute(v, other_lanes[0]), permute(v, other_lanes[1])));
    }
  };

 public:
  explicit ChannelsFirstWindows(const Shape& shape)
      : shape(shape),
        down(window_count(shape.height)),
        segments(ceil_div(3 * window_count(shape.width), kSpan)),
        first_(make_segment(0)),
        middle_(make_segment(std::min<Index>(1, segments - 1))),
        last_(make_segment(segments - 1)) {}

  // Calls f(window, cursor) for each segment of the given rows of windows in channel c.
  // cursor(tap) is where a tap came from.
  template <class X, class F>
  INLINE void for_each(const X x, Index c, Range window_rows, F&& f) const {
    const Index height = shape.height, width = shape.width, count = segments;
    for (Index p = window_rows.begin; p < window_rows.end; ++p) {
      const Range rows = window_span(p, height);
      const Index row = (c * height + rows.begin) * width;
      with_span_size(rows.size(), [&](auto size) LAMBDA {
        for (Index number = 0; number < count; ++number) {
          const Segment& segment = number == 0 ? first_ : number + 1 < count ? middle_ : last_;
          const auto cursor = [=, column = first_column(number), lanes = segment.count](int tap)
                                  LAMBDA {
                                    return SegmentCursor{{row + column + tap * width, c, lanes},
                                                         count == 1 || width - column >= kLanes<A>};
                                  };
          SmallWindow<A, decltype(size)::value, Segment> window{segment, {}};
          unroll<decltype(size)::value>([&](auto tap) LAMBDA {
            x.prefetch_beyond(cursor(tap).offset);
            window.x[tap] = first_lanes(x.load(cursor(tap)), segment.pooled, -kInfinity<A>);
          });
          f(window, cursor);
        }
      });
    }
  }

  Shape shape;
  Index down, segments;  // Rows of windows, and the vectors that cover one such row.

 private:
  static Index first_column(Index segment) { return std::max<Index>(segment * kSpan - 1, 0); }

  Segment make_segment(Index number) const {
    const Index first = first_column(number);
    const Index covered = window_span(window_count(shape.width) - 1, shape.width).end;
    const Index end = std::min(first_column(number + 1), covered);
    Segment segment{};
    segment.pooled = int(end - first);
    segment.count = int((end == covered ? shape.width : end) - first);
    for (int lane = 0; lane < kLanes<A>; ++lane) {
      const Index place = (first + lane + 1) % 3, start = lane - place;
      segment.starts_window[lane] = lane < segment.pooled && (place == 0 || lane == 0) ? -1 : 0;
      for (int k = 0; k < 2; ++k) {
        const Index other = start + (place + 1 + k) % 3;
        const bool exists = lane < segment.pooled && other >= 0 && other < segment.pooled;
        segment.other_lanes[k][lane] = MaskLane<A>(exists ? other : kLanes<A> - 1);
      }
    }
    return segment;
  }

  Segment first_, middle_, last_;
};

}  // namespace chanattn
