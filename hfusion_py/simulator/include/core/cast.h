// Cast, and the 950's Truncate.
#pragma once

#include "walk.h"

namespace npu_model {

using Modes = uint32_t;
constexpr Modes Only(RoundMode mode) { return 1u << static_cast<int>(mode); }
constexpr Modes kNone = Only(RoundMode::CAST_NONE), kOdd = Only(RoundMode::CAST_ODD);
constexpr Modes kRounding = Only(RoundMode::CAST_RINT) | Only(RoundMode::CAST_FLOOR) |
                            Only(RoundMode::CAST_CEIL) | Only(RoundMode::CAST_ROUND) |
                            Only(RoundMode::CAST_TRUNC);

struct Conversion {
  Types from, to;
  Modes onA2, on950;
};

// int32_t to half is left out: it scales by SetDeqScale, and is no plain conversion.
inline constexpr Conversion kConversions[] = {
    {kF32, kF16, kNone | kRounding | kOdd, kNone | kRounding | kOdd},
    {kF32, kBF16 | kF32 | kI16 | kI32 | kI64, kRounding, kRounding},
    {kF16 | kBF16 | kI16, kF32, kNone, kNone},
    {kF16, kInt8, kNone | kRounding, kRounding},
    {kF16, kI16 | kI32, kRounding, kRounding},
    {kF16, kBF16, 0, kRounding},
    {kBF16, kI32, kRounding, kRounding},
    {kBF16, kF16, 0, kRounding},
    {kInt8, kF16, kNone, kNone},
    {kI8, kI16 | kI32, 0, kNone},
    {kU8, kU16 | kU32, 0, kNone},
    {kI16, kF16, kNone | kRounding, kRounding},
    {kI16, kU8 | kInt32, 0, kNone},
    {kI32, kF32, kNone | kRounding, kRounding},
    {kI32, kI16 | kI64, kNone, kNone},
    {kI32, kU8 | kU16, 0, kNone},
    {kI64, kF32, kRounding, kRounding},
    {kI64, kI32, kNone, kNone},
    {kU16, kU8 | kU32, 0, kNone},
    {kU32, kU8 | kInt16, 0, kNone},
};

inline const char* NameOf(RoundMode mode) {
  static constexpr const char* kNames[] = {"NONE",  "RINT",  "FLOOR", "CEIL",
                                           "ROUND", "TRUNC", "ODD"};
  return kNames[static_cast<int>(mode)];
}

inline void RequireConversion(Call call, Type from, Type to, RoundMode mode) {
  Modes modes = 0;
  for (const Conversion& row : kConversions)
    if (Has(row.from, from) && Has(row.to, to)) modes = current->is950 ? row.on950 : row.onA2;
  if (!modes) Fail(call, "%s has no cast from %s to %s", ChipName(), NameOf(from), NameOf(to));
  if (!(modes & Only(mode)))
    Fail(call, "%s has no round mode CAST_%s from %s to %s", ChipName(), NameOf(mode), NameOf(from),
         NameOf(to));
}

// Bits that a double cannot hold become one sticky bit, so that the value is rounded only once.
inline double WithStickyBit(int64_t value) {
  constexpr int64_t kExact = int64_t{1} << 53, kLow = 2047;
  return double(
      value > -kExact && value < kExact ? value : (value & ~kLow) | (value & kLow ? kLow + 1 : 0));
}

inline uint64_t Converted(uint64_t bits, Type from, Type to, RoundMode mode, bool saturates) {
  int64_t whole = ToInteger(bits, from);
  if (IsFloat(from)) {
    double value = ToReal(bits, from);
    if (from == to) return FromReal(value == 0 ? 0 : RoundToWhole(value, mode), to);
    if (IsFloat(to)) return FloatResult(value, to, mode);
    value = std::isnan(value) ? 0 : RoundToWhole(value, mode);
    whole = value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : int64_t(value);
  } else if (IsFloat(to)) {
    return FloatResult(WithStickyBit(whole), to, mode);
  }
  int64_t highest = AllBits(to) >> Has(kSigned, to);
  return saturates ? std::clamp(whole, Has(kSigned, to) ? -highest - 1 : 0, highest) : whole;
}

inline void ConvertLanes(Call call, const Operand& dst, const Operand& src, RoundMode mode,
                         Extent extent) {
  BeginVector(call, LengthOf(extent), {dst, src});
  Walk walk(call, extent, SizeOf(dst.type) > SizeOf(src.type) ? dst.type : src.type);
  walk.RequireNoOverlap(dst, src);
  Charge(Instruction(walk.Repeats()));
  if (mode == RoundMode::CAST_NONE) mode = RoundMode::CAST_RINT;
  bool saturates = current->core.castsSaturate;
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    for (Lane& lane : lanes)
      lane = lane.unknown ? Unknown(lane.origin)
                          : Known(Converted(lane.bits, src.type, dst.type, mode, saturates));
    walk.Write(dst, step, lanes);
  }
}

NPU_MODEL_CORE void Convert(Call call, const Operand& dst, const Operand& src, RoundMode mode,
                            Extent extent) {
  RequireConversion(call, src.type, dst.type, mode);
  ConvertLanes(call, dst, src, mode, extent);
}

NPU_MODEL_CORE void RoundToIntegral(Call call, const Operand& dst, const Operand& src,
                                    RoundMode mode, int64_t count) {
  RequireType(call, dst.type, 0, kFloats | kBF16);
  if (!(kRounding & Only(mode))) Fail(call, "it has no round mode CAST_%s", NameOf(mode));
  ConvertLanes(call, dst, src, mode, {Extent::Count, count});
}

}  // namespace npu_model
