// The two-layer MLP of Squeeze-and-Excitation.
#pragma once

#include "excite/excitation.h"

namespace chanattn {

template <class A>
class SqueezeExcite : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  using Excitation<A>::Excitation;

  Index cost() const override { return 2 * channels * hidden_width_; }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> hidden_logit = hidden_logit_(chunk), hidden = hidden_(chunk);
    w1_.apply(chunk, z(chunk), hidden_logit);
    chunk.team.wait();
    chunk.for_columns(hidden_width_, [&, b1 = input(Input::b1)](auto at) LAMBDA {
      const V logit = b1 ? at(hidden_logit) + b1.read(at.column, at.count) : at(hidden_logit);
      at.set(hidden_logit, logit);
      at.set(hidden, act_(logit).value);
    });
    w2_.apply(chunk, hidden, result(chunk));
    chunk.team.wait();
    apply_gate(chunk, gate_derivative_, input(Input::b2));
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Rows<A> hidden_logit = hidden_logit_(chunk), derivative = gate_derivative_(chunk);
    const Rows<A> dlogit = dresult(chunk), dhidden_logit = dhidden_logit_(chunk);
    chunk.for_columns(channels, [&](auto at) LAMBDA {
      at.set(dlogit, gate_gradient(call.gate, at(derivative), at(dlogit)));
    });
    w2_.input_gradient(chunk, dlogit, dhidden_logit, false);
    chunk.team.wait();
    chunk.for_columns(hidden_width_, [&](auto at) LAMBDA {
      at.set(dhidden_logit, act_.chain(at(dhidden_logit), act_(at(hidden_logit)).derivative));
    });
    if (needs_dz) w1_.input_gradient(chunk, dhidden_logit, dz(chunk), false);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    w1_.weight_gradient(batch, dhidden_logit_(batch), z(batch));
    w2_.weight_gradient(batch, dresult(batch), hidden_(batch));
    sum_rows(batch, dhidden_logit_(batch), hidden_width_, gradient(Input::b1));
    sum_rows(batch, dresult(batch), channels, gradient(Input::b2));
  }

 private:
  const Activation act_{call.act};
  const Index hidden_width_ = call.hidden_width;
  const Linear<A> w1_ = dense(Input::w1, hidden_width_, channels),
                  w2_ = dense(Input::w2, channels, hidden_width_);
  const SampleVectors<A> hidden_logit_ = workspace.saved(Saved::hidden_logit, hidden_width_),
                         hidden_ = workspace.saved(Saved::hidden, hidden_width_),
                         gate_derivative_ = workspace.saved(Saved::gate_derivative, channels);
  const SampleVectors<A> dhidden_logit_ = workspace.backward_only(hidden_width_);
};

}  // namespace chanattn
