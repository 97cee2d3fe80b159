// Squeeze, excite and scale, a few samples at a time, so that the second visit comes from cache.
#pragma once

#include "excite/filter.h"
#include "excite/grouped.h"
#include "excite/mixed.h"
#include "excite/squeeze_excite.h"
#include "passes/stages.h"

namespace chanattn {

template <class A>
std::unique_ptr<Excitation<A>> make_excitation(const Settings& settings, const Call& call) {
  switch (settings.excite) {
    case Excite::grouped: return std::make_unique<Grouped<A>>(settings, call);
    case Excite::gsamlp: return std::make_unique<Gsamlp<A>>(settings, call);
    case Excite::mixed: return std::make_unique<Mixed<A>>(settings, call);
    case Excite::se: return std::make_unique<SqueezeExcite<A>>(settings, call);
    case Excite::eca: return std::make_unique<Filter<A>>(settings, call);
    case Excite::clocal: return std::make_unique<CLocal<A>>(settings, call);
    default: return std::make_unique<Excitation<A>>(settings, call);
  }
}

// Who works on what. With enough samples each thread takes its own, and never waits for another.
// Otherwise all threads share every stage.
struct Schedule {
  int threads, team_size;
  Index chunk_size;

  // `sample_bytes` have to stay in cache between the two visits; `cost` is the excitation's.
  Schedule(const Settings& settings, int most_threads, Index sample_bytes, Index cost) {
    constexpr Index kCacheBytes = 256 << 10, kLargestChunk = 16;
    const Index batch = settings.batch;
    threads = useful_threads(most_threads, batch * (settings.shape.elements() + cost / 2));
    team_size = batch % threads == 0 || batch >= 4 * threads ? 1 : threads;
    chunk_size = std::clamp<Index>(kCacheBytes / (sample_bytes + 1), 1, kLargestChunk);
    // Four samples share one read of the weights, which counts for more when those are large.
    if (chunk_size >= 4 || 8 * cost > sample_bytes)
      chunk_size = std::max<Index>(chunk_size / 4, 1) * 4;
    chunk_size = std::min(chunk_size * team_size, ceil_div(batch * team_size, threads));
  }
  Index teams() const { return threads / team_size; }
};

template <class T>
class Pipeline {
  using A = Wide<T>;
  using Job = typename Stages<T>::Job;

 public:
  Pipeline(const Settings& settings, const Call& call)
      : settings_(settings),
        call_(call),
        elements_(settings.shape.elements()),
        excitation_(make_excitation<A>(settings, call)),
        schedule_(settings, call.threads, elements_ * sizeof(T) * (call.dy ? 2 : 1),
                  excitation_->cost()),
        stages_(settings, call, schedule_.threads, schedule_.team_size, schedule_.chunk_size) {}

  void forward() {
    Excitation<A>& excitation = *excitation_;
    const Index width = excitation.state.used();
    const Scratch<A> own_state(call_.state ? 0 : schedule_.teams() * schedule_.chunk_size * width);
    if (settings_.scale) prefer_huge_pages(call_.result, settings_.batch * elements_ * sizeof(T));
    run_team(schedule_.threads, [&](Team everyone) {
      excitation.prepare(everyone, false);
      for_chunks(everyone, [&](Job& job) {
        job.state = call_.state ? Rows<A>{(A*)call_.state, width}.from_row(job.first)
                                : team_rows(job, own_state.get(), width);
        forward_chunk(job);
      });
    });
  }

