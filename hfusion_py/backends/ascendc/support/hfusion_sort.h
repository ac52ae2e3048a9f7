// Stable sorts and top-k. NaN is the greatest, and the two zeros tie.
//
// Sort32 and MrgSort put records of an f32 score and a 32-bit payload in descending order, and keep
// equal scores in theirs. So a type that f32 does not hold is sorted digit by digit, the lowest first.
#pragma once

#include "hfusion_table.h"

namespace hfusion {

template <typename T>
constexpr bool IS_BFLOAT = false;
template <>
inline constexpr bool IS_BFLOAT<bfloat16_t> = true;
template <typename T>
constexpr bool HAS_NAN = !IS_INTEGER<T> || IS_BFLOAT<T>;

constexpr uint32_t SORTED_RUN = 32;  // What one repeat of Sort32 sorts.

__aicore__ inline float Infinity() { return OfBits<float>(0x7F800000); }

// Where a sorted list starts, and how long it is, in records.
struct Sorted {
    uint32_t start, length;
};

__aicore__ inline void MergeLists(const LocalTensor<float>& dst, const LocalTensor<float>& src, const Sorted (&lists)[4],
                                  uint32_t repeats = 1)
{
    uint32_t starts[4] = {}, used = 0;
    uint16_t lengths[4] = {};
    for (const Sorted& list : lists) {
        if (list.length > 0) {
            starts[used] = 2 * list.start;
            lengths[used++] = list.length;
        }
    }
    if (used == 1) {
        CopyLanes(dst, src[starts[0]], 2 * lengths[0]);
        return;
    }
    const MrgSortSrcList<float> sources(src[starts[0]], src[starts[1]], src[starts[2]], src[starts[3]]);
    MrgSort(dst, sources, MrgSort4Info(lengths, false, (1 << used) - 1, repeats));
}

// Sorts rows of `count` records, a multiple of 32, far enough for the first `keep` of each. Gives the
// one of its two buffers that has them.
__aicore__ inline LocalTensor<float> SortRecords(LocalTensor<float> from, LocalTensor<float> to,
                                                 const LocalTensor<float>& scores, const LocalTensor<int32_t>& payload,
                                                 uint32_t rows, uint32_t count, uint32_t keep)
{
    Wait();
    Sort32(from, scores, payload.ReinterpretCast<uint32_t>(), rows * count / SORTED_RUN);
    for (uint32_t run = SORTED_RUN; run < count; run *= 4) {
        // One call merges many groups of four, but only whole runs. It saves about 11 records of each.
        const uint32_t length = keep + 11 < run ? keep : run;
        const bool isOneRow = length == run && count % (4 * run) == 0;
        const uint32_t records = isOneRow ? rows * count : count;
        const uint32_t whole = length == run ? records / (4 * run) : 0;
        Wait();
        for (uint32_t start = 0; start < rows * count; start += records) {
            for (uint32_t at = 0; at < records; at += 4 * run * (at == 0 && whole > 0 ? whole : 1)) {
                Sorted lists[4];
                for (uint32_t i = 0; i < 4; ++i) {
                    lists[i] = {start + at + i * run, AtMost(MostOf(int64_t{records} - at - i * run, 0), length)};
                }
                MergeLists(to[2 * (start + at)], from, lists, at == 0 && whole > 0 ? whole : 1);
            }
        }
        const LocalTensor<float> merged = to;
        to = from;
        from = merged;
    }
    Wait();
    return from;
}

template <bool descending, typename T>
class RowSorter {
public:
    __aicore__ inline RowSorter(const LocalTensor<int32_t>& positions, Scratch scratch, uint32_t rows, uint32_t columns,
                                uint32_t pitch)
        : positions(positions), rows(rows), columns(columns), pitch(pitch), count(rows * pitch)
    {
        keys = scratch.Take<float>(count);
        scores = scratch.Take<float>(count);
        first = scratch.Take<float>(2 * count);
        second = scratch.Take<float>(2 * count);
        mask = scratch.Take<uint8_t>(PadTo(count, 64) / 8);
        starts = scratch.Take<int32_t>(rows);
    }

