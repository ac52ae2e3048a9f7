// What a profiled entry records: counts for each call site, and each core's operations with what
// they wait for. schedule.h turns those into times.
#pragma once

#include <array>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "interface.h"

namespace npu_model {

constexpr int kPipes = PIPE_ALL;

// For each pipe, the number of an operation on it. They count from 1.
using Ticks = std::array<uint64_t, kPipes>;

// The basic instructions that a vector call comes to.
struct Work {
  uint64_t calls = 0, repeats = 0;
  double cycles = 0;
  Work operator+(Work other) const {
    return {calls + other.calls, repeats + other.repeats, cycles + other.cycles};
  }
};

// The bursts of one DMA, within a region of global memory.
struct Bursts {
  uint32_t region = 0, count = 0, bytes = 0;
  bool bypassesL2 = false;
  uint64_t offset = 0;
  int64_t pitch = 0;
};

struct Tally {
  Call call;
  int mark;
  std::string array;
  pipe_t pipe;
  uint64_t bytesRead = 0, bytesWritten = 0, bursts = 0, calls = 0, repeats = 0, scalars = 0;
  double busy = 0;
  uint64_t scalarsTimed = 0;
};

struct Operation {
  std::array<uint32_t, kPipes> after;  // How many operations of each pipe must have ended.
  uint32_t tally = 0;
  bool meets = false;  // It ends when all cores have reached theirs.
  double cycles = 0;
  Bursts bursts = {};
  double start = 0, freesPipe = 0, end = 0;
};

struct CoreTrace {
  std::array<std::vector<Operation>, kPipes> pipes;
  bool stores = false, lastWasScalar = false;
};

struct LaunchTimes {
  int64_t cores;
  double time;
  std::array<double, kPipes> busy;
  CoreTrace first;
};

struct Trace {
  std::vector<Tally> tallies;
  std::map<std::tuple<const char*, int, const char*, int, int>, uint32_t> tallyNumbers;
  std::vector<CoreTrace> cores;  // Of the running launch.
  std::vector<LaunchTimes> launches;
  // For each sector of each region: how many bytes had entered L2 when it did, or 0.
  std::vector<std::vector<double>> enteredL2;
  double bytesIntoL2 = 0;
};

}  // namespace npu_model
