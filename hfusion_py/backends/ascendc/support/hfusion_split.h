// The host's arithmetic for cutting an iteration space into tiles.
#pragma once

#include "../op_kernel/hfusion_grid.h"

namespace hfusion {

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
};

inline int64_t Smaller(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t Larger(int64_t a, int64_t b) { return a < b ? b : a; }
inline int64_t FloorQuotient(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }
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

inline TileGrid SplitIntoTiles(const Space& space, const TileLimits& most, int64_t cores)
{
    int64_t rows = Larger(Smaller(space.rows, most.rows), 1);
    int64_t columns = Larger(Smaller(space.columns, most.columns), 1);
    if (most.keepsRowsWhole) {
        columns = Smaller(columns, RoomBeside(rows, most.rowAlignment, most.columnAlignment, most.elements));
    } else {
        rows = Smaller(rows, RoomBeside(columns, most.columnAlignment, most.rowAlignment, most.elements));
    }
    const int64_t rowTiles = CeilQuotient(space.rows, rows);
    const int64_t columnTiles = CeilQuotient(space.columns, columns);
    int64_t tiles = space.parallelLoops;
    int64_t steps = space.reducedLoops;
    (space.reducesRows ? steps : tiles) *= rowTiles;
    (space.reducesColumns ? steps : tiles) *= columnTiles;
    return {space.rows, space.columns, rows, columns, rowTiles, columnTiles, tiles, steps, Smaller(tiles, cores)};
}

}  // namespace hfusion
