// The element types.
#pragma once

#include "../core/interface.h"
#include "float16.h"

using half = npu_model::Float16<10>;
using bfloat16_t = npu_model::Float16<7>;

namespace AscendC {
// Only tensors have this type. Two elements share a byte.
struct int4b_t {
  uint8_t pair;
};
}  // namespace AscendC

namespace npu_model {

template <typename T>
struct Element;
#define NPU_MODEL_ELEMENT(T, tag)            \
  template <>                                \
  struct Element<T> {                        \
    static constexpr Type kType = Type::tag; \
  };
NPU_MODEL_ELEMENT(int8_t, I8)
NPU_MODEL_ELEMENT(uint8_t, U8)
NPU_MODEL_ELEMENT(int16_t, I16)
NPU_MODEL_ELEMENT(uint16_t, U16)
NPU_MODEL_ELEMENT(int32_t, I32)
NPU_MODEL_ELEMENT(uint32_t, U32)
NPU_MODEL_ELEMENT(int64_t, I64)
NPU_MODEL_ELEMENT(uint64_t, U64)
NPU_MODEL_ELEMENT(half, F16)
NPU_MODEL_ELEMENT(bfloat16_t, BF16)
NPU_MODEL_ELEMENT(float, F32)
NPU_MODEL_ELEMENT(double, F64)
NPU_MODEL_ELEMENT(bool, Bool)
NPU_MODEL_ELEMENT(AscendC::int4b_t, I4)
#undef NPU_MODEL_ELEMENT

template <typename T>
constexpr uint64_t kPerByte = Element<T>::kType == Type::I4 ? 2 : 1;

constexpr bool kIs950 = __NPU_ARCH__ == 3510, kIs310P = __NPU_ARCH__ == 2002;
constexpr uint32_t kUbBytes = (kIs950 || kIs310P ? 256 : 192) * 1024;

inline Call OnlyOn950(Call call) {
  return Require(call, kIs950, "only the 950 has this call"), call;
}
inline Call OnlyOn310P(Call call) {
  return Require(call, kIs310P, "only the 310P has this call"), call;
}
inline Call NotOn310P(Call call) {
  return Require(call, !kIs310P, "the 310P lacks this call"), call;
}

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the model needs a little-endian host");

template <typename T>
uint64_t BitsOf(const T& value) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <typename T>
T FromBits(uint64_t bits) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

}  // namespace npu_model

namespace AscendC {

inline float ToFloat(const bfloat16_t& value) { return static_cast<float>(value); }
inline bfloat16_t ToBfloat16(const float& value) { return value; }

template <typename T, typename U>
U GetScalarBitcodeValue(T value) {
  return npu_model::FromBits<U>(npu_model::BitsOf(value));
}

}  // namespace AscendC
