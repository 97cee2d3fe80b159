// The two ways through a sample: element by element, and reducing each channel.
//
// A pass is a function of a cursor, and so is written once for both layouts. Channels-first, the
// lanes are positions and threads split the channels. Channels-last, it is the other way round.
#pragma once

#include "call.h"
#include "passes/feature_map.h"
#include "team.h"

namespace chanattn {

// A line is contiguous in memory: one position's channels, or one channel's plane.
inline Range lines_of(const Shape& shape, Part part) {
  return part.of(shape.channels_last ? shape.positions() : shape.channels);
}

// A cursor that also knows where in the plane its first lane is.
template <class Count, bool LanesAreChannels>
struct PlaneCursor : Cursor<Count, LanesAreChannels> {
  Index position;
};

// target = f(cursor), for some lines of a sample.
//
// With `InStages`, a run of values is computed before any is stored. That is for a slow f, behind
// which the steps of rounding to 16 bits would wait and fill the processor's queues.
template <class A, bool InStages = false, class Target, class F>
void transform(const Shape shape, Range lines, const Target target, const F f) {
  constexpr Index L = kLanes<A>, kRun = 32;
  const auto along = [&](Index begin, Index end, auto cursor) LAMBDA {
    if constexpr (InStages) {
      for (Index run; (run = std::min(kRun, (end - begin) / L)) > 0; begin += run * L) {
        Vec<A> values[kRun];
        for (Index i = 0; i < run; ++i) values[i] = f(cursor(begin + i * L, Whole{}));
        for (Index i = 0; i < run; ++i) target.store(cursor(begin + i * L, Whole{}), values[i]);
      }
      const auto last = cursor(begin, int(end - begin));
      if (begin < end) target.store(last, f(last));
    } else {
      for_vectors<A>(begin, end, [&](Index i, auto count) LAMBDA {
        const auto at = cursor(i, count);
        target.store(at, f(at));
      });
    }
  };
  const Index channels = shape.channels, positions = shape.positions();
  if (shape.channels_last) {
    for (Index p = lines.begin; p < lines.end; ++p) {
      along(0, channels, [&](Index c, auto count) LAMBDA {
        return PlaneCursor<decltype(count), true>{{p * channels + c, c, count}, p};
      });
    }
  } else {
    for (Index c = lines.begin; c < lines.end; ++c) {
      const Index start = c * positions;
      along(start, start + positions, [&](Index offset, auto count) LAMBDA {
        return PlaneCursor<decltype(count), false>{{offset, c, count}, offset - start};
      });
    }
  }
}

// One running result for each fold.
template <class A, class... Folds>
struct Totals {
  static constexpr int kCount = sizeof...(Folds);
  using Terms = std::array<Vec<A>, kCount>;
  Terms values{splat(Folds::template kIdentity<A>)...};

