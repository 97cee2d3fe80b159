// A block between its neighbours, or those alone:
//
//   a = pre_act(norm(x))        y = post_act(branch_scale · a · gate(a) + shortcut)
//
// It goes chunk by chunk like `Pipeline`. Batch statistics add a sweep before the forward, and move
// dx to a sweep after the backward.
#pragma once

#include "excite/excitations.h"
#include "passes/channel_scale.h"
#include "passes/global_pool_forward.h"
#include "passes/neighbours.h"
#include "passes/upstream.h"

namespace chanattn {

template <class T>
class NeighbourPipeline {
  using A = Accumulator<T>;
  using V = Vec<A>;
  using BlockSums = Totals<A, Add, Add, Add, Add, Add>;

 public:
  NeighbourPipeline(const Call& call, const Arguments& arguments)
      : call_(call),
        arguments_(arguments),
        channels_(call.shape.channels),
        elements_(call.shape.elements()),
        stride_(ceil_div(channels_, 16) * 16),
        has_batch_statistics_(call.norm == Norm::batch),
        workspace_(call, arguments),
        block_(call.scale ? make_excitation(call, arguments, workspace_) : nullptr),
        schedule_(call, arguments.threads, elements_ * sizeof(T) * (arguments.dy ? 2 : 1),
                  block_ ? block_->cost() : 0),
        traversal_(call.shape, schedule_, block_ && arguments.is_backward ? BlockSums::kCount : 2),
        norm_(call, arguments, workspace_, schedule_),
        vectors_width_((arguments.is_backward ? kVectors : 1) * stride_),
        vectors_(schedule_.samples_at_once() * vectors_width_),
        constants_(2 * stride_) {
    std::fill_n(zeros(), stride_, A(0));
    std::fill_n(ones(), stride_, A(1));
    if (call.pool != Pool::ghp) return;
    bands_.emplace(call, schedule_.threads, arguments.is_backward ? 3 : 1);
  }

  void forward() {
    const Index width = workspace_.scratch_width();
    const Scratch<A> scratch(schedule_.samples_at_once() * width);
    // The mean of an affine map is the map of the mean, which the statistics have found.
    const bool reuses_means =
        has_batch_statistics_ && call_.pool == Pool::avg && call_.pre_act == Nonlinearity::none;
    const Scratch<A> means(reuses_means ? call_.samples * channels_ : 0);
    const SampleVectors<A> plane_means{reuses_means ? means.get() : nullptr, channels_};
    // The squeeze keeps a slow activation's values for the scale: in the result, if that is as wide
    // as they are, and else in scratch memory, if that can stay in cache.
    const Index chunk_bytes = schedule_.chunk_size * elements_ * sizeof(A);
    const bool keeps_a =
        block_ && call_.pre_act == Nonlinearity::silu &&
        (sizeof(T) == sizeof(A) || chunk_bytes <= schedule_.team_size * kKeptBytes);
    const Scratch<A> own_a(keeps_a && sizeof(T) == 2 ? schedule_.samples_at_once() * elements_ : 0);
    prefer_huge_pages(arguments_.result, call_.samples * elements_ * sizeof(T));
    norm_.count_batch();

    run_team(schedule_.threads, [&](Team everyone) {
      if (block_) block_->prepare(everyone);
      if (has_batch_statistics_) find_statistics(everyone, plane_means);
      if (call_.norm == Norm::running) norm_.read_running_statistics(everyone);
      schedule_.sweep<A>(everyone, has_batch_statistics_, [&](Chunk<A>& chunk) {
        chunk.scratch = schedule_.team_rows(chunk, scratch.get(), width);
        Rows<A> kept_a{};
        if (keeps_a) {
          kept_a = sizeof(T) == 2 ? schedule_.team_rows(chunk, own_a.get(), elements_)
                                  : Rows<A>{(A*)arguments_.result + start(chunk), elements_};
        }
        if (block_) {
          reuses_means ? normalise_means(chunk, plane_means(chunk)) : squeeze(chunk, kept_a);
          block_->forward(chunk);
        }
        write_result(chunk, kept_a);
      });
    });
  }

