// What the element-wise calls compute in one lane.
#pragma once

#include "local_memory.h"

namespace npu_model {

// One lane's inputs. A function sets `unspecified` where the vendor promises no result.
template <typename Value>
struct Inputs {
  const Call& call;
  Value a, b, old;
  Type type;
  uint64_t lane;
  bool precise;
  const char* unspecified = nullptr;

  Value Unspecified(const char* reason) {
    unspecified = reason;
    return 0;
  }
};
using Reals = Inputs<double>;
using Integers = Inputs<uint64_t>;  // Sign-extended, and unsigned so that they wrap.

namespace meaning {

// Reciprocal and Rsqrt are estimates, which miss an accuracy of 1e-3.
constexpr double kEstimate = 1 - 1.0 / 512;

// These go through Cast, which loses the sign of a zero. The 310P casts to int32_t and back.
inline double Whole(Reals& x, RoundMode mode) {
  if (current->is310p && !(std::fabs(x.a) <= INT32_MAX))
    return x.Unspecified("rounded a number outside int32_t");
  return current->is310p ? RoundToWhole(x.a, mode) + 0.0 : x.a == 0 ? 0 : RoundToWhole(x.a, mode);
}

// Whether the product is rounded is unconfirmed, so odd lanes round it and even lanes do not.
inline double MultiplyAdd(Reals& x, double a, double b, double c) {
  return (x.lane % 2 ? RoundedTo(x.type, a * b) : a * b) + c;
}

inline double Fmod(Reals& x) {
  float a = float(x.a), b = float(x.b), multiple = std::trunc(a / b) * b;
  if (current->is310p && !(std::fabs(a / b) <= 0x1p31f))
    return x.Unspecified("had a quotient outside int32_t");
  return a - multiple;
}
inline double Gelu(Reals& x) {
  return x.a / (1 + std::exp(-1.5957691216057308 * (x.a + 0.044715 * x.a * x.a * x.a)));
}
inline uint64_t Power(Integers& x) {
  if (int64_t(x.b) < 0 && Has(kSigned, x.type)) {
    if (!current->is950)
      return x.Unspecified("had a negative exponent, and inverted a power that may have wrapped");
    return x.a == 1 || x.a + 1 == 0 ? (x.b & 1 ? x.a : 1) : 0;
  }
  // A2 squares up to the exponent's highest bit, and then multiplies once for each step left.
  if (!current->is950 && x.b > 65536 && x.b - (uint64_t{1} << (63 - __builtin_clzll(x.b))) > 65536)
    Fail(x.call, "its loop would run over 65536 times for the exponent %ld", long(x.b));
  uint64_t result = 1;
  for (uint64_t base = x.a, exponent = x.b; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

inline uint64_t Quotient(Integers& x, uint64_t a, uint64_t b) {
  if (b == 0) return x.Unspecified("divided an integer by zero");
  if (!Has(kSigned, x.type)) return a / b;
  if (int64_t(b) == -1 && a == ~(AllBits(x.type) >> 1))
    return x.Unspecified("had a quotient that overflows");
  return int64_t(a) / int64_t(b);
}

inline Lane Merged(uint64_t bits, uint64_t unknown, Lane a, Lane b) {
  return {bits, unknown, a.unknown & unknown ? a.origin : b.origin};
}
inline Lane Same(Lane a, Lane, Type) { return a; }
inline Lane Not(Lane a, Lane, Type) { return {~a.bits, a.unknown, a.origin}; }
inline Lane Xor(Lane a, Lane b, Type) {
  return Merged(a.bits ^ b.bits, a.unknown | b.unknown, a, b);
}
inline Lane And(Lane a, Lane b, Type) {
  return Merged(a.bits & b.bits,
                (a.unknown | b.unknown) & (a.bits | a.unknown) & (b.bits | b.unknown), a, b);
}
inline Lane Or(Lane a, Lane b, Type type) {
  return Not(And(Not(a, a, type), Not(b, b, type), type), a, type);
}

// A signed shift to the left keeps the sign bit.
inline Lane ShiftLeft(Lane a, Lane amount, Type type) {
  uint64_t kept = Has(kSigned, type) ? ~(AllBits(type) >> 1) : 0;
  auto shift = [&](uint64_t bits) {
    return (bits & kept) | (amount.bits < 64 ? bits << amount.bits & ~kept : 0);
  };
  return {shift(a.bits), shift(a.unknown), a.origin};
}
inline Lane ShiftRight(Lane a, Lane amount, Type type) {
  auto shift = [&](uint64_t bits) -> uint64_t {
    if (Has(kSigned, type)) return ToInteger(bits, type) >> std::min<uint64_t>(amount.bits, 63);
    return amount.bits < 64 ? bits >> amount.bits : 0;
  };
  return {shift(a.bits), shift(a.unknown), a.origin};
}

}  // namespace meaning
}  // namespace npu_model
