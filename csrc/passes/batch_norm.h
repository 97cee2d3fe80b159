// BatchNorm's values for each channel: its statistics, its affine map and its weights' gradients.
//
// Each team keeps two totals for each channel over its own samples, in fp64. They are merged in the
// teams' order, so the result does not depend on timing.
#pragma once

#include "schedule.h"
#include "simd/functions.h"
#include "workspace.h"

namespace chanattn {

template <class A>
class BatchNorm {
  using V = Vec<A>;
  using Wide = typename VectorOf<double, kLanes<A>>::type;

 public:
  BatchNorm(const Call& call, const Arguments& arguments, const Workspace<A>& workspace,
            const Schedule& schedule)
      : call_(call),
        arguments_(arguments),
        schedule_(schedule),
        channels_(call.shape.channels),
        stride_(ceil_div(channels_, 16) * 16),
        count_(double(call.samples * call.shape.positions())),
        own_(6 * stride_),
        totals_(2 * schedule.teams() * stride_) {
    Index rows = 0;
    const auto own_row = [&] { return own_.get() + rows++ * stride_; };
    const auto row = [&](Saved name) {
      A* saved = call.norm == Norm::none ? nullptr : workspace.region(name, channels_);
      return saved ? saved : own_row();
    };
    scale = row(Saved::norm_scale), shift = row(Saved::norm_shift);
    mean = row(Saved::norm_mean), inverse_std_ = row(Saved::norm_inverse_std);
    gradient_mean = own_row(), gradient_slope = own_row();
    std::fill_n(totals_.get(), 2 * schedule.teams() * stride_, 0.0);
    if (call.norm != Norm::none) return;
    std::fill_n(scale, channels_, A(1));
    std::fill_n(shift, channels_, A(-0.0));  // Keeps the sign of a zero.
    std::fill_n(mean, channels_, A(0));
  }

  void read_running_statistics(Team everyone) const {
    for_channels(everyone, [&](Index c, int count) {
      set_statistics(c, count, widened(input(Input::norm_running_mean).read(c, count)),
                     input(Input::norm_running_var).read(c, count));
    });
  }

  // Takes in a sample's planes, whose means are mean + remainder. `seen` samples came before it.
  INLINE void add_moments(Index team, Index seen, Index c, V plane_mean, V remainder,
                          V squares) const {
    Totals moments = totals(team, c);
    merge(moments, seen, {widened(plane_mean) + widened(remainder), widened(squares)}, 1);
    set_totals(team, c, moments);
  }

  // Before any thread starts.
  void count_batch() const {
    if (batches()) ++*batches();
  }

  // Once every team has added its moments. It also updates the running statistics.
  void finish_statistics(Team everyone) const {
    const double momentum = call_.is_cumulative ? 1.0 / double(*batches()) : call_.momentum;
    for_channels(everyone, [&](Index c, int count) {
      Totals moments{};
      for (Index team = 0; team < schedule_.teams_in(everyone); ++team) {
        const Range samples = schedule_.samples_of(team, everyone);
        if (samples.size()) merge(moments, samples.begin, totals(team, c), samples.size());
      }
      set_statistics(c, count, moments.first, narrowed(moments.second / count_));
      const auto update = [&](DtypePointer<A> running, const Wide& value) {
        if (!running) return;
        const Wide old = widened(running.read(c, count));
        running.write(c, narrowed(momentum * value + (1 - momentum) * old), count);
      };
      update(input(Input::norm_running_mean), moments.first);
      update(input(Input::norm_running_var), moments.second / (count_ - 1));
    });
  }

  // Takes in Σ g and Σ g·(x − mean) over a sample's planes, for the gradient g of the result.
  INLINE void add_gradient_sums(Index team, Index c, V plain, V centred) const {
    const Totals sums = totals(team, c);
    set_totals(team, c, {sums.first + widened(plain), sums.second + widened(centred)});
  }

