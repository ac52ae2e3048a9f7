// The vector unit's registers: the mask, the result of a comparison, scales, and control bits.
#pragma once

#include "tensor.h"

namespace AscendC {

enum class MaskMode { NORMAL, COUNTER };
constexpr uint64_t MASK_PLACEHOLDER = 0, MASK_PLACEHOLDER_LIST[2] = {};

inline void SetMaskCount() { npu_model::SetMaskMode(true); }
inline void SetMaskNorm() { npu_model::SetMaskMode(false); }
inline void ResetMask() { npu_model::SetMaskLength(128); }
template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) {
  npu_model::SetMaskBits(high, low);
}
template <typename T, MaskMode mode = MaskMode::NORMAL>
void SetVectorMask(int32_t length) {
  if (mode == MaskMode::COUNTER) npu_model::SetMaskBits(0, length);
  else npu_model::SetMaskLength(length);
}

template <typename T>
void GetCmpMask(const LocalTensor<T>& dst, NPU_MODEL_SITE) {
  npu_model::MoveComparison({"GetCmpMask", site}, dst.Erased(), false);
}
template <typename T>
void SetCmpMask(const LocalTensor<T>& src, NPU_MODEL_SITE) {
  npu_model::MoveComparison({"SetCmpMask", site}, src.Erased(), true);
}

inline void SetDeqScale(half scale) {
  npu_model::SetRegister(npu_model::Register::DeqScale, npu_model::BitsOf(scale));
}
template <typename T, TPosition = TPosition::MAX>
void SetPadValue(T value, NPU_MODEL_SITE) {
  npu_model::NotOn310P({"SetPadValue", site});
  npu_model::SetRegister(npu_model::Register::Padding, npu_model::BitsOf(value));
}

template <typename T>
T GetReduceRepeatSumSpr(NPU_MODEL_SITE) {
  using namespace npu_model;
  return FromBits<T>(GetRegister({"GetReduceRepeatSumSpr", site}, Register::Sum));
}
template <typename T>
T GetAccVal(NPU_MODEL_SITE) {
  return GetReduceRepeatSumSpr<T>(site);
}
template <typename T>
void GetReduceRepeatMaxMinSpr(T& value, T& index, NPU_MODEL_SITE) {
  using namespace npu_model;
  value = FromBits<T>(GetRegister({"GetReduceRepeatMaxMinSpr", site}, Register::Extremum));
  index = FromBits<T>(GetRegister({"GetReduceRepeatMaxMinSpr", site}, Register::ExtremumIndex));
}
template <typename T>
void GetReduceMaxMinCount(T& value, T& index, NPU_MODEL_SITE) {
  GetReduceRepeatMaxMinSpr(value, index, site);
}

// Of the control bits only 48 has an effect: set, 16-bit floats keep inf and NaN.
template <int8_t first, int8_t last>
int64_t GetCtrlSpr(NPU_MODEL_SITE) {
  using namespace npu_model;
  return GetRegister({"GetCtrlSpr", site}, Register::Control) << (63 - last) >> (63 - last + first);
}
template <int8_t first, int8_t last>
void SetCtrlSpr(int64_t value, NPU_MODEL_SITE) {
  using namespace npu_model;
  uint64_t field = ~uint64_t{0} >> (63 - last + first) << first;
  uint64_t bits = GetRegister({"SetCtrlSpr", site}, Register::Control);
  SetRegister(Register::Control, bits = (bits & ~field) | (uint64_t(value) << first & field));
  if (field >> 48 & 1) SetSaturation(SaturationMode::FLOAT, !(bits >> 48 & 1));
}
template <int8_t first, int8_t last>
void ResetCtrlSpr(NPU_MODEL_SITE) {
  SetCtrlSpr<first, last>(int64_t{1} << 60 >> first, site);
}

inline void InitSocState(NPU_MODEL_SITE) {
  npu_model::SetAtomicMode({"InitSocState", site}, npu_model::Atomic::None);
  SetMaskNorm();
  ResetMask();
}

}  // namespace AscendC
