"""`vec-fast-math`: the rewrites that change last bits, for a module that asks for them."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.rounding import Rounding
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.upstream import func
from hfusion_py.lowering.builder import VecBuilder, constant_of
from hfusion_py.numerics.elements import BF16, F16, F32
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import FAST_MATH, target_of
from hfusion_py.targets import AscendTarget, Target

_MOST_FACTORS = 8
_CONTRACTIBLE = ("add", "sub", "mul", "square")


@dataclass(frozen=True)
class FastMathPass(Pass):
    """Trade the last bits for speed, in a module that is marked hfusion.fast_math.

    A shared divisor becomes a reciprocal, a small power becomes products, and 16-bit ops pass f32
    to each other. Products and sums get the `contract` mark, which lets a backend fuse them.

        %2 = vec.map sqrt(%1) : row          %2 = vec.map sqrt(%1) : row
        %3 = vec.map div(%0, %2) : full  ==> %r = vec.map div(%one, %2) : row
                                             %3 = vec.map mul(%0, %r) {contract} : full

    Where a last bit could grow into NaN or infinity, the op stays: see `analysis/rounding.py`.
    """

    name = "vec-fast-math"
    LEVEL = Level.VEC

    def run(self, module: ModuleOp) -> None:
        if FAST_MATH not in module.attributes:
            return
        launches = [op for op in module.walk() if isinstance(op, vec.LaunchOp)]
        passed_on = {
            (name, number)
            for launch in launches
            for number, value in enumerate(launch.arguments)
            if not all(
                u.operation is launch or isinstance(u.operation, func.ReturnOp) for u in value.uses
            )
            for name in launch.kernel_names
        }
        for name, kernel in vec.kernels_of(module).items():
            if not {"fast_math", "slots", "progress"} & kernel.attributes.keys():
                buffers = [arg for arg in kernel.body.block.args if (name, arg.index) in passed_on]
                _Relaxer(kernel, buffers, target_of(module)).run()
                kernel.attributes["fast_math"] = UnitAttr()


class _Relaxer:
    def __init__(self, kernel: vec.KernelOp, passed_on: Collection[SSAValue], target: Target):
        self.kernel, rounding = kernel, Rounding(kernel, passed_on)
        self.kept = {op for op in kernel.body_ops() if rounding.must_stay(op)}
        self.invertible = {
            op
            for op in kernel.body_ops()
            if isinstance(op, vec.MapOp)
            and op.function == "div"
            and rounding.has_reciprocal(op.ins[1])
        }
        self.widened = [
            element
            for element in (F16, BF16)
            if not (isinstance(target, AscendTarget) and target.call("add", element.name))
        ]
        """The types that the target computes in f32 anyway."""
        self.unrounded: dict[SSAValue, SSAValue] = {}
        self.reciprocals: dict[SSAValue, SSAValue] = {}

    def run(self) -> None:
        kept = self.kept
        for op in list(self.kernel.body_ops()):
            new = None
            if isinstance(op, vec.MapOp) and op.element.is_float and op not in kept:
                new = self.map(op)
            elif isinstance(op, vec.MapOp) and op.function == "div" and _is_power_of_two(op.ins[1]):
                new = self.cheaper(_before(op, op), op, list(op.ins))  # It changes no bit.
                kept.add(new.owner if new and isinstance(new.owner, Operation) else op)
            elif isinstance(op, vec.CastOp) and op.tile.element == F32 and op not in kept:
                new = self.unrounded.get(op.source)
            if new is not None:
                op.results[0].replace_all_uses_with(new)
        erase_dead(self.kernel.body.block)
        for op in self.kernel.body_ops():
            is_arithmetic = isinstance(op, vec.MapOp) and op.function in _CONTRACTIBLE
            if is_arithmetic and vec.tile_of(op.results[0]).element.is_float and op not in kept:
                op.attributes[vec.MapOp.CONTRACT] = UnitAttr()

    def map(self, op: vec.MapOp) -> SSAValue | None:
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
        if op in self.invertible and is_shared and builder.element(ins[-1]).bits >= F32.bits:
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
        """Built right after `value`, so that it is outside a sweep if `value` is."""
        if value not in self.reciprocals:
            owner = value.owner
            following = owner.next_op if isinstance(owner, Operation) else owner.first_op
            assert following is not None
            builder = _before(following, user)
            one = builder.constant(1, builder.element(value))
            self.reciprocals[value] = builder.apply("div", one, value)
        return self.reciprocals[value]


def _is_power_of_two(value: SSAValue) -> bool:
    number = constant_of(value)
    return number is not None and abs(np.frexp(float(number))[0]) == 0.5


def _before(op: Operation, origin: Operation) -> VecBuilder:
    builder = VecBuilder.at(op)
    builder.location = origin.location
    return builder
