// The two matrix products that every excitation is made of, on one thread.
#pragma once

#include "buffers.h"
#include "team.h"

namespace chanattn {

template <class A>
struct DtypeRows {
  DtypePointer<A> data;
  Index stride;

  DtypeRows(DtypePointer<A> data, Index stride) : data(data), stride(stride) {}
  DtypeRows(Rows<A> rows) : data(rows.data), stride(rows.stride) {}
};

template <int RowCount, class A, class T>
INLINE void dot_products_tile(Rows<A> source, const T* matrix, Index stride, int outputs,
                              Index length, Rows<A> target) {
  constexpr int L = kLanes<A>, kOutputs = L / RowCount;
  Vec<A> sums[L] = {};
  for_vectors<A>(0, length, [&](Index k, auto count) LAMBDA {
    Vec<A> inputs[RowCount];
    unroll<RowCount>([&](auto i) LAMBDA { inputs[i] = load(source[i] + k, count); });
    const T* row = matrix + k;
    unroll<kOutputs>([&](auto j) LAMBDA {
      const Vec<A> weights = load(row, count);
      unroll<RowCount>([&](auto i) LAMBDA { sums[i * kOutputs + j] += inputs[i] * weights; });
      row += j + 1 < outputs ? stride : 0;  // Past the last output, its row is read again.
    });
  });
  const Vec<A> results = sum_each(sums);
  unroll<RowCount>([&](auto i) LAMBDA {
    const Vec<A> mine =
        i ? permute(results, (lane_numbers<A>() + i * kOutputs) & (L - 1)) : results;
    store(target[i], mine, outputs);
  });
}

// target[i][j] = Σₖ source[i][k] · matrix[j][k], for i < rows, j in `outputs` and k < length.
template <class A>
void dot_products(Rows<A> source, Index rows, DtypeRows<A> matrix, Range outputs, Index length,
                  Rows<A> target) {
  matrix.data.visit([&](const auto* data) {
    const auto sweep = [&](auto row_count, Index first, Index last) LAMBDA {
      constexpr int kRows = decltype(row_count)::value, kOutputs = kLanes<A> / kRows;
      for (Index j = outputs.begin; j < outputs.end && first < last; j += kOutputs) {
        const int count = int(std::min<Index>(kOutputs, outputs.end - j));
        for (Index i = first; i < last; i += kRows) {
          dot_products_tile<kRows>(source.from_row(i), data + j * matrix.stride, matrix.stride,
                                   count, length, target.from_row(i).from_column(j));
        }
      }
    };
    sweep(std::integral_constant<int, 4>{}, 0, rows / 4 * 4);
    sweep(std::integral_constant<int, 1>{}, rows / 4 * 4, rows);
  });
}

// Factors with any strides, zero and negative ones included.
template <class A>
struct Factors {
  const A* data;
  Index row_stride, term_stride;
};

template <int RowCount, int Vectors, class A, class T, class Count>
INLINE void combine_rows_tile(Factors<A> factors, const T* matrix, Index stride, Index terms,
                              DtypeRows<A> target, bool accumulate, Count count) {
  constexpr int L = kLanes<A>, kSums = RowCount * Vectors;
  constexpr Index kBlock = 128;  // Long sums go block by block, to keep their error small.
  const auto sum_block = [&](Index first, Vec<A>* sums) LAMBDA {
    for (Index k = first, last = std::min(first + kBlock, terms); k < last; ++k) {
      Vec<A> row[Vectors];
      unroll<Vectors>([&](auto v) LAMBDA { row[v] = load(matrix + k * stride + v * L, count); });
      unroll<RowCount>([&](auto i) LAMBDA {
        const A factor = factors.data[i * factors.row_stride + k * factors.term_stride];
        unroll<Vectors>([&](auto v) LAMBDA { sums[i * Vectors + v] += factor * row[v]; });
      });
    }
  };
  Vec<A> totals[kSums] = {};
  sum_block(0, totals);
  for (Index first = kBlock; first < terms; first += kBlock) {
    Vec<A> sums[kSums] = {};
    sum_block(first, sums);
    unroll<kSums>([&](auto s) LAMBDA { totals[s] += sums[s]; });
  }
  target.data.visit([&](auto* data) LAMBDA {
    unroll<kSums>([&](auto s) LAMBDA {
      auto* place = data + s / Vectors * target.stride + s % Vectors * L;
      store(place, accumulate ? totals[s] + load(place, count) : totals[s], count);
    });
  });
}

// target[i][j] (+)= Σₖ factors[i][k] · matrix[k][j], for i in `rows`, j in `columns`, k < terms.
template <class A>
void combine_rows(Factors<A> factors, Range rows, DtypeRows<A> matrix, Range columns, Index terms,
                  DtypeRows<A> target, bool accumulate = false) {
  constexpr int L = kLanes<A>, kWidest = kVectorBytes == 64 ? 4 : 2;  // What the registers hold.
  matrix.data.visit([&](const auto* data) {
    const auto row_block = [&](auto row_count, Index i) LAMBDA {
      const auto tile = [&](auto vectors, Index j, auto count) LAMBDA {
        combine_rows_tile<decltype(row_count)::value, decltype(vectors)::value, A>(
            {factors.data + i * factors.row_stride, factors.row_stride, factors.term_stride},
            data + j, matrix.stride, terms, {target.data + (i * target.stride + j), target.stride},
            accumulate, count);
      };
      Index j = columns.begin;
      for (; j + kWidest * L <= columns.end; j += kWidest * L) {
        tile(std::integral_constant<int, kWidest>{}, j, Whole{});
      }
      if (kWidest > 2 && j + 2 * L <= columns.end) {
        tile(std::integral_constant<int, 2>{}, j, Whole{});
        j += 2 * L;
      }
      for (; j < columns.end; j += L) {
        tile(std::integral_constant<int, 1>{}, j, int(std::min<Index>(L, columns.end - j)));
      }
    };
    Index i = rows.begin;
    for (; i + 4 <= rows.end; i += 4) row_block(std::integral_constant<int, 4>{}, i);
    for (; i < rows.end; ++i) row_block(std::integral_constant<int, 1>{}, i);
  });
}

}  // namespace chanattn