  void backward() {
    const auto& gradients = arguments_.gradients;
    const bool needs_dx = gradients[Input::x];
    const bool has_second_sweep = needs_dx && has_batch_statistics_;
    const bool needs_norm_sums =
        has_second_sweep || gradients[Input::norm_weight] || gradients[Input::norm_bias];
    const bool needs_weights = block_ && block_->needs_weight_gradients();

    const bool keeps_vectors = needs_weights || has_second_sweep;
    const Index width = workspace_.scratch_width();
    const Scratch<A> scratch((keeps_vectors ? call_.samples : schedule_.samples_at_once()) * width);
    const Rows<A> batch_scratch{scratch.get(), width};
    const Upstream<T> upstream(call_, arguments_, schedule_, has_second_sweep);
    for (void* map : {gradients[Input::x], arguments_.dsum}) {
      prefer_huge_pages(map, call_.samples * elements_ * sizeof(T));
    }

    run_team(schedule_.threads, [&](Team everyone) {
      if (block_) block_->prepare(everyone);
      schedule_.sweep<A>(everyone, false, [&](Chunk<A>& chunk) {
        chunk.scratch = keeps_vectors ? batch_scratch.from_row(chunk.first)
                                      : schedule_.team_rows(chunk, scratch.get(), width);
        upstream.prepare(traversal_, chunk);
        const Reader<T> d = upstream.reader(chunk);
        if (needs_norm_sums) sum_planes(chunk, d);
        if (block_ && (needs_norm_sums || needs_dx || needs_weights)) {
          if (!needs_norm_sums) sum_gate_gradient(chunk, d);
          excitation_backward(chunk, needs_norm_sums || needs_dx);
        }
        if (needs_norm_sums) add_norm_sums(chunk);
        if (needs_dx && !has_second_sweep) write_dx(chunk, d);
      });
      if (needs_norm_sums || needs_weights) everyone.wait();
      if (needs_norm_sums) norm_.finish_gradients(everyone);
      if (has_second_sweep) {
        schedule_.sweep<A>(everyone, true, [&](Chunk<A>& chunk) {
          chunk.scratch = batch_scratch.from_row(chunk.first);
          write_dx(chunk, upstream.reader(chunk));
        });
      }
      if (!needs_weights) return;
      block_->weight_gradients({everyone, everyone.rank, 0, call_.samples, batch_scratch});
    });
  }

 private:
  static constexpr Index kKeptBytes = 1 << 20;  // For each thread.

  // A chunk's own vectors. The last four are the first sums of `norm_gradient_terms`.
  enum Vector { kFactor, kDirect, kDirectCentred, kPooled, kPooledCentred, kVectors };

  void find_statistics(Team everyone, SampleVectors<A> plane_means) const {
    schedule_.sweep<A>(everyone, false, [&](const Chunk<A>& chunk) {
      const Rows<A> mean = plane_means.matrix ? plane_means(chunk) : vectors(chunk, kFactor);
      const Index team = chunk.first_thread();
      const Index seen = chunk.first - schedule_.samples_of(team, everyone).begin;
      pool_moments(traversal_, chunk, x(chunk), mean, [&](auto at, V remainder, V squares) LAMBDA {
        norm_.add_moments(team, seen + at.row, at.column, at(mean), remainder, squares);
        if (plane_means.matrix) at.set(mean, at(mean) + remainder);
      });
    });
    everyone.wait();
    norm_.finish_statistics(everyone);
  }

  void normalise_means(const Chunk<A>& chunk, Rows<A> means) const {
    const Rows<A> scale{norm_.scale, 0}, shift{norm_.shift, 0}, z = block_->z(chunk);
    chunk.for_columns(channels_,
                      [=](auto at) LAMBDA { at.set(z, at(means) * at(scale) + at(shift)); });
  }

  // Also writes a to `kept_a`, unless that is null.
  void squeeze(const Chunk<A>& chunk, Rows<A> kept_a) const {
    const Rows<A> z = block_->z(chunk);
    if (bands_) return squeeze_windows(chunk, kept_a, z);
    if (!kept_a.data) {
      return with_prologue(
          [&](auto prologue) { pool_mean(traversal_, chunk, x(chunk, prologue), z); });
    }
    const Keeping<A, NormAct<A, Silu>> prologue{{norm_.scale, norm_.shift, {}},
                                                {kept_a.data, kept_a.stride}};
    pool_mean(traversal_, chunk, x(chunk, prologue), z);
  }

