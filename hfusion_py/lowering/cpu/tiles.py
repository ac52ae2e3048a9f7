"""The numpy backend's tiles: how many elements the cache holds, and their extents at a call.

Nothing here depends on the number of threads, so neither does the order of a reduction.
"""

from collections.abc import Sequence
from math import isqrt, prod

from xdsl.dialects.builtin import UnitAttr

from hfusion_py.analysis.stages import colliding_axes, is_product, serial_axes
from hfusion_py.dialect import vec
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.targets import Target

FORCED = "tile_is_forced"
"""Marks a kernel whose tile size the user chose. Native code then uses that size for its tasks."""

SMALLEST_TILE = 1 << 15
"""Below this many elements, numpy's overhead for each call outweighs the work."""
LARGEST_TILE = 1 << 18
HELD_ROW = 1 << 13
"""A tile holds a row of this length, unless the kernel has hundreds of slots."""
_UNCACHED_TILE = 1 << 20
"""The tile of a kernel that only reduces a load. It reads nothing twice, so cache is no limit."""
_MIN_TILES = 4
_SPILLED = 8
_MIN_COLUMNS = 256
"""A tile narrower than this wastes most of each stretch of memory that it touches."""
_MIN_ROWS = 8


def choose_tile(kernel: vec.KernelOp, target: Target, forced: int | None) -> None:
    """Sets `tile_elements`, an upper bound. `extents` shapes the tile once the sizes are known."""
    if forced is not None:
        kernel.tile_elements, kernel.attributes[FORCED] = forced, UnitAttr()
    elif kernel.tile_elements is None:
        kernel.tile_elements = _tile_elements(kernel, target)


def holds_reduction(resident: vec.KernelOp, *, always: bool) -> bool:
    """Whether the reduced axes fit the tile: for all dynamic sizes if `always`, else for some."""
    unknown = 1 << 62 if always else 1
    sizes = [size if isinstance(size, int) else unknown for size in resident.sizes]
    holds = fits if always else is_worth_holding
    return holds(sizes, resident.reduced, resident.tile_elements or 0)


def _tile_elements(kernel: vec.KernelOp, target: Target) -> int:
    """The largest tile whose slots, inputs and outputs fit the cache."""
    if _only_reduces(kernel):
        return _UNCACHED_TILE
    slots = [slot.element_bytes for slot in kernel.slots or () if slot.shape is vec.Shape.FULL]
    streams = {
        op.buffer: vec.tile_of(op.value if isinstance(op, vec.StoreOp) else op.result).element.bytes
        for op in kernel.body_ops()
        if isinstance(op, vec.LoadOp | vec.StoreOp) and op.view.shape is vec.Shape.FULL
    }
    # A tile that is reduced takes more calls to set up, which outweighs spilling from the cache.
    budget = target.fast_memory * (2 if kernel.reduced else 1)
    room = max(budget // max(sum(slots) + sum(streams.values()), 1), 1 << 7)
    # Many slots shrink the tile only as far as they must for the scratch to stay small.
    floor = min(2 * SMALLEST_TILE, 4 * room)
    return min(LARGEST_TILE, max(floor, 1 << (room.bit_length() - 1)))


def _only_reduces(kernel: vec.KernelOp) -> bool:
    users = [
        op
        for op in kernel.body_ops()
        for value in op.operands
        if isinstance(value.type, vec.TileType) and value.type.shape is vec.Shape.FULL
    ]
    return len(users) == 1 and isinstance(users[0], vec.ReduceOp)


def fits(sizes: Sequence[int], reduced: Sequence[int], elements: int) -> bool:
    """Whether a tile can hold the whole of the reduced axes."""
    columns = 1 if len(sizes) - 1 in reduced else min(sizes[-1], _MIN_COLUMNS)
    return 0 < prod(sizes[axis] for axis in reduced) * columns <= elements


def is_worth_holding(sizes: Sequence[int], reduced: Sequence[int], elements: int) -> bool:
    """Like `fits`, but lets a row overflow to the next cache, which still beats recomputing it."""
    has_rows = prod(n for axis, n in enumerate(sizes) if axis not in reduced) >= _MIN_TILES
    may_spill = has_rows and elements >= SMALLEST_TILE and len(sizes) - 1 in reduced
    return fits(sizes, reduced, elements * (_SPILLED if may_spill else 1))


def is_transposing(kernel: vec.KernelOp) -> bool:
    """Whether some view is contiguous along the rows, and so wants square tiles."""
    ops = list(kernel.body_ops())
    scatters = (op for op in ops if isinstance(op, vec.ScatterOp))
    if any(len(colliding_axes(kernel, op)) > 1 for op in scatters):
        return False  # Square tiles would change which store to an address comes last.
    if len(kernel.reduced) > 1 and any(map(is_product, ops)):
        return False  # They would change the order of a product's terms too.
    views = [op.view for op in ops if isinstance(op, vec.LoadOp | vec.StoreOp)]
    return any(view.strides[-2] == 1 and view.strides[-1] not in (0, 1) for view in views)


def extents(kernel: vec.KernelOp, sizes: Sequence[int], *, transposing: bool) -> list[int]:
    """The tile's extent along each axis. If the last two axes do not fill it, outer axes do."""
    reduced, columns = kernel.reduced, len(sizes) - 1
    room = kernel.tile_elements or SMALLEST_TILE
    room = min(room, max(SMALLEST_TILE, ceil_div(prod(sizes), _MIN_TILES)))
    whole = reduced if kernel.is_resident else ()
    result = [max(size, 1) if axis in whole else 1 for axis, size in enumerate(sizes)]
    room, serial = max(room // prod(result), 1), serial_axes(kernel)
    for axis in reversed(range(len(sizes))):
        if axis in whole or axis in serial:
            continue
        limit = room
        if axis == columns and not whole and (transposing or columns - 1 in reduced):
            rows = isqrt(room) if transposing else 1 if axis in reduced else _MIN_ROWS
            limit = room // max(min(rows, sizes[-2]), 1)
        result[axis] = _even_share(sizes[axis], max(limit, 1))
        room = max(room // result[axis], 1)
    return result


def _even_share(size: int, limit: int) -> int:
    """An extent of at most `limit` that leaves no sliver at the end."""
    if size <= limit:
        return max(size, 1)
    share = ceil_div(size, ceil_div(size, limit))
    return min(limit, round_up(share, 64)) if limit >= 1024 else share
