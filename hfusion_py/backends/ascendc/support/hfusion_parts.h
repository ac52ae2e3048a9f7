// Shares a long reduction among the cores. Each sweeps a part and saves its totals in global memory,
// and in the next phase, which is a launch of its own, it joins those of every part.
#pragma once

#include "hfusion_reduce.h"

namespace hfusion {

__aicore__ inline int64_t FirstStep(const TileGrid& grid, int64_t part) { return part * grid.steps / grid.parts; }

// Where one total lies in the record of a part. A pair has two planes.
struct Field {
    uint32_t offset, lanes, planes;
};

class Parts {
public:
    __aicore__ inline void Init(TPipe& pipe, GM_ADDR address, uint32_t eachRecord, uint32_t inBytes, uint32_t outBytes)
    {
        records.SetGlobalBuffer(address);
        recordBytes = eachRecord;
        loadedBytes = inBytes;
        pipe.InitBuffer(loaded, inBytes);
        pipe.InitBuffer(saved, outBytes);
    }

    template <typename T>
    __aicore__ inline void Save(const LocalTensor<T>& total, int64_t record, const Field& field)
    {
        const uint32_t stride = PairStride(field.lanes);
        PipeBarrier<PIPE_V>();
        CopyLanes(saved.Get<T>(), total, (field.planes - 1) * stride + field.lanes);
        Synchronize<HardEvent::V_MTE3>();
        StoreRows(saved.Get<uint8_t>(), records, record * recordBytes + field.offset, stride * sizeof(T), field.planes,
                  field.lanes * sizeof(T), stride * sizeof(T));
        Synchronize<HardEvent::MTE3_V>();
    }

    // Of the `count` records from `first` on, in turn. One DMA brings as many as fit.
    template <typename T>
    __aicore__ inline LocalTensor<T> Load(int64_t first, uint32_t number, uint32_t count, const Field& field)
    {
        const uint32_t planeBytes = PadTo(field.lanes * sizeof(T), 256);
        const uint32_t bytes = field.planes * planeBytes;
        const uint32_t batch = loadedBytes / bytes;
        if (number % batch == 0) {
            Synchronize<HardEvent::V_MTE2>();
            for (uint32_t at = 0; at < bytes; at += planeBytes) {
                LoadRows(loaded.Get<uint8_t>()[at], records, (first + number) * recordBytes + field.offset + at,
                         recordBytes, AtMost(count - number, batch), field.lanes * sizeof(T), bytes);
            }
            Synchronize<HardEvent::MTE2_V>();
        }
        return loaded.Get<uint8_t>()[number % batch * bytes].ReinterpretCast<T>();
    }

private:
    GlobalTensor<uint8_t> records;
    uint32_t recordBytes, loadedBytes;
    TBuf<TPosition::VECIN> loaded;
    TBuf<TPosition::VECOUT> saved;
};

// One core's sums of the columns of its tiles.
class ColumnSums {
public:
    __aicore__ inline void Init(TPipe& pipe, GM_ADDR address, uint32_t eachRecord, uint32_t allColumns)
    {
        record.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(address + GetBlockIdx() * eachRecord));
        count = allColumns;
        pipe.InitBuffer(sums, count * sizeof(float));
        Duplicate(sums.Get<float>(), 0.0f, count);
    }

    // It uses the tile up.
    __aicore__ inline void Take(const LocalTensor<float>& tile, int64_t column, uint32_t rows, uint32_t columns,
                                uint32_t pitch)
    {
        if (rows > 1) {
            PipeBarrier<PIPE_V>();
            ReduceColumns<Op::ADD>(tile, tile, tile, rows, pitch);
        }
        CombineInto<Op::ADD>(sums.Get<float>()[column], tile, columns);
    }

    __aicore__ inline void Save()
    {
        Synchronize<HardEvent::V_MTE3>();
        DataCopyPad(record, sums.Get<float>(), OneRow<float>(count));
    }

private:
    GlobalTensor<float> record;
    TBuf<TPosition::VECOUT> sums;
    uint32_t count;
};

// Adds every core's sums to the result, in order. The cores share the columns.
__aicore__ inline void AddColumnSums(TPipe& pipe, GM_ADDR address, uint32_t eachRecord, GM_ADDR resultAddress,
                                     uint32_t allColumns, uint32_t cores)
{
    constexpr uint32_t SLICE = 128;
    GlobalTensor<float> records, result;
    records.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(address));
    result.SetGlobalBuffer(reinterpret_cast<__gm__ float*>(resultAddress));
    TBuf<TPosition::VECIN> loaded;
    TBuf<TPosition::VECOUT> added;
    pipe.InitBuffer(loaded, (cores + 1) * SLICE * sizeof(float));
    pipe.InitBuffer(added, SLICE * sizeof(float));
    const LocalTensor<float> rows = loaded.Get<float>();
    for (uint32_t first = GetBlockIdx() * SLICE; first < allColumns; first += GetBlockNum() * SLICE) {
        const uint32_t columns = AtMost(allColumns - first, SLICE);
        LoadRows(rows, result, first, 0, 1, columns, SLICE);
        LoadRows(rows[SLICE], records, first, eachRecord / sizeof(float), cores, columns, SLICE);
        Synchronize<HardEvent::MTE2_V>();
        ReduceColumns<Op::ADD>(added.Get<float>(), rows, rows, cores + 1, SLICE);
        Synchronize<HardEvent::V_MTE3>();
        StoreRows(added.Get<float>(), result, first, 0, 1, columns, SLICE);
        Synchronize<HardEvent::MTE3_MTE2>();
    }
    PipeBarrier<PIPE_ALL>();  // Reset itself waits for no DMA.
    pipe.Reset();
}

}  // namespace hfusion
