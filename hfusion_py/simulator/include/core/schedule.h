// Estimates the time of a launch. All cores start together. Each pipe takes its operations in
// order, once what they wait for has ended; L2 and memory serve the DMAs of all cores in turn.
#pragma once

#include <queue>

#include "counting.h"

namespace npu_model {

class Schedule {
 public:
  Schedule(Trace& trace, const Timing& timing) : trace_(trace), timing_(timing) {}

  LaunchTimes Run() {
    progress_.resize(trace_.cores.size());
    trace_.enteredL2.resize(current->regions.size());
    storesStayInL2_ = Footprint() <= timing_.l2Bytes;
    for (size_t core = 0; core < progress_.size(); ++core) Offer(core);
    while (!ready_.empty()) {
      auto [start, core, pipe] = ready_.top();
      ready_.pop();
      if (!trace_.cores[core].pipes[pipe][progress_[core].done[pipe]].meets)
        Start(core, pipe, start);
      else if (++met_ % progress_.size() == 0)
        for (size_t each = 0; each < progress_.size(); ++each) Start(each, PIPE_S, start);
    }
    return Summary();
  }

 private:
  static constexpr uint64_t kSector = 128;
  using Ready = std::tuple<double, size_t, int>;
  struct Progress {
    std::array<uint32_t, kPipes> done{};
    std::array<bool, kPipes> offered{};
  };

  void Start(size_t core, int pipe, double start) {
    Operation& operation = trace_.cores[core].pipes[pipe][progress_[core].done[pipe]++];
    operation.start = start;
    operation.end = operation.freesPipe = start + operation.cycles / timing_.cyclesPerUs;
    if (operation.bursts.count) Transfer(operation, pipe == PIPE_MTE3);
    end_ = std::max(end_, operation.end);
    progress_[core].offered[pipe] = false;
    Offer(core);
  }

  // The bytes that the launch puts into L2.
  double Footprint() const {
    std::map<uint32_t, double> moved;
    for (const CoreTrace& core : trace_.cores)
      for (pipe_t pipe : {PIPE_MTE2, PIPE_MTE3})
        for (const Operation& operation : core.pipes[pipe])
          if (const Bursts& bursts = operation.bursts; !bursts.bypassesL2 && bursts.count)
            moved[bursts.region] += double(bursts.count) * bursts.bytes;
    double total = 0;
    for (auto [region, bytes] : moved)
      total += std::min(bytes, double(current->regions[region].bytes));
    return total;
  }

  void Offer(size_t core) {
    auto& pipes = trace_.cores[core].pipes;
    auto& [done, offered] = progress_[core];
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      if (offered[pipe] || done[pipe] == pipes[pipe].size()) continue;
      const Operation& next = pipes[pipe][done[pipe]];
      double start = done[pipe] ? pipes[pipe][done[pipe] - 1].freesPipe : 0;
      bool waits = false;
      for (int other = 0; other < kPipes && !waits; ++other) {
        waits = next.after[other] > done[other];
        if (!waits && next.after[other])
          start = std::max(start, pipes[other][next.after[other] - 1].end);
      }
      if (!waits) ready_.push({start, core, pipe});
      offered[pipe] = !waits;
    }
  }

  // Whether L2 holds the burst, which it then does unless the DMA bypasses it.
  bool Hits(const Bursts& bursts, uint64_t offset) {
    std::vector<double>& entered = trace_.enteredL2[bursts.region];
    entered.resize(current->regions[bursts.region].bytes / kSector + 1);
    double since = entered[(offset + bursts.bytes / 2) / kSector];
    if (since && trace_.bytesIntoL2 - since < timing_.l2Bytes) return true;
    if (bursts.bypassesL2) return false;
    for (uint64_t sector = offset / kSector; sector * kSector < offset + bursts.bytes; ++sector)
      entered[sector] = trace_.bytesIntoL2 += kSector;
    return false;
  }

  void Transfer(Operation& operation, bool stores) {
    const Bursts& bursts = operation.bursts;
    uint64_t unit = bursts.bytes >= timing_.lineBytes ? uint64_t(timing_.lineBytes) : kSector;
    double cached = 0, uncached = 0;
    for (uint64_t i = 0, offset = bursts.offset; i < bursts.count; ++i, offset += bursts.pitch) {
      bool hits = Hits(bursts, offset);
      if (stores) hits = storesStayInL2_ && !bursts.bypassesL2;
      (hits ? cached : uncached) += RoundUp(offset % unit + bursts.bytes, unit);
    }
    double each = std::max(timing_.burstCycles, bursts.bytes / timing_.coreBytesPerCycle);
    operation.freesPipe +=
        std::max(timing_.dmaCallCycles, bursts.count * each) / timing_.cyclesPerUs;
    double served = operation.freesPipe;
    auto serve = [&](double& freeAt, double bytes, double rate) {
      if (bytes)
        served = std::max(served, freeAt = std::max(freeAt, operation.start) + bytes / rate);
    };
    serve(l2FreeAt_, cached, timing_.l2BytesPerUs);
    serve(memoryFreeAt_, uncached, timing_.memoryBytesPerUs);
    operation.freesPipe = served;
    operation.end = served + (stores ? timing_.storeLatencyUs : timing_.loadLatencyUs);
  }

  // A core is busy if it writes global memory; where none does, if it does anything.
  LaunchTimes Summary() {
    int64_t storing = 0, active = 0;
    for (const CoreTrace& core : trace_.cores) {
      storing += core.stores;
      active += std::any_of(core.pipes.begin(), core.pipes.end(),
                            [](const auto& operations) { return !operations.empty(); });
    }
    double launch = timing_.launchUs + timing_.launchUsPerCore * trace_.cores.size();
    LaunchTimes times{storing ? storing : active, launch + end_, {}, {}};
    for (const CoreTrace& core : trace_.cores)
      for (int pipe = 0; pipe < kPipes; ++pipe)
        for (const Operation& operation : core.pipes[pipe]) {
          double share = (operation.freesPipe - operation.start) / active;
          times.busy[pipe] += share;
          if (share > 0 && pipe != PIPE_S) trace_.tallies[operation.tally].busy += share;
        }
    // A run of scalar accesses is one operation, from several sites.
    for (Tally& tally : trace_.tallies)
      if (uint64_t accesses = tally.scalars - std::exchange(tally.scalarsTimed, tally.scalars))
        tally.busy += accesses * timing_.scalarAccessCycles / timing_.cyclesPerUs / active;
    times.first = std::move(trace_.cores[0]);
    return times;
  }

  Trace& trace_;
  const Timing& timing_;
  std::vector<Progress> progress_;
  std::priority_queue<Ready, std::vector<Ready>, std::greater<Ready>> ready_;
  double l2FreeAt_ = 0, memoryFreeAt_ = 0, end_ = 0;
  size_t met_ = 0;
  bool storesStayInL2_ = false;
};

}  // namespace npu_model
