// y = x · gate, and its gradients.
#pragma once

#include "passes/chunk_traversal.h"

namespace chanattn {

// target = source · gate: the forward, and with dy as the source, dx where there is no pool.
template <bool InStages = false, class A, class Source, class Target>
void channel_scale(const ChunkTraversal<A>& traversal, const Chunk<A>& chunk, Source source,
                   Rows<A> gate, Target target) {
  traversal.for_parts(chunk, [&](Index row, Part part) {
    transform<A, InStages>(traversal.shape, lines_of(traversal.shape, part), target.sample(row),
                           [source = source.sample(row), gate = gate[row]](auto at)
                               LAMBDA { return source.load(at) * at.channel(gate); });
  });
}

// dgate = Σ dy·x over each plane.
template <class A, class X, class Dy>
void channel_scale_gate_gradient(const ChunkTraversal<A>& traversal, const Chunk<A>& chunk, X x,
                                 Dy dy, Rows<A> dgate) {
  traversal.template reduce_planes<Add>(
      chunk,
      [=](Index row) {
        return [x = x.sample(row), dy = dy.sample(row)](auto at)
                   LAMBDA { return Terms<A>{x.load(at) * dy.load(at)}; };
      },
      totals_into(dgate));
}

// The epilogue of a pool's dx. It adds dy · gate, or nothing where there is no dy.
template <class Dy, class A>
struct AddScaleGradient {
  Dy dy;
  Rows<A> gate;

  INLINE AddScaleGradient sample(Index n) const {
    return dy ? AddScaleGradient{dy.sample(n), gate.from_row(n)} : *this;
  }
  template <class At>
  INLINE Vec<A> operator()(const At& at, Vec<A> pooled) const {
    return dy ? dy.load(at) * at.channel(gate.data) + pooled : pooled;
  }
};

}  // namespace chanattn
