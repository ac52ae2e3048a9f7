"""`vec-fast-math`: the rewrites that change values a little, for a module that asks for them."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.lowering.ascend.steps import DECOMPOSED, LEGAL
from hfusion_py.lowering.builder import VecBuilder, constant_of
from hfusion_py.numerics.elements import BF16, F16, F32
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import FAST_MATH, target_of
from hfusion_py.targets import AscendTarget, Target

_MOST_FACTORS = 8


@dataclass(frozen=True)
class FastMathPass(Pass):
    """Trade the last bits for speed, in a module that is marked hfusion.fast_math."""

    name = "vec-fast-math"
    LEVEL = Level.VEC

    def run(self, module: ModuleOp) -> None:
        for kernel in vec.kernels_of(module).values() if FAST_MATH in module.attributes else ():
            if not {"fast_math", "slots", DECOMPOSED, LEGAL} & kernel.attributes.keys():
                _Relaxer(kernel, target_of(module)).run()
                kernel.attributes["fast_math"] = UnitAttr()


class _Relaxer:
    def __init__(self, kernel: vec.KernelOp, target: Target) -> None:
        self.kernel = kernel
        self.widened = [
            element
            for element in (F16, BF16)
            if not (isinstance(target, AscendTarget) and target.call("add", element.name))
        ]
        """The types that the target computes in f32 anyway."""
        self.unrounded: dict[SSAValue, SSAValue] = {}
        self.reciprocals: dict[SSAValue, SSAValue] = {}

    def run(self) -> None:
        for op in list(self.kernel.body_ops()):
            new = None
            if isinstance(op, vec.MapOp) and op.element.is_float:
                new = self.map(op)
            elif isinstance(op, vec.CastOp) and op.tile.element == F32:
                new = self.unrounded.get(op.source)
            if new is not None:
                op.results[0].replace_all_uses_with(new)
        erase_dead(self.kernel.body.block)

    def map(self, op: vec.MapOp) -> SSAValue | None:
        """A comparison keeps its rounded operands, so that `x == max(x)` still finds one."""
        if FUNCTIONS[op.function].is_compare or op.function == "select":
            return None
        builder = _before(op, op)
        if op.element not in self.widened:
            return self.cheaper(builder, op, list(op.ins))
        ins = [self.unrounded.get(x) or builder.convert(x, F32) for x in op.ins]
        wide = self.cheaper(builder, op, ins) or builder.apply(op.function, *ins)
        rounded = builder.convert(wide, op.element)
        self.unrounded[rounded] = wide
        return rounded

    def cheaper(self, builder: VecBuilder, op: vec.MapOp, ins: list[SSAValue]) -> SSAValue | None:
        is_shared = vec.tile_of(ins[-1]).shape is not op.tile.shape
        if op.function == "div" and is_shared and builder.element(ins[-1]).bits >= F32.bits:
            return builder.apply("mul", ins[0], self.reciprocal(ins[1], op))
        exponent = constant_of(ins[-1]) if op.function == "powf" else None
        if exponent is not None and float(exponent) in range(2, _MOST_FACTORS + 1):
            power = ins[0]
            for digit in f"{int(exponent):b}"[1:]:
                power = builder.apply("mul", power, power)
                power = builder.apply("mul", power, ins[0]) if digit == "1" else power
            return power
        return None

    def reciprocal(self, value: SSAValue, user: Operation) -> SSAValue:
        """Beside the value, and so outside a sweep if that is."""
        if value not in self.reciprocals:
            owner = value.owner
            following = owner.next_op if isinstance(owner, Operation) else owner.first_op
            assert following is not None
            builder = _before(following, user)
            one = builder.constant(1, builder.element(value))
            self.reciprocals[value] = builder.apply("div", one, value)
        return self.reciprocals[value]


def _before(op: Operation, origin: Operation) -> VecBuilder:
    builder = VecBuilder.at(op)
    builder.location = origin.location
    return builder