  template <class F>
  static INLINE void for_folds(F&& f) {
    int k = 0;
    (f(k++, Folds{}), ...);
  }
  template <class Count = Whole>
  INLINE void add(const Terms& terms, Count count = {}) {
    for_folds([&](int k, auto fold) LAMBDA {
      values[k] = fold.of(values[k], first_lanes(terms[k], count, fold.template kIdentity<A>));
    });
  }
  // target and source hold a row of `channels` values for each fold.
  static void merge(A* target, const A* source, Index channels) {
    for_folds([&](int k, auto fold) LAMBDA {
      for_vectors<A>(k * channels, (k + 1) * channels, [&](Index i, auto count) LAMBDA {
        store(target + i, fold.of(load(target + i, count), load(source + i, count)), count);
      });
    });
  }
};

// Long sums are split in halves, so that their error grows with the logarithm of their length.
template <class Leaf>
auto fold_pairwise(Range range, Index leaf_size, const Leaf& leaf) -> decltype(leaf(range)) {
  if (range.size() <= leaf_size) return leaf(range);
  const Index middle = range.begin + ceil_div(range.size(), 2 * leaf_size) * leaf_size;
  auto totals = fold_pairwise({range.begin, middle}, leaf_size, leaf);
  totals.add(fold_pairwise({middle, range.end}, leaf_size, leaf).values);
  return totals;
}

// The same for totals that live in memory: leaf(range, totals) adds to rows of channels.
// `spare` has room for one such set of rows at each level of halving.
template <class Sums, class A, class Leaf>
void fold_rows_pairwise(Range range, Index leaf_size, Index channels, A* totals, A* spare,
                        const Leaf& leaf) {
  if (range.size() <= leaf_size) {
    Sums::for_folds([&](int k, auto fold) {
      std::fill_n(totals + k * channels, channels, fold.template kIdentity<A>);
    });
    return leaf(range, totals);
  }
  const Index middle = range.begin + ceil_div(range.size(), 2 * leaf_size) * leaf_size;
  fold_rows_pairwise<Sums>({range.begin, middle}, leaf_size, channels, totals, spare, leaf);
  fold_rows_pairwise<Sums>({middle, range.end}, leaf_size, channels, spare,
                           spare + Sums::kCount * channels, leaf);
  Sums::merge(totals, spare, channels);
}

// Folds the terms f(cursor) over some lines of a sample, into a row of `totals` for each fold.
// Channels-last, this writes every channel's partial result; else, those channels' results.
template <class Sums, class A, class F>
void reduce(const Shape shape, Range lines, A* totals, A* spare, const F f) {
  constexpr int L = kLanes<A>;
  const Index channels = shape.channels, positions = shape.positions();
  if (shape.channels_last) {
    constexpr int kRowsAtOnce = 8;
    const Index ahead = std::max<Index>(kRowsAtOnce * channels, 1024);
    const auto leaf = [=](Range range, A* rows) {
      for (Index first = range.begin; first < range.end; first += kRowsAtOnce) {
        const Index last = std::min(first + kRowsAtOnce, range.end);
        for_vectors<A>(0, channels, [&](Index c, auto count) LAMBDA {
          const auto terms = [&](Index p) LAMBDA {
            return f(PlaneCursor<decltype(count), true>{{p * channels + c, c, count, ahead}, p});
          };
          Sums sums{terms(first)};
          for (Index p = first + 1; p < last; ++p) sums.add(terms(p));
          Sums::for_folds([&](int k, auto fold) LAMBDA {
            A* total = rows + k * channels + c;
            store(total, fold.of(load(total, count), sums.values[k]), count);
          });
        });
      }
    };
    fold_rows_pairwise<Sums>(lines, 16 * kRowsAtOnce, channels, totals, spare, leaf);
    return;
  }
  for (Index c = lines.begin; c < lines.end; ++c) {
    const Range plane{c * positions, (c + 1) * positions};
    const auto leaf = [=](Range range) LAMBDA {
      const auto terms = [&](Index offset, auto count) LAMBDA {
        constexpr Index kAhead = 2048;
        return f(
            PlaneCursor<decltype(count), false>{{offset, c, count, kAhead}, offset - plane.begin});
      };
      Sums even, odd;
      for (; range.size() >= 2 * L; range.begin += 2 * L) {
        even.add(terms(range.begin, Whole{}));
        odd.add(terms(range.begin + L, Whole{}));
      }
      for_vectors<A>(range.begin, range.end, [&](Index offset, auto count) LAMBDA {
        odd.add(terms(offset, count), count);
      });
      even.add(odd.values);
      return even;
    };
    const Sums sums = positions <= 32 * L ? leaf(plane) : fold_pairwise(plane, 32 * L, leaf);
    Sums::for_folds([&](int k, auto fold) LAMBDA {
      totals[k * channels + c] = fold_lanes<decltype(fold)>(sums.values[k]);
    });
  }
}

}  // namespace chanattn
