// The host's side of the model: names global memory and launches kernels on it.
//
//   MODEL_ENTRY(add) {  // In Python: library.call("add", [x, y], [x.size])
//     GM_ADDR x = host.Input(0, "x");
//     GM_ADDR y = host.Output(1, "y");
//     AddTiling tiling = MakeTiling(host.Integer(0));
//     host.Launch(tiling.cores, add_kernel, x, y, host.Constant(tiling));
//   }
#pragma once

#include "kernel_operator.h"

namespace npu_model {

class Host {
 public:
  // The caller's buffer `index`, as global memory. An access outside these regions is a fault.
  uint8_t* Input(uint64_t index, const char* name) { return Share(index, name, Role::Input); }
  uint8_t* InOut(uint64_t index, const char* name) { return Share(index, name, Role::InOut); }
  // Starts uninitialised, and must be wholly written when the entry returns.
  uint8_t* Output(uint64_t index, const char* name) { return Share(index, name, Role::Output); }
  // Starts uninitialised, and may stay so.
  uint8_t* Scratch(uint64_t index, const char* name) { return Share(index, name, Role::Scratch); }

  // Global memory that the model owns until the entry returns.
  uint8_t* Workspace(uint64_t bytes, const char* name = "workspace") {
    return Allocate(name, bytes, nullptr);
  }
  template <typename T>
  uint8_t* Constant(const T& value, const char* name = "tiling") {
    return Allocate(name, sizeof(T), &value);
  }

  int64_t Integer(uint64_t index) { return IntegerArgument(index); }
  void SetTilingKey(uint64_t key) { settings_.tilingKey = key; }
  // Moves each float quotient by this many ulps, to test a recipe that must not need an exact Div.
  void SetDivisionError(int ulps) { settings_.divisionError = ulps; }

  // The programs of a Triton kernel may all store one value in one place.
  void AllowEqualStores(bool on) { settings_.allowsEqualStores = on; }

  // False stands for --cce-auto-sync=off.
  void SetAutoSync(bool on) { settings_.autoSync = on; }

  // Calls kernel(arguments...) as each core in turn. The kernel may be a lambda.
  template <typename Kernel, typename... Arguments>
  void Launch(int64_t cores, Kernel kernel, Arguments... arguments) {
    auto body = [&] { kernel(arguments...); };
    auto invoke = [](void* closure) { (*static_cast<decltype(body)*>(closure))(); };
    RunCores(cores, settings_, invoke, &body);
  }

 private:
  LaunchSettings settings_;
};

}  // namespace npu_model

// Defines an entry, whose body sees `host`. It returns 0, or 1 with the fault in the Exchange.
#define MODEL_ENTRY(name)                                                                 \
  static void npu_model_body_##name(npu_model::Host& host);                               \
  extern "C" NPU_MODEL_EXPORT int npu_model_entry_##name(npu_model::Exchange* exchange) { \
    return npu_model::RunEntry(__NPU_ARCH__, *exchange, [] {                              \
      npu_model::Host host;                                                               \
      npu_model_body_##name(host);                                                        \
    });                                                                                   \
  }                                                                                       \
  static void npu_model_body_##name([[maybe_unused]] npu_model::Host& host)
