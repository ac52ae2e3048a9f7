// Compare and Select. Lane i of a mask is bit i % 8 of byte i / 8.
#pragma once

#include "walk.h"

namespace npu_model {

template <typename Value>
bool Holds(CMPMODE mode, Value a, Value b) {
  const bool byMode[] = {a<b, a> b, a == b, a <= b, a >= b, a != b};
  return byMode[static_cast<int>(mode)];
}

inline Lane Compared(Call call, CMPMODE mode, Lane a, Lane b, Type type) {
  if (a.unknown | b.unknown) return Unknown((a.unknown ? a : b).origin);
  if (type == Type::U64) return Known(Holds(mode, a.bits, b.bits));
  if (!IsFloat(type)) return Known(Holds(mode, ToInteger(a.bits, type), ToInteger(b.bits, type)));
  double x = ToReal(a.bits, type), y = ToReal(b.bits, type);
  if (mode == CMPMODE::NE && std::isunordered(x, y))
    return Unknown(
        OriginOf(call, "compared a NaN with NE, which does not give 1 on the chip; use Not of EQ"));
  return Known(Holds(mode, x, y));
}

NPU_MODEL_CORE void CompareLanes(Call call, const Operand& mask, const Operand& a, const Operand& b,
                                 CMPMODE mode, int64_t count) {
  RequireType(call, a.type, kFloats | kI32, kNumbers);
  RequireType(call, mask.type, kInt8);
  BeginVector(call, count, {mask, a, b});
  if (!current->is950 && a.type == Type::I32) mode = CMPMODE::EQ;  // The chip ignores the mode.
  uint64_t lanes = count - count % (kRepeat / SizeOf(a.type));     // And it drops a partial repeat.
  for (const Operand* src : {&a, &b}) RequireApart(call, {mask, lanes / 8}, {*src, lanes});
  Charge(Instruction(RepeatsOf(lanes, a.type), 1 + ReadsConflict(a, b)));
  Lanes xs = Read(call, a, 0, lanes), ys = Read(call, b, 0, lanes), bytes(lanes / 8);
  for (uint64_t i = 0; i < lanes; ++i) {
    Lane result = Compared(call, mode, xs[i], ys[i], a.type), &byte = bytes[i / 8];
    if (result.unknown && !byte.unknown) byte.origin = result.origin;
    byte.bits |= (result.bits & 1) << i % 8;
    byte.unknown |= (result.unknown & 1) << i % 8;
  }
  Write(call, mask, 0, bytes.data(), bytes.size());
}

inline Lanes ReadBits(Call call, const Operand& mask, uint64_t firstByte, uint64_t count) {
  Lanes bytes = Read(call, AsType(mask, Type::U8), firstByte, (count + 7) / 8), bits(count);
  for (uint64_t i = 0; i < count; ++i) {
    Lane byte = bytes[i / 8];
    bits[i] = {byte.bits >> i % 8 & 1, byte.unknown >> i % 8 & 1, byte.origin};
  }
  return bits;
}

// The conditions repeat if there are fewer of them than lanes.
inline void Choose(Call call, const Operand& dst, const Lanes& conditions, const Operand& a,
                   const Operand& b, uint64_t count) {
  Charge(Instruction(RepeatsOf(count, dst.type), 1 + ReadsConflict(a, b)));
  Lanes xs = Read(call, a, 0, count), ys = Read(call, b, 0, count);
  for (uint64_t i = 0; i < count; ++i) {
    Lane condition = conditions[i < conditions.size() ? i : i % conditions.size()];
    xs[i] = condition.unknown ? Unknown(condition.origin) : condition.bits ? xs[i] : ys[i];
  }
  Write(call, dst, 0, xs.data(), count);
}

NPU_MODEL_CORE void SelectLanes(Call call, const Operand& dst, const Operand& mask,
                                const Operand& a, const Operand& b, SELMODE mode, int64_t count) {
  RequireType(call, dst.type, kFloats, kNumbers);
  RequireType(call, mask.type, kInts & ~kSigned);
  Require(call, (mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) == (b.kind == Operand::Scalar),
          "VSEL_TENSOR_SCALAR_MODE goes with a scalar, and the other modes with a tensor");
  BeginVector(call, count, {dst, mask, a, b});
  uint64_t lanes = count, bits = lanes;
  if (mode == SELMODE::VSEL_CMPMASK_SPR)
    bits = std::min<uint64_t>(lanes, kRepeat / SizeOf(dst.type));
  RequireApart(call, {dst, lanes}, {AsType(mask, Type::U8), (bits + 7) / 8});
  for (const Operand* src : {&a, &b}) RequireSameOrApart(call, {dst, lanes}, {*src, lanes});
  Choose(call, dst, ReadBits(call, mask, 0, bits), a, b, lanes);
}

NPU_MODEL_CORE void SelectByBytes(Call call, const Operand& dst, const Operand& condition,
                                  const Operand& a, const Operand& b, int64_t count) {
  RequireType(call, dst.type, 0, kNumbers | kBool);
  RequireType(call, condition.type, kBool);
  BeginVector(call, count, {dst, condition, a, b});
  uint64_t lanes = count;
  for (const Operand* src : {&condition, &a, &b}) RequireApart(call, {dst, lanes}, {*src, lanes});
  Choose(call, dst, Read(call, condition, 0, lanes), a, b, lanes);
}

NPU_MODEL_CORE void FindNans(Call call, const Operand& dst, const Operand& src, int64_t count) {
  RequireType(call, src.type, 0, kFloats);
  RequireType(call, dst.type, kBool | Only(src.type));
  BeginVector(call, count, {dst, src});
  RequireApart(call, {dst, uint64_t(count)}, {src, uint64_t(count)});
  Charge(Instruction(RepeatsOf(count, src.type)));
  uint64_t yes = dst.type == Type::Bool ? 1 : FromReal(1, dst.type);
  Lanes lanes = Read(call, src, 0, count);
  for (Lane& lane : lanes)
    lane = lane.unknown ? Unknown(lane.origin)
                        : Known(std::isnan(ToReal(lane.bits, src.type)) ? yes : 0);
  Write(call, dst, 0, lanes.data(), count);
}

}  // namespace npu_model
