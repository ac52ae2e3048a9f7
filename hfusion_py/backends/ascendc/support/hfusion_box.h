// A tile that is a box: it spans several axes of the arrays, some along its rows and the rest along its columns.
//
// The DMA moves a box in the order that it has in memory, in runs as long as possible. One Gather then puts its lanes
// in the tile's order, or back. The table of offsets for that is kept while the tiles keep their extents.
#pragma once

#include "hfusion_index.h"
#include "hfusion_layout.h"

namespace hfusion {

// Where the current tile starts along each axis, and its extents.
struct BoxTile {
    const BoxGrid* grid;
    int64_t starts[MOST_AXES];
    uint32_t extents[MOST_AXES];

    __aicore__ inline void Init(const BoxGrid& all)
    {
        grid = &all;
        for (int32_t axis = 0; axis < all.rank; ++axis) {
            starts[axis] = 0;
            extents[axis] = all.extents[axis];
        }
    }

    // These give the tile's rows, or its columns.
    __aicore__ inline uint32_t LocateStep(int64_t step) { return Locate(step, 0, grid->rowAxes); }
    __aicore__ inline uint32_t LocateTile(int64_t tile) { return Locate(tile, grid->rowAxes, grid->rank); }

private:
    // An axis that leaves a short last tile counts slowest, so that extents seldom change.
    __aicore__ inline uint32_t Locate(int64_t number, int32_t first, int32_t end)
    {
        uint32_t lanes = 1;
        for (int32_t isRagged = 0; isRagged < 2; ++isRagged) {
            for (int32_t axis = end - 1; axis >= first; --axis) {
                const int64_t size = grid->sizes[axis], extent = grid->extents[axis];
                if ((size % extent != 0) == isRagged) {
                    const int64_t pieces = (size + extent - 1) / extent;
                    starts[axis] = number % pieces * extent;
                    lanes *= extents[axis] = AtMost(size - starts[axis], extent);
                    number /= pieces;
                }
            }
        }
        return lanes;
    }
};

// One way in which arrays lie in the box. `hasRows` and `hasColumns` say along which of the two its tiles vary.
template <typename T, bool hasRows, bool hasColumns>
class BoxView {
public:
    __aicore__ inline void Init(TPipe& pipe, const BoxTile& current, const BoxLayout& own, uint32_t tableBytes)
    {
        tile = &current;
        layout = &own;
        pipe.InitBuffer(table, tableBytes);
    }

    // Unless `within` is 0, it is the length of the array, and what lies outside that is not read.
    __aicore__ inline void Load(const LocalTensor<T>& runs, const GlobalTensor<T>& memory, int64_t offset, int64_t within = 0)
    {
        Move<true>(runs, memory, offset, within);
    }

    __aicore__ inline void Store(const LocalTensor<T>& runs, const GlobalTensor<T>& memory, int64_t offset)
    {
        Move<false>(runs, memory, offset, 0);
    }

    __aicore__ inline void Unpack(const LocalTensor<T>& dst, const LocalTensor<T>& runs, const LocalTensor<uint8_t>& tmp,
                                  uint32_t rows, uint32_t pitch)
    {
        if (IsInOrder(pitch)) {
            CopyLanes(dst, runs, AtMost(Lanes(rows, pitch), layout->lanes));
            return;
        }
        if (IsByBlocks(rows, pitch)) {
            GatherBlocks<true>(dst, runs, tmp, Lanes(rows, pitch), layout->lanes, pitch);
            return;
        }
        if (IsStale()) {
            Digits digits = WordsOf<T>();
            int64_t steps[MOST_AXES];
            for (int32_t axis = 0; axis < tile->grid->rank; ++axis) {
                steps[axis] = Directed(axis, layout->steps[axis] * GATHERED_BYTES<T>, digits);
            }
            AddTile(digits, steps, rows, pitch);
            digits.FillOffsets(table.Get<int32_t>(), {tmp}, LastWord<T>(layout->lanes));
        }
        GatherLanes(dst, runs, table.Get<int32_t>(), {tmp}, Lanes(rows, pitch), layout->lanes);
    }

