// A user's program, as a process of its own. It has one machine, and however it ends it leaves a
// report for program.py, which sets the variables that are read here.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include <csignal>
#include <numeric>

#include "launch.h"

namespace npu_model {

struct Process {
  Exchange exchange{};
  Timing timing{};
  Machine machine;
  LaunchSettings settings;
  bool ratioOverridden = false;
  std::mutex mutex;
  int report = -1;
  explicit Process(int arch) : machine(arch, exchange) {}
};
inline Process* process = nullptr;

inline void Report(const std::string& kind, const std::string& json) {
  std::string line = "{\"" + kind + "\":" + json + "}\n";
  std::ignore = write(process->report, line.data(), line.size());
}

inline std::string FaultJson(const Fault& fault) {
  std::vector<std::string> frames;
  for (void* frame : fault.frames) frames.push_back(std::to_string(uintptr_t(frame)));
  return List({Quoted(FileOf(fault.site)), std::to_string(fault.site.line), Quoted(fault.message),
               List(frames)});
}

inline void ReportWarnings() {
  for (const Fault& warning : std::exchange(process->machine.warnings, {}))
    Report("warning", FaultJson(warning));
}

[[noreturn]] inline void Stop(const Fault& fault) {
  ReportWarnings();
  Report("fault", FaultJson(fault));
  std::fflush(nullptr);
  _exit(1);
}

// The heap may be broken, so this allocates nothing.
inline void OnSignal(int number) {
  void* frames[kMostFrames];
  char line[64 + 24 * kMostFrames];
  int count = CallStack(frames);
  int length =
      std::snprintf(line, sizeof(line), "{\"signal\":[%ld,[0", long(process->machine.core.index));
  for (int i = 0; i < count; ++i)
    length += std::snprintf(line + length, 24, ",%lu", (unsigned long)frames[i]);
  length += std::snprintf(line + length, 8, "]]}\n");
  std::ignore = write(process->report, line, length);
  std::raise(number);
}

inline void CatchSignals() {
  static char stack[1 << 16];  // For when the kernel has used up its own.
  stack_t alternate{};
  alternate.ss_sp = stack;
  alternate.ss_size = sizeof(stack);
  sigaltstack(&alternate, nullptr);
  struct sigaction action{};
  action.sa_handler = OnSignal;
  action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  for (int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP})
    sigaction(number, &action, nullptr);
  void* frames[kMostFrames];
  CallStack(frames);  // The first call loads a library.
#ifdef __linux__
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
}

