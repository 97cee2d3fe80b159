// A warp's accesses to global and shared memory. Each is checked, and returns its latency.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "caches.h"
#include "launch.h"
#include "races.h"

namespace ptxsim {

// The common sizes are spelled out, so that they need no call.
inline void copy_element(void* to, const void* from, int bytes) {
  switch (bytes) {
    case 4: memcpy(to, from, 4); break;
    case 2: memcpy(to, from, 2); break;
    default: memcpy(to, from, bytes);
  }
}

// Moves one lane's values between its registers and `memory`, which it knows as `address`.
inline void transfer(const Instruction& op, u64** operands, int lane, u64 address, char* memory,
                     RaceChecker* races, Stamp warp) {
  const int size = op.element_bytes, bytes = size * op.elements();
  if (op.outputs) {
    if (races) races->read(address, bytes, warp.of_lane(lane));
    for (int i = 0, spare = 64 - 8 * size; i < op.elements(); ++i) {
      u64 value = 0;
      copy_element(&value, memory + i * size, size);
      operands[i][lane] = op.is_signed ? u64(int64_t(value << spare) >> spare) : value;
    }
    return;
  }
  char fresh[kMostOperands * sizeof(u64)];
  for (int i = 0; i < op.elements(); ++i) copy_element(fresh + i * size, &operands[i][lane], size);
  if (races) races->write(address, bytes, size, memory, fresh, warp.of_lane(lane));
  copy_element(memory, fresh, bytes);
}

class GlobalMemory {
 public:
  GlobalMemory(Launch& launch, L2& l2) : launch(launch), l1(launch, l2) {}

  float access(const Instruction& op, u64** operands, u32 mask, Stamp warp, float start) {
    const int bytes = op.element_bytes * (op.kind == kAtomic ? 1 : op.elements());
    const bool writes = op.kind != kLoadGlobal;
    u64 sectors[kLanes];
    int count = 0;
    for (; mask; mask &= mask - 1) {
      const int lane = __builtin_ctz(mask);
      const u64 address = op.address(operands, lane), sector = address / kSectorBytes;
      Span& span = span_of(address, bytes);
      (writes ? span.stored : span.loaded)[__builtin_ctz(bytes)] += bytes;
      char* memory = reinterpret_cast<char*>(address);
      if (op.kind == kAtomic)
        apply_atomic(op, operands, lane, memory);
      else
        transfer(op, operands, lane, address, memory, launch.checks_races ? &races : nullptr, warp);
      if (!count || sectors[count - 1] != sector) sectors[count++] = sector;
    }
    return launch.models_caches ? l1.access(sectors, count, warp.block, writes, start) : 0;
  }

 private:
  Launch& launch;
  L1 l1;
  RaceChecker races{false};
  int latest_span = 0;

  Span& span_of(u64 address, int bytes) {
    if (address & (bytes - 1)) fail("misaligned address: %d bytes at %#lx", bytes, address);
    for (int tries = 0; tries < launch.span_count; ++tries) {
      Span& span = launch.spans[latest_span];
      if (span.begin <= address && address < span.end && address + bytes <= span.end) return span;
      latest_span = (latest_span + 1) % launch.span_count;
    }
    fail("%d bytes at %#lx lie outside every tensor of the launch", bytes, address);
  }

  void apply_atomic(const Instruction& op, u64** operands, int lane, char* memory) {
    Register result, old = {}, given = {operands[1][lane]};
    u64* arguments[] = {result, old, given};
    copy_element(old, memory, op.element_bytes);
    launch.handlers[op.handler](arguments, 1);
    copy_element(memory, result, op.element_bytes);
    operands[0][lane] = old[0];
  }
};

class SharedMemory {
 public:
  explicit SharedMemory(Launch& launch) : launch(launch), contents(launch.shared_bytes) {}

  void start_block() {
    std::fill(contents.begin(), contents.end(), 0xff);  // NaN in every float type.
    races.forget();
  }

  float access(const Instruction& op, u64** operands, u32 mask, Stamp warp) {
    const int bytes = op.element_bytes * op.elements();
    u32 addresses[kLanes];
    int count = 0;
    for (; mask; mask &= mask - 1) {
      const int lane = __builtin_ctz(mask);
      const u32 address = addresses[count++] = op.address(operands, lane);
      transfer(op, operands, lane, address, at(address, bytes), checker(), warp);
    }
    const int turns = launch.models_caches ? bank_turns(addresses, count, std::max(bytes, 4)) : 1;
    launch.l1_cycles += turns;
    return kLatency + 2 * turns;
  }

  // Lanes 8m to 8m + 7 give the rows of matrix m, and each lane holds two of its 16-bit elements.
  float access_matrices(const Instruction& op, u64** operands, Stamp warp) {
    u32 rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) rows[lane] = op.address(operands, lane);
    for (int matrix = 0; matrix < op.elements(); ++matrix)
      for (int lane = 0; lane < kLanes; ++lane)
        for (int half = 0; half < 2; ++half) {
          int row = lane / 4, column = lane % 4 * 2 + half;
          if (op.is_transposed) std::swap(row, column);
          const u32 address = rows[8 * matrix + row] + 2 * column;
          char* held = reinterpret_cast<char*>(&operands[matrix][lane]) + 2 * half;
          char* memory = at(address, 2);
          if (op.outputs) {
            if (checker()) races.read(address, 2, warp.of_lane(lane));
            memcpy(held, memory, 2);
          } else {
            if (checker()) races.write(address, 2, 2, memory, held, warp.of_lane(lane));
            memcpy(memory, held, 2);
          }
        }
    launch.l1_cycles += op.elements();
    return kLatency + 2 * op.count;
  }

 private:
  static constexpr float kLatency = 25;
  static constexpr int kBytesPerTurn = 128;

  Launch& launch;
  std::vector<char> contents;
  RaceChecker races{true};

  RaceChecker* checker() { return launch.checks_races ? &races : nullptr; }

  char* at(u32 address, int bytes) {
    if (address & (bytes - 1) || u64(address) + bytes > contents.size())
      fail("bad shared address: %d bytes at %u", bytes, address);
    return &contents[address];
  }

  // Different words in one bank take turns.
  static int bank_turns(const u32* addresses, int count, int word_bytes) {
    u32 words[kLanes];
    int distinct = 0, turns = 1, in_bank[kLanes] = {};
    for (int i = 0; i < count; ++i) {
      const u32 word = addresses[i] / word_bytes;
      if (std::find(words, words + distinct, word) != words + distinct) continue;
      words[distinct++] = word;
      turns = std::max(turns, ++in_bank[word % (kBytesPerTurn / word_bytes)]);
    }
    return turns;
  }
};

}  // namespace ptxsim
