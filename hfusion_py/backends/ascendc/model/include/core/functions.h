// The element-wise functions: a row for each call, with its types, rules and meaning.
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

enum Rule : uint32_t {
  kReadsDst = 1,
  kFlushes = 2,      // On the 950, unless a config says otherwise.
  kHighLevel = 4,    // Takes temporary space.
  kApart = 8,        // The destination may not be a source.
  kAccumulates = 16, // Repeats may chain through the second source.
  kShifts = 32,
  kDivides = 64,
  kMath = kHighLevel | kApart,
};

struct Function {
  const char* name;
  Types onA2, addedBy950;
  uint32_t rules;
  double (*real)(Reals&);
  uint64_t (*integer)(Integers&) = nullptr;
  Lane (*bitwise)(Lane, Lane, Type) = nullptr;  // Follows undefined bits one by one.
  uint32_t halfTemporary = 0, floatTemporary = 0;
};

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
  if (std::isnan(x.a) || std::isnan(x.b)) return x.Unspecified("had a NaN operand, for which the result is unconfirmed");
  if (x.a < 0 && x.b != std::floor(x.b)) return NAN;
  if (x.a == -1 && std::isinf(x.b)) return NAN;  // exp(inf * ln 1)
  return std::pow(x.a, x.b);
}
inline uint64_t Power(Integers& x) {
  if (int64_t(x.b) < 0) return x.Unspecified("had a negative exponent, for which the result is unconfirmed");
  uint64_t result = 1;
  for (uint64_t base = x.a, exponent = x.b; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

inline uint64_t Quotient(Integers& x, uint64_t a, uint64_t b) {
  if (b == 0) return x.Unspecified("divided an integer by zero");
  if (!Has(kSigned, x.type)) return a / b;
  if (int64_t(b) == -1 && a == ~(AllBits(x.type) >> 1)) return x.Unspecified("had a quotient that overflows");
  return int64_t(a) / int64_t(b);
}

template <typename V> V Add(Inputs<V>& x) { return x.a + x.b; }
template <typename V> V Sub(Inputs<V>& x) { return x.a - x.b; }
template <typename V> V Mul(Inputs<V>& x) { return x.a * x.b; }
template <typename V> V Neg(Inputs<V>& x) { return -x.a; }
template <typename V> V Progression(Inputs<V>& x) { return x.a + V(x.lane) * x.b; }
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
inline Lane Xor(Lane a, Lane b, Type) { return Merged(a.bits ^ b.bits, a.unknown | b.unknown, a, b); }
inline Lane And(Lane a, Lane b, Type) {
  return Merged(a.bits & b.bits, (a.unknown | b.unknown) & (a.bits | a.unknown) & (b.bits | b.unknown), a, b);
}
inline Lane Or(Lane a, Lane b, Type type) { return Not(And(Not(a, a, type), Not(b, b, type), type), a, type); }

// A signed shift to the left keeps the sign bit.
inline Lane ShiftLeft(Lane a, Lane amount, Type type) {
  uint64_t kept = Has(kSigned, type) ? ~(AllBits(type) >> 1) : 0;
  auto shift = [&](uint64_t bits) { return (bits & kept) | (amount.bits < 64 ? bits << amount.bits & ~kept : 0); };
  return {shift(a.bits), shift(a.unknown), a.origin};
}
inline Lane ShiftRight(Lane a, Lane amount, Type type) {
  auto shift = [&](uint64_t bits) -> uint64_t {
    if (Has(kSigned, type)) return ToInteger(bits, type) >> std::min<uint64_t>(amount.bits, 63);
    return amount.bits < 64 ? bits >> amount.bits : 0;
  };
  return {shift(a.bits), shift(a.unknown), a.origin};
}

#define NPU_MODEL_REAL(value) [](Reals& x) -> double { return value; }
#define NPU_MODEL_INTEGER(value) [](Integers& x) -> uint64_t { return value; }
#define NPU_MODEL_MATH_ROW(name, halfTemporary, floatTemporary, value) \
  {name, kFloats, 0, kMath, NPU_MODEL_REAL(value), nullptr, nullptr, halfTemporary, floatTemporary}

constexpr Types kScalarExtras = kInt8 | kInt64 | kBF16;

inline constexpr Function kFunctions[] = {
    {"Add", kCommon, kNumbers, kAccumulates, Add<double>, Add<uint64_t>},
    {"Sub", kCommon, kNumbers, kAccumulates, Sub<double>, Sub<uint64_t>},
    {"Mul", kCommon, kNumbers & ~kInt8, kAccumulates, Mul<double>, Mul<uint64_t>},
    {"Div", kFloats, kInts & ~kInt8, kFlushes | kDivides, Div, Div},
    {"Max", kCommon, kNumbers, kAccumulates, Max, Max},
    {"Min", kCommon, kNumbers, kAccumulates, Min, Min},
    {"Adds", kCommon, kScalarExtras, 0, Add<double>, Add<uint64_t>},
    {"Subs", 0, kCommon | kInt64 | kBF16, 0, Sub<double>, Sub<uint64_t>},
    {"Muls", kCommon, kInt64 | kBF16, 0, Mul<double>, Mul<uint64_t>},
    {"Divs", 0, kFloats | kInt64, kFlushes | kDivides, Div, Div},
    {"Maxs", kCommon, kScalarExtras, 0, Max, Max},
    {"Mins", kCommon, kScalarExtras, 0, Min, Min},
    {"Neg", 0, kFloats | kSigned, 0, Neg<double>, Neg<uint64_t>},
    {"Exp", kFloats, 0, kFlushes, NPU_MODEL_REAL(std::exp(x.a))},
    {"Ln", kFloats, 0, kFlushes, NPU_MODEL_REAL(std::log(x.a))},
    {"Sqrt", kFloats, 0, kFlushes, NPU_MODEL_REAL(std::sqrt(x.a))},
    {"Rsqrt", kFloats, 0, kFlushes, NPU_MODEL_REAL((x.precise ? 1 : kEstimate) / std::sqrt(x.a))},
    {"Reciprocal", kFloats, kInt64, kFlushes, NPU_MODEL_REAL((x.precise ? 1 : kEstimate) / x.a),
     NPU_MODEL_INTEGER(Quotient(x, 1, x.a))},
    {"Abs", kFloats, kSigned, 0, NPU_MODEL_REAL(std::fabs(x.a)), NPU_MODEL_INTEGER(int64_t(x.a) < 0 ? -x.a : x.a)},
    {"Relu", kFloats | kI32, kI64, 0, NPU_MODEL_REAL(Larger(x.a, 0)), NPU_MODEL_INTEGER(int64_t(x.a) < 0 ? 0 : x.a)},
    {"LeakyRelu", kFloats, 0, 0, NPU_MODEL_REAL(x.a < 0 ? x.a * x.b : x.a)},
    {"Axpy", kFloats, kInt64 | kBF16, kReadsDst, AddProduct, AddProduct},
    {"MulAddDst", kFloats, kInt64, kReadsDst, AddProduct, AddProduct},
    {"FusedMulAdd", kFloats, kInt64 | kBF16, kReadsDst, NPU_MODEL_REAL(MultiplyAdd(x, x.a, x.old, x.b)),
     NPU_MODEL_INTEGER(x.a * x.old + x.b)},
    {"CreateVecIndex", kCommon, kI8 | kI64, 0, Progression<double>, Progression<uint64_t>},
    {"Arange", kCommon, kI64, 0, Progression<double>, Progression<uint64_t>},

    {"Duplicate", kWords, kNumbers | kBool, 0, nullptr, nullptr, Same},
    {"Copy", kWords, kNumbers, 0, nullptr, nullptr, Same},
    {"Not", kInt16, kInts, 0, nullptr, nullptr, Not},
    {"And", kInt16, kInts, 0, nullptr, nullptr, And},
    {"Or", kInt16, kInts, 0, nullptr, nullptr, Or},
    {"Ands", 0, kInt16 | kInt64, 0, nullptr, nullptr, And},
    {"Ors", 0, kInt16 | kInt64, 0, nullptr, nullptr, Or},
    {"ShiftLeft", kInt16 | kInt32, kInts, kShifts, nullptr, nullptr, ShiftLeft},
    {"ShiftRight", kInt16 | kInt32, kInts, kShifts, nullptr, nullptr, ShiftRight},
    {"Xor", kInt16, 0, kMath, nullptr, nullptr, Xor, 256},
    {"BitwiseXor", 0, kInts, kApart, nullptr, nullptr, Xor},

    {"Power", kFloats | kI32, kInt8 | kInt16 | kU32 | kBF16, kMath, Power, Power},
    {"Sign", kFloats, kI64, kMath, NPU_MODEL_REAL((x.a > 0) - (x.a < 0)),
     NPU_MODEL_INTEGER(int64_t(x.a) < 0 ? -1 : x.a != 0), nullptr, 768, 768},
    {"Trunc", kFloats, 0, kHighLevel, NPU_MODEL_REAL(Integral(x.a, RoundMode::CAST_TRUNC)), nullptr, nullptr, 512, 256},
    {"Gelu", kFloats, 0, kHighLevel, Gelu, nullptr, nullptr, 768, 768},
    NPU_MODEL_MATH_ROW("Tanh", 1024, 256, Tanh(x)),
    NPU_MODEL_MATH_ROW("Sin", 2048, 768, Periodic(x, std::sin)),
    NPU_MODEL_MATH_ROW("Cos", 2048, 768, Periodic(x, std::cos)),
    NPU_MODEL_MATH_ROW("Tan", 2560, 1024, std::fabs(x.a) == 65504 ? kOutOfRange : Periodic(x, std::tan)),
    NPU_MODEL_MATH_ROW("Atan", 3072, 1280, std::atan(x.a)),
    NPU_MODEL_MATH_ROW("Asin", 1536, 512, Within(x.a, -1, 1, std::asin)),
    NPU_MODEL_MATH_ROW("Acos", 1536, 512, Within(x.a, -1, 1, std::acos)),
    NPU_MODEL_MATH_ROW("Sinh", 1024, 256, std::sinh(x.a)),
    NPU_MODEL_MATH_ROW("Cosh", 1536, 512, std::cosh(x.a)),
    NPU_MODEL_MATH_ROW("Asinh", 768, 768, Within(x.a, -65504, 65504, std::asinh)),
    NPU_MODEL_MATH_ROW("Acosh", 512, 256, Within(x.a, 1, 65504, std::acosh)),
    NPU_MODEL_MATH_ROW("Atanh", 1024, 256, std::copysign(Within(std::fabs(x.a), 0.001, 0.99, std::atanh), x.a)),
    NPU_MODEL_MATH_ROW("Lgamma", 6656, 2048, Lgamma(x)),
    NPU_MODEL_MATH_ROW("Erf", 2048, 768, std::erf(Smaller(Larger(x.a, -3.92), 3.92))),
    NPU_MODEL_MATH_ROW("Log", 0, 0, std::log(x.a)),
    NPU_MODEL_MATH_ROW("Log2", 256, 0, float(std::log(x.a)) * 1.4426950408889634f),
    NPU_MODEL_MATH_ROW("Log10", 0, 0, RoundedTo(x.type, std::log(x.a)) * RoundedTo(x.type, 0.4342944819032518)),
    NPU_MODEL_MATH_ROW("Floor", 512, 0, Integral(x.a, RoundMode::CAST_FLOOR)),
    NPU_MODEL_MATH_ROW("Ceil", 512, 256, Integral(x.a, RoundMode::CAST_CEIL)),
    NPU_MODEL_MATH_ROW("Round", 256, 0, Integral(x.a, RoundMode::CAST_RINT)),
    NPU_MODEL_MATH_ROW("Fmod", 2048, 256, Fmod(x)),
    NPU_MODEL_MATH_ROW("Sigmoid", 256, 256, 1 / (1 + std::exp(-x.a))),
};

}  // namespace meaning

inline bool IsCall(Call call, const char* name) { return std::strcmp(call.name, name) == 0; }

inline const Function& FunctionOf(Call call) {
  for (const Function& function : meaning::kFunctions)
    if (function.name[0] == call.name[0] && IsCall(call, function.name)) return function;
  Fail(call, "the model has no such function");
}

// The least temporary space that a high-level call works with, in bytes.
inline uint64_t TemporaryBytes(Call call, const Function& function, Type type, uint64_t count, bool hasScalar) {
  if (IsCall(call, "Power")) {
    if (current->is950) return IsFloat(type) ? 12 * count : 0;
    return type == Type::F16 ? 2048 : (type == Type::F32 ? 1280 : 1536) + 256 * hasScalar;
  }
  if (current->is950 && IsCall(call, "Lgamma")) return 4 * count;
  if (current->is950 && IsCall(call, "Round")) return 0;
  return SizeOf(type) == 2 ? function.halfTemporary : function.floatTemporary;
}

}  // namespace npu_model
