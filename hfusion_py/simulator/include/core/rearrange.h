// Brcb, GatherMask, Gather and Broadcast.
#pragma once

#include "masks.h"

namespace npu_model {

NPU_MODEL_CORE void SpreadToBlocks(Call call, const Operand& dst, const Operand& src, int repeats) {
  RequireType(call, dst.type, kWords, kNumbers);
  Require(call, dst.blockStride > 0, "the block stride must not be 0");
  BeginVector(call, repeats, {dst, src});
  Charge(Instruction(repeats));
  uint64_t perBlock = kBlock / SizeOf(dst.type);
  Lanes lanes = Read(call, src, 0, 8 * repeats);
  for (uint64_t i = 0; i < lanes.size(); ++i) {
    uint64_t first = (i / 8 * dst.repeatStride + i % 8 * dst.blockStride) * perBlock;
    Span block(dst, first + perBlock);
    block.begin = block.end - kBlock;
    RequireApart(call, block, {src, lanes.size()});
    Write(call, dst, first, Lanes(perBlock, lanes[i]).data(), perBlock);
  }
}

// Patterns 1 and 2 keep one lane of each two, 3 to 6 one of each four, and 7 all.
inline bool InPattern(uint64_t pattern, uint64_t lane) {
  return pattern == 7 || (pattern <= 2 ? lane % 2 == pattern - 1 : lane % 4 == pattern - 3);
}

NPU_MODEL_CORE uint64_t Compact(Call call, const Operand& dst, const Operand& src,
                                const Operand& pattern, bool counted, uint32_t count, int repeats) {
  RequireType(call, dst.type, kWords, kInt8);
  uint64_t size = SizeOf(dst.type), perBlock = kBlock / size,
           lanes = counted ? count : kRepeat / size;
  bool fixed = pattern.kind == Operand::Scalar;
  if (fixed) Require(call, pattern.bits >= 1 && pattern.bits <= 7, "the pattern is outside 1..7");
  else RequireType(call, pattern.type, size == 1 ? kU8 : size == 2 ? kU16 : kU32);
  Require(call, counted == (count > 0), "the mask must be positive with reduceMode, and 0 without");
  Require(call, lanes <= UsableBytes(), "the mask reaches outside any tensor");
  BeginVector(call, repeats, {dst, src, pattern});
  Charge(Instruction(repeats * RepeatsOf(lanes, dst.type), 2));
  Lanes kept;
  uint64_t reach = 0;
  for (uint64_t repeat = 0; repeat < uint64_t(repeats); ++repeat) {
    Lanes values;
    for (uint64_t lane = 0; lane < lanes; lane += perBlock) {
      uint64_t first = repeat * src.repeatStride * perBlock + lane * src.blockStride;
      Append(call, src, first, std::min(perBlock, lanes - lane), values);
      reach = std::max(reach, first + perBlock);
    }
    Lanes bits =
        fixed ? Lanes() : ReadBits(call, pattern, repeat * pattern.repeatStride * kBlock, lanes);
    for (uint64_t lane = 0; lane < lanes; ++lane) {
      if (!fixed && bits[lane].unknown)
        Fail(call, "the pattern is uninitialised: %s", Explain(bits[lane].origin).c_str());
      if (fixed ? InPattern(pattern.bits, lane) : bits[lane].bits) kept.push_back(values[lane]);
    }
    Slice(call, dst.local, 0, kept.size() * size);
  }
  // In place, the writes stay behind the reads.
  if (dst.local.address != src.local.address) RequireApart(call, {dst, kept.size()}, {src, reach});
  Write(call, dst, 0, kept.data(), kept.size());
  return kept.size();
}

NPU_MODEL_CORE void GatherLanes(Call call, const Operand& dst, const Operand& src,
                                const Operand& offsets, uint32_t base, int64_t count) {
  RequireType(call, dst.type, kWords, kNumbers);
  BeginVector(call, count, {dst, src, offsets});
  uint32_t size = SizeOf(dst.type);
  Require(call, current->is950 || count * size < 256 * kRepeat, "the repeats are more than 255");
  Charge({1, RepeatsOf(count, size > 4 ? dst.type : offsets.type), count / kGatheredPerCycle});
  Span written(dst, count);
  RequireSameOrApart(call, written, {offsets, uint64_t(count)});
  Lanes lanes;
  for (Lane offset : Read(call, offsets, 0, count)) {
    if (offset.unknown)
      Fail(call, "an offset is uninitialised: %s", Explain(offset.origin).c_str());
    // The 950 numbers narrow elements in 16 bits.
    uint64_t at = (current->is950 && size < 4 ? offset.bits % (size << 16) : offset.bits) + base;
    if (at % size) Fail(call, "byte offset %ld is not aligned to the element size", long(at));
    Append(call, src, at / size, 1, lanes);
    Span element(src, at / size + 1);
    element.begin = element.end - size;
    RequireApart(call, written, element);
  }
  Write(call, dst, 0, lanes.data(), count);
}

// The least temporary space of a Broadcast on A2, in bytes.
inline uint64_t BroadcastTemporary(Type type, uint64_t srcCount, uint64_t dstCount, int axis,
                                   uint64_t row) {
  if (SizeOf(type) == 1)  // It goes through half.
    return BroadcastTemporary(Type::F16, srcCount, dstCount, axis, row) +
           2 * (RoundUp(srcCount, 16) + RoundUp(dstCount, 16));
  uint64_t perBlock = kBlock / SizeOf(type);
  if (srcCount == 1 || srcCount == dstCount) return 0;
  return axis == 0 ? kBlock : kBlock * (perBlock + (row % perBlock ? RoundUp(row, perBlock) : 0));
}

NPU_MODEL_CORE void Expand(Call call, const Operand& dst, const Operand& src,
                           const uint32_t* dstShape, const uint32_t* srcShape, int rank, int axis,
                           const Operand& tmp) {
  RequireType(call, dst.type, axis < 0 ? 0 : kInt8 | kFloats, axis < 0 ? kNumbers : kWords);
  Require(call, rank >= 1 && rank <= (axis < 0 ? 9 : 2) && axis < rank,
          "it does not support this rank or axis");
  uint64_t srcCount = 1, dstCount = 1, row = dstShape[rank - 1];
  for (int i = 0; i < rank; ++i) {
    srcCount *= srcShape[i];
    dstCount *= dstShape[i];
    Slice(call, dst.local, 0, dstCount * SizeOf(dst.type));
  }
  for (int i = 0; i < rank; ++i)
    if (srcShape[i] != dstShape[i] &&
        (srcShape[i] != 1 || (axis >= 0 && i != axis && srcCount > 1)))
      Fail(call, "dimension %d cannot go from %u to %u", i, srcShape[i], dstShape[i]);
  if (axis == 0 && srcCount > 1 && srcCount != dstCount && row * SizeOf(dst.type) % kBlock)
    Fail(call, "along axis 0, rows must be aligned to 32 bytes");
  BeginVector(call, dstCount, {dst, src});
  RequireApart(call, {dst, dstCount}, {src, srcCount});
  // The 950 ignores tmp, and keeps the indices for narrow rows in unallocated UB.
  bool gathers = srcCount > 1 && srcCount != dstCount && row * SizeOf(dst.type) < kRepeat / 2;
  if (current->is950) UseTemporary(call, {}, gathers ? 2 * kRepeat : 0, {});
  else
    UseTemporary(call, tmp, BroadcastTemporary(dst.type, srcCount, dstCount, axis, row),
                 {{dst, dstCount}, {src, srcCount}});
  Charge(BroadcastWork(srcCount, dstCount, row, axis == 0, dst.type));
  Lanes values = Read(call, src, 0, srcCount), lanes(dstCount);
  for (uint32_t index = 0; index < dstCount; ++index) {
    uint32_t from = 0, rest = index, stride = 1;
    for (int i = rank - 1; i >= 0; rest /= dstShape[i], stride *= srcShape[i], --i)
      if (srcShape[i] > 1) from += rest % dstShape[i] * stride;
    lanes[index] = values[from];
  }
  WriteBlocks(call, dst, lanes);
}

}  // namespace npu_model
