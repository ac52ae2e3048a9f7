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

NPU_MODEL_CORE void ReduceAll(Call call, ReduceType kind, const Operand& dst, const Operand& src,
                              const Operand& work, int64_t count, bool withIndex) {
  bool sums = kind == ReduceType::SUM;
  RequireType(call, src.type, kFloats, kInt32 | kInt64 | (sums ? 0 : kInt16));
  Require(call, count > 0, "the count must be positive");
  BeginVector(call, count, {src, work});
  uint64_t size = SizeOf(src.type), perRepeat = kRepeat / size,
           repeats = (count + perRepeat - 1) / perRepeat;
  uint64_t results = sums ? 1 : 2;
  RequireAligned(call, dst, uint32_t(results * size));
  Require(call, !withIndex || uint64_t(count - 1) <= AllBits(src.type),
          "the index does not fit the element type");
  Charge(ReduceAllWork(kind, count, src.type));
  Lanes lanes = Read(call, src, 0, count);
  Lane result[2] = {{}, Unknown(OriginOf(call, "left it beside its result"))};
  for (uint64_t first = 0; first < lanes.size(); first += perRepeat) {
    Lane partial =
        Pairwise(kind, &lanes[first], std::min<uint64_t>(perRepeat, count - first), src.type);
    result[0] = first ? Combine(kind, result[0], partial, src.type) : partial;
  }
  if (withIndex) result[1] = FirstMatch(call, lanes, result[0]);
  // A2 needs no work space for a sum, and the 950 none for an extremum.
  if (sums == current->is950) {
    Operand used = work;
    uint64_t needed = RoundUp(results * repeats * size, kBlock);
    used.local.bytes = uint32_t(std::min<uint64_t>(needed, work.local.bytes));
    UseTemporary(call, used, needed, {});
  }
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
    for (Run run : walk.Runs())
      Require(
          call,
          !written.count((src.local.address + walk.ElementOf(src, step, run.lane) * size) / kBlock),
          "a source overlaps what an earlier repeat wrote");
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
  std::vector<uint64_t> laneNumbers;
  for (Run run : walk.Runs())
    for (uint64_t i = 0; i < run.count; ++i) laneNumbers.push_back(run.lane + i);
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    Lane pair[2] = {Pairwise(kind, lanes.data(), lanes.size(), src.type), {}};
    if (order != ReduceOrder::ORDER_ONLY_VALUE) pair[1] = FirstMatch(call, lanes, pair[0]);
    if (!pair[1].unknown) pair[1].bits = laneNumbers[pair[1].bits];
    if (order == ReduceOrder::ORDER_INDEX_VALUE || order == ReduceOrder::ORDER_ONLY_INDEX)
      std::swap(pair[0], pair[1]);
    Write(call, out, step * dst.repeatStride * results, pair, results);
  }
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
    for (Run run : walk.Runs()) counts[run.lane / perBlock] += run.count;
    for (uint64_t block = 0; block < 8; first += counts[block++]) {
      if (!counts[block]) continue;
      Lane result = Pairwise(kind, &lanes[first], counts[block], src.type);
      Write(call, dst, step * dst.repeatStride * 8 + block, &result, 1);
    }
  }
}

// The least temporary space of a reduction along an axis that keeps its source, in bytes.
inline uint64_t AxisTemporary(ReduceType kind, bool lastAxis, uint64_t rows, uint64_t columns,
                              uint64_t size) {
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
  if (kind == ReduceType::SUM) RequireType(call, src.type, kF32, kInt32 | kInt64);
  else RequireType(call, src.type, kFloats, kNumbers);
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
