// Scatters of single elements. A2 has no such instruction, so they become gathers.
//
// Each core owns some windows of the destination, and goes through the updates that may reach them, a
// chunk at a time. For a window it picks out those that do, sorts them by their place, and merges them
// with a marker for each place. What lies between two markers is one place's updates, in their order.
// Where updates are too few to pay for a window, or too many share a place, the scalar unit applies them.
#pragma once

#include "hfusion_extremes.h"
#include "hfusion_sort.h"

namespace hfusion {

enum class Combiner { NONE, ADD, MUL, MAX, MIN, UMAX, UMIN, AND, OR, XOR };

template <Combiner c, typename T>
__aicore__ inline T Combined(T old, T update)
{
    if constexpr (IS_BFLOAT<T>) {
        return ToBfloat16(Combined<c>(ToFloat(old), ToFloat(update)));
    } else if constexpr (HAS_NAN<T> && !IS_FLOAT<T>) {
        return static_cast<T>(Combined<c>(static_cast<float>(old), static_cast<float>(update)));
    } else if constexpr (IS_FLOAT<T> && (c == Combiner::ADD || c == Combiner::MUL)) {
        return c == Combiner::ADD ? old + update : old * update;
    } else if constexpr (IS_FLOAT<T>) {  // NaN wins, and +0 is above -0.
        const uint32_t a = GetScalarBitcodeValue<float, uint32_t>(old), b = GetScalarBitcodeValue<float, uint32_t>(update);
        if ((a << 1) > 0xFF000000 || (b << 1) > 0xFF000000) {
            return (a << 1) > 0xFF000000 ? old : update;
        }
        const bool isBelow = old == update ? a > b : old < update;
        return isBelow == (c == Combiner::MAX) ? update : old;
    } else {
        const uint64_t a = old, b = update;  // Their signs extend, which keeps the unsigned order.
        switch (c) {
            case Combiner::ADD: return static_cast<T>(a + b);
            case Combiner::MUL: return static_cast<T>(a * b);
            case Combiner::MAX: return old < update ? update : old;
            case Combiner::MIN: return old < update ? old : update;
            case Combiner::UMAX: return a < b ? update : old;
            case Combiner::UMIN: return a < b ? old : update;
            case Combiner::AND: return static_cast<T>(a & b);
            case Combiner::OR: return static_cast<T>(a | b);
            default: return static_cast<T>(a ^ b);
        }
    }
}

// The size of an axis, and its stride in each of the three arrays.
struct ScatterAxis {
    int64_t size, dest, index, update;
};

// `SplitForScatter` cuts the destination into windows, of `grid.tileRows` along the side axis by `grid.tileColumns`
// along the indexed one. Unless it is `inLanes`, the scalar unit does all the combining.
template <Combiner combiner, Outside outside, Counts counts, bool inLanes, uint32_t CHUNK, typename T, typename I>
class Scatterer {
public:
    __aicore__ inline Scatterer(const LocalTensor<uint8_t>& ub, const GlobalTensor<T>& dest, const GlobalTensor<I>& indices,
                                const GlobalTensor<T>& updates, const TileGrid& grid)
        : dest(dest), indices(indices), updates(updates), grid(grid)
    {
        Scratch scratch{ub};
        values = scratch.Take<T>(CHUNK + WINDOW + 1);
        result = scratch.Take<T>(WINDOW);
        keys = scratch.Take<float>(CHUNK);
        work = scratch.Take<float>(WORK);
        markers = scratch.Take<float>(2 * MARKERS);
        spare = scratch.Rest();
        numbers = scratch.Take<int32_t>(MostOf(CHUNK, MOST_HITS + MARKERS));
        mask = scratch.Take<uint8_t>(MostOf(CHUNK, MOST_HITS + MARKERS) / 8);
        other = scratch.Take<uint8_t>(CHUNK / 8);
    }

