// Reductions of a tile. `work` is scratch space; it may be `src` itself, if nothing else needs that.
#pragma once

#include "hfusion_broadcast.h"

namespace hfusion {

template <typename T>
__aicore__ inline void FillPadding(const LocalTensor<T>& tile, T value, uint32_t rows, uint32_t columns,
                                   uint32_t pitch)
{
    if (columns == pitch) {
        return;
    }
    constexpr uint32_t MOST_LANES = sizeof(T) == 8 ? 32 : 64;  // Of one repeat, and one word of its mask.
    const uint32_t blocks = pitch / BLOCK_LANES<T>;
    const uint32_t batch = blocks <= MOST_STRIDE ? MOST_REPEATS : 1;
    for (uint32_t start = columns / BLOCK_LANES<T> * BLOCK_LANES<T>; start < pitch; start += MOST_LANES) {
        const uint32_t kept = columns > start ? columns - start : 0;
        uint64_t padding[2] = {~uint64_t{0} >> (64 - AtMost(pitch - start, MOST_LANES)) >> kept << kept, 0};
        for (uint32_t row = 0; row < rows; row += batch) {
            Duplicate(tile[row * pitch + start], value, padding, AtMost(rows - row, batch), 1, batch == 1 ? 0 : blocks);
        }
    }
    PipeBarrier<PIPE_V>();
}

template <Op op, typename T>
__aicore__ inline void CombineInto(const LocalTensor<T>& total, const LocalTensor<T>& part, int32_t count)
{
    PipeBarrier<PIPE_V>();
    Binary<op>(total, total, part, count);
}

// A sum starts at +0, which shows only if every term is -0.
template <typename T>
__aicore__ inline void StartFromZero(const LocalTensor<T>& sums, uint32_t count)
{
    PipeBarrier<PIPE_V>();
    Adds(sums, sums, T(0.0f), count);
}

// Takes in one more tap of each window. The windows lie side by side, so no lanes are combined.
template <Op op, typename T>
__aicore__ inline void Accumulate(const LocalTensor<T>& total, const LocalTensor<T>& tap, bool isFirst, int32_t count)
{
    if (!isFirst) {
        Binary<op>(total, total, tap, count);
    } else if constexpr (op == Op::ADD && !IS_INTEGER<T>) {
        Adds(total, tap, T(0.0f), count);
    } else {
        CopyLanes(total, tap, count);
    }
}

// One result from the first `lanes` lanes, at most a repeat, of each of the rows.
template <Op op, typename T>
__aicore__ inline void ReduceRepeats(const LocalTensor<T>& dst, const Strided<T>& src, uint32_t rows, int32_t lanes)
{
    constexpr uint32_t BATCH = 240;  // No two calls write to one block.
    for (uint32_t row = 0; row < rows; row += BATCH) {
        const int32_t repeats = AtMost(rows - row, BATCH);
        if constexpr (op == Op::ADD) {
            WholeReduceSum(dst[row], src.At(row, 0), lanes, repeats, 1, 1, src.rowStride);
        } else if constexpr (op == Op::MAX) {
            WholeReduceMax(dst[row], src.At(row, 0), lanes, repeats, 1, 1, src.rowStride, ReduceOrder::ORDER_ONLY_VALUE);
        } else {
            WholeReduceMin(dst[row], src.At(row, 0), lanes, repeats, 1, 1, src.rowStride, ReduceOrder::ORDER_ONLY_VALUE);
        }
    }
}

// The sum, maximum or minimum of each row of floats: it is folded onto one repeat, and that is reduced.
template <Op op, typename T>
__aicore__ inline void ReduceRows(const LocalTensor<T>& dst, const LocalTensor<T>& src, const Strided<T>& work,
                                  uint32_t rows, uint32_t columns, uint32_t pitch)
{
    constexpr uint32_t LANES = REPEAT_LANES<T>;
    const Strided<T> tile = Whole(src, pitch);
    if (columns <= LANES) {
        ReduceRepeats<op>(dst, tile, rows, columns);
        return;
    }
    const uint32_t repeats = columns / LANES;
    if (repeats > 1) {
        DownRows<op>(work, 0, tile, 8, tile, 0, rows, LANES);
    } else {
        DownRows<Op::MAX>(work, 0, tile, 0, tile, 0, rows, LANES);  // A copy.
    }
    const bool isTall = tile.rowStride <= MOST_STRIDE && rows >= repeats;
    for (uint32_t done = 2; done < repeats; done += isTall ? 1 : MOST_REPEATS) {
        PipeBarrier<PIPE_V>();
        if (isTall) {
            DownRows<op>(work, 0, tile, 8 * done, work, 0, rows, LANES);
            continue;
        }
        // Repeats may chain through the second source, if its stride is 0.
        const uint8_t chained = AtMost(repeats - done, MOST_REPEATS);
        for (uint32_t row = 0; row < rows; ++row) {
            Binary<op>(work.At(row, 0), tile.At(row, 8 * done), work.At(row, 0), uint64_t{LANES}, chained,
                       BinaryRepeatParams(1, 1, 1, 0, 8, 0));
        }
    }
    if (columns % LANES != 0) {
        PipeBarrier<PIPE_V>();
        DownRows<op>(work, 0, tile, 8 * repeats, work, 0, rows, columns % LANES);
    }
    PipeBarrier<PIPE_V>();
    ReduceRepeats<op>(dst, work, rows, LANES);
}

// Scratch space for ReduceRows: a repeat for each row.
template <typename T>
__aicore__ inline Strided<T> RepeatsIn(const LocalTensor<uint8_t>& tmp)
{
    return Whole(tmp.ReinterpretCast<T>(), REPEAT_LANES<T>);
}

template <Op op, typename T>
__aicore__ inline void ReduceTile(const LocalTensor<T>& dst, const LocalTensor<T>& src, const Strided<T>& work,
                                  T identity, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    if (rows > 1) {
        FillPadding(src, identity, rows, columns, pitch);
        columns = pitch = rows * pitch;
    }
    ReduceRows<op>(dst, src, work, 1, columns, pitch);
}

// One result for each column: the lower half of the rows is folded onto the upper, again and again.
template <Op op, typename T>
__aicore__ inline void ReduceColumns(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& work,
                                     uint32_t rows, uint32_t pitch)
{
    if (rows == 1) {
        DataCopy(dst, src, pitch);
    }
    for (bool isFirst = true; rows > 1; isFirst = false) {
        const LocalTensor<T>& from = isFirst ? src : work;
        const uint32_t folded = rows / 2;
        rows -= folded;
        if (!isFirst) {
            PipeBarrier<PIPE_V>();
        } else if (rows > folded) {  // The middle row has no partner.
            Binary<Op::MAX>(work[folded * pitch], src[folded * pitch], src[folded * pitch], static_cast<int32_t>(pitch));
        }
        Binary<op>(rows == 1 ? dst : work, from, from[rows * pitch], static_cast<int32_t>(folded * pitch));
    }
}

// Each row, or the whole tile, for the types and functions that WholeReduce* lacks.
template <Op op, typename T>
__aicore__ inline void Fold(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
                            uint32_t rows, uint32_t columns, uint32_t pitch, bool overRows)
{
    const LocalTensor<T> work = tmp.ReinterpretCast<T>();
    if (overRows) {
        ReduceColumns<op>(work, src, work, rows, pitch);
        rows = 1;
    } else {
        DataCopy(work, src, rows * pitch);
    }
    // Halving costs a call for each row, and gathering two for each column that is left.
    while (columns > BLOCK_LANES<T> && columns > rows) {
        const uint32_t kept = PadTo((columns + 1) / 2, BLOCK_LANES<T>);
        for (uint32_t row = 0; row < rows; ++row) {
            CombineInto<op>(work[row * pitch], work[row * pitch + kept], columns - kept);
        }
        columns = kept;
    }
    const LocalTensor<T> column = work[rows * pitch];
    const auto offsets = OffsetsIn(column[PadTo(rows, 32)].template ReinterpretCast<int32_t>(), pitch * sizeof(T), rows);
    Gather(dst, work, offsets, 0, rows);
    for (uint32_t at = 1; at < columns; ++at) {
        Gather(column, work, offsets, at * sizeof(T), rows);
        CombineInto<op>(dst, column, rows);
        PipeBarrier<PIPE_V>();
    }
}

}  // namespace hfusion
