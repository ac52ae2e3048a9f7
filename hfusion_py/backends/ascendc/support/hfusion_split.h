// The host's arithmetic for cutting an iteration space into tiles.
#pragma once

#include "../op_kernel/hfusion_grid.h"

namespace hfusion {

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

// Cutting a call into tiles. The rest is translated from hfusion-py's tiling.py.

constexpr int64_t LINE_BLOCKS = 16;  // Cores that touch one line of global memory wait for each other.

constexpr int64_t FEW_CORES = 16;  // It takes about this many to keep global memory busy.

constexpr int64_t LAUNCH_STARTS = 8;  // A launch takes as long as starting this many cores in it.

constexpr int64_t SHARES = 64;  // Columns that are swept down are cut for so many cores, whatever the device has.

constexpr int64_t WINDOW = 2048;  // The most elements of its destination that a scatter holds at a time.

// How an array lies in a box, and the room that its runs have in UB.
struct BoxAccess {
    int64_t strides[MOST_AXES];
    int64_t blockLanes;
    int64_t mostLanes;
    bool readsGaps;
};

// The two tiled axes, and the products of the sizes of the others.
struct Space {
    int64_t rows;
    int64_t columns;
    int64_t parallelLoops;
    int64_t reducedLoops;
    bool reducesRows;
    bool reducesColumns;
};

// What a kernel's buffers hold. Extents are padded to the alignments.
struct TileLimits {
    int64_t elements;
    int64_t rows;
    int64_t columns;
    int64_t rowAlignment;
    int64_t columnAlignment;
    bool keepsRowsWhole;
    int64_t leastElements;  // Fewer are not worth starting a core for.
    int64_t coreElements;  // So many take a core about as long as its start delays a launch.
};

// For a kernel that can share its sweeps among the cores.
struct PartLimits {
    int64_t most;  // Of all the tiles together.
    int64_t leastSaving;  // For each core, in tiles of the least elements.
    int64_t phases;
    bool endsInJoin;  // Whether the last phase has work for only the first part of each tile.
};

// The most lanes along one axis that fit beside `other` lanes along the other.
inline int64_t RoomBeside(int64_t other, int64_t otherAlignment, int64_t alignment, int64_t elements)
{
    return elements / (CeilQuotient(other, otherAlignment) * otherAlignment) / alignment * alignment;
}

// Narrows a tile until a table that grows with it fits UB, unless little of it is picked.
inline int64_t TableColumns(int64_t columns, int64_t rows, int64_t alignment, int64_t room, int64_t extent, bool isShared)
{
    int64_t fitting = Larger(room / (CeilQuotient(extent + 1, 32) * 32) / alignment, 1) * alignment;
    int64_t picks = fitting;
    if (isShared) {
        picks *= rows;
    }
    if (2 * picks < extent) {
        return columns;
    }
    return Smaller(columns, fitting);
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
    if (space.reducesRows) {
        grid.steps *= grid.rowTiles;
    } else {
        grid.tiles *= grid.rowTiles;
    }
    if (space.reducesColumns) {
        grid.steps *= grid.columnTiles;
    } else {
        grid.tiles *= grid.columnTiles;
    }
    return grid;
}

// The extent, no longer than it was, that cuts an axis evenly into at most so many pieces.
inline int64_t Shortened(int64_t extent, int64_t size, int64_t pieces, int64_t unit)
{
    return Smaller(extent, CeilQuotient(CeilQuotient(size, Larger(pieces, 1)), unit) * unit);
}

inline int64_t CountOf(const TileGrid& grid, bool reduced)
{
    if (reduced) {
        return grid.steps;
    }
    return grid.tiles;
}

// Cuts the parallel axes, or the reduced ones, finer: into up to `wanted` tiles or steps.
inline TileGrid Refined(const TileGrid& coarse, const Space& space, const TileLimits& most, bool reduced, int64_t wanted)
{
    int64_t rows = coarse.tileRows;
    if (space.reducesRows == reduced) {
        int64_t rowPieces = wanted / (CountOf(coarse, reduced) / coarse.rowTiles);
        rows = Shortened(rows, space.rows, rowPieces, most.rowAlignment);
    }
    TileGrid grid = GridOf(space, rows, coarse.tileColumns);
    if (space.reducesColumns == reduced) {
        int64_t pieces = wanted / (CountOf(grid, reduced) / grid.columnTiles);
        int64_t line = LINE_BLOCKS * most.columnAlignment;
        return GridOf(space, rows, Shortened(grid.tileColumns, space.columns, pieces, line));
    }
    return grid;
}

// Starting n cores takes n units of time and the work w / n, so the best n is the root of w.
inline int64_t CoresFor(const TileGrid& grid, const TileLimits& most, int64_t bursts, int64_t cores)
{
    int64_t work = grid.elements / most.coreElements + grid.tiles * grid.steps + bursts / 32;
    int64_t count = Smaller(cores, FEW_CORES);
    while (count < cores && count * count < work) {
        count += 1;
    }
    return count;
}

// About `wanted` cores: the fewest that take the tiles in the same number of rounds.
inline int64_t BusyCores(int64_t tiles, int64_t wanted, int64_t cores)
{
    int64_t rounds = Smaller((tiles + wanted / 4) / wanted, tiles / Smaller(wanted, FEW_CORES));
    return CeilQuotient(tiles, Larger(Larger(rounds, CeilQuotient(tiles, cores)), 1));
}

// Takes the largest tiles that fit, and shrinks them until each core has as many as any.
inline TileGrid SplitIntoTiles(const Space& space, const TileLimits& most, int64_t cores)
{
    int64_t rows = Larger(Smaller(space.rows, most.rows), 1);
    int64_t columns = Larger(Smaller(space.columns, most.columns), 1);
    if (most.keepsRowsWhole) {
        int64_t widest = RoomBeside(rows, most.rowAlignment, most.columnAlignment, most.elements);
        columns = Smaller(columns, widest);
    } else {
        if (space.reducesRows && (not space.reducesColumns)) {
            int64_t pieces = SHARES / Larger(space.parallelLoops, 1);
            columns = Shortened(columns, Larger(space.columns, 1), pieces, LINE_BLOCKS * most.columnAlignment);
        }
        int64_t tallest = RoomBeside(columns, most.columnAlignment, most.rowAlignment, most.elements);
        rows = Smaller(rows, tallest);
    }
    TileGrid grid = GridOf(space, rows, columns);
    int64_t wanted = CoresFor(grid, most, grid.elements / Larger(grid.columns, 1), cores);
    if (grid.elements > 0) {
        int64_t even = CeilQuotient(grid.tiles, wanted) * wanted;
        grid = Refined(grid, space, most, false, Smaller(even, grid.elements / most.leastElements));
    }
    grid.cores = BusyCores(grid.tiles, wanted, cores);
    return grid;
}

// For a kernel that sums columns: a second phase adds the cores' sums.
inline TileGrid SplitWithSums(const Space& space, const TileLimits& most, int64_t cores)
{
    TileGrid grid = SplitIntoTiles(space, most, cores);
    grid.phases = 1 + Smaller(grid.cores, 1);
    return grid;
}

// About how long a call takes, in units of what starting a core costs.
inline int64_t TimeOf(const TileGrid& grid, const TileLimits& most, int64_t cores, int64_t phases)
{
    int64_t moving = grid.elements / most.leastElements / 4 / Smaller(cores, FEW_CORES);
    return phases * (LAUNCH_STARTS + cores) + Larger(grid.elements / most.coreElements / cores, moving);
}

// Into how many parts it pays to cut the steps of each tile.
inline int64_t PartsFor(const TileGrid& grid, const TileLimits& most, const PartLimits& limits, int64_t bursts)
{
    int64_t work = grid.elements / Larger(grid.tiles, 1) / most.leastElements;
    int64_t parts = Smaller(CoresFor(grid, most, bursts, limits.most) / Larger(grid.tiles, 1), work);
    if (parts < 2 || (limits.phases > 1 && work - work / parts < limits.leastSaving)) {
        return 1;
    }
    int64_t cores = grid.tiles * parts;
    if (2 * grid.tiles >= FEW_CORES && TimeOf(grid, most, cores, limits.phases) > TimeOf(grid, most, grid.tiles, 1)) {
        return 1;
    }
    return parts;
}

inline TileGrid WithParts(const TileGrid& tiled, const PartLimits& limits, int64_t parts, int64_t cores)
{
    TileGrid grid = tiled;
    grid.parts = Smaller(parts, grid.steps);
    grid.cores = Smaller(grid.tiles * grid.parts, cores);
    if (grid.parts > 1) {
        grid.phases = limits.phases;
        if (limits.endsInJoin && grid.cores == grid.tiles * grid.parts) {
            grid.idleLast = grid.parts - 1;
        }
    }
    return grid;
}

// The parts and their steps do not depend on `cores`, so the order of a sum does not.
inline TileGrid SplitIntoParts(const Space& space, const TileLimits& most, const PartLimits& limits, int64_t cores)
{
    TileGrid grid = SplitIntoTiles(space, most, limits.most);
    int64_t parts = PartsFor(grid, most, limits, grid.elements / Larger(grid.columns, 1));
    if (parts == 1) {
        return SplitIntoTiles(space, most, cores);
    }
    grid = Refined(grid, space, most, true, CeilQuotient(grid.steps, parts) * parts);
    return WithParts(grid, limits, parts, cores);
}

// The longest extent up to this one whose last tile has `least` lanes, or 0 if none has.
inline int64_t WithLongTail(int64_t extent, int64_t size, int64_t unit, int64_t least)
{
    while (extent >= Larger(least, 1)) {
        if ((size - 1) % extent + 1 >= least) {
            return extent;
        }
        extent -= unit;
    }
    return 0;
}

// For a DMA of whole blocks. Cores can work side by side only if each piece that they store
// fills a block, so tiles shrink until the last one does too. Failing that, one core takes all.
inline TileGrid WithWholeStores(const TileGrid& first, const Space& space, const TileLimits& most, int64_t leastRows, int64_t leastColumns)
{
    int64_t rows = WithLongTail(first.tileRows, space.rows, most.rowAlignment, leastRows);
    int64_t columns = WithLongTail(first.tileColumns, space.columns, most.columnAlignment, leastColumns);
    TileGrid grid = GridOf(space, first.tileRows, first.tileColumns);
    grid.cores = Smaller(first.cores, 1);
    if (first.elements > 0 && rows > 0 && (columns > 0)) {
        grid = GridOf(space, rows, columns);
        grid.cores = first.cores;
    }
    return grid;
}

// For `LongSorter`. A top-k cuts few rows into parts, but not so many that joining them takes
// longer than sorting one. Any other sort has a task for each piece, and a phase for each merge.
inline TileGrid SplitForSort(int64_t rows, int64_t columns, int64_t keep, int64_t piece, int64_t cores)
{
    TileGrid grid{rows, columns, 1, piece};
    grid.tiles = rows * Smaller(keep, 1);
    grid.steps = CeilQuotient(columns, piece);
    grid.parts = Larger(grid.steps, 1);
    grid.phases = 1;
    if (2 * keep <= piece) {
        int64_t parts = Larger(cores / Larger(rows, 1), 1);
        while (4 * parts < grid.steps && 8 * ((cores - 1) * rows * parts % cores) > rows * parts) {
            parts += 1;
        }
        while (parts > 1 && (parts > grid.steps || parts * parts * Larger(keep, 32) > 4 * columns)) {
            parts -= 1;
        }
        grid.parts = parts;
        grid.phases = Smaller(parts, 2);
    } else {
        int64_t run = piece;
        while (run < columns) {
            run *= 2;
            grid.phases += 1;
        }
    }
    grid.cores = Smaller(grid.tiles * grid.parts, cores);
    if (2 * keep <= piece && grid.phases > 1) {
        grid.idleLast = Larger(grid.cores - rows, 0);
    }
    return grid;
}

// For `Scatterer`: cuts the destination into windows, with rows in multiples of `lanes`.
// 
// One chunk should hold all `count` updates of a window, and each core should have a window.
inline TileGrid SplitForScatter(int64_t loops, int64_t side, int64_t extent, int64_t count, int64_t chunk, int64_t lanes, bool along, int64_t cores)
{
    cores = Smaller(CeilQuotient(loops * side * count, 64), cores);
    TileGrid grid{side, Larger(extent, 1), 1, WINDOW};
    grid.parts = grid.phases = 1;
    if (cores == 0) {
        return grid;
    }
    int64_t unit = 1;
    if (along) {
        unit = lanes;
        int64_t most = Smaller(WINDOW / CeilQuotient(grid.columns, lanes), chunk / CeilQuotient(count, lanes));
        grid.tileRows = Larger(Smaller(most / lanes, loops * side / cores), 1);
    } else {
        int64_t width = Smaller(Larger(WINDOW / grid.columns, 4 * lanes), chunk / count);
        grid.tileRows = Smaller(Larger(width / lanes, 1), CeilQuotient(side, lanes)) * lanes;
        grid.tileColumns = WINDOW / grid.tileRows;
    }
    grid.rowTiles = CeilQuotient(side, grid.tileRows);
    if (not along || grid.tileRows == 1) {
        int64_t pieces = cores / (loops * grid.rowTiles);
        grid.tileColumns = Shortened(grid.tileColumns, grid.columns, pieces, unit);
    }
    grid.columnTiles = CeilQuotient(grid.columns, grid.tileColumns);
    grid.tiles = loops * grid.rowTiles * grid.columnTiles;
    grid.cores = Smaller(grid.tiles, cores);
    return grid;
}

inline int64_t Apart(const BoxAccess& access, int64_t axis)
{
    return Larger(access.strides[axis], -access.strides[axis]);
}

// Joins axes into a run while they lie close together. An element takes a block at most.
inline BoxLayout LayOut(BoxGrid& box, const BoxAccess& access)
{
    BoxLayout layout{};
    for (int64_t axis = 0; axis < box.rank; ++axis) {
        layout.strides[axis] = access.strides[axis];
        if (box.extents[axis] > 1 && access.strides[axis] != 0) {
            int64_t place = layout.axes;
            while (place > 0 && Apart(access, layout.order[place - 1]) > Apart(access, axis)) {
                layout.order[place] = layout.order[place - 1];
                place -= 1;
            }
            layout.order[place] = axis;
            layout.axes += 1;
        }
    }
    int64_t block = access.blockLanes;
    int64_t lanes = 1;
    int64_t points = 1;
    for (int64_t at = 0; at < layout.axes; ++at) {
        int64_t axis = layout.order[at];
        int64_t stride = Apart(access, axis);
        int64_t reach = Smaller(lanes + 2 * block, points * block);
        if (layout.runAxes == at && (stride == lanes || (access.readsGaps && stride <= reach))) {
            layout.runAxes += 1;
            layout.steps[axis] = stride;
            lanes += (box.extents[axis] - 1) * stride;
        } else {
            layout.steps[axis] = CeilQuotient(lanes, block) * block;
            lanes = layout.steps[axis] * box.extents[axis];
        }
        points *= box.extents[axis];
    }
    layout.lanes = CeilQuotient(lanes, block) * block;
    return layout;
}

// The rows are the axes that are reduced.
inline TileGrid BoxGridOf(BoxGrid& box)
{
    TileGrid grid{1, 1, 1, 1, 1, 1};
    for (int64_t axis = 0; axis < box.rank; ++axis) {
        if (axis < box.rowAxes) {
            grid.rows *= box.sizes[axis];
            grid.tileRows *= box.extents[axis];
            grid.rowTiles *= CeilQuotient(box.sizes[axis], box.extents[axis]);
        } else {
            grid.columns *= box.sizes[axis];
            grid.tileColumns *= box.extents[axis];
            grid.columnTiles *= CeilQuotient(box.sizes[axis], box.extents[axis]);
        }
    }
    grid.tiles = grid.columnTiles;
    grid.steps = grid.rowTiles;
    grid.parts = grid.phases = 1;
    grid.elements = grid.rows * grid.columns;
    return grid;
}

// Gives an axis another extent, if the tile and the runs of every access then fit.
inline bool Resize(BoxGrid& box, const BoxAccess* accesses, int64_t count, const TileLimits& most, int64_t axis, int64_t extent)
{
    int64_t before = box.extents[axis];
    box.extents[axis] = Smaller(extent, box.sizes[axis]);
    TileGrid grid = BoxGridOf(box);
    int64_t widest = Smaller(RoomBeside(grid.tileRows, 1, most.columnAlignment, most.elements), most.columns);
    int64_t fitting = 0;
    while (fitting < count && LayOut(box, accesses[fitting]).lanes <= accesses[fitting].mostLanes) {
        fitting += 1;
    }
    if (fitting < count || grid.tileRows > most.rows || grid.tileColumns > widest) {
        box.extents[axis] = before;
    }
    return box.extents[axis] != before;
}

// Adds 1 / `by` to the extent of the innermost axis of `own` that can still grow.
inline bool Lengthen(BoxGrid& box, const BoxAccess* accesses, int64_t count, const TileLimits& most, const BoxAccess& own, int64_t by)
{
    BoxGrid whole{box.rank, box.rowAxes};
    for (int64_t axis = 0; axis < box.rank; ++axis) {
        whole.extents[axis] = box.sizes[axis];
    }
    BoxLayout layout = LayOut(whole, own);
    for (int64_t at = 0; at < layout.axes; ++at) {
        int64_t extent = box.extents[layout.order[at]];
        if (Resize(box, accesses, count, most, layout.order[at], extent + CeilQuotient(extent, by))) {
            return true;
        }
    }
    return false;
}

// Grows the tile for each access in turn, so that all of them have long runs.
inline void FillBox(BoxGrid& box, const BoxAccess* accesses, int64_t count, const TileLimits& most)
{
    for (int64_t axis = 0; axis < box.rank; ++axis) {
        box.extents[axis] = 1;
    }
    for (int64_t axis = 0; axis < box.rowAxes; ++axis) {
        if (most.keepsRowsWhole) {
            box.extents[axis] = box.sizes[axis];
        }
    }
    if (BoxGridOf(box).tileRows > most.rows) {
        for (int64_t axis = 0; axis < box.rowAxes; ++axis) {
            box.extents[axis] = 1;
        }
    }
    int64_t by = 1;
    while (by <= 8) {
        int64_t grown = 0;
        for (int64_t number = 0; number < count; ++number) {
            grown += Lengthen(box, accesses, count, most, accesses[number], by);
        }
        if (grown == 0) {
            by *= 8;
        }
    }
}

// Shrinks the tile, from its outermost columns inwards, until each core has as many.
inline TileGrid ShareBox(BoxGrid& box, const BoxAccess* accesses, int64_t count, const TileLimits& most, int64_t cores)
{
    TileGrid grid = BoxGridOf(box);
    int64_t wanted = CoresFor(grid, most, 0, cores);
    int64_t tiles = Smaller(CeilQuotient(grid.tiles, wanted) * wanted, grid.elements / most.leastElements);
    tiles = Smaller(tiles, grid.columns / most.columnAlignment);
    for (int64_t axis = box.rowAxes; axis < box.rank; ++axis) {
        int64_t own = CeilQuotient(box.sizes[axis], box.extents[axis]);
        int64_t pieces = Larger(tiles / (BoxGridOf(box).tiles / own), own);
        Resize(box, accesses, count, most, axis, CeilQuotient(box.sizes[axis], pieces));
    }
    grid = BoxGridOf(box);
    grid.cores = BusyCores(grid.tiles, wanted, cores);
    return grid;
}

// Sets the extents of a box that is not empty. Those of its rows do not depend on `cores`.
inline TileGrid SplitBox(BoxGrid& box, const BoxAccess* accesses, int64_t count, const TileLimits& most, const PartLimits& limits, int64_t cores)
{
    FillBox(box, accesses, count, most);
    if (2 * CeilQuotient(BoxGridOf(box).columns, most.columnAlignment) > limits.most) {
        return ShareBox(box, accesses, count, most, cores);
    }
    TileGrid grid = ShareBox(box, accesses, count, most, limits.most);
    return WithParts(grid, limits, PartsFor(grid, most, limits, 0), cores);
}

}  // namespace hfusion
