// What Python and the machine share. ptx.py and machine.py mirror these layouts.
#pragma once

#include <cstdint>
#include <cstdio>

namespace ptxsim {

using u32 = uint32_t;
using u64 = uint64_t;

constexpr int kLanes = 32;
constexpr int kMostOperands = 17;
constexpr int kAccessWidths = 6;  // 1, 2, ... 32 bytes.

using Register = u64[kLanes];
using Handler = void (*)(u64** operands, u32 mask);

enum Kind {
  kCompute,
  kCollective,
  kLoadGlobal,
  kStoreGlobal,
  kLoadShared,
  kStoreShared,
  kLoadMatrix,
  kStoreMatrix,
  kAtomic,
  kBranch,
  kBarrier,
  kExit,
  kTrap
};

enum SpecialRegister { kThread, kLane, kBlockX, kBlockY, kBlockZ };

struct Instruction {
  int kind, handler, outputs, count;
  int element_bytes, is_signed, is_transposed;
  int issue, pipe, pipe_cycles, latency;
  int guard, is_negated, offset, target;
  int operands[kMostOperands];  // The outputs, then the inputs, then the address.

  int elements() const { return count - 1; }
  u64 address(u64** values, int lane) const { return values[count - 1][lane] + offset; }
};

// Memory that a launch may touch, and the bytes that it moved there, by width of access.
struct Span {
  u64 begin, end, loaded[kAccessWidths], stored[kAccessWidths];
};

struct Launch {
  Instruction* code;
  Handler* handlers;
  u64* first_values;  // Of each register.
  Span* spans;
  int64_t* blocks;  // The indices of those to run, or null for all.
  int64_t register_count, span_count, block_count, threads, shared_bytes, grid[3];
  int64_t checks_races, models_caches, resident_blocks, l2_bytes;

  double issue, pipes[4], l1_cycles, l2_traffic, dram_read, dram_written;
  double block_cycles, longest_block;
  int64_t failed_at;
};

struct Fault {
  char message[240];
};

template <class... Values>
[[noreturn]] void fail(const char* format, Values... values) {
  Fault fault;
  snprintf(fault.message, sizeof fault.message, format, values...);
  throw fault;
}

}  // namespace ptxsim
