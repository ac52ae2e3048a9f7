// Checked access to global memory: bounds, initialisation, and races within and between cores.
#pragma once

#include "ordering.h"

namespace npu_model {

constexpr uint64_t kCacheLine = 64;

struct GlobalSpan {
  Region& region;
  uint64_t offset, bytes;
  uint8_t* Data() const { return region.data + offset; }
  bool Initialised(uint64_t i) const {
    return region.role <= Role::InOut || (!region.writer.empty() && region.writer[offset + i]);
  }
  // Lines count from the region's start, which is aligned on the chip though perhaps not here.
  uint8_t* Line() const { return region.data + offset / kCacheLine * kCacheLine; }
  // A bit for each byte of `line` that the span covers. It must cover some.
  uint64_t BytesIn(const uint8_t* line) const {
    int64_t first = std::max<int64_t>(Data() - line, 0),
            end = std::min<int64_t>(Data() + bytes - line, kCacheLine);
    return ~uint64_t{0} >> (kCacheLine - (end - first)) << first;
  }
};

// The region is found from the tensor's base, so an overrun into a neighbour is still caught.
inline GlobalSpan Locate(Call call, Global global, uint64_t bytes, bool writes) {
  Require(call, global.base, "the global tensor has no memory; call SetGlobalBuffer");
  if (global.bytes != Global::kUnsized &&
      (global.offset > global.bytes || bytes > global.bytes - global.offset))
    Doubt(call, "bytes %ld to %ld reach outside a global tensor of %ld bytes", long(global.offset),
          long(global.offset + bytes), long(global.bytes));
  Region* missed = nullptr;
  uint64_t missedAt = 0;
  for (Region& region : current->regions) {
    uint64_t start = uintptr_t(global.base) - uintptr_t(region.data),
             offset = start + global.offset;
    if (start > region.bytes) continue;
    bool inside = offset <= region.bytes && bytes <= region.bytes - offset;
    bool pads = inside && offset + bytes > region.bytes - region.slack;
    region.slackWritten |= pads && writes;
    if (pads)
      Doubt(call, "bytes %ld to %ld reach into the padding after '%s', which has %ld", long(offset),
            long(offset + bytes), region.name.c_str(), long(region.bytes - region.slack));
    if (inside && !(writes && region.role == Role::Input)) return {region, offset, bytes};
    // If the base is both the end of one region and the start of the next, blame the next.
    if (missed && missedAt - global.offset < missed->bytes) continue;
    missed = &region;
    missedAt = offset;
  }
  if (!missed) Fail(call, "the address is outside every tensor in global memory");
  if (writes && missed->role == Role::Input)
    Fail(call, "it writes to the input '%s'", missed->name.c_str());
  Fail(call, "bytes %ld to %ld reach outside '%s', which has %ld", long(missedAt),
       long(missedAt + bytes), missed->name.c_str(), long(missed->bytes - missed->slack));
}

// The model cannot see a user's kernel write through a raw pointer. So its memory starts filled
// with one byte, and a span in which that byte has changed unseen counts as initialised. Zeros may
// be stored unseen too, so in zeroed memory any write that was seen counts for the whole span.
inline void RequireInitialised(Call call, GlobalSpan span) {
  if (span.region.role <= Role::InOut || !span.region.tracked) return;
  bool zeroed = span.region.role == Role::Zeroed;
  for (uint64_t i = 0; current->hostsProgram && i < span.bytes; ++i)
    if (span.Initialised(i) ? zeroed : span.Data()[i] != (zeroed ? 0 : kGarbage)) return;
  for (uint64_t i = 0; i < span.bytes; ++i)
    if (!span.Initialised(i))
      return Doubt(call, "byte %ld of '%s' is uninitialised", long(span.offset + i),
                   span.region.name.c_str());
}

// Whether `earlier` happens before an operation on this core whose vector clock is `after`, because
// an earlier launch made it or because this core has waited for it.
inline bool IsPublished(const GlobalAccess& earlier, const Ticks& after) {
  if (earlier.launch != current->exchange.launches) return true;
  const Progress& progress = AcquiredBy(after);
  return !progress.empty() && earlier.tick <= progress[earlier.core][earlier.pipe];
}

// One call's reads or writes of global memory. `cached` is for GetValue and SetValue.
class GlobalTraffic {
 public:
  GlobalTraffic(Call call, pipe_t pipe, bool writes, bool atomic = false, bool cached = false)
      : writes_(writes),
        self_{call,
              current->exchange.launches,
              current->core.index,
              pipe,
              current->core.issued[pipe] += pipe == PIPE_S,
              current->core.complete[pipe],
              atomic,
              cached,
              pipe == PIPE_S && !writes && current->core.polls,
              false} {}

