// DataCopy and DataCopyPad, and the atomics.
#pragma once

#include "costs.h"
#include "global_memory.h"
#include "local_memory.h"

namespace npu_model {

// Whether there is anything to move.
inline bool BeginTransfer(Call call, pipe_t pipe, const Operand& local, const Transfer& transfer) {
  if (local.type != Type::Bool) RequireType(call, local.type, kNumbers | kF64);
  else if (!current->is950) Doubt(call, "%s does not support bool here", ChipName());
  RequireAligned(call, local);
  RequireLive(call, local.local);
  Require(call, !transfer.byteGranular || !current->is310p, "the 310P lacks this call");
  const Core& core = current->core;
  bool calculates =
      local.local.buffer >= 0 &&
      core.queues[core.buffers[local.local.buffer].queue].position == TPosition::VECCALC;
  if (transfer.rows > 4095) Fail(call, "blockCount is %ld, above 4095", long(transfer.rows));
  if (transfer.rowBytes > 2097151)
    Fail(call, "blockLen is %ld bytes, above 2097151", long(transfer.rowBytes));
  if (transfer.rowBytes % SizeOf(local.type))
    Fail(call, "blockLen is not a multiple of the element size");
  if (transfer.byteGranular && calculates && !(current->is950 && pipe == PIPE_MTE2))
    Doubt(call, "%s lists no such path for position VECCALC; use VECIN or VECOUT", ChipName());
  Require(call, transfer.dstGap >= 0 && (transfer.srcGap >= 0 || pipe == PIPE_MTE2),
          "a stride is negative");
  Issue(call, pipe);
  return transfer.rows > 0 && transfer.rowBytes > 0;
}

inline Global RowOf(Call call, Global global, Type type, const Transfer& transfer, int64_t row,
                    int64_t gap) {
  global.offset += uint64_t(row) * (uint64_t(transfer.rowBytes) + uint64_t(gap));
  if (!transfer.byteGranular && (uintptr_t(global.base) + global.offset) % SizeOf(type))
    Fail(call, "the global address is not aligned to the element size");
  return global;
}

inline void ChargeRows(Call call, pipe_t pipe, Global global, const Transfer& transfer,
                       int64_t gap) {
  if (!Profiling()) return;
  GlobalSpan first = Locate(call, global, transfer.rowBytes, pipe == PIPE_MTE3);
  Charge(call, pipe,
         {uint32_t(&first.region - current->regions.data()), uint32_t(transfer.rows),
          uint32_t(transfer.rowBytes), global.bypassesL2, first.offset, transfer.rowBytes + gap});
}

inline void LoadRow(Call call, uint32_t address, GlobalSpan span) {
  UnifiedBuffer& ub = current->ub;
  std::memcpy(&ub.data[address], span.Data(), span.bytes);
  std::memset(&ub.unknown[address], 0, span.bytes);
  if (span.region.role <= Role::InOut) return;
  if (span.region.role == Role::Zeroed) return RequireInitialised(call, span);
  uint16_t origin = OriginOf(call, "loaded it from global memory that nothing had written");
  for (uint32_t i = 0; i < span.bytes; ++i)
    if (!span.Initialised(i)) Poison(address + i, 1, origin);
}

NPU_MODEL_CORE void Load(Call call, const Operand& dst, Global src, Transfer transfer) {
  if (!BeginTransfer(call, PIPE_MTE2, dst, transfer)) return;
  uint32_t size = SizeOf(dst.type), left = transfer.leftPadding * size,
           right = transfer.rightPadding * size;
  Require(call, left <= kBlock && right <= kBlock, "a padding is above 32 bytes");
  Require(call, size < 8 || transfer.paddingBits == 0,
          "the padding value of a 64-bit type must be 0");
  uint64_t end = left + transfer.rowBytes, width = RoundUp(end + right, kBlock);
  ChargeRows(call, PIPE_MTE2, src, transfer, transfer.srcGap);
  GlobalTraffic traffic(call, PIPE_MTE2, false);
  for (int64_t row = 0; row < transfer.rows; ++row) {
    uint32_t address =
        Access(call, PIPE_MTE2, dst.local, row * (width + transfer.dstGap), width, true);
    Global from = RowOf(call, src, dst.type, transfer, row, transfer.srcGap);
    LoadRow(call, address + left, traffic.Touch(from, transfer.rowBytes));
    Lane filler = Known(transfer.paddingBits);
    if (left + right == 0) ReadAt(address, dst.type, &filler, 1);  // Whatever isPad says.
    else if (!transfer.pads && current->core.registers.count(Register::Padding))
      filler = current->core.registers[Register::Padding];
    else if (!transfer.pads)
      filler = Unknown(OriginOf(call, "padded with it, since isPad is false"));
    for (uint32_t at = 0; at < left; at += size) WriteAt(address + at, dst.type, &filler, 1);
    for (uint32_t at = uint32_t(end); at < width; at += size)
      WriteAt(address + at, dst.type, &filler, 1);
  }
}

inline ReduceType CombinerOf(Atomic mode) {
  return mode == Atomic::Add   ? ReduceType::SUM
         : mode == Atomic::Max ? ReduceType::MAX
                               : ReduceType::MIN;
}

inline void StoreAtomically(Call call, GlobalSpan span, const uint8_t* values) {
  Type type = current->core.atomicType;
  uint32_t size = SizeOf(type);
  if (span.offset % size || span.bytes % size)
    Fail(call, "a row is not aligned to the atomic type, %s", NameOf(type));
  for (uint64_t at = 0; at < span.bytes; at += size) {
    uint64_t old = 0, value = 0;
    std::memcpy(&old, span.Data() + at, size);
    std::memcpy(&value, values + at, size);
    value = Combine(CombinerOf(current->core.atomic), old, value, type);
    std::memcpy(span.Data() + at, &value, size);
  }
}

NPU_MODEL_CORE void Store(Call call, Global dst, const Operand& src, Transfer transfer) {
  if (!BeginTransfer(call, PIPE_MTE3, src, transfer)) return;
  Require(call, !current->is950 || transfer.srcGap <= 65535 * kBlock, "srcStride is above 65535");
  UnifiedBuffer& ub = current->ub;
  bool atomic = current->core.atomic != Atomic::None;
  uint64_t pitch = RoundUp(transfer.rowBytes, kBlock) + transfer.srcGap;
  ChargeRows(call, PIPE_MTE3, dst, transfer, transfer.dstGap);
  GlobalTraffic traffic(call, PIPE_MTE3, true, atomic);
  for (int64_t row = 0; row < transfer.rows; ++row) {
    uint32_t address = Access(call, PIPE_MTE3, src.local, row * pitch, transfer.rowBytes, false);
    GlobalSpan span = traffic.Touch(RowOf(call, dst, src.type, transfer, row, transfer.dstGap),
                                    transfer.rowBytes, atomic ? nullptr : &ub.data[address]);
    for (uint32_t i = 0; i < span.bytes; ++i)
      if (ub.unknown[address + i])
        Doubt(call, "uninitialised data reaches byte %ld of '%s': %s", long(span.offset + i),
              span.region.name.c_str(), Explain(ub.origin[address + i]).c_str());
    if (atomic) StoreAtomically(call, span, &ub.data[address]);
    else std::memcpy(span.Data(), &ub.data[address], span.bytes);
  }
}

NPU_MODEL_CORE void Move(Call call, const Operand& dst, const Operand& src, Transfer transfer) {
  RequireAligned(call, src);
  if (!BeginTransfer(call, PIPE_V, dst, transfer)) return;
  uint32_t size = SizeOf(dst.type);
  uint64_t count = transfer.rowBytes / size, last = transfer.rows - 1;
  uint64_t srcPitch = count + transfer.srcGap / size, dstPitch = count + transfer.dstGap / size;
  RequireSameOrApart(call, {dst, last * dstPitch + count}, {src, last * srcPitch + count});
  Charge(Instruction(transfer.rows * RepeatsOf(count, dst.type)));
  for (uint64_t row = 0; row <= last; ++row)
    Write(call, dst, row * dstPitch, Read(call, src, row * srcPitch, count).data(), count);
}

NPU_MODEL_CORE void SetAtomicMode(Call call, Atomic mode) {
  Require(call, mode <= Atomic::Add || !current->is310p, "the 310P lacks this call");
  current->core.atomic = mode;
  current->core.atomicCall = call;
}

NPU_MODEL_CORE void SetAtomicElement(Call call, Type type) {
  RequireType(call, type, kCommon | kI8 | kBF16, 0, kI8 | kI32 | kBF16);
  current->core.atomicType = type;
}

NPU_MODEL_CORE uint64_t ScalarAtomic(Call call, Atomic mode, Type type, void* address,
                                     uint64_t bits, uint64_t expected) {
  bool replaces = mode == Atomic::Exchange || mode == Atomic::CompareAndSwap;
  RequireType(call, type, 0, replaces ? kU32 | kU64 : kInt32 | kInt64 | kF32);
  GlobalSpan span =
      GlobalTraffic(call, PIPE_S, true, true).Touch({static_cast<uint8_t*>(address)}, SizeOf(type));
  ChargeScalar(call, span.bytes);
  uint64_t old = 0;
  std::memcpy(&old, span.Data(), span.bytes);
  if (!replaces) bits = Combine(CombinerOf(mode), old, bits, type);
  if (mode != Atomic::CompareAndSwap || old == expected)
    std::memcpy(span.Data(), &bits, span.bytes);
  return old;
}

}  // namespace npu_model
