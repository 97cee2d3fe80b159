// Finds accesses that no barrier orders, whichever of them ran first here.
#pragma once

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "launch.h"

namespace ptxsim {

// Who made an access, and after how many synchronisations.
struct Stamp {
  static constexpr uint16_t kSeveral = 0xffff;

  u32 block = 0;  // From 1; 0 is nobody.
  u32 barriers = 0, warp_syncs = 0;
  uint16_t thread = 0;
  bool is_replica = false;

  int warp() const { return thread / kLanes; }

  Stamp of_lane(int lane) const { return {block, barriers, warp_syncs, uint16_t(thread + lane)}; }

  bool follows(const Stamp& before) const {
    if (!before.block) return true;
    if (before.block != block) return false;
    if (before.barriers != barriers || before.thread == thread) return true;
    return before.warp() == warp() && before.warp_syncs != warp_syncs;
  }
};

class RaceChecker {
 public:
  explicit RaceChecker(bool is_shared) : is_shared(is_shared) {}

  void forget() {
    for (auto& [_, page] : pages) page.cells.clear();
  }

  void read(u64 address, int bytes, Stamp now) {
    Page& page = page_for(address, bytes);
    for (int at = 0; at < bytes; at += page.cell_bytes()) read(page.cell(address + at), now);
  }

  void write(u64 address, int bytes, int element_bytes, const char* old, const char* fresh,
             Stamp now) {
    Page& page = page_for(address, bytes);
    const int step = page.cell_bytes(), compared = std::max(step, element_bytes);
    for (int at = 0; at < bytes; at += step) {
      const int first = at & -compared;
      write(page.cell(address + at), now,
            [&] { return memcmp(old + first, fresh + first, compared); });
    }
  }

 private:
  static constexpr int kPageBytes = 1024;

  struct Cell {
    Stamp write, read;
  };

  // A page exists once it is touched, and its cells are as wide as its narrowest access so far.
  struct Page {
    std::vector<Cell> cells;
    int shift;

    int cell_bytes() const { return 1 << shift; }
    Cell& cell(u64 address) { return cells[address % kPageBytes >> shift]; }
  };

  const bool is_shared;
  std::unordered_map<u64, Page> pages;
  Page* latest = nullptr;
  u64 latest_number = 0;

  // Accesses are aligned, so each lies within one page.
  Page& page_for(u64 address, int bytes) {
    const u64 number = address / kPageBytes;
    if (!latest || number != latest_number) latest = &pages[latest_number = number];
    Page& page = *latest;
    const int shift = __builtin_ctz(bytes);
    if (page.cells.empty()) {
      page.cells.resize(kPageBytes >> (page.shift = shift));
    } else if (shift < page.shift) {
      std::vector<Cell> finer(kPageBytes >> shift);
      for (size_t i = 0; i < finer.size(); ++i) finer[i] = page.cell(i << shift);
      page = {std::move(finer), shift};
    }
    return page;
  }

  void read(Cell& cell, Stamp now) const {
    const bool is_from_replicas = cell.write.is_replica && cell.write.block == now.block;
    if (!now.follows(cell.write) && !is_from_replicas) report(now, "reads", cell.write, "wrote");
    if (now.follows(cell.read) || (cell.read.block == now.block && cell.read.warp() == now.warp()))
      cell.read = now;
    else
      cell.read.thread = Stamp::kSeveral;
  }

  // Storing the value that is already there is harmless, and Triton does it from replicated
  // threads. Replicas in one warp may differ in their last bit; in shared memory, which only the
  // compiler addresses, one of them wins.
  template <class Changes>
  void write(Cell& cell, Stamp now, Changes changes) const {
    const bool follows_write = now.follows(cell.write), in_warp = cell.write.warp() == now.warp();
    const bool is_replica = !follows_write && cell.write.block == now.block;
    if (!follows_write && !(is_replica && in_warp && is_shared) && changes())
      report(now, "overwrites", cell.write, "wrote");
    if (!now.follows(cell.read) && changes()) report(now, "overwrites", cell.read, "read");
    cell.write = now;
    cell.write.is_replica = is_replica;
    if (is_replica && !in_warp) cell.write.thread = Stamp::kSeveral;
  }

  [[noreturn]] void report(Stamp now, const char* does, Stamp other, const char* did) const {
    fail("race in %s memory: thread %d of block %u %s what %s %s, with no barrier between",
         is_shared ? "shared" : "global", now.thread, now.block - 1, does,
         other.block == now.block ? "another of its threads" : "another block", did);
  }
};

}  // namespace ptxsim
