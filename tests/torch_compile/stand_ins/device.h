// Launches the printed kernels on the CPU model, which may address all of this process's memory.
#pragma once

#include <stdexcept>

#include "model_harness.h"

template <typename Kernel, typename... Arguments>
void LaunchOnModel(Kernel kernel, int64_t cores, Arguments... arguments) {
  auto launch = [&] {
    npu_model::AddRegion("memory", reinterpret_cast<void*>(4096), uint64_t{1} << 48, npu_model::Role::InOut);
    npu_model::Host().Launch(cores, kernel, arguments...);
  };
  static thread_local decltype(launch)* current;
  current = &launch;
  npu_model::Exchange exchange{};
  if (npu_model::RunEntry(__NPU_ARCH__, exchange, [] { (*current)(); })) throw std::runtime_error(exchange.fault);
}

#define HFUSION_LAUNCH(kernel, cores, stream, ...) LaunchOnModel(kernel, cores, __VA_ARGS__)
