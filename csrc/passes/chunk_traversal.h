// Shares a pass over a chunk's feature maps among its team. Each method ends with a wait.
#pragma once

#include "chunk.h"
#include "passes/sample_traversal.h"
#include "schedule.h"

namespace chanattn {

// What a pass gives at one cursor: a term for each of N folds.
template <class A, int N = 1>
using Terms = std::array<Vec<A>, N>;

template <class A>
class ChunkTraversal {
 public:
  ChunkTraversal(const Shape& shape, const Schedule& schedule, Index most_folds = 2)
      : shape(shape),
        slot_(ceil_div(most_folds * shape.channels, 16) * 16),
        team_slots_(schedule.chunk_size + kPartsPerThread * schedule.team_size),
        spare_slots_(shape.channels_last ? levels(shape.positions()) : 0),
        totals_(schedule.teams() * team_slots_ * slot_),
        spare_(schedule.threads * spare_slots_ * slot_) {}

  // Calls f(row, part) for this thread's parts of the chunk's samples.
  template <class F>
  void for_parts(const Chunk<A>& chunk, F&& f) const {
    const Index parts = parts_of(chunk);
    chunk.team.split(chunk.size, parts, [&](Index row, Index part) { f(row, Part{part, parts}); });
    chunk.team.wait();
  }

  // Runs reduce_part(row, part, totals, spare), merges the parts, and calls finish(cursor, totals)
  // across the channels.
  template <class... Folds, class ReducePart, class Finish>
  void reduce_parts(const Chunk<A>& chunk, ReducePart&& reduce_part, Finish&& finish) const {
    using Sums = Totals<A, Folds...>;
    const Index slots = shape.channels_last ? parts_of(chunk) : 1;
    const Rows<A> totals{totals_.get() + chunk.first_thread() * team_slots_ * slot_, slots * slot_};
    for_parts(chunk, [&](Index row, Part part) {
      reduce_part(row, part, totals[row] + (slots > 1 ? part.index * slot_ : 0),
                  spare_.get() + chunk.thread * spare_slots_ * slot_);
    });
    chunk.for_columns(shape.channels, [&](auto at) LAMBDA {
      Sums sums;
      for (Index slot = 0; slot < slots; ++slot) {
        typename Sums::Terms terms;
        unroll<Sums::kCount>([&](auto k) LAMBDA {
          terms[k] = at(totals.from_column(slot * slot_ + k * shape.channels));
        });
        sums.add(terms);
      }
      finish(at, sums.values);
    });
  }

  // Folds each plane's terms. terms_of(row) is the function of a cursor that gives them.
  template <class... Folds, class TermsOf, class Finish>
  void reduce_planes(const Chunk<A>& chunk, TermsOf&& terms_of, Finish&& finish) const {
    reduce_parts<Folds...>(
        chunk,
        [&](Index row, Part part, A* totals, A* spare) {
          reduce<Totals<A, Folds...>>(shape, lines_of(shape, part), totals, spare, terms_of(row));
        },
        finish);
  }

  const Shape shape;

 private:
  static constexpr Index kPartsPerThread = 4;

  static Index levels(Index length) { return length > 1 ? 1 + levels(ceil_div(length, 2)) : 0; }
  static Index parts_of(const Chunk<A>& chunk) {
    return std::min<Index>(chunk.team.size,
                           ceil_div(kPartsPerThread * chunk.team.size, chunk.size));
  }

  Index slot_, team_slots_, spare_slots_;  // A slot holds each fold's total for each channel.
  Scratch<A> totals_, spare_;
};

// A `finish` that keeps a single fold's totals as they are.
template <class A>
auto totals_into(Rows<A> target) {
  return [=](auto at, Terms<A> totals) LAMBDA { at.set(target, totals[0]); };
}

}  // namespace chanattn
