// The 16-bit floats.
#pragma once

#include <stdint.h>

namespace npu_model {

// A 16-bit float that converts and does nothing else: the chip's scalar unit may do no more.
template <int kFraction>
class Float16 {
 public:
  Float16() = default;
  constexpr Float16(double value) : bits_(Nearest(value)) {}

#ifndef NPU_MODEL_USER  // Shipped kernels do compute with them, by way of float.
  explicit
#endif
      constexpr operator float() const {
    int field = (bits_ & 0x7FFF) >> kFraction, fraction = bits_ % kOne;
    double magnitude = field == 0 ? fraction : fraction + kOne;
    for (int step = field ? field : 1; step > kBias + kFraction; --step) magnitude *= 2;
    for (int step = field ? field : 1; step < kBias + kFraction; ++step) magnitude /= 2;
    if (field == 2 * kBias + 1) magnitude = fraction ? __builtin_nan("") : __builtin_inf();
    return static_cast<float>(bits_ >> 15 ? -magnitude : magnitude);
  }

#ifdef NPU_MODEL_USER
  constexpr Float16 operator-() const { return -float(*this); }
  Float16& operator+=(float other) { return *this = *this + other; }
  Float16& operator-=(float other) { return *this = *this - other; }
  Float16& operator*=(float other) { return *this = *this * other; }
  Float16& operator/=(float other) { return *this = *this / other; }
#endif

 private:
  static constexpr int kOne = 1 << kFraction, kBias = (1 << (14 - kFraction)) - 1;
  static constexpr int kInfinity = (2 * kBias + 1) * kOne;

  // By arithmetic alone, so that a kernel can have constexpr constants.
  static constexpr uint16_t Nearest(double value) {
    if (value != value) return kInfinity + kOne / 2;
    int sign = __builtin_copysign(1.0, value) < 0 ? 0x8000 : 0, field = kBias + kFraction;
    double scaled = sign ? -value : value;
    if (scaled > 1e39) return static_cast<uint16_t>(sign + kInfinity);
    for (; scaled >= 2 * kOne; ++field) scaled /= 2;
    for (; scaled < kOne && field > 1; --field) scaled *= 2;
    int whole = static_cast<int>(scaled);
    if (scaled - whole > 0.5 || (scaled - whole == 0.5 && whole % 2)) ++whole;
    int magnitude = (field - 1) * kOne + whole;
    return static_cast<uint16_t>(sign + (magnitude < kInfinity ? magnitude : kInfinity));
  }

  uint16_t bits_;
};

}  // namespace npu_model
