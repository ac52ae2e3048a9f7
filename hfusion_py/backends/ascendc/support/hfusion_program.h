// What a program with its own loops needs: pointers that check every access, and moves inside UB.
//
// A program's tensors are dense arrays in UB. The vector pipe orders all access to them, so a helper
// that uses the scalar unit on one waits for that pipe, and makes that pipe wait in turn.
#pragma once

#include "hfusion_scan.h"
#include "hfusion_table.h"

// A build may leave assertions out. The core must stop all the same.
#define HFUSION_REQUIRE(holds, ...) if (!(holds)) { ascendc_assert(false, __VA_ARGS__); return; }

namespace hfusion {

// Of the `extent` lanes that a tile has along an axis, the first `count` are on, `stride` apart in memory.
struct Axis {
    int64_t count, stride, extent;
};

// Where the lanes of a tile lie in an array. Its last two axes are rows and columns, and the others number planes.
class Box {
public:
    template <int N>
    __aicore__ inline Box(int64_t offset, const Axis (&given)[N]) : offset(offset), rank(N < 2 ? 2 : N)
    {
        axes[0] = {1, 0, 1};
        for (int n = 0; n < N; ++n) {
            axes[rank - N + n] = {AtMost(MostOf(given[n].count, 0), given[n].extent), given[n].stride, given[n].extent};
        }
    }

    __aicore__ inline const Axis& Rows() const { return axes[rank - 2]; }
    __aicore__ inline const Axis& Columns() const { return axes[rank - 1]; }

    // The points of all but the last `inner` axes.
    __aicore__ inline uint32_t Points(int inner) const
    {
        uint32_t points = 1;
        for (int n = 0; n < rank - inner; ++n) {
            points *= axes[n].extent;
        }
        return points;
    }

    // Whether one of those points is on. If so, `at` is its element.
    __aicore__ inline bool Locate(uint32_t point, int inner, int64_t& at) const
    {
        uint64_t sum = offset;
        for (int n = rank - inner; n-- > 0; point /= axes[n].extent) {
            const int64_t index = point % axes[n].extent;
            if (index >= axes[n].count) {
                return false;
            }
            sum += index * static_cast<uint64_t>(axes[n].stride);
        }
        at = sum;
        return true;
    }

    __aicore__ inline bool IsEmpty() const
    {
        int64_t at = 0;
        return !Locate(0, 0, at);
    }

    // Whether every lane that is on lies in an array of this length. No sum here can overflow.
    __aicore__ inline bool IsInside(int64_t length) const
    {
        int64_t first = offset, last = offset;
        bool isInside = IsBelow(offset, length);
        for (int n = 0; n < rank && isInside; ++n) {
            if (axes[n].count > 1) {
                isInside = axes[n].stride < length && axes[n].stride > -length;
                (axes[n].stride < 0 ? first : last) += isInside ? (axes[n].count - 1) * axes[n].stride : 0;
            }
        }
        return (isInside && first >= 0 && last < length) || IsEmpty();
    }

private:
    int64_t offset;
    int rank;
    Axis axes[8];
};

// What a box cannot say: an index that each lane adds to its element, and a mask.
struct Picks {
    LocalTensor<int32_t> indices;
    LocalTensor<uint8_t> mask;
    bool hasIndices = false, hasMask = false;

    __aicore__ inline Picks At(const LocalTensor<int32_t>& tile) const { return {tile, mask, true, hasMask}; }
    __aicore__ inline Picks Where(const LocalTensor<uint8_t>& tile) const { return {indices, tile, hasIndices, true}; }

    __aicore__ inline bool Locate(const Box& box, uint32_t lane, int64_t& at) const
    {
        const bool isOn = box.Locate(lane, 0, at) && (!hasMask || mask.GetValue(lane) != 0);
        at += isOn && hasIndices ? indices.GetValue(lane) : 0;
        return isOn;
    }
};

// The addresses from `first` up to `end`.
struct Hull {
    uint64_t first = ~uint64_t{0}, end = 0;

    __aicore__ inline bool Meets(const Hull& other) const { return first < other.end && other.first < end; }

    __aicore__ inline void Add(const Hull& other)
    {
        first = other.first < first ? other.first : first;
        end = other.end > end ? other.end : end;
    }

