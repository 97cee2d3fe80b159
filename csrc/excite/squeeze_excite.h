// The two-layer MLP of Squeeze-and-Excitation.
#pragma once

#include "excite/excitation.h"

namespace chanattn {

template <class A>
class SqueezeExcite : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  SqueezeExcite(const Settings& given, const Call& made)
      : Base(given, made, given.shape.channels) {}

  Index cost() const override { return 2 * channels * hidden_; }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> before = chunk.state.from_column(before_),
                  after = chunk.state.from_column(after_);
    const Rows<A> gate = result(chunk);
    w1_.apply(chunk, z(chunk), before);
    chunk.team.wait();
    chunk.for_cells(hidden_, [&](auto at) LAMBDA {
      const V sum = with_bias(weight(kB1), at, before);
      at.set(before, sum);
      at.set(after, activate(settings.act, sum));
    });
    w2_.apply(chunk, after, gate);
    chunk.team.wait();
    chunk.for_cells(channels, [&](auto at) LAMBDA {
      at.set(gate, activate(settings.gate, with_bias(weight(kB2), at, gate)));
    });
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Rows<A> dlogit = dresult(chunk), dhidden = chunk.work.from_column(dhidden_);
    chunk.for_cells(channels, [&](auto at) LAMBDA {
      at.set(dlogit, gate_gradient(settings.gate, at(result(chunk)), at(dlogit)));
    });
    w2_.input_gradient(chunk, dlogit, dhidden, false);
    chunk.team.wait();
    chunk.for_cells(hidden_, [&](auto at) LAMBDA {
      const V before = at(chunk.state.from_column(before_));
      at.set(dhidden, activation_gradient(settings.act, before, at(dhidden)));
    });
    if (needs_dz) w1_.input_gradient(chunk, dhidden, dz(chunk), false);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    const Rows<A> dhidden = batch.work.from_column(dhidden_);
    w1_.weight_gradient(batch, dhidden, z(batch));
    w2_.weight_gradient(batch, dresult(batch), batch.state.from_column(after_));
    sum_rows(batch, dhidden, hidden_, gradient(kB1));
    sum_rows(batch, dresult(batch), channels, gradient(kB2));
  }

 private:
  static constexpr int kB1 = 1, kB2 = 3;

  template <class At>
  static INLINE V with_bias(Any<A> bias, At at, Rows<A> rows) {
    return bias ? at(rows) + bias.read(at.column, at.count) : at(rows);
  }

  const Index hidden_ = settings.hidden;
  const Linear<A> w1_ = dense(0, hidden_, channels), w2_ = dense(2, channels, hidden_);
  const Index before_ = state.take(hidden_), after_ = state.take(hidden_);  // The activation.
  const Index dhidden_ = work.take(hidden_);
};

}  // namespace chanattn
