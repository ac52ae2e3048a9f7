// The pipes of a core run side by side. The model runs calls in program order, but keeps a vector
// clock for each pipe, and stops at any conflicting pair of accesses that nothing has ordered.
#pragma once

#include <algorithm>

#include "counting.h"

namespace npu_model {

inline const char* NameOf(pipe_t pipe) {
  static constexpr const char* kNames[] = {"S", "V", "MTE2", "MTE3"};
  return kNames[pipe];
}

inline void Merge(Ticks& into, const Ticks& ticks) {
  for (int pipe = 0; pipe < kPipes; ++pipe) into[pipe] = std::max(into[pipe], ticks[pipe]);
}

// Orders all later operations of `pipe` after `ticks`.
inline void Await(pipe_t pipe, const Ticks& ticks) {
  // The scalar unit issues every operation, so all pipes wait when it does.
  for (int waiter = 0; waiter < kPipes; ++waiter) {
    if (waiter != pipe && pipe != PIPE_S) continue;
    Merge(current->core.complete[waiter], ticks);
  }
}

// Makes `pipe` wait for other cores. The caller adds what they have completed to the result.
inline Progress& Acquire(pipe_t pipe) {
  Core& core = current->core;
  Progress known = core.acquired.empty() ? Progress(current->cores) : core.acquired.back().progress;
  Await(pipe, {++core.issued[PIPE_S]});
  return core.acquired.emplace_back(Acquired{core.issued[PIPE_S], std::move(known)}).progress;
}

// What is complete on all cores, for an operation that follows `after` on this one.
inline const Progress& AcquiredBy(const Ticks& after) {
  static const Progress kNothing;
  const std::vector<Acquired>& all = current->core.acquired;
  auto next = std::partition_point(all.begin(), all.end(),
                                   [&](const Acquired& one) { return one.tick <= after[PIPE_S]; });
  return next == all.begin() ? kNothing : next[-1].progress;
}

inline void RequireOrder(Call call, pipe_t pipe, pipe_t earlier, uint64_t tick, const char* what) {
  if (tick <= current->core.complete[pipe][earlier]) return;
  const char *first = NameOf(earlier), *second = NameOf(pipe);
  if (tick <= current->core.issuedAtReset[earlier])
    return (pipe == earlier ? Doubt : Fail)(
        call,
        "nothing orders this (pipe %s) after an earlier %s (pipe %s); Reset is no barrier, so put "
        "PipeBarrier<PIPE_ALL>() before it",
        second, what, first);
  if (pipe == earlier)
    return Doubt(call, "nothing orders this after an earlier %s; add PipeBarrier<PIPE_%s>()", what,
                 first);
  Fail(call,
       "nothing orders this (pipe %s) after an earlier %s (pipe %s); use a queue between the two, "
       "or SetFlag and WaitFlag on HardEvent::%s_%s",
       second, what, first, first, second);
}

// Automatic synchronisation orders GetValue and SetValue with everything, and vector calls with
// each other. The 950 does the latter in hardware.
inline void TrackLocalAccess(Call call, pipe_t pipe, uint32_t address, uint32_t bytes,
                             bool writes) {
  bool autoSync = current->settings.autoSync;
  if (bytes == 0) return;
  if (pipe == PIPE_S && autoSync) {
    // The compiler's wait stops the scalar unit, so it also holds back the calls that follow.
    const UnifiedBuffer::History& history = current->ub.blocks[address / kBlock];
    for (pipe_t other : {PIPE_V, PIPE_MTE2, PIPE_MTE3})
      if (std::max(history.written[other], writes ? history.read[other] : 0) >
          current->core.complete[PIPE_S][other])
        Await(PIPE_S, Signal(other));
    return;
  }
  if (pipe == PIPE_S) ++current->core.issued[pipe];
  bool inOrder = pipe == PIPE_S || (pipe == PIPE_V && (autoSync || current->is950));
  const Ticks& complete = current->core.complete[pipe];
  uint64_t now = current->core.issued[pipe];
  for (uint32_t block = address / kBlock; block <= (address + bytes - 1) / kBlock; ++block) {
    UnifiedBuffer::History& history = current->ub.blocks[block];
    for (pipe_t other : {PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3}) {
      if (other == pipe && (inOrder || history.written[pipe] == now)) continue;
      uint64_t read = history.read[other];
      if (other == pipe && read == now) read = history.readBefore;
      if (history.written[other] > complete[other])
        RequireOrder(call, pipe, other, history.written[other], "write to the same UB");
      if (writes && read > complete[other])
        RequireOrder(call, pipe, other, read, "read of the same UB");
    }
    if (pipe == PIPE_V && !writes && history.read[pipe] != now)
      history.readBefore = history.read[pipe];
    (writes ? history.written : history.read)[pipe] = now;
  }
}

NPU_MODEL_CORE void Barrier(Call call, pipe_t pipe) {
  if (pipe == PIPE_S) return Doubt(call, "PIPE_S takes no barrier");
  if (pipe == PIPE_ALL) return Await(PIPE_S, current->core.issued);
  Await(pipe, Signal(pipe));
}

inline Flag& FlagOf(Call call, HardEvent event, int id) {
  if (id < 0 || id >= kEventIds) Fail(call, "event id %d is outside 0..7", id);
  Flag& flag = current->core.flags[static_cast<int>(event)][id];
  if (id >= 6 && !flag.issued) Doubt(call, "event id %d is reserved; take one from the TPipe", id);
  return flag;
}

NPU_MODEL_CORE void RaiseFlag(Call call, HardEvent event, int id) {
  Flag& flag = FlagOf(call, event, id);
  if (flag.raised) Doubt(call, "the flag is still set by %s", Describe(flag.call).c_str());
  if (flag.queued) Doubt(call, "a queue is using event id %d; take one from the TPipe", id);
  Ticks complete = Signal(pipe_t(static_cast<int>(event) / kPipes));
  if (std::exchange(flag.raised, true)) current->core.raisedAgain.insert({{event, id}, complete});
  else flag.complete = complete;
  flag.call = call;
}

NPU_MODEL_CORE void AwaitFlag(Call call, HardEvent event, int id) {
  Flag& flag = FlagOf(call, event, id);
  Require(call, flag.raised, "no SetFlag matches it, so the core would hang");
  Await(pipe_t(static_cast<int>(event) % kPipes), flag.complete);
  auto [next, end] = current->core.raisedAgain.equal_range({event, id});
  flag.raised = next != end;
  if (flag.raised) flag.complete = current->core.raisedAgain.extract(next).mapped();
}

NPU_MODEL_CORE void UseMutex(Call call, pipe_t pipe, int id, bool locks) {
  Require(call, current->is950, "only the 950 has this call");
  if (locks) Await(pipe, current->core.mutexes[id]);
  else current->core.mutexes[id] = Signal(pipe);
}

NPU_MODEL_CORE uint8_t TakeMutex(Call call) {
  uint32_t& held = current->core.mutexesHeld;
  int id = __builtin_ctz(~held);
  Require(call, id < 28, "all 28 mutexes are taken");
  held |= 1u << id;
  return uint8_t(id);
}

NPU_MODEL_CORE void ReleaseMutex(int id) { current->core.mutexesHeld &= ~(1u << id % 32); }

NPU_MODEL_CORE int TakeEvent(Call call, HardEvent event, bool keep) {
  for (int id = 0; id < kEventIds; ++id) {
    Flag& flag = current->core.flags[static_cast<int>(event)][id];
    if (flag.reserved || flag.queued) continue;
    flag.reserved = keep;
    flag.issued = true;
    return id;
  }
  Fail(call, "all 8 ids of this event are taken, by AllocEventID or by queue buffers");
}

NPU_MODEL_CORE void ReleaseEvent(Call call, HardEvent event, int id) {
  Flag& flag = FlagOf(call, event, id);
  Require(call, flag.reserved, "the id is not held from AllocEventID");
  flag.reserved = false;
}

inline void RequireFlagsClear() {
  for (auto& flags : current->core.flags)
    for (Flag& flag : flags)
      if (flag.raised)
        Doubt(flag.call, "no WaitFlag matches it, and the flag would reach the next kernel");
}

}  // namespace npu_model