    // Empties it if it meets `other`.
    __aicore__ inline bool Yields(const Hull& other)
    {
        const bool meets = Meets(other);
        *this = meets ? Hull{} : *this;
        return meets;
    }
};

enum class Update { STORE, ADD, MAX, MIN };

// Keeps one core's accesses to an array in program order. Only an access that may touch what an
// earlier one did waits for it, so the loads of the next tile pass the stores of this one.
class Traffic {
public:
    bool isWritten = false;

    __aicore__ inline void BeforeLoad(const Hull& hull)
    {
        if (aheadOfLoads.Yields(hull)) {
            Synchronize<HardEvent::MTE3_MTE2>();
        }
        read.Add(hull);
    }

    // Gives whether the scalar unit's cache may be stale.
    __aicore__ inline bool BeforeRead(const Hull& hull)
    {
        read.Add(hull);
        if (!aheadOfCache.Yields(hull)) {
            return false;
        }
        Synchronize<HardEvent::MTE3_S>();
        return true;
    }

    __aicore__ inline void BeforeStore(const Hull& hull, Update update)
    {
        if (read.Yields(hull)) {
            Synchronize<HardEvent::MTE2_MTE3>();
            Synchronize<HardEvent::S_MTE3>();
        }
        if (update != last ? aheadOfStores.end > 0 : update == Update::STORE && aheadOfStores.Meets(hull)) {
            PipeBarrier<PIPE_MTE3>();
            aheadOfStores = {};
        }
        last = update;
        aheadOfLoads.Add(hull);
        aheadOfCache.Add(hull);
        aheadOfStores.Add(hull);
    }

private:
    Hull read, aheadOfLoads, aheadOfCache, aheadOfStores;
    Update last = Update::STORE;
};

// A launch may pass one tensor for two pointers. All arrays that overlap another share one `Traffic`.
class Arrays {
public:
    struct Array {
        Hull hull;
        Traffic own;
        Traffic* traffic;
        Array* earlier;
    };

    __aicore__ inline void Add(Array& array)
    {
        array.traffic = &array.own;
        array.earlier = latest;
        for (Array* other = latest; other != nullptr; other = other->earlier) {
            if (other->hull.Meets(array.hull)) {
                other->traffic = array.traffic = &shared;
                shared.isWritten |= other->own.isWritten || array.own.isWritten;
            }
        }
        latest = &array;
    }

private:
    Array* latest = nullptr;
    Traffic shared;
};

// Fills `lanes`, a whole number of blocks, of each row. An element of 64 bits is filled with 0.
template <typename T>
__aicore__ inline void FillRows(const LocalTensor<T>& tile, T fill, uint32_t rows, uint32_t lanes, uint32_t pitch)
{
    if constexpr (sizeof(T) == 1) {
        FillRows<uint16_t>(tile.template ReinterpretCast<uint16_t>(), static_cast<uint8_t>(fill) * 0x0101, rows, lanes / 2,
                           pitch / 2);
    } else if constexpr (sizeof(T) == 8) {
        FillRows<uint32_t>(tile.template ReinterpretCast<uint32_t>(), 0, rows, 2 * lanes, 2 * pitch);
    } else {
        Wait();
        StartRows(tile, fill, lanes, {rows, lanes, pitch, false, false});
    }
}

// An array in global memory. No access leaves it: one that would gives false, and leaves the element in `fault`.
template <typename T>
class Pointer {
public:
    int64_t length = 0, fault = 0;
    GlobalTensor<T> memory;

    __aicore__ inline void Init(Arrays& arrays, GM_ADDR address, int64_t elements, bool isWritten)
    {
        memory.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
        length = elements;
        array.hull.first = reinterpret_cast<uint64_t>(address);
        array.hull.end = array.hull.first + length * sizeof(T);
        array.own.isWritten = isWritten;
        arrays.Add(array);
    }

    __aicore__ inline int64_t Address() const { return array.hull.first; }
    __aicore__ inline bool IsWritten() const { return array.traffic->isWritten; }

