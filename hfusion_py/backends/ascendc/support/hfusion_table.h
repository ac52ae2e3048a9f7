// Gathers inside UB. The part of an array that a tile's indices can reach, its table, is loaded
// whole or in pieces, and Gather picks from it. Where that would load far more than is picked, each
// element takes a DMA of its own.
#pragma once

#include "hfusion_axis.h"
#include "hfusion_index.h"

namespace hfusion {

// With this added, the bits of an integer from -2^28 to 2^30 are a normal float, in the same order.
constexpr int32_t AS_FLOAT = 1 << 29;

// Gather, for elements of any size. `offsets` and `base` are in bytes.
template <typename T>
__aicore__ inline void GatherAt(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                const LocalTensor<int32_t>& offsets, uint32_t base, uint32_t count, Scratch scratch)
{
    constexpr uint32_t BATCH = sizeof(T) == 8 ? 512 : sizeof(T) == 1 ? 1024 : 8192;
    for (uint32_t first = 0; first < count; first += BATCH) {
        const uint32_t lanes = AtMost(count - first, BATCH);
        const LocalTensor<int32_t> own = offsets[first];
        Scratch room = scratch;
        if constexpr (sizeof(T) == 8) {  // As two words. Cast puts offset * 2^32 into the upper one.
            const LocalTensor<int32_t> pairs = room.Take<int32_t>(2 * BATCH);
            const LocalTensor<int32_t> upper = room.Take<int32_t>(2 * BATCH);
            const LocalTensor<float> scaled = room.Take<float>(BATCH);
            Cast(scaled, own, RoundMode::CAST_RINT, lanes);
            Wait();
            Cast(pairs.ReinterpretCast<int64_t>(), own, RoundMode::CAST_NONE, lanes);
            Adds(scaled, scaled, 4.0f, lanes);
            Wait();
            Muls(scaled, scaled, 4294967296.0f, lanes);
            Wait();
            Cast(upper.ReinterpretCast<int64_t>(), scaled, RoundMode::CAST_RINT, lanes);
            CombineInto<Op::ADD>(pairs, upper, 2 * lanes);
            Wait();
            Gather(AsFloats(dst[first]), AsFloats(src), pairs.ReinterpretCast<uint32_t>(), base, 2 * lanes);
        } else if constexpr (sizeof(T) == 1) {  // As the word around each byte, times 256 if the byte is its lower.
            const LocalTensor<uint32_t> even = room.Take<uint32_t>(BATCH);
            const LocalTensor<int16_t> words = room.Take<int16_t>(BATCH);
            const LocalTensor<int16_t> factors = room.Take<int16_t>(BATCH);
            ShiftRight(even, own.ReinterpretCast<uint32_t>(), 1u, lanes);
            Wait();
            ShiftLeft(even, even, 1u, lanes);
            Wait();
            Gather(words, src.template ReinterpretCast<int16_t>(), even, base, lanes);
            CombineInto<Op::SUB>(even.ReinterpretCast<int32_t>(), own, lanes);
            Wait();
            Cast(factors, even.ReinterpretCast<int32_t>(), RoundMode::CAST_NONE, lanes);
            Wait();
            Muls(factors, factors, int16_t{255}, lanes);
            Wait();
            Adds(factors, factors, int16_t{256}, lanes);
            CombineInto<Op::MUL>(words, factors, lanes);
            Wait();
            ShiftRight(words, words, int16_t{8}, lanes);
            Wait();
            Cast(factors.ReinterpretCast<half>(), words, RoundMode::CAST_RINT, lanes);
            Wait();
            Cast(dst[first].template ReinterpretCast<int8_t>(), factors.ReinterpretCast<half>(), RoundMode::CAST_RINT,
                 lanes);
        } else {
            Gather(dst[first], src, own.ReinterpretCast<uint32_t>(), base, lanes);
        }
    }
}

// Packs the lanes that `mask` has into dst, and counts them.
template <typename T>
__aicore__ inline uint32_t KeepMasked(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                      const LocalTensor<uint8_t>& mask, uint32_t count)
{
    uint64_t kept = 0;
    Wait();
    GatherMask(dst, src, mask.ReinterpretCast<typename Word<sizeof(T)>::Type>(), true, count, {1, 1, 0, 0}, kept);
    Synchronize<HardEvent::V_S>();
    return kept;
}

// An index that is not in [0, extent) becomes `extent`.
__aicore__ inline void Confine(const LocalTensor<int32_t>& dst, const LocalTensor<int32_t>& src, int32_t extent,
                               uint32_t count)
{
    const LocalTensor<uint32_t> bits = dst.ReinterpretCast<uint32_t>();
    Wait();
    Maxs(dst, src, -1, count);
    Wait();
    ShiftLeft(bits, bits, 1u, count);
    Wait();
    ShiftRight(bits, bits, 1u, count);
    Wait();
    Mins(dst, dst, extent, count);
    Wait();
}

// What becomes of an index outside its axis. Under WRAP a negative one first counts from the end.
enum class Outside { KEEP, REFUSE, WRAP };

// Confines a tile of indices. Unless they are to be kept, it gives one that was outside, or else 0.
template <Outside outside, typename T>
__aicore__ inline int64_t BoundIndices(const LocalTensor<int32_t>& dst, const LocalTensor<T>& indices, int32_t extent,
                                       const LocalTensor<uint8_t>& tmp, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    const uint32_t count = (rows - 1) * pitch + columns;
    Scratch scratch{tmp};
    const LocalTensor<int32_t> spare = scratch.Take<int32_t>(count);
    const LocalTensor<uint8_t> mask = scratch.Take<uint8_t>(PadTo(count, 64) / 8);
    LocalTensor<int32_t> narrow = dst;
    Wait();
    if constexpr (sizeof(T) == 8) {
        Cast(dst, indices, RoundMode::CAST_NONE, count);
        Wait();
    } else {
        narrow = indices;
    }
    if constexpr (outside == Outside::WRAP) {
        ShiftRight(spare, narrow, 31, count);
        Wait();
        Muls(spare, spare, extent, count);
        Wait();
        Sub(dst, narrow, spare, count);
        narrow = dst;
    }
    Confine(dst, narrow, extent, count);
    if constexpr (outside != Outside::KEEP) {
        FillPadding(dst, 0, rows - 1, columns, pitch);
        Compares(mask, dst, extent, CMPMODE::EQ, PadTo(count, 64));
        if (KeepMasked(spare, dst, mask, count) > 0) {
            uint32_t lane = 0;
            while (dst.GetValue(lane) != extent) {
                ++lane;
            }
            const int64_t found = indices.GetValue(lane);
            Synchronize<HardEvent::S_V>();
            return found;
        }
    }
    return 0;
}

// A table is lines, each of them adjacent elements. The index counts ALONG a line, and there is one
// for each column that has elements of its own; or it counts ACROSS the lines, which span the columns.
enum class Counts { ALONG, ACROSS };

// Lane (r, c) takes element offset + r * rowStride + c * columnStride + index * stride.
struct Lookup {
    int64_t offset, rowStride, columnStride, stride, extent;
    uint32_t rows, columns, pitch;
    uint32_t indexPitch;  // 0 if all rows have the same indices.
};

// A further index, which is one number for each row, or with a `step` of 0 for all.
struct RowIndex {
    LocalTensor<int32_t> lanes;
    uint32_t step;
    int64_t stride, extent;

