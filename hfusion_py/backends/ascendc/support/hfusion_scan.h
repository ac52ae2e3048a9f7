// Scans along the reduced axis of a tile.
#pragma once

#include "hfusion_axis.h"

namespace hfusion {

// Fills the first `lanes` of every row.
template <typename T>
__aicore__ inline void StartRows(const LocalTensor<T>& tile, T value, uint32_t lanes, const Extents& e)
{
    const uint32_t blocks = e.pitch / BLOCK_LANES<T>;
    const bool isOneCall = lanes <= REPEAT_LANES<T> && blocks <= MOST_STRIDE;
    for (uint32_t row = 0; row < e.rows; row += isOneCall ? MOST_REPEATS : 1) {
        if (isOneCall) {
            Duplicate(tile[row * e.pitch], value, uint64_t{lanes}, AtMost(e.rows - row, MOST_REPEATS), 1, blocks);
        } else {
            Duplicate(tile[row * e.pitch], value, lanes);
        }
    }
}

// moved = src, shifted `back` lanes along each row. `offsets` are kept from the call for half as far.
template <typename T>
__aicore__ inline void ShiftRows(const LocalTensor<T>& moved, const LocalTensor<T>& src,
                                 const LocalTensor<int32_t>& offsets, T neutral, uint32_t back, const Extents& e)
{
    const uint32_t count = e.Lanes();
    if (back == 1) {
        OffsetsIn(offsets, sizeof(T), count);
    }
    if (back < BLOCK_LANES<T>) {  // Only Gather moves lanes by less than a block.
        Adds(offsets, offsets, -static_cast<int32_t>((back + 1) / 2 * sizeof(T)), count);
        Wait();
        Maxs(offsets, offsets, 0, count);
        Wait();
        Gather(moved, src, offsets.ReinterpretCast<uint32_t>(), 0, count);
    } else {
        DataCopy(moved[back], src, count - back);
    }
    Wait();
    StartRows(moved, neutral, back, e);
}

// Each step combines every lane with the one twice as far back as the last step did.
template <Op op, typename T>
__aicore__ inline void ScanRows(const LocalTensor<T>& dst, Scratch scratch, T neutral, const Extents& e, uint32_t back = 1)
{
    const LocalTensor<T> moved = scratch.Take<T>(e.Lanes());
    const LocalTensor<int32_t> offsets = scratch.Take<int32_t>(e.Lanes());
    Wait();
    for (; back < e.columns; back *= 2) {
        ShiftRows(moved, dst, offsets, neutral, back, e);
        CombineInto<op>(dst, moved, e.Lanes());
        Wait();
    }
}

// Scans within each block, and gives the blocks' totals. Transposed, the 8 lanes of all blocks are 8 long rows.
// It uses up to 15 blocks after `tile`.
template <Op op, typename T>
__aicore__ inline LocalTensor<T> ScanBlocks(const LocalTensor<T>& tile, const LocalTensor<T>& byLane, uint32_t count)
{
    const uint32_t blocks = PadTo(count / 8, 16);
    BlockTranspose<T> apart, together;
    for (uint32_t i = 0; i < 16; ++i) {
        apart.from[i] = tile[8 * i];
        apart.to[i] = byLane[i / 2 * blocks + i % 2 * 8];
        together.from[i] = byLane[i % 8 * blocks + i / 8 * 8];
        together.to[i] = tile[8 * (i % 2 * 8 + i / 2)];
    }
    Wait();
    apart.Run(blocks / 16, 2, 16);
    for (uint32_t lane = 1; lane < 8; ++lane) {
        CombineInto<op>(byLane[lane * blocks], byLane[(lane - 1) * blocks], blocks);
    }
    Wait();
    together.Run(blocks / 16, 16, 2);
    return byLane[7 * blocks];
}

// Fills each block of a row with the total of the block before it.
template <typename T>
__aicore__ inline void SpreadTotals(const LocalTensor<T>& before, const LocalTensor<T>& totals, T neutral, const Extents& e)
{
    Wait();
    ToBlocks(before[8], totals, e.Lanes() / 8);
    Wait();
    StartRows(before, neutral, 8, e);
}

// For rows of whole repeats. It scans the lanes of each block, then the blocks of each repeat, and then the repeats.
// No step moves lanes by less than a block, so none needs Gather.
template <Op op, typename T>
__aicore__ inline void ScanRepeats(const LocalTensor<T>& dst, Scratch scratch, T neutral, const Extents& e)
{
    const Extents blocks{e.rows, PadTo(e.columns, 8) / 8, e.pitch / 8, false, true};
    const LocalTensor<T> work = scratch.Take<T>(e.Lanes() + 128), totals = scratch.Take<T>(blocks.Lanes() + 128);
    const LocalTensor<T> before = scratch.Take<T>(blocks.Lanes() + 72);
    const LocalTensor<T> last = ScanBlocks<op>(dst, work, e.Lanes());
    CopyLanes(totals, last, blocks.Lanes());
    const LocalTensor<T> ofRepeats = ScanBlocks<op>(totals, work, blocks.Lanes());
    if (e.columns > REPEAT_LANES<T>) {
        SpreadTotals(before, ofRepeats, neutral, blocks);
        ScanRows<op>(before, scratch, neutral, blocks, 8);
        CombineInto<op>(totals, before, blocks.Lanes());
    }
    SpreadTotals(work, totals, neutral, e);
    CombineInto<op>(dst, work, e.Lanes());
}

template <Op op, typename T>
__aicore__ inline void Scan(const LocalTensor<T>& dst, const LocalTensor<T>& x, const LocalTensor<uint8_t>& tmp,
                            T neutral, const Extents& e)
{
    constexpr uint32_t FEW_ROWS = 64;  // So many take less time in turn than by doubling.
    CopyLanes(dst, x, e.Lanes());
    if (e.overColumns) {
        e.pitch % REPEAT_LANES<T> == 0 ? ScanRepeats<op>(dst, {tmp}, neutral, e) : ScanRows<op>(dst, {tmp}, neutral, e);
        return;
    }
    if (e.rows <= FEW_ROWS) {
        for (uint32_t at = e.pitch; at < e.Lanes(); at += e.pitch) {
            CombineInto<op>(dst[at], dst[at - e.pitch], e.pitch);
        }
        return;
    }
    const LocalTensor<T> moved = tmp.ReinterpretCast<T>();
    for (uint32_t back = e.pitch; back < e.Lanes(); back *= 2) {
        Wait();
        CopyLanes(moved, dst, e.Lanes() - back);
        CombineInto<op>(dst[back], moved, e.Lanes() - back);
    }
}

template <typename T>
__aicore__ inline void KeepLast(const LocalTensor<T>& carry, const LocalTensor<T>& scanned,
                                const LocalTensor<uint8_t>& tmp, const Extents& e)
{
    if (e.overColumns) {
        const auto offsets = OffsetsIn(tmp.ReinterpretCast<int32_t>(), e.pitch * sizeof(T), e.rows);
        Gather(carry, scanned, offsets, (e.columns - 1) * sizeof(T), e.rows);
    } else {
        CopyLanes(carry, scanned[e.Lanes() - e.pitch], e.columns);
    }
}

// Goes on from the tiles before, whose totals are in `carry`, and leaves this tile's there.
template <Op op, typename T>
__aicore__ inline void CarryScan(const LocalTensor<T>& scanned, const LocalTensor<T>& carry,
                                 const LocalTensor<uint8_t>& tmp, const Extents& e)
{
    CombineWithResults<op>(scanned, scanned, carry, {tmp}, e);
    KeepLast(carry, scanned, tmp, e);
}

// The scan log(cumsum(exp(x))). It adds logarithms in pairs, so nothing overflows or underflows.

// total = max + log1p(exp(min - max)), of `total` and `part`.
__aicore__ inline void LogAddInto(const LocalTensor<float>& total, const LocalTensor<float>& part, Scratch scratch,
                                  uint32_t count)
{
    const LocalTensor<float> term = scratch.Take<float>(count);
    const LocalTensor<float> work = scratch.Take<float>(count);
    Wait();
    Min(term, total, part, count);
    CombineInto<Op::MAX>(total, part, count);
    Mins(term, term, -LEAST_FLOAT, count);  // With these two clamps, equal infinities give no NaN.
    Wait();
    Maxs(work, total, LEAST_FLOAT, count);
    CombineInto<Op::SUB>(term, work, count);
    Wait();
    Exp(term, term, count);
    Wait();
    Adds(work, term, 1.0f, count);
    Wait();
    Adds(work, work, -1.0f, count);
    CombineInto<Op::SUB>(term, work, count);  // What 1 + term loses to rounding.
    Wait();
    Adds(work, work, 1.0f, count);
    Wait();
    Ln(work, work, count);
    CombineInto<Op::ADD>(term, work, count);
    CombineInto<Op::ADD>(total, term, count);
    Wait();
}

__aicore__ inline void ScanLogSums(const LocalTensor<float>& dst, const LocalTensor<float>& x,
                                   const LocalTensor<uint8_t>& tmp, float neutral, const Extents& e)
{
    Scratch scratch{tmp};
    const LocalTensor<float> moved = scratch.Take<float>(e.Lanes());
    const LocalTensor<int32_t> offsets = scratch.Take<int32_t>(e.Lanes());
    CopyLanes(dst, x, e.Lanes());
    Wait();
    for (uint32_t back = 1; back < (e.overColumns ? e.columns : e.rows); back *= 2) {
        const uint32_t done = e.overColumns ? 0 : back * e.pitch;
        if (e.overColumns) {
            ShiftRows(moved, dst, offsets, neutral, back, e);
        } else {
            CopyLanes(moved, dst, e.Lanes() - done);
        }
        LogAddInto(dst[done], moved, scratch, e.Lanes() - done);
    }
}

__aicore__ inline void CarryLogSums(const LocalTensor<float>& scanned, const LocalTensor<float>& carry,
                                    const LocalTensor<uint8_t>& tmp, float neutral, const Extents& e)
{
    Scratch scratch{tmp};
    const LocalTensor<float> spread = scratch.Take<float>(e.Lanes());
    Duplicate(spread, neutral, e.Lanes());
    CombineWithResults<Op::MAX>(spread, spread, carry, scratch, e);
    LogAddInto(scanned, spread, scratch, e.Lanes());
    KeepLast(carry, scanned, tmp, e);
}

}  // namespace hfusion