  // `stored` is what a plain store will write.
  GlobalSpan Touch(Global global, uint64_t bytes, const void* stored = nullptr) {
    GlobalSpan span = Locate(self_.call, global, bytes, writes_);
    (writes_ ? current->exchange.bytesWritten : current->exchange.bytesRead) += bytes;
    Region& region = span.region;
    if (region.role == Role::Input || !region.tracked) return span;
    changesNothing_ = !current->strict && stored && !std::memcmp(stored, span.Data(), bytes);
    rewritten_ = current->settings.allowsEqualStores ? static_cast<const uint8_t*>(stored) : nullptr;
    if (self_.atomic) RequireInitialised(self_.call, span);
    CheckAgainst(region.writer, span, true);
    if (writes_) CheckAgainst(region.reader, span, false);
    if (writes_) CheckWriteBacks(span);
    CheckDirtyLines(span);
    std::vector<uint32_t>& latest = writes_ ? region.writer : region.reader;
    latest.resize(region.bytes);
    for (uint32_t *at = &latest[span.offset], *end = at + bytes; at != end;) {
      uint32_t earlier = *at, successor = Successor(earlier);
      while (at != end && *at == earlier) *at++ = successor;
    }
    return span;
  }

 private:
  bool Concurrent(const GlobalAccess& earlier) const { return !IsPublished(earlier, self_.after); }

  // A scalar that one core writes and another polls is a signal, not a race. It publishes only what
  // the writer's scalar unit had waited for.
  bool Signals(const GlobalAccess& earlier) {
    if (earlier.pipe != PIPE_S || self_.pipe != PIPE_S || !(earlier.polls || self_.polls))
      return false;
    if (!self_.polls) return true;
    Ticks& known = Acquire(PIPE_S)[earlier.core];
    Merge(known, earlier.after);
    known[PIPE_S] = earlier.tick;
    self_.after = current->core.complete[PIPE_S];
    return true;
  }

  // Until it is written back, a SetValue is visible only through its own core's cache. The
  // write-back then replaces the whole line.
  void CheckDirtyLines(GlobalSpan span) const {
    auto& dirty = current->dirtyLines;
    for (auto at = dirty.lower_bound(span.Line());
         span.bytes && at != dirty.end() && at->first < span.Data() + span.bytes; ++at) {
      auto& [start, line] = *at;
      if (self_.cached && line.core == self_.core) continue;
      if (writes_ || line.bytes & span.BytesIn(start))
        Doubt(self_.call, "%s is still in the cache of core %ld; call DataCacheCleanAndInvalid",
              Describe(line.call).c_str(), long(line.core));
    }
  }

  // Another core's write-back of a line races with a store to any byte of it.
  void CheckWriteBacks(GlobalSpan span) const {
    auto& writers = current->lineWriters;
    for (auto at = writers.lower_bound(span.Line());
         at != writers.end() && at->first < span.Data() + span.bytes; ++at)
      if (at->second.core != self_.core && Concurrent(at->second))
        (self_.cached ? Fail : Doubt)(self_.call,
                                      "it races with core %ld, where %s writes the same cache line",
                                      long(at->second.core), Describe(at->second.call).c_str());
    if (self_.cached) writers.insert_or_assign(span.Line(), self_);
  }

  void CheckAgainst(const std::vector<uint32_t>& latest, GlobalSpan span, bool wrote) {
    uint32_t checked = 0;
    for (uint64_t at = span.offset; !latest.empty() && at < span.offset + span.bytes; ++at) {
      if (latest[at] == checked) continue;
      if (rewritten_ && current->accesses[latest[at]].core != self_.core &&
          rewritten_[at - span.offset] == span.region.data[at])
        continue;
      const GlobalAccess& earlier = current->accesses[checked = latest[at]];
      if (!Concurrent(earlier) || (earlier.core != self_.core && Signals(earlier))) continue;
      bool commutes = self_.atomic && earlier.atomic;
      // Shipped kernels have benign races, so those that may be benign are only warnings.
      bool mayBeHarmless = changesNothing_ || earlier.atomic || self_.atomic;
      if (earlier.core != self_.core && (!commutes || earlier.followsPlainStore))
        (mayBeHarmless ? Doubt : Fail)(
            self_.call, "it races with core %ld, where %s %s byte %ld of '%s'", long(earlier.core),
            Describe(earlier.call).c_str(), wrote ? "writes" : "reads", long(at),
            span.region.name.c_str());
      if (commutes || earlier.core != self_.core) continue;
      // Automatic synchronisation covers the scalar unit's accesses, except for its atomics.
      bool isSynced = self_.pipe == PIPE_S || (current->settings.autoSync && !earlier.atomic);
      if (earlier.pipe == PIPE_S && isSynced) continue;
      if (checked == ids_[0]) Fail(self_.call, "the rows that it writes overlap");
      RequireOrder(self_.call, self_.pipe, earlier.pipe, earlier.tick,
                   wrote ? "store to the same global memory" : "load of the same global memory");
    }
  }

  // The access to record for a byte whose record was `id`. A concurrent one by another core stays,
  // since it can still race with this core's next.
  uint32_t Successor(uint32_t id) {
    const GlobalAccess& earlier = current->accesses[id];
    bool concurrent = Concurrent(earlier);
    if (concurrent && earlier.core != self_.core) return id;
    bool followsPlainStore =
        self_.atomic && concurrent && (!earlier.atomic || earlier.followsPlainStore);
    uint32_t& own = ids_[followsPlainStore];
    if (!own) {
      own = uint32_t(current->accesses.size());
      current->accesses.push_back(self_);
      current->accesses.back().followsPlainStore = followsPlainStore;
    }
    return own;
  }

  bool writes_, changesNothing_ = false;
  const uint8_t* rewritten_ = nullptr;
  GlobalAccess self_;
  uint32_t ids_[2] = {};
};

}  // namespace npu_model