    __aicore__ inline bool Moves(int64_t& offset, uint32_t row) const
    {
        const int64_t index = lanes.GetValue(row * step);
        offset += IsBelow(index, extent) ? index * stride : 0;
        return IsBelow(index, extent);
    }
};

class Table {
public:
    __aicore__ inline void Init(TPipe& pipe, uint32_t size)
    {
        bytes = size;
        pipe.InitBuffer(buffer, size);
    }

    // `index` is confined, and where it is `extent` the result is 0. `isAgain` says that the last call
    // was for this tile too, and had the same row indices.
    template <Counts counts, typename T, typename... Rows>
    __aicore__ inline void Take(const LocalTensor<T>& dst, const GlobalTensor<T>& memory,
                                const LocalTensor<int32_t>& index, const LocalTensor<uint8_t>& tmp, const Lookup& l,
                                bool isAgain, const Rows&... rowIndices)
    {
        constexpr bool ALONG = counts == Counts::ALONG;
        const bool isByRow = l.rowStride != 0 || (rowIndices.step + ... + 0) != 0;
        const uint32_t width = l.columnStride == 0 ? 1 : l.columns;
        const int64_t room = int64_t{ALONG ? bytes / width / 32 * BLOCK_LANES<T> : bytes / PadTo(width * sizeof(T), 32)} - 1;
        if (sizeof...(Rows) > 0) {
            Synchronize<HardEvent::V_S>();
            held.rows *= isAgain;
        }
        const Span reached = room < l.extent ? Reached(index, {tmp}, l) : Span{0, static_cast<uint32_t>(l.extent)};
        Piece piece{l.offset, 0, isByRow ? l.rows : 1, width, reached.first,
                    AtMost(reached.end - reached.first, MostOf(room, 0))};
        const uint32_t linePitch = PadTo(ALONG ? piece.length + 1 : width, BLOCK_LANES<T>);
        const uint32_t lines = ALONG ? width : piece.length + 1;
        const uint32_t group = isByRow ? AtMost(l.rows, MostOf(bytes / sizeof(T) / linePitch / lines, 1)) : l.rows;
        const int64_t pieces = piece.length == 0 ? 0 : (reached.end - reached.first - 1) / piece.length + 1;
        const int64_t lanes = int64_t{l.rows} * l.columns;
        const int64_t cycles = int64_t{piece.rows} * lines * MostOf(BURST_CYCLES, linePitch * sizeof(T) / 64) +
                               (l.rows - 1) / group * WAIT_CYCLES + lanes / 3;
        if (pieces == 0 || (!Holds(piece) && pieces * (cycles + WAIT_CYCLES) > lanes * DMA_CYCLES + WAIT_CYCLES)) {
            TakeEach(dst, memory, index, {tmp}, l, rowIndices...);
            return;
        }
        const uint32_t longest = piece.length;
        const Steps steps{static_cast<int32_t>((ALONG ? 1 : linePitch) * sizeof(T)),
                          static_cast<int32_t>(l.columnStride == 0 ? 0 : (ALONG ? linePitch : 1) * sizeof(T)),
                          static_cast<int32_t>(isByRow * lines * linePitch * sizeof(T))};
        for (piece.row = 0; piece.row < l.rows; piece.row += group) {
            const uint32_t rows = AtMost(l.rows - piece.row, group);
            piece.rows = isByRow ? rows : 1;
            for (piece.first = reached.first; piece.first < reached.end; piece.first += longest) {
                piece.length = AtMost(reached.end - piece.first, longest);
                if (!Holds(piece)) {
                    Load<ALONG>(memory, l, piece, lines * linePitch, linePitch, rowIndices...);
                }
                Pick(dst[piece.row * l.pitch], index[piece.row * l.indexPitch], {tmp}, l, rows, piece, steps,
                     piece.first > reached.first);
            }
        }
        if (sizeof...(Rows) > 0) {
            Synchronize<HardEvent::S_V>();
        }
    }

private:
    // Rough costs, which only choose between the two ways.
    static constexpr int64_t BURST_CYCLES = 8, DMA_CYCLES = 20, WAIT_CYCLES = 700;

