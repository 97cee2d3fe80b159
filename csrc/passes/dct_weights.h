// The weights of DCT pooling, formed as they are needed from a table for rows and one for columns.
#pragma once

#include "passes/sample_traversal.h"

namespace chanattn {

// Channels-first, each thread forms one plane of weights at a time, for all channels with its
// basis. Channels-last, the tables are repeated along the channels, and multiplied in registers.
template <class A>
class DctWeights {
 public:
  DctWeights(const Call& call, int threads)
      : shape_(call.shape),
        rows_{(const A*)call.dct_rows, shape_.height},
        columns_{(const A*)call.dct_columns, shape_.width},
        memory_(shape_.channels_last ? (shape_.height + shape_.width) * shape_.channels
                                     : threads * shape_.positions()),
        factors_(shape_.channels_last ? shape_.positions() : 0) {
    if (!shape_.channels_last) return;
    const Rows<A> by_row{memory_.get(), shape_.channels};
    const Rows<A> by_column = by_row.from_row(shape_.height);
    repeat_along_channels(rows_, by_row);
    repeat_along_channels(columns_, by_column);
    Factors* next = factors_.get();
    for (Index i = 0; i < shape_.height; ++i) {
      for (Index j = 0; j < shape_.width; ++j) *next++ = {by_row[i], by_column[j]};
    }
  }

  // Calls f(lines, weights) until one part of a sample is covered. weights(cursor) holds for
  // those lines.
  template <class F>
  void for_lines(int thread, Part part, F&& f) const {
    const Range mine = lines_of(shape_, part);
    if (shape_.channels_last) return f(mine, Weights{nullptr, factors_.get()});
    A* plane = memory_.get() + thread * shape_.positions();
    for (Index basis = 0; basis < kBases; ++basis) {
      const Range all = channels_of(basis);
      const Range channels{std::max(all.begin, mine.begin), std::min(all.end, mine.end)};
      if (channels.size() <= 0) continue;
      form_plane(basis, plane);
      f(channels, Weights{plane, nullptr});
    }
  }

 private:
  static constexpr Index kBases = 16;

  // The two vectors over the channels whose product weighs one position.
  struct Factors {
    const A *row, *column;
  };

  struct Weights {
    const A* plane;
    const Factors* factors;

    template <class At>
    INLINE Vec<A> operator()(const At& at) const {
      if constexpr (At::kLanesAreChannels) {
        return at.channel(factors[at.position].row) * at.channel(factors[at.position].column);
      } else {
        return load(plane + at.position, at.count);
      }
    }
  };

  // Those with ⌊16c/C⌋ = basis.
  Range channels_of(Index basis) const {
    return {ceil_div(basis * shape_.channels, kBases),
            ceil_div((basis + 1) * shape_.channels, kBases)};
  }

  void repeat_along_channels(Rows<const A> table, Rows<A> target) const {
    for (Index basis = 0; basis < kBases; ++basis) {
      const Range channels = channels_of(basis);
      for (Index i = 0; i < table.stride; ++i) {
        const Vec<A> value = splat(table[basis][i]);
        for_vectors<A>(channels.begin, channels.end,
                       [=](Index c, auto count) LAMBDA { store(target[i] + c, value, count); });
      }
    }
  }

  void form_plane(Index basis, A* plane) const {
    const Index height = shape_.height, width = shape_.width;
    const A *rows = rows_[basis], *columns = columns_[basis];
    for (Index i = 0; i < height; ++i) {
      for_vectors<A>(0, width, [=, factor = rows[i]](Index j, auto count) LAMBDA {
        store(plane + i * width + j, factor * load(columns + j, count), count);
      });
    }
  }

  Shape shape_;
  Rows<const A> rows_, columns_;
  Scratch<A> memory_;
  Scratch<Factors> factors_;
};

}  // namespace chanattn
