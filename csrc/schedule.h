// Who works on what. With enough samples each thread takes its own, and never waits for another.
// Otherwise all threads share every stage.
#pragma once

#include "call.h"
#include "chunk.h"

namespace chanattn {

struct Schedule {
  int threads, team_size;
  Index batch, chunk_size;

  // `sample_bytes` have to stay in cache between the two visits; `cost` is the excitation's.
  Schedule(const Call& call, int most_threads, Index sample_bytes, Index cost)
      : batch(call.samples) {
    constexpr Index kCacheBytes = 256 << 10, kLargestChunk = 16;
    const Index visits = call.has_neighbours ? 3 : 1;  // In units of a plain block's work.
    threads = useful_threads(most_threads, batch * (visits * call.shape.elements() + cost / 2));
    team_size = batch % threads == 0 || batch >= 4 * threads ? 1 : threads;
    chunk_size = std::clamp<Index>(kCacheBytes / (sample_bytes + 1), 1, kLargestChunk);
    // Four samples share one read of the weights, which counts for more when those are large.
    if (chunk_size >= 4 || 8 * cost > sample_bytes)
      chunk_size = std::max<Index>(chunk_size / 4, 1) * 4;
    chunk_size = std::min(chunk_size * team_size, ceil_div(batch * team_size, threads));
  }
  Index teams() const { return threads / team_size; }
  Index samples_at_once() const { return teams() * chunk_size; }

  // Fewer threads may start than were asked for.
  Index teams_in(Team everyone) const { return team_size == 1 ? everyone.size : 1; }
  Range samples_of(Index team, Team everyone) const {
    return Part{team, teams_in(everyone)}.of(batch);
  }

  // Calls f(chunk) for each chunk of this thread's team. A sweep that follows another goes
  // backwards, and so starts with the samples that are still in cache.
  template <class A, class F>
  void sweep(Team everyone, bool backwards, F&& f) const {
    const bool alone = team_size == 1;
    const Range mine = samples_of(alone ? everyone.rank : 0, everyone);
    for (Index i = 0, chunks = ceil_div(mine.size(), chunk_size); i < chunks; ++i) {
      const Index first = mine.begin + (backwards ? chunks - 1 - i : i) * chunk_size;
      const Index size = std::min(chunk_size, mine.end - first);
      Chunk<A> chunk{alone ? Team{} : everyone, everyone.rank, first, size, {}};
      f(chunk);
    }
  }

  // The team's own rows in scratch memory that holds one chunk for each team.
  template <class A, class E>
  Rows<E> team_rows(const Chunk<A>& chunk, E* scratch, Index width) const {
    return {scratch + chunk.first_thread() * chunk_size * width, width};
  }
};

}  // namespace chanattn