    __aicore__ inline void Pack(const LocalTensor<T>& runs, const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
                                uint32_t rows, uint32_t pitch)
    {
        if (IsInOrder(pitch)) {
            CopyLanes(runs, src, AtMost(Lanes(rows, pitch), layout->lanes));
            return;
        }
        if (IsByBlocks(rows, pitch)) {
            GatherBlocks<false>(runs, src, tmp, layout->lanes, Lanes(rows, pitch), pitch);
            return;
        }
        if (IsStale()) {
            Digits digits = WordsOf<T>();
            for (int32_t at = 0; at <= layout->axes; ++at) {
                if (at == layout->runAxes) {
                    digits.Pad(PadTo(RunPitch() * GATHERED_WORDS<T>, 8));
                }
                if (at < layout->axes) {
                    const int32_t axis = layout->order[at];
                    digits.Add(tile->grid->extents[axis], Directed(axis, LaneStep(axis, pitch) * GATHERED_BYTES<T>, digits));
                }
            }
            digits.FillOffsets(table.Get<int32_t>(), {tmp}, LastWord<T>(Lanes(rows, pitch)));
        }
        GatherLanes(runs, src, table.Get<int32_t>(), {tmp}, layout->lanes, Lanes(rows, pitch));
    }

    // The numbers of the elements that the view addresses.
    __aicore__ inline void Count(const LocalTensor<int32_t>& dst, int32_t offset, const LocalTensor<uint8_t>& tmp,
                                 uint32_t rows, uint32_t pitch)
    {
        if (IsStale()) {
            Digits digits;
            AddTile(digits, layout->strides, rows, pitch);
            digits.Fill(table.Get<int32_t>(), {tmp});
        }
        Adds(dst, table.Get<int32_t>(), static_cast<int32_t>(offset + Origin()), Lanes(rows, pitch));
    }

private:
    __aicore__ static inline uint32_t Lanes(uint32_t rows, uint32_t pitch) { return (hasRows ? rows : 1) * (hasColumns ? pitch : 1); }

    __aicore__ inline int32_t FirstAxis() const { return hasRows ? 0 : tile->grid->rowAxes; }
    __aicore__ inline int32_t EndAxis() const { return hasColumns ? tile->grid->rank : tile->grid->rowAxes; }

    __aicore__ inline int64_t Origin() const
    {
        int64_t offset = 0;
        for (int32_t axis = 0; axis < tile->grid->rank; ++axis) {
            offset += tile->starts[axis] * layout->strides[axis];
        }
        return offset;
    }

    // The lanes of the tile from one point of an axis to the next.
    __aicore__ inline uint32_t LaneStep(int32_t axis, uint32_t pitch) const
    {
        const bool isRow = axis < tile->grid->rowAxes;
        uint32_t step = isRow && hasColumns ? pitch : 1;
        while (++axis < (isRow ? tile->grid->rowAxes : tile->grid->rank)) {
            step *= tile->extents[axis];
        }
        return step;
    }

    // The lanes of UB from one run to the next.
    __aicore__ inline uint32_t RunPitch() const
    {
        return layout->runAxes < layout->axes ? layout->steps[layout->order[layout->runAxes]] : layout->lanes;
    }

    // Runs go up through memory, so along an axis whose stride is negative they start at the tile's far end.
    __aicore__ inline int64_t Directed(int32_t axis, int64_t step, Digits& digits) const
    {
        digits.first += layout->strides[axis] < 0 ? (tile->extents[axis] - 1) * step : 0;
        return layout->strides[axis] < 0 ? -step : step;
    }

