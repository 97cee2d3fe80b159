// Squeeze, excite and scale, a few samples at a time, so that the second visit comes from cache.
#pragma once

#include "excite/clocal.h"
#include "excite/grouped_matmul_shuffle.h"
#include "excite/gsamlp.h"
#include "excite/mixed_encoding.h"
#include "excite/squeeze_excite.h"
#include "passes/global_pool_backward.h"
#include "passes/global_pool_forward.h"
#include "passes/rearrange.h"

namespace chanattn {

template <class A>
std::unique_ptr<Excitation<A>> make_excitation(const Call& call, const Arguments& arguments,
                                               Workspace<A>& workspace) {
  switch (call.excite) {
    case Excite::grouped:
      return std::make_unique<GroupedMatmulShuffle<A>>(call, arguments, workspace);
    case Excite::gsamlp: return std::make_unique<Gsamlp<A>>(call, arguments, workspace);
    case Excite::mixed: return std::make_unique<MixedEncoding<A>>(call, arguments, workspace);
    case Excite::se: return std::make_unique<SqueezeExcite<A>>(call, arguments, workspace);
    case Excite::eca: return std::make_unique<ChannelFilter<A>>(call, arguments, workspace);
    case Excite::clocal: return std::make_unique<CLocal<A>>(call, arguments, workspace);
    default: return std::make_unique<Excitation<A>>(call, arguments, workspace);
  }
}

template <class T>
class Pipeline {
  using A = Accumulator<T>;

 public:
  Pipeline(const Call& call, const Arguments& arguments)
      : call_(call),
        arguments_(arguments),
        elements_(call.shape.elements()),
        workspace_(call, arguments),
        excitation_(make_excitation(call, arguments, workspace_)),
        schedule_(call, arguments.threads, elements_ * sizeof(T) * (arguments.dy ? 2 : 1),
                  excitation_->cost()),
        traversal_(call.shape, schedule_),
        pool_(call, workspace_, schedule_.threads) {}

  void forward() {
    const Index width = workspace_.scratch_width();
    const Scratch<A> scratch(schedule_.samples_at_once() * width);
    if (call_.scale) prefer_huge_pages(arguments_.result, call_.samples * elements_ * sizeof(T));
    run_team(schedule_.threads, [&](Team everyone) {
      excitation_->prepare(everyone);
      for_chunks(everyone, [&](Chunk<A>& chunk) {
        chunk.scratch = team_rows(chunk, scratch.get(), width);
        forward_chunk(chunk);
      });
    });
  }

  void backward() {
    T* dx = (T*)arguments_.gradients[Input::x];
    // The weights' gradients read the vectors of the whole batch at the end.
    const bool needs_weights = needs_weight_gradients();
    const Index width = workspace_.scratch_width();
    const Scratch<A> scratch((needs_weights ? call_.samples : schedule_.samples_at_once()) * width);
    const Rows<A> batch_scratch{scratch.get(), width};

    // A dy in another layout is rearranged chunk by chunk; large samples where dx will replace
    // them.
    const Strides dy_strides = arguments_.dy_strides;
    const bool rearranges = arguments_.dy && !is_laid_out_as(dy_strides, call_.shape);
    const bool borrows_dx = dx && elements_ * sizeof(T) > (1 << 20);
    const Scratch<T> own_dy(rearranges && !borrows_dx ? schedule_.samples_at_once() * elements_
                                                      : 0);
    prefer_huge_pages(dx, call_.samples * elements_ * sizeof(T));

    run_team(schedule_.threads, [&](Team everyone) {
      excitation_->prepare(everyone);
      for_chunks(everyone, [&](Chunk<A>& chunk) {
        chunk.scratch = needs_weights ? batch_scratch.from_row(chunk.first)
                                      : team_rows(chunk, scratch.get(), width);
        Rows<const T> dy{(const T*)arguments_.dy, dy_strides.sample};
        if (dy.data) dy = dy.from_row(chunk.first);
        if (rearranges) {
          const Rows<T> copy = borrows_dx ? Rows<T>{dx, elements_}.from_row(chunk.first)
                                          : team_rows(chunk, own_dy.get(), elements_);
          traversal_.for_parts(chunk, [&](Index row, Part part) {
            rearrange(dy[row], dy_strides, call_.shape, part, copy[row]);
          });
          dy = {copy.data, copy.stride};
        }
        backward_chunk(chunk, {dy.data, dy.stride}, needs_weights);
      });
      if (!needs_weights) return;
      everyone.wait();
      excitation_->weight_gradients({everyone, everyone.rank, 0, call_.samples, batch_scratch});
    });
  }

