// Element types, and rounding to them. Values travel as double or int64_t, which hold them all.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "interface.h"

namespace npu_model {

using Types = uint32_t;
constexpr Types Only(Type type) { return 1u << static_cast<int>(type); }
constexpr Types kI8 = Only(Type::I8), kU8 = Only(Type::U8), kI16 = Only(Type::I16),
                kU16 = Only(Type::U16), kI32 = Only(Type::I32), kU32 = Only(Type::U32),
                kI64 = Only(Type::I64), kU64 = Only(Type::U64), kF16 = Only(Type::F16),
                kBF16 = Only(Type::BF16), kF32 = Only(Type::F32), kF64 = Only(Type::F64),
                kBool = Only(Type::Bool), kI4 = Only(Type::I4);
constexpr Types kInt8 = kI8 | kU8, kInt16 = kI16 | kU16, kInt32 = kI32 | kU32, kInt64 = kI64 | kU64;
constexpr Types kInts = kInt8 | kInt16 | kInt32 | kInt64, kSigned = kI8 | kI16 | kI32 | kI64;
constexpr Types kFloats = kF16 | kF32, kCommon = kFloats | kI16 | kI32;
constexpr Types kWords = kInt16 | kInt32 | kFloats | kBF16, kNumbers = kInts | kFloats | kBF16;

constexpr bool Has(Types types, Type type) { return types & Only(type); }
constexpr bool IsFloat(Type type) { return Has(kFloats | kBF16, type); }

inline const char* NameOf(Type type) {
  static constexpr const char* kNames[] = {
      "int8_t",   "uint8_t", "int16_t",    "uint16_t", "int32_t", "uint32_t", "int64_t",
      "uint64_t", "half",    "bfloat16_t", "float",    "double",  "bool",     "int4b_t"};
  return kNames[static_cast<int>(type)];
}

inline uint32_t SizeOf(Type type) {
  static constexpr uint8_t kSizes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};
  return kSizes[static_cast<int>(type)];
}

inline uint64_t AllBits(Type type) { return ~uint64_t{0} >> (64 - 8 * SizeOf(type)); }
constexpr uint64_t RoundUp(uint64_t value, uint64_t step) {
  return (value + step - 1) / step * step;
}

template <typename To, typename From>
To Reinterpret(From from) {
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

inline int64_t ToInteger(uint64_t bits, Type type) {
  int spare = 64 - 8 * SizeOf(type);
  return Has(kSigned, type) ? static_cast<int64_t>(bits << spare) >> spare
                            : static_cast<int64_t>(bits);
}

inline bool IntegerLess(int64_t a, int64_t b, Type type) {
  return type == Type::U64 ? static_cast<uint64_t>(a) < static_cast<uint64_t>(b) : a < b;
}

inline double PowerOfTwo(int exponent) {
  return Reinterpret<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

struct Format {
  int fraction, bias;
  uint64_t sign;
  uint64_t Infinity() const { return uint64_t(2 * bias + 1) << fraction; }
};

inline Format FormatOf(Type type) {
  if (type == Type::F16) return {10, 15, 0x8000};
  return type == Type::BF16 ? Format{7, 127, 0x8000} : Format{23, 127, 0x80000000};
}

inline double ToReal(uint64_t bits, Type type) {
  if (type != Type::F16) return Reinterpret<float>(uint32_t(type == Type::F32 ? bits : bits << 16));
  int field = bits >> 10 & 31, fraction = bits & 1023;
  double magnitude =
      field == 31 ? (fraction ? NAN : INFINITY)
                  : (field ? fraction + 1024 : fraction) * PowerOfTwo(std::max(field, 1) - 25);
  return std::copysign(magnitude, 1 - int(bits >> 14 & 2));
}

inline double RoundToWhole(double value, RoundMode mode) {
  switch (mode) {
    case RoundMode::CAST_FLOOR: return std::floor(value);
    case RoundMode::CAST_CEIL: return std::ceil(value);
    case RoundMode::CAST_ROUND: return std::round(value);
    case RoundMode::CAST_TRUNC: return std::trunc(value);
    case RoundMode::CAST_ODD:
      return value == std::floor(value) ? value : 2 * std::floor(value / 2) + 1;
    default: return std::rint(value);
  }
}

inline uint64_t FromReal(double value, Type type, RoundMode mode = RoundMode::CAST_RINT) {
  if (type == Type::F32 && mode == RoundMode::CAST_RINT) return Reinterpret<uint32_t>(float(value));
  Format format = FormatOf(type);
  uint64_t sign = std::signbit(value) ? format.sign : 0, infinity = format.Infinity();
  if (std::isnan(value)) return sign | infinity | uint64_t{1} << (format.fraction - 1);
  if (std::isinf(value)) return sign | infinity;
  int exponent = std::max(int(Reinterpret<uint64_t>(value) >> 52 & 2047) - 1023, 1 - format.bias);
  double steps = std::fabs(RoundToWhole(value * PowerOfTwo(format.fraction - exponent), mode));
  uint64_t magnitude = (uint64_t(exponent + format.bias - 1) << format.fraction) + int64_t(steps);
  if (magnitude < infinity) return sign | magnitude;
  bool inwards = mode == RoundMode::CAST_TRUNC || mode == RoundMode::CAST_ODD ||
                 mode == (sign ? RoundMode::CAST_CEIL : RoundMode::CAST_FLOOR);
  return sign | (infinity - inwards);
}

inline double RoundedTo(Type type, double value) { return ToReal(FromReal(value, type), type); }

// The saturating mode of 16-bit floats: inf becomes the largest finite value, and NaN becomes 0.
inline uint64_t Saturated(uint64_t bits, Type type) {
  if (type == Type::F32) return bits;
  uint64_t magnitude = bits & 0x7FFF, infinity = FormatOf(type).Infinity();
  return magnitude > infinity ? 0 : bits - (magnitude == infinity);
}

inline double Flushed(double value, Type type) {
  return std::fabs(value) < PowerOfTwo(1 - FormatOf(type).bias) ? std::copysign(0.0, value) : value;
}

// NaN wins, and +0 is above -0.
inline double Larger(double a, double b) {
  if (a == b) return std::signbit(a) ? b : a;
  return a > b || std::isnan(a) ? a : b;
}
inline double Smaller(double a, double b) { return -Larger(-a, -b); }

}  // namespace npu_model
