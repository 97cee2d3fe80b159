// Gates from zero-padded filters along the channels: ECA, and C-Local with its stages folded.
//
// A filter is a product with the matrix whose row t is the padded signal from element t on.
#pragma once

#include <numeric>

#include "excite/excitation.h"

namespace chanattn {

// gate(offset + the sum over the rows of z of filter ⋆ row). As it stands, this is ECA.
template <class A>
class Filter : public Excitation<A> {
  USING_EXCITATION(A);

 public:
  Filter(const Settings& given, const Call& made) : Base(given, made, given.shape.channels) {}

  Index cost() const override { return signals_ * channels * taps_; }

  void prepare(Team team, bool) override {
    for (Index t = 0; t < taps_ && team.rank == 0; ++t) filters_.get()[t] = weight(0).get(t);
    team.wait();
  }

  void forward(const Chunk<A>& chunk) const override {
    const Rows<A> logit = chunk.state.from_column(logit_);
    for (Index s = 0; s < signals_; ++s) {
      pad(chunk, signal(chunk, s), (taps_ - 1) / 2,
          [&](auto at) LAMBDA { return at(z(chunk).from_column(s * channels)); });
    }
    split_groups(chunk.team, chunk.size, channels, kLanes<A>, [&](Index row, Range range) {
      for (Index s = 0; s < signals_; ++s) {
        correlate({filter(s), 0, 1}, signal(chunk, s)[row], range, logit[row], s > 0);
      }
    });
    chunk.team.wait();
    chunk.for_cells(channels, [&](auto at) LAMBDA {
      if (offset_) at.set(logit, at(logit) + at(Rows<A>{offset_, 0}));
      at.set(result(chunk), activate(settings.gate, at(logit)));
    });
  }

  void backward(const Chunk<A>& chunk, bool needs_dz) const override {
    const Rows<A> padded = chunk.work.from_column(dlogit_);
    pad(chunk, padded, taps_ / 2, [&](auto at) LAMBDA {
      const V gate = at(result(chunk)), dgate = at(dresult(chunk));
      if (settings.gate != Nonlinearity::sigmoid) return gate_gradient(settings.gate, gate, dgate);
      // 1 − gate would lose digits near 1, and a few weights collect the errors of all channels.
      return dgate * gate * sigmoid(-at(chunk.state.from_column(logit_)));
    });
    for (Index s = 0; s < signals_; ++s) {
      if (needs_dz) {
        split_groups(chunk.team, chunk.size, channels, kLanes<A>, [&](Index row, Range range) {
          correlate({filter(s) + taps_ - 1, 0, -1}, padded[row], range,
                    dz(chunk)[row] + s * channels, false);
        });
      }
      if (gradient(0) || gradient(2)) {  // ECA's filter, or C-Local's mix or taps.
        const Rows<A> dfilter = sample_dfilters(chunk).from_column(s * taps_);
        split_groups(chunk.team, chunk.size, taps_, kLanes<A>, [&](Index row, Range range) {
          dots<A>(dlogit(chunk).from_row(row), 1, Rows<A>{signal(chunk, s)[row], 1}, range,
                  channels, dfilter.from_row(row));
        });
      }
    }
    chunk.team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    sum_rows(batch, sample_dfilters(batch), taps_, gradient(0));
  }

 protected:
  A* filter(Index s) const { return filters_.get() + s * taps_; }
  Rows<A> dlogit(const Chunk<A>& chunk) const {
    return chunk.work.from_column(dlogit_ + taps_ / 2);
  }
  Rows<A> sample_dfilters(const Chunk<A>& chunk) const { return chunk.work.from_column(dfilters_); }

  void correlate(Factors<A> taps, A* padded, Range range, A* target, bool accumulate) const {
    combine<A>(taps, {0, 1}, Rows<A>{padded, 1}, range, taps_, Rows<A>{target, 0}, accumulate);
  }

  const Index taps_ = settings.hidden, signals_ = this->z_width / channels;
  const Index padded_width_ = channels + taps_;
  const Scratch<A> filters_{4 * taps_};  // As many as C-Local folds.
  A* offset_ = nullptr;

 private:
  Rows<A> signal(const Chunk<A>& chunk, Index s) const {
    return chunk.state.from_column(padded_signals_ + s * padded_width_);
  }

