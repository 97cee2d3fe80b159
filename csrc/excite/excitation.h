// What the pipeline asks of an excitation.
#pragma once

#include "call.h"
#include "excite/linear.h"
#include "excite/nonlinearity.h"

namespace chanattn {

// Hands out the columns of a row, one vector after another.
class Columns {
 public:
  Index take(Index width) { return std::exchange(used_, used_ + width); }
  Index used() const { return used_; }

 private:
  Index used_ = 0;
};

// On its own this is no excitation: the result is z. A subclass takes columns of a chunk's state
// and work for its vectors. Every method but the last leaves the team in step.
template <class A>
class Excitation {
 public:
  Excitation(const Settings& settings, const Call& call, Index result_width = 0)
      : settings(settings),
        call(call),
        channels(settings.shape.channels),
        z_width(channels *
                (settings.pool == Pool::avg_max || settings.pool == Pool::moments ? 2 : 1)),
        result_width(settings.excite == Excite::none ? z_width : result_width),
        z_(state.take(z_width)),
        dz_(work.take(z_width)),
        result_(settings.excite == Excite::none ? z_ : state.take(result_width)),
        dresult_(settings.excite == Excite::none ? dz_ : work.take(result_width)) {}
  virtual ~Excitation() = default;

  // Once for each call, before any chunk.
  virtual void prepare(Team, bool /*is_backward*/) {}
  // From z to the result.
  virtual void forward(const Chunk<A>&) const {}
  // From dresult, which may be overwritten, to what the weights' gradients need, and perhaps dz.
  virtual void backward(const Chunk<A>&, bool /*needs_dz*/) const {}
  virtual void weight_gradients(const Chunk<A>& /*batch*/) {}
  // The multiplications for one sample.
  virtual Index cost() const { return 0; }

  Rows<A> z(const Chunk<A>& chunk) const { return chunk.state.from_column(z_); }
  Rows<A> result(const Chunk<A>& chunk) const { return chunk.state.from_column(result_); }
  Rows<A> dz(const Chunk<A>& chunk) const { return chunk.work.from_column(dz_); }
  Rows<A> dresult(const Chunk<A>& chunk) const { return chunk.work.from_column(dresult_); }

  const Settings& settings;
  const Call& call;
  const Index channels, z_width, result_width;
  Columns state, work;

 protected:
  Any<A> weight(int number) const {
    return {call.inputs[kWeights + number], settings.dtypes[kWeights + number]};
  }
  Any<A> gradient(int number) const {
    return {call.gradients[kWeights + number], settings.dtypes[kWeights + number]};
  }
  Linear<A> dense(int number, Index outputs, Index inputs) const {
    return {weight(number), gradient(number), 1, outputs, inputs};
  }
  Linear<A> grouped(int number, Index outputs) const {
    const Index groups = settings.groups;
    return {weight(number), gradient(number), groups, outputs / groups, channels / groups};
  }

 private:
  Index z_, dz_, result_, dresult_;
};

// Names from a base class that is a template have to be brought in one by one.
#define USING_EXCITATION(A)                                                       \
 protected:                                                                       \
  using Base = Excitation<A>;                                                     \
  using V = Vec<A>;                                                               \
  using Base::call, Base::channels, Base::dense, Base::dresult, Base::dz;         \
  using Base::gradient, Base::grouped, Base::result, Base::settings, Base::state; \
  using Base::weight, Base::work, Base::z

}  // namespace chanattn
