// The passes of a block over its map: squeeze, scale, Σ dy·x and dx. Each ends with a wait.
#pragma once

#include <optional>

#include "chunk.h"
#include "passes/hierarchical/windows.h"
#include "passes/tiles.h"

namespace chanattn {

// Consecutive samples of a map that is laid out like x.
template <class T>
using Samples = Rows<T>;

template <class T>
class Stages {
  using A = Wide<T>;
  using V = Vec<A>;
  using One = std::array<V, 1>;
  using Two = std::array<V, 2>;

 public:
  // `samples` is the most that a chunk holds, and `team_size` the most threads that share one.
  Stages(const Settings& settings, const Call& call, int threads, int team_size, Index samples)
      : shape_(settings.shape),
        pool_(settings.pool),
        x_{(const T*)call.inputs[kX], shape_.elements()},
        dct_weights_((const A*)call.dct_weights),
        slot_(ceil_div(2 * shape_.channels, 16) * 16),
        team_slots_(samples + kPartsPerThread * team_size),
        spare_slots_(shape_.channels_last ? levels(shape_.positions()) : 0),
        totals_(threads / team_size * team_slots_ * slot_),
        spare_(threads * spare_slots_ * slot_) {
    if (pool_ == Pool::ghp) windows_ = make_windows<T>(settings);
  }

  struct Job : Chunk<A> {
    int thread;  // The one that is calling.
  };

  void squeeze(const Job& job, Rows<A> z) const {
    const Rows<A> second = z.from_column(shape_.channels);
    const A count = A(shape_.positions());
    const auto keep = [=](auto at, One total) LAMBDA { at.set(z, total[0]); };
    const auto mean_over = [=](A divisor) {
      return [=](auto at, One total) LAMBDA { at.set(z, total[0] / divisor); };
    };
    const auto values = [](Index, const T* x) {
      return [=](auto at) LAMBDA { return One{at(x)}; };
    };
    switch (pool_) {
      case Pool::max: return fold<Max>(job, values, keep);
      case Pool::avg_max:
        return fold<Add, Max>(
            job,
            [](Index, const T* x) { return [=](auto at) LAMBDA { return Two{at(x), at(x)}; }; },
            [=](auto at, Two total)
                LAMBDA { at.set(z, total[0] / count), at.set(second, total[1]); });
      case Pool::energy:
        return fold<Add>(
            job,
            [](Index, const T* x) { return [=](auto at) LAMBDA { return One{at(x) * at(x)}; }; },
            keep);
      case Pool::dct:
        return fold<Add>(
            job,
            [weights = dct_weights_](Index, const T* x) {
              return [=](auto at) LAMBDA { return One{at(x) * at(weights)}; };
            },
            keep);
      case Pool::ghp:
        return collect<Add>(
            job,
            [&](Index row, Part part, A* totals, A* spare) {
              std::visit([&](auto& windows) { windows.sum(sample(job, row), part, totals, spare); },
                         *windows_);
            },
            mean_over(window_total()));
      default: fold<Add>(job, values, mean_over(count));
    }
    if (pool_ != Pool::moments) return;
    // A second pass, from cache. The sum of the deviations corrects for the mean's rounding.
    fold<Add, Add>(
        job,
        [=](Index row, const T* x) {
          return [=, mean = z[row]](auto at) LAMBDA {
            const V deviation = at(x) - at.channel(mean);
            return Two{deviation, deviation * deviation};
          };
        },
        [=, freedom = freedom()](auto at, Two total) LAMBDA {
          const V squares = total[1] - total[0] * (total[0] / count);
          at.set(second, (squares < 0 ? V{} : squares) / freedom);
        });
  }

  // target = source · gate: the forward's scale, and dx where there is no pool.
  void scale(const Job& job, Samples<const T> source, Rows<A> gate, Samples<T> target) const {
    for_parts(job, [&](Index row, Part part) {
      transform(shape_, part, target[row], [map = source[row], factor = gate[row]](auto at) LAMBDA {
        return at(map) * at.channel(factor);
      });
    });
  }

