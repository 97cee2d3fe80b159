// Global hierarchical pooling: 3×3 windows with stride 3 and padding 1.
#pragma once

#include <variant>

#include "passes/smooth_max.h"
#include "passes/tiles.h"
#include "passes/walk.h"

namespace chanattn {

inline Index window_count(Index length) { return (length + 2) / 3; }

// The rows or columns of one window that lie inside the map.
INLINE Range window_span(Index window, Index length) {
  return {std::max<Index>(3 * window - 1, 0), std::min(3 * window + 2, length)};
}

template <class F>
INLINE void with_span_size(Index size, F&& f) {
  if (size == 3) return f(std::integral_constant<int, 3>{});
  if (size == 2) return f(std::integral_constant<int, 2>{});
  f(std::integral_constant<int, 1>{});
}

template <class A, int Count, class Lanes>
struct Taps {
  const Lanes& lanes;
  Vec<A> x[Count];

  INLINE Vec<A> first() const { return x[0]; }
  template <class F>
  INLINE void each(F&& f) const {
    unroll<Count>([&](auto tap) LAMBDA { f(tap, x[tap]); });
  }
  template <class Fold>
  INLINE Vec<A> across(Vec<A> v) const {
    return lanes.template across<Fold>(v);
  }
};

// Channels-last: a vector holds one tap of as many channels.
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
      with_span_size(rows.size(), [&](auto height) LAMBDA {
        with_span_size(columns.size(), [&](auto width) LAMBDA {
          constexpr int kWidth = decltype(width)::value, kTaps = decltype(height)::value * kWidth;
          for_vectors<A>(0, channels, [&](Index c, auto count) LAMBDA {
            const auto cursor = [=](int tap) LAMBDA {
              const Index offset = corner + tap / kWidth * row_step + tap % kWidth * channels + c;
              return Cursor<decltype(count), true>{offset, c, count};
            };
            Taps<A, kTaps, SeparateLanes> window{lanes, {}};
            unroll<kTaps>([&](auto tap) LAMBDA { window.x[tap] = cursor(tap)(x); });
            f(window, cursor);
          });
        });
      });
      if (++q == across_) q = 0, ++p;
    }
  }

  Shape shape_;
  SmoothMax<A> smooth_max_;
  Index across_;
};

struct NothingAdded {
  template <class At, class V>
  INLINE V plus(const At&, V pooled) const {
    return pooled;
  }
};

// Small channels-first planes would leave most of a row's vector empty, so they are transposed.
template <class T>
class SmallPlaneWindows {
  using A = Wide<T>;
  using V = Vec<A>;
  static constexpr Index L = kLanes<A>, kMostPositions = 17 * 17;

 public:
  static bool suits(const Shape& shape) {
    const bool fills_a_vector = shape.width < L && 4 * shape.width > 3 * L;
    return shape.positions() <= kMostPositions && shape.channels >= L && !fills_a_vector;
  }

  explicit SmallPlaneWindows(const Settings& settings)
      : shape_(settings.shape), windows_(settings, L) {}

  void sum(const T* x, Part part, A* totals, A*) const {
    for_tiles(x, part, [&](Index c, int channels, const A* tile) {
      A sums[L], spare[8 * L];
      windows_.sum(tile, {0, 1}, sums, spare);
      store(totals + c, load(sums), channels);
    });
  }

  void gradient(const T* x, Part part, const A* dvalue, ScaleGradient<T> scaled, T* dx) const {
    const Index positions = shape_.positions();
    for_tiles(x, part, [&](Index first, int channels, const A* tile) {
      prefetch_all(dx + first * positions, L * positions);
      V pooled[kMostPositions];
      A shares[L];
      store(shares, load(dvalue + first, channels));
      windows_.gradient(tile, {0, 1}, shares, NothingAdded{}, (A*)pooled);
      for_runs(channels, {0, positions}, pooled, [=](Index c, Index p, auto count, V run) LAMBDA {
        const Cursor<decltype(count), false> at{(first + c) * positions + p, first + c, count};
        store(dx + at.offset, scaled.plus(at, run), count);
      });
    });
  }

 private:
  template <class F>
  void for_tiles(const T* x, Part part, F&& f) const {
    const Range mine = part.of(ceil_div(shape_.channels, L));
    const Index positions = shape_.positions();
    V tile[kMostPositions];
    for (Index c = mine.begin * L; c < mine.end * L; c += L) {
      const int channels = int(std::min(L, shape_.channels - c));
      gather(x + c * positions, {0, positions, 1}, channels, {0, positions}, tile);
      prefetch_all(x + (c + channels) * positions, L * positions);
      f(c, channels, (const A*)tile);
    }
  }

  Shape shape_;
  ChannelsLastWindows<A> windows_;
};

// Other channels-first planes: a vector holds one row of several windows that lie side by side.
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

template <class T>
using Windows = std::variant<ChannelsLastWindows<T>, SmallPlaneWindows<T>, ChannelsFirstWindows<T>>;

template <class T>
Windows<T> make_windows(const Settings& settings) {
  if (settings.shape.channels_last)
    return ChannelsLastWindows<T>(settings, settings.shape.channels);
  if (SmallPlaneWindows<T>::suits(settings.shape)) return SmallPlaneWindows<T>(settings);
  return ChannelsFirstWindows<T>(settings);
}

}  // namespace chanattn
