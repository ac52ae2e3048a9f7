// How a launch is cut into tiles. The host fills this in, and every core reads it.
#pragma once

#include <cstdint>

namespace hfusion {

struct TileGrid {
    int64_t rows, columns;          // Of the two tiled axes.
    int64_t tileRows, tileColumns;  // Of a tile; the last along an axis may be smaller.
    int64_t rowTiles, columnTiles;
    int64_t tiles;  // Over the parallel axes. The cores share these.
    int64_t steps;  // Over the reduced axes, for each of those tiles.
    int64_t parts;  // Into which the cores cut those steps, if tiles are few.
    int64_t phases;  // Launches; more than one only if parts join their totals.
    int64_t recordsOffset;  // Of those totals, in the workspace.
    int64_t elements;
    int64_t cores;
    int64_t idleLast;  // The cores at the end that have nothing to do in the last phase.
};

constexpr int64_t CoresIn(const TileGrid& grid, int64_t phase)
{
    return phase >= grid.phases ? 0 : grid.cores - (phase + 1 == grid.phases ? grid.idleLast : 0);
}

constexpr int64_t MOST_AXES = 6;

// For a tile that is a box. The first `rowAxes` of its axes make up its rows, and the rest its columns.
struct BoxGrid {
    int64_t rank, rowAxes;
    int64_t sizes[MOST_AXES], extents[MOST_AXES];
};

// How the DMA moves an array's part of a box: as runs, which are stretches of memory that span one axis or several.
struct BoxLayout {
    int64_t strides[MOST_AXES];  // In memory.
    int32_t order[MOST_AXES];    // The `axes` that the part moves along, innermost first. A run spans `runAxes` of them.
    int32_t steps[MOST_AXES];    // The strides in UB, where the runs take `lanes` in all.
    int32_t axes, runAxes, lanes;
};

constexpr int64_t MostOf(int64_t a, int64_t b) { return a < b ? b : a; }

}  // namespace hfusion