  // dgate = Σ dy·x, and what the pool's gradient needs from x: the number of tied maxima, or the
  // sum of the deviations from the rounded mean. Either is left out where it is null.
  void prepare_gradient(const Job& job, Samples<const T> dy, Rows<A> dgate, Rows<A> z,
                        Rows<A> tally) const {
    const Rows<A> peak = z.from_column(pool_ == Pool::avg_max ? shape_.channels : 0);
    const bool counts = tally.data && (pool_ == Pool::max || pool_ == Pool::avg_max);
    const auto into = [](Rows<A> target) {
      return [=](auto at, One total) LAMBDA { at.set(target, total[0]); };
    };
    if (dgate.data && counts) {
      fold<Add, Add>(
          job,
          [=](Index row, const T* x) {
            return [=, grad = dy[row], peaks = peak[row]](auto at)
                       LAMBDA { return Two{at(x) * at(grad), is_peak(at, x, peaks)}; };
          },
          [=](auto at, Two total) LAMBDA { at.set(dgate, total[0]), at.set(tally, total[1]); });
    } else if (dgate.data) {
      fold<Add>(
          job,
          [=](Index row, const T* x) {
            return [=, grad = dy[row]](auto at) LAMBDA { return One{at(x) * at(grad)}; };
          },
          into(dgate));
    } else if (counts) {
      fold<Add>(
          job,
          [=](Index row, const T* x) {
            return [=, peaks = peak[row]](auto at) LAMBDA { return One{is_peak(at, x, peaks)}; };
          },
          into(tally));
    } else if (tally.data && pool_ == Pool::moments) {
      fold<Add>(
          job,
          [=](Index row, const T* x) {
            return [=, mean = z[row]](auto at) LAMBDA { return One{at(x) - at.channel(mean)}; };
          },
          into(tally));
    }
  }

  // dx = dy·gate (unless dy is null) + the pool's gradient. Overwrites dz.
  void input_gradient(const Job& job, Samples<const T> dy, Rows<A> gate, Rows<A> z, Rows<A> dz,
                      Rows<A> tally, Samples<T> dx) const {
    spread(job, dz, tally);
    const Index channels = shape_.channels;
    for_parts(job, [&](Index row, Part part) {
      const T* x = sample(job, row);
      const auto scaled = dy.data ? ScaleGradient<T>{dy[row], gate[row]} : ScaleGradient<T>{};
      const A *first = dz[row], *second = first + channels, *pooled_vector = z[row];
      const auto write = [&](auto pooled) {
        transform(shape_, part, dx[row],
                  [=](auto at) LAMBDA { return scaled.plus(at, pooled(at)); });
      };
      switch (pool_) {
        case Pool::ghp:
          return std::visit(
              [&](auto& windows) { windows.gradient(x, part, first, scaled, dx[row]); }, *windows_);
        case Pool::max:
          return write([=](auto at)
                           LAMBDA { return is_peak(at, x, pooled_vector) * at.channel(first); });
        case Pool::avg_max:
          return write([=](auto at) LAMBDA {
            return at.channel(first) +
                   is_peak(at, x, pooled_vector + channels) * at.channel(second);
          });
        case Pool::moments:
          return write([=](auto at) LAMBDA {
            return at.channel(first) + (at(x) - at.channel(pooled_vector)) * at.channel(second);
          });
        case Pool::energy: return write([=](auto at) LAMBDA { return at(x) * at.channel(first); });
        case Pool::dct:
          return write([=, weights = dct_weights_](auto at)
                           LAMBDA { return at(weights) * at.channel(first); });
        default: return write([=](auto at) LAMBDA { return at.channel(first); });
      }
    });
  }

  // Copies a chunk of dy, which has any strides, into the layout of x.
  void rearrange_samples(const Job& job, const T* dy, Strides strides, Samples<T> target) const {
    for_parts(job, [&](Index row, Part part) {
      rearrange(dy + (job.first + row) * strides.sample, strides, shape_, part, target[row]);
    });
  }

