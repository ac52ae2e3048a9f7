// The arithmetic of opbase.
#pragma once

namespace Ops::Base {

// A divisor of 0 is no fault here.
template <typename T>
T FloorDiv(T a, T b) {
  return b ? a / b : a;
}
template <typename T>
T CeilDiv(T a, T b) {
  return b ? a / b + (a % b && (a < 0) == (b < 0)) : a;
}
template <typename T>
T FloorAlign(T a, T b) {
  return FloorDiv(a, b) * b;
}
template <typename T>
T CeilAlign(T a, T b) {
  T aligned;
  return __builtin_mul_overflow(CeilDiv(a, b), b, &aligned) ? std::numeric_limits<T>::max()
                                                            : aligned;
}
template <typename T>
bool IsFloatEqual(T a, T b) {
  return a == b || std::fabs(a - b) <= std::numeric_limits<T>::epsilon();
}

}  // namespace Ops::Base