  void squeeze_windows(const Chunk<A>& chunk, Rows<A> kept_a, Rows<A> z) const {
    traversal_.template reduce_parts<Add>(
        chunk,
        [&](Index row, Part part, A* part_totals, A* part_spare) {
          bands_->template reduce<Totals<A, Add>>(
              chunk.thread, part, part_totals, part_spare,
              [&](const Band<A>& band, A* totals, A* spare) {
                const BandBuffer<A> a = activate(x(chunk).sample(row), band).values;
                if (kept_a.data) std::copy_n(a.data, band.elements, kept_a[row] + a.start);
                bands_->pool(band.lines, a, totals, spare);
              });
        },
        [=, count = pooled_count()](auto at, Terms<A> totals)
            LAMBDA { at.set(z, totals[0] / count); });
  }

  void write_result(const Chunk<A>& chunk, Rows<A> kept_a) const {
    const T* shortcut = (const T*)arguments_.inputs[Input::shortcut];
    const AddShortcut<T> epilogue{{shortcut ? shortcut + start(chunk) : nullptr, elements_},
                                  call_.post_act != Nonlinearity::none};
    const Writer<T, AddShortcut<T>> y((T*)arguments_.result + start(chunk), elements_, epilogue);
    const Rows<A> factor = factors(chunk);
    if (kept_a.data) {
      return channel_scale(traversal_, chunk, Reader<A>(kept_a.data, kept_a.stride), factor, y);
    }
    with_prologue([&](auto prologue) {
      channel_scale<kInStages<T, decltype(prologue)>>(traversal_, chunk, x(chunk, prologue), factor,
                                                      y);
    });
  }

  void sum_gate_gradient(const Chunk<A>& chunk, Reader<T> d) const {
    with_prologue([&](auto prologue) {
      channel_scale_gate_gradient(traversal_, chunk, x(chunk, prologue), d, block_->dresult(chunk));
    });
  }

  // The sums of the norm's backward, and with them the gate's gradient.
  void sum_planes(const Chunk<A>& chunk, Reader<T> d) const {
    const auto keep = [sums = vectors(chunk, kDirect), stride = stride_,
                       dgate = block_ ? block_->dresult(chunk) : Rows<A>{}](auto at,
                                                                            auto totals) LAMBDA {
      unroll<std::tuple_size_v<decltype(totals)>>([&](auto k) LAMBDA {
        at.set(kDirect + k < kVectors ? sums.from_column(k * stride) : dgate, totals[k]);
      });
    };
    const auto sum_part = [&](Index row, Part part, A* totals, A* spare) {
      sum_part_of_sample(chunk.thread, x(chunk).sample(row), d.sample(row), part, totals, spare);
    };
    block_ ? traversal_.template reduce_parts<Add, Add, Add, Add, Add>(chunk, sum_part, keep)
           : traversal_.template reduce_parts<Add, Add>(chunk, sum_part, keep);
  }

  void sum_part_of_sample(int thread, Reader<T> x, Reader<T> d, Part part, A* totals,
                          A* spare) const {
    const Shape& shape = call_.shape;
    if (bands_) {
      const auto sum_band = [&](const Band<A>& band, A* band_totals, A* band_spare) {
        const BufferedNormAct<A> a = activate(x, band);
        bands_->share_out(band.lines, a.values, ones(), band.buffers[2]);
        reduce<BlockSums>(shape, band.lines, band_totals, band_spare,
                          norm_gradient_terms<true>(x, d, norm_.mean, a, band.buffers[2]));
      };
      return bands_->template reduce<BlockSums>(thread, part, totals, spare, sum_band);
    }
    with_prologue([&](auto a) {
      const Range lines = lines_of(shape, part);
      const UnitShares<A> p;
      block_ ? reduce<BlockSums>(shape, lines, totals, spare,
                                 norm_gradient_terms<true>(x, d, norm_.mean, a, p))
             : reduce<Totals<A, Add, Add>>(shape, lines, totals, spare,
                                           norm_gradient_terms<false>(x, d, norm_.mean, a, p));
    });
  }

  // Leaves in dz the gradient of one element's or one window's value.
  void excitation_backward(const Chunk<A>& chunk, bool needs_dz) const {
    const Rows<A> dgate = block_->dresult(chunk), dz = block_->dz(chunk);
    if (arguments_.inputs[Input::branch_scale]) apply_branch_scale(chunk, dgate, dgate);
    block_->backward(chunk, needs_dz);
    if (!needs_dz) return;
    chunk.for_columns(channels_,
                      [=, count = pooled_count()](auto at) LAMBDA { at.set(dz, at(dz) / count); });
  }