 private:
  static constexpr Index kPartsPerThread = 4;

  // A factor, not a choice: as in the reference, a NaN gradient reaches the whole plane.
  template <class At>
  static INLINE V is_peak(At at, const T* x, const A* peaks) {
    return at(x) == at.channel(peaks) ? splat<A>(1) : V{};
  }
  static Index levels(Index length) { return length > 1 ? 1 + levels(ceil_div(length, 2)) : 0; }
  static Index parts_of(const Job& job) {
    return std::min<Index>(job.team.size, ceil_div(kPartsPerThread * job.team.size, job.size));
  }
  const T* sample(const Job& job, Index row) const { return x_[job.first + row]; }
  A window_total() const { return A(window_count(shape_.height) * window_count(shape_.width)); }
  A freedom() const { return A(std::max<Index>(shape_.positions() - 1, 1)); }

  template <class F>
  void for_parts(const Job& job, F&& f) const {
    const Index parts = parts_of(job);
    job.team.split(job.size, parts, [&](Index row, Index part) { f(row, Part{part, parts}); });
    job.team.wait();
  }

  // Runs reduce_part(row, part, totals, spare), merges the parts, and calls finish(cell, totals).
  template <class... Folds, class ReducePart, class Finish>
  void collect(const Job& job, ReducePart&& reduce_part, Finish&& finish) const {
    using Sums = Totals<A, Folds...>;
    const Index slots = shape_.channels_last ? parts_of(job) : 1;
    const Rows<A> totals{totals_.get() + (job.thread - job.team.rank) * team_slots_ * slot_,
                         slots * slot_};
    for_parts(job, [&](Index row, Part part) {
      reduce_part(row, part, totals[row] + (slots > 1 ? part.index * slot_ : 0),
                  spare_.get() + job.thread * spare_slots_ * slot_);
    });
    job.for_cells(shape_.channels, [&](auto at) LAMBDA {
      Sums sums;
      for (Index slot = 0; slot < slots; ++slot) {
        typename Sums::Terms terms;
        unroll<Sums::kCount>([&](auto k) LAMBDA {
          terms[k] = at(totals.from_column(slot * slot_ + k * shape_.channels));
        });
        sums.add(terms);
      }
      finish(at, sums.values);
    });
  }

  // `collect` for the terms that terms_of(row, x) gives at each cursor.
  template <class... Folds, class TermsOf, class Finish>
  void fold(const Job& job, TermsOf&& terms_of, Finish&& finish) const {
    collect<Folds...>(
        job,
        [&](Index row, Part part, A* totals, A* spare) {
          reduce<Totals<A, Folds...>>(shape_, part, totals, spare, terms_of(row, sample(job, row)));
        },
        finish);
  }

  // Turns dz into what each element or window receives.
  void spread(const Job& job, Rows<A> dz, Rows<A> tally) const {
    const Rows<A> second = dz.from_column(shape_.channels);
    const A divisor = pool_ == Pool::ghp      ? window_total()
                      : pool_ == Pool::energy ? A(0.5)
                      : pool_ == Pool::dct    ? A(1)
                                              : A(shape_.positions());
    job.for_cells(shape_.channels, [&](auto at) LAMBDA {
      V first = at(dz);
      if (pool_ == Pool::avg_max) at.set(second, at(second) / at(tally));
      if (pool_ == Pool::moments) {
        at.set(second, at(second) * 2 / freedom());
        // The product with 0 is for an infinite gradient, whose deviations of both signs sum to
        // NaN.
        first -= at(second) * at(tally) + at(second) * 0;
      }
      at.set(dz, first / (pool_ == Pool::max ? at(tally) : splat(divisor)));
    });
  }

  Shape shape_;
  Pool pool_;
  Samples<const T> x_;
  const A* dct_weights_;
  Index slot_, team_slots_, spare_slots_;  // A slot holds two totals for each channel.
  Scratch<A> totals_, spare_;
  std::optional<Windows<T>> windows_;
};

}  // namespace chanattn
