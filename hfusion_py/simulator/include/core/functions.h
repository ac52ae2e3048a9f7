// The element-wise functions: a row for each call, with its types, rules and meaning.
#pragma once

#include "approximations.h"

namespace npu_model {

enum Rule : uint32_t {
  kReadsDst = 1,
  kFlushes = 2,       // On the 950, unless a config says otherwise.
  kHighLevel = 4,     // Takes temporary space.
  kApart = 8,         // The destination may not be a source.
  kAccumulates = 16,  // Repeats may chain through the second source.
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

#define NPU_MODEL_REAL(value) [](Reals& x) -> double { return value; }
#define NPU_MODEL_INTEGER(value) [](Integers& x) -> uint64_t { return value; }
#define NPU_MODEL_BOTH(value) NPU_MODEL_REAL(value), NPU_MODEL_INTEGER(value)
#define NPU_MODEL_MATH_ROW(name, halfTemporary, floatTemporary, value) \
  {name, kFloats, 0, kMath, NPU_MODEL_REAL(value), nullptr, nullptr, halfTemporary, floatTemporary}

constexpr Types kScalarExtras = kInt8 | kInt64 | kBF16;
constexpr auto Div = NPU_MODEL_REAL(x.a / x.b);
constexpr auto WholeDiv = NPU_MODEL_INTEGER(Quotient(x, x.a, x.b));
constexpr auto Max = NPU_MODEL_REAL(Larger(x.a, x.b));
constexpr auto WholeMax = NPU_MODEL_INTEGER(IntegerLess(x.a, x.b, x.type) ? x.b : x.a);
constexpr auto Min = NPU_MODEL_REAL(Smaller(x.a, x.b));
constexpr auto WholeMin = NPU_MODEL_INTEGER(IntegerLess(x.a, x.b, x.type) ? x.a : x.b);
constexpr auto AddProduct = NPU_MODEL_REAL(MultiplyAdd(x, x.a, x.b, x.old));
constexpr auto WholeAddProduct = NPU_MODEL_INTEGER(x.a * x.b + x.old);

inline constexpr Function kFunctions[] = {
    {"Add", kCommon, kNumbers, kAccumulates, NPU_MODEL_BOTH(x.a + x.b)},
    {"Sub", kCommon, kNumbers, kAccumulates, NPU_MODEL_BOTH(x.a - x.b)},
    {"Mul", kCommon, kNumbers & ~kInt8, kAccumulates, NPU_MODEL_BOTH(x.a * x.b)},
    {"Div", kFloats, kInts & ~kInt8, kFlushes | kDivides, Div, WholeDiv},
    {"Max", kCommon, kNumbers, kAccumulates, Max, WholeMax},
    {"Min", kCommon, kNumbers, kAccumulates, Min, WholeMin},
    {"AddRelu", kFloats | kI16, 0, 0, NPU_MODEL_REAL(Larger(x.a + x.b, 0)),
     NPU_MODEL_INTEGER(std::max<int16_t>(x.a + x.b, 0))},
    {"SubRelu", kFloats | kI16, 0, 0, NPU_MODEL_REAL(Larger(x.a - x.b, 0)),
     NPU_MODEL_INTEGER(std::max<int16_t>(x.a - x.b, 0))},
    {"MulAddRelu", kFloats, 0, kReadsDst,
     NPU_MODEL_REAL(Larger(MultiplyAdd(x, x.a, x.old, x.b), 0))},
    {"Adds", kCommon, kScalarExtras, 0, NPU_MODEL_BOTH(x.a + x.b)},
    {"Subs", 0, kCommon | kInt64 | kBF16, 0, NPU_MODEL_BOTH(x.a - x.b)},
    {"Muls", kCommon, kInt64 | kBF16, 0, NPU_MODEL_BOTH(x.a * x.b)},
    {"Divs", 0, kFloats | kInt64, kFlushes | kDivides, Div, WholeDiv},
    {"Maxs", kCommon, kScalarExtras, 0, Max, WholeMax},
    {"Mins", kCommon, kScalarExtras, 0, Min, WholeMin},
    {"Neg", 0, kFloats | kSigned, 0, NPU_MODEL_BOTH(-x.a)},
    {"Exp", kFloats, 0, kFlushes, NPU_MODEL_REAL(std::exp(x.a))},
    {"Ln", kFloats, 0, kFlushes, NPU_MODEL_REAL(std::log(x.a))},
    {"Sqrt", kFloats, 0, kFlushes, NPU_MODEL_REAL(std::sqrt(x.a))},
    {"Rsqrt", kFloats, 0, kFlushes, NPU_MODEL_REAL((x.precise ? 1 : kEstimate) / std::sqrt(x.a))},
    {"Reciprocal", kFloats, kInt64, kFlushes, NPU_MODEL_REAL((x.precise ? 1 : kEstimate) / x.a),
     NPU_MODEL_INTEGER(Quotient(x, 1, x.a))},
    {"Abs", kFloats, kSigned, 0, NPU_MODEL_REAL(std::fabs(x.a)),
     NPU_MODEL_INTEGER(int64_t(x.a) < 0 ? -x.a : x.a)},
    {"Relu", kFloats | kI32, kI64, 0, NPU_MODEL_REAL(Larger(x.a, 0)),
     NPU_MODEL_INTEGER(int64_t(x.a) < 0 ? 0 : x.a)},
    {"LeakyRelu", kFloats, 0, 0, NPU_MODEL_REAL(x.a < 0 ? x.a * x.b : x.a)},
    {"Axpy", kFloats, kInt64 | kBF16, kReadsDst, AddProduct, WholeAddProduct},
    {"MulAddDst", kFloats, kInt64, kReadsDst, AddProduct, WholeAddProduct},
    {"FusedMulAdd", kFloats, kInt64 | kBF16, kReadsDst,
     NPU_MODEL_REAL(MultiplyAdd(x, x.a, x.old, x.b)), NPU_MODEL_INTEGER(x.a * x.old + x.b)},
    {"CreateVecIndex", kCommon, kI8 | kI64, 0, NPU_MODEL_BOTH(x.a + x.lane * x.b)},
    {"Arange", kCommon, kI64, 0, NPU_MODEL_BOTH(x.a + x.lane * x.b)},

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
    {"Trunc", kFloats, 0, kHighLevel, NPU_MODEL_REAL(Whole(x, RoundMode::CAST_TRUNC)), nullptr,
     nullptr, 512, 256},
    {"Gelu", kFloats, 0, kHighLevel, Gelu, nullptr, nullptr, 768, 768},
    NPU_MODEL_MATH_ROW("Tanh", 1024, 256, Tanh(x.a)),
    NPU_MODEL_MATH_ROW("Sin", 2048, 768, Periodic(x, std::sin, Sin)),
    NPU_MODEL_MATH_ROW("Cos", 2048, 768, Periodic(x, std::cos, Cos)),
    NPU_MODEL_MATH_ROW("Tan", 2560, 1024,
                       std::fabs(x.a) == 65504 ? kOutOfRange : Periodic(x, std::tan, Tan)),
    NPU_MODEL_MATH_ROW("Atan", 3072, 1280, Atan(x.a)),
    NPU_MODEL_MATH_ROW("Asin", 1536, 512, Within(x.a, -1, 1, Asin(x.a))),
    NPU_MODEL_MATH_ROW("Acos", 1536, 512, Within(x.a, -1, 1, -(Asin(x.a) - kHalfPi))),
    NPU_MODEL_MATH_ROW("Sinh", 1024, 256, Sinh(x.a)),
    NPU_MODEL_MATH_ROW("Cosh", 1536, 512, Cosh(x.a)),
    NPU_MODEL_MATH_ROW("Asinh", 768, 768, Within(x.a, -65504, 65504, Asinh(x.a))),
    NPU_MODEL_MATH_ROW("Acosh", 512, 256, Within(x.a, 1, 65504, Acosh(x.a))),
    NPU_MODEL_MATH_ROW("Atanh", 1024, 256, Within(std::fabs(x.a), 0.001, 0.99, std::atanh(x.a))),
    NPU_MODEL_MATH_ROW("Lgamma", 6656, 2048, Lgamma(x.a)),
    NPU_MODEL_MATH_ROW("Erf", 2048, 768, Erf(x.a)),
    NPU_MODEL_MATH_ROW("Log", 0, 0, Ln(x.a)),
    NPU_MODEL_MATH_ROW("Log2", 256, 0, Ln(x.a) * float(M_LOG2E)),
    NPU_MODEL_MATH_ROW("Log10", 0, 0, RoundedTo(x.type, Ln(x.a)) * RoundedTo(x.type, M_LOG10E)),
    NPU_MODEL_MATH_ROW("Floor", 512, 0, Whole(x, RoundMode::CAST_FLOOR)),
    NPU_MODEL_MATH_ROW("Ceil", 512, 256, Whole(x, RoundMode::CAST_CEIL)),
    NPU_MODEL_MATH_ROW("Round", 256, 0, Whole(x, RoundMode::CAST_RINT)),
    NPU_MODEL_MATH_ROW("Fmod", 2048, 256, Fmod(x)),
    NPU_MODEL_MATH_ROW("Sigmoid", 256, 256, 1 / (1 + std::exp(-x.a))),
};

}  // namespace meaning

inline const Function& FunctionOf(Call call) {
  for (const Function& function : meaning::kFunctions)
    if (function.name[0] == call.name[0] && IsCall(call, function.name)) return function;
  Fail(call, "the model has no such function");
}

inline Types LackedBy310P(const Function& function) {
  if (function.rules & kShifts || !std::strcmp(function.name, "Copy")) return ~Types{0};
  return std::strcmp(function.name, "Duplicate") ? kBF16 : 0;
}

// The least temporary space that a high-level call works with, in bytes.
inline uint64_t TemporaryBytes(Call call, const Function& function, Type type, uint64_t count,
                               bool hasScalar) {
  if (IsCall(call, "Power")) {
    if (current->is950) return IsFloat(type) ? 12 * count : 0;
    return (type == Type::F16 ? 2048 : (type == Type::F32 ? 1280 : 1536) + 256 * hasScalar) +
           256 * current->is310p;
  }
  if (current->is950 && IsCall(call, "Lgamma")) return 4 * count;
  if (current->is950 && IsCall(call, "Round")) return 0;
  if (current->is310p && IsCall(call, "Round")) return type == Type::F16 ? 512 : 256;
  return SizeOf(type) == 2 ? function.halfTemporary : function.floatTemporary;
}

}  // namespace npu_model
