// A few samples that one team takes through every stage while they are in cache.
#pragma once

#include "buffers.h"
#include "team.h"

namespace chanattn {

template <class Count>
struct Cell {
  Index row, column;
  Count count;

  template <class A>
  INLINE Vec<std::remove_const_t<A>> operator()(Rows<A> rows) const {
    return load(rows[row] + column, count);
  }
  template <class A>
  INLINE void set(Rows<A> rows, Vec<A> value) const {
    store(rows[row] + column, value, count);
  }
};

template <class A>
struct Chunk {
  Team team;
  Index first, size;  // Samples of the batch. Rows count from the first of them.
  Rows<A> state;      // What the forward keeps.
  Rows<A> work;       // The backward's vectors, which the weights' gradients read at the end.

  // Calls f(cell) for each vector of `width` columns, and waits for the team.
  template <class F>
  INLINE void for_cells(Index width, F&& f) const {
    const Range vectors = team.share(ceil_div(width, kLanes<A>));
    const Index begin = vectors.begin * kLanes<A>, end = std::min(vectors.end * kLanes<A>, width);
    for (Index row = 0; row < size; ++row) {
      for_vectors<A>(begin, end, [&](Index column, auto count) LAMBDA {
        f(Cell<decltype(count)>{row, column, count});
      });
    }
    team.wait();
  }

  // From and to a contiguous matrix that has a row for each sample of the batch.
  void read(Any<A> source, Index width, Rows<A> target) const {
    for_cells(width, [&](auto at) LAMBDA {
      at.set(target, source.read((first + at.row) * width + at.column, at.count));
    });
  }
  void write(Rows<A> source, Index width, Any<A> target) const {
    for_cells(width, [&](auto at) LAMBDA {
      target.write((first + at.row) * width + at.column, at(source), at.count);
    });
  }
};

}  // namespace chanattn
