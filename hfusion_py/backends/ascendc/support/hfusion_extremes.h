// Arg-reductions: the first or the last extreme element, paired with its position. NaN beats every number.
#pragma once

#include "hfusion_axis.h"

namespace hfusion {

enum class Tie { FIRST, LAST };
enum class Gives { VALUE, POSITION };

template <typename T>
struct Extremes {
    LocalTensor<T> values;
    LocalTensor<int32_t> positions;
};

template <Gives gives, typename T, typename Pair>
__aicore__ inline Extremes<T> ExtremesIn(const LocalTensor<Pair>& pair, uint32_t count)
{
    const uint32_t valuesAt = gives == Gives::VALUE ? 0 : PairStride(count);
    return {pair[valuesAt].template ReinterpretCast<T>(),
            pair[PairStride(count) - valuesAt].template ReinterpretCast<int32_t>()};
}

// Marks the lanes of x that equal `best`, or are NaN.
template <typename T>
__aicore__ inline LocalTensor<uint8_t> Hits(const LocalTensor<T>& x, const LocalTensor<T>& best, Scratch& scratch,
                                            uint32_t count)
{
    const uint32_t lanes = PadTo(count, REPEAT_LANES<T>);
    const LocalTensor<uint8_t> hits = scratch.Take<uint8_t>(lanes / 8);
    Compare(hits, x, best, CMPMODE::EQ, lanes);
    if constexpr (IS_FLOAT<T>) {
        const LocalTensor<uint16_t> nans = scratch.Take<uint16_t>(lanes / 16);
        Compare(nans.ReinterpretCast<uint8_t>(), x, x, CMPMODE::EQ, lanes);
        Wait();
        Not(nans, nans, lanes / 16);
        CombineInto<Op::OR>(hits.ReinterpretCast<uint16_t>(), nans, lanes / 16);
    }
    Wait();
    return hits;
}

// Floats number the lanes exactly, and reduce in fewer calls than integers.
template <Op op, Tie tie, typename T>
__aicore__ inline void FindInTile(const Extremes<T>& found, const LocalTensor<T>& x, Scratch scratch, const Extents& e)
{
    constexpr float MISSED = tie == Tie::FIRST ? 1 << 24 : -1;
    const uint32_t count = e.Results();
    const LocalTensor<T> best = scratch.Take<T>(e.Lanes());
    const LocalTensor<float> lanes = AsFloats(best);
    const LocalTensor<float> lane = scratch.Take<float>(count);
    Reduce<op>(found.values, x, scratch, T{}, e);
    CombineWithResults<op>(best, x, found.values, scratch, e);
    const LocalTensor<uint8_t> hits = Hits(x, best, scratch, e.Lanes());
    CountFrom(lanes, 0.0f, e.Lanes());
    Wait();
    Select(lanes, hits, lanes, MISSED, SELMODE::VSEL_TENSOR_SCALAR_MODE, e.Lanes());
    Reduce<tie == Tie::FIRST ? Op::MIN : Op::MAX>(lane, lanes, scratch, MISSED, e);

    // The element itself has the sign of its zero.
    Muls(lanes, lane, 4.0f, count);
    Wait();
    Cast(found.positions, lanes, RoundMode::CAST_RINT, count);
    Wait();
    Gather(found.values, x, found.positions.template ReinterpretCast<uint32_t>(), 0, count);

    // Lane r * pitch + c is at position c, or at position r.
    CountFrom(lanes, 0.0f, count);
    Wait();
    Muls(lanes, lanes, e.overColumns ? -1.0f * static_cast<int32_t>(e.pitch) : -1.0f, count);
    CombineInto<Op::ADD>(lane, lanes, count);
    Wait();
    Muls(lane, lane, e.overColumns ? 1.0f : 1.0f / static_cast<int32_t>(e.pitch), count);
    Wait();
    Cast(found.positions, lane, RoundMode::CAST_RINT, count);
    Wait();
}

// The first or last of `count` lanes that is `best`, which may be NaN. The lanes fill whole repeats.
template <Tie tie>
__aicore__ inline uint32_t FindLane(const LocalTensor<float>& x, float best, Scratch scratch, uint32_t count)
{
    const LocalTensor<uint8_t> hits = scratch.Take<uint8_t>(count);
    const bool isNumber = best == best;
    if (isNumber) {
        Compares(hits, x, best, CMPMODE::EQ, PadTo(count, 64));
    } else {
        Compare(hits, x, x, CMPMODE::EQ, PadTo(count, 64));
    }
    Synchronize<HardEvent::V_S>();
    uint32_t found = 0, word = 0;
    for (uint32_t lane = 0; lane < count; ++lane, word >>= 1) {
        word = lane % 32 == 0 ? hits.ReinterpretCast<uint32_t>().GetValue(lane / 32) : word;
        if ((word & 1) == isNumber) {
            found = lane;
            if (tie == Tie::FIRST) {
                break;
            }
        }
    }
    Synchronize<HardEvent::S_V>();
    return found;
}

// The extreme of each block of so many repeats.
template <Op op>
__aicore__ inline void ReduceBlocks(const LocalTensor<float>& dst, const LocalTensor<float>& src, uint32_t repeats)
{
    Wait();
    for (uint32_t done = 0; done < repeats; done += MOST_REPEATS) {
        if constexpr (op == Op::MAX) {
            BlockReduceMax(dst[8 * done], src[64 * done], AtMost(repeats - done, MOST_REPEATS), 64, 1, 1, 8);
        } else {
            BlockReduceMin(dst[8 * done], src[64 * done], AtMost(repeats - done, MOST_REPEATS), 64, 1, 1, 8);
        }
    }
    Wait();
}

// In one pass: the extreme of each repeat shows which repeat to search.
template <Op op, Tie tie>
__aicore__ inline void FindInLongRow(const Extremes<float>& found, uint32_t row, const LocalTensor<float>& x,
                                     Scratch scratch, uint32_t columns)
{
    constexpr uint32_t LANES = REPEAT_LANES<float>;
    const uint32_t whole = columns / LANES, repeats = PadTo(columns, LANES) / LANES;
    const LocalTensor<float> blocks = scratch.Take<float>(8 * whole), few = scratch.Take<float>(repeats);
    const LocalTensor<float> one = scratch.Take<float>(LANES);
    Wait();
    Duplicate(blocks, 0.0f, PadTo(8 * whole, LANES));
    Duplicate(few, 0.0f, PadTo(repeats, LANES));
    ReduceBlocks<op>(blocks, x, whole);
    ReduceBlocks<op>(few, blocks, PadTo(whole, 8) / 8);
    if (whole < repeats) {
        ReduceRepeats<op>(few[whole], Whole(x[whole * LANES], LANES), 1, columns % LANES);
        Wait();
    }
    ReduceRows<op>(one, few, RepeatsIn<float>(scratch.Rest()), 1, repeats, PadTo(repeats, 8));
    const float best = ReadScalar(one);
    const uint32_t start = FindLane<tie>(few, best, scratch, repeats) * LANES, lanes = AtMost(columns - start, LANES);
    Duplicate(one, 0.0f, LANES);
    Wait();
    Max(one, x[start], x[start], lanes);
    Wait();
    const uint32_t position = start + FindLane<tie>(one, best, scratch, lanes);
    found.values.SetValue(row, x.GetValue(position));  // The element itself has the sign of its zero.
    found.positions.SetValue(row, position);
    Synchronize<HardEvent::S_V>();
}

// `first` is the position at which the tile starts.
template <Op op, Tie tie, Gives gives, typename Pair, typename T>
__aicore__ inline void FindExtremes(const LocalTensor<Pair>& pair, const LocalTensor<T>& x,
                                    const LocalTensor<uint8_t>& tmp, const Extents& e, int32_t first)
{
    constexpr uint32_t LONG_ROW = 2048;
    const Extremes<T> found = ExtremesIn<gives, T>(pair, e.Results());
    if (!REDUCES_REPEATS<op, T> || !e.overColumns || e.columns < LONG_ROW) {
        FindInTile<op, tie>(found, x, {tmp}, e);
    } else if constexpr (REDUCES_REPEATS<op, T>) {
        for (uint32_t row = 0; row < e.rows; ++row) {
            FindInLongRow<op, tie>(found, row, x[row * e.pitch], {tmp}, e.columns);
        }
    }
    Adds(found.positions, found.positions, first, e.Results());
}

// `part` comes after `total` along the axis.
template <Op op, Tie tie, Gives gives, typename T, typename Pair>
__aicore__ inline void JoinExtremes(const LocalTensor<Pair>& total, const LocalTensor<Pair>& part,
                                    const LocalTensor<uint8_t>& tmp, uint32_t count)
{
    Scratch scratch{tmp};
    const LocalTensor<Pair>& favoured = tie == Tie::FIRST ? total : part;
    const LocalTensor<Pair>& other = tie == Tie::FIRST ? part : total;
    const LocalTensor<T> values = ExtremesIn<gives, T>(favoured, count).values;
    const LocalTensor<T> best = scratch.Take<T>(count);
    Wait();
    Binary<op>(best, values, ExtremesIn<gives, T>(other, count).values, static_cast<int32_t>(count));
    Wait();
    const LocalTensor<uint8_t> hits = Hits(values, best, scratch, count);
    for (uint32_t at = 0; at <= PairStride(count); at += PairStride(count)) {
        Select(AsFloats(total[at]), hits, AsFloats(favoured[at]), AsFloats(other[at]),
               SELMODE::VSEL_TENSOR_TENSOR_MODE, count);
    }
}

template <Gives gives, typename Pair, typename T>
__aicore__ inline void StartExtremes(const LocalTensor<Pair>& pair, T identity, uint32_t count)
{
    const Extremes<T> start = ExtremesIn<gives, T>(pair, count);
    Duplicate(start.values, identity, count);
    Duplicate(start.positions, 0, count);
}

}  // namespace hfusion
