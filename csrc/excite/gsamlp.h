// GSAMLP (Algo. 1): w · shuffle(z·(1 − g) + u·g), with u = theta·z and g = σ(dropout(omega·z)).
#pragma once

#include "excite/excitation.h"

namespace chanattn {

template <class A>
class Gsamlp : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  using Excitation<A>::Excitation;

  Index cost() const override { return 3 * channels * w_.inputs; }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> pooled = z(chunk), u = u_(chunk), g_logit = g_logit_(chunk);
    const Rows<A> blend = result(chunk);  // The result is written only after the shuffle.
    theta_.apply(chunk, pooled, u);
    omega_.apply(chunk, pooled, g_logit);
    chunk.team.wait();
    chunk.for_columns(channels, [&](auto at) LAMBDA {
      const V logit = dropout(chunk, at, at(g_logit)), g = sigmoid(logit);
      at.set(g_logit, logit);
      at.set(blend, at(pooled) * (1 - g) + at(u) * g);
    });
    channel_shuffle(chunk, blend, w_.groups, w_.inputs, shuffled_blend_(chunk));
    w_.apply(chunk, shuffled_blend_(chunk), result(chunk));
    chunk.team.wait();
    if (call.scale) apply_gate(chunk, gate_derivative_, {});
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Rows<A> pooled = z(chunk), u = u_(chunk), g_logit = g_logit_(chunk);
    const Rows<A> dlogit = dresult(chunk), dpooled = dz(chunk), du = du_(chunk),
                  dg_logit = dg_logit_(chunk);
    if (call.scale) {
      chunk.for_columns(channels, [&, derivative = gate_derivative_(chunk)](auto at)
                                      LAMBDA { at.set(dlogit, at(dlogit) * at(derivative)); });
    }
    const Rows<A> dshuffled = dg_logit, dblends = du;  // Both are free until the loop below.
    w_.input_gradient(chunk, dlogit, dshuffled, false);
    chunk.team.wait();
    channel_shuffle(chunk, dshuffled, w_.inputs, w_.groups, dblends);
    chunk.for_columns(channels, [&](auto at) LAMBDA {
      const Sigmoid g(at(g_logit));
      const V dblend = at(dblends), dg = dblend * at(u) - dblend * at(pooled);
      at.set(dpooled, dblend * (1 - g.value));
      at.set(du, dblend * g.value);
      at.set(dg_logit, dropout(chunk, at, dg * g.derivative()));
    });
    if (!needs_dz) return;
    theta_.input_gradient(chunk, du, dpooled, true);
    omega_.input_gradient(chunk, dg_logit, dpooled, true);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    theta_.weight_gradient(batch, du_(batch), z(batch));
    omega_.weight_gradient(batch, dg_logit_(batch), z(batch));
    w_.weight_gradient(batch, dresult(batch), shuffled_blend_(batch));
  }

 private:
  template <class At>
  INLINE V dropout(const Chunk<A>& chunk, At at, V value) const {
    if (!noise_) return value;
    const float* noise = noise_ + (chunk.first + at.row) * channels + at.column;
    V drawn{};
    if constexpr (sizeof(A) == 4) {
      drawn = load(noise, at.count);
    } else {
      for (Index i = 0; i < std::min<Index>(kLanes<A>, channels - at.column); ++i)
        drawn[i] = noise[i];
    }
    return value * (drawn >= drop_rate_ ? splat(kept_scale_) : V{});
  }

  const Linear<A> theta_ = grouped(Input::theta, channels),
                  omega_ = grouped(Input::omega, channels), w_ = grouped(Input::w, channels);
  const float* const noise_ = (const float*)arguments.inputs[Input::noise];
  const A drop_rate_ = float(call.dropout);  // Rounded as the fp32 noise is compared with it.
  const A kept_scale_ = A(call.dropout < 1 ? 1 / (1 - call.dropout) : 0);
  const SampleVectors<A> u_ = workspace.saved(Saved::u, channels),
                         g_logit_ = workspace.saved(Saved::g_logit, channels),
                         shuffled_blend_ = workspace.saved(Saved::shuffled_blend, channels);
  const SampleVectors<A> gate_derivative_ =
      call.scale ? workspace.saved(Saved::gate_derivative, channels) : SampleVectors<A>{};
  const SampleVectors<A> du_ = workspace.backward_only(channels),
                         dg_logit_ = workspace.backward_only(channels);
};

}  // namespace chanattn