    // The tables of `rows` rows from `row` on, for `length` indices from `first` on.
    struct Piece {
        int64_t offset;
        uint32_t row, rows, width, first, length;
    };
    // The bytes in UB from one index, column and row to the next.
    struct Steps {
        int32_t index, column, row;
    };

    __aicore__ inline bool Holds(const Piece& p) const
    {
        return held.offset == p.offset && held.row == p.row && held.rows == p.rows && held.width == p.width &&
               held.first == p.first && held.length == p.length;
    }

    // From the least index to the greatest.
    __aicore__ inline Span Reached(const LocalTensor<int32_t>& index, Scratch scratch, const Lookup& l) const
    {
        const Extents e{l.indexPitch == 0 ? 1 : l.rows, l.columns, l.pitch, true, true};
        const LocalTensor<int32_t> keys = scratch.Take<int32_t>(e.Lanes());
        const LocalTensor<int32_t> found = scratch.Take<int32_t>(1);
        Wait();
        Adds(keys, index, AS_FLOAT, (e.rows - 1) * e.pitch + e.columns);
        Reduce<Op::MIN>(AsFloats(found), AsFloats(keys), scratch, -LEAST_FLOAT, e);
        const uint32_t least = ReadScalar(found) - AS_FLOAT;
        Reduce<Op::MAX>(AsFloats(found), AsFloats(keys), scratch, 0.0f, e);
        return {least, AtMost(ReadScalar(found) - AS_FLOAT + 1, l.extent)};
    }

    // After its last element or line, each table has one of zeros.
    template <bool along, typename T, typename... Rows>
    __aicore__ inline void Load(const GlobalTensor<T>& memory, const Lookup& l, const Piece& piece, uint32_t lanes,
                                uint32_t linePitch, const Rows&... rowIndices)
    {
        const bool isOneDma = along && l.columnStride == 0 && sizeof...(Rows) == 0;
        Synchronize<HardEvent::V_MTE2>();
        Wait();
        for (uint32_t row = 0; row < (isOneDma ? 1 : piece.rows); ++row) {
            const LocalTensor<T> table = buffer.Get<T>()[row * lanes];
            int64_t offset = l.offset + (piece.row + row) * l.rowStride + piece.first * l.stride;
            if (!(rowIndices.Moves(offset, piece.row + row) && ...)) {
                Clear(table, lanes);
            } else if (along) {
                LoadPadded(table, memory, offset, isOneDma ? l.rowStride : l.columnStride,
                           isOneDma ? piece.rows : piece.width, piece.length, linePitch, 0, 1);
            } else {
                LoadRows(table, memory, offset, l.stride, piece.length, piece.width, linePitch);
                Clear(table[piece.length * linePitch], linePitch);
            }
        }
        Synchronize<HardEvent::MTE2_V>();
        held = piece;
    }

