"""The passes from `vec` to tiled `vec`. Each reads the module's target."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.dialect import vec
from hfusion_py.lowering import cpu_tiles
from hfusion_py.lowering.buffers import assign_cpu_slots
from hfusion_py.passes.modules import detach, target_of


@dataclass(frozen=True)
class BuffersPass(ModulePass):
    """Give tile values their slots, by liveness."""

    name = "vec-assign-buffers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in vec.kernels_of(op).values():
            if kernel.slots is None:
                assign_cpu_slots(kernel)


@dataclass(frozen=True)
class TilePass(ModulePass):
    """Choose the largest tile whose slots fit the target's fast memory."""

    name = "vec-tile"

    elements: int | None = None
    """Forces the number of elements in a tile."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        BuffersPass().apply(ctx, op)
        target, kernels = target_of(op), vec.kernels_of(op)
        for kernel in kernels.values():
            if self.elements is not None:
                kernel.tile_elements = self.elements
            elif kernel.tile_elements is None:
                kernel.tile_elements = cpu_tiles.tile_elements(kernel, target)
        for launch in [inner for inner in op.walk() if isinstance(inner, vec.LaunchOp)]:
            _keep_needed_form(launch, kernels)


def _keep_needed_form(launch: vec.LaunchOp, kernels: dict[str, vec.KernelOp]) -> None:
    """Where static sizes decide between a resident and a streamed form, drops the other."""
    forms = [kernels[name] for name in launch.kernel_names if name in kernels]
    if len(forms) != 2:
        return
    resident, elements = forms[0], forms[0].tile_elements or 0
    at_best = [size if isinstance(size, int) else 1 for size in resident.sizes]
    at_worst = [size if isinstance(size, int) else 1 << 62 for size in resident.sizes]
    if cpu_tiles.fits(at_worst, resident.reduced, elements):
        kept, dropped = forms
    elif not cpu_tiles.fits(at_best, resident.reduced, elements):
        dropped, kept = forms
    else:
        return
    detach(dropped)
    kept.sym_name = resident.sym_name
    launch.kernel_names = [kept.sym_name.data]
