// One warp: its registers, where its lanes are in the code, and its clock.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "launch.h"

namespace ptxsim {

// Lanes that are at the same instruction.
struct Group {
  int next;
  u32 mask;
};

// A data-flow estimate: within a basic block, the assembler starts each load as early as it can.
struct Clock {
  static constexpr float kBranchLatency = 12;

  float earliest = 0, latest = 0, issued = 0, last_store = 0;

  float end_basic_block() {
    earliest = std::max(earliest + issued, latest + issued / 2) + kBranchLatency;
    issued = 0;
    return earliest;
  }
};

struct Warp {
  std::unique_ptr<Register[]> registers;
  std::vector<float> ready;  // When each register's value is there.
  std::vector<Group> groups;
  Clock clock;
  u32 syncs = 0;

  Warp(const Launch& launch, int index)
      : registers(new Register[launch.register_count]), ready(launch.register_count) {
    for (int i = 0; i < launch.register_count; ++i) fill(i, launch.first_values[i]);
    for (int lane = 0; lane < kLanes; ++lane) {
      registers[kThread][lane] = kLanes * index + lane;
      registers[kLane][lane] = lane;
    }
  }

  void fill(int index, u64 value) { std::fill_n(registers[index], kLanes, value); }

  void start_block(int x, int y, int z) {
    fill(kBlockX, x);
    fill(kBlockY, y);
    fill(kBlockZ, z);
    std::fill(ready.begin(), ready.end(), 0);
    groups = {{0, ~0u}};
    clock = {};
    syncs = 0;
  }

  u32 lanes_where(int predicate) const {
    u32 mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= u32(registers[predicate][lane] != 0) << lane;
    return mask;
  }

  // Lanes that took different branches run lowest address first, and meet at a collective.
  Group& next_group(const Instruction* code) {
    if (groups.size() == 1) return groups[0];
    std::sort(groups.begin(), groups.end(), [](Group a, Group b) { return a.next < b.next; });
    for (size_t i = groups.size() - 1; i > 0; --i)
      if (groups[i].next == groups[i - 1].next) {
        groups[i - 1].mask |= groups[i].mask;
        groups.erase(groups.begin() + i);
      }
    for (Group& group : groups) {
      const int kind = code[group.next].kind;
      const bool needs_all =
          kind == kCollective || kind == kBarrier || kind == kLoadMatrix || kind == kStoreMatrix;
      if (groups.size() == 1 || !needs_all) return group;
    }
    fail("%s", "the lanes of a warp wait at different collectives");
  }

  void branch(Group& group, u32 taken, int target) {
    if (taken == group.mask) {
      group.next = target;
    } else if (taken) {
      group.mask &= ~taken;
      groups.push_back({target, taken});
    }
  }

  void retire(Group& group, u32 leaving) {
    if (!(group.mask &= ~leaving)) groups.erase(groups.begin() + (&group - groups.data()));
  }
};

}  // namespace ptxsim