    // A lane whose index is in another piece picks a zero, so a later piece is ORed into dst.
    template <typename T>
    __aicore__ inline void Pick(const LocalTensor<T>& dst, LocalTensor<int32_t> index, Scratch scratch, const Lookup& l,
                                uint32_t rows, const Piece& piece, const Steps& steps, bool isLater)
    {
        const uint32_t indexRows = l.indexPitch == 0 ? 1 : rows;
        const uint32_t indices = (indexRows - 1) * l.pitch + l.columns;
        const uint32_t count = (rows - 1) * l.pitch + l.columns;
        const uint32_t words = rows * l.pitch * (sizeof(T) == 8 ? 2 : 1);
        LocalTensor<int32_t> offsets = scratch.Take<int32_t>(words);
        LocalTensor<int32_t> spare = scratch.Take<int32_t>(words);
        Wait();
        if (piece.length < l.extent) {
            Adds(offsets, index, -static_cast<int32_t>(piece.first), indices);
            Confine(offsets, offsets, piece.length, indices);
            index = offsets;
        }
        Muls(offsets, index, steps.index, indices);
        if (steps.column != 0) {
            OffsetsIn(spare, steps.column, l.pitch);
            Combine<Op::ADD>(offsets, Whole(offsets, l.pitch), PerColumn(spare), indexRows, l.pitch);
        }
        const bool rowsDiffer = rows > 1 && (steps.row != 0 || l.indexPitch == 0);
        const bool isByRow = rowsDiffer && (rows < 6 || l.pitch >= 256);
        if (rowsDiffer && !isByRow) {
            Scratch room = scratch;
            const LocalTensor<int32_t> starts = room.Take<int32_t>(rows);
            const LocalTensor<int32_t> blocks = room.Take<int32_t>(8 * rows);
            OffsetsIn(starts, steps.row, rows);
            ToBlocks(blocks, starts, rows);
            Wait();
            Combine<Op::ADD>(spare, {offsets, l.indexPitch / 8, 1}, PerRow(blocks), rows, l.pitch);
            const LocalTensor<int32_t> dead = offsets;
            offsets = spare;
            spare = dead;
        }
        Wait();
        const LocalTensor<T> picked = isLater ? spare.ReinterpretCast<T>() : dst;
        FillPadding(offsets, 0, isByRow ? 0 : rows - 1, l.columns, l.pitch);
        for (uint32_t row = 0; row < (isByRow ? rows : 1); ++row) {
            GatherAt(picked[row * l.pitch], buffer.Get<T>(), offsets[row * l.indexPitch], row * steps.row,
                     isByRow ? l.columns : count, scratch);
        }
        if (isLater) {
            CombineInto<Op::OR>(dst.template ReinterpretCast<uint16_t>(), spare.ReinterpretCast<uint16_t>(),
                                (count * sizeof(T) + 1) / 2);
        }
    }

    template <typename T, typename... Rows>
    __aicore__ inline void TakeEach(const LocalTensor<T>& dst, const GlobalTensor<T>& memory,
                                    const LocalTensor<int32_t>& index, Scratch scratch, const Lookup& l,
                                    const Rows&... rowIndices)
    {
        const LocalTensor<T> blocks = buffer.Get<T>();
        const uint32_t count = (l.rows - 1) * l.pitch + l.columns;
        const uint32_t batch = AtMost(count, AtMost(bytes / 1024 * 32, 2048));
        const LocalTensor<int32_t> offsets = scratch.Take<int32_t>(batch);
        held.rows = 0;
        Wait();
        OffsetsIn(offsets, 32, batch);
        for (uint32_t first = 0; first < count; first += batch) {
            const uint32_t lanes = AtMost(count - first, batch);
            Wait();
            Clear(blocks, lanes * BLOCK_LANES<T>);
            Synchronize<HardEvent::V_MTE2>();
            for (uint32_t lane = first; lane < first + lanes; ++lane) {
                const uint32_t row = lane / l.pitch;
                const uint32_t column = lane % l.pitch;
                const int64_t at = column < l.columns ? index.GetValue(row * l.indexPitch + column) : l.extent;
                int64_t offset = l.offset + row * l.rowStride + column * l.columnStride;
                if (at < l.extent && (rowIndices.Moves(offset, row) && ...)) {
                    DataCopyPad(blocks[(lane - first) * BLOCK_LANES<T>], memory[offset + at * l.stride], OneRow<T>(1),
                                NoPadding<T>());
                }
            }
            Synchronize<HardEvent::MTE2_V>();
            Wait();
            GatherAt(dst[first], blocks, offsets, 0, lanes, scratch);
        }
        Synchronize<HardEvent::S_V>();
    }

    TBuf<TPosition::VECIN> buffer;
    uint32_t bytes;
    Piece held{};
};

}  // namespace hfusion
