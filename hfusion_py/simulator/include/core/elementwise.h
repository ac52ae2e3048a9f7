// Checks and runs an element-wise call.
#pragma once

#include "functions.h"
#include "walk.h"

namespace npu_model {

struct MapCall {
  Call call;
  const Function& function;
  const Operand &dst, &a, &b;
  Extent extent;
  Config config;

  void CheckOperands() const {
    RequireType(call, dst.type, function.onA2, function.addedBy950, LackedBy310P(function));
    if (a.type != dst.type && !(a.type == Type::F16 && dst.type == Type::F32))
      Fail(call, "%s does not support %s sources with a %s destination", ChipName(), NameOf(a.type),
           NameOf(dst.type));
    if (extent.form != Extent::Count && !Has(kWords, dst.type))
      Fail(call, "the repeat form does not support %s", NameOf(dst.type));
    Require(call, !config.given || current->is950, "only the 950 takes a config");
    Require(call, !config.floatOnly || dst.type == Type::F32, "this algorithm is only for float");
    if (function.rules & kShifts) {
      if (b.kind == Operand::Scalar && !ShiftFits(b.bits))
        Fail(call, "the shift amount is %ld, outside 0..%u", long(ToInteger(b.bits, b.type)),
             8 * SizeOf(dst.type));
      if (b.kind == Operand::Tensor &&
          (!Has(kSigned, b.type) || SizeOf(b.type) != SizeOf(dst.type)))
        Fail(call, "the amounts must be signed and as wide as the values, not %s", NameOf(b.type));
    }
    if (IsCall(call, "Fmod"))
      Require(call, a.local.bytes == b.local.bytes, "the sources differ in length");
    if (IsCall(call, "Power")) {
      Require(call, dst.type != Type::BF16 || config.precise, "bfloat16_t needs DOUBLE_FLOAT_TECH");
      Require(call, IsFloat(dst.type) || !config.precise, "DOUBLE_FLOAT_TECH is only for floats");
    }
  }

  void CheckOverlap(const Walk& walk) const {
    if (function.rules & kApart) {
      for (const Operand* src : {&a, &b})
        RequireApart(call, {dst, uint64_t(extent.count)}, {*src, uint64_t(extent.count)});
      return;
    }
    bool chains = (function.rules & kAccumulates) && Has(kFloats | kI32, dst.type) &&
                  (dst.repeatStride == 0 || b.repeatStride == 0);
    walk.RequireNoOverlap(dst, a);
    walk.RequireNoOverlap(dst, b, chains);
  }

  bool ShiftFits(uint64_t amount) const { return amount <= 8 * SizeOf(dst.type); }

  Lane Bitwise(Lane x, Lane y) const {
    if (function.rules & kShifts) {
      if (y.unknown) return Unknown(y.origin);
      if (!ShiftFits(y.bits)) return Unknown(OriginOf(call, "shifted by more than the width"));
    }
    return function.bitwise(x, y, dst.type);
  }

  Lane Integer(Lane x, Lane y, Lane old, uint64_t lane) const {
    auto wide = [&](Lane narrow) { return uint64_t(ToInteger(narrow.bits, dst.type)); };
    Integers inputs{call, wide(x), wide(y), wide(old), dst.type, lane, false};
    uint64_t bits = function.integer(inputs);
    return inputs.unspecified ? Unknown(OriginOf(call, inputs.unspecified)) : Known(bits);
  }

  Lane Real(Lane x, Lane y, Lane old, uint64_t lane, bool flushes, int error) const {
    auto in = [&](Lane one) {
      return flushes ? Flushed(ToReal(one.bits, a.type), a.type) : ToReal(one.bits, a.type);
    };
    Reals inputs{call, in(x), in(y), ToReal(old.bits, dst.type), dst.type, lane, config.precise};
    double value = function.real(inputs);
    if (inputs.unspecified) return Unknown(OriginOf(call, inputs.unspecified));
    if (flushes) value = Flushed(RoundedTo(dst.type, value), dst.type);
    uint64_t bits = FloatResult(value, dst.type);
    return Known(error && std::isnormal(float(ToReal(bits, dst.type))) ? bits + error : bits);
  }

  void Run(const Walk& walk) const {
    bool flushes = current->is950 && (function.rules & kFlushes) && !config.precise;
    int error = function.rules & kDivides ? current->settings.divisionError : 0;
    bool readsDst = function.rules & kReadsDst, hasB = b.kind == Operand::Tensor;
    uint64_t done = 0;
    bool loops = !current->is950 && dst.type == Type::I32 && IsCall(call, "Power");
    // Kept between calls, since allocating them takes as long as the arithmetic.
    static thread_local Lanes kept[3];
    Lanes &xs = kept[0], &ys = kept[1], &olds = kept[2];
    for (int64_t step = 0; step < walk.Steps(); ++step) {
      walk.Read(a, step, xs);
      if (hasB) walk.Read(b, step, ys);
      if (readsDst) walk.Read(dst, step, olds);
      for (size_t i = 0, count = xs.size(); i < count; ++i) {
        Lane x = xs[i], y = hasB ? ys[i] : Known(b.bits), old = readsDst ? olds[i] : Known(0);
        if (loops && y.unknown)
          Fail(call, "its loop may not end, since an exponent is uninitialised: %s",
               Explain(y.origin).c_str());
        if (function.bitwise) xs[i] = Bitwise(x, y);
        else if (x.unknown | y.unknown | old.unknown)
          xs[i] = Unknown((x.unknown ? x : y.unknown ? y : old).origin);
        else
          xs[i] = IsFloat(dst.type) ? Real(x, y, old, done + i, flushes, error)
                                    : Integer(x, y, old, done + i);
      }
      done += xs.size();
      walk.Write(dst, step, xs);
    }
  }
};

NPU_MODEL_CORE void Map(Call call, const Operand& dst, const Operand& a, const Operand& b,
                        Extent extent, Config config, const Operand& tmp) {
  // A2 takes 32-bit operands for these two, but counts 16-bit lanes.
  if (!current->is950 && Has(kInt32, dst.type) && (IsCall(call, "And") || IsCall(call, "Or")))
    return Map(call, AsType(dst, Type::U16), AsType(a, Type::U16), AsType(b, Type::U16), extent);
  MapCall map{call, FunctionOf(call), dst, a, b, extent, config};
  map.CheckOperands();
  if (!current->is950 && IsCall(call, "CreateVecIndex")) {  // SetValue makes its first block.
    Access(call, PIPE_S, dst.local, 0, SizeOf(dst.type), true);
    Await(PIPE_V, Signal(PIPE_S));
  }
  BeginVector(call, LengthOf(extent), {dst, a, b});
  Walk walk(call, extent, dst.type);
  map.CheckOverlap(walk);
  uint64_t perPass = UsableBytes();
  if (map.function.rules & kHighLevel) {
    uint64_t count = extent.count;
    bool hasScalar = a.kind == Operand::Scalar || b.kind == Operand::Scalar;
    uint64_t least = TemporaryBytes(call, map.function, dst.type, count, hasScalar);
    UseTemporary(call, tmp, least, {{dst, count}, {a, count}, {b, count}});
    if (least && !current->is950 && tmp.kind != Operand::Absent) perPass = tmp.local.bytes / least;
  }
  if (Profiling())
    Charge(MapWork(call, dst.type, walk.Repeats(), extent.count * SizeOf(dst.type),
                   ReadsConflict(a, b), perPass));
  map.Run(walk);
}

}  // namespace npu_model
