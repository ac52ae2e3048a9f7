// What the element-wise calls compute in one lane.
#pragma once

#include "local_memory.h"

namespace npu_model {

// One lane's inputs. A function sets `unspecified` where the vendor promises no result.
template <typename Value>
struct Inputs {
  Value a, b, old;
  Type type;
  uint64_t lane;
  bool precise;
  const char* unspecified;

  Value Unspecified(const char* reason) {
    unspecified = reason;
    return 0;
  }
};
using Reals = Inputs<double>;
using Integers = Inputs<uint64_t>;  // Sign-extended, and unsigned so that they wrap.

namespace meaning {

// The result outside a documented input range. NaN would too often be the right answer.
constexpr double kOutOfRange = 12345;
// Reciprocal and Rsqrt are estimates, which miss an accuracy of 1e-3.
constexpr double kEstimate = 1 - 1.0 / 512;

inline double Within(double x, double low, double high, double (*function)(double)) {
  return x < low || x > high ? kOutOfRange : function(x);
}
inline double Periodic(Reals& x, double (*function)(double)) {
  return x.precise || std::isinf(x.a) ? function(x.a) : Within(x.a, -65504, 65504, function);
}
// These go through Cast, which loses the sign of a zero.
inline double Integral(double x, RoundMode mode) { return x == 0 ? 0 : RoundToWhole(x, mode); }

// Whether the product is rounded is unconfirmed, so odd lanes round it and even lanes do not.
inline double MultiplyAdd(Reals& x, double a, double b, double c) {
  return (x.lane % 2 ? RoundedTo(x.type, a * b) : a * b) + c;
}

inline double Tanh(Reals& x) {
  float grown = float(std::exp(2 * double(float(Smaller(Larger(x.a, -8.8), 8.8)))));
  return (grown - 1) / (grown + 1);
}
inline double Atanh(Reals& x) {
  return std::fabs(x.a) <= 0.001 || std::fabs(x.a) >= 0.99 ? kOutOfRange : std::atanh(x.a);
}
inline double Fmod(Reals& x) {
  float a = float(x.a), b = float(x.b), multiple = std::trunc(a / b) * b;
  return a - multiple;
}
inline double Gelu(Reals& x) {
  return x.a / (1 + std::exp(-1.5957691216057308 * (x.a + 0.044715 * x.a * x.a * x.a)));
}
inline double Lgamma(Reals& x) {
  int sign;
  return lgamma_r(x.a, &sign);
}
inline double Power(Reals& x) {
  if (x.b == 0 || x.a == 1) return 1;
  if (std::isnan(x.a) || std::isnan(x.b))
    return x.Unspecified("had a NaN operand, for which the result is unconfirmed");
  if (x.a < 0 && x.b != std::floor(x.b)) return NAN;
  if (x.a == -1 && std::isinf(x.b)) return NAN;  // exp(inf * ln 1)
  return std::pow(x.a, x.b);
}
inline uint64_t Power(Integers& x) {
  if (int64_t(x.b) < 0)
    return x.Unspecified("had a negative exponent, for which the result is unconfirmed");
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

template <typename V>
V Add(Inputs<V>& x) {
  return x.a + x.b;
}
template <typename V>
V Sub(Inputs<V>& x) {
  return x.a - x.b;
}
template <typename V>
V Mul(Inputs<V>& x) {
  return x.a * x.b;
}
template <typename V>
V Neg(Inputs<V>& x) {
  return -x.a;
}
template <typename V>
V Progression(Inputs<V>& x) {
  return x.a + V(x.lane) * x.b;
}
inline double Div(Reals& x) { return x.a / x.b; }
inline uint64_t Div(Integers& x) { return Quotient(x, x.a, x.b); }
inline double Max(Reals& x) { return Larger(x.a, x.b); }
inline uint64_t Max(Integers& x) { return IntegerLess(x.a, x.b, x.type) ? x.b : x.a; }
inline double Min(Reals& x) { return Smaller(x.a, x.b); }
inline uint64_t Min(Integers& x) { return IntegerLess(x.a, x.b, x.type) ? x.a : x.b; }
inline double AddProduct(Reals& x) { return MultiplyAdd(x, x.a, x.b, x.old); }
inline uint64_t AddProduct(Integers& x) { return x.a * x.b + x.old; }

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
