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
};

constexpr int64_t MostOf(int64_t a, int64_t b) { return a < b ? b : a; }

}  // namespace hfusion
