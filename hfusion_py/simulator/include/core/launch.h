// The host's side: runs a MODEL_ENTRY, gives it global memory, and launches its kernels.
#pragma once

#include <exception>

#include "cores.h"
#include "report.h"
#include "schedule.h"

namespace npu_model {

constexpr Call kHarness{"the harness", {}};

inline void RequireOutputsWritten() {
  for (Region& region : current->regions)
    if (region.role == Role::Output)
      RequireInitialised({"after the last launch", {}}, {region, 0, region.bytes - region.slack});
}

NPU_MODEL_CORE int RunEntry(int arch, Exchange& exchange, void (*body)()) {
  exchange.launches = exchange.bytesRead = exchange.bytesWritten = exchange.scalarAccesses =
      exchange.ubBytes = 0;
  Machine machine(arch, exchange);
  current = &machine;
  std::string problem;
  try {
    body();
    RequireOutputsWritten();
    static thread_local std::string profile;
    if (Profiling()) exchange.profile = (profile = ReportOf(machine.trace)).c_str();
  } catch (const Fault& fault) {
    problem = fault.message;
  } catch (const std::exception& error) {
    problem = std::string("it ran out of memory (") + error.what() + ")";
  }
  current = nullptr;
  std::snprintf(exchange.fault, sizeof(exchange.fault), "%s", problem.c_str());
  return !problem.empty();
}

NPU_MODEL_CORE uint8_t* Share(uint64_t index, const char* name, Role role) {
  if (index >= current->exchange.bufferCount)
    Fail(kHarness, "the caller passed no buffer %ld for '%s'", long(index), name);
  Exchange::Buffer buffer = current->exchange.buffers[index];
  if (role != Role::Input && !buffer.writable)
    Fail(kHarness, "the buffer for '%s' is read-only", name);
  current->regions.push_back({name, buffer.data, buffer.bytes, role});
  return buffer.data;
}

NPU_MODEL_CORE uint8_t* Allocate(const char* name, uint64_t bytes, const void* contents) {
  Region region{name, nullptr, bytes, contents ? Role::Input : Role::Scratch};
  region.owned.resize(bytes / sizeof(uint64_t) + 1);
  region.data = reinterpret_cast<uint8_t*>(region.owned.data());
  if (contents) std::memcpy(region.data, contents, bytes);
  current->regions.push_back(std::move(region));
  return current->regions.back().data;
}

NPU_MODEL_CORE int64_t IntegerArgument(uint64_t index) {
  if (index >= current->exchange.integerCount)
    Fail(kHarness, "the caller passed no integer %ld", long(index));
  return current->exchange.integers[index];
}

NPU_MODEL_CORE void RunCores(int64_t cores, LaunchSettings settings, void (*kernel)(void*),
                             void* closure) {
  if (cores < 1 || cores > 65535)
    Fail(kHarness, "a launch takes 1 to 65535 cores, not %ld", long(cores));
  current->cores = cores *= settings.taskRatio;
  current->settings = settings;
  current->lineWriters.clear();
  current->dirtyLines.clear();
  ++current->exchange.launches;
  if (Profiling()) current->trace.cores.assign(cores, {});
  Turns turns(kernel, closure);
  current->turns = &turns;
  turns.Run();
  if (Profiling())
    current->trace.launches.push_back(Schedule(current->trace, *current->exchange.timing).Run());
}

NPU_MODEL_CORE int64_t CoreIndex() { return current->core.index; }
NPU_MODEL_CORE int64_t CoreCount() { return current->cores; }
NPU_MODEL_CORE int64_t TaskRatio() { return current->settings.taskRatio; }
NPU_MODEL_CORE uint64_t TilingKey() { return current->settings.tilingKey; }

NPU_MODEL_CORE void SetSaturation(SaturationMode mode, bool saturates) {
  (mode == SaturationMode::FLOAT ? current->core.floatsSaturate : current->core.castsSaturate) =
      saturates;
}

NPU_MODEL_CORE void SetRegister(Register name, uint64_t bits) {
  current->core.registers[name] = Known(bits);
}

NPU_MODEL_CORE uint64_t GetRegister(Call call, Register name) {
  auto found = current->core.registers.find(name);
  Require(call, found != current->core.registers.end(),
          "nothing has set the register that it reads");
  if (found->second.unknown)
    Doubt(call, "the value is uninitialised: %s", Explain(found->second.origin).c_str());
  return found->second.bits;
}

}  // namespace npu_model
