// Smooth-max pooling with any window (Eq. 3), on bands of rows gathered into cache.
#pragma once

#include "passes/smooth_max.h"
#include "passes/tiles.h"

namespace chanattn {

template <class T>
class SmoothMaxPool {
  using A = Accumulator<T>;
  using V = Vec<A>;

 public:
  SmoothMaxPool(const Call& call, const Arguments& arguments)
      : call_(call),
        arguments_(arguments),
        in_(call.shape),
        out_{in_.channels, call.windows_down, call.windows_across, in_.channels_last},
        x_((const T*)arguments.inputs[Input::x], in_.elements()),
        band_height_(
            std::min(in_.height, std::max(4 * call.down.size, kBandPositions / in_.width))),
        in_positions_(std::min(in_.height, band_height_ + 2 * call.down.size) * in_.width),
        step_(in_positions_ > kMostUnpackedPositions ? std::min(L, in_.channels) : L),
        is_ordinary_(step_ == L && std::max(call.down.size, call.across.size) <= kOrdinarySize) {}

  void forward() const {
    const Writer<T> y((T*)arguments_.result, out_.elements());
    prefer_huge_pages(arguments_.result, call_.samples * out_.elements() * sizeof(T));
    const Index rows_at_once = std::max<Index>(1, band_height_ / call_.down.stride);
    for_bands(out_.height, rows_at_once, [&](const Band& band) {
      const Range rows = input_rows(band.rows);
      gather_rows(band, rows);
      is_ordinary_ ? pool_ordinary(band, rows.begin) : pool_general(band, rows.begin);
      scatter(y.sample(band.sample), dense_strides(out_), band.channels, positions(band.rows, out_),
              band.windows);
    });
  }

  // A band owns its rows of dx, and recomputes the windows that it shares with its neighbours.
  void backward() const {
    const Reader<T> dy((const T*)arguments_.dy, arguments_.dy_strides.sample);
    const Writer<T> dx((T*)arguments_.gradients[Input::x], in_.elements());
    prefer_huge_pages(arguments_.gradients[Input::x], call_.samples * in_.elements() * sizeof(T));
    for_bands(in_.height, band_height_, [&](const Band& band) {
      const Range windows = windows_over(band.rows);
      Range rows = band.rows;
      if (windows.size() > 0) {
        const Range reached = input_rows(windows);
        rows = {std::min(rows.begin, reached.begin), std::max(rows.end, reached.end)};
      }
      gather_rows(band, rows);
      gather(dy.sample(band.sample), arguments_.dy_strides, band.channels, positions(windows, out_),
             band.windows);
      std::fill_n(band.dx.data, rows.size() * in_.width * step_ + L, A(0));
      is_ordinary_ ? gradient_ordinary(band, windows, rows.begin)
                   : gradient_general(band, windows, rows.begin);
      scatter(dx.sample(band.sample), dense_strides(in_), band.channels, positions(band.rows, in_),
              band.dx.from((band.rows.begin - rows.begin) * in_.width));
    });
  }

 private:
  static constexpr Index L = kLanes<A>, kBandPositions = 1024;
  // Larger tiles of few channels are packed, so that scratch stays within a small multiple of x.
  static constexpr Index kMostUnpackedPositions = 1 << 17;
  // Up to this window size, looking for repeated windows would cost more than it saves.
  static constexpr Index kOrdinarySize = 16;

  // Rows of one block of channels, with the thread's tiles for them.
  struct Band {
    Index sample;
    ChannelBlock channels;
    Range rows;
    Tile<A> x, windows, dx;
  };

  // A window of any size, read from the tile at each pass. A tap is a position in the tile.
  template <class Vectors>
  struct LargeWindow : SeparateLanes {
    Vectors x;
    Index width;
    Range rows, columns;

    INLINE V first() const { return x[rows.begin * width + columns.begin]; }
    template <class F>
    INLINE void each(F&& f) const {
      const LargeWindow w = *this;  // A copy stays in registers while f stores.
      for (Index row = w.rows.begin * w.width; row < w.rows.end * w.width; row += w.width) {
        for (Index tap = row + w.columns.begin; tap < row + w.columns.end; ++tap) f(tap, w.x[tap]);
      }
    }
  };

  // A rectangle of windows that differ only in their padding, and so are computed once.
  struct Repeats {
    Index first, down, across;
  };

  static Range positions(Range rows, const Shape& shape) {
    return {rows.begin * shape.width, rows.end * shape.width};
  }

  // The rows or columns of one window that lie inside the plane.
  static INLINE Range span(const Window& window, Index number, Index length) {
    const Index start = number * window.stride - window.padding;
    return {std::max<Index>(start, 0), std::min(start + window.size, length)};
  }

  // How many windows, from `number` up to `end`, have the same span. Only whole axes repeat.
  static Index repeat_count(const Window& window, Index number, Index end, Index length) {
    if (span(window, number, length).size() < length) return 1;
    return std::min(window.padding / window.stride + 1, end) - number;
  }

  Range input_rows(Range windows) const {
    return {span(call_.down, windows.begin, in_.height).begin,
            span(call_.down, windows.end - 1, in_.height).end};
  }

  Range windows_over(Range rows) const {
    const Window& down = call_.down;
    const Index first =
        ceil_div(std::max<Index>(rows.begin + down.padding - down.size + 1, 0), down.stride);
    return {first, std::min((rows.end - 1 + down.padding) / down.stride + 1, out_.height)};
  }

  void gather_rows(const Band& band, Range rows) const {
    gather(x_.sample(band.sample), dense_strides(in_), band.channels, positions(rows, in_), band.x);
  }

