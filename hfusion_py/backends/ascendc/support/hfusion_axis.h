// Reduces a tile along the axis that its `Extents` name, and spreads the results back over it.
//
// A reduction whose parts are hard to join gives a pair for each result: the result itself, and
// PairStride lanes later, what it takes to join two of them.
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

}  // namespace hfusion
