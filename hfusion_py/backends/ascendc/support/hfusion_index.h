// Moving part of a tile, at an address that the scalar unit has formed.
//
// A lane that is off touches no global memory. A load gives 0 there.
#pragma once

#include "hfusion_tile.h"

namespace hfusion {

// The lanes from `first` up to `end` are on.
struct Span {
    uint32_t first, end;
};

__aicore__ inline bool IsBelow(int64_t index, int64_t extent) { return index >= 0 && index < extent; }
__aicore__ inline Span AllIf(bool isOn, uint32_t count) { return {0, isOn ? count : 0}; }

// Those of `lanes` at which an index that counts up from `index` is in [0, extent).
__aicore__ inline Span Within(Span lanes, int64_t index, int64_t extent)
{
    const int64_t first = -index > lanes.first ? -index : lanes.first;
    const int64_t end = extent - index < lanes.end ? extent - index : lanes.end;
    return first < end ? Span{static_cast<uint32_t>(first), static_cast<uint32_t>(end)} : Span{0, 0};
}

__aicore__ inline int64_t RoundedUp(int64_t count, int64_t unit) { return unit == 0 ? 0 : (count + unit - 1) / unit * unit; }

// Whether this core is the one that stores the columns from `column` of the row at `index`.
__aicore__ inline bool IsOwn(const TileGrid& grid, int64_t index, int64_t column)
{
    return (static_cast<uint64_t>(index) + column / grid.tileColumns) % grid.cores == GetBlockIdx();
}

template <typename T>
__aicore__ inline void Clear(const LocalTensor<T>& tile, uint32_t lanes)
{
    Duplicate(tile.template ReinterpretCast<uint16_t>(), uint16_t{0}, lanes * sizeof(T) / 2);
}

// Each row gets `left` lanes of `fill` before it, and after it `right` or more, up to the end of a block.
template <typename T>
__aicore__ inline void LoadPadded(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                  int64_t stride, uint32_t rows, uint32_t columns, uint32_t pitch, uint8_t left,
                                  uint8_t right, T fill = 0)
{
    const int64_t gapBytes = (stride - columns) * static_cast<int64_t>(sizeof(T));
    const uint32_t batch = gapBytes >= 0 && gapBytes <= 0xFFFFFFFF ? MOST_DMA_ROWS : 1;
    for (uint32_t row = 0; row < rows; row += batch) {
        const DataCopyExtParams params{static_cast<uint16_t>(AtMost(rows - row, batch)),
                                       static_cast<uint32_t>(columns * sizeof(T)),
                                       static_cast<uint32_t>(batch == 1 ? 0 : gapBytes),
                                       (pitch - left - columns - right) / BLOCK_LANES<T>, 0};
        DataCopyPad(tile[row * pitch], memory[offset + row * stride], params,
                    DataCopyPadExtParams<T>{true, left, right, fill});
    }
}

// Loads the lanes that are on, and fills the rest of their blocks. `offset` is where the tile's first lane would be.
template <typename T>
__aicore__ inline void LoadInside(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                  int64_t stride, Span rowsOn, Span columnsOn, uint32_t columns, uint32_t pitch, T fill)
{
    const uint32_t height = rowsOn.end - rowsOn.first;
    const uint32_t width = columnsOn.end - columnsOn.first;
    offset += rowsOn.first * stride + columnsOn.first;
    if (width == columns) {
        LoadRows(tile[rowsOn.first * pitch], memory, offset, stride, height, columns, pitch);
        return;
    }
#if __NPU_ARCH__ != 2002  // A pad is assembled in memory there.
    // The DMA starts and ends on a block of UB, and pads up to it.
    const uint8_t left = columnsOn.first % BLOCK_LANES<T>;
    const uint8_t right = PadTo(columnsOn.end, BLOCK_LANES<T>) - columnsOn.end;
    LoadPadded(tile[rowsOn.first * pitch + columnsOn.first - left], memory, offset, stride, height, width, pitch, left,
               right, fill);
#endif
}

template <typename T>
__aicore__ inline void LoadPart(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                int64_t stride, Span rowsOn, Span columnsOn, uint32_t rows, uint32_t columns,
                                uint32_t pitch)
{
    const uint32_t height = rowsOn.end - rowsOn.first;
    const uint32_t width = columnsOn.end - columnsOn.first;
    if (height < rows || width < columns) {
        PipeBarrier<PIPE_V>();
        Clear(tile, rows * pitch);
        Synchronize<HardEvent::V_MTE2>();
        PipeBarrier<PIPE_V>();
    }
    if (height > 0 && width > 0) {
        LoadInside<T>(tile, memory, offset, stride, rowsOn, columnsOn, columns, pitch, 0);
    }
}

template <typename T>
__aicore__ inline void LoadRow(const LocalTensor<T>& row, const GlobalTensor<T>& memory, int64_t offset, Span on,
                               uint32_t count)
{
    LoadPart(row, memory, offset, 0, {0, 1}, on, 1, count, PadTo(count, BLOCK_LANES<T>));
}

// The columns that are on must start at 0.
template <typename T>
__aicore__ inline void StorePart(const LocalTensor<T>& tile, const GlobalTensor<T>& memory, int64_t offset,
                                 int64_t stride, Span rowsOn, Span columnsOn, uint32_t pitch)
{
    if (rowsOn.first < rowsOn.end && columnsOn.end > 0) {
        StoreRows(tile[rowsOn.first * pitch], memory, offset + rowsOn.first * stride, stride,
                  rowsOn.end - rowsOn.first, columnsOn.end, pitch);
    }
}

template <typename T>
__aicore__ inline void StoreRow(const LocalTensor<T>& row, const GlobalTensor<T>& memory, int64_t offset, Span on)
{
    StorePart(row, memory, offset, 0, {0, 1}, on, PadTo(on.end, BLOCK_LANES<T>));
}

}  // namespace hfusion
