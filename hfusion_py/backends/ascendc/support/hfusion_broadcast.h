// Two-operand calls on a tile, with operands that repeat along its rows or columns.
//
// A zero stride repeats an operand, so no broadcast copy is made.
#pragma once

#include "hfusion_tile.h"

namespace hfusion {

enum class Op { ADD, SUB, MUL, DIV, MAX, MIN, AND, OR };

#if __NPU_ARCH__ == 3510
constexpr DivConfig EXACT_DIVISION = {DivAlgo::PRECISION_0ULP_FTZ_FALSE};
#endif

// The call for `op`. After `lanes` comes nothing, or the repeats and their strides.
template <Op op, typename T, typename Lanes, typename... Repeats>
__aicore__ inline void Binary(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b, Lanes lanes,
                              Repeats... repeats)
{
    if constexpr ((op == Op::AND || op == Op::OR) && sizeof(T) > 2) {
        Binary<op>(dst.template ReinterpretCast<uint16_t>(), a.template ReinterpretCast<uint16_t>(),
                   b.template ReinterpretCast<uint16_t>(), static_cast<Lanes>(lanes * sizeof(T) / 2), repeats...);
    } else if constexpr (op == Op::ADD) {
        Add(dst, a, b, lanes, repeats...);
    } else if constexpr (op == Op::SUB) {
        Sub(dst, a, b, lanes, repeats...);
    } else if constexpr (op == Op::MUL) {
        Mul(dst, a, b, lanes, repeats...);
    } else if constexpr (op == Op::MAX) {
        Max(dst, a, b, lanes, repeats...);
    } else if constexpr (op == Op::MIN) {
        Min(dst, a, b, lanes, repeats...);
    } else if constexpr (op == Op::AND) {
        And(dst, a, b, lanes, repeats...);
    } else if constexpr (op == Op::OR) {
        Or(dst, a, b, lanes, repeats...);
    } else {
#if __NPU_ARCH__ == 3510
        Div<T, true, EXACT_DIVISION>(dst, a, b, lanes, repeats...);
#else
        Div(dst, a, b, lanes, repeats...);
#endif
    }
}

// An operand, and the blocks from one of its rows to the next and from one block of a row to the next.
template <typename T>
struct Strided {
    LocalTensor<T> lanes;
    uint32_t rowStride, blockStride;

