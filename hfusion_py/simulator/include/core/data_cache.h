// GetValue and SetValue on global memory. They go through a data cache in each core, which no DMA,
// barrier or wait between cores keeps up to date. The model always gives the newest value, and
// reports an access for which the chip might use an older one.
#pragma once

#include "global_memory.h"

namespace npu_model {

// Whether a line that entered this core's cache at `fill` holds what `write` stored.
inline bool Holds(const CacheFill& fill, const GlobalAccess& write) {
  if (IsPublished(write, fill.after)) return true;
  if (write.core != current->core.index) return false;
  return write.cached || write.tick <= (write.pipe == PIPE_S ? fill.tick : fill.after[write.pipe]);
}

// Brings the line of `span` into the cache, and checks that the bytes in use are not stale. A store
// uses them all, because the whole line is written back.
inline void UseCache(Call call, GlobalSpan span, bool writes) {
  Core& core = current->core;
  const Region& region = span.region;
  if (region.role == Role::Input || !region.tracked) return;
  CacheFill now{core.issued[PIPE_S], core.complete[PIPE_S]};
  auto [line, missed] = core.cachedLines.try_emplace(span.Line(), now);
  if (region.writer.empty() || (missed && !writes)) return;
  uint64_t first = writes ? span.Line() - region.data : span.offset;
  uint64_t end = std::min(first + (writes ? kCacheLine : span.bytes), region.bytes);
  for (uint64_t at = first, checked = 0; at < end; checked = region.writer[at++]) {
    const GlobalAccess& write = current->accesses[region.writer[at]];
    if (region.writer[at] != checked && !Holds(line->second, write))
      return Doubt(call,
                   "the data cache may hold byte %ld of '%s' from before %s on core %ld wrote it; "
                   "call DataCacheCleanAndInvalid once that write is complete",
                   long(at), region.name.c_str(), Describe(write.call).c_str(), long(write.core));
  }
}

// Writes a line back if it is dirty, and drops it from this core's cache.
inline void FlushLine(uint8_t* line) {
  current->core.cachedLines.erase(line);
  auto dirty = current->dirtyLines.find(line);
  if (dirty != current->dirtyLines.end() && dirty->second.core == current->core.index)
    current->dirtyLines.erase(dirty);
}

inline void FlushCache() {
  auto& lines = current->core.cachedLines;
  while (!lines.empty()) FlushLine(lines.begin()->first);
}

inline void RequireCacheClean() {
  for (auto& [start, line] : current->dirtyLines)
    if (line.core == current->core.index)
      Doubt(line.call, "the value stays in the cache; call DataCacheCleanAndInvalid");
  FlushCache();
}

inline GlobalSpan ReadScalar(Call call, Global global, void* value, uint64_t bytes, bool cached) {
  GlobalSpan span = GlobalTraffic(call, PIPE_S, false, false, cached).Touch(global, bytes);
  RequireInitialised(call, span);
  std::memcpy(value, span.Data(), bytes);
  return span;
}

NPU_MODEL_CORE void GetTiling(Call call, Global global, void* value, uint64_t bytes) {
  ReadScalar(call, global, value, bytes, true);
  current->exchange.bytesRead -= bytes;  // The profile counts only what is read of arrays.
}

NPU_MODEL_CORE void GetGlobal(Call call, Global global, void* value, uint64_t bytes, bool cached) {
  GlobalSpan span = ReadScalar(call, global, value, bytes, cached);
  if (cached) UseCache(call, span, false);
  ChargeScalar(call, 0, bytes);
}

NPU_MODEL_CORE void SetGlobal(Call call, Global global, const void* value, uint64_t bytes,
                              bool cached) {
  Core& core = current->core;
  ChargeScalar(call, bytes);
  GlobalSpan span = GlobalTraffic(call, PIPE_S, true, false, cached).Touch(global, bytes, value);
  std::memcpy(span.Data(), value, bytes);
  if (!cached) return;
  UseCache(call, span, true);
  core.cachedLines.try_emplace(span.Line());  // Of an untracked array too, so that it is flushed.
  auto dirty = current->dirtyLines.try_emplace(span.Line(), DirtyLine{call, core.index, 0}).first;
  dirty->second.bytes |= span.BytesIn(span.Line());
}

}  // namespace npu_model