    // A `seam` says that the one row is two sorted runs, and where the second starts.
    __aicore__ inline void Run(const LocalTensor<T>& x, uint32_t keep, uint32_t seam)
    {
        Wait();
        CountFrom(positions, 0, count);
        bool isLater = false;
        if constexpr (sizeof(T) > 2 && !HAS_NAN<T>) {
            for (uint32_t digit = 0; digit < sizeof(T) / 2; ++digit, isLater = true) {
                TakeDigit(x, digit);
                if (digit + 1 < sizeof(T) / 2) {
                    Pass(keys, isLater, pitch, 0);
                }
            }
        } else {
            Widen(x);
        }
        if constexpr (HAS_NAN<T>) {
            isLater = SortNans();
        }
        Pass(keys, isLater, keep, seam);
        if (rows > 1) {  // They were numbered through the whole tile.
            OffsetsIn(starts, pitch, rows);
            ToBlocks(first.ReinterpretCast<int32_t>(), starts, rows);
            Wait();
            Combine<Op::SUB>(positions, Whole(positions, pitch), PerRow(first.ReinterpretCast<int32_t>()), rows, pitch);
        }
    }

private:
    __aicore__ inline void Widen(const LocalTensor<T>& x)
    {
        if constexpr (sizeof(T) == 4) {
            CopyLanes(keys, AsFloats(x), count);
        } else if constexpr (sizeof(T) == 2) {
            Cast(keys, x, RoundMode::CAST_NONE, count);
        } else {
            Cast(first.ReinterpretCast<half>(), x, RoundMode::CAST_NONE, count);
            Wait();
            Cast(keys, first.ReinterpretCast<half>(), RoundMode::CAST_NONE, count);
        }
    }

    // A digit is 16 bits, of which only the highest has a sign.
    __aicore__ inline void TakeDigit(const LocalTensor<T>& x, uint32_t digit)
    {
        const LocalTensor<int16_t> digits = first.ReinterpretCast<int16_t>();
        Wait();
        KeepEvery<sizeof(T) / 2>(digits, x.template ReinterpretCast<int16_t>(), digit, count);
        Wait();
        if (digit + 1 < sizeof(T) / 2) {
            Adds(digits, digits, static_cast<int16_t>(0x8000), count);
            Wait();
        }
        Cast(keys, digits, RoundMode::CAST_NONE, count);
    }

