"""`vec-assign-buffers` and `vec-tile`, which fit a kernel to the target's fast memory.

Each hands a kernel to its target's algorithm: `cpu/slots.py` and `cpu/tiles.py` for the numpy
backend, or those in `ascend/`. Native code has its own pass, in `cpu/specialize.py`.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect import vec
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.ascend import tiles as ub_tiles
from hfusion_py.lowering.ascend.allocate import assign_ub_slots
from hfusion_py.lowering.ascend.guards import settle_guards
from hfusion_py.lowering.ascend.select import SelectPass
from hfusion_py.lowering.cpu import tiles as cpu_tiles
from hfusion_py.lowering.cpu.slots import assign_cpu_slots
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import detach, target_of
from hfusion_py.targets import AscendTarget, Target


@dataclass(frozen=True)
class BuffersPass(Pass):
    """Give tile values their slots in fast memory, by liveness.

    A value takes the slot of one that is dead, and if it can, that of its own operand.

        %e = vec.map exp(%x)       ==>  %e = vec.map exp(%x) {slot = 0}
        %y = vec.map mul(%e, %e)        %y = vec.map mul(%e, %e) {slot = 0}
    """

    name = "vec-assign-buffers"
    LEVEL, NEEDS = Level.VEC, (SelectPass,)

    def run(self, module: ModuleOp) -> None:
        target = target_of(module)
        for kernel in vec.kernels_of(module).values():
            if kernel.slots is None and isinstance(target, AscendTarget):
                assign_ub_slots(kernel, target)
            elif kernel.slots is None:
                assign_cpu_slots(kernel)


@dataclass(frozen=True)
class TilePass(Pass):
    """Choose the largest tile whose slots fit the target's fast memory.

    If static sizes then rule out the resident kernel or its streamed form, that one is dropped.
    So is a boxed form that static sizes rule out, or the plain one that it replaces.

        vec.kernel @f_0(...) sizes [1, ?]   ==>  ... attributes {tile_elements = 11776}
    """

    name = "vec-tile"
    LEVEL, NEEDS = Level.VEC, (BuffersPass,)

    elements: int | None = None
    """Forces the number of elements in a tile, and in a task of native code."""

    def __post_init__(self) -> None:
        if self.elements is not None and not (isinstance(self.elements, int) and self.elements > 0):
            raise HFusionError(f"a tile holds a whole number of elements, not {self.elements!r}")

    def run(self, module: ModuleOp) -> None:
        target, kernels = target_of(module), vec.kernels_of(module)
        for kernel in kernels.values():
            if isinstance(target, AscendTarget):
                ub_tiles.choose_tile(kernel, target, self.elements)
            else:
                cpu_tiles.choose_tile(kernel, target, self.elements)
        for launch in [inner for inner in module.walk() if isinstance(inner, vec.LaunchOp)]:
            _keep_needed_variant(launch, kernels, target)
        settle_guards(module)


def _holds_reduction(resident: vec.KernelOp, target: Target, *, always: bool) -> bool:
    """Whether the reduced axes fit the tile: for all dynamic sizes if `always`, else for some."""
    if isinstance(target, AscendTarget):
        return ub_tiles.Geometry(resident, target).holds(ub_tiles.tile_of(resident), always=always)
    return cpu_tiles.holds_reduction(resident, always=always)


def _keep_needed_variant(
    launch: vec.LaunchOp, kernels: dict[str, vec.KernelOp], target: Target
) -> None:
    """Where static sizes decide between a resident and a streamed variant, drops the other."""
    variants = [kernels[name] for name in launch.kernel_names if name in kernels]
    if len(variants) != 2:
        return
    resident = variants[0]
    if _holds_reduction(resident, target, always=True):
        kept, dropped = variants
    elif not _holds_reduction(resident, target, always=False):
        dropped, kept = variants
    else:
        return
    detach(dropped)
    kept.sym_name = resident.sym_name
    launch.kernel_names = [kept.sym_name.data]
