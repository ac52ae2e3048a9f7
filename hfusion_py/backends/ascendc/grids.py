"""`ascendc-sim` for a Triton kernel: one call of its operator is the whole grid."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.backends.ascendc.runner import SimulatedFunction
from hfusion_py.backends.ascendc.structs import TensorType
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.reference.frame import Held
from hfusion_py.reference.views import MemRefView
from hfusion_py.runtime.grid import Grid, own_arguments
from hfusion_py.runtime.memory import restored_on_error
from hfusion_py.simulator.profile import Profile
from hfusion_py.targets import AscendTarget


class SimulatedGrid:
    def __init__(self, module: ModuleOp, function: FuncOp, target: AscendTarget) -> None:
        self.model, self._own = SimulatedFunction(module, function, target), own_arguments(function)
        self.written, self.run = self.model.written, self.model.run

    def launch(self, args: Sequence[Held], grid: Grid, *, profiles: bool = False) -> None:
        """As on a chip, a pointer reaches from its own element to its buffer's end."""
        model, (program,) = self.model, self.model.op.programs
        held = [x.buffer[x.origin :] if isinstance(x, MemRefView) else x for x in args]
        given = [(port, held[n]) for port, n in zip(program.arguments, self._own, strict=False)]
        values = [TensorType(p.declared, x.shape) if p.slot else x.item() for p, x in given]
        model.plan([*values, *grid])
        arrays = {port.slot: [array] for port, array in given if port.slot}
        with restored_on_error([held[number] for number in self.written]):
            try:
                model.counters = model.launch([*values, *grid], arrays, profiles)
            except HFusionError as error:
                if error.location or "races with" not in error.message:
                    raise
                hint = "the sanitizer names the programs and their lines"
                raise error_at(program.function, error.message, hint) from None

    def profile(self, args: Sequence[Held], grid: Grid) -> Profile:
        self.launch(args, grid, profiles=True)
        assert isinstance(self.model.counters, Profile)
        return self.model.counters
