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

// With no tensor for the mask, the result goes to a register.
NPU_MODEL_CORE void CompareLanes(Call call, const Operand& mask, const Operand& a, const Operand& b,
                                 CMPMODE mode, Extent extent) {
  RequireType(call, a.type, kFloats | kI32, kNumbers, kI32);
  RequireType(call, mask.type, kInt8);
  BeginVector(call, LengthOf(extent), {mask, a, b});
  if (!current->is950 && a.type == Type::I32) mode = CMPMODE::EQ;  // The chip ignores the mode.
  int64_t width = kRepeat / SizeOf(a.type);
  bool toTensor = mask.kind == Operand::Tensor;
  MaskRegister kept = current->core.mask;
  if (extent.form == Extent::Count) {
    extent.count -= extent.count % width;  // And it drops a partial repeat,
  } else if (toTensor) {                   // or takes whole ones whatever the mask says.
    current->core.mask = {};
    extent = {Extent::LeadingMask, width, extent.repeats};
  }
  Walk walk(call, extent, a.type);
  if (toTensor && extent.form != Extent::Count) current->core.mask = kept;
  Charge(Instruction(walk.Repeats(), 1 + ReadsConflict(a, b)));
  Lanes xs, ys, bytes(toTensor ? walk.Repeats() * width / 8 : 16);
  if (extent.form == Extent::Count)
    for (const Operand* src : {&a, &b})
      RequireApart(call, {mask, bytes.size()}, {*src, uint64_t(extent.count)});
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(a, step, xs);
    walk.Read(b, step, ys);
    std::vector<uint64_t> numbers = walk.LaneNumbers(step);
    for (size_t i = 0; i < xs.size(); ++i) {
      uint64_t bit = toTensor * step * width + numbers[i];
      Lane result = Compared(call, mode, xs[i], ys[i], a.type), &byte = bytes[bit / 8];
      if (result.unknown && !byte.unknown) byte.origin = result.origin;
      byte.bits |= (result.bits & 1) << bit % 8;
      byte.unknown |= (result.unknown & 1) << bit % 8;
    }
  }
  if (toTensor) Write(call, mask, 0, bytes.data(), bytes.size());
  else current->core.comparison = bytes;
}

inline const Lanes& Comparison(Call call) {
  Require(call, !current->core.comparison.empty(), "no Compare or SetCmpMask has set the register");
  return current->core.comparison;
}

NPU_MODEL_CORE void MoveComparison(Call call, const Operand& bits, bool intoRegister) {
  BeginVector(call, 1, {bits});
  Charge(Instruction(1));
  if (intoRegister) current->core.comparison = Read(call, AsType(bits, Type::U8), 0, 16);
  else Write(call, AsType(bits, Type::U8), 0, Comparison(call).data(), 16);
}

inline Lane BitOf(const Lanes& bytes, uint64_t i) {
  Lane byte = bytes[i / 8];
  return {byte.bits >> i % 8 & 1, byte.unknown >> i % 8 & 1, byte.origin};
}

inline Lanes ReadBits(Call call, const Operand& mask, uint64_t firstByte, uint64_t count) {
  Lanes bytes = Read(call, AsType(mask, Type::U8), firstByte, (count + 7) / 8), bits(count);
  for (uint64_t i = 0; i < count; ++i) bits[i] = BitOf(bytes, i);
  return bits;
}

inline Lane Chosen(Lane condition, Lane a, Lane b) {
  return condition.unknown ? Unknown(condition.origin) : condition.bits ? a : b;
}

// With no tensor for the mask, the bits come from the register.
NPU_MODEL_CORE void SelectLanes(Call call, const Operand& dst, const Operand& mask,
                                const Operand& a, const Operand& b, SELMODE mode, Extent extent) {
  RequireType(call, dst.type, kFloats, kNumbers);
  RequireType(call, mask.type, kInts);
  if (Has(kSigned, mask.type))
    Doubt(call, "%s does not support %s here, as a mask", ChipName(), NameOf(mask.type));
  Require(call, (mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) == (b.kind == Operand::Scalar),
          "VSEL_TENSOR_SCALAR_MODE goes with a scalar, and the other modes with a tensor");
  BeginVector(call, LengthOf(extent), {dst, mask, a, b});
  Walk walk(call, extent, dst.type);
  if (!walk.Steps()) return;
  Charge(Instruction(walk.Repeats(), 1 + ReadsConflict(a, b)));
  Run last = walk.RunsAt(walk.Steps() - 1).back();
  uint64_t bits = (walk.Steps() - 1) * walk.Width() + last.lane + last.count;
  if (mode == SELMODE::VSEL_CMPMASK_SPR) bits = std::min(bits, walk.Width());
  Operand maskBytes = AsType(mask, Type::U8);
  if (extent.form == Extent::Count)
    RequireApart(call, {dst, last.count}, {maskBytes, CeilDiv(bits, 8)});
  for (const Operand* src : {&a, &b}) walk.RequireNoOverlap(dst, *src);
  Lanes xs, ys,
      bytes = mask.kind == Operand::Tensor ? Read(call, maskBytes, 0, CeilDiv(bits, 8))
                                           : Comparison(call);
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(a, step, xs);
    walk.Read(b, step, ys);
    std::vector<uint64_t> numbers = walk.LaneNumbers(step);
    for (size_t i = 0; i < xs.size(); ++i)
      xs[i] = Chosen(BitOf(bytes, (step * walk.Width() + numbers[i]) % bits), xs[i], ys[i]);
    walk.Write(dst, step, xs);
  }
}

NPU_MODEL_CORE void SelectByBytes(Call call, const Operand& dst, const Operand& condition,
                                  const Operand& a, const Operand& b, int64_t count) {
  RequireType(call, dst.type, 0, kNumbers | kBool);
  RequireType(call, condition.type, kBool);
  BeginVector(call, count, {dst, condition, a, b});
  uint64_t lanes = count;
  for (const Operand* src : {&condition, &a, &b}) RequireApart(call, {dst, lanes}, {*src, lanes});
  Charge(Instruction(RepeatsOf(lanes, dst.type), 1 + ReadsConflict(a, b)));
  Lanes conditions = Read(call, condition, 0, lanes), xs = Read(call, a, 0, lanes),
        ys = Read(call, b, 0, lanes);
  for (uint64_t i = 0; i < lanes; ++i) xs[i] = Chosen(conditions[i], xs[i], ys[i]);
  Write(call, dst, 0, xs.data(), lanes);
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