    // `axes` has the offsets, with the indexed extent as their size; the axis of the indices; the side axis, which
    // is the rows of a window if the indices count along them, and else its columns; and any others.
    // Gives an index that is refused, or else 0.
    template <uint32_t RANK>
    __aicore__ inline int64_t Run(const ScatterAxis (&axes)[RANK])
    {
        const int64_t end = FirstTile(grid, 1);
        for (int64_t tile = FirstTile(grid); tile < end;) {
            ScatterAxis at = axes[0];
            int64_t group = tile / grid.columnTiles;
            const int64_t side = group % grid.rowTiles * grid.tileRows;
            Advance(at, axes[2], side);
            group /= grid.rowTiles;
            for (uint32_t axis = RANK - 1; axis > 2; group /= axes[axis--].size) {
                Advance(at, axes[axis], group % axes[axis].size);
            }
            const int64_t window = tile % grid.columnTiles;
            const uint32_t windows = AtMost(AtMost(grid.columnTiles - window, end - tile), MOST_WINDOWS);
            const int64_t refused = Own(at, axes[1], axes[2], AtMost(axes[2].size - side, grid.tileRows), window, windows);
            if (refused != 0) {
                return refused;
            }
            tile += windows;
        }
        return 0;
    }

private:
    static constexpr bool ALONG = counts == Counts::ALONG;
    static constexpr uint32_t WINDOW = 2048, MARKERS = WINDOW + SORTED_RUN, MOST_HITS = 2560, MOST_WINDOWS = 1 << 16;
    static constexpr uint32_t ALIGNMENT = MostOf(BLOCK_LANES<T>, 8);
    // In words of `work`: the sorted hits come first, then their merge with the markers.
    static constexpr uint32_t MERGED = 2 * MOST_HITS, WORK = 16384;
    // Rough costs, which only choose between the ways.
    static constexpr int64_t HIT_CYCLES = 100, SHARED_HIT_CYCLES = 33, WINDOW_CYCLES = 1500, CALL_CYCLES = 22;

    __aicore__ static inline void Advance(ScatterAxis& at, const ScatterAxis& axis, int64_t steps)
    {
        at.dest += steps * axis.dest;
        at.index += steps * axis.index;
        at.update += steps * axis.update;
    }

    // A key is this for the number of its place, so that the places sort upwards. It is 0 for any other core's.
    __aicore__ static inline float KeyOf(uint32_t place) { return OfBits<float>(AS_FLOAT - place); }

    // Applies all the updates of some windows, which follow each other along the indexed axis.
    __aicore__ inline int64_t Own(const ScatterAxis& at, const ScatterAxis& along, const ScatterAxis& side, uint32_t width,
                                  int64_t window, uint32_t windows)
    {
        const int64_t first = window * grid.tileColumns;
        const uint32_t reach = AtMost(at.size - first, windows * grid.tileColumns);
        origin = at.dest + first * along.dest;
        stride = ALONG ? side.dest : along.dest;
        pitch = PadTo(ALONG ? MostOf(reach, 1) : width, ALIGNMENT);
        const uint32_t step = ALONG ? CHUNK / width / ALIGNMENT * ALIGNMENT : CHUNK / pitch;
        for (int64_t done = 0; done < along.size; done += step) {
            const uint32_t taken = AtMost(along.size - done, step);
            chunk = {ALONG ? width : taken, ALONG ? taken : width, ALONG ? PadTo(taken, ALIGNMENT) : pitch};
            const int64_t refused = LoadChunk(at, along, ALONG ? side : along, done);
            if (refused != 0 || reach == 0) {
                return refused;
            }
            MakeKeys(first, reach);
            const uint32_t lanes = chunk.rows * chunk.pitch;
            const uint32_t places = (ALONG ? width : reach) * pitch;
            const int64_t cycles = windows * (WINDOW_CYCLES + lanes / 10) + places;
            const bool isDense = inLanes && (windows == 1 || Hits(0, lanes, 0, places) * HIT_CYCLES > cycles);
            if (!isDense) {
                Apply({0, places, 0, 0, 0});
            }
            for (uint32_t start = 0; isDense && start < reach; start += grid.tileColumns) {
                const uint32_t length = AtMost(reach - start, grid.tileColumns);
                const uint32_t own = PadTo(length, ALIGNMENT);
                Apply(ALONG ? Window{start, width * own, width, length, own}
                            : Window{start * pitch, length * pitch, length, width, pitch});
            }
        }
        return 0;
    }

    // Leaves the confined indices in `keys`.
    __aicore__ inline int64_t LoadChunk(const ScatterAxis& at, const ScatterAxis& along, const ScatterAxis& down, int64_t done)
    {
        const LocalTensor<I> raw = work.ReinterpretCast<I>();
        Synchronize<HardEvent::V_MTE2>();
        LoadRows(raw, indices, at.index + done * along.index, down.index, chunk.rows, chunk.columns, chunk.pitch);
        Synchronize<HardEvent::MTE2_V>();
        LoadRows(values, updates, at.update + done * along.update, down.update, chunk.rows, chunk.columns, chunk.pitch);
        return BoundIndices<outside>(keys.ReinterpretCast<int32_t>(), raw, at.size, spare, chunk.rows, chunk.columns,
                                     chunk.pitch);
    }

