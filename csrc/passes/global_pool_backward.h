// The backward of the squeeze, for every global pool: sums over each plane, and then dx.
#pragma once

#include "passes/channel_scale.h"
#include "passes/ghp/ghp_backward.h"
#include "passes/global_pool.h"

namespace chanattn {

// A factor, not a choice: as in the reference, a NaN gradient reaches the whole plane.
template <class A, class At>
INLINE Vec<A> is_peak(const At& at, Vec<A> values, const A* peak) {
  return values == at.channel(peak) ? splat<A>(1) : Vec<A>{};
}

template <class A, class X>
void count_ties(const ChunkTraversal<A>& traversal, const Chunk<A>& chunk, X x, Rows<A> peak,
                Rows<A> tie_count) {
  traversal.template reduce_planes<Add>(
      chunk,
      [=](Index row) {
        return [x = x.sample(row), peak = peak[row]](auto at)
                   LAMBDA { return Terms<A>{is_peak(at, x.load(at), peak)}; };
      },
      totals_into(tie_count));
}

// Every thread of the team looks at all counts, so that they all give the same answer.
template <class A>
bool has_zero(const Chunk<A>& chunk, Rows<A> counts, Index width) {
  bool found = false;
  for (Index row = 0; row < chunk.size; ++row) {
    for_vectors<A>(0, width, [&](Index c, auto count) LAMBDA {
      found |= any_less(first_lanes(load(counts[row] + c, count), count, 1), splat<A>(1));
    });
  }
  return found;
}

// Counts the tied maxima, in one pass with dgate unless that is null. Returns the maxima.
template <class A, class X, class Dy>
Rows<A> max_pool_backward_sums(const GlobalPool<A>& pool, const ChunkTraversal<A>& traversal,
                               const Chunk<A>& chunk, X x, Dy dy, Rows<A> dgate) {
  const Rows<A> peak = pool.peak(chunk), tie_count = pool.tie_count(chunk);
  if (dgate.data) {
    traversal.template reduce_planes<Add, Add>(
        chunk,
        [=](Index row) {
          return [x = x.sample(row), dy = dy.sample(row), peak = peak[row]](auto at) LAMBDA {
            const Vec<A> values = x.load(at);
            return Terms<A, 2>{values * dy.load(at), is_peak(at, values, peak)};
          };
        },
        [=](auto at, Terms<A, 2> totals) LAMBDA {
          at.set(dgate, totals[0]);
          at.set(tie_count, totals[1]);
        });
  } else {
    count_ties(traversal, chunk, x, peak, tie_count);
  }
  if (!has_zero(chunk, tie_count, traversal.shape.channels)) return peak;
  // A forward that flushed denormals may have saved a maximum that no element now equals.
  const Rows<A> recomputed = pool.recomputed_peak(chunk);
  traversal.template reduce_planes<Max>(chunk, plain_terms<A>(x), totals_into(recomputed));
  count_ties(traversal, chunk, x, recomputed, tie_count);
  return recomputed;
}

// The first pass: the sums that dx will need, and the scale's dgate unless that is null.
// Returns the maxima, for a pool that takes them.
template <class A, class X, class Dy>
Rows<A> global_pool_backward_sums(const GlobalPool<A>& pool, const ChunkTraversal<A>& traversal,
                                  const Chunk<A>& chunk, X x, Dy dy, Rows<A> dgate) {
  if (pool.takes_max()) return max_pool_backward_sums(pool, traversal, chunk, x, dy, dgate);
  if (dgate.data) channel_scale_gate_gradient(traversal, chunk, x, dy, dgate);
  if (pool.kind == Pool::moments) {
    traversal.template reduce_planes<Add>(
        chunk,
        [=, mean = pool.mean(chunk)](Index row) {
          return [x = x.sample(row), mean = mean[row]](auto at)
                     LAMBDA { return Terms<A>{x.load(at) - at.channel(mean)}; };
        },
        totals_into(pool.deviation_sum(chunk)));
  }
  return {};
}

// Turns dz, in place, into the factor that each element or window receives.
template <class A>
void divide_among_elements(const GlobalPool<A>& pool, const Chunk<A>& chunk, Index channels,
                           Rows<A> dz) {
  const Pool kind = pool.kind;
  const Rows<A> dsecond = dz.from_column(channels), tie_count = pool.tie_count(chunk),
                deviation_sum = pool.deviation_sum(chunk);
  const A divisor = kind == Pool::ghp      ? pool.window_count
                    : kind == Pool::energy ? A(0.5)
                    : kind == Pool::dct    ? A(1)
                                           : pool.positions;
  chunk.for_columns(channels, [&](auto at) LAMBDA {
    Vec<A> dfirst = at(dz);
    if (kind == Pool::avg_max) at.set(dsecond, at(dsecond) / at(tie_count));
    if (kind == Pool::moments) {
      at.set(dsecond, at(dsecond) * 2 / pool.degrees_of_freedom);
      // The product with 0 is for an infinite gradient, whose deviations of both signs sum to NaN.
      dfirst -= at(dsecond) * at(deviation_sum) + at(dsecond) * 0;
    }
    at.set(dz, dfirst / (kind == Pool::max ? at(tie_count) : splat(divisor)));
  });
}

// The second pass, which writes dx and overwrites dz. `peaks` is what the first one returned.
template <class A, class X, class Dx>
void global_pool_backward(const GlobalPool<A>& pool, const ChunkTraversal<A>& traversal,
                          const Chunk<A>& chunk, X samples, Rows<A> peaks, Rows<A> dz, Dx dx) {
  const Shape shape = traversal.shape;
  divide_among_elements(pool, chunk, shape.channels, dz);
  traversal.for_parts(chunk, [&](Index row, Part part) {
    const X x = samples.sample(row);
    const A *dfirst = dz[row], *dsecond = dfirst + shape.channels, *peak = peaks[row];
    const auto write = [&](auto gradient) {
      transform<A>(shape, lines_of(shape, part), dx.sample(row), gradient);
    };
    switch (pool.kind) {
      case Pool::ghp:
        return std::visit(
            [&](const auto& windows) {
              ghp_backward(windows, pool.smooth_max, x, part, dfirst, dx.sample(row));
            },
            *pool.ghp_windows);
      case Pool::max:
        return write([=](auto at)
                         LAMBDA { return is_peak(at, x.load(at), peak) * at.channel(dfirst); });
      case Pool::avg_max:
        return write([=](auto at) LAMBDA {
          return at.channel(dfirst) + is_peak(at, x.load(at), peak) * at.channel(dsecond);
        });
      case Pool::moments:
        return write([=, mean = pool.mean(chunk)[row]](auto at) LAMBDA {
          return at.channel(dfirst) + (x.load(at) - at.channel(mean)) * at.channel(dsecond);
        });
      case Pool::energy:
        return write([=](auto at) LAMBDA { return x.load(at) * at.channel(dfirst); });
      case Pool::dct:
        return pool.dct_weights->for_lines(chunk.thread, part, [&](Range lines, auto weights) {
          transform<A>(shape, lines, dx.sample(row),
                       [=](auto at) LAMBDA { return weights(at) * at.channel(dfirst); });
        });
      default: return write([=](auto at) LAMBDA { return at.channel(dfirst); });
    }
  });
}

}  // namespace chanattn
