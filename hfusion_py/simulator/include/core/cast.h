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

constexpr Modes kRint = Only(RoundMode::CAST_RINT), kAny = kNone | kRounding;

struct Conversion {
  Types from, to;
  Modes onA2, on950, on310P = 0;
};

inline constexpr Conversion kConversions[] = {
    {kF32, kF16, kAny | kOdd, kAny | kOdd, kNone | kOdd},
    {kF32, kBF16 | kF32 | kI16 | kI64, kRounding, kRounding},
    {kF32 | kF16, kI32, kRounding, kRounding, kRounding},
    {kF16, kF32, kNone, kNone, kNone},
    {kBF16 | kI16, kF32, kNone, kNone},
    {kF16, kInt8, kAny, kRounding, kAny & ~kRint},
    {kF16, kI4, kAny, kAny, kNone},
    {kF16, kI16, kRounding, kRounding, kRint},
    {kF16, kBF16, 0, kRounding},
    {kBF16, kI32, kRounding, kRounding},
    {kBF16, kF16, 0, kRounding},
    {kI4, kF16, kNone, kNone},
    {kInt8, kF16, kNone, kNone, kNone},
    {kI8, kI16 | kI32, 0, kNone},
    {kU8, kU16 | kU32, 0, kNone},
    {kI16, kF16, kAny, kRounding, kNone},
    {kI16, kU8 | kInt32, 0, kNone},
    {kI32, kF32, kAny, kRounding, kNone},
    {kI32, kF16, kAny, kAny, kAny},  // It scales by SetDeqScale, and ignores the mode.
    {kI32, kI16, kNone, kNone, kNone},
    {kI32, kI64, kNone, kNone},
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
    if (Has(row.from, from) && Has(row.to, to))
      modes = current->is950 ? row.on950 : current->is310p ? row.on310P : row.onA2;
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

// Two 4-bit integers share a byte, the first in its low half.
inline void ConvertNibbles(Call call, const Operand& dst, const Operand& src, RoundMode mode,
                           Extent extent) {
  BeginVector(call, LengthOf(extent), {dst, src});
  Walk walk(call, extent, Type::F16);
  Charge(Instruction(walk.Repeats()));
  bool packs = dst.type == Type::I4;
  Operand bytes = AsType(packs ? dst : src, Type::U8);
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    std::vector<uint64_t> numbers = walk.LaneNumbers(step);
    if (packs) walk.Read(src, step, lanes);
    else lanes.resize(numbers.size());
    for (size_t i = 0; i < numbers.size(); i += 2) {
      Require(call, i + 1 < numbers.size() && (numbers[i] ^ numbers[i + 1]) == 1,
              "4-bit elements go in pairs");
      uint64_t at = walk.ElementOf(bytes, step, numbers[i] / 2);
      Lane byte = packs ? Known(0) : Read(call, bytes, at, 1)[0];
      for (int shift : {0, 4}) {
        Lane& lane = lanes[i + shift / 4];
        if (!packs) {
          lane = byte.unknown ? Unknown(byte.origin)
                              : Known(FromReal(int8_t(byte.bits << (4 - shift)) >> 4, Type::F16));
        } else if (lane.unknown) {
          byte.unknown |= 15 << shift;
          byte.origin = lane.origin;
        } else {
          int64_t value = Converted(lane.bits, Type::F16, Type::I8, mode, true);
          byte.bits |= (std::clamp<int64_t>(value, -8, 7) & 15) << shift;
        }
      }
      if (packs) Write(call, bytes, at, &byte, 1);
    }
    if (!packs) walk.Write(dst, step, lanes);
  }
}

inline void ConvertLanes(Call call, const Operand& dst, const Operand& src, RoundMode mode,
                         Extent extent) {
  BeginVector(call, LengthOf(extent), {dst, src});
  Walk walk(call, extent, SizeOf(dst.type) > SizeOf(src.type) ? dst.type : src.type);
  walk.RequireNoOverlap(dst, src);
  Charge(Instruction(walk.Repeats()));
  if (mode == RoundMode::CAST_NONE) mode = RoundMode::CAST_RINT;
  bool saturates = current->core.castsSaturate;
  bool scales = src.type == Type::I32 && dst.type == Type::F16;
  Require(call, !scales || current->core.registers.count(Register::DeqScale),
          "from int32_t to half it scales; call SetDeqScale first");
  double scale = scales ? ToReal(GetRegister(call, Register::DeqScale), Type::F16) : 1;
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    for (Lane& lane : lanes)
      lane = lane.unknown ? Unknown(lane.origin)
             : scales     ? Known(FloatResult(int32_t(lane.bits) * scale, Type::F16))
                          : Known(Converted(lane.bits, src.type, dst.type, mode, saturates));
    walk.Write(dst, step, lanes);
  }
}

NPU_MODEL_CORE void Convert(Call call, const Operand& dst, const Operand& src, RoundMode mode,
                            Extent extent) {
  RequireConversion(call, src.type, dst.type, mode);
  (Has(kI4, dst.type) || Has(kI4, src.type) ? ConvertNibbles : ConvertLanes)(call, dst, src, mode,
                                                                             extent);
}

NPU_MODEL_CORE void RoundToIntegral(Call call, const Operand& dst, const Operand& src,
                                    RoundMode mode, int64_t count) {
  RequireType(call, dst.type, 0, kFloats | kBF16);
  if (!(kRounding & Only(mode))) Fail(call, "it has no round mode CAST_%s", NameOf(mode));
  ConvertLanes(call, dst, src, mode, {Extent::Count, count});
}

}  // namespace npu_model