 private:
  void forward_chunk(const Chunk<A>& chunk) const {
    const Excitation<A>& excitation = *excitation_;
    if (call_.pool == Pool::none) {
      excitation.read_z(chunk);
    } else {
      global_pool_forward(pool_, traversal_, chunk, x_reader(chunk), excitation.z(chunk));
    }
    excitation.forward(chunk);
    if (call_.scale) {
      channel_scale(traversal_, chunk, x_reader(chunk), excitation.result(chunk),
                    writer(chunk, arguments_.result));
    } else {
      chunk.write(excitation.result(chunk), excitation.result.width,
                  {arguments_.result, call_.result_dtype});
    }
  }

  void backward_chunk(const Chunk<A>& chunk, Reader<T> dy, bool needs_weights) const {
    const Excitation<A>& excitation = *excitation_;
    const bool pools = call_.pool != Pool::none;
    void* dx = arguments_.gradients[Input::x];
    const DtypePointer<A> dz_target = excitation.gradient(excitation.z_name());
    const bool needs_dz = pools ? dx != nullptr : bool(dz_target);
    const Rows<A> dresult = excitation.dresult(chunk), dz = excitation.dz(chunk);

    if (!pools) excitation.read_z(chunk);
    Rows<A> peak{};
    if (needs_dz || needs_weights) {
      if (!call_.scale) {
        chunk.read({arguments_.dvector, call_.result_dtype}, excitation.dresult.width, dresult);
      }
      if (pools && dx) {
        peak = global_pool_backward_sums(pool_, traversal_, chunk, x_reader(chunk), dy,
                                         call_.scale ? dresult : Rows<A>{});
      } else if (call_.scale) {
        channel_scale_gate_gradient(traversal_, chunk, x_reader(chunk), dy, dresult);
      }
      excitation.backward(chunk, needs_dz);
    }
    if (dz_target) chunk.write(dz, call_.shape.channels, dz_target);
    if (!dx) return;
    if (!pools) {
      return channel_scale(traversal_, chunk, dy, excitation.result(chunk), writer(chunk, dx));
    }
    const SampleVectors<A> outer_gate{(A*)arguments_.outer_gate, call_.shape.channels};
    const Rows<A> gate = outer_gate.matrix ? outer_gate(chunk) : excitation.result(chunk);
    global_pool_backward(pool_, traversal_, chunk, x_reader(chunk), peak, dz,
                         writer(chunk, dx, AddScaleGradient<Reader<T>, A>{dy, gate}));
  }

  // Every pass gets its x from here, and its y or dx from `writer`.
  Reader<T> x_reader(const Chunk<A>& chunk) const {
    return {(const T*)arguments_.inputs[Input::x] + chunk.first * elements_, elements_};
  }

  template <class Epilogue = Unchanged>
  Writer<T, Epilogue> writer(const Chunk<A>& chunk, void* batch, Epilogue epilogue = {}) const {
    return {(T*)batch + chunk.first * elements_, elements_, epilogue};
  }

  bool needs_weight_gradients() const {
    auto gradients = arguments_.gradients;
    gradients[Input::x] = gradients[excitation_->z_name()] = nullptr;
    return gradients.values != decltype(gradients.values){};
  }

  template <class F>
  void for_chunks(Team everyone, F&& f) const {
    const bool alone = schedule_.team_size == 1;
    const Range mine = alone ? everyone.share(call_.samples) : Range{0, call_.samples};
    for (Index first = mine.begin; first < mine.end; first += schedule_.chunk_size) {
      const Index size = std::min(schedule_.chunk_size, mine.end - first);
      Chunk<A> chunk{alone ? Team{} : everyone, everyone.rank, first, size, {}};
      f(chunk);
    }
  }

  // The team's own rows in scratch memory that holds one chunk for each team.
  template <class E>
  Rows<E> team_rows(const Chunk<A>& chunk, E* scratch, Index width) const {
    return {scratch + chunk.first_thread() * schedule_.chunk_size * width, width};
  }

  const Call& call_;
  const Arguments& arguments_;
  Index elements_;
  Workspace<A> workspace_;
  std::unique_ptr<Excitation<A>> excitation_;
  Schedule schedule_;
  ChunkTraversal<A> traversal_;
  GlobalPool<A> pool_;
};

}  // namespace chanattn
