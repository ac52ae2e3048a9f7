// Steps on a tile that take more than one Ascend C call.
//
// A tile lies in UB as `rows` rows of `columns` lanes, each row padded to `pitch` lanes, a multiple
// of 32 bytes. Padding lanes hold anything, and never reach a store or a reduction. Every buffer
// is a multiple of 256 bytes. A helper orders its own calls, and the kernel orders one helper after
// another, so nothing rests on --cce-auto-sync.
#pragma once

#include "hfusion_grid.h"
#include "kernel_operator.h"

namespace hfusion {
using namespace AscendC;

constexpr uint32_t MOST_REPEATS = 255;
constexpr uint32_t MOST_STRIDE = 255;  // In blocks, from one repeat to the next.
constexpr uint32_t MOST_DMA_ROWS = 4095;

template <typename T>
constexpr uint32_t BLOCK_LANES = 32 / sizeof(T);
template <typename T>
constexpr uint32_t REPEAT_LANES = 256 / sizeof(T);

template <typename T>
constexpr bool IS_FLOAT = false;
template <>
inline constexpr bool IS_FLOAT<float> = true;
template <typename T>
constexpr bool IS_INTEGER = !IS_FLOAT<T>;
template <>
inline constexpr bool IS_INTEGER<half> = false;

__aicore__ inline uint32_t PadTo(uint32_t count, uint32_t unit) { return (count + unit - 1) / unit * unit; }
__aicore__ inline uint32_t AtMost(int64_t count, int64_t most) { return count < most ? count : most; }

// The lanes from the first halves of `count` pairs to their second halves.
__aicore__ inline uint32_t PairStride(uint32_t count) { return PadTo(count, 64); }

template <typename T>
__aicore__ inline T OfBits(uint32_t bits)
{
    return GetScalarBitcodeValue<uint32_t, T>(bits);
}

// The event's second pipe waits for all that its first has been given.
template <HardEvent event>
__aicore__ inline void Synchronize()
{
    const TEventID id = GetTPipePtr()->FetchEventID(event);
    SetFlag<event>(id);
    WaitFlag<event>(id);
}

template <typename T>
__aicore__ inline T ReadScalar(const LocalTensor<T>& lane)
{
    Synchronize<HardEvent::V_S>();
    const T value = lane.GetValue(0);
    Synchronize<HardEvent::S_V>();
    return value;
}

template <typename T>
__aicore__ inline void CountFrom(const LocalTensor<T>& dst, T first, uint32_t count)
{
    Synchronize<HardEvent::V_S>();  // A2 makes the first block on the scalar unit.
#if __NPU_ARCH__ == 2002
    // The 310P does so in floats, which would round a large start.
    CreateVecIndex(dst, T(0), count);
    PipeBarrier<PIPE_V>();
    Adds(dst, dst, first, count);
#else
    CreateVecIndex(dst, first, count);
#endif
}

// The offsets with which Gather takes an element every `bytes`.
__aicore__ inline LocalTensor<uint32_t> OffsetsIn(const LocalTensor<int32_t>& tmp, int32_t bytes, uint32_t count)
{
    CountFrom(tmp, 0, count);
    PipeBarrier<PIPE_V>();
    Muls(tmp, tmp, bytes, count);
    PipeBarrier<PIPE_V>();
    return tmp.ReinterpretCast<uint32_t>();
}

// The first of this core's tiles, or with `next` = 1, of the next core's. Shares differ by at most one tile.
__aicore__ inline int64_t FirstTile(const TileGrid& grid, int64_t next = 0)
{
    const int64_t core = GetBlockIdx() + next;
    const int64_t count = grid.tiles * grid.parts;
    if (core >= grid.cores) {
        return count;
    }
    const int64_t extra = count % grid.cores;
    return core * (count / grid.cores) + (core < extra ? core : extra);
}

// Moving between global memory and UB. Offsets and strides are in elements.

__aicore__ inline void JoinDenseRows(int64_t stride, uint32_t& rows, uint32_t& columns, uint32_t& pitch)
{
    if (stride == columns && pitch == columns) {
        columns = pitch = rows * columns;
        rows = 1;
    }
}

#if __NPU_ARCH__ == 2002
}  // namespace hfusion
#include "hfusion_tails.h"
namespace hfusion {
#else

template <typename T>
__aicore__ inline DataCopyExtParams OneRow(uint32_t count)
{
    return {1, static_cast<uint32_t>(count * sizeof(T)), 0, 0, 0};
}

template <typename T>
__aicore__ inline DataCopyPadExtParams<T> NoPadding()
{
    return {false, 0, 0, 0};
}

template <bool loads, typename T>
__aicore__ inline void MoveRows(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                int64_t stride, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    JoinDenseRows(stride, rows, columns, pitch);
    // One DMA takes many rows only if the gap between them fits its unsigned field.
    const int64_t gapBytes = rows == 1 ? 0 : (stride - columns) * static_cast<int64_t>(sizeof(T));
    const bool isRegular = gapBytes >= 0 && gapBytes <= 0xFFFFFFFF;
    const uint32_t memoryGap = isRegular ? gapBytes : 0;
    const uint32_t tileGap = (pitch - columns) / BLOCK_LANES<T>;
    const uint32_t bytes = columns * sizeof(T);
    const uint32_t batch = isRegular ? MOST_DMA_ROWS : 1;
    for (uint32_t row = 0; row < rows; row += batch) {
        const uint16_t count = AtMost(rows - row, batch);
        if constexpr (loads) {
            const DataCopyExtParams params{count, bytes, memoryGap, tileGap, 0};
            DataCopyPad(tile[row * pitch], memory[offset + row * stride], params, NoPadding<T>());
        } else {
            const DataCopyExtParams params{count, bytes, tileGap, memoryGap, 0};
            DataCopyPad(memory[offset + row * stride], tile[row * pitch], params);
        }
    }
}

template <typename T>
__aicore__ inline void LoadRows(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                int64_t stride, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    MoveRows<true>(tile, memory, offset, stride, rows, columns, pitch);
}

template <typename T>
__aicore__ inline void StoreRows(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                 int64_t stride, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    MoveRows<false>(tile, memory, offset, stride, rows, columns, pitch);
}

#endif

// Takes lane `lane` of every `stride`. Elements far apart in memory come a block apart, the least that a DMA fills.
template <uint32_t stride, typename T>
__aicore__ inline void GatherEvery(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t lane,
                                   const LocalTensor<uint8_t>& tmp, uint32_t count)
{
    constexpr uint32_t GATHERED_LANES = 2048;  // The 950 numbers narrow elements in 16 bits.
    const auto offsets = OffsetsIn(tmp.ReinterpretCast<int32_t>(), stride * sizeof(T), AtMost(count, GATHERED_LANES));
    for (uint32_t first = 0; first < count; first += GATHERED_LANES) {
        Gather(dst[first], src, offsets, (first * stride + lane) * sizeof(T), AtMost(count - first, GATHERED_LANES));
    }
}

// The same, for the strides that GatherMask has a pattern for.
template <uint32_t stride, typename T>
__aicore__ inline void KeepEvery(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t lane, uint32_t count)
{
    uint64_t kept = 0;
    GatherMask(dst, src, static_cast<uint8_t>(stride - 1 + lane), true, stride * count, {1, 1, 8, 0}, kept);
}

// `planes` holds the tiles to interleave, `planeBytes` apart, and then twice the room for the offsets that gather them.
constexpr uint32_t INTERLEAVED_LANES = 256;

template <uint32_t stride, typename T>
__aicore__ inline void PrepareInterleave(const LocalTensor<uint8_t>& planes, int32_t planeBytes)
{
    constexpr uint32_t COUNT = stride * INTERLEAVED_LANES;
    const LocalTensor<int32_t> offsets = planes[stride * planeBytes].ReinterpretCast<int32_t>();
    const LocalTensor<float> fractions = offsets.ReinterpretCast<float>();
    const LocalTensor<int32_t> quotients = offsets[COUNT];
    // Lane i is element i / stride of plane i % stride.
    CountFrom(fractions, 0.5f, COUNT);
    PipeBarrier<PIPE_V>();
    Muls(fractions, fractions, 1.0f / stride, COUNT);
    PipeBarrier<PIPE_V>();
    Cast(quotients, fractions, RoundMode::CAST_FLOOR, COUNT);
    OffsetsIn(offsets, planeBytes, COUNT);
    Muls(quotients, quotients, static_cast<int32_t>(sizeof(T) - stride * planeBytes), COUNT);
    PipeBarrier<PIPE_V>();
    Add(offsets, offsets, quotients, COUNT);
}

template <uint32_t stride, typename T>
__aicore__ inline void Interleave(const LocalTensor<T>& dst, const LocalTensor<uint8_t>& planes, uint32_t planeBytes,
                                  uint32_t count)
{
    const LocalTensor<uint32_t> offsets = planes[stride * planeBytes].ReinterpretCast<uint32_t>();
    PipeBarrier<PIPE_V>();
    for (uint32_t first = 0; first < count; first += INTERLEAVED_LANES) {
        Gather(dst[first * stride], planes.ReinterpretCast<T>(), offsets, first * sizeof(T),
               stride * AtMost(count - first, INTERLEAVED_LANES));
    }
}

template <typename T>
__aicore__ inline void ToBlocks(const LocalTensor<T>& blocks, const LocalTensor<T>& src, uint32_t count)
{
    constexpr uint32_t BATCH = 8 * 252;  // Keeps each call's source on a block, in every type.
    for (uint32_t first = 0; first < count; first += BATCH) {
        Brcb(blocks[first * BLOCK_LANES<T>], src[first], PadTo(AtMost(count - first, BATCH), 8) / 8, {1, 8});
    }
}

// Filling and broadcasting.

template <typename T>
__aicore__ inline void CopyLanes(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t count)
{
    DataCopy(dst, src, PadTo(count, BLOCK_LANES<T>));
}

// Duplicate, for the 8- and 64-bit types that it lacks on A2.
template <typename T>
__aicore__ inline void DuplicateAsWords(const LocalTensor<T>& dst, T value, uint32_t count)
{
    if constexpr (sizeof(T) == 1) {
        const uint16_t twice = static_cast<uint8_t>(value) * 0x0101;
        Duplicate(dst.template ReinterpretCast<uint16_t>(), twice, (count + 1) / 2);
    } else {
        const LocalTensor<uint32_t> words = dst.template ReinterpretCast<uint32_t>();
        const uint32_t repeats = PadTo(count, REPEAT_LANES<T>) / REPEAT_LANES<T>;
        uint64_t highWords[2] = {0xAAAAAAAAAAAAAAAA, 0};
        Duplicate(words, static_cast<uint32_t>(value), 2 * count);
        PipeBarrier<PIPE_V>();
        for (uint32_t first = 0; first < repeats; first += MOST_REPEATS) {
            Duplicate(words[first * REPEAT_LANES<uint32_t>], static_cast<uint32_t>(value >> 32), highWords,
                      AtMost(repeats - first, MOST_REPEATS), 1, 8);
        }
    }
}

// Every row of dst becomes src.
template <typename T>
__aicore__ inline void RepeatRow(const LocalTensor<T>& dst, const LocalTensor<T>& src, LocalTensor<uint8_t>& tmp,
                                 uint32_t rows, uint32_t pitch)
{
    const uint32_t words = pitch * sizeof(T) / sizeof(float);
    const uint32_t dstShape[] = {rows, words};
    const uint32_t srcShape[] = {1, words};
    Broadcast<float, 2, 0>(dst.template ReinterpretCast<float>(), src.template ReinterpretCast<float>(), dstShape,
                           srcShape, tmp);
}

// Every column of dst becomes src. A2 broadcasts only floats, but moves their bits as they are.
template <typename T>
__aicore__ inline void RepeatColumn(const LocalTensor<T>& dst, const LocalTensor<T>& src, LocalTensor<uint8_t>& tmp,
                                    uint32_t rows, uint32_t pitch)
{
    const uint32_t dstShape[] = {rows, pitch};
    const uint32_t srcShape[] = {rows, 1};
    if constexpr (sizeof(T) == 2) {
        Broadcast<half, 2, 1>(dst.template ReinterpretCast<half>(), src.template ReinterpretCast<half>(), dstShape,
                              srcShape, tmp);
    } else if constexpr (sizeof(T) == 4) {
        Broadcast<float, 2, 1>(dst.template ReinterpretCast<float>(), src.template ReinterpretCast<float>(),
                               dstShape, srcShape, tmp);
    } else {
        Broadcast<T, 2, 1>(dst, src, dstShape, srcShape, tmp);
    }
}

// Narrows without saturating, which Cast cannot.
__aicore__ inline void KeepLowWords(const LocalTensor<int32_t>& dst, const LocalTensor<int64_t>& src, uint32_t count)
{
    KeepEvery<2>(dst, src.ReinterpretCast<int32_t>(), 0, count);
}

// For scalar loops.

// Wraps. For a negative exponent it is 0, unless the base is 1 or -1.
__aicore__ inline int64_t WholePower(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1) {
        return 0;
    }
    uint64_t result = 1;
    for (uint64_t factor = base, bits = exponent; bits != 0; bits >>= 1, factor *= factor) {
        result *= (bits & 1) != 0 ? factor : 1;
    }
    return result;
}

