// A simple model of L1 and L2: how long an access takes, and what reaches DRAM.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "launch.h"

namespace ptxsim {

constexpr int kSectorBytes = 32;

// A sector stays until as many other bytes have come in as L2 holds. It outlives a launch.
class L2 {
 public:
  void start_launch() { ++launch_number; }
  void flush() { clock += u64(1) << 32; }

  // Blocks run one by one here and side by side on a GPU, where a block's own data ages that much
  // faster.
  float touch(Launch& launch, u64 sector, u32 block, bool writes) {
    Entry& entry = entries[sector % kEntries];
    const bool is_recent = entry.launch_number == launch_number;
    const u64 pace = is_recent && entry.block == block ? launch.resident_blocks : 1;
    const bool hits = entry.sector == sector && (clock - entry.clock) * pace < u64(launch.l2_bytes);
    const bool was_dirty = hits && entry.is_dirty;
    launch.l2_traffic += kSectorBytes;
    if (writes && !was_dirty) launch.dram_written += kSectorBytes;
    if (!writes && !hits) launch.dram_read += kSectorBytes;
    if (entry.sector != sector || !is_recent) clock += kSectorBytes;
    entry = {sector, clock, launch_number, block, writes || was_dirty};
    return hits || writes ? kLatency : kDramLatency;
  }

 private:
  static constexpr float kLatency = 250, kDramLatency = 600;
  static constexpr u64 kEntries = 1 << 24;

  struct Entry {
    u64 sector, clock;
    u32 launch_number, block : 31, is_dirty : 1;
  };

  Entry* entries = static_cast<Entry*>(calloc(kEntries, sizeof(Entry)));
  u64 clock = 1;
  u32 launch_number = 0;
};

// It holds what the running block has loaded. Stores go past it.
class L1 {
 public:
  L1(Launch& launch, L2& l2) : launch(launch), l2(l2) { l2.start_launch(); }

  // The cycles until a warp's access to these sectors, begun at `start`, is complete.
  float access(u64* sectors, int count, u32 block, bool writes, float start) {
    std::sort(sectors, sectors + count);
    count = std::unique(sectors, sectors + count) - sectors;
    float latency = 0, lines = 0;
    for (int i = 0; i < count; ++i) {
      lines += !i || sectors[i] / kSectorsPerLine != sectors[i - 1] / kSectorsPerLine;
      latency = std::max(latency, writes ? l2.touch(launch, sectors[i], block, true)
                                         : load(sectors[i], block, start));
    }
    launch.l1_cycles += std::max(1.f, lines);
    return latency + lines;
  }

 private:
  static constexpr float kLatency = 33;
  static constexpr int kEntries = 1024, kSectorsPerLine = 4;

  struct Entry {
    u64 sector;
    u32 block;
    float ready;
  };

  Launch& launch;
  L2& l2;
  Entry entries[kEntries] = {};

  float load(u64 sector, u32 block, float start) {
    Entry& entry = entries[sector % kEntries];
    if (entry.sector != sector || entry.block != block)
      entry = {sector, block, start + l2.touch(launch, sector, block, false)};
    return std::max(kLatency, entry.ready - start);
  }
};

}  // namespace ptxsim
