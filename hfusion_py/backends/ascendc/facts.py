"""What `explain` and the printed files say about a tiled Ascend kernel."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc.names import TileNames
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import location_of
from hfusion_py.errors import Location
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.slots import Memory
from hfusion_py.lowering.ascend.tiles import tile_of
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class KernelFacts:
    ub_map: list[tuple[str, int]]
    """Each buffer's name and bytes, with all the depth of a queue."""
    usable_bytes: int
    scalar_loops: list[tuple[Location | None, str]]
    caveats: list[tuple[Location | None, str]]
    """The known deviations and input ranges of the calls that the kernel makes."""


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
    )
