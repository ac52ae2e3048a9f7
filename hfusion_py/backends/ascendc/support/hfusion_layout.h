// Rearranges the lanes of a tile in UB: transposes it, reverses its rows, or gathers by a table of offsets.
#pragma once

#include "hfusion_reduce.h"

namespace hfusion {

// Hands out pieces of the temporary buffer. A copy of it forgets what it handed out.
struct Scratch {
    LocalTensor<uint8_t> bytes;
    uint32_t used = 0;

    template <typename T>
    __aicore__ inline LocalTensor<T> Take(uint32_t lanes)
    {
        const LocalTensor<T> piece = bytes[used].ReinterpretCast<T>();
        used += PadTo(lanes * sizeof(T), 256);
        return piece;
    }
    __aicore__ inline LocalTensor<uint8_t> Rest() const { return bytes[used]; }
};

__aicore__ inline void Wait() { PipeBarrier<PIPE_V>(); }

// Numbers the lanes of a table in mixed radix, the fastest digit first. Each digit adds its step to the lane's value.
// The digits before `Pad` count within a row, and those after it count rows.
class Digits {
public:
    int64_t first = 0;  // The value of lane 0.

    __aicore__ inline void Add(uint32_t radix, int64_t step)
    {
        if (radix > 1) {
            radices[count] = radix;
            steps[count++] = step;
        }
    }

    // Ends a row after `lanes`, a multiple of 8. Its last digit counts on into the padding.
    __aicore__ inline void Pad(uint32_t lanes)
    {
        inner = count;
        pitch = lanes;
    }

    // Gives the number of lanes that it filled.
    __aicore__ inline uint32_t Fill(const LocalTensor<int32_t>& table, Scratch scratch) const
    {
        uint32_t period = 8;  // Eight counts of a row's last digit are whole blocks.
        for (uint32_t digit = 1; digit < inner; ++digit) {
            period *= radices[digit - 1];
        }
        const LocalTensor<int32_t> quotients = scratch.Take<int32_t>(SEED_LANES);
        for (uint32_t lane = 0; lane < AtMost(period, pitch); lane += SEED_LANES) {
            Seed(table[lane], quotients, lane, AtMost(AtMost(period, pitch) - lane, SEED_LANES));
        }
        Repeat(table, period, pitch, inner == 0 ? 0 : 8 * steps[inner - 1]);
        uint32_t lanes = pitch;
        for (uint32_t digit = inner; digit < count; lanes *= radices[digit++]) {
            Repeat(table, lanes, lanes * radices[digit], steps[digit]);
        }
        Wait();
        return lanes;
    }

    // The same, for offsets in bytes. Those of the padding are kept between 0 and `last`.
    __aicore__ inline void FillOffsets(const LocalTensor<int32_t>& table, const Scratch& scratch, int32_t last) const
    {
        const uint32_t lanes = Fill(table, scratch);
        Maxs(table, table, 0, lanes);
        Wait();
        Mins(table, table, last, lanes);
        Wait();
    }

private:
    static constexpr uint32_t MOST = 8, SEED_LANES = 512;

    // The vector unit divides only floats, which is exact enough for the middle of a lane.
    __aicore__ inline void Seed(const LocalTensor<int32_t>& table, const LocalTensor<int32_t>& quotients, int32_t lane,
                                uint32_t lanes) const
    {
        const LocalTensor<float> fractions = quotients.ReinterpretCast<float>();
        CountFrom(table, lane, lanes);
        Wait();
        Muls(table, table, static_cast<int32_t>(inner == 0 ? 0 : steps[0]), lanes);
        Wait();
        Adds(table, table, static_cast<int32_t>(first), lanes);
        int32_t divisor = 1;
        for (uint32_t digit = 1; digit < inner; ++digit) {
            divisor *= radices[digit - 1];
            CountFrom(fractions, lane + 0.5f, lanes);
            Wait();
            Muls(fractions, fractions, 1.0f / divisor, lanes);
            Wait();
            Cast(quotients, fractions, RoundMode::CAST_FLOOR, lanes);
            Wait();
            Muls(quotients, quotients, static_cast<int32_t>(steps[digit] - radices[digit - 1] * steps[digit - 1]), lanes);
            CombineInto<Op::ADD>(table, quotients, lanes);
        }
    }

    // Repeats the first `period` lanes up to `end`, `step` higher each time.
    __aicore__ static inline void Repeat(const LocalTensor<int32_t>& table, uint32_t period, uint32_t end, int64_t step)
    {
        for (; period < end; period *= 2, step *= 2) {
            Wait();
            Adds(table[period], table, static_cast<int32_t>(step), AtMost(end - period, period));
        }
    }