    // Adds a digit for each axis of the tile.
    __aicore__ inline void AddTile(Digits& digits, const int64_t* steps, uint32_t rows, uint32_t pitch) const
    {
        for (int32_t axis = EndAxis() - 1; axis >= FirstAxis(); --axis) {
            digits.Add(tile->extents[axis], steps[axis]);
            if (axis == (hasColumns ? tile->grid->rowAxes : 0)) {
                digits.Pad(PadTo((hasColumns ? pitch : rows) * GATHERED_WORDS<T>, 8));
            }
        }
    }

    // Whether the runs already lie as the tile does.
    __aicore__ inline bool IsInOrder(uint32_t pitch) const
    {
        bool isSame = true;
        for (int32_t axis = FirstAxis(); axis < EndAxis(); ++axis) {
            const bool isAlike = layout->strides[axis] > 0 && static_cast<uint32_t>(layout->steps[axis]) == LaneStep(axis, pitch);
            isSame = isSame && (tile->extents[axis] == 1 || isAlike);
        }
        return isSame;
    }

    // Whether the innermost axis lies in whole blocks, both in the runs and in the tile.
    __aicore__ inline bool IsByBlocks(uint32_t rows, uint32_t pitch) const
    {
        const int32_t last = tile->grid->rank - 1;
        bool isWhole = hasColumns && layout->strides[last] == 1 && layout->axes > 0 && layout->order[0] == last;
        isWhole = isWhole && (tile->extents[last] | tile->grid->extents[last]) % BLOCK_LANES<T> == 0;
        for (int32_t axis = 0; axis < last; ++axis) {
            isWhole = isWhole && layout->steps[axis] % BLOCK_LANES<T> == 0;
        }
        return isWhole && (!hasRows || rows == 1 || LaneStep(tile->grid->rowAxes, pitch) * tile->extents[tile->grid->rowAxes] == pitch);
    }

    // Gatherb then moves a block at a time, many times faster than Gather. `count` and `sources` are in lanes.
    template <bool unpacks>
    __aicore__ inline void GatherBlocks(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<uint8_t>& tmp,
                                      uint32_t count, uint32_t sources, uint32_t pitch)
    {
        const int32_t last = tile->grid->rank - 1;
        const uint32_t blocks = PadTo(count / BLOCK_LANES<T>, 8);
        if (IsStale()) {
            Digits digits;
            digits.Add((unpacks ? tile->extents[last] : tile->grid->extents[last]) / BLOCK_LANES<T>, 32);
            for (int32_t at = 1; at < (unpacks ? last + 1 - FirstAxis() : layout->axes); ++at) {
                const int32_t axis = unpacks ? last - at : layout->order[at];
                const int64_t step = (unpacks ? layout->steps[axis] : LaneStep(axis, pitch)) * sizeof(T);
                digits.Add(unpacks ? tile->extents[axis] : tile->grid->extents[axis], Directed(axis, step, digits));
            }
            digits.Pad(blocks);
            digits.FillOffsets(table.Get<int32_t>(), {tmp}, sources * sizeof(T) - 32);
        }
        for (uint32_t first = 0; first < blocks; first += 8 * MOST_REPEATS) {
            Gatherb(dst.template ReinterpretCast<uint32_t>()[8 * first], src.template ReinterpretCast<uint32_t>(),
                    table.Get<uint32_t>()[first], AtMost((blocks - first) / 8, MOST_REPEATS), {1, 8});
        }
    }

    // Whether the table was made for other extents. The caller then makes it for these.
    __aicore__ inline bool IsStale()
    {
        bool isStale = false;
        for (int32_t axis = FirstAxis(); axis < EndAxis(); ++axis) {
            isStale = isStale || tabled[axis] != tile->extents[axis];
            tabled[axis] = tile->extents[axis];
        }
        return isStale;
    }

    __aicore__ inline int64_t Apart(int32_t axis) const
    {
        return layout->strides[axis] < 0 ? -layout->strides[axis] : layout->strides[axis];
    }

