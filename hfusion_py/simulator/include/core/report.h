// The trace as JSON, for profile.py.
#pragma once

#include "state.h"

namespace npu_model {

constexpr size_t kMostSpans = 400;  // Of each pipe.

inline std::string Quoted(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char letter : text)  // No escapes: in GBK, a backslash may be half of a character.
    quoted += letter < ' ' || letter == '\\' ? '?' : letter == '"' ? '\'' : char(letter);
  return quoted + '"';
}

// Times go in picoseconds, as integers, which no locale respells.
inline std::string Microseconds(double time) {
  return std::to_string(std::llround(time * 1e6)) + "e-6";
}

inline std::string List(const std::vector<std::string>& items) {
  std::string list = "[";
  for (const std::string& item : items) (list += list.size() > 1 ? "," : "") += item;
  return list + "]";
}

inline std::string ReportOf(const Trace& trace) {
  using std::to_string;
  std::vector<std::string> sites, launches;
  for (const Tally& tally : trace.tallies) {
    std::vector<std::string> counts;
    for (uint64_t count : {tally.bytesRead, tally.bytesWritten, tally.bursts, tally.calls,
                           tally.repeats, tally.scalars})
      counts.push_back(to_string(count));
    sites.push_back(List({Quoted(FileOf(tally.call.site)), to_string(tally.call.site.line),
                          Quoted(tally.call.name), to_string(tally.mark), Quoted(tally.array),
                          to_string(tally.pipe), List(counts), Microseconds(tally.busy)}));
  }
  for (const LaunchTimes& launch : trace.launches) {
    std::vector<std::string> busy, spans;
    double shown = INFINITY;
    for (const auto& operations : launch.first.pipes)
      if (operations.size() > kMostSpans) shown = std::min(shown, operations[kMostSpans].start);
    for (int pipe = 0; pipe < kPipes; ++pipe) {
      busy.push_back(Microseconds(launch.busy[pipe]));
      for (const Operation& operation : launch.first.pipes[pipe])
        if (operation.start < shown && operation.freesPipe > operation.start)
          spans.push_back(List({to_string(pipe), to_string(operation.tally),
                                Microseconds(operation.start), Microseconds(operation.freesPipe)}));
    }
    launches.push_back(
        List({to_string(launch.cores), Microseconds(launch.time), List(busy), List(spans)}));
  }
  return "{\"sites\":" + List(sites) + ",\"launches\":" + List(launches) + "}";
}

}  // namespace npu_model
