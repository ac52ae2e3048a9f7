// Products of floats. In any order but first to last, a partial product can overflow where no prefix
// does, and 0 * inf is NaN. So a tile is reordered only if its logarithms show that to be harmless.
#pragma once

#include "hfusion_scan.h"

namespace hfusion {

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

}  // namespace hfusion
