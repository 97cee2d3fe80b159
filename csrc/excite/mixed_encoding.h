// Mixed encoding (Algo. 2): a blend of the dense branch u = σ(w3 · (w2·z · σ(w1·z))) and the
// grouped branch v = σ(theta·z).
#pragma once

#include "excite/excitation.h"

namespace chanattn {

template <class A>
class MixedEncoding : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  using Excitation<A>::Excitation;

  Index cost() const override { return channels * (3 * hidden_width_ + theta_.inputs); }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> w1_product = w1_product_(chunk), w2_product = w2_product_(chunk),
                  hidden = hidden_(chunk), gate = result(chunk);
    const Rows<A> u_derivative = u_derivative_(chunk), v_derivative = v_derivative_(chunk),
                  saved_u = u_(chunk), saved_v = v_(chunk);
    const Rows<A> u_logit = u_derivative, v_logit = v_derivative;  // Replaced in the last loop.
    w1_.apply(chunk, z(chunk), w1_product);
    w2_.apply(chunk, z(chunk), w2_product);
    theta_.apply(chunk, z(chunk), v_logit);
    chunk.team.wait();
    chunk.for_columns(hidden_width_, [&](auto at) LAMBDA {
      at.set(hidden, sigmoid(at(w1_product)) * at(w2_product));
    });
    w3_.apply(chunk, hidden, u_logit);
    chunk.team.wait();
    const A lambda = blend();
    const bool multiplies = call.fusion == Fusion::mul, saves = arguments.saved;
    chunk.for_columns(channels, [&](auto at) LAMBDA {
      const Sigmoid u(at(u_logit)), v(at(v_logit));
      at.set(gate, multiplies ? u.value * v.value : (1 - lambda) * u.value + lambda * v.value);
      if (!saves) return;
      at.set(u_derivative, u.derivative() * (multiplies ? v.value : splat(1 - lambda)));
      at.set(v_derivative, v.derivative() * (multiplies ? u.value : splat(lambda)));
      if (!has_blend_input_) return;
      at.set(saved_u, u.value);
      at.set(saved_v, v.value);
    });
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Rows<A> w1_product = w1_product_(chunk), w2_product = w2_product_(chunk),
                  u_derivative = u_derivative_(chunk), v_derivative = v_derivative_(chunk);
    const Rows<A> dgate = dresult(chunk), du_logit = du_logit_(chunk), dv_logit = dv_logit_(chunk),
                  dhidden = dhidden_(chunk), dw1_product = dw1_product_(chunk),
                  dw2_product = dw2_product_(chunk);
    chunk.for_columns(channels, [&](auto at) LAMBDA {
      at.set(du_logit, at(dgate) * at(u_derivative));
      at.set(dv_logit, at(dgate) * at(v_derivative));
    });
    w3_.input_gradient(chunk, du_logit, dhidden, false);
    if (needs_dz) theta_.input_gradient(chunk, dv_logit, dz(chunk), false);
    chunk.team.wait();
    chunk.for_columns(hidden_width_, [&](auto at) LAMBDA {
      const Sigmoid hidden_gate(at(w1_product));
      at.set(dw2_product, at(dhidden) * hidden_gate.value);
      at.set(dw1_product, at(dhidden) * at(w2_product) * hidden_gate.derivative());
    });
    if (!needs_dz) return;
    w1_.input_gradient(chunk, dw1_product, dz(chunk), true);
    w2_.input_gradient(chunk, dw2_product, dz(chunk), true);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    w1_.weight_gradient(batch, dw1_product_(batch), z(batch));
    w2_.weight_gradient(batch, dw2_product_(batch), z(batch));
    w3_.weight_gradient(batch, du_logit_(batch), hidden_(batch));
    theta_.weight_gradient(batch, dv_logit_(batch), z(batch));
    if (gradient(Input::fusion) && batch.team.rank == 0) blend_gradient(batch);
  }

 private:
  Sigmoid<V> adaptive_blend() const { return Sigmoid(splat(input(Input::fusion).get(0))); }

  // λ, the share of the grouped branch.
  A blend() const {
    switch (call.fusion) {
      case Fusion::random: return *(const float*)arguments.inputs[Input::noise] < 0.5f;
      case Fusion::tensor: return input(Input::fusion).get(0);
      case Fusion::adaptive: return adaptive_blend().value[0];
      default: return A(call.blend);
    }
  }

  // Runs on one thread.
  void blend_gradient(Chunk<A> batch) const {
    const Rows<A> dgate = dresult(batch), u = u_(batch), v = v_(batch);
    double total = 0;
    batch.team = {};
    batch.for_columns(channels, [&](auto at) LAMBDA {
      total += fold_lanes<Add>(at(dgate) * at(v) - at(dgate) * at(u));
    });
    const A derivative = call.fusion == Fusion::adaptive ? adaptive_blend().derivative()[0] : 1;
    gradient(Input::fusion).set(0, A(total) * derivative);
  }

  const Index hidden_width_ = call.hidden_width;
  const bool has_blend_input_ = arguments.inputs[Input::fusion];
  const Linear<A> w1_ = dense(Input::w1, hidden_width_, channels),
                  w2_ = dense(Input::w2, hidden_width_, channels),
                  w3_ = dense(Input::w3, channels, hidden_width_),
                  theta_ = grouped(Input::theta, channels);
  const SampleVectors<A> w1_product_ = workspace.saved(Saved::w1_product, hidden_width_),
                         w2_product_ = workspace.saved(Saved::w2_product, hidden_width_),
                         hidden_ = workspace.saved(Saved::hidden, hidden_width_),
                         u_derivative_ = workspace.saved(Saved::u_derivative, channels),
                         v_derivative_ = workspace.saved(Saved::v_derivative, channels);
  const SampleVectors<A> u_ =
      has_blend_input_ ? workspace.saved(Saved::u, channels) : SampleVectors<A>{};
  const SampleVectors<A> v_ =
      has_blend_input_ ? workspace.saved(Saved::v, channels) : SampleVectors<A>{};
  const SampleVectors<A> dw1_product_ = workspace.backward_only(hidden_width_),
                         dw2_product_ = workspace.backward_only(hidden_width_),
                         dhidden_ = workspace.backward_only(hidden_width_),
                         du_logit_ = workspace.backward_only(channels),
                         dv_logit_ = workspace.backward_only(channels);
};

}  // namespace chanattn
