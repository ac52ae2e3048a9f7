// Windows that overlap. A tile loads the patch that all its taps cover, once, and reads each tap from UB.
#pragma once

#include "hfusion_index.h"
#include "hfusion_layout.h"

namespace hfusion {

__aicore__ inline int64_t Magnitude(int64_t n) { return n < 0 ? -n : n; }

__aicore__ inline int64_t CommonDivisor(int64_t a, int64_t b)
{
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// One dimension of an array, as the lanes of the current tap walk it.
struct Line {
    int64_t step = 0;     // From the coordinate of one lane to that of the next.
    int64_t first = 0;    // The coordinate of lane 0.
    int64_t extent = -1;  // Outside [0, extent) is padding. With -1 there is none.
    int64_t stride = 1;   // The elements from one coordinate to the next.
    int64_t shift = 0;    // How far `first` is past that of the lowest tap.
    int64_t reach = 0;    // How far the highest tap is past the lowest.
    int64_t unit = 0;     // Any two taps are a multiple of this apart.

    // Says that this is tap `number` of `count`.
    __aicore__ inline Line Tap(int64_t number, int64_t count, int64_t dilation) const
    {
        const int64_t apart = Magnitude(dilation);
        const int64_t below = dilation < 0 ? count - 1 - number : number;
        return {step, first, extent, stride, shift + below * apart, reach + (count - 1) * apart, CommonDivisor(unit, apart)};
    }

    // This tap alone, from `lane` on.
    __aicore__ inline Line From(int64_t lane) const { return {step, first + lane * step, extent, stride}; }
    __aicore__ inline bool IsOn() const { return extent < 0 || IsBelow(first, extent); }
};

// One dimension of a patch in UB, in the coordinates that are loaded.
struct Side {
    int64_t start, stride;  // In memory.
    int64_t count, step, shift;
    Span on;
};

// A DMA moves the whole of a row, so `isRow` loads even the coordinates that no tap reads.
__aicore__ inline Side SideOf(const Line& line, uint32_t lanes, bool isRow)
{
    const int64_t step = lanes > 1 || isRow ? Magnitude(line.step) : 0;
    const int64_t unit = isRow || (step | line.unit) == 0 ? 1 : CommonDivisor(step, line.unit);
    const int64_t way = line.step < 0 ? -1 : 1;
    const int64_t shift = way < 0 ? line.reach - line.shift : line.shift;
    const int64_t count = ((lanes - 1) * step + line.reach) / unit + 1;
    const int64_t low = line.first - way * shift;
    Span on{0, AtMost(count, 0x7FFFFFFF)};
    if (line.extent >= 0) {
        const int64_t at = way < 0 ? line.extent - 1 - low : low;
        const int64_t before = at < 0 ? (unit - 1 - at) / unit : 0;
        on = Within(on, -before, at < line.extent ? (line.extent - at + unit - 1) / unit - before : 0);
    }
    return {low * line.stride, way * unit * line.stride, count, step / unit, shift / unit, on};
}

// Planes of rows of columns. A row takes `pitch` lanes of UB.
struct Patch {
    int64_t offset, pitch;
    Side planes, rows, columns;
};

// A tap is `picks` lanes of each row. Those after `columns` only pad it.
template <typename T>
__aicore__ inline Patch PatchOf(int64_t offset, bool isOn, const Line& across, const Line& down, const Line& along,
                            uint32_t rows, uint32_t columns, uint32_t picks)
{
    Patch patch{0, 0, SideOf(across, 1, false), SideOf(down, rows, false), SideOf(along, columns, true)};
    patch.offset = offset + patch.planes.start + patch.rows.start + patch.columns.start;
    patch.pitch = RoundedUp(patch.columns.count + (picks - columns) * along.step, BLOCK_LANES<T>);
    patch.planes.on = isOn ? patch.planes.on : Span{0, 0};
    return patch;
}

__aicore__ inline bool IsSame(const Side& a, const Side& b)
{
    return a.stride == b.stride && a.count == b.count && a.on.first == b.on.first && a.on.end == b.on.end;
}

// Fills `lanes` lanes, which are whole blocks, of each row.
template <typename T>
__aicore__ inline void FillRows(const LocalTensor<T>& dst, T value, uint32_t rows, uint32_t lanes, uint32_t pitch)
{
    if constexpr (sizeof(T) == 1 || sizeof(T) == 8) {  // The DMA pads 64 bits only with 0.
        const uint16_t twice = static_cast<uint8_t>(value) * 0x0101;
        FillRows(dst.template ReinterpretCast<uint16_t>(), twice, rows, lanes * sizeof(T) / 2, pitch * sizeof(T) / 2);
    } else if (lanes <= REPEAT_LANES<T> && pitch / BLOCK_LANES<T> <= MOST_STRIDE) {
        for (uint32_t row = 0; row < rows; row += MOST_REPEATS) {
            Duplicate(dst[row * pitch], value, uint64_t{lanes}, AtMost(rows - row, MOST_REPEATS), 1, pitch / BLOCK_LANES<T>);
        }
    } else {
        for (uint32_t row = 0; row < rows; ++row) {
            Duplicate(dst[row * pitch], value, lanes);
        }
    }
}

constexpr uint32_t PATTERN_LANES = 512;

// Takes every `step`-th lane of each row, from any lane on, although an operand must start on a block.
template <typename T>
class Picker {
public:
    __aicore__ inline void Init(TPipe& pipe) { pipe.InitBuffer(buffer, 2 * PATTERN_LANES * sizeof(float) + 32 * PATTERN_LANES / 8); }

    static constexpr bool CAN_GATHER = sizeof(T) == 2 || sizeof(T) == 4;

    // Whether a block of picks lies within one pattern.
    __aicore__ static inline bool HasPattern(int64_t step) { return step > 0 && step < PATTERN_LANES / WORDS / BLOCK_LANES<T>; }

    // Rows lie `pitch` lanes apart in `src`, and `picks` in `dst`.
    __aicore__ inline void Pick(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t lane, uint32_t step,
                                uint32_t rows, uint32_t picks, uint32_t pitch)
    {
#if __NPU_ARCH__ == 2002  // Its GatherMask has no count for each row.
        ByOffsets(dst, src, lane, step, rows, picks, pitch);
#else
        if constexpr (CAN_GATHER) {
            if (!HasPattern(step)) {
                ByOffsets(dst, src, lane, step, rows, picks, pitch);
                return;
            }
        }
        const uint32_t most = (PATTERN_LANES / WORDS / BLOCK_LANES<T> - 1) / step * BLOCK_LANES<T>;
        if (picks <= most) {
            Compact(dst, src, lane, step, rows, picks, pitch);
            return;
        }
        const uint32_t whole = picks / most * most;
        for (uint32_t row = 0; row < rows; ++row) {
            Compact(dst[row * picks], src[row * pitch], lane, step, picks / most, most, most * step);
            if (whole < picks) {
                Compact(dst[row * picks + whole], src[row * pitch + whole * step], lane, step, 1, picks - whole, 0);
            }
        }
#endif
    }

private:
    using Word = typename hfusion::Word<(sizeof(T) < 4 ? sizeof(T) : 4)>::Type;  // What GatherMask moves.
    static constexpr uint32_t WORDS = sizeof(T) / sizeof(Word);

    __aicore__ inline void ByOffsets(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t lane, uint32_t step,
                                     uint32_t rows, uint32_t picks, uint32_t pitch)
    {
        if (picks == 1) {
            step = pitch, picks = rows, rows = 1;
        }
        if (step != offsetsStep) {
            PipeBarrier<PIPE_V>();
            OffsetsIn(buffer.Get<int32_t>(), step * sizeof(T), PATTERN_LANES);
            offsetsStep = step;
        }
        for (uint32_t row = 0; row < rows; ++row) {
            for (uint32_t done = 0; done < picks; done += PATTERN_LANES) {
                const uint32_t base = (row * pitch + done * step + lane) * sizeof(T);
                Gather(dst[row * picks + done], src, buffer.Get<uint32_t>(), base, AtMost(picks - done, PATTERN_LANES));
            }
        }
    }

    __aicore__ inline void Compact(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint32_t lane, uint32_t step,
                                   uint16_t rows, uint32_t picks, uint32_t pitch)
    {
        uint64_t kept = 0;
        GatherMask(dst.template ReinterpretCast<Word>(), src.template ReinterpretCast<Word>(), Pattern(lane, step), true,
                   (lane + (picks - 1) * step + 1) * WORDS, {1, rows, static_cast<uint16_t>(pitch / BLOCK_LANES<T>), 0}, kept);
    }

    // A bit for each word, which is set for element `lane` and every `step`-th after it. `step` never changes.
    __aicore__ inline LocalTensor<Word> Pattern(uint32_t lane, uint32_t step)
    {
        const LocalTensor<float> distances = buffer.Get<float>();
        const LocalTensor<float> nearest = distances[PATTERN_LANES];
        const LocalTensor<uint8_t> bits = distances[2 * PATTERN_LANES].ReinterpretCast<uint8_t>()[lane * PATTERN_LANES / 8];
        if ((made >> lane & 1) == 0) {
            made |= 1u << lane;
            offsetsStep = -1;
            const int32_t period = step * WORDS;
            const int32_t middle = (2 * lane + 1) * WORDS - 1;
            PipeBarrier<PIPE_V>();
            CountFrom(distances, -0.5f * middle, PATTERN_LANES);
            PipeBarrier<PIPE_V>();
            if (step > 1) {
                Muls(nearest, distances, 1.0f / period, PATTERN_LANES);
                PipeBarrier<PIPE_V>();
                Maxs(nearest, nearest, 0.0f, PATTERN_LANES);
                PipeBarrier<PIPE_V>();
                Cast(nearest, nearest, RoundMode::CAST_RINT, PATTERN_LANES);
                PipeBarrier<PIPE_V>();
                Axpy(distances, nearest, -1.0f * period, PATTERN_LANES);
                PipeBarrier<PIPE_V>();
                Abs(distances, distances, PATTERN_LANES);
                PipeBarrier<PIPE_V>();
            }
            Compares(bits, distances, (step > 1 ? 0.5f : -0.5f) * static_cast<int32_t>(WORDS), step > 1 ? CMPMODE::LT : CMPMODE::GT, PATTERN_LANES);
            PipeBarrier<PIPE_V>();
        }
        return bits.ReinterpretCast<Word>();
    }

    TBuf<TPosition::VECCALC> buffer;
    uint32_t made = 0;        // A bit for each pattern that has been made.
    int64_t offsetsStep = -1;  // Of the offsets that the buffer starts with.
};

// Holds the patch that was loaded last, and loads another when a tap lies outside it.
// It `picksLanes` unless the columns of every tap are adjacent and start on a block.
template <typename T, bool picksLanes>
class Halo {
public:
    __aicore__ inline void Init(TPipe& pipe, uint8_t buffers, uint32_t bytes, T padding)
    {
        pipe.InitBuffer(queue, buffers, bytes);
        room = (bytes - 256) / sizeof(T);  // A call may read up to the end of a repeat.
        fill = padding;
        if constexpr (picksLanes) {
            picker.Init(pipe);
        }
    }

    // The tap as a tile. With `mayAlias` that is part of the patch if the two lie alike, and otherwise it is `dst`.
    template <bool mayAlias>
    __aicore__ inline LocalTensor<T> Read(const LocalTensor<T>& dst, const GlobalTensor<T>& memory, int64_t offset, bool isOn,
                                          Line across, Line down, Line along, uint32_t rows, uint32_t columns, uint32_t pitch)
    {
        const uint32_t picks = rows == 1 ? columns : pitch;
        const bool isNear = Picker<T>::HasPattern(along.step);
        const bool isDense = Picker<T>::CAN_GATHER && along.step > 0 && 4 * along.reach >= along.step;
        // Where the patch of all taps does not fit, the taps of one plane, or of one row, may.
        for (uint32_t dropped = 0; dropped < 3 && (isNear || isDense); ++dropped) {
            const Patch patch = PatchOf<T>(offset, isOn, across, down, along, rows, columns, picks);
            if (patch.pitch <= room && patch.rows.count <= room && patch.planes.count <= room / (patch.rows.count * patch.pitch)) {
                Hold(memory, patch);
                const bool isAlike = along.step == 1 && patch.columns.shift % BLOCK_LANES<T> == 0 &&
                                     (rows == 1 || patch.rows.step * patch.pitch == pitch);
                return mayAlias && isAlike && dropped == 0 ? BlockOf(patch) : Take(dst, patch, rows, picks);
            }
            (dropped == 0 ? across : down) = (dropped == 0 ? across : down).From(0);
        }
        offset += across.first * across.stride;
        isOn = isOn && across.IsOn();
        if (isNear) {
            InPieces(dst, memory, offset, isOn, down, along, rows, columns, pitch);
            return dst;
        }
        for (uint32_t row = 0; row < rows; ++row) {  // Columns that lie far apart are each a row of a patch.
            const Line one = down.From(row);
            InPieces(dst[row * pitch], memory, offset + one.first * one.stride, isOn && one.IsOn(), along, Line{1}, columns, 1, 1);
        }
        return dst;
    }

    __aicore__ inline void Release()
    {
        if (isHolding) {
            queue.FreeTensor(lanes);
        }
        isHolding = false;
    }

private:
    __aicore__ inline void InPieces(const LocalTensor<T>& dst, const GlobalTensor<T>& memory, int64_t offset, bool isOn,
                                    const Line& down, const Line& along, uint32_t rows, uint32_t columns, uint32_t pitch)
    {
        constexpr uint32_t BLOCK = BLOCK_LANES<T>;
        const uint32_t fitting = room / RoundedUp((pitch - 1) * along.step + 1, BLOCK);
        const uint32_t height = fitting == 0 ? 1 : pitch == 1 ? fitting / BLOCK * BLOCK : fitting;
        const uint32_t width = fitting == 0 ? room / along.step / BLOCK * BLOCK : columns;
        for (uint32_t row = 0; row < rows; row += height) {
            for (uint32_t column = 0; column < columns; column += width) {
                const uint32_t tall = AtMost(rows - row, height);
                const uint32_t wide = AtMost(columns - column, width);
                const uint32_t picks = tall == 1 ? wide : pitch;
                Patch patch = PatchOf<T>(offset, isOn, Line{}, down.From(row), along.From(column), tall, wide, picks);
                Hold(memory, patch);
                Take(dst[row * pitch + column], patch, tall, picks);
            }
        }
    }

    // The block in which the tap's first lane lies.
    __aicore__ inline LocalTensor<T> BlockOf(const Patch& patch) const
    {
        const int64_t row = patch.planes.shift * patch.rows.count + patch.rows.shift;
        return lanes[row * patch.pitch + patch.columns.shift / BLOCK_LANES<T> * BLOCK_LANES<T>];
    }

    __aicore__ inline LocalTensor<T> Take(const LocalTensor<T>& dst, const Patch& patch, uint32_t rows, uint32_t picks)
    {
        constexpr uint32_t BLOCK = BLOCK_LANES<T>;
        const uint32_t lane = patch.columns.shift % BLOCK;
        const uint32_t pitch = patch.rows.step * patch.pitch;
        if constexpr (picksLanes) {
            if (lane != 0 || patch.columns.step != 1 || (rows > 1 && picks % BLOCK != 0)) {
                picker.Pick(dst, BlockOf(patch), lane, patch.columns.step, rows, picks, pitch);
                return dst;
            }
        }
        const uint32_t batch = pitch == 0 ? 1 : MOST_DMA_ROWS;
        for (uint32_t row = 0; row < rows; row += batch) {
            const DataCopyParams params(AtMost(rows - row, batch), PadTo(picks, BLOCK) / BLOCK, pitch == 0 ? 0 : (pitch - picks) / BLOCK, 0);
            DataCopy(dst[row * picks], BlockOf(patch)[row * pitch], params);
        }
        return dst;
    }

    __aicore__ inline void Hold(const GlobalTensor<T>& memory, const Patch& patch)
    {
        if (isHolding && patch.offset == held.offset && patch.pitch == held.pitch && IsSame(patch.planes, held.planes) &&
            IsSame(patch.rows, held.rows) && IsSame(patch.columns, held.columns)) {
            return;
        }
        Release();
        held = patch;
        isHolding = true;
        const Span down = patch.rows.on;
        const Span along = patch.columns.on;
        const Span across = down.first < down.end && along.first < along.end ? patch.planes.on : Span{0, 0};
        const uint32_t pitch = patch.pitch;
        const uint32_t height = patch.rows.count;
        lanes = queue.template AllocTensor<T>();
        for (uint32_t plane = across.first; plane < across.end; ++plane) {
            LoadInside(lanes[plane * height * pitch], memory, patch.offset + plane * patch.planes.stride, patch.rows.stride, down, along,
                       patch.columns.count, pitch, fill);
        }
        queue.EnQue(lanes);
        lanes = queue.template DeQue<T>();

        // The DMA has padded the blocks that it touched. The rest of the padding is whole blocks.
        const uint32_t left = along.first / BLOCK_LANES<T> * BLOCK_LANES<T>;
        const uint32_t right = PadTo(along.end, BLOCK_LANES<T>);
        const uint32_t end = PadTo(patch.columns.count, BLOCK_LANES<T>);
        uint32_t done = 0;
        for (uint32_t plane = across.first; plane < across.end; ++plane) {
            const uint32_t top = (plane * height + down.first) * pitch;
            Pad(done, 1, top - done);
            Pad(top, down.end - down.first, left);
            Pad(top + right, down.end - down.first, end - right);
            done = (plane * height + down.end) * pitch;
        }
        Pad(done, 1, patch.planes.count * height * pitch - done);
        PipeBarrier<PIPE_V>();
    }

    __aicore__ inline void Pad(uint32_t first, uint32_t rows, uint32_t count)
    {
        if (count > 0) {
            FillRows(lanes[first], fill, rows, count, held.pitch);
        }
    }

    TQue<TPosition::VECIN, 1> queue;
    Picker<T> picker;
    LocalTensor<T> lanes;
    Patch held;
    bool isHolding = false;
    int64_t room;
    T fill;
};

}  // namespace hfusion