    // One DMA takes the runs along the next axis, and a loop walks any others.
    template <bool loads>
    __aicore__ inline void Move(const LocalTensor<T>& runs, const GlobalTensor<T>& memory, int64_t offset, int64_t within)
    {
        int64_t first = offset + Origin(), span = 1, stride = 0;
        uint32_t length = 1, count = 1, turns = 1;
        for (int32_t at = 0; at < layout->axes; ++at) {
            const int32_t axis = layout->order[at];
            const int64_t reach = (tile->extents[axis] - 1) * Apart(axis);
            first -= layout->strides[axis] < 0 ? reach : 0;
            span += reach;
            if (at < layout->runAxes) {
                length = span;
            } else if (at == layout->runAxes) {
                count = tile->extents[axis];
                stride = Apart(axis);
            } else {
                turns *= tile->extents[axis];
            }
        }
        const bool isInside = within == 0 || (first >= 0 && first + span <= within);
        for (uint32_t turn = 0; turn < turns; ++turn) {
            int64_t address = first;
            uint32_t lane = 0, rest = turn;
            for (int32_t at = layout->runAxes + 1; at < layout->axes; ++at) {
                const int32_t axis = layout->order[at];
                address += rest % tile->extents[axis] * Apart(axis);
                lane += rest % tile->extents[axis] * layout->steps[axis];
                rest /= tile->extents[axis];
            }
            if (isInside) {
                MoveRows<loads>(runs[lane], memory, address, stride, count, length, RunPitch());
                continue;
            }
            for (uint32_t run = 0; run < count; ++run, address += stride) {
                LoadRow(runs[lane + run * RunPitch()], memory, address, Within({0, length}, address, within), length);
            }
        }
    }

    const BoxTile* tile;
    const BoxLayout* layout;
    TBuf<TPosition::VECCALC> table;
    uint32_t tabled[MOST_AXES] = {};
};

// dst = a op b, over `lanes` lanes of each of `groups`, which lie `stride` lanes apart.
template <Op op, typename T>
__aicore__ inline void InEachGroup(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
                                   uint32_t groups, uint32_t stride, uint32_t lanes)
{
    if (stride / BLOCK_LANES<T> > MOST_STRIDE || lanes > (groups - 1) * REPEAT_LANES<T>) {
        for (uint32_t at = 0; at < groups * stride; at += stride) {
            Binary<op>(dst[at], a[at], b[at], static_cast<int32_t>(lanes));
        }
        return;
    }
    for (uint32_t at = 0; at < lanes; at += REPEAT_LANES<T>) {
        DownRows<op>(Whole(dst[at], stride), 0, Whole(a[at], stride), 0, Whole(b[at], stride), 0, groups,
                     AtMost(lanes - at, REPEAT_LANES<T>));
    }
}

// Reduces along one axis of the rows, by folding it in halves, and then repeats the result along it.
template <Op op, typename T>
__aicore__ inline void AllReduce(const LocalTensor<T>& dst, const LocalTensor<T>& src, const BoxTile& box, int32_t axis,
                                 uint32_t rows, uint32_t pitch)
{
    uint32_t slab = pitch;
    for (int32_t inner = axis + 1; inner < box.grid->rowAxes; ++inner) {
        slab *= box.extents[inner];
    }
    const uint32_t size = box.extents[axis], stride = size * slab, groups = rows * pitch / stride;
    if (size % 2 != 0) {  // The middle slab has no partner.
        const uint32_t middle = size / 2 * slab;
        InEachGroup<Op::MAX>(dst[middle], src[middle], src[middle], groups, stride, slab);
    }
    for (uint32_t left = size; left > 1; left -= left / 2) {
        const LocalTensor<T>& from = left == size ? src : dst;
        InEachGroup<op>(dst, from, from[(left - left / 2) * slab], groups, stride, left / 2 * slab);
        Wait();
    }
    for (uint32_t done = slab; done < stride; done *= 2) {
        InEachGroup<Op::MAX>(dst[done], dst, dst, groups, stride, AtMost(stride - done, done));  // A copy.
        Wait();
    }
}

}  // namespace hfusion