    __aicore__ inline void MakeKeys(int32_t first, int32_t reach)
    {
        const LocalTensor<int32_t> places = keys.ReinterpretCast<int32_t>();
        const LocalTensor<int32_t> starts = work.ReinterpretCast<int32_t>();
        const uint32_t lanes = chunk.rows * chunk.pitch;
        Adds(places, places, -first, lanes);
        Confine(places, places, reach, lanes);
        Compares(mask, places, reach, CMPMODE::EQ, PadTo(lanes, 64));
        Wait();
        Not(mask.ReinterpretCast<uint16_t>(), mask.ReinterpretCast<uint16_t>(), PadTo(lanes, 64) / 16);
        Muls(places, places, ALONG ? -1 : -static_cast<int32_t>(pitch), lanes);
        OffsetsIn(starts, ALONG ? pitch : 1, ALONG ? chunk.rows : pitch);
        if constexpr (ALONG) {
            ToBlocks(starts[CHUNK / 8], starts, chunk.rows);
            Wait();
        }
        Combine<Op::SUB>(places, Whole(places, chunk.pitch), ALONG ? PerRow(starts[CHUNK / 8]) : PerColumn(starts), chunk.rows,
                         chunk.pitch);
        Wait();
        Adds(places, places, AS_FLOAT, lanes);
        Wait();
        Select(keys, mask, keys, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, lanes);
        Wait();
        FillPadding(keys, 0.0f, chunk.rows, chunk.columns, chunk.pitch);
        CountFrom(numbers, AS_FLOAT, MostOf(lanes, MOST_HITS + MARKERS));
        Synchronize<HardEvent::MTE2_V>();
    }

    // The keys of the lanes from `first` on whose places are in the range. It leaves their mask.
    __aicore__ inline uint32_t Hits(uint32_t first, uint32_t lanes, uint32_t start, uint32_t places)
    {
        Wait();
        Compares(mask, keys[first], KeyOf(start), CMPMODE::LE, PadTo(lanes, 64));
        Compares(other, keys[first], KeyOf(start + places), CMPMODE::GT, PadTo(lanes, 64));
        CombineInto<Op::AND>(mask.ReinterpretCast<uint16_t>(), other.ReinterpretCast<uint16_t>(), PadTo(lanes, 64) / 16);
        return KeepMasked(work[MERGED + MOST_HITS], keys[first], mask, lanes);
    }

    // A range of places. With no rows it is too large for UB.
    struct Window {
        uint32_t start, places, rows, columns, pitch;
    };

    __aicore__ inline int64_t AddressOf(uint32_t place) const { return origin + place / pitch * stride + place % pitch; }

    __aicore__ inline void Apply(const Window& w)
    {
        const uint32_t lanes = chunk.rows * chunk.pitch;
        if constexpr (inLanes && !ALONG && (sizeof(T) == 2 || sizeof(T) == 4)) {
            if (w.rows > 0 && w.rows * chunk.rows * (3 * CALL_CYCLES + pitch / 12) < WINDOW_CYCLES + 3 * w.places) {
                CompareRows(w);
                return;
            }
        }
        const uint32_t all = Hits(0, lanes, w.start, w.places);
        const uint32_t slice = all > MOST_HITS ? MOST_HITS : lanes;
        for (uint32_t first = 0; all > 0 && first < lanes; first += slice) {
            const uint32_t hits = slice == lanes ? all : Hits(first, AtMost(lanes - first, slice), w.start, w.places);
            const bool isDense = w.rows > 0 && hits * HIT_CYCLES > WINDOW_CYCLES + w.places;
            if (isDense) {
                LoadWindow(w);
            }
            if (hits > 0) {
                SortHits(first, AtMost(lanes - first, slice), hits, w.start);
                if (!(isDense && Merge(w, hits))) {
                    ApplyEach(w.start, hits);
                }
            }
        }
    }

