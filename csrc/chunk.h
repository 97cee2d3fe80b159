// A few samples that one team takes through every stage while they are in cache.
#pragma once

#include "buffers.h"
#include "team.h"

namespace chanattn {

// A few neighbouring columns of one row, as many as fit in a register.
template <class Count>
struct RowCursor {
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
  int thread;         // The calling thread's rank among all teams.
  Index first, size;  // Samples of the batch. Rows count from the first of them.
  Rows<A> scratch;

  // The rank of the team's first thread, which tells the teams' scratch memory apart.
  int first_thread() const { return thread - team.rank; }

  // Calls f(cursor) across `width` columns of each row, and waits for the team.
  template <class F>
  INLINE void for_columns(Index width, F&& f) const {
    const Range vectors = team.share(ceil_div(width, kLanes<A>));
    const Index begin = vectors.begin * kLanes<A>, end = std::min(vectors.end * kLanes<A>, width);
    for (Index row = 0; row < size; ++row) {
      for_vectors<A>(begin, end, [&](Index column, auto count) LAMBDA {
        f(RowCursor<decltype(count)>{row, column, count});
      });
    }
    team.wait();
  }

  // From and to a contiguous matrix that has a row for each sample of the batch.
  void read(DtypePointer<A> source, Index width, Rows<A> target) const {
    for_columns(width, [&](auto at) LAMBDA {
      at.set(target, source.read((first + at.row) * width + at.column, at.count));
    });
  }
  void write(Rows<A> source, Index width, DtypePointer<A> target) const {
    for_columns(width, [&](auto at) LAMBDA {
      target.write((first + at.row) * width + at.column, at(source), at.count);
    });
  }
};

}  // namespace chanattn