NPU_MODEL_CORE void StartProcess(int arch) {
  if (process) return;
  process = new Process(arch);
  current = &process->machine;
  current->hostsProgram = true;
  current->strict = std::getenv("NPU_MODEL_STRICT");
  process->settings.autoSync = !std::getenv("NPU_MODEL_MANUAL_SYNC");
  const char* report = std::getenv("NPU_MODEL_REPORT");
  process->report = report ? open(report, O_WRONLY | O_APPEND) : STDERR_FILENO;
  if (char* text = std::getenv("NPU_MODEL_TIMING")) {
    double figures[sizeof(Timing) / sizeof(double)];
    for (double& figure : figures) figure = std::strtod(text, &text);
    std::memcpy(&process->timing, figures, sizeof(figures));
    process->exchange.timing = &process->timing;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  CatchSignals();
  std::atexit([] {
    if (process->machine.core.index >= 0)
      Stop({{}, "the kernel called exit on core " + std::to_string(process->machine.core.index)});
    if (process->exchange.timing) Report("profile", ReportOf(process->machine.trace));
  });
}

// The host's calls may come from any thread.
template <typename Body>
auto OnHost(Body body) {
  std::lock_guard lock(process->mutex);
  current = &process->machine;
  try {
    return body();
  } catch (const Fault& fault) {
    Stop(fault);
  }
}

NPU_MODEL_CORE void LaunchInProcess(Call call, int64_t cores, void (*kernel)(void*),
                                    void* closure) {
  OnHost([&] {
    if (cores < 1 || cores > 65535)
      Fail(call, "a launch takes 1 to 65535 cores, not %ld", long(cores));
    current->keyTested.reset();
    current->ratioOverridden = process->ratioOverridden;
    RunCores(cores, process->settings, kernel, closure);
    RequireOutputsWritten();
    // These writes have been reported. Python looks in the padding for those of raw pointers.
    for (Region& region : current->regions)
      if (region.slackWritten && region.role != Role::Zeroed)
        std::memset(region.data + region.bytes - region.slack, kGarbage, region.slack);
    ReportWarnings();
  });
}

// A kernel states its type in its own body, so the first core learns how many others there are.
// Outside a kernel, this sets the ratio of every launch.
NPU_MODEL_CORE void SetTaskRatio(int ratio, bool overrides) {
  if (current->core.index < 0) {
    process->settings.taskRatio = ratio;
    process->ratioOverridden = overrides;
  }
  if (current->core.index != 0 || (current->ratioOverridden && !overrides)) return;
  current->ratioOverridden = overrides;
  current->cores = current->cores / std::exchange(current->settings.taskRatio, ratio) * ratio;
  if (Profiling()) current->trace.cores.resize(current->cores);
}

NPU_MODEL_CORE void RequireOnHost(Call call, bool holds, const char* otherwise) {
  OnHost([&] { Require(call, holds, otherwise); });
}

constexpr uint64_t kGuardBytes = 1 << 16;
constexpr uint64_t kMostTrackedBytes = 64 << 20;

NPU_MODEL_CORE void AddRegion(const char* name, void* data, uint64_t bytes, Role role,
                              uint64_t padding) {
  current->regions.push_back({name, static_cast<uint8_t*>(data), bytes + padding, role});
  current->regions.back().slack = padding;
  current->regions.back().tracked = bytes <= kMostTrackedBytes;
}

// As on the chip, it adds up to two blocks. A page that cannot be touched follows them.
NPU_MODEL_CORE void* DeviceAllocate(Call call, uint64_t bytes) {
  return OnHost([&]() -> void* {
    uint64_t padded = RoundUp(bytes, kBlock) + kBlock, mapped = RoundUp(padded, getpagesize());
    void* data = mmap(nullptr, mapped + kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (padded < bytes || data == MAP_FAILED || mprotect(data, mapped, PROT_READ | PROT_WRITE))
      return nullptr;
    AddRegion(Describe(call).c_str(), data, bytes, Role::Zeroed, padded - bytes);
    return data;
  });
}

// The addresses stay taken, so that a later use of them is a fault.
NPU_MODEL_CORE void DeviceFree(Call call, void* data) {
  OnHost([&] {
    for (Region& region : current->regions)
      if (region.data == data) {
        mmap(data, region.bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        region = {region.name, nullptr, 0, Role::Input};
        return;
      }
    Doubt(call, "the address is not one that aclrtMalloc gave");
    ReportWarnings();
  });
}

NPU_MODEL_CORE bool IsOnDevice(const void* data) {
  return OnHost([&] {
    return std::any_of(current->regions.begin(), current->regions.end(), [&](const Region& region) {
      return uintptr_t(data) - uintptr_t(region.data) < region.bytes;
    });
  });
}

NPU_MODEL_CORE void HostTouches(Call call, const void* data, uint64_t bytes, bool writes) {
  OnHost([&] {
    GlobalSpan span = Locate(call, {static_cast<uint8_t*>(const_cast<void*>(data))}, bytes, writes);
    ReportWarnings();
    if (!writes || !span.region.tracked) return;
    span.region.writer.resize(span.region.bytes);
    std::fill_n(span.region.writer.begin() + span.offset, bytes,
                uint32_t(current->accesses.size()));
    current->accesses.emplace_back().call = call;
  });
}

// With no key set, the first that the kernel tests is taken.
NPU_MODEL_CORE bool IsFirstKey(uint64_t key) {
  if (!current->keyTested) current->keyTested = key;
  return key == *current->keyTested;
}

NPU_MODEL_CORE uint64_t ClockTicks() {
  static thread_local uint64_t reads = 0;  // So that a loop that waits for the clock ends.
  return std::accumulate(current->core.issued.begin(), current->core.issued.end(), ++reads);
}

}  // namespace npu_model
