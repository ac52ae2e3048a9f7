// The host's arithmetic for cutting an iteration space into tiles.
#pragma once

#include "../op_kernel/hfusion_grid.h"

namespace hfusion {

constexpr int64_t LINE_BLOCKS = 16;  // Cores that touch one line of global memory wait for each other.

struct Space {
    int64_t rows, columns;
    int64_t parallelLoops, reducedLoops;  // Products of the sizes of the other axes.
    bool reducesRows, reducesColumns;
};

// What a kernel's buffers hold. Extents are padded to the alignments.
struct TileLimits {
    int64_t elements, rows, columns;
    int64_t rowAlignment, columnAlignment;
    bool keepsRowsWhole;
    int64_t leastElements;  // Fewer are not worth starting a core for.
};

inline int64_t Smaller(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t Larger(int64_t a, int64_t b) { return a < b ? b : a; }
inline int64_t CeilQuotient(int64_t a, int64_t b) { return a / b + (a % b != 0 && (a < 0) == (b < 0)); }

// Whether a slice lies within a dimension.
inline bool IsInside(int64_t offset, int64_t size, int64_t stride, int64_t extent)
{
    if (size <= 0 || offset < 0 || offset >= extent) {
        return size == 0;
    }
    return size == 1 || (stride <= (extent - 1 - offset) / (size - 1) && stride >= -(offset / (size - 1)));
}

// Reserves room at the end of the workspace, and gives its offset.
inline int64_t Reserve(int64_t& workspaceBytes, int64_t bytes)
{
    const int64_t offset = workspaceBytes;
    workspaceBytes += CeilQuotient(bytes, 512) * 512;
    return offset;
}

// The most lanes along one axis that fit beside `other` lanes along the other.
inline int64_t RoomBeside(int64_t other, int64_t otherAlignment, int64_t alignment, int64_t elements)
{
    return elements / (CeilQuotient(other, otherAlignment) * otherAlignment) / alignment * alignment;
}

inline TileGrid GridOf(const Space& space, int64_t rows, int64_t columns)
{
    TileGrid grid{space.rows, space.columns, rows, columns};
    grid.elements = space.rows * space.columns * space.parallelLoops * space.reducedLoops;
    grid.rowTiles = CeilQuotient(space.rows, rows);
    grid.columnTiles = CeilQuotient(space.columns, columns);
    grid.parts = grid.phases = 1;
    grid.tiles = space.parallelLoops;
    grid.steps = space.reducedLoops;
    (space.reducesRows ? grid.steps : grid.tiles) *= grid.rowTiles;
    (space.reducesColumns ? grid.steps : grid.tiles) *= grid.columnTiles;
    return grid;
}

// The extent, no longer than it was, that cuts an axis evenly into at most so many pieces.
inline int64_t Shortened(int64_t extent, int64_t size, int64_t pieces, int64_t unit)
{
    return Smaller(extent, CeilQuotient(CeilQuotient(size, Larger(pieces, 1)), unit) * unit);
}

// Cuts the parallel axes, or the reduced ones, finer: into up to `wanted` tiles or steps in all.
inline void Refine(TileGrid& grid, const Space& space, const TileLimits& most, bool reduced, int64_t wanted)
{
    const int64_t& count = reduced ? grid.steps : grid.tiles;
    if (space.reducesRows == reduced) {
        const int64_t pieces = wanted / (count / grid.rowTiles);
        grid = GridOf(space, Shortened(grid.tileRows, space.rows, pieces, most.rowAlignment), grid.tileColumns);
    }
    if (space.reducesColumns == reduced) {
        const int64_t pieces = wanted / (count / grid.columnTiles);
        const int64_t line = LINE_BLOCKS * most.columnAlignment;
        grid = GridOf(space, grid.tileRows, Shortened(grid.tileColumns, space.columns, pieces, line));
    }
}

// Takes the largest tiles that fit, and shrinks them until every core has as many as the others.
inline TileGrid SplitIntoTiles(const Space& space, const TileLimits& most, int64_t cores)
{
    int64_t rows = Larger(Smaller(space.rows, most.rows), 1);
    int64_t columns = Larger(Smaller(space.columns, most.columns), 1);
    if (most.keepsRowsWhole) {
        columns = Smaller(columns, RoomBeside(rows, most.rowAlignment, most.columnAlignment, most.elements));
    } else {
        rows = Smaller(rows, RoomBeside(columns, most.columnAlignment, most.rowAlignment, most.elements));
    }
    TileGrid grid = GridOf(space, rows, columns);
    if (grid.elements > 0) {
        const int64_t rounds = CeilQuotient(grid.tiles, cores);
        Refine(grid, space, most, false, Smaller(rounds * cores, grid.elements / most.leastElements));
    }
    grid.cores = Smaller(grid.tiles, cores);
    return grid;
}

// For a kernel that sums columns. As above, the order does not depend on the device's cores.
inline TileGrid SplitWithSums(const Space& space, const TileLimits& most, int64_t cores, int64_t recordBytes,
                              int64_t& workspaceBytes)
{
    TileGrid grid = SplitIntoTiles(space, most, cores);
    grid.phases = grid.cores > 0 ? 2 : 1;
    grid.recordsOffset = Reserve(workspaceBytes, grid.cores * recordBytes);
    return grid;
}

// For a DMA of whole blocks. Cores can work side by side only if every piece that they store fills
// a block, so tiles shrink until the last one does too. Failing that, one core takes them all.
inline void KeepStoresWhole(TileGrid& grid, const Space& space, const TileLimits& most, int64_t leastRows,
                            int64_t leastColumns)
{
    const auto fit = [](int64_t& extent, int64_t size, int64_t unit, int64_t least) {
        for (int64_t shorter = extent; shorter >= Larger(least, 1); shorter -= unit) {
            if ((size - 1) % shorter + 1 >= least) {
                extent = shorter;
                return true;
            }
        }
        return least == 0;
    };
    int64_t rows = grid.tileRows, columns = grid.tileColumns, cores = Smaller(grid.cores, 1);
    if (grid.elements > 0 && fit(rows, space.rows, most.rowAlignment, leastRows) &&
        fit(columns, space.columns, most.columnAlignment, leastColumns)) {
        cores = grid.cores;
        grid = GridOf(space, rows, columns);
    }
    grid.cores = cores;
}

// What a kernel that can share its sweeps among the cores needs for that.
struct PartLimits {
    int64_t most;         // Of all the tiles together.
    int64_t leastSaving;  // For each core, in tiles of the least elements.
    int64_t phases, recordBytes;
};

// Neither the parts nor their steps depend on the number of cores, so the order of a sum does not.
inline TileGrid SplitIntoParts(const Space& space, const TileLimits& most, const PartLimits& limits, int64_t cores,
                               int64_t& workspaceBytes)
{
    TileGrid grid = SplitIntoTiles(space, most, limits.most);
    const int64_t work = grid.elements / Larger(grid.tiles, 1) / most.leastElements;
    const int64_t parts = Smaller(limits.most / Larger(grid.tiles, 1), work);
    if (parts < 2 || (limits.phases > 1 && work - work / parts < limits.leastSaving)) {
        return SplitIntoTiles(space, most, cores);
    }
    Refine(grid, space, most, true, CeilQuotient(grid.steps, parts) * parts);
    grid.parts = Smaller(parts, grid.steps);
    grid.phases = grid.parts > 1 ? limits.phases : 1;
    grid.recordsOffset = Reserve(workspaceBytes, grid.tiles * grid.parts * limits.recordBytes);
    grid.cores = Smaller(grid.tiles * grid.parts, cores);
    return grid;
}

}  // namespace hfusion