  // Once every team has added its sums.
  void finish_gradients(Team everyone) const {
    const auto dweight = gradient_of<A>(call_, arguments_, Input::norm_weight);
    const auto dbias = gradient_of<A>(call_, arguments_, Input::norm_bias);
    for_channels(everyone, [&](Index c, int count) {
      Wide plain{}, centred{};
      for (Index team = 0; team < schedule_.teams_in(everyone); ++team) {
        const Totals sums = totals(team, c);
        plain += sums.first, centred += sums.second;
      }
      const Wide inverse_std = widened(load(inverse_std_ + c, count));
      const Wide normalised = centred * inverse_std;
      if (dweight) dweight.write(c, narrowed(normalised), count);
      if (dbias) dbias.write(c, narrowed(plain), count);
      store(gradient_mean + c, narrowed(plain / count_));
      store(gradient_slope + c, narrowed(normalised * inverse_std / count_));
    });
  }

  // The result is x·scale + shift. Without a norm, that is x.
  A *scale, *shift, *mean;
  // With batch statistics, dx = scale·(g − gradient_mean − (x − mean)·gradient_slope).
  A *gradient_mean, *gradient_slope;

 private:
  // In a forward, the mean and the sum of the squared deviations from it.
  struct Totals {
    Wide first, second;
  };

  static INLINE Wide widened(V v) { return __builtin_convertvector(v, Wide); }
  static INLINE V narrowed(const Wide& v) { return __builtin_convertvector(v, V); }

  DtypePointer<A> input(Input name) const { return input_of<A>(call_, arguments_, name); }
  std::int64_t* batches() const { return (std::int64_t*)arguments_.inputs[Input::norm_batches]; }

  INLINE Totals totals(Index team, Index c) const {
    Totals found;
    std::memcpy(&found, totals_.get() + 2 * (team * stride_ + c), sizeof found);
    return found;
  }
  INLINE void set_totals(Index team, Index c, const Totals& values) const {
    std::memcpy(totals_.get() + 2 * (team * stride_ + c), &values, sizeof values);
  }

  // The moments of two sets of samples together (Chan, Golub and LeVeque).
  INLINE void merge(Totals& moments, Index samples, const Totals& more, Index more_samples) const {
    const double share = double(more_samples) / double(samples + more_samples);
    const Wide step = more.first - moments.first;
    moments.first += step * share;
    moments.second += more.second + step * (share * samples * call_.shape.positions()) * step;
  }

  void set_statistics(Index c, int count, const Wide& means, V variance) const {
    const DtypePointer<A> weight = input(Input::norm_weight), bias = input(Input::norm_bias);
    const V inverse_std = 1 / sqrt(variance + A(call_.eps));
    const V factor = weight ? weight.read(c, count) * inverse_std : inverse_std;
    const V offset = narrowed(widened(bias ? bias.read(c, count) : V{}) - means * widened(factor));
    const auto set = [&](A* row, V values) {
      count == kLanes<A> ? store(row + c, values) : store(row + c, values, count);
    };
    set(scale, factor), set(shift, offset);
    set(mean, narrowed(means)), set(inverse_std_, inverse_std);
  }

  // Calls f(first channel, count) for this thread's vectors of channels, and waits for everyone.
  template <class F>
  void for_channels(Team everyone, F&& f) const {
    constexpr Index L = kLanes<A>;
    const Range mine = everyone.share(ceil_div(channels_, L));
    for (Index c = mine.begin * L; c < mine.end * L; c += L) f(c, int(std::min(L, channels_ - c)));
    everyone.wait();
  }

  const Call& call_;
  const Arguments& arguments_;
  const Schedule& schedule_;
  Index channels_, stride_;
  double count_;  // Elements in one channel of the batch.
  Scratch<A> own_;
  Scratch<double> totals_;
  A* inverse_std_;
};

}  // namespace chanattn
