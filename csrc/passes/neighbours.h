// A block's neighbours at one cursor: the prologue, the epilogue, and their backward.
//
// a = pre_act(x·scale + shift), s is that activation's derivative, d is the gradient of the scaled
// a, and p is the share that an element has in its plane's pooled sum.
#pragma once

#include "excite/nonlinearity.h"
#include "passes/batch_norm.h"
#include "passes/chunk_traversal.h"
#include "passes/ghp/bands.h"

namespace chanattn {

// The prologue, which turns x into a.
template <class A, class Act>
struct NormAct {
  const A *scale, *shift;
  Act act;

  INLINE NormAct sample(Index) const { return *this; }
  template <class At>
  INLINE Activated<Vec<A>> activated(const At& at, Vec<A> x) const {
    return act(x * at.channel(scale) + at.channel(shift));
  }
  template <class At>
  INLINE Vec<A> operator()(const At& at, Vec<A> x) const {
    return activated(at, x).value;
  }
};

// Whether a pass that stores T is best taken in stages, as `transform` explains.
template <class T, class Prologue>
constexpr bool kInStages = sizeof(T) == 2 && std::is_same_v<Prologue, NormAct<float, Silu>>;

// A prologue that also keeps what it gives, for a later pass.
template <class A, class Prologue>
struct Keeping {
  Prologue prologue;
  Writer<A> kept;

  INLINE Keeping sample(Index n) const { return {prologue.sample(n), kept.sample(n)}; }
  template <class At>
  INLINE Vec<A> operator()(const At& at, Vec<A> x) const {
    const Vec<A> values = prologue(at, x);
    kept.store(at, values);
    return values;
  }
};

// The epilogue: the shortcut, if there is one, and then perhaps a ReLU.
template <class T>
struct AddShortcut {
  Reader<T> shortcut;
  bool has_relu;

  INLINE AddShortcut sample(Index n) const {
    return {shortcut ? shortcut.sample(n) : shortcut, has_relu};
  }
  template <class At, class V>
  INLINE V operator()(const At& at, V branch) const {
    const V sum = shortcut ? branch + shortcut.load(at) : branch;
    return has_relu ? Activation{Nonlinearity::relu}(sum).value : sum;
  }
};

// Stands in for a `NormAct` whose results are in a band's buffers.
template <class A>
struct BufferedNormAct {
  BandBuffer<A> values, derivatives;
  Activation act;

  template <class At>
  INLINE Activated<Vec<A>> activated(const At& at, Vec<A>) const {
    return {values.load(at), derivatives.load(at)};
  }
};

// The epilogue that fills such buffers from x.
template <class A, class Act>
struct ActivateInto {
  NormAct<A, Act> prologue;
  BandBuffer<A> values, derivatives;

  template <class At>
  INLINE void store(const At& at, Vec<A> x) const {
    const Activated<Vec<A>> a = prologue.activated(at, x);
    values.store(at, a.value);
    if (derivatives.data) derivatives.store(at, a.derivative);
  }
};

// Stands in for a buffer of shares, where a plane's elements all have the same.
template <class A>
struct EqualShares {
  const A* values;

  template <class At>
  INLINE Vec<A> load(const At& at) const {
    return at.channel(values);
  }
};
template <class A>
struct UnitShares {
  template <class At>
  INLINE Vec<A> load(const At&) const {
    return splat<A>(1);
  }
};

// The terms of a plane's sums: d·s and d·s·(x − mean); and for a block, the same two with p for d,
// and d·a.
template <bool HasBlock, class A, class T, class Prologue, class Shares>
auto norm_gradient_terms(Reader<T> x, Reader<T> d, const A* mean, Prologue prologue, Shares p) {
  return [=](auto at) LAMBDA {
    const Vec<A> values = x.load(at), upstream = d.load(at), centred = values - at.channel(mean);
    const Activated<Vec<A>> a = prologue.activated(at, values);
    const Vec<A> direct = prologue.act.chain(upstream, a.derivative);
    if constexpr (HasBlock) {
      const Vec<A> pooled = p.load(at) * a.derivative;
      return Terms<A, 5>{direct, direct * centred, pooled, pooled * centred, upstream * a.value};
    } else {
      return Terms<A, 2>{direct, direct * centred};
    }
  };
}

// dx at a cursor, where the gradient of a is d·factor + pooled.
template <class A, class T, class Prologue, class Shares>
auto norm_input_gradient(Reader<T> x, Reader<T> d, const A* factor, const BatchNorm<A>& norm,
                         bool has_batch_statistics, Prologue prologue, Shares pooled) {
  return [=, scale = norm.scale, mean = norm.mean, offset = norm.gradient_mean,
          slope = norm.gradient_slope](auto at) LAMBDA {
    const Vec<A> values = x.load(at), da = d.load(at) * at.channel(factor) + pooled.load(at);
    Vec<A> gradient = prologue.act.chain(da, prologue.activated(at, values).derivative);
    if (has_batch_statistics) {
      gradient -= (values - at.channel(mean)) * at.channel(slope) + at.channel(offset);
    }
    return gradient * at.channel(scale);
  };
}

}  // namespace chanattn
