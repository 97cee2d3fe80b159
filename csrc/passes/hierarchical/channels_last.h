// Hierarchical pooling of channels-last maps: a vector holds one tap of as many channels.
#pragma once

#include "passes/hierarchical/geometry.h"

namespace chanattn {

template <class T>
class ChannelsLastWindows {
  using A = Wide<T>;
  using V = Vec<A>;

 public:
  ChannelsLastWindows(const Settings& settings, Index channels)
      : shape_{channels, settings.shape.height, settings.shape.width, true},
        smooth_max_(settings),
        across_(window_count(shape_.width)) {}

  void sum(const T* x, Part part, A* totals, A* spare) const {
    const Range mine = part.of(window_count(shape_.height) * across_);
    halve_rows<Totals<A, Add>>(mine, 16, shape_.channels, totals, spare, [&](Range range, A* sums) {
      const SmoothMax<A> smooth_max = smooth_max_;
      walk(x, range, [=](const auto& window, auto cursor) LAMBDA {
        const auto at = cursor(0);
        store(sums + at.first_channel, at.channel(sums) + smooth_max.value(window), at.count);
      });
    });
  }

  template <class Added>
  void gradient(const T* x, Part part, const A* dvalue, Added scaled, T* dx) const {
    const Index height = shape_.height, width = shape_.width, channels = shape_.channels;
    const SmoothMax<A> smooth_max = smooth_max_;
    walk(x, part.of(window_count(height) * across_), [=](const auto& window, auto cursor) LAMBDA {
      smooth_max.gradient(window, cursor(0).channel(dvalue), [&](auto tap, V pooled) LAMBDA {
        const auto at = cursor(tap);
        store(dx + at.offset, scaled.plus(at, pooled), at.count);
      });
    });
    if (height % 3 && width % 3) return;
    const Range rows = part.of(height);  // The last row or column lies in no window.
    for (Index h = rows.begin; h < rows.end; ++h) {
      const Index first = h == height - 1 && height % 3 == 0 ? 0 : width - (width % 3 == 0);
      for (Index p = h * width + first; p < (h + 1) * width; ++p) {
        for_vectors<A>(0, channels, [&](Index c, auto count) LAMBDA {
          const Cursor<decltype(count), true> at{p * channels + c, c, count};
          store(dx + at.offset, scaled.plus(at, V{}), count);
        });
      }
    }
  }

 private:
  // Calls f(window, cursor) for each vector of channels; cursor(tap) is where a tap came from.
  template <class F>
  INLINE void walk(const T* x, Range windows, const F f) const {
    const Index channels = shape_.channels, row_step = shape_.width * channels;
    const SeparateLanes lanes;
    Index p = windows.begin / across_, q = windows.begin % across_;
    for (Index left = windows.size(); left; --left) {
      const Range rows = window_span(p, shape_.height), columns = window_span(q, shape_.width);
      const Index corner = rows.begin * row_step + columns.begin * channels;
      with_window_size(rows.size(), columns.size(), [&](auto taps, auto row_taps) LAMBDA {
        for_vectors<A>(0, channels, [&](Index c, auto count) LAMBDA {
          const auto cursor = [=](int tap) LAMBDA {
            const Index offset = corner + tap / row_taps * row_step + tap % row_taps * channels + c;
            return Cursor<decltype(count), true>{offset, c, count};
          };
          Taps<A, decltype(taps)::value, SeparateLanes> window{lanes, {}};
          unroll<decltype(taps)::value>([&](auto tap) LAMBDA { window.x[tap] = cursor(tap)(x); });
          f(window, cursor);
        });
      });
      if (++q == across_) q = 0, ++p;
    }
  }

  Shape shape_;
  SmoothMax<A> smooth_max_;
  Index across_;
};

}  // namespace chanattn
