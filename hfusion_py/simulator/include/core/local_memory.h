// Checked access to the unified buffer. Each bit is defined or not; undefined bits spread through
// the calls, and are a fault only where they leave the vector unit.
#pragma once

#include "ordering.h"

namespace npu_model {

inline Lane Known(uint64_t bits) { return {bits, 0, 0}; }
inline Lane Unknown(uint16_t origin) {
  return {0x0101010101010101u * kGarbage, ~uint64_t{0}, origin};
}

inline void Poison(uint32_t address, uint32_t bytes, uint16_t origin) {
  UnifiedBuffer& ub = current->ub;
  std::memset(ub.data.data() + address, kGarbage, bytes);
  std::memset(ub.unknown.data() + address, 0xFF, bytes);
  std::fill_n(ub.origin.data() + address, bytes, origin);
}

inline void RequireLive(Call call, Local local) {
  Core& core = current->core;
  if (local.buffer == Local::kStatic) return;
  if (size_t(local.buffer) >= core.buffers.size()) Fail(call, "a tensor has no buffer behind it");
  if (size_t(local.buffer) < core.firstLiveBuffer) Fail(call, "a tensor has outlived its TPipe");
  Buffer& buffer = core.buffers[local.buffer];
  if (buffer.lease != local.lease) Doubt(call, "a tensor is used after FreeTensor");
  else if (buffer.state == Buffer::Queued) Doubt(call, "a tensor is used between EnQue and DeQue");
}

inline void RequireAligned(Call call, const Operand& operand, uint32_t alignment = kBlock) {
  if (operand.kind == Operand::Tensor && operand.local.address % alignment)
    Fail(call, "an operand at UB address %u is not aligned to %u bytes", operand.local.address,
         alignment);
}

NPU_MODEL_CORE Local Slice(Call call, Local local, uint64_t offset, uint64_t bytes) {
  if (offset > local.bytes)
    Fail(call, "byte %ld is outside a tensor of %u bytes", long(offset), local.bytes);
  if (bytes > local.bytes - offset)
    Fail(call, "bytes %ld to %ld reach outside a tensor of %u bytes", long(offset),
         long(offset + bytes), local.bytes);
  local.address += uint32_t(offset);
  local.bytes = uint32_t(bytes);
  return local;
}

// Checks an access to part of a tensor, and gives its address. The chip ignores a tensor's stated
// size, so an access that passes it but stays in the tensor's buffer is only doubtful.
inline uint32_t Access(Call call, pipe_t pipe, Local local, uint64_t offset, uint64_t bytes,
                       bool writes) {
  RequireLive(call, local);
  if (offset + bytes > local.bytes && local.buffer != Local::kStatic) {
    const Buffer& buffer = current->core.buffers[local.buffer];
    uint64_t room = buffer.address + buffer.bytes - local.address;
    if (offset <= room && bytes <= room - offset) {
      Doubt(call, "bytes %ld to %ld reach outside a tensor of %u bytes", long(offset),
            long(offset + bytes), local.bytes);
      local.bytes = uint32_t(room);
    }
  }
  Local part = Slice(call, local, offset, bytes);
  TrackLocalAccess(call, pipe, part.address, part.bytes, writes);
  return part.address;
}

template <typename Word>
void ReadWords(uint32_t address, Lane* lanes, size_t count) {
  const uint8_t *data = current->ub.data.data() + address,
                *unknown = current->ub.unknown.data() + address;
  const uint16_t* origins = current->ub.origin.data() + address;
  for (size_t i = 0, at = 0; i < count; ++i, at += sizeof(Word)) {
    Word bits, missing;
    std::memcpy(&bits, data + at, sizeof(Word));
    std::memcpy(&missing, unknown + at, sizeof(Word));
    lanes[i] = {bits, missing, missing ? origins[at + __builtin_ctzll(missing) / 8] : uint16_t{0}};
  }
}

template <typename Word>
void WriteWords(uint32_t address, const Lane* lanes, size_t count) {
  uint8_t *data = current->ub.data.data() + address,
          *unknown = current->ub.unknown.data() + address;
  uint16_t* origins = current->ub.origin.data() + address;
  for (size_t i = 0, at = 0; i < count; ++i, at += sizeof(Word)) {
    Lane lane = lanes[i];
    std::memcpy(data + at, &lane.bits, sizeof(Word));
    std::memcpy(unknown + at, &lane.unknown, sizeof(Word));
    if (lane.unknown) std::fill_n(origins + at, sizeof(Word), lane.origin);
  }
}

inline void ReadAt(uint32_t address, Type type, Lane* lanes, size_t count) {
  static constexpr decltype(&ReadWords<uint8_t>) kBySize[] = {
      ReadWords<uint8_t>, ReadWords<uint16_t>, ReadWords<uint32_t>, ReadWords<uint64_t>};
  kBySize[__builtin_ctz(SizeOf(type))](address, lanes, count);
}

inline void WriteAt(uint32_t address, Type type, const Lane* lanes, size_t count) {
  static constexpr decltype(&WriteWords<uint8_t>) kBySize[] = {
      WriteWords<uint8_t>, WriteWords<uint16_t>, WriteWords<uint32_t>, WriteWords<uint64_t>};
  kBySize[__builtin_ctz(SizeOf(type))](address, lanes, count);
}

// Vector reads and writes of consecutive elements, from element `first` on.
inline void Append(Call call, const Operand& from, uint64_t first, uint64_t count, Lanes& lanes) {
  if (from.kind != Operand::Tensor) return lanes.resize(lanes.size() + count, Known(from.bits));
  uint32_t size = SizeOf(from.type);
  uint32_t address = Access(call, PIPE_V, from.local, first * size, count * size, false);
  lanes.resize(lanes.size() + count);
  ReadAt(address, from.type, lanes.data() + lanes.size() - count, count);
}

inline Lanes Read(Call call, const Operand& from, uint64_t first, uint64_t count) {
  Lanes lanes;
  Append(call, from, first, count, lanes);
  return lanes;
}

inline void Write(Call call, const Operand& to, uint64_t first, const Lane* lanes, uint64_t count) {
  uint32_t size = SizeOf(to.type);
  WriteAt(Access(call, PIPE_V, to.local, first * size, count * size, true), to.type, lanes, count);
}

// A call uses these bytes as scratch space, which leaves them undefined.
inline void Clobber(Call call, Local local, uint64_t offset, uint64_t bytes) {
  uint32_t address = Access(call, PIPE_V, local, offset, bytes, true);
  Poison(address, uint32_t(bytes), OriginOf(call, "used it as scratch space"));
}

// Writes the result of a call that works in whole blocks: the rest of the last one is lost.
inline void WriteBlocks(Call call, const Operand& to, const Lanes& lanes) {
  Write(call, to, 0, lanes.data(), lanes.size());
  uint64_t end = lanes.size() * SizeOf(to.type);
  Clobber(call, to.local, end, std::min<uint64_t>(RoundUp(end, kBlock), to.local.bytes) - end);
}

inline Operand AsType(Operand operand, Type type) {
  operand.type = type;
  return operand;
}

// The part of a tensor that a call touches. It is empty for a scalar.
struct Span {
  uint64_t begin, end;
  Span(const Operand& operand, uint64_t count)
      : begin(operand.local.address),
        end(begin + (operand.kind == Operand::Tensor ? count * SizeOf(operand.type) : 0)) {}
  bool Meets(Span other) const { return std::max(begin, other.begin) < std::min(end, other.end); }
};

inline void RequireApart(Call call, Span dst, Span src) {
  if (dst.Meets(src)) Doubt(call, "the destination overlaps a source");
}

inline void RequireSameOrApart(Call call, Span dst, Span src) {
  if ((dst.begin != src.begin || dst.end != src.end) && dst.Meets(src))
    Doubt(call, "the destination partly overlaps a source");
}

// Checks the temporary space of a high-level call, and destroys what it held.
inline void UseTemporary(Call call, const Operand& tmp, uint64_t needed,
                         std::initializer_list<Span> operands) {
  if (tmp.kind == Operand::Absent) {
    uint32_t left = UsableBytes() - std::min(UsableBytes(), current->core.allocated);
    if (left < needed)
      Fail(call, "it needs %ld bytes of temporary space, and %u of UB are unallocated",
           long(needed), left);
    if (current->core.pipe)  // After a Reset, a DMA may still be using that UB.
      TrackLocalAccess(call, PIPE_V, current->core.allocated, uint32_t(needed), true);
    return;
  }
  RequireAligned(call, tmp);
  RequireLive(call, tmp.local);
  if (tmp.local.bytes < needed)
    Fail(call, "the temporary buffer is too small: %u bytes, where %ld are needed", tmp.local.bytes,
         long(needed));
  for (Span operand : operands)
    Require(call, !operand.Meets({AsType(tmp, Type::U8), tmp.local.bytes}),
            "the temporary buffer overlaps an operand");
  Clobber(call, tmp.local, 0, tmp.local.bytes);
}

// A C++ value cannot be marked as undefined, so reading an undefined element is reported at once.
NPU_MODEL_CORE uint64_t GetLocal(Call call, const Operand& from, uint64_t index) {
  Lane lane;
  uint32_t size = SizeOf(from.type);
  ReadAt(Access(call, PIPE_S, from.local, index * size, size, false), from.type, &lane, 1);
  if (lane.unknown)
    Doubt(call, "element %ld is uninitialised: %s", long(index), Explain(lane.origin).c_str());
  ChargeScalar(call);
  return lane.bits;
}

NPU_MODEL_CORE void SetLocal(Call call, const Operand& to, uint64_t index, uint64_t bits) {
  Lane lane = Known(bits);
  uint32_t size = SizeOf(to.type);
  WriteAt(Access(call, PIPE_S, to.local, index * size, size, true), to.type, &lane, 1);
  ChargeScalar(call);
}

}  // namespace npu_model
