"""What `explain` and the printed files say about a tiled Ascend kernel."""

from dataclasses import dataclass
from math import prod

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc.names import TileNames
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import location_of
from hfusion_py.errors import Location
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.slots import Memory
from hfusion_py.lowering.ascend.tiles import tile_of
from hfusion_py.numerics.counts import ceil_div
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import REPEAT_BYTES

_SCALAR_LANE_SECONDS = 18e-9
"""The vendor's figure for a scalar loop over global memory; it gives none for UB."""


@dataclass(frozen=True)
class KernelFacts:
    ub_map: list[tuple[str, int]]
    """Each buffer's name and bytes, with all the depth of a queue."""
    usable_bytes: int
    scalar_loops: list[tuple[Location | None, str]]
    caveats: list[tuple[Location | None, str]]
    """The known deviations and input ranges of the calls that the kernel makes."""
    _compute_seconds: float | None
    _bytes_per_second: float

    def estimated_microseconds(self, bytes_moved: int | None) -> float | None:
        """The longer of moving and computing, at peak rates. None if a size is dynamic."""
        if bytes_moved is None or self._compute_seconds is None:
            return None
        return 1e6 * max(bytes_moved / self._bytes_per_second, self._compute_seconds)


def kernel_facts(kernel: vec.KernelOp, target: AscendTarget) -> KernelFacts:
    caveats = {
        (location_of(op), f"{call.name}: {call.caveat}"): None
        for op in kernel.body_ops()
        if (call := steps.call_of(op, target)) and call.caveat
    }
    hints: dict[SSAValue, str] = {x: x.name_hint or "out" for x in kernel.body.block.args}
    return KernelFacts(
        Memory(kernel, target).ub_map(tile_of(kernel), TileNames(kernel, hints).renamed),
        target.fast_memory,
        steps.scalar_loops(kernel),
        list(caveats),
        _compute_seconds(kernel, target),
        target.bytes_per_second,
    )


def _compute_seconds(kernel: vec.KernelOp, target: AscendTarget) -> float | None:
    sizes = [size for size in kernel.sizes if isinstance(size, int)]
    if len(sizes) < len(kernel.sizes):
        return None
    tile = tile_of(kernel)
    *loops, rows, columns = sizes
    counts = [*loops, ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)]
    tiles = prod(count for axis, count in enumerate(counts) if axis not in kernel.reduced)
    seconds = 0.0
    for op in kernel.body_ops():
        types = [t for t in (*op.result_types, *op.operand_types) if isinstance(t, vec.TileType)]
        shape = vec.Shape.covering(type.shape for type in types)
        lanes = prod(loops) * rows**shape.has_rows * columns**shape.has_columns
        if steps.SCALAR_LOOP in op.attributes:
            seconds += lanes * _SCALAR_LANE_SECONDS
        elif call := steps.call_of(op, target):
            width = max(1 / 8 if t.packing is vec.Packing.MASK else t.element.bytes for t in types)
            seconds += lanes * width / REPEAT_BYTES * call.cycles / target.clock_hz
    return seconds / max(min(tiles, target.cores), 1)
