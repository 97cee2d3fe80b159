// Who works on what. With enough samples each thread takes its own, and never waits for another.
// Otherwise all threads share every stage.
#pragma once

#include "call.h"
#include "team.h"

namespace chanattn {

struct Schedule {
  int threads, team_size;
  Index chunk_size;

  // `sample_bytes` have to stay in cache between the two visits; `cost` is the excitation's.
  Schedule(const Call& call, int most_threads, Index sample_bytes, Index cost) {
    constexpr Index kCacheBytes = 256 << 10, kLargestChunk = 16;
    const Index batch = call.samples;
    threads = useful_threads(most_threads, batch * (call.shape.elements() + cost / 2));
    team_size = batch % threads == 0 || batch >= 4 * threads ? 1 : threads;
    chunk_size = std::clamp<Index>(kCacheBytes / (sample_bytes + 1), 1, kLargestChunk);
    // Four samples share one read of the weights, which counts for more when those are large.
    if (chunk_size >= 4 || 8 * cost > sample_bytes)
      chunk_size = std::max<Index>(chunk_size / 4, 1) * 4;
    chunk_size = std::min(chunk_size * team_size, ceil_div(batch * team_size, threads));
  }
  Index teams() const { return threads / team_size; }
  Index samples_at_once() const { return teams() * chunk_size; }
};

}  // namespace chanattn
