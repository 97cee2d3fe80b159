// The squeeze: z from x, for every global pool.
#pragma once

#include "passes/ghp/ghp_forward.h"
#include "passes/global_pool.h"

namespace chanattn {

// A second pass, from cache. The sum of the deviations corrects for the mean's rounding.
template <class A, class X>
void pool_variance(const GlobalPool<A>& pool, const ChunkTraversal<A>& traversal,
                   const Chunk<A>& chunk, X x, Rows<A> mean, Rows<A> variance) {
  traversal.template reduce_planes<Add, Add>(
      chunk,
      [=](Index row) {
        return [x = x.sample(row), mean = mean[row]](auto at) LAMBDA {
          const Vec<A> deviation = x.load(at) - at.channel(mean);
          return Terms<A, 2>{deviation, deviation * deviation};
        };
      },
      [&](auto at, Terms<A, 2> totals) LAMBDA {
        const Vec<A> squares = totals[1] - totals[0] * (totals[0] / pool.positions);
        at.set(variance, (squares < 0 ? Vec<A>{} : squares) / pool.degrees_of_freedom);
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
    default:
      traversal.template reduce_planes<Add>(chunk, plain_terms<A>(x),
                                            [&](auto at, Terms<A> totals) LAMBDA {
                                              const Vec<A> average = totals[0] / pool.positions;
                                              at.set(z, average);
                                              if (pool.kind == Pool::moments) at.set(mean, average);
                                            });
      if (pool.kind == Pool::moments) pool_variance(pool, traversal, chunk, x, mean, second);
  }
}

}  // namespace chanattn
