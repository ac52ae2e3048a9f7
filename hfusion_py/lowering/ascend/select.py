"""Chooses each op's instruction."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from hfusion_py.dialect import vec
from hfusion_py.errors import HFusionError, warn_at
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.operands import OperandPlacer
from hfusion_py.lowering.ascend.stages import FormStagesPass
from hfusion_py.passes.modules import target_of
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class SelectPass(AscendPass):
    """Choose the Ascend instruction for each op.

    The op's function, type and operand shapes pick a record of `targets/instruction_table.py`.
    An op that has none becomes a scalar loop, with a warning, or is refused at its line.

        %1 = vec.map mul(%0, %two)   ==>  %1 = vec.map mul(%0, %two) {call = "Muls: mul f32 ..."}

    A kernel that is legal already may have been edited, so it is checked again.
    """

    name = "vec-select"
    NEEDS = (FormStagesPass,)

    high_precision_power: bool = False
    """Makes the 950 compute every `powf` with `DOUBLE_FLOAT_TECH`, as it must for bf16."""

    def applies_to(self, module: ModuleOp) -> bool:
        return self.high_precision_power or super().applies_to(module)

    def run(self, module: ModuleOp) -> None:
        target = target_of(module)
        if self.high_precision_power:
            if not (isinstance(target, AscendTarget) and target.call("precise powf", "f32")):
                message = f"{target.name} has no high-precision Power"
                raise HFusionError(message, hint="only ascend950 has")
            for op in module.walk():
                if isinstance(op, vec.MapOp) and op.function == "powf":
                    op.attributes[steps.HIGH_PRECISION] = UnitAttr()
        super().run(module)

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        slow = {}
        for kernel in vec.kernels_of(module).values():
            if vec.ROUTINE in kernel.attributes:
                continue
            is_new, ops = kernel.progress is not vec.Progress.LEGAL, steps.vector_ops(kernel)
            checker = OperandPlacer(target, kernel, may_insert=False)
            for op in () if is_new else ops:
                checker.place_operands(op)
            steps.check_types(kernel, target)
            for op in ops:
                steps.choose(op, target)
                if fault := steps.fault_of(op, target):
                    raise steps.refusal(op, target, fault)
            kernel.progress = vec.Progress.LEGAL
            slow.update(dict.fromkeys(steps.scalar_loops(kernel) if is_new else ()))
        for location, what in slow:
            message = f"{what} runs as a scalar loop on {target.name}, which is very slow"
            warn_at(location, message)


@dataclass(frozen=True)
class LegalizePass(SelectPass):
    """Another name for vec-select, which first runs every pass from vec-decompose on."""

    name = "vec-legalize"