    // Records of a key that counts from `start`, and a lane's number.
    __aicore__ inline void SortHits(uint32_t first, uint32_t lanes, uint32_t hits, int32_t start)
    {
        const LocalTensor<int32_t> own = work[MERGED + MOST_HITS].ReinterpretCast<int32_t>();
        const LocalTensor<int32_t> payload = work[MERGED].ReinterpretCast<int32_t>();
        const uint32_t padded = PadTo(hits, SORTED_RUN);
        Wait();
        Adds(own, own, start, hits);
        KeepMasked(payload, numbers[first], mask, lanes);
        FillPadding(own, 0, 1, hits, padded);
        const LocalTensor<float> sorted = SortRecords(work, work[MERGED], AsFloats(own), payload, 1, padded, padded);
        if (sorted.GetPhyAddr() != work.GetPhyAddr()) {
            CopyLanes(work, sorted, 2 * padded);
        }
    }

    __aicore__ inline void LoadWindow(const Window& w)
    {
        Synchronize<HardEvent::V_MTE2>();
        Synchronize<HardEvent::MTE3_MTE2>();
        LoadRows(values[CHUNK], dest, AddressOf(w.start), stride, w.rows, w.columns, w.pitch);
    }

    __aicore__ inline void StoreWindow(const Window& w)
    {
        Synchronize<HardEvent::V_MTE3>();
        StoreRows(result, dest, AddressOf(w.start), stride, w.rows, w.columns, w.pitch);
    }

    // For short axes: each row of updates is compared with each row of the window.
    __aicore__ inline void CompareRows(const Window& w)
    {
        using Bits = typename Word<sizeof(T)>::Type;
        const LocalTensor<int32_t> places = work.ReinterpretCast<int32_t>();
        LoadWindow(w);
        Wait();
        Muls(places, numbers, -1, w.places);
        Wait();
        Adds(places, places, static_cast<int32_t>(2 * AS_FLOAT - w.start), w.places);
        Synchronize<HardEvent::MTE2_V>();
        CopyLanes(result, values[CHUNK], w.places);
        for (uint32_t from = 0; from < chunk.rows * pitch; from += pitch) {
            for (uint32_t to = 0; to < w.places; to += pitch) {
                LocalTensor<T> updated = values[from];
                Wait();
                Compare(mask, keys[from], work[to], CMPMODE::EQ, PadTo(pitch, 64));
                if constexpr (combiner != Combiner::NONE) {
                    updated = work[MERGED].ReinterpretCast<T>();
                    CombineLanes(updated, result[to], values[from], pitch);
                }
                Wait();
                SelectBits(result[to].template ReinterpretCast<Bits>(), updated.template ReinterpretCast<Bits>());
            }
        }
        StoreWindow(w);
    }

    __aicore__ inline void SelectBits(const LocalTensor<uint16_t>& dst, const LocalTensor<uint16_t>& chosen) const
    {
        const LocalTensor<half> own = dst.ReinterpretCast<half>();
        Select(own, mask, chosen.ReinterpretCast<half>(), own, SELMODE::VSEL_TENSOR_TENSOR_MODE, pitch);
    }

    __aicore__ inline void SelectBits(const LocalTensor<uint32_t>& dst, const LocalTensor<uint32_t>& chosen) const
    {
        Select(AsFloats(dst), mask, AsFloats(chosen), AsFloats(dst), SELMODE::VSEL_TENSOR_TENSOR_MODE, pitch);
    }

    __aicore__ inline void CombineLanes(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
                                        int32_t lanes) const
    {
        constexpr Op op = combiner == Combiner::ADD   ? Op::ADD
                          : combiner == Combiner::MUL ? Op::MUL
                          : combiner == Combiner::MAX ? Op::MAX
                          : combiner == Combiner::MIN ? Op::MIN
                          : combiner == Combiner::AND ? Op::AND
                                                      : Op::OR;
        if constexpr (IS_BFLOAT<T>) {
            const LocalTensor<float> left = work[MERGED + WINDOW], right = work[MOST_HITS];
            Cast(left, a, RoundMode::CAST_NONE, lanes);
            Cast(right, b, RoundMode::CAST_NONE, lanes);
            CombineInto<op>(left, right, lanes);
            Wait();
            Cast(dst, left, RoundMode::CAST_RINT, lanes);
        } else {
            Binary<op>(dst, a, b, lanes);
        }
    }

