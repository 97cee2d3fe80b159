// What the forward and the backward of a squeeze have in common.
#pragma once

#include <optional>

#include "passes/chunk_traversal.h"
#include "passes/dct_weights.h"
#include "passes/ghp/windows.h"
#include "workspace.h"

namespace chanattn {

template <class A>
struct GlobalPool {
  GlobalPool(const Call& call, Workspace<A>& workspace, int threads)
      : kind(call.pool),
        positions(A(call.shape.positions())),
        degrees_of_freedom(A(std::max<Index>(call.shape.positions() - 1, 1))),
        window_count(A(call.windows_down * call.windows_across)),
        smooth_max(call) {
    const Index channels = call.shape.channels;
    if (takes_max()) {
      peak = workspace.saved(Saved::peak, channels);
      recomputed_peak = workspace.backward_only(channels);
      tie_count = workspace.backward_only(channels);
    } else if (kind == Pool::moments) {
      mean = workspace.saved(Saved::mean, channels);
      deviation_sum = workspace.backward_only(channels);
    } else if (kind == Pool::ghp) {
      ghp_windows = make_ghp_windows<A>(call.shape);
    } else if (kind == Pool::dct) {
      dct_weights.emplace(call, threads);
    }
  }

  bool takes_max() const { return kind == Pool::max || kind == Pool::avg_max; }

  Pool kind;
  A positions, degrees_of_freedom, window_count;
  SampleVectors<A> peak, recomputed_peak, tie_count;
  SampleVectors<A> mean, deviation_sum;  // The sum is not 0, since the mean is rounded.
  SmoothMax<A> smooth_max;
  std::optional<GhpWindows<A>> ghp_windows;
  std::optional<DctWeights<A>> dct_weights;
};

// The terms of a plain sum or maximum of x.
template <class A, class X>
auto plain_terms(X x) {
  return [=](Index row) {
    return [x = x.sample(row)](auto at) LAMBDA { return Terms<A>{x.load(at)}; };
  };
}

}  // namespace chanattn