  void backward() {
    Excitation<A>& excitation = *excitation_;
    T* dx = (T*)call_.gradients[kX];
    const auto is_needed = [](void* gradient) { return gradient != nullptr; };
    const bool needs_weights =
        std::any_of(call_.gradients.begin() + kWeights, call_.gradients.end(), is_needed);
    const Index tally = excitation.work.take(settings_.shape.channels);
    const Index width = ceil_div(excitation.work.used(), 16) * 16;
    const Index chunk_rows = schedule_.teams() * schedule_.chunk_size;
    const Scratch<A> work((needs_weights ? settings_.batch : chunk_rows) * width);
    const Rows<A> state{(A*)call_.state, excitation.state.used()}, all_work{work.get(), width};

    // A dy in another layout is rearranged chunk by chunk; large samples where dx will replace
    // them.
    const bool rearranges = call_.dy && !is_laid_out_as(call_.dy_strides, settings_.shape);
    const bool borrows_dx = dx && elements_ * sizeof(T) > (1 << 20);
    const Scratch<T> own_dy(rearranges && !borrows_dx ? chunk_rows * elements_ : 0);
    prefer_huge_pages(dx, settings_.batch * elements_ * sizeof(T));

    run_team(schedule_.threads, [&](Team everyone) {
      excitation.prepare(everyone, true);
      for_chunks(everyone, [&](Job& job) {
        job.state = state.from_row(job.first);
        job.work = needs_weights ? all_work.from_row(job.first) : team_rows(job, work.get(), width);
        Samples<const T> dy{(const T*)call_.dy, call_.dy_strides.sample};
        if (rearranges) {
          const Samples<T> target =
              borrows_dx ? samples(job, dx) : team_rows(job, own_dy.get(), elements_);
          stages_.rearrange_samples(job, dy.data, call_.dy_strides, target);
          dy = {target.data, target.stride};
        } else if (dy.data) {
          dy = dy.from_row(job.first);
        }
        backward_chunk(job, dy, job.work.from_column(tally), needs_weights);
      });
      if (!needs_weights) return;
      everyone.wait();
      excitation.weight_gradients({everyone, 0, settings_.batch, state, all_work});
    });
  }

 private:
  void forward_chunk(const Job& job) const {
    const Excitation<A>& excitation = *excitation_;
    if (settings_.pool == Pool::none) {
      job.read({call_.inputs[kZ], settings_.dtypes[kZ]}, excitation.z_width, excitation.z(job));
    } else {
      stages_.squeeze(job, excitation.z(job));
    }
    excitation.forward(job);
    if (settings_.scale) {
      stages_.scale(job, samples(job, (const T*)call_.inputs[kX]), excitation.result(job),
                    samples(job, (T*)call_.result));
    } else {
      job.write(excitation.result(job), excitation.result_width,
                {call_.result, settings_.result_dtype});
    }
  }

  void backward_chunk(const Job& job, Samples<const T> dy, Rows<A> tally,
                      bool needs_weights) const {
    const Excitation<A>& excitation = *excitation_;
    const Index channels = settings_.shape.channels;
    T* dx = (T*)call_.gradients[kX];
    const bool pools = settings_.pool != Pool::none;
    const bool needs_dz = pools ? dx != nullptr : call_.gradients[kZ] != nullptr;
    const Rows<A> z = excitation.z(job), dresult = excitation.dresult(job), unwanted{};

    if (needs_dz || needs_weights) {
      if (!settings_.scale)
        job.read({call_.dvector, settings_.result_dtype}, excitation.result_width, dresult);
      stages_.prepare_gradient(job, dy, settings_.scale ? dresult : unwanted, z,
                               dx ? tally : unwanted);
      excitation.backward(job, needs_dz);
    }
    if (call_.gradients[kZ]) {
      job.write(excitation.dz(job), channels, {call_.gradients[kZ], settings_.dtypes[kZ]});
    }
    if (!dx) return;
    const Rows<A> gate = call_.outer_gate
                             ? Rows<A>{(A*)call_.outer_gate, channels}.from_row(job.first)
                             : excitation.result(job);
    if (pools)
      return stages_.input_gradient(job, dy, gate, z, excitation.dz(job), tally, samples(job, dx));
    stages_.scale(job, dy, gate, samples(job, dx));
  }

  template <class F>
  void for_chunks(Team everyone, F&& f) const {
    const bool alone = schedule_.team_size == 1;
    const Range mine = alone ? everyone.share(settings_.batch) : Range{0, settings_.batch};
    for (Index first = mine.begin; first < mine.end; first += schedule_.chunk_size) {
      const Index size = std::min(schedule_.chunk_size, mine.end - first);
      Job job{{alone ? Team{} : everyone, first, size, {}, {}}, everyone.rank};
      f(job);
    }
  }

  template <class E>
  Samples<E> samples(const Job& job, E* map) const {
    return {map + job.first * elements_, elements_};
  }

  // The team's own rows in scratch memory that holds one chunk for each team.
  template <class E>
  Rows<E> team_rows(const Job& job, E* scratch, Index width) const {
    return {scratch + (job.thread - job.team.rank) * schedule_.chunk_size * width, width};
  }

  const Settings& settings_;
  const Call& call_;
  Index elements_;
  std::unique_ptr<Excitation<A>> excitation_;
  Schedule schedule_;
  Stages<T> stages_;
};

}  // namespace chanattn