    uint32_t count = 0, inner = 0, pitch = 0;
    uint32_t radices[MOST];
    int64_t steps[MOST];
};

// A2 gathers only 16 and 32 bits. So a byte is widened to a half first, and 64 bits are two words.
template <typename T>
constexpr uint32_t GATHERED_WORDS = sizeof(T) == 8 ? 2 : 1;
template <typename T>
constexpr int32_t GATHERED_BYTES = sizeof(T) == 1 ? 2 : sizeof(T);

// The digits of a table for GatherLanes, which so far count the words of one element.
template <typename T>
__aicore__ inline Digits WordsOf()
{
    Digits digits;
    digits.Add(GATHERED_WORDS<T>, 4);
    return digits;
}

// The offset of the last word of so many elements.
template <typename T>
__aicore__ inline int32_t LastWord(uint32_t lanes)
{
    return lanes * GATHERED_BYTES<T> - GATHERED_BYTES<T> / GATHERED_WORDS<T>;
}

// Takes `count` elements from the first `sources` of src.
template <typename T>
__aicore__ inline void GatherLanes(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<int32_t>& offsets,
                                   Scratch scratch, uint32_t count, uint32_t sources)
{
    if constexpr (sizeof(T) == 1) {
        const LocalTensor<half> from = scratch.Take<half>(sources), to = scratch.Take<half>(count);
        Cast(from, src.template ReinterpretCast<int8_t>(), RoundMode::CAST_NONE, sources);
        Wait();
        GatherLanes(to, from, offsets, scratch, count, sources);
        Wait();
        Cast(dst.template ReinterpretCast<int8_t>(), to, RoundMode::CAST_FLOOR, count);
    } else if constexpr (sizeof(T) == 8) {
        GatherLanes(dst.template ReinterpretCast<int32_t>(), src.template ReinterpretCast<int32_t>(), offsets, scratch,
                    2 * count, 2 * sources);
    } else {
        constexpr uint32_t BATCH = 248 * REPEAT_LANES<T>;
        for (uint32_t first = 0; first < count; first += BATCH) {
            Gather(dst[first], src, offsets[first].template ReinterpretCast<uint32_t>(), 0, AtMost(count - first, BATCH));
        }
    }
}

// Lane (r, c) of dst becomes element `first + r * perRow + c * perColumn` of the `sources` in src.
template <typename T>
__aicore__ inline void GatherStrided(const LocalTensor<T>& dst, const LocalTensor<T>& src, Scratch scratch, uint32_t rows,
                                     uint32_t pitch, int32_t first, int32_t perRow, int32_t perColumn, uint32_t sources)
{
    const LocalTensor<int32_t> offsets = scratch.Take<int32_t>(rows * pitch * GATHERED_WORDS<T>);
    Digits digits = WordsOf<T>();
    digits.first = first * GATHERED_BYTES<T>;
    digits.Add(pitch, perColumn * GATHERED_BYTES<T>);
    digits.Pad(pitch * GATHERED_WORDS<T>);
    digits.Add(rows, perRow * GATHERED_BYTES<T>);
    digits.FillOffsets(offsets, scratch, LastWord<T>(sources));
    GatherLanes(dst, src, offsets, scratch, rows * pitch, sources);
}

template <typename T>
__aicore__ inline void ReverseRows(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
                                   uint32_t rows, uint32_t columns, uint32_t pitch)
{
    GatherStrided(dst, src, {tmp}, rows, pitch, columns - 1, pitch, -1, rows * pitch);
}

// TransDataTo5HD takes a block from each of 16 addresses as the rows of a matrix, and writes its columns to 16 more.
// Each repeat moves them all on by a stride, in blocks.
template <typename T>
struct BlockTranspose {
    LocalTensor<T> to[16], from[16];

    __aicore__ inline void Run(uint8_t repeats, uint16_t toStride, uint16_t fromStride, bool toHigh = false,
                               bool fromHigh = false) const
    {
        const bool moves = repeats > 1;  // A lone repeat would move on before it starts.
        TransDataTo5HD(to, from, TransDataTo5HDParams(toHigh, fromHigh, repeats, moves * toStride, moves * fromStride));
    }
};

template <uint32_t bytes>
struct Word;
template <>
struct Word<1> { using Type = uint8_t; };
template <>
struct Word<2> { using Type = uint16_t; };
template <>
struct Word<4> { using Type = uint32_t; };

// `rows` and `columns` are those of dst. Both tiles have room for them padded to 16, and for bytes to 32.
template <typename T>
__aicore__ inline void TransposeTile(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t rows, uint32_t columns,
                                     uint32_t dstPitch, uint32_t srcPitch)
{
    using Bits = typename Word<sizeof(T)>::Type;
    constexpr uint32_t LANES = BLOCK_LANES<T>, PER_ROW = sizeof(T) == 4 ? 2 : 1;
    BlockTranspose<Bits> step;
    for (uint32_t column = 0; column < columns; column += 16) {
        for (uint32_t row = 0; row < rows; row += MOST_REPEATS * LANES) {
            const uint8_t repeats = AtMost(PadTo(rows - row, LANES) / LANES, MOST_REPEATS);
            // Of bytes, a repeat takes one half of each block, and fills one half.
            for (uint32_t half = 0; half < LANES; half += 16) {
                for (uint32_t i = 0; i < 16; ++i) {
                    const uint32_t start = column / LANES * LANES + i % PER_ROW * LANES;
                    step.to[i] = dst[(row + half + i / PER_ROW) * dstPitch + start].template ReinterpretCast<Bits>();
                    step.from[i] = src[(column + i) * srcPitch + row].template ReinterpretCast<Bits>();
                }
                step.Run(repeats, dstPitch, 1, column % LANES != 0, half != 0);
            }
        }
        if constexpr (sizeof(T) == 1) {
            Wait();
        }
    }
}

// The same, for 64 bits.
template <typename T>
__aicore__ inline void TransposePairs(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
                                      uint32_t rows, uint32_t columns, uint32_t dstPitch, uint32_t srcPitch)
{
    GatherStrided(dst, src, {tmp}, rows, dstPitch, 0, 1, srcPitch, columns * srcPitch);
}

}  // namespace hfusion
