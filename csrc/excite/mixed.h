// Mixed encoding (Algo. 2): a gated MLP and a grouped product, blended.
#pragma once

#include "excite/excitation.h"

namespace chanattn {

template <class A>
class Mixed : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  Mixed(const Settings& given, const Call& made) : Base(given, made, given.shape.channels) {}

  Index cost() const override { return channels * (3 * hidden_ + theta_.inputs); }

  void forward(const Chunk<A>& chunk) const override {
    const Vectors kept = vectors(chunk);
    w1_.apply(chunk, z(chunk), kept.valve);
    w2_.apply(chunk, z(chunk), kept.value);
    theta_.apply(chunk, z(chunk), kept.v);
    chunk.team.wait();
    chunk.for_cells(hidden_, [&](auto at) LAMBDA {
      const V valve = sigmoid(at(kept.valve));
      at.set(kept.valve, valve);
      at.set(kept.product, valve * at(kept.value));
    });
    w3_.apply(chunk, kept.product, kept.u);
    chunk.team.wait();
    chunk.for_cells(channels, [&, blend = blend()](auto at) LAMBDA {
      const V u = sigmoid(at(kept.u)), v = sigmoid(at(kept.v));
      at.set(kept.u, u);
      at.set(kept.v, v);
      at.set(result(chunk), multiplies_ ? u * v : (1 - blend) * u + blend * v);
    });
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Vectors kept = vectors(chunk), d = gradients(chunk);
    chunk.for_cells(channels, [&, blend = blend()](auto at) LAMBDA {
      const V dgate = at(dresult(chunk)), u = at(kept.u), v = at(kept.v);
      at.set(d.u, sigmoid_gradient(u, dgate * (multiplies_ ? v : splat(1 - blend))));
      at.set(d.v, sigmoid_gradient(v, dgate * (multiplies_ ? u : splat(blend))));
    });
    w3_.input_gradient(chunk, d.u, d.product, false);
    if (needs_dz) theta_.input_gradient(chunk, d.v, dz(chunk), false);
    chunk.team.wait();
    chunk.for_cells(hidden_, [&](auto at) LAMBDA {
      at.set(d.value, at(d.product) * at(kept.valve));
      at.set(d.valve, sigmoid_gradient(at(kept.valve), at(d.product) * at(kept.value)));
    });
    if (!needs_dz) return;
    w1_.input_gradient(chunk, d.valve, dz(chunk), true);
    w2_.input_gradient(chunk, d.value, dz(chunk), true);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    const Vectors kept = vectors(batch), d = gradients(batch);
    w1_.weight_gradient(batch, d.valve, z(batch));
    w2_.weight_gradient(batch, d.value, z(batch));
    w3_.weight_gradient(batch, d.u, kept.product);
    theta_.weight_gradient(batch, d.v, z(batch));
    if (!gradient(kBlend) || batch.team.rank) return;
    double total = 0;
    Chunk<A> alone = batch;
    alone.team = {};
    alone.for_cells(channels, [&](auto at) LAMBDA {
      const V dgate = at(dresult(batch));
      total += fold_lanes<Add>(dgate * at(kept.v) - dgate * at(kept.u));
    });
    const A lambda = blend();
    gradient(kBlend).set(
        0, settings.fusion == Fusion::adaptive ? sigmoid_gradient(lambda, A(total)) : A(total));
  }

 private:
  static constexpr int kBlend = 4;

  // sigmoid(w1·z), w2·z, their product, and the two branches; or the gradients behind them.
  struct Vectors {
    Rows<A> valve, value, product, u, v;
  };
  Vectors laid_out(Rows<A> rows) const {
    return {rows, rows.from_column(hidden_), rows.from_column(2 * hidden_),
            rows.from_column(3 * hidden_), rows.from_column(3 * hidden_ + channels)};
  }
  Vectors vectors(const Chunk<A>& chunk) const {
    return laid_out(chunk.state.from_column(vectors_));
  }
  Vectors gradients(const Chunk<A>& chunk) const {
    return laid_out(chunk.work.from_column(gradients_));
  }

  A blend() const {
    switch (settings.fusion) {
      case Fusion::random: return *call.noise < 0.5f;
      case Fusion::tensor: return weight(kBlend).get(0);
      case Fusion::adaptive: return sigmoid(splat(weight(kBlend).get(0)))[0];
      default: return A(settings.blend);
    }
  }

  const Index hidden_ = settings.hidden;
  const bool multiplies_ = settings.fusion == Fusion::mul;
  const Linear<A> w1_ = dense(0, hidden_, channels), w2_ = dense(1, hidden_, channels),
                  w3_ = dense(2, channels, hidden_), theta_ = grouped(3, channels);
  const Index vectors_ = state.take(3 * hidden_ + 2 * channels);
  const Index gradients_ = work.take(3 * hidden_ + 2 * channels);
};

}  // namespace chanattn