    __aicore__ inline LocalTensor<T> At(uint32_t row, uint32_t block) const
    {
        return lanes[(row * rowStride + block * blockStride) * BLOCK_LANES<T>];
    }
};

template <typename T>
__aicore__ inline Strided<T> Whole(const LocalTensor<T>& tile, uint32_t pitch) { return {tile, pitch / BLOCK_LANES<T>, 1}; }
template <typename T>
__aicore__ inline Strided<T> PerColumn(const LocalTensor<T>& row) { return {row, 0, 1}; }
// Each row's value fills a block, as Brcb leaves it.
template <typename T>
__aicore__ inline Strided<T> PerRow(const LocalTensor<T>& blocks) { return {blocks, 1, 0}; }
template <typename T>
__aicore__ inline Strided<T> Everywhere(const LocalTensor<T>& block) { return {block, 0, 0}; }

// Over `blocks` blocks, which lie `d`, `p` and `q` blocks apart in the three tensors.
template <Op op, typename T>
__aicore__ inline void AlongBlocks(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
                                   uint32_t blocks, uint8_t d, uint8_t p, uint8_t q)
{
    const BinaryRepeatParams strides(d, p, q, 8 * d, 8 * p, 8 * q);
    for (uint32_t done = 0; done < blocks;) {
        const uint32_t width = AtMost(blocks - done, 8);
        const uint8_t repeats = AtMost((blocks - done) / width, MOST_REPEATS);
        const uint32_t first = done * BLOCK_LANES<T>;
        Binary<op>(dst[first * d], a[first * p], b[first * q], uint64_t{width * BLOCK_LANES<T>}, repeats, strides);
        done += width * repeats;
    }
}

// Over `lanes` lanes of every row, with a repeat for each row. `a` and `b` start at their own blocks.
template <Op op, typename T>
__aicore__ inline void DownRows(const Strided<T>& dst, uint32_t dstBlock, const Strided<T>& a, uint32_t aBlock,
                                const Strided<T>& b, uint32_t bBlock, uint32_t rows, uint64_t lanes)
{
    const bool fits = (dst.rowStride | a.rowStride | b.rowStride) <= MOST_STRIDE;
    const uint32_t batch = fits ? MOST_REPEATS : 1;
    const BinaryRepeatParams strides(1, a.blockStride, b.blockStride, fits * dst.rowStride, fits * a.rowStride,
                                     fits * b.rowStride);
    for (uint32_t row = 0; row < rows; row += batch) {
        const uint8_t repeats = AtMost(rows - row, batch);
        Binary<op>(dst.At(row, dstBlock), a.At(row, aBlock), b.At(row, bBlock), lanes, repeats, strides);
    }
}

constexpr uint32_t CALL_REPEATS = 22;  // Starting a call takes as long as so many repeats.

// dst = a op b, in whichever order takes the fewest repeats and calls.
template <Op op, typename T>
__aicore__ inline void Combine(const LocalTensor<T>& dst, const Strided<T>& a, const Strided<T>& b, uint32_t rows,
                               uint32_t pitch)
{
    const Strided<T> result = Whole(dst, pitch);
    const uint32_t blocks = result.rowStride;
    const uint32_t calls = rows % 8 == 0 ? blocks : 2 * blocks;
    if (a.rowStride == blocks * a.blockStride && b.rowStride == blocks * b.blockStride) {
        AlongBlocks<op>(dst, a.lanes, b.lanes, rows * blocks, 1, a.blockStride, b.blockStride);
    } else if (blocks < 8 && rows * (8 - blocks) > 7 * (calls - 1) * CALL_REPEATS) {
        // A repeat takes a block from each of eight rows, and each block takes up to two calls.
        // Within an eighth of a tie, the fewer repeats win.
        for (uint32_t block = 0; block < blocks; ++block) {
            AlongBlocks<op>(result.At(0, block), a.At(0, block), b.At(0, block), rows, blocks, a.rowStride, b.rowStride);
        }
    } else if (blocks <= MOST_STRIDE && blocks < 8 * rows) {
        for (uint32_t block = 0; block < blocks; block += 8) {
            DownRows<op>(result, block, a, block, b, block, rows, AtMost(blocks - block, 8) * BLOCK_LANES<T>);
        }
    } else {
        for (uint32_t row = 0; row < rows; ++row) {
            AlongBlocks<op>(result.At(row, 0), a.At(row, 0), b.At(row, 0), blocks, 1, a.blockStride, b.blockStride);
        }
    }
}

// Every column of dst becomes src, where Broadcast cannot take any number of rows.
template <typename T>
__aicore__ inline void SpreadRows(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
                                  uint32_t rows, uint32_t pitch)
{
    const Strided<uint16_t> bits = PerRow(tmp.ReinterpretCast<uint16_t>());
    ToBlocks(tmp.ReinterpretCast<T>(), src, rows);
    PipeBarrier<PIPE_V>();
    Combine<Op::OR>(dst.template ReinterpretCast<uint16_t>(), bits, bits, rows, pitch * sizeof(T) / 2);
}

// For long rows with a number each that comes from memory: the scalar unit reads them.
template <typename T>
__aicore__ inline void ScaleRows(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& factors,
                                 uint32_t rows, uint32_t pitch)
{
    Synchronize<HardEvent::V_S>();
    for (uint32_t row = 0; row < rows; ++row) {
        Muls(dst[row * pitch], src[row * pitch], factors.GetValue(row), pitch);
    }
    Synchronize<HardEvent::S_V>();
}

}  // namespace hfusion
