// Arg-reductions, scans, products and the sum of exponentials, along the reduced axis of a tile.
//
// Those that reduce give a pair for each result: the result itself, and PairStride lanes later, what
// it takes to join two of them.
#pragma once

#include "hfusion_layout.h"

namespace hfusion {

// No WholeReduce* multiplies, and the 310P's WholeReduceMax cannot leave the index out.
template <Op op, typename T>
constexpr bool REDUCES_REPEATS = IS_FLOAT<T> && op != Op::MUL && (op == Op::ADD || __NPU_ARCH__ != 2002);

struct Extents {
    uint32_t rows, columns, pitch;
    bool overRows, overColumns;

    __aicore__ inline uint32_t Lanes() const { return rows * pitch; }
    __aicore__ inline uint32_t Results() const { return overColumns ? (overRows ? 1 : rows) : columns; }
};

template <typename T>
__aicore__ inline LocalTensor<float> AsFloats(const LocalTensor<T>& words) { return words.template ReinterpretCast<float>(); }

template <Op op, typename T>
__aicore__ inline void Reduce(const LocalTensor<T>& dst, const LocalTensor<T>& src, const Scratch& scratch, T identity,
                              const Extents& e)
{
    Wait();
    if (!e.overColumns) {
        ReduceColumns<op>(dst, src, scratch.Rest().ReinterpretCast<T>(), e.rows, e.pitch);
    } else if constexpr (!REDUCES_REPEATS<op, T>) {
        Fold<op>(dst, src, scratch.Rest(), e.rows, e.columns, e.pitch, e.overRows);
    } else if (e.overRows) {
        ReduceTile<op>(dst, src, RepeatsIn<T>(scratch.Rest()), identity, e.rows, e.columns, e.pitch);
    } else {
        ReduceRows<op>(dst, src, RepeatsIn<T>(scratch.Rest()), e.rows, e.columns, e.pitch);
    }
    Wait();
}

// dst = x op the result that each lane belongs to.
template <Op op, typename T>
__aicore__ inline void CombineWithResults(const LocalTensor<T>& dst, const LocalTensor<T>& x,
                                          const LocalTensor<T>& results, Scratch scratch, const Extents& e)
{
    Strided<T> repeated = PerColumn(results);
    Wait();
    if (e.overColumns) {
        const LocalTensor<T> blocks = scratch.Take<T>(e.Results() * BLOCK_LANES<T>);
        ToBlocks(blocks, results, e.Results());
        repeated = e.overRows ? Everywhere(blocks) : PerRow(blocks);
        Wait();
    }
    Combine<op>(dst, Whole(x, e.pitch), repeated, e.rows, e.pitch);
    Wait();
}

// The sum of exp(x - max(x)), paired with that maximum.

constexpr float LEAST_FLOAT = -3.4028235e38f;  // In place of a maximum of -inf, it gives terms of 0.

__aicore__ inline void SumExponentials(const LocalTensor<float>& pair, const LocalTensor<float>& x,
                                       const LocalTensor<uint8_t>& tmp, const Extents& e)
{
    Scratch scratch{tmp};
    const LocalTensor<float> top = pair[PairStride(e.Results())];
    const LocalTensor<float> terms = scratch.Take<float>(e.Lanes());
    Reduce<Op::MAX>(top, x, scratch, LEAST_FLOAT, e);
    Maxs(top, top, LEAST_FLOAT, e.Results());
    CombineWithResults<Op::SUB>(terms, x, top, scratch, e);
    Exp(terms, terms, e.Lanes());
    Reduce<Op::ADD>(pair, terms, scratch, 0.0f, e);
}

__aicore__ inline void JoinExponentials(const LocalTensor<float>& total, const LocalTensor<float>& part,
                                        const LocalTensor<uint8_t>& tmp, uint32_t count)
{
    Scratch scratch{tmp};
    const uint32_t top = PairStride(count);
    const LocalTensor<float> scales = scratch.Take<float>(2 * top);
    const LocalTensor<float> greater = scratch.Take<float>(count);
    Wait();
    Max(greater, total[top], part[top], count);
    Wait();
    Sub(scales, total[top], greater, count);
    Sub(scales[top], part[top], greater, count);
    Wait();
    Exp(scales, scales, top + count);
    CopyLanes(total[top], greater, count);
    Wait();
    Mul(total, total, scales, count);
    Mul(scales[top], scales[top], part, count);
    CombineInto<Op::ADD>(total, scales[top], count);
}

// The first or the last extreme element, paired with its position. NaN beats every number.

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

// Scans.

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

// Products of floats. In any order but first to last, a partial product can overflow where no prefix
// does, and 0 * inf is NaN. So a tile is reordered only if its logarithms show that to be harmless.

// logs = max(sign * ln|x|, 0)
__aicore__ inline void PositiveLogs(const LocalTensor<float>& logs, const LocalTensor<float>& x, float sign,
                                    uint32_t count)
{
    Wait();
    Abs(logs, x, count);
    Wait();
    Ln(logs, logs, count);
    Wait();
    Muls(logs, logs, sign, count);
    Wait();
    Maxs(logs, logs, 0.0f, count);
}

// The logarithm of the most that a partial product can grow (sign 1) or shrink (sign -1).
__aicore__ inline float ProductReach(const LocalTensor<float>& start, const LocalTensor<float>& x, float sign,
                                     Scratch scratch, const Extents& e)
{
    const uint32_t count = e.Results();
    const LocalTensor<float> sums = scratch.Take<float>(count);
    const LocalTensor<float> logs = scratch.Take<float>(e.Lanes());
    PositiveLogs(logs, x, sign, e.Lanes());
    Reduce<Op::ADD>(sums, logs, scratch, 0.0f, e);
    PositiveLogs(logs, start, sign, count);
    CombineInto<Op::ADD>(logs, sums, count);
    Reduce<Op::MAX>(sums, logs, scratch, 0.0f, {1, count, PadTo(count, BLOCK_LANES<float>), false, true});
    return ReadScalar(sums);
}

// If no term is above 1, a partial product underflows only where the whole product does.
__aicore__ inline bool MayReorderProduct(const LocalTensor<float>& start, const LocalTensor<float>& x,
                                         const Scratch& scratch, const Extents& e)
{
    constexpr float NORMAL_RANGE = 87.0f;
    const float growth = ProductReach(start, x, 1.0f, scratch, e);
    return growth == 0.0f || (growth < NORMAL_RANGE && ProductReach(start, x, -1.0f, scratch, e) < NORMAL_RANGE);
}

// Multiplies the totals by each term in turn. A scan also writes every prefix.
template <bool isScan>
__aicore__ inline void MultiplyInOrder(const LocalTensor<float>& prefixes, const LocalTensor<float>& totals,
                                       const LocalTensor<float>& x, const Extents& e)
{
    if (!e.overColumns) {
        for (uint32_t at = 0; at < e.Lanes(); at += e.pitch) {
            CombineInto<Op::MUL>(totals, x[at], e.columns);
            if constexpr (isScan) {
                Wait();
                CopyLanes(prefixes[at], totals, e.columns);
            }
        }
        return;
    }
    Synchronize<HardEvent::V_S>();
    for (uint32_t row = 0; row < e.rows; ++row) {
        const uint32_t result = e.overRows ? 0 : row;
        float total = totals.GetValue(result);
        for (uint32_t at = row * e.pitch; at < row * e.pitch + e.columns; ++at) {
            total *= x.GetValue(at);
            if constexpr (isScan) {
                prefixes.SetValue(at, total);
            }
        }
        totals.SetValue(result, total);
    }
    Synchronize<HardEvent::S_V>();
}

__aicore__ inline void MultiplyInto(const LocalTensor<float>& totals, const LocalTensor<float>& x,
                                    const LocalTensor<uint8_t>& tmp, const Extents& e)
{
    Scratch scratch{tmp};
    if (!MayReorderProduct(totals, x, scratch, e)) {
        MultiplyInOrder<false>(totals, totals, x, e);
        return;
    }
    const LocalTensor<float> part = scratch.Take<float>(e.Results());
    Reduce<Op::MUL>(part, x, scratch, 1.0f, e);
    CombineInto<Op::MUL>(totals, part, e.Results());
}

__aicore__ inline void RunningProduct(const LocalTensor<float>& dst, const LocalTensor<float>& carry,
                                      const LocalTensor<float>& x, const LocalTensor<uint8_t>& tmp, const Extents& e)
{
    if (!MayReorderProduct(carry, x, {tmp}, e)) {
        MultiplyInOrder<true>(dst, carry, x, e);
        return;
    }
    Scan<Op::MUL>(dst, x, tmp, 1.0f, e);
    CarryScan<Op::MUL>(dst, carry, tmp, e);
}

__aicore__ inline void RunningProduct(const LocalTensor<float>& dst, const LocalTensor<float>& x,
                                      const LocalTensor<uint8_t>& tmp, const Extents& e)
{
    Scratch scratch{tmp};
    const LocalTensor<float> ones = scratch.Take<float>(e.Results());
    Duplicate(ones, 1.0f, e.Results());
    RunningProduct(dst, ones, x, scratch.Rest(), e);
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
