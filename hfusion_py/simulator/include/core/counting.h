// Adds calls to the trace, if the entry is profiled.
#pragma once

#include "state.h"

namespace npu_model {

inline bool Profiling() { return current->exchange.timing; }
inline CoreTrace& OwnTrace() { return current->trace.cores[current->core.index]; }

inline uint32_t TallyOf(Call call, pipe_t pipe, int region = -1) {
  Trace& trace = current->trace;
  int mark = current->core.mark;
  auto [found, added] = trace.tallyNumbers.try_emplace(
      {call.site.file, call.site.line, call.name, mark, region * kPipes + pipe},
      uint32_t(trace.tallies.size()));
  if (added)
    trace.tallies.push_back({call, mark, region < 0 ? "" : current->regions[region].name, pipe});
  return found->second;
}

// The scalar unit issues every operation, so each comes after the scalar accesses before it.
// A DMA is tallied by its array, once that is known.
inline Operation NextOperation(Call call, pipe_t pipe) {
  Operation operation{{}, pipe <= PIPE_V ? TallyOf(call, pipe) : 0};
  for (int other = 0; other < kPipes; ++other)
    operation.after[other] = uint32_t(current->core.complete[pipe][other]);
  operation.after[PIPE_S] = uint32_t(OwnTrace().pipes[PIPE_S].size());
  return operation;
}

// Starts an operation on a pipe other than the scalar one.
inline void Issue(Call call, pipe_t pipe) {
  ++current->core.issued[pipe];
  if (!Profiling()) return;
  OwnTrace().pipes[pipe].push_back(NextOperation(call, pipe));
  OwnTrace().lastWasScalar = false;
}

// The cost of the vector call that was issued last.
inline void Charge(Work work) {
  if (!Profiling()) return;
  Operation& operation = OwnTrace().pipes[PIPE_V].back();
  operation.cycles += work.cycles + work.calls * current->exchange.timing->vectorCallCycles;
  current->trace.tallies[operation.tally].calls += work.calls;
  current->trace.tallies[operation.tally].repeats += work.repeats;
}

// The bursts of the DMA that was issued last.
inline void Charge(Call call, pipe_t pipe, Bursts bursts) {
  if (!Profiling()) return;
  Operation& operation = OwnTrace().pipes[pipe].back();
  operation.bursts = bursts;
  operation.tally = TallyOf(call, pipe, int(bursts.region));
  Tally& tally = current->trace.tallies[operation.tally];
  tally.bursts += bursts.count;
  (pipe == PIPE_MTE2 ? tally.bytesRead : tally.bytesWritten) +=
      uint64_t{bursts.count} * bursts.bytes;
  OwnTrace().stores |= pipe == PIPE_MTE3;
}

// A run of scalar accesses is one operation.
inline void ChargeScalar(Call call, uint64_t bytesStored = 0, uint64_t bytesLoaded = 0) {
  ++current->exchange.scalarAccesses;
  if (!Profiling()) return;
  CoreTrace& own = OwnTrace();
  Operation next = NextOperation(call, PIPE_S);
  std::vector<Operation>& scalars = own.pipes[PIPE_S];
  if (current->settings.autoSync) {
    for (pipe_t pipe : {PIPE_V, PIPE_MTE2}) next.after[pipe] = uint32_t(Signal(PIPE_V)[pipe]);
  }
  if (!own.lastWasScalar ||
      !std::equal(next.after.begin() + 1, next.after.end(), scalars.back().after.begin() + 1))
    scalars.push_back(next);
  scalars.back().cycles += current->exchange.timing->scalarAccessCycles;
  own.lastWasScalar = true;
  own.stores |= bytesStored > 0;
  ++current->trace.tallies[next.tally].scalars;
  current->trace.tallies[next.tally].bytesWritten += bytesStored;
  current->trace.tallies[next.tally].bytesRead += bytesLoaded;
}

inline void ChargeMeeting(Call call) {
  if (!Profiling()) return;
  OwnTrace().pipes[PIPE_S].push_back(NextOperation(call, PIPE_S));
  OwnTrace().pipes[PIPE_S].back().meets = true;
  OwnTrace().lastWasScalar = false;
}

NPU_MODEL_CORE void Mark(int mark) { current->core.mark = mark; }

}  // namespace npu_model
