// C-Local, with its two linear stages folded into three filters: on the mean, the maximum and ones.
#pragma once

#include <numeric>

#include "excite/channel_filter.h"

namespace chanattn {

// filters = mixingᵀ · taps, where the mixing matrix has `mix` and `mix_bias` as its columns.
template <class A>
class CLocal : public ChannelFilter<A> {
  USING_EXCITATION(A);
  using Filter = ChannelFilter<A>;
  using Filter::filter, Filter::padded_width_, Filter::taps_;

 public:
  using ChannelFilter<A>::ChannelFilter;

  void prepare(Team team) override {
    if (team.rank == 0) {
      for (Index f = 0; f < call.filters; ++f) {
        for (int s = 0; s < kPadded; ++s) {
          mixing()[f][s] =
              s < kFolded ? mixing_entry(input(Input::mix), input(Input::mix_bias), f, s).get(0)
                          : 0;
        }
      }
      std::fill_n(ones_.get(), padded_width_, A(0));
      std::fill_n(ones_.get() + (taps_ - 1) / 2, channels, A(1));
      if (arguments.is_backward) {
        std::copy_n(saved_filters_, kFolded * taps_, filter(0));
        std::fill_n(filter(kFolded), taps_, A(0));
      }
    }
    team.wait();
    if (!arguments.is_backward) fold_weights(team);
  }

  void weight_gradients(const Chunk<A>& batch) override {
    const Team team = batch.team;
    const Rows<A> dfilters{filter(0), taps_}, dlogit{offset(), 0};  // Both are free now.
    sum_rows<A>(batch, this->dlogit(batch), channels, dlogit.data);
    if (needs_dfilters())
      sum_rows<A>(batch, this->sample_dfilters_(batch), 2 * taps_, dfilters.data);
    team.wait();
    split_groups(team, 1, taps_, kLanes<A>, [&](Index, Range range) {
      dot_products<A>(dlogit, 1, Rows<A>{ones_.get(), 1}, range, channels, dfilters.from_row(2));
    });
    team.wait();
    const Range mine = team.share(call.filters);
    const DtypePointer<A> dmix = gradient(Input::mix), dmix_bias = gradient(Input::mix_bias);
    if (gradient(Input::taps)) {
      combine_rows<A>({mixing().data, kPadded, 1}, mine, dfilters, {0, taps_}, kFolded,
                      {gradient(Input::taps), taps_});
    }
    if (dmix || dmix_bias) {
      const Rows<A> dmixing{dmixing_.get(), call.filters};
      dot_products<A>(dfilters, kPadded, {input(Input::taps), taps_}, mine, taps_, dmixing);
      for (int s = 0; s < kFolded; ++s) {
        for (Index f = mine.begin; f < mine.end && (s < 2 ? dmix : dmix_bias); ++f) {
          mixing_entry(dmix, dmix_bias, f, s).set(0, dmixing[s][f]);
        }
      }
    }
    if (gradient(Input::bias) && team.rank == 0) {
      gradient(Input::bias).set(0, A(std::accumulate(dlogit.data, dlogit.data + channels, 0.0)));
    }
  }

 private:
  // With an idle fourth filter, the products take one sweep.
  static constexpr int kFolded = 3, kPadded = Filter::kMostFilters;

  A* offset() const override { return offset_.get(); }
  bool needs_dfilters() const override { return gradient(Input::mix) || gradient(Input::taps); }

  // The filter on ones gives the same for every sample, so it joins the bias in the offset.
  void fold_weights(Team team) const {
    split_groups(team, 1, taps_, kLanes<A>, [&](Index, Range range) {
      combine_rows<A>({mixing().data, 1, kPadded}, {0, kPadded}, {input(Input::taps), taps_}, range,
                      call.filters, Rows<A>{filter(0), taps_});
    });
    team.wait();
    if (saved_filters_ && team.rank == 0) std::copy_n(filter(0), kFolded * taps_, saved_filters_);
    split_groups(team, 1, channels, kLanes<A>, [&](Index, Range range) {
      std::fill_n(offset() + range.begin, range.size(), input(Input::bias).get(0));
      this->correlate({filter(2), 0, 1}, ones_.get(), range, offset(), true);
    });
    team.wait();
  }

  static DtypePointer<A> mixing_entry(DtypePointer<A> mix, DtypePointer<A> mix_bias, Index f,
                                      int s) {
    return s < 2 ? mix + (2 * f + s) : mix_bias + f;
  }
  Rows<A> mixing() const { return {mixing_.get(), kPadded}; }

  A* const saved_filters_ = workspace.region(Saved::filters, kFolded* taps_);
  const Scratch<A> mixing_{kPadded * call.filters}, dmixing_{kPadded * call.filters};
  const Scratch<A> ones_{padded_width_}, offset_{channels};
};

}  // namespace chanattn
