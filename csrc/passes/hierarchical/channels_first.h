// Hierarchical pooling of channels-first maps: a vector holds one row of neighbouring windows.
#pragma once

#include "passes/hierarchical/geometry.h"

namespace chanattn {

template <class T>
class ChannelsFirstWindows {
  using A = Wide<T>;
  using V = Vec<A>;
  static constexpr int kSpan = (kLanes<A> - 1) / 3 * 3;  // Leaves the last lane spare.

  // The columns that one vector covers.
  struct Strip {
    Mask<A> siblings[2];  // For each lane, its window's other two lanes, or else the spare one.
    Mask<A> leaders;      // One lane of each window.
    int pooled, count;    // Lanes in a window; and those plus a last column that lies in none.

    template <class Fold>
    INLINE V across(V v) const {
      if constexpr (std::is_same_v<Fold, Add>) v = first_lanes(v, pooled, 0);
      return Fold::of(v, Fold::of(permute(v, siblings[0]), permute(v, siblings[1])));
    }
  };

 public:
  explicit ChannelsFirstWindows(const Settings& settings)
      : shape_(settings.shape),
        smooth_max_(settings),
        down_(window_count(shape_.height)),
        strip_count_(ceil_div(3 * window_count(shape_.width), kSpan)),
        first_(make_strip(0)),
        middle_(make_strip(std::min<Index>(1, strip_count_ - 1))),
        last_(make_strip(strip_count_ - 1)) {}

  void sum(const T* x, Part part, A* totals, A*) const {
    const Range mine = part.of(shape_.channels);
    const Index leaf_size = std::max<Index>(1, 32 / strip_count_);
    const SmoothMax<A> smooth_max = smooth_max_;
    for (Index c = mine.begin; c < mine.end; ++c) {
      const auto leaf = [&](Range rows) LAMBDA {
        Totals<A, Add> sums;
        walk(x, c, rows, [&](const auto& window, auto) LAMBDA {
          sums.add({window.lanes.leaders ? smooth_max.value(window) : V{}});
        });
        return sums;
      };
      const auto sums = down_ <= leaf_size ? leaf({0, down_}) : halve({0, down_}, leaf_size, leaf);
      totals[c] = fold_lanes<Add>(sums.values[0]);
    }
  }

  void gradient(const T* x, Part part, const A* dvalue, ScaleGradient<T> scaled, T* dx) const {
    const Range mine = part.of(shape_.channels);
    const SmoothMax<A> smooth_max = smooth_max_;
    for (Index c = mine.begin; c < mine.end; ++c) {
      walk(x, c, {0, down_}, [=](const auto& window, auto cursor) LAMBDA {
        V results[3];  // Stored last: a load that overlaps a masked store has to wait for it.
        smooth_max.gradient(window, splat(dvalue[c]), [&](auto tap, V pooled) LAMBDA {
          results[tap] = scaled.plus(cursor(tap), first_lanes(pooled, window.lanes.pooled, 0));
        });
        window.each([&](auto tap, V) LAMBDA {
          prefetch(dx + cursor(tap).offset);
          store(dx + cursor(tap).offset, results[tap], cursor(tap).count);
        });
      });
      if (shape_.height % 3) continue;
      const Index end = (c + 1) * shape_.positions();  // The last row lies in no window.
      for_vectors<A>(end - shape_.width, end, [&](Index offset, auto count) LAMBDA {
        const Cursor<decltype(count), false> at{offset, c, count};
        store(dx + offset, scaled.plus(at, V{}), count);
      });
    }
  }

 private:
  static Index first_column(Index strip) { return std::max<Index>(strip * kSpan - 1, 0); }

  Strip make_strip(Index number) const {
    const Index first = first_column(number);
    const Index covered = window_span(window_count(shape_.width) - 1, shape_.width).end;
    const Index end = std::min(first_column(number + 1), covered);
    Strip strip{};
    strip.pooled = int(end - first);
    strip.count = int((end == covered ? shape_.width : end) - first);
    for (int lane = 0; lane < kLanes<A>; ++lane) {
      const Index place = (first + lane + 1) % 3, start = lane - place;
      strip.leaders[lane] = lane < strip.pooled && (place == 0 || lane == 0) ? -1 : 0;
      for (int k = 0; k < 2; ++k) {
        const Index sibling = start + (place + 1 + k) % 3;
        const bool exists = lane < strip.pooled && sibling >= 0 && sibling < strip.pooled;
        strip.siblings[k][lane] = MaskLane<A>(exists ? sibling : kLanes<A> - 1);
      }
    }
    return strip;
  }

  // Calls f(window, cursor) for each strip of the given rows of windows in channel c.
  template <class F>
  INLINE void walk(const T* x, Index c, Range window_rows, F&& f) const {
    const Index height = shape_.height, width = shape_.width, strips = strip_count_;
    for (Index p = window_rows.begin; p < window_rows.end; ++p) {
      const Range rows = window_span(p, height);
      const Index row = (c * height + rows.begin) * width;
      with_span_size(rows.size(), [&](auto size) LAMBDA {
        for (Index number = 0; number < strips; ++number) {
          const Strip& strip = number == 0 ? first_ : number + 1 < strips ? middle_ : last_;
          const auto cursor =
              [=, start = row + first_column(number), count = strip.count](int tap)
                  LAMBDA { return Cursor<int, false>{start + tap * width, c, count}; };
          Taps<A, decltype(size)::value, Strip> window{strip, {}};
          unroll<decltype(size)::value>([&](auto tap) LAMBDA {
            prefetch(x + cursor(tap).offset);
            window.x[tap] = first_lanes(cursor(tap)(x), strip.pooled, -kInfinity<A>);
          });
          f(window, cursor);
        }
      });
    }
  }

  Shape shape_;
  SmoothMax<A> smooth_max_;
  Index down_, strip_count_;
  Strip first_, middle_, last_;
};

}  // namespace chanattn
