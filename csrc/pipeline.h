// Squeeze, excite and scale, a few samples at a time, so that the second visit comes from cache.
#pragma once

#include "excite/excitations.h"
#include "passes/global_pool_backward.h"
#include "passes/global_pool_forward.h"
#include "passes/upstream.h"

namespace chanattn {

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
      schedule_.sweep<A>(everyone, false, [&](Chunk<A>& chunk) {
        chunk.scratch = schedule_.team_rows(chunk, scratch.get(), width);
        forward_chunk(chunk);
      });
    });
  }

  void backward() {
    T* dx = (T*)arguments_.gradients[Input::x];
    // The weights' gradients read the vectors of the whole batch at the end.
    const bool needs_weights = excitation_->needs_weight_gradients();
    const Index width = workspace_.scratch_width();
    const Scratch<A> scratch((needs_weights ? call_.samples : schedule_.samples_at_once()) * width);
    const Rows<A> batch_scratch{scratch.get(), width};
    const Upstream<T> upstream(call_, arguments_, schedule_, false);
    prefer_huge_pages(dx, call_.samples * elements_ * sizeof(T));

    run_team(schedule_.threads, [&](Team everyone) {
      excitation_->prepare(everyone);
      schedule_.sweep<A>(everyone, false, [&](Chunk<A>& chunk) {
        chunk.scratch = needs_weights ? batch_scratch.from_row(chunk.first)
                                      : schedule_.team_rows(chunk, scratch.get(), width);
        upstream.prepare(traversal_, chunk);
        backward_chunk(chunk, upstream.reader(chunk), needs_weights);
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
