// Moves rows on a chip whose DMA takes only whole blocks. Part of hfusion_tile.h.
//
// No byte outside a row is written. The end of a row of a block or more goes out as one more block,
// which overlaps the one before. A shorter row goes through the scalar unit, whose cache writes whole
// lines, so the host gives such a kernel one core.
#pragma once

namespace hfusion {

template <typename T>
__aicore__ inline void CleanCache(const GlobalTensor<T>& memory)
{
    DataCacheCleanAndInvalid<T, CacheLine::ENTIRE_DATA_CACHE>(memory);
}

// `columns` is a whole number of blocks.
template <bool loads, typename T>
__aicore__ inline void MoveBlocks(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                  int64_t stride, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    constexpr int64_t LANES = BLOCK_LANES<T>;
    const int64_t gap = stride - columns;
    const bool isRegular = gap >= 0 && gap % LANES == 0 && gap / LANES <= 0xFFFF;
    const uint16_t memoryGap = isRegular ? gap / LANES : 0;
    const uint16_t tileGap = (pitch - columns) / LANES;
    const uint32_t batch = isRegular ? MOST_DMA_ROWS : 1;
    for (uint32_t row = 0; row < rows && columns > 0; row += batch) {
        const uint16_t count = AtMost(rows - row, batch);
        if constexpr (loads) {
            const DataCopyParams params(count, columns / LANES, memoryGap, tileGap);
            DataCopy(tile[row * pitch], memory[offset + row * stride], params);
        } else {
            const DataCopyParams params(count, columns / LANES, tileGap, memoryGap);
            DataCopy(memory[offset + row * stride], tile[row * pitch], params);
        }
    }
}

template <typename T>
__aicore__ inline void LoadRows(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                int64_t stride, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    JoinDenseRows(stride, rows, columns, pitch);
    const uint32_t whole = columns / BLOCK_LANES<T> * BLOCK_LANES<T>;
    if (whole == columns) {
        MoveBlocks<true>(tile, memory, offset, stride, rows, columns, pitch);
        return;
    }
    // A row may take its padding from the rows of this tile that follow it.
    const uint32_t followers = (whole + BLOCK_LANES<T> - 1) / columns;
    const uint32_t padded = stride == columns && rows > followers ? rows - followers : 0;
    MoveBlocks<true>(tile, memory, offset, stride, padded, whole + BLOCK_LANES<T>, pitch);
    MoveBlocks<true>(tile[padded * pitch], memory, offset + padded * stride, stride, rows - padded, whole, pitch);
    Synchronize<HardEvent::V_S>();
    Synchronize<HardEvent::MTE2_S>();
    CleanCache(memory);
    for (uint32_t row = padded; row < rows; ++row) {
        for (uint32_t at = whole; at < columns; ++at) {
            tile.SetValue(row * pitch + at, memory.GetValue(offset + row * stride + at));
        }
    }
    Synchronize<HardEvent::S_V>();
    Synchronize<HardEvent::S_MTE2>();
}

template <typename T>
__aicore__ inline T SumOf(T a, T b)
{
    if constexpr (IS_INTEGER<T>) {
        return static_cast<T>(a + b);
    } else {
        return static_cast<T>(static_cast<float>(a) + static_cast<float>(b));
    }
}

template <bool adds, typename T>
__aicore__ inline void StoreLanes(const LocalTensor<T>& tile, GlobalTensor<T> memory, int64_t offset, int64_t stride,
                                  uint32_t rows, uint32_t columns, uint32_t pitch)
{
    Synchronize<HardEvent::MTE3_S>();
    CleanCache(memory);
    for (uint32_t row = 0; row < rows; ++row) {
        for (uint32_t at = 0; at < columns; ++at) {
            T value = tile.GetValue(row * pitch + at);
            if constexpr (adds) {
                value = SumOf(memory.GetValue(offset + row * stride + at), value);
            }
            memory.SetValue(offset + row * stride + at, value);
        }
    }
    CleanCache(memory);
}

// With `adds` the DMA is in atomic mode, and the lanes that overlap must add nothing.
template <bool adds = false, typename T>
__aicore__ inline void StoreRows(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                 int64_t stride, uint32_t rows, uint32_t columns, uint32_t pitch)
{
    constexpr uint32_t LANES = BLOCK_LANES<T>;
    JoinDenseRows(stride, rows, columns, pitch);
    const uint32_t rest = columns % LANES;
    const uint32_t whole = columns - rest;
    MoveBlocks<false>(tile, memory, offset, stride, rows, whole, pitch);
    if (rest == 0) {
        return;
    }
    Synchronize<HardEvent::V_S>();
    if (whole == 0) {
        StoreLanes<adds>(tile, memory, offset, stride, rows, columns, pitch);
    } else {
        // Each row's last block becomes the block that ends where the row does, and then is put back.
        const uint32_t overlap = LANES - rest;
        for (uint32_t last = whole; last < rows * pitch; last += pitch) {
            for (uint32_t at = LANES; at-- > 0;) {
                const T value = tile.GetValue(last + at - overlap);
                if constexpr (adds) {
                    tile.SetValue(last + at, at < overlap ? static_cast<T>(-0.0f) : value);
                } else {
                    tile.SetValue(last + at, value);
                }
            }
        }
        Synchronize<HardEvent::S_MTE3>();
        PipeBarrier<PIPE_MTE3>();
        MoveBlocks<false>(tile[whole], memory, offset + columns - LANES, stride, rows, LANES, pitch);
        Synchronize<HardEvent::MTE3_S>();
        for (uint32_t last = whole; last < rows * pitch; last += pitch) {
            for (uint32_t at = 0; at < rest; ++at) {
                tile.SetValue(last + at, tile.GetValue(last + at + overlap));
            }
        }
    }
    Synchronize<HardEvent::S_V>();
    Synchronize<HardEvent::S_MTE3>();
}

}  // namespace hfusion
