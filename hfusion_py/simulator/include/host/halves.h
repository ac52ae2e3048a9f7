// The host's 16-bit floats, from opbase.
#pragma once

#include "../api/float16.h"

namespace npu_model {

template <int kFraction>
struct HostFloat16 {
  using Value = Float16<kFraction>;
  HostFloat16() = default;
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  HostFloat16(T number) : val(__builtin_bit_cast(uint16_t, Value(number))) {
    if (kFraction == 10 && std::is_same_v<T, uint16_t>) val = number;  // It is taken for bits.
  }
  float toFloat() const { return float(__builtin_bit_cast(Value, val)); }
  operator float() const { return toFloat(); }
  union {
    uint16_t val = 0, value;
  };
};

}  // namespace npu_model

namespace Ops::Base {
using fp16_t = npu_model::HostFloat16<10>;
using bfloat16 = npu_model::HostFloat16<7>;
}  // namespace Ops::Base
