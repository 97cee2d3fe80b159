// Views of the caller's memory, and scratch memory of our own.
#pragma once

#include <memory>
#include <new>

#include "simd/memory.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace chanattn {

enum class Dtype { float16, bfloat16, float32, float64 };

inline Index size_of(Dtype dtype) {
  return dtype == Dtype::float64 ? 8 : dtype == Dtype::float32 ? 4 : 2;
}

// A pointer whose element type is known only at run time. It is fp64 exactly when A is.
template <class A>
struct DtypePointer {
  void* data = nullptr;
  Dtype dtype = Dtype::float32;

  DtypePointer() = default;
  DtypePointer(void* data, Dtype dtype) : data(data), dtype(dtype) {}
  DtypePointer(A* data) : DtypePointer(data, sizeof(A) == 8 ? Dtype::float64 : Dtype::float32) {}

  explicit operator bool() const { return data; }
  DtypePointer operator+(Index offset) const {
    return {(char*)data + offset * size_of(dtype), dtype};
  }

  template <class F>
  INLINE auto visit(F&& f) const {
    if constexpr (sizeof(A) == 4) {
      if (dtype == Dtype::bfloat16) return f((BFloat16*)data);
      if (dtype == Dtype::float16) return f((Half*)data);
    }
    return f((A*)data);
  }
  template <class Count>
  INLINE Vec<A> read(Index offset, Count count) const {
    return visit([&](auto* typed) LAMBDA { return load(typed + offset, count); });
  }
  template <class Count>
  INLINE void write(Index offset, Vec<A> value, Count count) const {
    visit([&](auto* typed) LAMBDA { store(typed + offset, value, count); });
  }
  A get(Index offset) const { return read(offset, 1)[0]; }
  void set(Index offset, A value) const { write(offset, splat(value), 1); }
};

// One row for each sample.
template <class A>
struct Rows {
  A* data;
  Index stride;

  A* operator[](Index row) const { return data + row * stride; }
  Rows from_row(Index row) const { return {(*this)[row], stride}; }
  Rows from_column(Index column) const { return {data + column, stride}; }
};

// Unwritten memory, aligned to a cache line.
template <class E>
class Scratch {
 public:
  explicit Scratch(Index size)
      : bytes_(size ? new char[size * sizeof(E) + kLine] : nullptr),
        data_((E*)(bytes_.get() + (-std::uintptr_t(bytes_.get()) & (kLine - 1)))) {}
  E* get() const { return data_; }

 private:
  static constexpr std::uintptr_t kLine = 64;
  std::unique_ptr<char[]> bytes_;
  E* data_;
};

// Page faults are most of the time that it takes to fill a large fresh tensor.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr std::uintptr_t kHugePage = 2 << 20;
  if (!data || bytes < Index(2 * kHugePage)) return;
  const std::uintptr_t begin = (std::uintptr_t(data) + kHugePage - 1) & -kHugePage;
  madvise((void*)begin, ((std::uintptr_t(data) + bytes) & -kHugePage) - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace chanattn
