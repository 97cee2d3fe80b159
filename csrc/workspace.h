// Where the vectors of a run live: in a region of the saved tensor, or in scratch memory.
#pragma once

#include <stdexcept>

#include "call.h"
#include "chunk.h"

namespace chanattn {

// A vector for each sample: a contiguous matrix over the batch, or else columns of scratch.
template <class A>
struct SampleVectors {
  A* matrix = nullptr;
  Index width = 0, scratch_column = 0;

  Rows<A> operator()(const Chunk<A>& chunk) const {
    return matrix ? Rows<A>{matrix, width}.from_row(chunk.first)
                  : chunk.scratch.from_column(scratch_column);
  }
};

// Each stage asks for its vectors as it is built. The pipeline then allocates the scratch.
template <class A>
class Workspace {
 public:
  Workspace(const Call& call, const Arguments& arguments) : call_(call), arguments_(arguments) {}

  // Written by the forward and read by the backward. Scratch, in a forward that saves nothing.
  SampleVectors<A> saved(Saved name, Index width) {
    A* matrix = region(name, call_.samples * width);
    return matrix ? SampleVectors<A>{matrix, width} : scratch(width);
  }

  // Null in a forward that saves nothing.
  A* region(Saved name, Index size) const {
    if (!arguments_.saved && !arguments_.is_backward) return nullptr;
    if (!arguments_.saved || call_.regions[name].size != size) {
      throw std::logic_error("the C++ kernels need a saved value that stages.py does not list");
    }
    return (A*)arguments_.saved + call_.regions[name].start;
  }

  // The input itself where it has the accumulation dtype, and else room for a converted copy.
  SampleVectors<A> input(Input name, Index width) {
    const bool is_readable = size_of(call_.input_dtypes[name]) == sizeof(A);
    return is_readable ? SampleVectors<A>{(A*)arguments_.inputs[name], width} : scratch(width);
  }

  SampleVectors<A> scratch(Index width) {
    return {nullptr, width, std::exchange(columns_, columns_ + width)};
  }
  SampleVectors<A> forward_only(Index width) { return scratch(arguments_.is_backward ? 0 : width); }
  SampleVectors<A> backward_only(Index width) {
    return scratch(arguments_.is_backward ? width : 0);
  }

  // Whole cache lines, so that no two teams write to one.
  Index scratch_width() const { return ceil_div(columns_, 16) * 16; }

 private:
  const Call& call_;
  const Arguments& arguments_;
  Index columns_ = 0;
};

}  // namespace chanattn
