// The grouped product on its own, with or without the channel shuffle.
#pragma once

#include "excite/excitation.h"

namespace chanattn {

template <class A>
class GroupedMatmulShuffle : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  using Excitation<A>::Excitation;

  Index cost() const override { return channels * weight_.outputs; }

  void forward(const Chunk<A>& chunk) const override {
    weight_.apply(chunk, z(chunk), product_(chunk));
    chunk.team.wait();
    if (call.shuffle) {
      channel_shuffle(chunk, product_(chunk), weight_.groups, weight_.outputs, result(chunk));
    }
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    if (call.shuffle) {
      channel_shuffle(chunk, dresult(chunk), weight_.outputs, weight_.groups, dproduct_(chunk));
    }
    if (needs_dz) weight_.input_gradient(chunk, dproduct_(chunk), dz(chunk), false);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    weight_.weight_gradient(batch, dproduct_(batch), z(batch));
  }

 private:
  const Index outputs_ = call.groups * call.group_outputs;
  const Linear<A> weight_ = grouped(Input::weight, outputs_);
  const SampleVectors<A> product_ = call.shuffle ? workspace.forward_only(outputs_) : result;
  const SampleVectors<A> dproduct_ = call.shuffle ? workspace.backward_only(outputs_) : dresult;
};

}  // namespace chanattn
