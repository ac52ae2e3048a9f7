// Printing and assertions.
#pragma once

#include "library.h"

namespace npu_model {

template <typename T>
auto Printable(T value) {
  if constexpr (std::is_class_v<T>) return static_cast<float>(value);
  else return value;
}

inline void Dump(const char* memory, uint32_t label, const std::vector<double>& values) {
  std::printf("DumpTensor: desc=%u, core=%ld, position=%s\n[", label, long(CoreIndex()), memory);
  for (size_t i = 0; i < values.size(); ++i) {
    std::printf(i ? ", " : "");
    IsUndefined(values[i]) ? std::printf("?") : std::printf("%.10g", values[i]);
  }
  std::printf("]\n");
}

template <typename... Arguments>
void Assert(Site site, bool holds, const char* text, const char* format = "",
            Arguments... arguments) {
  if (holds) return;
  char message[512];
  int length = std::snprintf(message, 256, "failed: %s%s", text, *format ? ": " : "");
  std::snprintf(message + std::min(length, 255), 256, format, Printable(arguments)...);
  Require({"the assertion", site}, false, message);
}

}  // namespace npu_model

#undef ascendc_assert
#define ascendc_assert(condition, ...) \
  ::npu_model::Assert({__FILE__, __LINE__}, !!(condition), #condition, ##__VA_ARGS__)
#define ASCENDC_ASSERT(condition, ...) ascendc_assert(condition)
#define ASCENDC_DEBUG_ASSERT(condition, ...) ascendc_assert(condition)
#define KERNEL_LOG(...)
// On the chip ASSERT expands to nothing, so it need not compile. The marks let builder.py drop it.
#undef ASSERT
#define ASSERT(...)                                                                              \
  NPU_MODEL_ASSERT_START ::npu_model::Require({"ASSERT", {__FILE__, __LINE__}}, !!(__VA_ARGS__), \
                                              "failed: " #__VA_ARGS__) NPU_MODEL_ASSERT_END

namespace AscendC {

template <typename... Arguments>
void printf(const char* format, Arguments... arguments) {
  std::printf(format, npu_model::Printable(arguments)...);
}
template <typename... Arguments>
void PRINTF(const char* format, Arguments... arguments) {
  AscendC::printf(format, arguments...);
}

// An element that nothing has written shows as a question mark.
template <typename T>
void DumpTensor(const LocalTensor<T>& tensor, uint32_t label, uint32_t count, const ShapeInfo& = {},
                NPU_MODEL_SITE) {
  std::vector<double> values(count);
  npu_model::ReadReals({"DumpTensor", site}, tensor.Erased(), count, values.data(), true);
  npu_model::Dump("UB", label, values);
}
template <typename T>
void DumpTensor(const GlobalTensor<T>& tensor, uint32_t label, uint32_t count,
                const ShapeInfo& = {}) {
  const T* data = tensor.GetPhyAddr();
  std::vector<double> values;
  for (uint32_t i = 0; i < count; ++i) values.push_back(npu_model::Printable(data[i]));
  npu_model::Dump("GM", label, values);
}
template <typename Tensor>
void DumpAccChkPoint(const Tensor& tensor, uint32_t label, uint32_t offset, uint32_t count) {
  DumpTensor(tensor[offset], label, count);
}

inline void Trap(NPU_MODEL_SITE) {
  npu_model::Require({"Trap", site}, false, "the kernel stopped itself");
}

// It counts calls, not time.
inline int64_t GetSystemCycle() { return npu_model::ClockTicks(); }

}  // namespace AscendC