    // It is 0 outside the array.
    __aicore__ inline T Read(int64_t at)
    {
        if (!IsBelow(at, length)) {
            return T{};
        }
        if (array.traffic->BeforeRead(HullOf(at, 0, 1, 1))) {
            DataCacheCleanAndInvalid<T, CacheLine::ENTIRE_DATA_CACHE>(memory);
        }
        return memory.GetValue(at);
    }

    // The columns are adjacent, and each row of the tile starts on a block. Lanes that are off get `fill`.
    // Under a mask they may get what is in memory, if no core writes there.
    __aicore__ inline bool Load(const LocalTensor<T>& tile, const Box& box, T fill, const Picks& picks = {})
    {
        if (!box.IsInside(length) || (picks.hasMask && IsWritten())) {
            return LoadLanes(tile, box, fill, picks);
        }
        const uint32_t height = box.Rows().extent, width = box.Columns().extent, columns = box.Columns().count;
        const uint32_t pitch = PadTo(width, BLOCK_LANES<T>), end = PadTo(columns, BLOCK_LANES<T>);
        const int64_t stride = box.Rows().count > 1 ? box.Rows().stride : 0;
        bool pads = __NPU_ARCH__ != 2002, isShort = false;
        if constexpr (sizeof(T) == 8) {
            pads = pads && fill == 0;
        }
        for (uint32_t plane = 0; plane < box.Points(2); ++plane) {
            const LocalTensor<T> own = tile[plane * height * pitch];
            int64_t at = 0;
            const uint32_t rows = columns > 0 && box.Locate(plane, 2, at) ? box.Rows().count : 0;
            isShort |= rows < height || columns < width;
            if (rows > 0) {
                array.traffic->BeforeLoad(HullOf(at, stride, rows, columns));
                if (!pads || columns == width) {
                    LoadRows(own, memory, at, stride, rows, columns, pitch);
                } else if constexpr (__NPU_ARCH__ != 2002) {
                    LoadPadded(own, memory, at, stride, rows, columns, pitch, 0, end - columns, fill);
                }
            }
            if (pads && rows > 0 && end < pitch) {
                FillRows(own[end], fill, rows, pitch - end, pitch);
            }
            if (pads && rows < height) {
                FillRows(own[rows * pitch], fill, 1, (height - rows) * pitch, pitch);
            }
        }
        if (isShort && !pads) {
            Synchronize<HardEvent::MTE2_S>();
            Synchronize<HardEvent::V_S>();
            for (uint32_t row = 0; row < box.Points(1); ++row) {
                int64_t at = 0;
                for (uint32_t column = box.Locate(row, 1, at) ? columns : 0; column < width; ++column) {
                    tile.SetValue(row * pitch + column, fill);
                }
            }
            Synchronize<HardEvent::S_V>();
        }
        return true;
    }

    // Takes any box, an element at a time. A lane outside the array gets 0.
    __aicore__ inline bool LoadLanes(const LocalTensor<T>& tile, const Box& box, T fill, const Picks& picks = {})
    {
        bool isInside = true;
        Synchronize<HardEvent::V_S>();
        for (uint32_t lane = 0, lanes = box.Points(0); lane < lanes; ++lane) {
            int64_t at = 0;
            const bool isOn = picks.Locate(box, lane, at);
            isInside = isInside && (!isOn || Admits(at));
            tile.SetValue(lane, isOn ? Read(at) : fill);
        }
        Synchronize<HardEvent::S_V>();
        return isInside;
    }

    // It takes the boxes that `Load` does. If a lane is outside the array, nothing is stored.
    template <Update update>
    __aicore__ inline bool Store(const LocalTensor<T>& tile, const Box& box)
    {
        int64_t at = 0;
        if (!box.IsInside(length)) {
            for (uint32_t lane = 0; !box.Locate(lane, 0, at) || Admits(at); ++lane) {
            }
            return false;
        }
        const uint32_t rows = box.Rows().count, columns = box.Columns().count;
        const uint32_t pitch = PadTo(box.Columns().extent, BLOCK_LANES<T>);
        const int64_t stride = rows > 1 ? box.Rows().stride : 0;
        const uint32_t batch = stride < columns ? 1 : rows;  // Rows that overlap must be stored in turn.
        for (uint32_t plane = 0; plane < box.Points(2) && columns > 0; ++plane) {
            for (uint32_t row = 0; row < rows && box.Locate(plane, 2, at); row += batch) {
                Send<update>(tile[(plane * box.Rows().extent + row) * pitch], at + row * stride, stride, batch, columns, pitch);
            }
        }
        return true;
    }

