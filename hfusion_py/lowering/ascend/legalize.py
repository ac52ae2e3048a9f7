"""The passes that rewrite kernels as the instructions of an Ascend chip."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from hfusion_py.dialect import vec
from hfusion_py.errors import HFusionError, warn_at
from hfusion_py.lowering.ascend.decompose import decompose
from hfusion_py.lowering.ascend.narrowing import narrow
from hfusion_py.lowering.ascend.select import select
from hfusion_py.lowering.ascend.steps import DECOMPOSED, HIGH_PRECISION, LEGAL, scalar_loops
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import drop_devices, target_of
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class DecomposePass(Pass):
    """Rewrite kernels as the functions that an Ascend chip has. On a CPU it does nothing."""

    name = "vec-decompose"
    LEVEL = Level.VEC

    def run(self, module: ModuleOp) -> None:
        if isinstance(target := target_of(module), AscendTarget):
            launches = [op for op in module.walk() if isinstance(op, vec.LaunchOp)]
            for name, kernel in vec.kernels_of(module).items():
                if _is_new(kernel):
                    own = [launch for launch in launches if name in launch.kernel_names]
                    narrow(kernel, own, target)
                    decompose(kernel, target)


@dataclass(frozen=True)
class SelectPass(Pass):
    """Choose the Ascend instruction for each op. On a CPU it does nothing."""

    name = "vec-select"
    LEVEL, NEEDS = Level.VEC, (DecomposePass,)

    high_precision_power: bool = False
    """Has the 950 compute every `powf` with `DOUBLE_FLOAT_TECH`, as it must for bf16."""

    def run(self, module: ModuleOp) -> None:
        target = target_of(module)
        has_precise = isinstance(target, AscendTarget) and target.call("precise powf", "f32")
        if self.high_precision_power and not has_precise:
            message = f"{target.name} has no high-precision Power"
            raise HFusionError(message, hint="only ascend950 has")
        if not isinstance(target, AscendTarget):
            return
        if self.high_precision_power:
            drop_devices(module)
        slow = {}
        for kernel in vec.kernels_of(module).values():
            for inner in kernel.body_ops() if self.high_precision_power else ():
                if isinstance(inner, vec.MapOp) and inner.function == "powf":
                    inner.attributes[HIGH_PRECISION] = UnitAttr()
            is_new = LEGAL not in kernel.attributes
            select(kernel, target)
            slow.update(dict.fromkeys(scalar_loops(kernel) if is_new else ()))
        for location, what in slow:
            message = f"{what} runs as a scalar loop on {target.name}, which is very slow"
            warn_at(location, message)


@dataclass(frozen=True)
class LegalizePass(SelectPass):
    """Another name for vec-select, which follows vec-decompose."""

    name = "vec-legalize"


def _is_new(kernel: vec.KernelOp) -> bool:
    return not {DECOMPOSED, LEGAL} & kernel.attributes.keys()
