// What the pipeline asks of an excitation.
#pragma once

#include "excite/linear.h"
#include "excite/nonlinearity.h"
#include "workspace.h"

namespace chanattn {

// On its own this is no excitation: the result is z. A subclass takes its vectors from the
// workspace. Every virtual method but `weight_gradients` leaves the team in step.
template <class A>
class Excitation {
 public:
  Excitation(const Call& call, const Arguments& arguments, Workspace<A>& workspace)
      : call(call), arguments(arguments), workspace(workspace), channels(call.shape.channels) {
    const bool has_two_rows = call.pool == Pool::avg_max || call.pool == Pool::moments;
    const Index z_width = channels * (has_two_rows ? 2 : 1);
    const bool is_lone_pool = call.excite == Excite::none && !call.scale;
    z = call.pool == Pool::none ? workspace.input(z_name(), z_width)
        : is_lone_pool          ? workspace.forward_only(z_width)
                                : workspace.saved(Saved::z, z_width);
    dz = workspace.backward_only(z_width);
    if (call.excite == Excite::none) {
      result = z;
      dresult = dz;
      return;
    }
    const Index width =
        call.excite == Excite::grouped ? call.groups * call.group_outputs : channels;
    result = call.scale ? workspace.saved(Saved::gate, width) : workspace.forward_only(width);
    dresult = workspace.backward_only(width);
  }
  virtual ~Excitation() = default;

  // Once for each run, before any chunk.
  virtual void prepare(Team) {}
  // From z to the result.
  virtual void forward(const Chunk<A>&) const {}
  // From dresult, which may be overwritten, to what the weights' gradients need, and perhaps dz.
  virtual void backward(const Chunk<A>&, bool /*needs_dz*/) const {}
  virtual void weight_gradients(const Chunk<A>& /*batch*/) {}
  // The multiplications for one sample.
  virtual Index cost() const { return 0; }

  // Where there is no pool, z is an input. With no excitation either, that input is the gate.
  Input z_name() const { return call.excite == Excite::none ? Input::gate : Input::z; }
  void read_z(const Chunk<A>& chunk) const {
    if (!z.matrix) chunk.read(input(z_name()), channels, z(chunk));
  }

  DtypePointer<A> input(Input name) const { return input_of<A>(call, arguments, name); }
  DtypePointer<A> gradient(Input name) const { return gradient_of<A>(call, arguments, name); }

  bool needs_weight_gradients() const {
    auto gradients = arguments.gradients;
    for (Input other : {Input::x, z_name(), Input::norm_weight, Input::norm_bias}) {
      gradients[other] = nullptr;
    }
    return gradients.values != decltype(gradients.values){};
  }

  SampleVectors<A> z, dz, result, dresult;

 protected:
  Linear<A> dense(Input name, Index outputs, Index inputs) const {
    return {input(name), gradient(name), 1, outputs, inputs};
  }
  Linear<A> grouped(Input name, Index outputs) const {
    return {input(name), gradient(name), call.groups, outputs / call.groups,
            channels / call.groups};
  }

  // Turns the logits in `result` into the gate, and saves its derivative if a backward can follow.
  // `bias` may be null.
  void apply_gate(const Chunk<A>& chunk, SampleVectors<A> derivative, DtypePointer<A> bias) const {
    const Rows<A> gate = result(chunk), derivatives = derivative(chunk);
    const Nonlinearity kind = call.gate;
    const bool saves = arguments.saved;
    chunk.for_columns(channels, [=](auto at) LAMBDA {
      const Vec<A> logit = bias ? at(gate) + bias.read(at.column, at.count) : at(gate);
      const auto finish = [&](auto function) LAMBDA {
        at.set(gate, function.value);
        if (saves) at.set(derivatives, function.derivative());
      };
      kind == Nonlinearity::sigmoid ? finish(Sigmoid(logit)) : finish(HardSigmoid(logit));
    });
  }

  const Call& call;
  const Arguments& arguments;
  Workspace<A>& workspace;
  const Index channels;
};

// Names from a base class that is a template have to be brought in one by one.
#define USING_EXCITATION(A)                                                         \
 protected:                                                                         \
  using Base = Excitation<A>;                                                       \
  using V = Vec<A>;                                                                 \
  using Base::apply_gate, Base::arguments, Base::call, Base::channels, Base::dense; \
  using Base::dresult, Base::dz, Base::gradient, Base::grouped, Base::input;        \
  using Base::result, Base::workspace, Base::z

}  // namespace chanattn