    // The element that changes nothing.
    __aicore__ static inline uint32_t NeutralBits()
    {
        constexpr uint32_t SIGN = 1u << (8 * sizeof(T) - 1);
        constexpr uint32_t ONE = !HAS_NAN<T> ? 1 : sizeof(T) == 4 ? 0x3F800000 : IS_BFLOAT<T> ? 0x3F80 : 0x3C00;
        constexpr uint32_t MOST = !HAS_NAN<T> ? SIGN - 1 : sizeof(T) == 4 ? 0x7F800000 : IS_BFLOAT<T> ? 0x7F80 : 0x7C00;
        return combiner == Combiner::ADD   ? SIGN * HAS_NAN<T>
               : combiner == Combiner::MUL ? ONE
               : combiner == Combiner::MAX ? SIGN | MOST * HAS_NAN<T>
               : combiner == Combiner::MIN ? MOST
               : combiner == Combiner::AND ? ~0u
                                           : 0;
    }

    // Marker i follows the updates of place i - 1, and its payload is the lane of element i of the window.
    __aicore__ inline void MakeMarkers()
    {
        const LocalTensor<int32_t> scores = work[MERGED].ReinterpretCast<int32_t>(), payload = scores[MARKERS];
        Wait();
        Muls(scores, numbers, -1, MARKERS);
        Adds(payload, numbers, static_cast<int32_t>(CHUNK), MARKERS);
        Wait();
        Adds(scores, scores, 2 * AS_FLOAT + 1, MARKERS);
        Wait();
        Sort32(markers, AsFloats(scores), payload.ReinterpretCast<uint32_t>(), MARKERS / SORTED_RUN);
        hasMarkers = true;
    }

    // The ranks in the merge of the markers from number `first` on.
    __aicore__ inline void FindMarkers(const LocalTensor<int32_t>& ranks, const LocalTensor<int32_t>& payload, uint32_t first,
                                       uint32_t count)
    {
        Wait();
        Compares(mask, AsFloats(payload), OfBits<float>(AS_FLOAT + CHUNK + first), CMPMODE::GE, PadTo(count, 64));
        KeepMasked(ranks, numbers, mask, count);
        Wait();
    }

    // From numbers to offsets in bytes.
    __aicore__ static inline void ToOffsets(const LocalTensor<int32_t>& dst, const LocalTensor<int32_t>& src, int32_t plus,
                                            int32_t bytes, uint32_t count)
    {
        Wait();
        Adds(dst, src, plus - AS_FLOAT, count);
        Wait();
        Muls(dst, dst, bytes, count);
        Wait();
    }

    // Gives false, and changes nothing, if the scalar unit would be quicker.
    __aicore__ inline bool Merge(const Window& w, uint32_t hits)
    {
        const uint32_t count = hits + w.places + 1;
        const LocalTensor<int32_t> payload = work[MERGED].ReinterpretCast<int32_t>();
        const LocalTensor<int32_t> ends = payload[MOST_HITS + MARKERS], starts = ends[MARKERS], taken = starts[MARKERS];
        if (!hasMarkers) {
            MakeMarkers();
        }
        const uint16_t lengths[4] = {static_cast<uint16_t>(hits), static_cast<uint16_t>(w.places + 1), 0, 0};
        Wait();
        MrgSort(AsFloats(payload), MrgSortSrcList<float>(work, markers, markers, markers), MrgSort4Info(lengths, false, 3, 1));
        Wait();
        KeepEvery<2>(payload, payload, 1, count);
        FindMarkers(ends, payload, 1, count);
        Synchronize<HardEvent::MTE2_V>();
        if constexpr (combiner == Combiner::NONE) {  // Before each marker is the last update, or else the old element.
            ToOffsets(ends, ends, -1, 4, w.places);
            Gather(starts, payload, ends.ReinterpretCast<uint32_t>(), 0, w.places);
            ToOffsets(starts, starts, 0, sizeof(T), w.places);
            GatherAt(result, values, starts, 0, w.places, {work.ReinterpretCast<uint8_t>()});
        } else if constexpr (inLanes) {  // Round r takes each place's r-th update, or else a neutral marker.
            using Bits = typename Word<sizeof(T)>::Type;
            const LocalTensor<T> merged = work.ReinterpretCast<T>(), next = payload.ReinterpretCast<T>();
            FindMarkers(starts, payload, 0, count);
            Sub(taken, ends, starts, w.places);
            Wait();
            Adds(taken, taken, AS_FLOAT - 1, w.places);
            Wait();
            ReduceRows<Op::MAX>(AsFloats(taken), AsFloats(taken), Whole(AsFloats(taken), 64), 1, w.places, 64);
            const int64_t rounds = ReadScalar(taken) - AS_FLOAT;
            if (rounds * (4 * CALL_CYCLES + w.places / 4) > hits * SHARED_HIT_CYCLES) {
                return false;
            }
            CopyLanes(result, values[CHUNK], w.places);
            Mins(payload, payload, static_cast<int32_t>(AS_FLOAT + CHUNK), count);
            Wait();
            Duplicate(values[CHUNK].template ReinterpretCast<Bits>(), static_cast<Bits>(NeutralBits()), 1);
            ToOffsets(payload, payload, 0, sizeof(T), count);
            Gather(merged, values, payload.ReinterpretCast<uint32_t>(), 0, count);
            ToOffsets(starts, starts, 0, sizeof(T), w.places);
            ToOffsets(ends, ends, 0, sizeof(T), w.places);
            for (int64_t round = 0; round < rounds; ++round) {
                Adds(starts, starts, static_cast<int32_t>(sizeof(T)), w.places);
                CombineInto<Op::MIN>(starts, ends, w.places);
                Wait();
                Gather(next, merged, starts.ReinterpretCast<uint32_t>(), 0, w.places);
                Wait();
                CombineLanes(result, result, next, w.places);
            }
        }
        StoreWindow(w);
        return true;
    }

