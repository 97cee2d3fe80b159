// Smooth-max pooling with any window (Eq. 3), on bands of rows gathered into cache.
#pragma once

#include "passes/smooth_max.h"
#include "passes/tiles.h"

namespace chanattn {

template <class T>
class WindowPool {
  using A = Wide<T>;
  using V = Vec<A>;

 public:
  WindowPool(const Settings& settings, const Call& call)
      : settings_(settings),
        call_(call),
        in_(settings.shape),
        out_{in_.channels, settings.down.count(in_.height), settings.across.count(in_.width),
             in_.channels_last},
        smooth_max_(settings),
        threads_(useful_threads(call.threads, settings.batch * in_.elements())),
        band_(std::min(in_.height, std::max(4 * settings.down.size, kBandVectors / in_.width))),
        in_tile_(std::min(in_.height, band_ + 2 * settings.down.size) * in_.width),
        out_tile_(std::min(out_.height, band_ + settings.down.size) * out_.width) {}

  void forward() const {
    T* y = (T*)call_.result;
    const Strides strides = dense_strides(out_);
    prefer_huge_pages(y, settings_.batch * strides.sample * sizeof(T));
    const Index rows_at_once = std::max<Index>(1, band_ / settings_.down.stride);
    for_tiles(out_.height, rows_at_once, [&](const Tile& tile, V* x, V* values, V*) {
      gather_rows(tile, input_rows(tile.rows), x);
      for_windows(tile.rows, input_rows(tile.rows).begin, x,
                  [&](Index i, const auto& window, auto)
                      LAMBDA { values[i] = smooth_max_.value(window); });
      scatter(y + tile.offset(strides), strides, tile.channels, positions(tile.rows, out_), values);
    });
  }

  // A tile owns its rows of dx, and recomputes the windows that it shares with its neighbours.
  void backward() const {
    T* dx = (T*)call_.gradients[kX];
    const Strides strides = dense_strides(in_), dy_strides = call_.dy_strides;
    prefer_huge_pages(dx, settings_.batch * strides.sample * sizeof(T));
    for_tiles(in_.height, band_, [&](const Tile& tile, V* x, V* dy, V* sums) {
      const Range windows = windows_over(tile.rows);
      Range rows = tile.rows;
      if (windows.size() > 0) {
        const Range reached = input_rows(windows);
        rows = {std::min(rows.begin, reached.begin), std::max(rows.end, reached.end)};
      }
      gather_rows(tile, rows, x);
      gather((const T*)call_.dy + tile.offset(dy_strides), dy_strides, tile.channels,
             positions(windows, out_), dy);
      std::fill_n(sums, rows.size() * in_.width, V{});
      for_windows(windows, rows.begin, x, [&](Index i, const auto& window, auto place) LAMBDA {
        smooth_max_.gradient(window, dy[i],
                             [&](auto tap, V share) LAMBDA { sums[place(tap)] += share; });
      });
      scatter(dx + tile.offset(strides), strides, tile.channels, positions(tile.rows, in_),
              sums + (tile.rows.begin - rows.begin) * in_.width);
    });
  }

 private:
  static constexpr Index kBandVectors = 1024;

  struct Tile {
    Index sample, first_channel;
    int channels;
    Range rows;
    Index offset(Strides s) const { return sample * s.sample + first_channel * s.channel; }
  };

  // A window of any size, read from the tile at each pass. A tap is a place in the tile.
  struct LargeWindow : SeparateLanes {
    const V* x;
    Index width;
    Range rows, columns;

    INLINE V first() const { return x[rows.begin * width + columns.begin]; }
    template <class F>
    INLINE void each(F&& f) const {
      for (Index row = rows.begin * width; row < rows.end * width; row += width) {
        for (Index tap = row + columns.begin; tap < row + columns.end; ++tap) f(tap, x[tap]);
      }
    }
  };

  static Range positions(Range rows, const Shape& shape) {
    return {rows.begin * shape.width, rows.end * shape.width};
  }

  static INLINE Range span(const Window& window, Index number, Index length) {
    const Index start = number * window.stride - window.padding;
    return {std::max<Index>(start, 0), std::min(start + window.size, length)};
  }

  Range input_rows(Range windows) const {
    return {span(settings_.down, windows.begin, in_.height).begin,
            span(settings_.down, windows.end - 1, in_.height).end};
  }

  Range windows_over(Range rows) const {
    const Window& down = settings_.down;
    const Index first =
        ceil_div(std::max<Index>(rows.begin + down.padding - down.size + 1, 0), down.stride);
    return {first, std::min((rows.end - 1 + down.padding) / down.stride + 1, out_.height)};
  }

  void gather_rows(const Tile& tile, Range rows, V* x) const {
    const Strides strides = dense_strides(in_);
    gather((const T*)call_.inputs[kX] + tile.offset(strides), strides, tile.channels,
           positions(rows, in_), x);
  }

  // Calls f(number, window, place) for rows of windows; place(tap) is a tap's index in x, which
  // starts at the map's row `top`.
  template <class F>
  INLINE void for_windows(Range windows, Index top, const V* x, F&& f) const {
    const Index width = in_.width, count = out_.width;
    const Window across = settings_.across;
    const SeparateLanes lanes;
    Index number = 0;
    for (Index p = windows.begin; p < windows.end; ++p) {
      Range rows = span(settings_.down, p, in_.height);
      rows = {rows.begin - top, rows.end - top};
      for (Index q = 0; q < count; ++q, ++number) {
        const Range columns = span(across, q, width);
        if (rows.size() > 3 || columns.size() > 3) {
          f(number, LargeWindow{{}, x, width, rows, columns}, [](Index tap) { return tap; });
          continue;
        }
        with_window_size(rows.size(), columns.size(), [&](auto taps, auto row_taps) LAMBDA {
          const auto place = [=](int tap) LAMBDA {
            return (rows.begin + tap / row_taps) * width + columns.begin + tap % row_taps;
          };
          Taps<A, decltype(taps)::value, SeparateLanes> window{lanes, {}};
          unroll<decltype(taps)::value>([&](auto tap) LAMBDA { window.x[tap] = x[place(tap)]; });
          f(number, window, place);
        });
      }
    }
  }

  // Calls f(tile, scratch for x, for the windows, for dx) for each band and vector of channels.
  template <class F>
  void for_tiles(Index height, Index rows_at_once, F&& f) const {
    const Index bands = ceil_div(height, rows_at_once), per_thread = 2 * in_tile_ + out_tile_;
    const Scratch<V> scratch(threads_ * per_thread);
    run_team(threads_, [&](Team team) {
      V* mine = scratch.get() + team.rank * per_thread;
      team.split(settings_.batch * bands, ceil_div(in_.channels, kLanes<A>),
                 [&](Index band, Index vector) {
                   const Index c = vector * kLanes<A>, top = band % bands * rows_at_once;
                   const int channels = int(std::min<Index>(kLanes<A>, in_.channels - c));
                   const Tile tile{
                       band / bands, c, channels, {top, std::min(top + rows_at_once, height)}};
                   f(tile, mine, mine + 2 * in_tile_, mine + in_tile_);
                 });
    });
  }

  const Settings& settings_;
  const Call& call_;
  Shape in_, out_;
  SmoothMax<A> smooth_max_;
  int threads_;
  Index band_, in_tile_, out_tile_;
};

}  // namespace chanattn