  void add_norm_sums(const Chunk<A>& chunk) const {
    const Rows<A> factor = factors(chunk), dz = block_ ? block_->dz(chunk) : Rows<A>{};
    chunk.for_columns(channels_, [&](auto at) LAMBDA {
      const auto sum = [&](Vector direct, Vector pooled) LAMBDA {
        const V scaled = at(factor) * at(vectors(chunk, direct));
        return dz.data ? scaled + at(dz) * at(vectors(chunk, pooled)) : scaled;
      };
      norm_.add_gradient_sums(chunk.first_thread(), at.column, sum(kDirect, kPooled),
                              sum(kDirectCentred, kPooledCentred));
    });
  }

  void write_dx(const Chunk<A>& chunk, Reader<T> d) const {
    const Rows<A> factor = factors(chunk), dz = block_ ? block_->dz(chunk) : Rows<A>{zeros(), 0};
    const Writer<T> dx((T*)arguments_.gradients[Input::x] + start(chunk), elements_);
    traversal_.for_parts(chunk, [&](Index row, Part part) {
      const auto write = [&](Range lines, auto prologue, auto pooled) {
        transform<A, kInStages<T, decltype(prologue)>>(
            call_.shape, lines, dx.sample(row),
            norm_input_gradient(x(chunk).sample(row), d.sample(row), factor[row], norm_,
                                has_batch_statistics_, prologue, pooled));
      };
      if (!bands_) {
        return with_prologue([&](auto prologue) {
          write(lines_of(call_.shape, part), prologue, EqualShares<A>{dz[row]});
        });
      }
      bands_->for_each(chunk.thread, part, [&](const Band<A>& band) {
        const BufferedNormAct<A> a = activate(x(chunk).sample(row), band);
        bands_->share_out(band.lines, a.values, dz[row], band.buffers[2]);
        write(band.lines, a, band.buffers[2]);
      });
    });
  }

  // Fills the band's first buffer with a, and its second, if it has one, with the derivative.
  BufferedNormAct<A> activate(Reader<T> x, const Band<A>& band) const {
    with_prologue([&](auto prologue) {
      const ActivateInto<A, decltype(prologue.act)> target{prologue, band.buffers[0],
                                                           band.buffers[1]};
      transform<A>(call_.shape, band.lines, target, [=](auto at) LAMBDA { return x.load(at); });
    });
    return {band.buffers[0], band.buffers[1], {call_.pre_act}};
  }

  // What multiplies a: the gate and the branch scale, as far as the call has them.
  Rows<A> factors(const Chunk<A>& chunk) const {
    const Rows<A> gate = block_ ? block_->result(chunk) : Rows<A>{ones(), 0};
    if (!arguments_.inputs[Input::branch_scale]) return gate;
    apply_branch_scale(chunk, gate, vectors(chunk, kFactor));
    return vectors(chunk, kFactor);
  }

  void apply_branch_scale(const Chunk<A>& chunk, Rows<A> source, Rows<A> target) const {
    const auto scales = input_of<A>(call_, arguments_, Input::branch_scale) + chunk.first;
    chunk.for_columns(channels_,
                      [=](auto at) LAMBDA { at.set(target, at(source) * scales.get(at.row)); });
  }

  template <class F>
  void with_prologue(F&& f) const {
    with_activation<A>(call_.pre_act, [&](auto act) {
      f(NormAct<A, decltype(act)>{norm_.scale, norm_.shift, act});
    });
  }

  template <class Prologue = Unchanged>
  Reader<T, Prologue> x(const Chunk<A>& chunk, Prologue prologue = {}) const {
    return {(const T*)arguments_.inputs[Input::x] + start(chunk), elements_, prologue};
  }
  Index start(const Chunk<A>& chunk) const { return chunk.first * elements_; }
  A pooled_count() const {
    return A(bands_ ? call_.windows_down * call_.windows_across : call_.shape.positions());
  }
  Rows<A> vectors(const Chunk<A>& chunk, Vector name) const {
    return schedule_.team_rows(chunk, vectors_.get(), vectors_width_).from_column(name * stride_);
  }
  A* zeros() const { return constants_.get(); }
  A* ones() const { return constants_.get() + stride_; }

  const Call& call_;
  const Arguments& arguments_;
  Index channels_, elements_, stride_;
  bool has_batch_statistics_;
  Workspace<A> workspace_;
  std::unique_ptr<Excitation<A>> block_;  // Null for the neighbours alone.
  Schedule schedule_;
  ChunkTraversal<A> traversal_;
  BatchNorm<A> norm_;
  Index vectors_width_;
  Scratch<A> vectors_, constants_;
  std::optional<GhpBands<A>> bands_;
};

}  // namespace chanattn
