// The reductions. Every partial sum is rounded to the element type.
#pragma once

#include "walk.h"

namespace npu_model {

inline Lane Combine(ReduceType kind, Lane a, Lane b, Type type) {
  if (a.unknown | b.unknown) return Unknown((a.unknown ? a : b).origin);
  return Known(Combine(kind, a.bits, b.bits, type));
}

inline Lane Pairwise(ReduceType kind, const Lane* lanes, uint64_t count, Type type,
                     uint64_t stride = 1) {
  if (count == 1) return lanes->unknown ? Unknown(lanes->origin) : *lanes;
  uint64_t left = uint64_t{1} << (63 - __builtin_clzll(count - 1));
  return Combine(kind, Pairwise(kind, lanes, left, type, stride),
                 Pairwise(kind, lanes + left * stride, count - left, type, stride), type);
}

// The position of the first lane that holds `result`.
inline Lane FirstMatch(Call call, const Lanes& lanes, Lane result) {
  if (result.unknown) return result;
  for (uint64_t i = 0; i < lanes.size(); ++i)
    if (lanes[i].bits == result.bits) return Known(i);
  return Unknown(OriginOf(call, "found no element equal to its result"));
}

// What GetAccVal and its kin read.
inline void KeepInRegisters(ReduceType kind, Lane value, Lane index) {
  auto& registers = current->core.registers;
  registers[kind == ReduceType::SUM ? Register::Sum : Register::Extremum] = value;
  if (kind != ReduceType::SUM) registers[Register::ExtremumIndex] = index;
}

// Reduces repeat after repeat, and keeps the index of the first extremum.
struct Running {
  ReduceType kind;
  Type type;
  Lane value = {}, index = {};
  bool started = false;

  void Take(Lane partial, Lane at) {
    Lane next = started ? Combine(kind, value, partial, type) : partial;
    if (!started || next.bits != value.bits) index = next.unknown ? next : at;
    value = next;
    started = true;
  }
};

NPU_MODEL_CORE void ReduceAll(Call call, ReduceType kind, const Operand& dst, const Operand& src,
                              const Operand& work, Extent extent, bool withIndex) {
  bool sums = kind == ReduceType::SUM;
  RequireType(call, src.type, kFloats, kInt32 | kInt64 | (sums ? 0 : kInt16));
  Require(call, LengthOf(extent) > 0, "the count must be positive");
  BeginVector(call, LengthOf(extent), {src, work});
  Walk walk(call, extent, src.type);
  uint64_t size = SizeOf(src.type), width = walk.Width(), results = sums ? 1 : 2;
  RequireAligned(call, dst, uint32_t(results * size));
  Require(call, !withIndex || walk.Repeats() * width - 1 <= AllBits(src.type),
          "the index does not fit the element type");
  Charge(ReduceAllWork(kind, walk.Repeats() * width, src.type));
  Running running{kind, src.type};
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    std::vector<uint64_t> numbers = walk.LaneNumbers(step);
    for (uint64_t first = 0; first < lanes.size(); first += width) {
      Lanes part(&lanes[first], &lanes[first] + std::min(width, lanes.size() - first));
      Lane partial = Pairwise(kind, part.data(), part.size(), src.type);
      Lane at = sums ? partial : FirstMatch(call, part, partial);
      running.Take(partial,
                   sums || at.unknown ? at : Known(step * width + numbers[first + at.bits]));
    }
  }
  KeepInRegisters(kind, running.value, running.index);
  // A2 needs no work space for a sum in the count form, and the 950 none for an extremum.
  if (current->is950 ? sums : !sums || current->is310p || extent.form != Extent::Count) {
    Operand used = work;
    uint64_t needed = RoundUp(results * walk.Repeats() * size, kBlock);
    used.local.bytes = uint32_t(std::min<uint64_t>(needed, work.local.bytes));
    UseTemporary(call, used, needed, {});
  }
  Lane result[] = {running.value, withIndex ? running.index
                                            : Unknown(OriginOf(call, "left it beside its result"))};
  Write(call, dst, 0, result, results);
}

inline Walk BeginRepeatReduction(Call call, const Operand& dst, const Operand& src, Extent extent,
                                 uint32_t alignment) {
  RequireType(call, src.type, kFloats);
  RequireType(call, dst.type, Only(src.type));
  BeginVector(call, extent.repeats, {src});
  RequireAligned(call, dst, alignment);
  return Walk(call, extent, src.type);
}

// A repeat may overwrite its own source, but not that of a later one.
inline void RequireSourcesIntact(Call call, const Walk& walk, const Operand& dst,
                                 const Operand& src, uint64_t results) {
  if (dst.local.buffer != src.local.buffer) return;
  uint64_t size = SizeOf(dst.type);
  std::map<uint64_t, bool> written;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    for (Run run : walk.RunsAt(step))
      if (written.count((src.local.address + walk.ElementOf(src, step, run.lane) * size) / kBlock))
        return Doubt(call, "a source overlaps what an earlier repeat wrote");
    written[(dst.local.address + step * dst.repeatStride * results * size) / kBlock] = true;
  }
}