  // Writes value(cell) with `margin` zeros before it and zeros after it.
  template <class F>
  void pad(const Chunk<A>& chunk, Rows<A> target, Index margin, F&& value) const {
    chunk.team.split(chunk.size, 1, [&](Index row, Index) {
      std::fill_n(target[row], margin, A(0));
      std::fill_n(target[row] + margin + channels, taps_ - margin, A(0));
    });
    chunk.for_cells(channels,
                    [&](auto at) LAMBDA { at.set(target.from_column(margin), value(at)); });
  }

  const Index padded_signals_ = state.take(signals_ * padded_width_), logit_ = state.take(channels);
  const Index dlogit_ = work.take(padded_width_), dfilters_ = work.take(signals_ * taps_);
};

// Three filters, on the mean, the maximum and ones: filters = mixingᵀ · taps.
template <class A>
class CLocal : public Filter<A> {
  USING_EXCITATION(A);
  using Filter<A>::filter, Filter<A>::taps_, Filter<A>::padded_width_;

 public:
  CLocal(const Settings& given, const Call& made) : Filter<A>(given, made) {
    this->offset_ = per_channel_.get();
  }

  void prepare(Team team, bool is_backward) override {
    if (team.rank == 0) {
      for (Index f = 0; f < count_; ++f) {
        for (int s = 0; s < kMixed; ++s)
          mixing()[f][s] = s < 3 ? place(weight(kMix), weight(kMixBias), f, s).get(0) : 0;
      }
      std::fill_n(ones_.get(), padded_width_, A(0));
      std::fill_n(ones_.get() + (taps_ - 1) / 2, channels, A(1));
    }
    team.wait();
    split_groups(team, 1, taps_, kLanes<A>, [&](Index, Range range) {
      combine<A>({mixing().data, 1, kMixed}, {0, kMixed}, {weight(kTaps), taps_}, range, count_,
                 Rows<A>{filter(0), taps_});
    });
    team.wait();
    if (is_backward) return;
    split_groups(team, 1, channels, kLanes<A>, [&](Index, Range range) {
      std::fill_n(per_channel_.get() + range.begin, range.size(), weight(kBias).get(0));
      this->correlate({filter(2), 0, 1}, ones_.get(), range, per_channel_.get(), true);
    });
    team.wait();
  }

  void weight_gradients(const Chunk<A>& batch) override {
    const Team team = batch.team;
    const Rows<A> dfilters{filter(0), taps_}, dlogit{per_channel_.get(), 0};  // Both are free now.
    sum_rows<A>(batch, this->dlogit(batch), channels, dlogit.data);
    if (gradient(kMix) || gradient(kTaps))
      sum_rows<A>(batch, this->sample_dfilters(batch), 2 * taps_, dfilters.data);
    team.wait();
    split_groups(team, 1, taps_, kLanes<A>, [&](Index, Range range) {
      dots<A>(dlogit, 1, Rows<A>{ones_.get(), 1}, range, channels, dfilters.from_row(2));
    });
    team.wait();
    const Range mine = team.share(count_);
    if (gradient(kTaps)) {
      combine<A>({mixing().data, kMixed, 1}, mine, dfilters, {0, taps_}, 3,
                 {gradient(kTaps), taps_});
    }
    if (gradient(kMix) || gradient(kMixBias)) {
      const Rows<A> dmixing{dmixing_.get(), count_};
      dots<A>(dfilters, kMixed, {weight(kTaps), taps_}, mine, taps_, dmixing);
      for (int s = 0; s < 3; ++s) {
        for (Index f = mine.begin; f < mine.end && gradient(s < 2 ? kMix : kMixBias); ++f) {
          place(gradient(kMix), gradient(kMixBias), f, s).set(0, dmixing[s][f]);
        }
      }
    }
    if (gradient(kBias) && team.rank == 0) {
      gradient(kBias).set(0, A(std::accumulate(dlogit.data, dlogit.data + channels, 0.0)));
    }
  }

 private:
  static constexpr int kMix = 0, kMixBias = 1, kTaps = 2, kBias = 3;
  static constexpr int kMixed = 4;  // With an idle fourth filter, the products take one sweep.

  static Any<A> place(Any<A> mix, Any<A> mix_bias, Index f, int s) {
    return s < 2 ? mix + (2 * f + s) : mix_bias + f;
  }
  Rows<A> mixing() const { return {mixing_.get(), kMixed}; }

  const Index count_ = settings.groups;
  const Scratch<A> mixing_{kMixed * count_}, dmixing_{kMixed * count_};
  const Scratch<A> ones_{padded_width_}, per_channel_{channels};
};

}  // namespace chanattn
