// Threads that share a piece of work. Code written for a team runs unchanged on a team of one.
#pragma once

#include <cfenv>

#include "simd/vector.h"

#if defined(_OPENMP)
#include <omp.h>
#endif

namespace chanattn {

struct Range {
  Index begin, end;
  Index size() const { return end - begin; }
};

// One of `count` nearly equal parts.
struct Part {
  Index index, count;
  Range of(Index size) const {
    return count == 1 ? Range{0, size} : Range{size * index / count, size * (index + 1) / count};
  }
};

struct Team {
  int rank = 0, size = 1;

  Range share(Index items) const { return Part{rank, size}.of(items); }

  void wait() const {
#if defined(_OPENMP)
    if (size > 1) {
#pragma omp barrier
    }
#endif
  }

  // Calls f(outer, inner) for this thread's share of a grid, and does not wait.
  template <class F>
  INLINE void split(Index outers, Index inners, F&& f) const {
    const Range mine = share(outers * inners);
    Index outer = mine.begin ? mine.begin / inners : 0, inner = mine.begin - outer * inners;
    for (Index item = mine.begin; item < mine.end; ++item) {
      f(outer, inner);
      if (++inner == inners) inner = 0, ++outer;
    }
  }
};

// As many of `threads` as have enough elements each to repay waking them.
inline int useful_threads(int threads, Index elements) {
  constexpr Index kElementsPerThread = 48 << 10;
  return int(std::clamp<Index>(elements / kElementsPerThread, 1, threads));
}

// Runs f(team) on at most `threads` threads. f must not throw.
//
// Each thread has its own floating-point mode, and torch.set_flush_denormal sets only the caller's.
// The workers borrow that mode, or they would disagree on which values are equal.
template <class F>
void run_team(int threads, F&& f) {
#if defined(_OPENMP)
  if (threads > 1) {
    std::fenv_t callers_mode;
    std::fegetenv(&callers_mode);
#pragma omp parallel num_threads(threads)
    {
      const Team team{omp_get_thread_num(), omp_get_num_threads()};
      std::fenv_t own_mode;
      if (team.rank) std::fegetenv(&own_mode), std::fesetenv(&callers_mode);
      f(team);
      if (team.rank) std::fesetenv(&own_mode);
    }
    return;
  }
#endif
  f(Team{});
}

}  // namespace chanattn