    // No score is above infinity. So NaNs, if there are any, become that, and a pass of their own breaks the tie.
    __aicore__ inline bool SortNans()
    {
        Wait();
        FillPadding(keys, 0.0f, rows, columns, pitch);
        Compare(mask, keys, keys, CMPMODE::EQ, PadTo(count, 64));
        if (KeepMasked(scores, keys, mask, count) == count) {
            return false;
        }
        Select(keys, mask, keys, Infinity(), SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
        Duplicate(scores, 0.0f, count);
        Wait();
        Select(scores, mask, scores, 1.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, count);
        Pass(scores, false, pitch, 0);
        return true;
    }

    // Reorders `positions` by `digits`, which it uses up.
    __aicore__ inline void Pass(LocalTensor<float> digits, bool isLater, uint32_t keep, uint32_t seam)
    {
        Wait();
        if constexpr (!descending) {
            Muls(digits, digits, -1.0f, count);
            Wait();
        }
        Adds(digits, digits, 0.0f, count);  // So that the two zeros tie.
        Wait();
        FillPadding(digits, -Infinity(), rows, columns, pitch);
        if (isLater) {
            Muls(first.ReinterpretCast<int32_t>(), positions, 4, count);
            Wait();
            Gather(scores, digits, first.ReinterpretCast<uint32_t>(), 0, count);
            digits = scores;
        }
        const uint32_t groups = PadTo(2 * keep, SORTED_RUN);
        if (seam > 0 && !isLater) {
            const uint32_t mixed = AtMost(seam, columns - 1) / SORTED_RUN * SORTED_RUN;
            const uint32_t after = mixed + SORTED_RUN;
            Sort32(first, digits, positions.ReinterpretCast<uint32_t>(), count / SORTED_RUN);
            Wait();
            MergeLists(second, first, {{0, mixed}, {mixed, SORTED_RUN}, {after, count - after}, {}});
            Extract(positions, second, count);
        } else if (!isLater && pitch >= MostOf(4 * groups, LONG_ROW)) {
            for (uint32_t at = 0; at < count; at += pitch) {
                Sieve(positions[at], digits[at], keep, groups);
            }
        } else if (keep >= columns || pitch <= 4 * SORTED_RUN) {
            Extract(positions, SortRecords(first, second, digits, positions, rows, pitch, pitch), count);
        } else {
            const LocalTensor<float> sorted = SortRecords(first, second, digits, positions, rows, pitch, keep);
            for (uint32_t at = 0; at < count; at += pitch) {
                KeepEvery<2>(positions[at], sorted[2 * at].ReinterpretCast<int32_t>(), 1, keep);
            }
        }
    }

    // A top-k of a long row. Each of its groups has a maximum, and nothing below the k-th of those can be among
    // the first k. What is left is mostly little more than k.
    __aicore__ inline void Sieve(const LocalTensor<int32_t>& row, const LocalTensor<float>& digits, uint32_t keep,
                                 uint32_t groups)
    {
        const LocalTensor<int32_t> left = second.ReinterpretCast<int32_t>();
        Wait();
        ReduceColumns<Op::MAX>(scores, digits, first, pitch / groups, groups);
        const LocalTensor<float> maxima = SortRecords(first, second, scores, row, 1, groups, keep);
        Synchronize<HardEvent::V_S>();
        Compares(mask, digits, maxima.GetValue(2 * (keep - 1)), CMPMODE::GE, PadTo(pitch, 64));
        Synchronize<HardEvent::S_V>();
        KeepMasked(left, row, mask, columns);
        const uint32_t kept = KeepMasked(scores, digits, mask, columns);
        FillPadding(scores, -Infinity(), 1, kept, PadTo(kept, SORTED_RUN));
        Extract(row, SortRecords(first, second, scores, left, 1, PadTo(kept, SORTED_RUN), keep), keep);
    }

    __aicore__ static inline void Extract(const LocalTensor<int32_t>& payload, const LocalTensor<float>& records,
                                          uint32_t lanes)
    {
        Wait();
        KeepEvery<2>(payload, records.ReinterpretCast<int32_t>(), 1, lanes);
        Wait();
    }

    static constexpr uint32_t LONG_ROW = 768;

    LocalTensor<int32_t> positions, starts;
    LocalTensor<float> keys, scores, first, second;
    LocalTensor<uint8_t> mask;
    uint32_t rows, columns, pitch, count;
};

// Where each of the first `keep` elements of a sorted row was. The other lanes get some position in the row's pitch.
template <bool descending, typename T>
__aicore__ inline void SortRows(const LocalTensor<int32_t>& positions, const LocalTensor<T>& x, int64_t keep,
                                const LocalTensor<uint8_t>& tmp, uint32_t rows, uint32_t columns, uint32_t pitch,
                                uint32_t seam = 0)
{
    RowSorter<descending, T>(positions, {tmp}, rows, columns, pitch).Run(x, AtMost(MostOf(keep, 1), columns), seam);
}

// The elements at the first `keep` positions of each row. The other lanes stay as they are in src.
template <typename T>
__aicore__ inline void PermuteRows(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                                   const LocalTensor<int32_t>& positions, int64_t keep, const LocalTensor<uint8_t>& tmp,
                                   uint32_t rows, uint32_t columns, uint32_t pitch)
{
    Scratch scratch{tmp};
    const uint32_t count = (rows - 1) * pitch + columns;
    const LocalTensor<int32_t> offsets = scratch.Take<int32_t>(count);
    Muls(offsets, positions, static_cast<int32_t>(sizeof(T)), count);
    if (keep < columns) {
        CopyLanes(dst, src, count);
    }
    Wait();
    for (uint32_t at = 0; at < count; at += pitch) {
        GatherAt(dst[at], src[at], offsets[at], 0, AtMost(keep, columns), scratch);
    }
}

// Rows that UB cannot hold. `SplitForSort` gives each `grid.parts` tasks, and a piece is `grid.tileColumns` long.
//
// For a top-k of at most half a piece, a task goes through its part of the row, and sorts each stretch together
// with the best so far. A second phase does that with the parts' best. Otherwise the first phase sorts each piece,
// and each later one merges two runs into one. A task then finds by bisection what its piece of the result takes
// from each. Between the phases, the elements and their positions lie in `records`.
template <bool descending, typename T>
class LongSorter {
public:
    __aicore__ inline LongSorter(const LocalTensor<uint8_t>& ub, GM_ADDR records, const TileGrid& grid, int64_t keep)
        : grid(grid), records(records), keep(keep), piece(grid.tileColumns), scratch{ub}
    {
        in = {scratch.Take<T>(piece), scratch.Take<int32_t>(piece)};
        out = {scratch.Take<T>(piece), scratch.Take<int32_t>(piece)};
        order = scratch.Take<int32_t>(piece);
    }

