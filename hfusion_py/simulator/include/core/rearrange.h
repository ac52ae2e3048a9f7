// Brcb, GatherMask, Gather and Broadcast.
#pragma once

#include "masks.h"

namespace npu_model {

// The 310P's 16-bit Brcb transposes 16 blocks where it needs 8. It saves the other 256 bytes first,
// and puts them back afterwards, so they must be memory that no other pipe is using.
inline void RewriteBeyond(Call call, const Operand& dst, int repeats) {
  for (int repeat = 0; repeat < repeats; ++repeat) {
    uint32_t end = repeat * dst.repeatStride * kBlock + kRepeat;
    if (end + kRepeat > dst.local.bytes)
      (dst.local.address + end + kRepeat > TotalBytes() ? Fail : Doubt)(
          call, "the 310P rewrites 256 bytes past a 16-bit result, and the tensor has %u to spare",
          dst.local.bytes - end);
    TrackLocalAccess(call, PIPE_V, dst.local.address + end, kRepeat, true);
  }
  Barrier(call, PIPE_V);
}

NPU_MODEL_CORE void SpreadToBlocks(Call call, const Operand& dst, const Operand& src, int repeats) {
  RequireType(call, dst.type, kWords, kNumbers);
  Require(call, dst.blockStride > 0, "the block stride must not be 0");
  BeginVector(call, repeats, {dst, src});
  // The 310P has no such instruction: each repeat is a copy and a transposition.
  Require(call, !current->is310p || dst.blockStride == 1, "the 310P ignores the block stride");
  Charge(current->is310p ? Work{2ul * repeats, 2ul * repeats, 2.0 * repeats}
                         : Instruction(repeats));
  uint64_t perBlock = kBlock / SizeOf(dst.type);
  Lanes lanes = Read(call, src, 0, 8 * repeats);
  for (uint64_t i = 0; i < lanes.size(); ++i) {
    uint64_t first = (i / 8 * dst.repeatStride + i % 8 * dst.blockStride) * perBlock;
    Span block(dst, first + perBlock);
    block.begin = block.end - kBlock;
    RequireApart(call, block, {src, lanes.size()});
    Write(call, dst, first, Lanes(perBlock, lanes[i]).data(), perBlock);
  }
  if (current->is310p && SizeOf(dst.type) == 2 && repeats > 0) RewriteBeyond(call, dst, repeats);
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
  if (fixed)
    Require(call, pattern.bits >= 1 && pattern.bits <= 7u - current->is310p,
            current->is310p ? "the pattern is outside 1..6" : "the pattern is outside 1..7");
  else RequireType(call, pattern.type, size == 1 ? kU8 : size == 2 ? kU16 : kU32);
  if (counted != (count > 0))
    Doubt(call, "the mask must be positive with reduceMode, and 0 without");
  Require(call, lanes <= UsableBytes(), "the mask reaches outside any tensor");
  uint64_t total = repeats * lanes;
  if (counted && current->is310p) {  // Its count is the total, and it ignores `repeats`.
    lanes = kRepeat / size;
    repeats = int(CeilDiv(total = count, lanes));
  }
  BeginVector(call, repeats, {dst, src, pattern});
  Charge(Instruction(repeats * RepeatsOf(lanes, dst.type), 2));
  Lanes kept;
  uint64_t reach = 0;
  for (uint64_t repeat = 0; repeat < uint64_t(repeats); ++repeat) {
    lanes = std::min(lanes, total - repeat * lanes);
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
  current->core.registers[Register::Kept] = Known(kept.size());
  return kept.size();
}

inline uint64_t ElementAt(Call call, Lane offset, uint32_t base, uint32_t size) {
  if (offset.unknown) Fail(call, "an offset is uninitialised: %s", Explain(offset.origin).c_str());
  // For 8- and 16-bit types, the 950 keeps only 16 bits of the element's index.
  uint64_t at = (current->is950 && size < 4 ? offset.bits % (size << 16) : offset.bits) + base;
  if (at % size) Fail(call, "byte offset %ld is not aligned to the element size", long(at));
  return at / size;
}

// Offsets lie one after another, whatever the strides of the other operand.
inline Lanes OffsetsOf(Call call, const Walk& walk, int64_t step, const Operand& offsets) {
  Lanes lanes;
  for (Run run : walk.RunsAt(step))
    Append(call, offsets, step * walk.Width() + run.lane, run.count, lanes);
  Charge({step == 0, RepeatsOf(lanes.size(), offsets.type), lanes.size() / kGatheredPerCycle});
  return lanes;
}

NPU_MODEL_CORE void GatherLanes(Call call, const Operand& dst, const Operand& src,
                                const Operand& offsets, uint32_t base, Extent extent) {
  RequireType(call, dst.type, kWords, kNumbers);
  BeginVector(call, LengthOf(extent), {dst, src, offsets});
  uint64_t size = SizeOf(dst.type), count = extent.form == Extent::Count ? extent.count : 0;
  Require(call, current->is950 || count * size < 256 * kRepeat, "the repeats are more than 255");
  Span written(dst, count);
  RequireSameOrApart(call, written, {offsets, count});
  Walk walk(call, extent, dst.type);
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    Lanes lanes;
    for (Lane offset : OffsetsOf(call, walk, step, offsets)) {
      uint64_t at = ElementAt(call, offset, base, size);
      Append(call, src, at, 1, lanes);
      Span element(src, at + 1);
      element.begin = element.end - size;
      RequireApart(call, written, element);
    }
    walk.Write(dst, step, lanes);
  }
}

NPU_MODEL_CORE void ScatterLanes(Call call, const Operand& dst, const Operand& src,
                                 const Operand& offsets, uint32_t base, Extent extent) {
  Require(call, current->is950 || current->is310p, "A2/A3 lacks this call");
  RequireType(call, dst.type, kFloats | kU16 | kU32, kNumbers);
  BeginVector(call, LengthOf(extent), {dst, src, offsets});
  Walk walk(call, extent, dst.type);
  std::map<uint64_t, int> written;
  Lanes lanes;
  for (int64_t step = 0; step < walk.Steps(); ++step) {
    walk.Read(src, step, lanes);
    Lane* lane = lanes.data();
    for (Lane offset : OffsetsOf(call, walk, step, offsets)) {
      uint64_t at = ElementAt(call, offset, base, SizeOf(dst.type));
      if (written[at]++) *lane = Unknown(OriginOf(call, "had two offsets for it"));
      Write(call, dst, at, lane++, 1);
    }
  }
}

NPU_MODEL_CORE void GatherBlocks(Call call, const Operand& dst, const Operand& src,
                                 const Operand& offsets, int repeats) {
  RequireType(call, dst.type, kU16 | kU32, kNumbers, kNumbers);
  BeginVector(call, repeats, {dst, src, offsets});
  Charge(Instruction(repeats, 3));
  uint64_t block = 0;
  for (Lane offset : Read(call, offsets, 0, 8 * repeats)) {
    Lanes bytes =
        Read(call, AsType(src, Type::U8), kBlock * ElementAt(call, offset, 0, kBlock), kBlock);
    uint64_t to = block / 8 * dst.repeatStride + block % 8 * std::max(dst.blockStride, 1u);
    Write(call, AsType(dst, Type::U8), to * kBlock, bytes.data(), kBlock);
    ++block;
  }
}

NPU_MODEL_CORE void Permute(Call call, const Operand& dst, const Operand& src, uint64_t count,
                            uint64_t (*from)(const void*, uint64_t), const void* context) {
  BeginVector(call, count, {dst, src});
  Charge(Instruction(RepeatsOf(count, dst.type)));
  Lanes lanes;
  for (uint64_t i = 0; i < count; ++i) Append(call, src, from(context, i), 1, lanes);
  Write(call, dst, 0, lanes.data(), count);
}

// The 16 source blocks are the rows of a matrix, whose columns go to the destination blocks.
NPU_MODEL_CORE void TransposeBlocks(Call call, Type type, const Local* dst, const Local* src,
                                    BlockTranspose p) {
  RequireType(call, type, kInt8 | kInt16 | kInt32 | kFloats, kBF16);
  BeginVector(call, p.repeats, {});
  Charge(Instruction(2 * p.repeats));
  uint64_t perBlock = kBlock / SizeOf(type), width = std::min<uint64_t>(perBlock, 16);
  auto at = [&](uint32_t stride, uint32_t repeat, bool highHalf) {
    // As on the chip, a call with one repeat applies the repeat stride to that repeat too.
    return (p.repeats == 1 ? 1 : repeat) * stride * perBlock + (highHalf && perBlock == 32) * 16;
  };
  for (uint32_t repeat = 0; repeat < p.repeats; ++repeat) {
    Lanes rows, columns;
    for (int i = 0; i < 16; ++i) {
      for (const Local* list : {dst, src}) RequireAligned(call, {Operand::Tensor, type, list[i]});
      Append(call, {Operand::Tensor, type, src[i]}, at(p.srcRepeatStride, repeat, p.srcHighHalf),
             width, rows);
    }
    for (uint64_t i = 0; i < rows.size(); ++i) columns.push_back(rows[i % 16 * width + i / 16]);
    for (int i = 0; i < 16; ++i)
      Write(call, {Operand::Tensor, type, dst[i]}, at(p.dstRepeatStride, repeat, p.dstHighHalf),
            &columns[i * width], width);
  }
}

// The least temporary space of a Broadcast on A2, in bytes.
NPU_MODEL_CORE uint64_t BroadcastTemporary(Type type, uint64_t srcCount, uint64_t dstCount,
                                           int axis, uint64_t row) {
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
  if (current->is310p && axis == 1 && srcCount > 1 && srcCount != dstCount &&
      srcCount * SizeOf(dst.type) % kBlock)
    Fail(call, "along axis 1, the 310P needs a source that is aligned to 32 bytes");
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
