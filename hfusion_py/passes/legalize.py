"""`vec-legalize`."""

import warnings
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.passes import ModulePass

from hfusion_py.dialect import vec
from hfusion_py.errors import HFusionError, HFusionWarning
from hfusion_py.lowering.ascend.legalize import legalize
from hfusion_py.lowering.ascend.steps import HIGH_PRECISION, LEGAL, scalar_loops
from hfusion_py.passes.modules import target_of
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class LegalizePass(ModulePass):
    """Rewrite kernels as the calls that an Ascend chip has. On a CPU it does nothing."""

    name = "vec-legalize"

    high_precision_power: bool = False
    """Has the 950 compute every `powf` with `DOUBLE_FLOAT_TECH`, as it must for bf16."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        is_ascend = isinstance(target, AscendTarget)
        if self.high_precision_power and not (is_ascend and target.call("powf", "bf16")):
            message = f"{target.name} has no high-precision Power"
            raise HFusionError(message, hint="only ascend950 has")
        if not isinstance(target, AscendTarget):
            return
        slow = {}
        for kernel in vec.kernels_of(op).values():
            is_new = LEGAL not in kernel.attributes
            legalize(kernel, target)
            slow.update(dict.fromkeys(scalar_loops(kernel) if is_new else ()))
            for inner in kernel.body_ops() if self.high_precision_power else ():
                if isinstance(inner, vec.MapOp) and inner.function == "powf":
                    inner.attributes[HIGH_PRECISION] = UnitAttr()
        for location, what in slow:
            message = (
                f"{what} runs as a scalar loop on {target.name}, far slower than a vector call"
            )
            warnings.warn(HFusionWarning(message, location), stacklevel=2)