    // The results are dense, with `keep` elements to a row.
    __aicore__ inline void Run(const GlobalTensor<T>& values, const GlobalTensor<int32_t>& positions,
                               const GlobalTensor<T>& source, int64_t offset, int64_t stride, int64_t phase)
    {
        const bool isTopK = 2 * keep <= piece;
        const bool isLast = phase + 1 == grid.phases;
        const int64_t tasks = isTopK && phase > 0 ? 1 : grid.parts;
        const uint32_t kept = isTopK ? PadTo(keep, SORTED_RUN) : piece;
        const Plane before = PlaneOf(phase + 1), after = isLast ? Plane{values, positions} : PlaneOf(phase);
        for (int64_t task = GetBlockIdx(); task < grid.rows * tasks; task += grid.cores) {
            const int64_t row = task / tasks, part = task % tasks, home = row * grid.parts * piece;
            const int64_t first = isTopK ? part * grid.columns / tasks : part * piece;
            const int64_t end = isTopK ? (part + 1) * grid.columns / tasks : first + AtMost(grid.columns - first, piece);
            Synchronize<HardEvent::MTE3_V>();
            const uint32_t count = phase == 0 ? Stream<true>({source, {}}, offset + row * stride, first, end, kept)
                                   : isTopK   ? Stream<false>(before, home, 0, grid.parts * kept, kept)
                                              : Merge(before, home, first, int64_t{piece} << (phase - 1));
            const int64_t at = (isLast ? row * keep : home) + part * kept;
            const uint32_t stored = isLast ? AtMost(MostOf(keep - part * kept, 0), count) : count;
            if (stored > 0) {
                Synchronize<HardEvent::V_MTE3>();
                DataCopyPad(after.values[at], out.values, OneRow<T>(stored));
                DataCopyPad(after.positions[at], out.positions, OneRow<int32_t>(stored));
            }
        }
    }

private:
    struct Lanes {
        LocalTensor<T> values;
        LocalTensor<int32_t> positions;
    };
    struct Plane {
        GlobalTensor<T> values;
        GlobalTensor<int32_t> positions;
    };

    __aicore__ inline Plane PlaneOf(int64_t phase) const
    {
        const int64_t lanes = grid.phases > 1 ? grid.rows * grid.parts * piece : 0;
        GM_ADDR start = records + phase % 2 * lanes * (sizeof(T) + 4);
        Plane plane;
        plane.positions.SetGlobalBuffer(reinterpret_cast<__gm__ int32_t*>(start));
        plane.values.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(start + 4 * lanes));
        return plane;
    }

    // Leaves the first `kept` of `in`, in order, in `out`.
    __aicore__ inline void Settle(uint32_t count, uint32_t kept, uint32_t seam = 0)
    {
        SortRows<descending>(order, in.values, kept, scratch.Rest(), 1, count, PadTo(count, SORTED_RUN), seam);
        Wait();
        PermuteRows(out.values, in.values, order, kept, scratch.Rest(), 1, kept, kept);
        Wait();
        PermuteRows(out.positions, in.positions, order, kept, scratch.Rest(), 1, kept, kept);
        Wait();
    }

    template <bool isSource>
    __aicore__ inline uint32_t Stream(const Plane& from, int64_t offset, int64_t first, int64_t end, uint32_t kept)
    {
        uint32_t best = 0;
        while (first < end) {
            const uint32_t added = AtMost(end - first, piece - best);
            Synchronize<HardEvent::V_MTE2>();
            DataCopyPad(in.values[best], from.values[offset + first], OneRow<T>(added), NoPadding<T>());
            if constexpr (isSource) {
                CountFrom(in.positions[best], static_cast<int32_t>(first), added);
            } else {
                DataCopyPad(in.positions[best], from.positions[offset + first], OneRow<int32_t>(added),
                            NoPadding<int32_t>());
            }
            if (best > 0) {
                CopyLanes(in.values, out.values, best);
                CopyLanes(in.positions, out.positions, best);
            }
            Synchronize<HardEvent::MTE2_V>();
            const uint32_t count = best + (best == kept ? Contenders(best, added) : added);
            if (count > best) {
                best = AtMost(count, kept);
                Settle(count, best);
            }
            first += added;
        }
        return best;
    }