// C's fmod, by long division of the significands.
__aicore__ inline float ExactRemainder(float x, float y)
{
    constexpr uint32_t SIGN = 0x80000000, INFINITE = 0x7F800000, ONE = 0x00800000;
    const uint32_t xBits = GetScalarBitcodeValue<float, uint32_t>(x);
    const uint32_t a = xBits & ~SIGN;
    const uint32_t b = GetScalarBitcodeValue<float, uint32_t>(y) & ~SIGN;
    if (a >= INFINITE || b > INFINITE || b == 0) {
        return OfBits<float>(INFINITE | ONE / 2);
    }
    if (a < b) {
        return x;
    }
    // Each number is its significand times 2 to its scale, counted from the least subnormal.
    uint32_t scale = b < ONE ? 0 : b / ONE - 1;
    const uint32_t aScale = a < ONE ? 0 : a / ONE - 1;
    const uint64_t divisor = b - scale * ONE;
    uint64_t rest = (a - aScale * ONE) % divisor;
    for (uint32_t left = aScale - scale; left > 0; left -= AtMost(left, 32)) {
        rest = (rest << AtMost(left, 32)) % divisor;
    }
    for (; rest < ONE && scale > 0; --scale) {
        rest *= 2;
    }
    return OfBits<float>((xBits & SIGN) | (scale * ONE + static_cast<uint32_t>(rest)));
}

}  // namespace hfusion