    // Takes any box, with a DMA for each element. A lane outside the array is left out.
    template <Update update>
    __aicore__ inline bool StoreLanes(const LocalTensor<T>& tile, const Box& box, const LocalTensor<uint8_t>& tmp,
                                      const Picks& picks = {})
    {
        constexpr uint32_t BLOCKS = 32;
        bool isInside = true;
        Synchronize<HardEvent::V_S>();
        for (uint32_t lane = 0, lanes = box.Points(0), sent = 0; lane < lanes; ++lane) {
            int64_t at = 0;
            const bool isOn = picks.Locate(box, lane, at);
            isInside = isInside && (!isOn || Admits(at));
            if (isOn && IsBelow(at, length)) {
                const LocalTensor<T> block = tmp[sent % BLOCKS * 32].ReinterpretCast<T>();
                block.SetValue(0, tile.GetValue(lane));
                Synchronize<HardEvent::S_MTE3>();
                Send<update>(block, at, 0, 1, 1, BLOCK_LANES<T>);
                if (++sent % BLOCKS == 0) {
                    Synchronize<HardEvent::MTE3_S>();
                }
            }
        }
        Synchronize<HardEvent::MTE3_S>();
        Synchronize<HardEvent::S_V>();
        return isInside;
    }

    // For a box that may reach outside the array.
    template <Update update>
    __aicore__ inline bool StoreInside(const LocalTensor<T>& tile, const Box& box, const LocalTensor<uint8_t>& tmp)
    {
        return Store<update>(tile, box) || StoreLanes<update>(tile, box, tmp);
    }

private:
    __aicore__ inline bool Admits(int64_t at)
    {
        fault = at;
        return IsBelow(at, length);
    }

    __aicore__ inline Hull HullOf(int64_t at, int64_t stride, int64_t rows, int64_t columns) const
    {
        const int64_t down = (rows - 1) * stride;
        return {array.hull.first + (at - MostOf(-down, 0)) * sizeof(T),
                array.hull.first + (at + MostOf(down, 0) + columns) * sizeof(T)};
    }

    template <Update update>
    __aicore__ inline void Send(const LocalTensor<T>& tile, int64_t at, int64_t stride, uint32_t rows, uint32_t columns,
                                uint32_t pitch)
    {
        array.traffic->BeforeStore(HullOf(at, stride, rows, columns), update);
        if constexpr (update == Update::ADD) {
            SetAtomicAdd<T>();
        } else if constexpr (update == Update::MAX) {
            SetAtomicMax<T>();
        } else if constexpr (update == Update::MIN) {
            SetAtomicMin<T>();
        }
        if constexpr (update != Update::STORE) {
            SetAtomicType<T>();
        }
#if __NPU_ARCH__ == 2002
        StoreRows<update == Update::ADD>(tile, memory, at, stride, rows, columns, pitch);
#else
        StoreRows(tile, memory, at, stride, rows, columns, pitch);
#endif
        if constexpr (update != Update::STORE) {
            DisableDmaAtomic();
        }
    }

    Arrays::Array array;
};

// A load by a tile of indices, through a table in UB. To look for a bad index in each tile the scalar unit would
// have to wait, and then start the next DMA late. So the greatest indices are kept, and checked after the last program.
class Lookups {
public:
    __aicore__ inline void Init(TPipe& pipe, uint32_t bytes, uint32_t tileLanes)
    {
        lanes = tileLanes;
        table.Init(pipe, bytes - PadTo(4 * lanes, 256));
        pipe.InitBuffer(greatest, PadTo(4 * lanes, 256));
        Duplicate(greatest.Get<int32_t>(), 0, lanes);
    }