NPU_MODEL_CORE void ReduceRepeats(Call call, ReduceType kind, const Operand& dst,
                                  const Operand& src, Extent extent, ReduceOrder order) {
  // An index alone takes 32 bits, whatever the type.
  Operand out = order == ReduceOrder::ORDER_ONLY_INDEX ? AsType(dst, Type::U32) : dst;
  uint32_t results = order <= ReduceOrder::ORDER_INDEX_VALUE ? 2 : 1;
  Walk walk = BeginRepeatReduction(call, dst, src, extent, results * SizeOf(out.type));
  RequireSourcesIntact(call, walk, dst, src, results * SizeOf(out.type) / SizeOf(dst.type));
  Charge(Instruction(walk.Repeats(), kWholeReduceCycles));
  Require(call, !current->is310p || kind == ReduceType::SUM || results == 2,
          "the 310P gives both the value and the index");
  Running running{kind, src.type};
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    Lane pair[2] = {Pairwise(kind, lanes.data(), lanes.size(), src.type), {}};
    if (kind != ReduceType::SUM) pair[1] = FirstMatch(call, lanes, pair[0]);
    if (kind != ReduceType::SUM && !pair[1].unknown)
      pair[1].bits = walk.LaneNumbers(step)[pair[1].bits];
    running.Take(pair[0], {pair[1].bits + step * walk.Width(), pair[1].unknown, pair[1].origin});
    if (order == ReduceOrder::ORDER_INDEX_VALUE || order == ReduceOrder::ORDER_ONLY_INDEX)
      std::swap(pair[0], pair[1]);
    Write(call, out, step * dst.repeatStride * results, pair, results);
  }
  KeepInRegisters(kind, running.value, running.index);
}

NPU_MODEL_CORE void ReduceBlocks(Call call, ReduceType kind, const Operand& dst, const Operand& src,
                                 Extent extent) {
  uint64_t perBlock = kBlock / SizeOf(src.type);
  Walk walk = BeginRepeatReduction(call, dst, src, extent, 8 * SizeOf(dst.type));
  RequireSourcesIntact(call, walk, dst, src, 8);
  Charge(BlockReduceWork(walk.Repeats(), src.type));
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    uint64_t counts[8] = {}, first = 0;
    for (Run run : walk.RunsAt(step)) counts[run.lane / perBlock] += run.count;
    for (uint64_t block = 0; block < 8; first += counts[block++]) {
      if (!counts[block]) continue;
      Lane result = Pairwise(kind, &lanes[first], counts[block], src.type);
      Write(call, dst, step * dst.repeatStride * 8 + block, &result, 1);
    }
  }
}

NPU_MODEL_CORE void ReducePairs(Call call, const Operand& dst, const Operand& src, Extent extent) {
  Walk walk = BeginRepeatReduction(call, dst, src, extent, kBlock);
  RequireSourcesIntact(call, walk, dst, src, walk.Width() / 2);
  Charge(Instruction(walk.Repeats()));
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    std::vector<uint64_t> numbers = walk.LaneNumbers(step);
    uint64_t first = step * dst.repeatStride * walk.Width() / 2;
    if (current->is950) Write(call, dst, first, Lanes(walk.Width() / 2).data(), walk.Width() / 2);
    for (size_t i = 0, count; i < lanes.size(); i += count) {
      count = 1 + (i + 1 < lanes.size() && numbers[i] / 2 == numbers[i + 1] / 2);
      Lane sum = Pairwise(ReduceType::SUM, &lanes[i], count, src.type);
      Write(call, dst, first + numbers[i] / 2, &sum, 1);
    }
  }
}

// The least temporary space of a reduction along an axis that keeps its source, in bytes.
NPU_MODEL_CORE uint64_t AxisTemporary(ReduceType kind, bool lastAxis, uint64_t rows,
                                      uint64_t columns, uint64_t size) {
  auto powerBelow = [](uint64_t x) {
    return x < 2 ? 0 : uint64_t{1} << (63 - __builtin_clzll(x - 1));
  };
  uint64_t rowBytes = columns * size;
  if (!lastAxis) return powerBelow(rows) * RoundUp(rowBytes, kBlock);
  if (kind != ReduceType::SUM)
    return rowBytes <= kBlock ? 0 : rows * (rowBytes < kRepeat ? kBlock : kRepeat);
  if (rowBytes <= kRepeat) return 0;
  return size * rows * powerBelow(columns) *
         (rows == 1 && columns == 2 * powerBelow(columns) ? 2 : 1);
}

NPU_MODEL_CORE void ReduceAxis(Call call, ReduceType kind, const Operand& dst, const Operand& src,
                               const Operand& tmp, const uint32_t* shape, bool lastAxis,
                               bool paddedRows, bool reuseSource) {
  if (kind == ReduceType::SUM) RequireType(call, src.type, kF32, kInt32 | kInt64, kF32);
  else RequireType(call, src.type, kFloats, kNumbers, kFloats);
  uint64_t rows = shape[0], columns = shape[1], size = SizeOf(src.type),
           results = lastAxis ? rows : columns;
  Require(call, rows > 0 && columns > 0, "the shape is empty");
  Require(call, paddedRows || current->is950, "only the 950 takes srcInnerPad = false");
  BeginVector(call, int64_t(rows * columns), {dst, src});
  uint64_t pitch = paddedRows ? RoundUp(columns, kBlock / size) : columns;
  RequireApart(call, {dst, results}, {src, rows * pitch});
  UseTemporary(call, tmp, reuseSource ? 0 : AxisTemporary(kind, lastAxis, rows, columns, size),
               {{dst, results}, {src, rows * pitch}});
  Charge(ReduceAxisWork(kind, lastAxis, rows, columns, src.type, reuseSource));
  Lanes lanes = Read(call, src, 0, rows * pitch), reduced(results);
  for (uint64_t i = 0; i < results; ++i)
    reduced[i] = lastAxis ? Pairwise(kind, &lanes[i * pitch], columns, src.type)
                          : Pairwise(kind, &lanes[i], rows, src.type, pitch);
  if (reuseSource) Clobber(call, src.local, 0, rows * pitch * size);
  WriteBlocks(call, dst, reduced);
}

}  // namespace npu_model
