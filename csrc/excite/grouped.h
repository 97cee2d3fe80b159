// The grouped product on its own, and GSAMLP (Algo. 1).
#pragma once

#include "excite/excitation.h"

namespace chanattn {

template <class A>
class Grouped : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  Grouped(const Settings& given, const Call& made) : Base(given, made, given.hidden) {}

  Index cost() const override { return channels * map_.outputs; }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> product = settings.shuffle ? chunk.state.from_column(product_) : result(chunk);
    map_.apply(chunk, z(chunk), product);
    chunk.team.wait();
    if (settings.shuffle)
      permute_channels(chunk, product, map_.groups, map_.outputs, result(chunk));
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    if (settings.shuffle) {
      permute_channels(chunk, dresult(chunk), map_.outputs, map_.groups, dproduct(chunk));
    }
    if (needs_dz) map_.input_gradient(chunk, dproduct(chunk), dz(chunk), false);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    map_.weight_gradient(batch, dproduct(batch), z(batch));
  }

 private:
  Rows<A> dproduct(const Chunk<A>& chunk) const {
    return settings.shuffle ? chunk.work.from_column(dproduct_) : dresult(chunk);
  }

  const Linear<A> map_ = grouped(0, settings.hidden);
  const Index product_ = state.take(settings.shuffle ? settings.hidden : 0);
  const Index dproduct_ = work.take(settings.shuffle ? settings.hidden : 0);
};

template <class A>
class Gsamlp : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  Gsamlp(const Settings& given, const Call& made) : Base(given, made, given.shape.channels) {}

  Index cost() const override { return 3 * channels * w_.inputs; }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> input = z(chunk), out = result(chunk), u = chunk.state.from_column(u_),
                  g = chunk.state.from_column(g_), shuffled = chunk.state.from_column(shuffled_);
    theta_.apply(chunk, input, u);
    omega_.apply(chunk, input, g);
    chunk.team.wait();
    chunk.for_cells(channels, [&](auto at) LAMBDA {
      const V mix = sigmoid(drop(chunk, at, at(g)));
      at.set(g, mix);
      at.set(out, at(input) * (1 - mix) + at(u) * mix);
    });
    permute_channels(chunk, out, w_.groups, w_.inputs, shuffled);
    w_.apply(chunk, shuffled, out);
    chunk.team.wait();
    if (settings.scale)
      chunk.for_cells(channels, [&](auto at) LAMBDA { at.set(out, sigmoid(at(out))); });
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Rows<A> u = chunk.state.from_column(u_), g = chunk.state.from_column(g_);
    const Rows<A> dlogit = dresult(chunk), du = chunk.work.from_column(du_),
                  dv = chunk.work.from_column(dv_);
    if (settings.scale) {
      chunk.for_cells(channels, [&](auto at) LAMBDA {
        at.set(dlogit, sigmoid_gradient(at(result(chunk)), at(dlogit)));
      });
    }
    w_.input_gradient(chunk, dlogit, dv, false);
    chunk.team.wait();
    permute_channels(chunk, dv, w_.inputs, w_.groups, du);
    chunk.for_cells(channels, [&](auto at) LAMBDA {
      const V dmixed = at(du), mix = at(g);
      at.set(dz(chunk), dmixed * (1 - mix));
      at.set(du, dmixed * mix);
      at.set(dv, drop(chunk, at, sigmoid_gradient(mix, dmixed * at(u) - dmixed * at(z(chunk)))));
    });
    if (!needs_dz) return;
    theta_.input_gradient(chunk, du, dz(chunk), true);
    omega_.input_gradient(chunk, dv, dz(chunk), true);
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    theta_.weight_gradient(batch, batch.work.from_column(du_), z(batch));
    omega_.weight_gradient(batch, batch.work.from_column(dv_), z(batch));
    w_.weight_gradient(batch, dresult(batch), batch.state.from_column(shuffled_));
  }

 private:
  template <class At>
  INLINE V drop(const Chunk<A>& chunk, At at, V value) const {
    if (!call.noise) return value;
    const float* noise = call.noise + (chunk.first + at.row) * channels + at.column;
    V drawn{};
    if constexpr (sizeof(A) == 4) {
      drawn = load(noise, at.count);
    } else {
      for (Index i = 0; i < std::min<Index>(kLanes<A>, channels - at.column); ++i)
        drawn[i] = noise[i];
    }
    return value * (drawn >= A(float(settings.dropout)) ? splat(kept_scale_) : V{});
  }

  const Linear<A> theta_ = grouped(0, channels), omega_ = grouped(1, channels),
                  w_ = grouped(2, channels);
  const A kept_scale_ = A(settings.dropout < 1 ? 1 / (1 - settings.dropout) : 0);
  const Index u_ = state.take(channels), g_ = state.take(channels),
              shuffled_ = state.take(channels);
  const Index du_ = work.take(channels), dv_ = work.take(channels);
};

}  // namespace chanattn
