// A gate from zero-padded filters along the channels. As it stands this is ECA; C-Local extends it.
//
// A filter is a product with the matrix whose row t is the padded signal from element t on.
#pragma once

#include "excite/excitation.h"

namespace chanattn {

// gate(offset + Σ filter ⋆ signal), where each row of z is a signal with a filter of its own.
template <class A>
class ChannelFilter : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  using Excitation<A>::Excitation;

  Index cost() const override { return signals_ * channels * taps_; }

  void prepare(Team team) override {
    for (Index t = 0; t < taps_ && team.rank == 0; ++t) filter(0)[t] = input(Input::weight).get(t);
    team.wait();
  }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> logit = result(chunk);
    pad_signals(chunk);
    split_groups(chunk.team, chunk.size, channels, kLanes<A>, [&](Index row, Range range) {
      for (Index s = 0; s < signals_; ++s) {
        correlate({filter(s), 0, 1}, padded_signal(chunk, s)[row], range, logit[row], s > 0);
      }
    });
    chunk.team.wait();
    apply_gate(chunk, gate_derivative_, offset());
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Rows<A> padded = padded_dlogit_(chunk), dgate = dresult(chunk),
                  derivative = gate_derivative_(chunk);
    pad(chunk, padded, taps_ / 2,
        [&](auto at) LAMBDA { return gate_gradient(call.gate, at(derivative), at(dgate)); });
    if (needs_dfilters()) pad_signals(chunk);
    for (Index s = 0; s < signals_; ++s) {
      if (needs_dz) {
        split_groups(chunk.team, chunk.size, channels, kLanes<A>, [&](Index row, Range range) {
          correlate({filter(s) + taps_ - 1, 0, -1}, padded[row], range,
                    dz(chunk)[row] + s * channels, false);
        });
      }
      if (needs_dfilters()) {
        const Rows<A> dfilter = sample_dfilters_(chunk).from_column(s * taps_);
        split_groups(chunk.team, chunk.size, taps_, kLanes<A>, [&](Index row, Range range) {
          dot_products<A>(dlogit(chunk).from_row(row), 1, Rows<A>{padded_signal(chunk, s)[row], 1},
                          range, channels, dfilter.from_row(row));
        });
      }
    }
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    sum_rows(batch, sample_dfilters_(batch), taps_, gradient(Input::weight));
  }

 protected:
  static constexpr int kMostFilters = 4;

  // What is added to each channel's logit, or null.
  virtual A* offset() const { return nullptr; }
  virtual bool needs_dfilters() const { return bool(gradient(Input::weight)); }

  A* filter(Index s) const { return filters_.get() + s * taps_; }
  Rows<A> dlogit(const Chunk<A>& chunk) const {
    return padded_dlogit_(chunk).from_column(taps_ / 2);
  }

  void correlate(Factors<A> taps, A* padded, Range range, A* target, bool accumulate) const {
    combine_rows<A>(taps, {0, 1}, Rows<A>{padded, 1}, range, taps_, Rows<A>{target, 0}, accumulate);
  }

  const Index taps_ = call.filter_taps, signals_ = z.width / channels;
  const Index padded_width_ = channels + taps_;
  const SampleVectors<A> sample_dfilters_ = workspace.backward_only(signals_ * taps_);

 private:
  Rows<A> padded_signal(const Chunk<A>& chunk, Index s) const {
    return padded_signals_(chunk).from_column(s * padded_width_);
  }

  void pad_signals(const Chunk<A>& chunk) const {
    for (Index s = 0; s < signals_; ++s) {
      pad(chunk, padded_signal(chunk, s), (taps_ - 1) / 2,
          [signal = z(chunk).from_column(s * channels)](auto at) LAMBDA { return at(signal); });
    }
  }

  // Writes value(cursor) with `margin` zeros before it and zeros after it.
  template <class F>
  void pad(const Chunk<A>& chunk, Rows<A> target, Index margin, F&& value) const {
    chunk.team.split(chunk.size, 1, [&](Index row, Index) {
      std::fill_n(target[row], margin, A(0));
      std::fill_n(target[row] + margin + channels, taps_ - margin, A(0));
    });
    chunk.for_columns(channels,
                      [&](auto at) LAMBDA { at.set(target.from_column(margin), value(at)); });
  }

  const Scratch<A> filters_{kMostFilters * taps_};
  const SampleVectors<A> gate_derivative_ = workspace.saved(Saved::gate_derivative, channels),
                         padded_signals_ = workspace.scratch(signals_ * padded_width_),
                         padded_dlogit_ = workspace.backward_only(padded_width_);
};

}  // namespace chanattn