    // Each place that the sorted hits have is loaded, combined with its updates and stored, a batch at a time.
    __aicore__ inline void ApplyEach(uint32_t start, uint32_t hits)
    {
        constexpr uint32_t BATCH = 64;
        const LocalTensor<int32_t> records = work.ReinterpretCast<int32_t>();
        const LocalTensor<T> blocks = work[MERGED].ReinterpretCast<T>();
        int64_t addresses[BATCH];
        uint16_t ends[BATCH];
        Synchronize<HardEvent::V_S>();
        Synchronize<HardEvent::MTE3_S>();
        for (uint32_t hit = 0, next = 0; hit < hits;) {
            uint32_t count = 0;
            for (int32_t last = 0; next < hits; ends[count - 1] = ++next) {
                const int32_t key = records.GetValue(2 * next);
                if (key != last && count == BATCH) {
                    break;
                } else if (key != last) {
                    addresses[count] = AddressOf(start + AS_FLOAT - key);
                    if constexpr (combiner != Combiner::NONE) {
                        DataCopyPad(blocks[count * BLOCK_LANES<T>], dest[addresses[count]], OneRow<T>(1), NoPadding<T>());
                    }
                    ++count;
                }
                last = key;
            }
            Synchronize<HardEvent::MTE2_S>();
            for (uint32_t place = 0; place < count; hit = ends[place++]) {
                T total = combiner == Combiner::NONE ? UpdateAt(records, ends[place] - 1) : blocks.GetValue(place * BLOCK_LANES<T>);
                if constexpr (combiner != Combiner::NONE) {
                    for (; hit < ends[place]; ++hit) {
                        total = Combined<combiner>(total, UpdateAt(records, hit));
                    }
                }
                blocks.SetValue(place * BLOCK_LANES<T>, total);
            }
            Synchronize<HardEvent::S_MTE3>();
            for (uint32_t place = 0; place < count; ++place) {
                DataCopyPad(dest[addresses[place]], blocks[place * BLOCK_LANES<T>], OneRow<T>(1));
            }
            Synchronize<HardEvent::MTE3_S>();
        }
        Synchronize<HardEvent::S_V>();
        Synchronize<HardEvent::S_MTE2>();
    }

    __aicore__ inline T UpdateAt(const LocalTensor<int32_t>& records, uint32_t hit) const
    {
        return values.GetValue(records.GetValue(2 * hit + 1) - AS_FLOAT);
    }

    GlobalTensor<T> dest;
    GlobalTensor<I> indices;
    GlobalTensor<T> updates;
    const TileGrid& grid;
    LocalTensor<T> values, result;  // A chunk's updates, and after them a window as it was; and as it will be.
    LocalTensor<float> keys, work, markers;
    LocalTensor<int32_t> numbers;      // AS_FLOAT, and so on upwards.
    LocalTensor<uint8_t> spare, mask, other;  // `spare` is `numbers` and the masks, while a chunk is loaded.
    struct {
        uint32_t rows, columns, pitch;
    } chunk;
    int64_t origin, stride;  // Place r * pitch + c is element origin + r * stride + c.
    uint32_t pitch;
    bool hasMarkers = false;
};

}  // namespace hfusion
