// The squeeze: z from x, for every global pool.
#pragma once

#include "passes/ghp/ghp_forward.h"
#include "passes/global_pool.h"

namespace chanattn {

template <class A, class X>
void pool_mean(const ChunkTraversal<A>& traversal, const Chunk<A>& chunk, X x, Rows<A> mean) {
  traversal.template reduce_planes<Add>(
      chunk, plain_terms<A>(x),
      [=, positions = A(traversal.shape.positions())](auto at, Terms<A> totals)
          LAMBDA { at.set(mean, totals[0] / positions); });
}

template <class A, class X>
auto deviation_terms(X x, Rows<A> mean) {
  return [=](Index row) {
    return [x = x.sample(row), mean = mean[row]](auto at) LAMBDA {
      const Vec<A> deviation = x.load(at) - at.channel(mean);
      return Terms<A, 2>{deviation, deviation * deviation};
    };
  };
}

// Two passes, the second from cache. Calls finish(cursor, remainder, squares) with what the rounded
// mean lacks, and the sum of the squared deviations from the exact one.
template <class A, class X, class Finish>
void pool_moments(const ChunkTraversal<A>& traversal, const Chunk<A>& chunk, X x, Rows<A> mean,
                  Finish&& finish) {
  const A positions = A(traversal.shape.positions());
  pool_mean(traversal, chunk, x, mean);
  traversal.template reduce_planes<Add, Add>(
      chunk, deviation_terms(x, mean), [&](auto at, Terms<A, 2> totals) LAMBDA {
        const Vec<A> remainder = totals[0] / positions, squares = totals[1] - totals[0] * remainder;
        finish(at, remainder, squares < 0 ? Vec<A>{} : squares);
      });
}

template <class A, class X>
void global_pool_forward(const GlobalPool<A>& pool, const ChunkTraversal<A>& traversal,
                         const Chunk<A>& chunk, X x, Rows<A> z) {
  const Rows<A> second = z.from_column(traversal.shape.channels);
  const Rows<A> peak = pool.peak(chunk), mean = pool.mean(chunk);
  switch (pool.kind) {
    case Pool::ghp:
      return traversal.template reduce_parts<Add>(
          chunk,
          [&](Index row, Part part, A* totals, A* spare) {
            std::visit(
                [&](const auto& windows) {
                  ghp_forward(windows, pool.smooth_max, x.sample(row), part, totals, spare);
                },
                *pool.ghp_windows);
          },
          [&](auto at, Terms<A> totals) LAMBDA { at.set(z, totals[0] / pool.window_count); });
    case Pool::max:
      return traversal.template reduce_planes<Max>(chunk, plain_terms<A>(x),
                                                   [&](auto at, Terms<A> totals) LAMBDA {
                                                     at.set(z, totals[0]);
                                                     at.set(peak, totals[0]);
                                                   });
    case Pool::avg_max:
      return traversal.template reduce_planes<Add, Max>(
          chunk,
          [=](Index row) {
            return [x = x.sample(row)](auto at) LAMBDA {
              const Vec<A> values = x.load(at);
              return Terms<A, 2>{values, values};
            };
          },
          [&](auto at, Terms<A, 2> totals) LAMBDA {
            at.set(z, totals[0] / pool.positions);
            at.set(second, totals[1]);
            at.set(peak, totals[1]);
          });
    case Pool::energy:
      return traversal.template reduce_planes<Add>(
          chunk,
          [=](Index row) {
            return [x = x.sample(row)](auto at) LAMBDA {
              const Vec<A> values = x.load(at);
              return Terms<A>{values * values};
            };
          },
          totals_into(z));
    case Pool::dct:
      return traversal.template reduce_parts<Add>(
          chunk,
          [&](Index row, Part part, A* totals, A* spare) {
            pool.dct_weights->for_lines(chunk.thread, part, [&](Range lines, auto weights) {
              reduce<Totals<A, Add>>(traversal.shape, lines, totals, spare,
                                     [x = x.sample(row), weights](auto at)
                                         LAMBDA { return Terms<A>{x.load(at) * weights(at)}; });
            });
          },
          totals_into(z));
    case Pool::moments:
      return pool_moments(traversal, chunk, x, mean, [&](auto at, Vec<A>, Vec<A> squares) LAMBDA {
        at.set(z, at(mean));
        at.set(second, squares / pool.degrees_of_freedom);
      });
    default: return pool_mean(traversal, chunk, x, z);
  }
}

}  // namespace chanattn