    // Drops the new elements of `in` that cannot beat the last of the best so far, and counts the others.
    __aicore__ inline uint32_t Contenders(uint32_t best, uint32_t added)
    {
        if constexpr (HAS_NAN<T>) {
            using Bits = typename Word<sizeof(T)>::Type;
            Scratch room = scratch;
            const LocalTensor<uint8_t> mask = room.Take<uint8_t>(PadTo(added, 128) / 8);
            const LocalTensor<int32_t> places = room.Take<int32_t>(added);
            const LocalTensor<Bits> values = room.Take<Bits>(added);
            LocalTensor<float> keys = AsFloats(in.values);
            Wait();
            if constexpr (sizeof(T) == 2) {
                keys = room.Take<float>(piece + 64);
                Cast(keys, in.values, RoundMode::CAST_NONE, best + added);
            }
            Synchronize<HardEvent::V_S>();
            Compares(mask, keys[best], keys.GetValue(best - 1), descending ? CMPMODE::LE : CMPMODE::GE, PadTo(added, 64));
            Synchronize<HardEvent::S_V>();
            Wait();
            Not(mask.ReinterpretCast<uint16_t>(), mask.ReinterpretCast<uint16_t>(), PadTo(added, 64) / 16);
            KeepMasked(values, in.values[best].template ReinterpretCast<Bits>(), mask, added);
            added = KeepMasked(places, in.positions[best], mask, added);
            if (added > 0) {
                Wait();
                CopyLanes(in.values[best].template ReinterpretCast<Bits>(), values, added);
                CopyLanes(in.positions[best], places, added);
            }
        }
        return added;
    }

    // The piece from `first` on, of the runs that two of length `run` merge into. No run is kept beyond `keep`.
    __aicore__ inline uint32_t Merge(const Plane& from, int64_t home, int64_t first, int64_t run)
    {
        const int64_t start = first / (2 * run) * (2 * run), a = home + start, b = a + run;
        const int64_t inA = AtMost(AtMost(grid.columns - start, run), keep);
        const int64_t inB = AtMost(AtMost(MostOf(grid.columns - start - run, 0), run), keep);
        const int64_t before = first - start;
        const uint32_t count = AtMost(MostOf(AtMost(inA + inB, keep) - before, 0), piece);
        if (count == 0) {
            return 0;
        }
        DataCacheCleanAndInvalid<T, CacheLine::ENTIRE_DATA_CACHE>(from.values);
        const int64_t skipped = TakenFromA(from.values, a, inA, b, inB, before);
        const uint32_t seam = TakenFromA(from.values, a, inA, b, inB, before + count) - skipped;
        Join(in.values, out.values, from.values, a + skipped, b + before - skipped, seam, count);
        Join(in.positions, out.positions, from.positions, a + skipped, b + before - skipped, seam, count);
        Settle(count, count, seam > 0 ? seam : count);
        return count;
    }

    // A DMA starts on a block, so each run is loaded with zeros where the other goes.
    template <typename U>
    __aicore__ static inline void Join(const LocalTensor<U>& dst, const LocalTensor<U>& spare, const GlobalTensor<U>& from,
                                       int64_t a, int64_t b, uint32_t seam, uint32_t count)
    {
        Synchronize<HardEvent::V_MTE2>();
        LoadRow(dst, from, a, {0, seam}, count);
        LoadRow(spare, from, b - seam, {seam, count}, count);
        Synchronize<HardEvent::MTE2_V>();
        CombineInto<Op::OR>(dst.template ReinterpretCast<uint16_t>(), spare.template ReinterpretCast<uint16_t>(),
                            (count * sizeof(U) + 1) / 2);
    }

    // How many of the first `count` merged elements are those of run A, which wins a tie.
    __aicore__ static inline int64_t TakenFromA(const GlobalTensor<T>& values, int64_t a, int64_t inA, int64_t b,
                                                int64_t inB, int64_t count)
    {
        int64_t least = MostOf(count - inB, 0), most = AtMost(count, inA);
        while (least < most) {
            const int64_t middle = (least + most) / 2;
            const int64_t ours = Rank(values.GetValue(a + middle)), theirs = Rank(values.GetValue(b + count - middle - 1));
            if (descending ? ours >= theirs : ours <= theirs) {
                least = middle + 1;
            } else {
                most = middle;
            }
        }
        return least;
    }

    // An integer in the order of the sort.
    __aicore__ static inline int64_t Rank(T value)
    {
        if constexpr (HAS_NAN<T>) {
            constexpr int64_t SIGN = int64_t{1} << (8 * sizeof(T) - 1);
            constexpr int64_t INFINITE = sizeof(T) == 4 ? 0x7F800000 : IS_BFLOAT<T> ? 0x7F80 : 0x7C00;
            const int64_t bits = GetScalarBitcodeValue<T, typename Word<sizeof(T)>::Type>(value);
            const int64_t size = bits % SIGN;
            return size > INFINITE ? INFINITE + 1 : bits < SIGN ? size : -size;
        } else {
            return value;
        }
    }

    const TileGrid& grid;
    GM_ADDR records;
    int64_t keep;
    uint32_t piece;
    Scratch scratch;
    Lanes in, out;
    LocalTensor<int32_t> order;
};

}  // namespace hfusion