    // Takes the first `wanted` lanes, and fills the rest. A lane that `picks` masks off must have the index 0.
    template <typename T>
    __aicore__ inline bool Take(const LocalTensor<T>& dst, Pointer<T>& pointer, const LocalTensor<int32_t>& indices,
                                const LocalTensor<uint8_t>& tmp, int64_t wanted, T fill, const Picks& picks = {})
    {
        const uint32_t count = AtMost(MostOf(wanted, 0), lanes);
        if (pointer.IsWritten() || pointer.length == 0 || (count < lanes && (sizeof(T) == 1 || sizeof(T) == 8))) {
            return pointer.LoadLanes(dst, Box(0, {{count, 0, lanes}}), fill, picks.At(indices));
        }
        if (count < lanes) {
            FillRows(dst, fill, 1, PadTo(lanes, BLOCK_LANES<T>), 0);
        }
        if (count > 0) {
            Scratch scratch{tmp};
            const LocalTensor<int32_t> confined = scratch.Take<int32_t>(lanes);
            extent = pointer.length;
            Confine(confined, indices, extent, count);
            Max(greatest.Get<int32_t>(), greatest.Get<int32_t>(), confined, count);
            const Lookup lookup{0, 0, 0, 1, extent, 1, count, PadTo(count, 32), 0};
            table.Take<Counts::ALONG>(dst, pointer.memory, confined, scratch.Rest(), lookup, true);
        }
        return true;
    }

    __aicore__ inline bool WereInside(const LocalTensor<uint8_t>& tmp)
    {
        const LocalTensor<int32_t> own = greatest.Get<int32_t>();
        return extent == 0 || BoundIndices<Outside::REFUSE>(own, own, extent, tmp, 1, lanes, lanes) == 0;
    }

private:
    Table table;
    TBuf<TPosition::VECCALC> greatest;
    uint32_t lanes = 0;
    int32_t extent = 0;
};

// Moves between a program's arrays and the tiles of its kernels.

// Every row starts on a block. An odd number of bytes is rounded up.
template <typename T>
__aicore__ inline void CopyRows(const LocalTensor<T>& dst, uint32_t dstPitch, const LocalTensor<T>& src, uint32_t srcPitch,
                                uint32_t rows, uint32_t columns)
{
    const uint32_t halves = (columns * sizeof(T) + 1) / 2, blocks = halves / 16;
    const Strided<uint16_t> to{dst.template ReinterpretCast<uint16_t>(), rows > 1 ? dstPitch / BLOCK_LANES<T> : blocks, 1};
    const Strided<uint16_t> from{src.template ReinterpretCast<uint16_t>(), rows > 1 ? srcPitch / BLOCK_LANES<T> : blocks, 1};
    for (uint32_t row = 0; row < rows && blocks > 0; row += MOST_DMA_ROWS) {
        DataCopy(to.At(row, 0), from.At(row, 0),
                 DataCopyParams(AtMost(rows - row, MOST_DMA_ROWS), blocks, from.rowStride - blocks, to.rowStride - blocks));
    }
    if (halves % 16 != 0) {
        DownRows<Op::OR>(to, blocks, from, blocks, from, blocks, rows, halves % 16);
    }
}

// Element `i + inner * o` of dst becomes lane `i * innerStep + o * outerStep` of src.
template <typename T>
__aicore__ inline void PackLanes(const LocalTensor<T>& dst, const LocalTensor<T>& src, Scratch scratch, uint32_t inner,
                                 int32_t innerStep, uint32_t outer, int32_t outerStep)
{
    const uint32_t words = PadTo(inner * outer * GATHERED_WORDS<T>, 8);
    const uint32_t sources = (inner - 1) * innerStep + (outer - 1) * outerStep + 1;
    const LocalTensor<int32_t> offsets = scratch.Take<int32_t>(words);
    Digits digits = WordsOf<T>();
    digits.Add(inner, innerStep * GATHERED_BYTES<T>);
    digits.Add(outer, outerStep * GATHERED_BYTES<T>);
    digits.Pad(words);
    digits.FillOffsets(offsets, scratch, LastWord<T>(sources));
    GatherLanes(dst, src, offsets, scratch, inner * outer, sources);
}

template <typename T>
__aicore__ inline T ReadElement(const LocalTensor<T>& array, uint32_t at)
{
    Synchronize<HardEvent::V_S>();
    const T value = array.GetValue(at);
    Synchronize<HardEvent::S_V>();
    return value;
}

}  // namespace hfusion
