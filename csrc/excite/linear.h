// A grouped linear layer and its gradients, shared by a team. Only `channel_shuffle` waits.
#pragma once

#include "chunk.h"
#include "excite/products.h"

namespace chanattn {

// Calls f(group, range) for this thread's share of `size` items in each group, in steps of `step`.
template <class F>
void split_groups(Team team, Index groups, Index size, Index step, F&& f) {
  const Index steps = ceil_div(size, step);
  const Range mine = team.share(groups * steps);
  for (Index group = mine.begin / steps; group * steps < mine.end; ++group) {
    const Index begin = std::max<Index>(mine.begin - group * steps, 0) * step;
    const Index end = std::min((mine.end - group * steps) * step, size);
    if (begin < end) f(group, Range{begin, end});
  }
}

// A weight of shape (groups, outputs, inputs).
template <class A>
struct Linear {
  DtypePointer<A> weight, gradient;
  Index groups, outputs, inputs;

  void apply(const Chunk<A>& chunk, Rows<A> source, Rows<A> target) const {
    split_groups(chunk.team, groups, outputs, kLanes<A>, [&](Index g, Range range) {
      dot_products<A>(source.from_column(g * inputs), chunk.size, matrix(weight, g), range, inputs,
                      target.from_column(g * outputs));
    });
  }

  // Layers with the same groups and inputs split the work alike, so they add up with no wait.
  void input_gradient(const Chunk<A>& chunk, Rows<A> doutput, Rows<A> dinput,
                      bool accumulate) const {
    split_groups(chunk.team, groups, inputs, kLanes<A>, [&](Index g, Range range) {
      combine_rows<A>({doutput.data + g * outputs, doutput.stride, 1}, {0, chunk.size},
                      matrix(weight, g), range, outputs, dinput.from_column(g * inputs),
                      accumulate);
    });
  }

  // Each element is summed over the samples in order by one thread, so the result is reproducible.
  void weight_gradient(const Chunk<A>& batch, Rows<A> doutput, Rows<A> input) const {
    if (!gradient) return;
    // A panel of the input stays in cache while the outputs go by.
    const Index panel = std::max<Index>(8192 / batch.size / 64, 1) * 64;
    split_groups(batch.team, groups, outputs, 4, [&](Index g, Range range) {
      for (Index j = 0; j < inputs; j += panel) {
        combine_rows<A>({doutput.data + g * outputs, 1, doutput.stride}, range,
                        input.from_column(g * inputs), {j, std::min(j + panel, inputs)}, batch.size,
                        matrix(gradient, g));
      }
    });
  }

  DtypeRows<A> matrix(DtypePointer<A> data, Index group) const {
    return {data + group * outputs * inputs, inputs};
  }
};

// target = the sum of the batch's rows, unless target is null. Few values result from many terms,
// so the rounding errors are carried along (Kahan).
template <class A>
void sum_rows(const Chunk<A>& batch, Rows<A> source, Index width, DtypePointer<A> target) {
  if (!target) return;
  split_groups(batch.team, 1, width, kLanes<A>, [&](Index, Range range) {
    for_vectors<A>(range.begin, range.end, [&](Index column, auto count) LAMBDA {
      Vec<A> total{}, excess{};
      for (Index row = 0; row < batch.size; ++row) {
        const Vec<A> term = load(source[row] + column, count) - excess, next = total + term;
        excess = next - next == 0 ? (next - total) - term : Vec<A>{};  // An infinity stays one.
        total = next;
      }
      target.write(column, total, count);
    });
  });
}

// Channel g·width + j goes to j·groups + g. Exchanging the two sizes gives the inverse.
template <class A>
void channel_shuffle(const Chunk<A>& chunk, Rows<A> source, Index groups, Index width,
                     Rows<A> target) {
  constexpr Index L = kLanes<A>;
  chunk.team.split(chunk.size, ceil_div(width, L), [&](Index row, Index vector) {
    const Index j = vector * L;
    const int columns = int(std::min(L, width - j));
    for (Index g = 0; g < groups; g += L) {
      const int rows = int(std::min(L, groups - g));
      Vec<A> square[L];
      unroll<L>([&](auto i) LAMBDA {
        square[i] = i < rows ? load(source[row] + (g + i) * width + j, columns) : Vec<A>{};
      });
      transpose(square);
      unroll<L>([&](auto i) LAMBDA {
        if (i < columns) store(target[row] + (j + i) * groups + g, square[i], rows);
      });
    }
  });
  chunk.team.wait();
}

}  // namespace chanattn
