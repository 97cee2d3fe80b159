// The two ways through a sample: element by element, and reducing each channel.
//
// A pass is a function of a cursor, and so is written once for both layouts. Channels-first, the
// lanes are positions and threads split the channels. Channels-last, it is the other way round.
#pragma once

#include <array>

#include "call.h"
#include "team.h"

namespace chanattn {

template <class Count, bool LanesAreChannels>
struct Cursor {
  Index offset, first_channel;
  Count count;
  Index ahead = 0;  // How many elements further on to prefetch, in a first visit.

  template <class T>
  INLINE auto operator()(const T* map) const {
    if (ahead) prefetch(map + offset, ahead * sizeof(T));
    return load(map + offset, count);
  }
  template <class A>
  INLINE Vec<A> channel(const A* values) const {
    return LanesAreChannels ? load(values + first_channel, count) : splat(values[first_channel]);
  }
};

// What the scale adds to dx: dy · gate, or nothing where dy is null.
template <class T>
struct ScaleGradient {
  const T* dy;
  const Wide<T>* gate;

  template <class At>
  INLINE Vec<Wide<T>> plus(const At& at, Vec<Wide<T>> pooled) const {
    return dy ? at(dy) * at.channel(gate) + pooled : pooled;
  }
};

// target = f(cursor), for one part of a sample.
template <class T, class F>
void transform(const Shape shape, Part part, T* target, const F f) {
  using A = Wide<T>;
  const Index channels = shape.channels, positions = shape.positions();
  if (shape.channels_last) {
    const Range mine = part.of(positions);
    for (Index p = mine.begin; p < mine.end; ++p) {
      for_vectors<A>(0, channels, [&](Index c, auto count) LAMBDA {
        const Cursor<decltype(count), true> at{p * channels + c, c, count};
        store(target + at.offset, f(at), count);
      });
    }
  } else {
    const Range mine = part.of(channels);
    for (Index c = mine.begin; c < mine.end; ++c) {
      for_vectors<A>(c * positions, (c + 1) * positions, [&](Index offset, auto count) LAMBDA {
        store(target + offset, f(Cursor<decltype(count), false>{offset, c, count}), count);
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
auto halve(Range range, Index leaf_size, const Leaf& leaf) -> decltype(leaf(range)) {
  if (range.size() <= leaf_size) return leaf(range);
  const Index middle = range.begin + ceil_div(range.size(), 2 * leaf_size) * leaf_size;
  auto totals = halve({range.begin, middle}, leaf_size, leaf);
  totals.add(halve({middle, range.end}, leaf_size, leaf).values);
  return totals;
}

// The same for totals that live in memory: leaf(range, totals) adds to rows of channels.
// `spare` has room for one such set of rows at each level of halving.
template <class Sums, class A, class Leaf>
void halve_rows(Range range, Index leaf_size, Index channels, A* totals, A* spare,
                const Leaf& leaf) {
  if (range.size() <= leaf_size) {
    Sums::for_folds([&](int k, auto fold) {
      std::fill_n(totals + k * channels, channels, fold.template kIdentity<A>);
    });
    return leaf(range, totals);
  }
  const Index middle = range.begin + ceil_div(range.size(), 2 * leaf_size) * leaf_size;
  halve_rows<Sums>({range.begin, middle}, leaf_size, channels, totals, spare, leaf);
  halve_rows<Sums>({middle, range.end}, leaf_size, channels, spare, spare + Sums::kCount * channels,
                   leaf);
  Sums::merge(totals, spare, channels);
}

// Folds the terms f(cursor) over one part of a sample, into a row of `totals` for each fold.
// Channels-last, a part writes every channel's partial result; else, its own channels' results.
template <class Sums, class A, class F>
void reduce(const Shape shape, Part part, A* totals, A* spare, const F f) {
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
            return f(Cursor<decltype(count), true>{p * channels + c, c, count, ahead});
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
    halve_rows<Sums>(part.of(positions), 16 * kRowsAtOnce, channels, totals, spare, leaf);
    return;
  }
  const Range mine = part.of(channels);
  for (Index c = mine.begin; c < mine.end; ++c) {
    const auto leaf = [=](Range range) LAMBDA {
      constexpr Index kAhead = 2048;
      Sums even, odd;
      for (; range.size() >= 2 * L; range.begin += 2 * L) {
        even.add(f(Cursor<Whole, false>{range.begin, c, {}, kAhead}));
        odd.add(f(Cursor<Whole, false>{range.begin + L, c, {}, kAhead}));
      }
      for_vectors<A>(range.begin, range.end, [&](Index offset, auto count) LAMBDA {
        odd.add(f(Cursor<decltype(count), false>{offset, c, count, kAhead}), count);
      });
      even.add(odd.values);
      return even;
    };
    const Range plane{c * positions, (c + 1) * positions};
    const Sums sums = positions <= 32 * L ? leaf(plane) : halve(plane, 32 * L, leaf);
    Sums::for_folds([&](int k, auto fold) LAMBDA {
      totals[k * channels + c] = fold_lanes<decltype(fold)>(sums.values[k]);
    });
  }
}

}  // namespace chanattn
