// The kernel's side of opbase, the library that CANN's operator repositories share.
#pragma once

namespace Ops::Base {

template <typename T>
constexpr T CeilDiv(T a, T b) {
  return (uint64_t(a) + b - 1) / b;
}
template <typename T>
constexpr T CeilAlign(T a, T b) {
  return CeilDiv(a, b) * b;
}
template <typename T>
constexpr T FloorDiv(T a, T b) {
  return a / b;
}
template <typename T>
constexpr T FloorAlign(T a, T b) {
  return a / b * b;
}
constexpr uint32_t GetUbBlockSize() { return 32; }
constexpr uint32_t GetVRegSize() { return 256; }

}  // namespace Ops::Base