  // The next four take rows of windows, in tiles that start at the plane's row `top`.
  void pool_ordinary(const Band& band, Index top) const {
    for_windows(band.rows, top, (const V*)band.x.data,
                [values = (V*)band.windows.data, smooth_max = SmoothMax<A>(call_)](
                    Index number, const auto& window, auto)
                    LAMBDA { values[number] = smooth_max.value(window); });
  }

  void gradient_ordinary(const Band& band, Range windows, Index top) const {
    const SmoothMax<A> smooth_max(call_);
    const V* dvalues = (const V*)band.windows.data;
    V* sums = (V*)band.dx.data;
    for_windows(windows, top, (const V*)band.x.data,
                [=](Index number, const auto& window, auto position) LAMBDA {
                  smooth_max.gradient(window, dvalues[number], [&](auto tap, V share) LAMBDA {
                    sums[position(tap)] += share;
                  });
                });
  }

  void pool_general(const Band& band, Index top) const {
    for_distinct_windows(band.rows, top, band.x, [&](Repeats repeats, const auto& window) {
      const V value = SmoothMax<A>(call_).value(window);
      for (Index p = 0; p < repeats.down; ++p) {
        for (Index q = 0; q < repeats.across; ++q) {
          const Index number = repeats.first + p * out_.width + q;
          store(band.windows.from(number).data, value, band.channels.count);
        }
      }
    });
  }

  void gradient_general(const Band& band, Range windows, Index top) const {
    // In a packed tile, the lanes past the channels belong to the next positions.
    const auto add = [sums = band.dx, count = band.channels.count](Index tap, V share)
                         LAMBDA { sums.set(tap, sums[tap] + first_lanes(share, count, 0)); };
    for_distinct_windows(windows, top, band.x, [&](Repeats repeats, const auto& window) {
      V dvalue{};
      for (Index p = 0; p < repeats.down; ++p) {
        V row_sum{};
        for (Index q = 0; q < repeats.across; ++q) {
          row_sum += band.windows[repeats.first + p * out_.width + q];
        }
        dvalue += row_sum;
      }
      SmoothMax<A>(call_).gradient(window, dvalue, add);
    });
  }

  Range rows_in_tile(Index window_row, Index top) const {
    const Range rows = span(call_.down, window_row, in_.height);
    return {rows.begin - top, rows.end - top};
  }

  // Calls f(number, window, position) for each window; position(tap) is a tap's index in x.
  template <class F>
  INLINE void for_windows(Range windows, Index top, const V* x, const F f) const {
    const Index width = in_.width, count = out_.width;
    const Window across = call_.across;
    const SeparateLanes lanes;
    Index number = 0;
    for (Index p = windows.begin; p < windows.end; ++p) {
      const Range rows = rows_in_tile(p, top);
      for (Index q = 0; q < count; ++q, ++number) {
        const Range columns = span(across, q, width);
        if (rows.size() > 3 || columns.size() > 3) {
          f(number, LargeWindow<const V*>{{}, x, width, rows, columns},
            [](Index tap) { return tap; });
          continue;
        }
        with_window_size(rows.size(), columns.size(), [&](auto taps, auto row_taps) LAMBDA {
          const auto position = [=](int tap) LAMBDA {
            return (rows.begin + tap / row_taps) * width + columns.begin + tap % row_taps;
          };
          SmallWindow<A, decltype(taps)::value, SeparateLanes> window{lanes, {}};
          unroll<decltype(taps)::value>([&](auto tap) LAMBDA { window.x[tap] = x[position(tap)]; });
          f(number, window, position);
        });
      }
    }
  }

  // Calls f(repeats, window) for each window that is not a repeat of an earlier one.
  template <class F>
  void for_distinct_windows(Range windows, Index top, Tile<A> x, F&& f) const {
    for (Index p = windows.begin, down; p < windows.end; p += down) {
      down = repeat_count(call_.down, p, windows.end, in_.height);
      for (Index q = 0, across; q < out_.width; q += across) {
        across = repeat_count(call_.across, q, out_.width, in_.width);
        f(Repeats{(p - windows.begin) * out_.width + q, down, across},
          LargeWindow<Tile<A>>{
              {}, x, in_.width, rows_in_tile(p, top), span(call_.across, q, in_.width)});
      }
    }
  }

  // Calls f(band) for each band of `rows_at_once` out of `height` rows, and each block of channels.
  // A thread that would get no band gets no scratch either.
  template <class F>
  void for_bands(Index height, Index rows_at_once, F&& f) const {
    const Index bands = ceil_div(height, rows_at_once), blocks = ceil_div(in_.channels, L);
    const Index out_rows = (band_height_ + call_.down.size) / call_.down.stride + 1;
    const Index out_positions = std::min(out_.height, out_rows) * out_.width;
    const Index in_size = in_positions_ * step_ + L, out_size = out_positions * step_ + L;
    const Index per_thread = in_size + out_size + (arguments_.is_backward ? in_size : 0);
    const int threads =
        int(std::min<Index>(useful_threads(arguments_.threads, call_.samples * in_.elements()),
                            call_.samples * bands * blocks));
    const Scratch<A> scratch(threads * per_thread);
    run_team(threads, [&](Team team) {
      A* mine = scratch.get() + team.rank * per_thread;
      team.split(call_.samples * bands, blocks, [&](Index band, Index block) {
        const Index top = band % bands * rows_at_once;
        f(Band{band / bands,
               channel_block<A>(block * L, in_.channels),
               {top, std::min(top + rows_at_once, height)},
               {mine, step_},
               {mine + in_size, step_},
               {mine + in_size + out_size, step_}});
      });
    });
  }

  const Call& call_;
  const Arguments& arguments_;
  Shape in_, out_;
  Reader<T> x_;
  Index band_height_, in_positions_, step_;
  bool is_ordinary_;
};

}  // namespace chanattn
