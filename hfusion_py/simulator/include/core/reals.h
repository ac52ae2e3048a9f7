// Tensors as arrays of double, for the library calls of user/. An undefined element is a NaN that
// carries its origin, as arithmetic hands it on.
#pragma once

#include "functions.h"
#include "walk.h"

namespace npu_model {

constexpr uint64_t kUndefinedReal = 0x7FF8'0000'0DEF'0000;

NPU_MODEL_CORE void BeginLibraryCall(Call call, const Operand& dst, uint64_t count, int steps,
                                     const Operand& tmp) {
  BeginVector(call, count, {dst, tmp});
  uint64_t repeats = steps * RepeatsOf(count, Type::F32);
  Charge({uint64_t(steps), repeats, double(repeats)});
  if (tmp.local.bytes) Clobber(call, tmp.local, 0, tmp.local.bytes);
}

NPU_MODEL_CORE void ReadReals(Call call, const Operand& from, uint64_t count, double* values,
                              bool peeks) {
  RequireAligned(call, from, peeks ? 1 : kBlock);
  Lanes lanes(count);
  if (peeks)
    ReadAt(Slice(call, from.local, 0, count * SizeOf(from.type)).address, from.type, lanes.data(),
           count);
  else lanes = Read(call, from, 0, count);
  for (Lane lane : lanes)
    *values++ = lane.unknown         ? Reinterpret<double>(kUndefinedReal | lane.origin)
                : IsFloat(from.type) ? ToReal(lane.bits, from.type)
                                     : double(ToInteger(lane.bits, from.type));
}

NPU_MODEL_CORE bool IsUndefined(double value) {
  return Reinterpret<uint64_t>(std::fabs(value)) >> 16 == kUndefinedReal >> 16;
}

// An integer is rounded to the nearest, and saturates.
NPU_MODEL_CORE void WriteReals(Call call, const Operand& to, uint64_t first, uint64_t count,
                               const double* values) {
  Lanes lanes;
  double highest = double(AllBits(to.type) >> Has(kSigned, to.type));
  for (const double* value = values; value != values + count; ++value)
    lanes.push_back(
        IsUndefined(*value) ? Unknown(uint16_t(Reinterpret<uint64_t>(*value)))
        : IsFloat(to.type)
            ? Known(FloatResult(*value, to.type))
            : Known(std::isnan(*value)
                        ? 0
                        : int64_t(std::clamp(std::rint(*value),
                                             Has(kSigned, to.type) ? -highest - 1 : 0, highest))));
  Write(call, to, first, lanes.data(), count);
}

NPU_MODEL_CORE uint32_t LeastTemporary(const char* name, Type type, uint64_t count,
                                       bool hasScalar) {
  return uint32_t(TemporaryBytes({name, {}}, FunctionOf({name, {}}), type, count, hasScalar));
}

}  // namespace npu_model
