// GHP on values that are computed from x. They go to a buffer one band at a time, so that each is
// computed once, and the pooling kernels read that buffer as a small feature map of its own.
#pragma once

#include "passes/ghp/ghp_backward.h"
#include "passes/ghp/ghp_forward.h"

namespace chanattn {

// One value for each element of a band, found by the cursors of the whole sample.
template <class A>
struct BandBuffer {
  A* data;
  Index start;

  template <class At>
  INLINE Vec<A> load(const At& at) const {
    return chanattn::load(data + (at.offset - start));
  }
  // Always a whole vector, so cursors must come in rising order.
  template <class At>
  INLINE void store(const At& at, Vec<A> values) const {
    chanattn::store(data + (at.offset - start), values);
  }
};

// Masked stores are slow on some processors. This stores whole vectors where it may, and leaves
// it to the next segment to overwrite the excess.
template <class A>
struct SegmentWriter : Writer<A> {
  using Writer<A>::Writer;

  template <int N, class CursorOf>
  INLINE void store_each(const CursorOf& cursor, const Vec<A>* values) const {
    if (!cursor(0).may_overrun) return Writer<A>::template store_each<N>(cursor, values);
    unroll<N>([&](auto i) LAMBDA { chanattn::store(this->data_ + cursor(i).offset, values[i]); });
  }
};

// Neighbouring lines that hold whole windows: rows of windows if channels-last, and else planes.
template <class A>
struct Band {
  Range lines;
  Index elements;
  std::array<BandBuffer<A>, 3> buffers;
};

template <class A>
class GhpBands {
 public:
  GhpBands(const Call& call, int threads, Index buffers)
      : shape_(call.shape),
        smooth_max_(call),
        windows_(make_ghp_windows<A>(shape_)),
        step_(choose_step()),
        count_(ceil_div(shape_.channels_last ? call.windows_down : shape_.channels, step_)),
        buffers_(buffers),
        buffer_size_(ceil_div(most_elements(), 16) * 16 + 16),
        memory_(threads * buffers * buffer_size_) {}

  // Calls f(band) for each band of one part of a sample.
  template <class F>
  void for_each(int thread, Part part, F&& f) const {
    const Range mine = part.of(count_);
    for (Index number = mine.begin; number < mine.end; ++number) f(band(thread, number));
  }

  // Folds a part's bands as `reduce` folds its lines. f(band, totals, spare) does so for one band.
  template <class Sums, class F>
  void reduce(int thread, Part part, A* totals, A* spare, F&& f) const {
    if (!shape_.channels_last) {
      return for_each(thread, part, [&](const Band<A>& each) { f(each, totals, spare); });
    }
    const auto leaf = [&](Range range, A* rows) {
      A* unused = rows == totals ? spare : rows + Sums::kCount * shape_.channels;
      if (range.size()) f(band(thread, range.begin), rows, unused);
    };
    fold_rows_pairwise<Sums>(part.of(count_), 1, shape_.channels, totals, spare, leaf);
  }

  // As `ghp_forward`.
  void pool(Range lines, BandBuffer<A> values, A* totals, A* spare) const {
    with_windows(lines, [&](const auto& windows, Index channel) {
      ghp_forward(windows, smooth_max_, Reader<A>(values.data), {0, 1}, totals + channel, spare);
    });
  }

  // As `ghp_backward`.
  void share_out(Range lines, BandBuffer<A> values, const A* dvalue, BandBuffer<A> shares) const {
    with_windows(lines, [&](const auto& windows, Index channel) {
      constexpr bool kHasSegments =
          std::is_same_v<decltype(windows), const ChannelsFirstWindows<A>&>;
      using Target = std::conditional_t<kHasSegments, SegmentWriter<A>, Writer<A>>;
      ghp_backward(windows, smooth_max_, Reader<A>(values.data), {0, 1}, dvalue + channel,
                   Target(shares.data));
    });
  }

 private:
  static constexpr Index kElements = 2048;  // Three buffers of this size fit in the first cache.

  // Rows of windows, or planes, in one band.
  Index choose_step() const {
    if (shape_.channels_last) return ceil_div(kElements, 3 * shape_.width * shape_.channels);
    const Index least = SmallPlaneWindows<A>::suits(shape_) ? kLanes<A> : 1;
    return std::max<Index>(kElements / (least * shape_.positions()), 1) * least;
  }

  Index most_elements() const {
    const Index row = shape_.width * shape_.channels;
    return std::min(shape_.elements(),
                    shape_.channels_last ? (3 * step_ + 1) * row : step_ * shape_.positions());
  }

  Band<A> band(int thread, Index number) const {
    const auto first_line = [&](Index i) {
      if (!shape_.channels_last) return std::min(i * step_, shape_.channels);
      return shape_.width *
             (i == count_ ? shape_.height : window_span(i * step_, shape_.height).begin);
    };
    const Range lines{first_line(number), first_line(number + 1)};
    const Index line = shape_.channels_last ? shape_.channels : shape_.positions();
    Band<A> found{lines, lines.size() * line, {}};
    for (Index i = 0; i < buffers_; ++i) {
      found.buffers[i] = {memory_.get() + (thread * buffers_ + i) * buffer_size_,
                          lines.begin * line};
    }
    return found;
  }

  // Calls f(the band's windows, its first channel).
  template <class F>
  void with_windows(Range lines, F&& f) const {
    std::visit(
        [&](auto windows) {
          if constexpr (std::is_same_v<decltype(windows), ChannelsLastWindows<A>>) {
            windows.shape.height = lines.size() / shape_.width;
            f(ChannelsLastWindows<A>(windows.shape, lines.begin == 0), 0);
          } else {
            windows.shape.channels = lines.size();
            f(windows, lines.begin);
          }
        },
        windows_);
  }

  Shape shape_;
  SmoothMax<A> smooth_max_;
  GhpWindows<A> windows_;
  Index step_, count_, buffers_, buffer_size_;
  Scratch<A> memory_;
};

}  // namespace chanattn
