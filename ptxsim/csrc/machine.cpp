// Runs one launch of a decoded PTX kernel on host memory: block after block, warp after warp.
#include <algorithm>
#include <vector>

#include "launch.h"
#include "memory.h"
#include "warp.h"

namespace ptxsim {
namespace {

L2 l2;

class Machine {
 public:
  explicit Machine(Launch& launch) : launch(launch), global(launch, l2), shared(launch) {
    for (int index = 0; index < launch.threads / kLanes; ++index) warps.emplace_back(launch, index);
  }

  void run() {
    for (int64_t i = 0; i < launch.block_count; ++i)
      run_block(launch.blocks ? launch.blocks[i] : i);
  }

 private:
  Launch& launch;
  GlobalMemory global;
  SharedMemory shared;
  std::vector<Warp> warps;
  u32 block = 0, barriers = 0;

  void run_block(int64_t index) {
    block = index + 1;
    shared.start_block();
    const int64_t row = index / launch.grid[0];
    for (Warp& warp : warps)
      warp.start_block(index % launch.grid[0], row % launch.grid[1], row / launch.grid[1]);
    float time = 0;
    for (bool is_live = true; is_live; ++barriers) {
      is_live = false;
      for (Warp& warp : warps) {
        if (warp.groups.empty()) continue;
        run_to_barrier(warp);
        time = std::max(time, warp.clock.end_basic_block());
        is_live |= !warp.groups.empty();
      }
      for (Warp& warp : warps) warp.clock.earliest = time;
    }
    launch.block_cycles += time;
    launch.longest_block = std::max<double>(launch.longest_block, time);
  }

  Stamp stamp(const Warp& warp) const {
    return {block, barriers, warp.syncs, uint16_t(warp.registers[kThread][0])};
  }

  void run_to_barrier(Warp& warp) {
    Clock& clock = warp.clock;
    while (!warp.groups.empty()) {
      Group& group = warp.next_group(launch.code);
      launch.failed_at = group.next;
      const Instruction& op = launch.code[group.next++];
      u32 mask = group.mask;
      float start = clock.earliest, latency = op.latency;
      if (op.guard >= 0) {
        const u32 holds = warp.lanes_where(op.guard);
        mask &= op.is_negated ? ~holds : holds;
        start = std::max(start, warp.ready[op.guard]);
      }
      u64* operands[kMostOperands];
      for (int i = 0; i < op.count; ++i) operands[i] = warp.registers[op.operands[i]];
      for (int i = op.outputs; i < op.count; ++i)
        start = std::max(start, warp.ready[op.operands[i]]);
      launch.issue += op.issue;
      launch.pipes[op.pipe] += op.pipe_cycles;
      clock.issued += op.issue;

      switch (op.kind) {
        case kCollective:
          ++warp.syncs;
          launch.l1_cycles += 1;
          [[fallthrough]];
        case kCompute: launch.handlers[op.handler](operands, mask); break;
        case kLoadGlobal:
          start = std::max(start, clock.last_store);  // It may alias, so it stays below a store.
          latency = global.access(op, operands, mask, stamp(warp), start);
          break;
        case kStoreGlobal:
        case kAtomic:
          latency = global.access(op, operands, mask, stamp(warp), start);
          clock.last_store = std::max(clock.last_store, start);
          break;
        case kLoadShared:
        case kStoreShared: latency = shared.access(op, operands, mask, stamp(warp)); break;
        case kLoadMatrix:
        case kStoreMatrix:
          ++warp.syncs;
          latency = shared.access_matrices(op, operands, stamp(warp));
          ++warp.syncs;
          break;
        case kBranch:
          clock.latest = std::max(clock.latest, start);
          clock.end_basic_block();
          warp.branch(group, mask, op.target);
          continue;
        case kBarrier: return;
        case kTrap:
          if (mask) fail("a device-side assertion failed in block %u", block - 1);
          continue;
        case kExit: warp.retire(group, mask); continue;
      }
      clock.latest = std::max(clock.latest, start);
      for (int i = 0; i < op.outputs; ++i) warp.ready[op.operands[i]] = start + latency;
    }
  }
};

}  // namespace

// Returns null, or what went wrong. Neither function may be called from two threads at once.
extern "C" const char* run(Launch* launch) {
  static Fault latest;
  try {
    Machine(*launch).run();
    return nullptr;
  } catch (const Fault& fault) {
    latest = fault;
    return latest.message;
  }
}

extern "C" void flush_l2() { l2.flush(); }

}  // namespace ptxsim
