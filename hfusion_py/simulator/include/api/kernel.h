// What frames a kernel: qualifiers, tiling data, the core's index and its overflow mode.
#pragma once

#include "registers.h"

#ifndef __global__
#define __global__
#endif
#define __aicore__
#define __vector__
#define __gm__
#define __ubuf__
#define GM_ADDR __gm__ uint8_t*

enum KernelMetaType {
  KERNEL_TYPE_AIV_ONLY,
  KERNEL_TYPE_AIC_ONLY,
  KERNEL_TYPE_MIX_AIV_1_0 = 4,
  KERNEL_TYPE_MIX_AIC_1_0,
  KERNEL_TYPE_MIX_AIC_1_1,
  KERNEL_TYPE_MIX_AIC_1_2,
  KERNEL_TYPE_AICORE,
  KERNEL_TYPE_VECTORCORE,
  KERNEL_TYPE_MIX_AICORE,
  KERNEL_TYPE_MIX_VECTOR_CORE
};
#define KERNEL_TASK_TYPE_DEFAULT(type)                                             \
  static_assert(type == KERNEL_TYPE_AIV_ONLY || type == KERNEL_TYPE_MIX_AIV_1_0 || \
                type == KERNEL_TYPE_AICORE)
#define KERNEL_TASK_TYPE(key, type) KERNEL_TASK_TYPE_DEFAULT(type)

#define REGISTER_TILING_DEFAULT(Struct) using NpuModelTiling [[maybe_unused]] = Struct
#define GET_TILING_DATA(name, address) GET_TILING_DATA_WITH_STRUCT(NpuModelTiling, name, address)
#define GET_TILING_DATA_WITH_STRUCT(Struct, name, address) \
  Struct name;                                             \
  ::npu_model::GetTiling({"GET_TILING_DATA", {__FILE__, __LINE__}}, {address}, &name, sizeof(name))
#define TILING_KEY_IS(key) (::npu_model::TilingKey() == (key))

#define ASSERT(condition) \
  ::npu_model::Require({"ASSERT", {__FILE__, __LINE__}}, !!(condition), "failed: " #condition)

namespace npu_model {

// Each %d takes an integer of any width, as on the device.
template <typename... Numbers>
void Assert(Call call, bool holds, const char* format = "failed", Numbers... numbers) {
  if (holds) return;
  const long long values[] = {static_cast<long long>(numbers)..., 0};
  char text[400] = {};
  for (unsigned length = 0, used = 0; *format && *format != '\n' && length < 360; ++format) {
    if (format[0] == '%' && format[1] == 'd' && used < sizeof...(numbers))
      length += __builtin_snprintf(text + length, 24, "%lld", values[used++]), ++format;
    else text[length++] = *format;
  }
  Require(call, false, text);
}

}  // namespace npu_model

#define ascendc_assert(...) \
  ::npu_model::Assert({"ascendc_assert", {__FILE__, __LINE__}}, __VA_ARGS__)

namespace AscendC {

constexpr int32_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256;
constexpr int32_t DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8;

inline int64_t GetBlockIdx() { return npu_model::CoreIndex(); }
inline int64_t GetBlockNum() { return npu_model::CoreCount() / npu_model::TaskRatio(); }
// A kernel is passed the user's part of the workspace. The model has no other.
inline GM_ADDR GetUserWorkspace(GM_ADDR workspace) { return workspace; }

struct AscendCUtils {
  static void SetOverflow(uint64_t keepsInfAndNan) {
    npu_model::SetSaturation(SaturationMode::FLOAT, keepsInfAndNan != 1);
  }
  template <typename T, bool isSetMask = true>
  static void SetMask(uint64_t high, uint64_t low) {
    if (isSetMask) npu_model::SetMaskBits(high, low);
  }
  template <typename T, bool isSetMask = true>
  static void SetMask(int32_t length) {
    if (isSetMask) npu_model::SetMaskLength(length < 128 ? length : 128);
  }
  template <typename T>
  static void SetMaskCount() {
    npu_model::SetMaskMode(true);
  }
  template <typename T>
  static void SetMaskNorm() {
    npu_model::SetMaskMode(false);
  }
  static int64_t GetRsvdCnt(NPU_MODEL_SITE) {
    return npu_model::GetRegister({"GetRsvdCnt", site}, npu_model::Register::Kept);
  }
  static void ResetMask() { AscendC::ResetMask(); }
};

template <SaturationMode mode>
void SetSaturationFlag(bool saturates, NPU_MODEL_SITE) {
  npu_model::Require({"SetSaturationFlag", site}, __NPU_ARCH__ == 2201,
                     "only A2 and A3 have this call");
  npu_model::SetSaturation(mode, saturates);
}

}  // namespace AscendC
