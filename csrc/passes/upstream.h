// The gradient that a backward's passes read: dy in the layout of x, taken back through a post_act.
#pragma once

#include "passes/chunk_traversal.h"
#include "passes/rearrange.h"

namespace chanattn {

// dsum = result ≤ 0 ? 0 : dy. It only selects, so 16-bit values are not converted.
template <class T>
void relu_backward(const T* result, const T* dy, Range range, T* dsum) {
  using E = std::conditional_t<sizeof(T) == 2, std::int16_t, T>;
  using Block = typename VectorOf<E, kVectorBytes / sizeof(E)>::type;
  const auto select = [=](Index offset, auto type) LAMBDA {
    decltype(type) y, gradient, zero{};
    std::memcpy(&y, result + offset, sizeof y);
    std::memcpy(&gradient, dy + offset, sizeof y);
    if constexpr (sizeof(T) == 2) {  // As integers, −0 to −∞ are the lowest values.
      constexpr E kMinusInfinity = E(std::is_same_v<T, Half> ? 0xfc00 : 0xff80);
      gradient = (y == 0) | (y <= kMinusInfinity) ? zero : gradient;
    } else {
      gradient = y <= 0 ? zero : gradient;
    }
    std::memcpy(dsum + offset, &gradient, sizeof y);
  };
  constexpr Index kStep = sizeof(Block) / sizeof(E);
  for (; range.size() >= kStep; range.begin += kStep) select(range.begin, Block{});
  for (; range.size() > 0; ++range.begin) select(range.begin, E{});
}

template <class T>
class Upstream {
  using A = Accumulator<T>;

 public:
  // A dy in another layout is rearranged chunk by chunk. Large samples, and those that must last
  // until a second sweep, go where dx will replace them.
  Upstream(const Call& call, const Arguments& arguments, const Schedule& schedule, bool must_last)
      : arguments_(arguments),
        schedule_(schedule),
        elements_(call.shape.elements()),
        rearranges_(arguments.dy && !is_laid_out_as(arguments.dy_strides, call.shape)),
        borrowed_((T*)(arguments.dsum ? arguments.dsum
                       : must_last || elements_ * sizeof(T) > (1 << 20)
                           ? arguments.gradients[Input::x]
                           : nullptr)),
        own_(rearranges_ && !borrowed_ ? schedule.samples_at_once() * elements_ : 0) {}

  // Once for each chunk, before it is read.
  void prepare(const ChunkTraversal<A>& traversal, const Chunk<A>& chunk) const {
    const Shape shape = traversal.shape;
    if (rearranges_) {
      traversal.for_parts(chunk, [&](Index row, Part part) {
        rearrange(given(chunk)[row], arguments_.dy_strides, shape, part, copy(chunk)[row]);
      });
    }
    if (!arguments_.dsum) return;
    traversal.for_parts(chunk, [&](Index row, Part part) {
      relu_backward((const T*)arguments_.result + (chunk.first + row) * elements_,
                    rearranges_ ? copy(chunk)[row] : given(chunk)[row], part.of(elements_),
                    copy(chunk)[row]);
    });
  }

  Reader<T> reader(const Chunk<A>& chunk) const {
    if (rearranges_ || arguments_.dsum) return {copy(chunk).data, elements_};
    return {arguments_.dy ? given(chunk).data : nullptr, arguments_.dy_strides.sample};
  }

 private:
  Rows<const T> given(const Chunk<A>& chunk) const {
    const Rows<const T> batch{(const T*)arguments_.dy, arguments_.dy_strides.sample};
    return batch.from_row(chunk.first);
  }
  Rows<T> copy(const Chunk<A>& chunk) const {
    return borrowed_ ? Rows<T>{borrowed_, elements_}.from_row(chunk.first)
                     : schedule_.team_rows(chunk, own_.get(), elements_);
  }

  const Arguments& arguments_;
  const Schedule& schedule_;
  Index elements_;
  bool rearranges_;
  T* borrowed_;
  Scratch<T> own_;
};

}  // namespace chanattn
