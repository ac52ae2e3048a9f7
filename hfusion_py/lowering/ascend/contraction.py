"""Fused multiply-adds."""

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.vec import Shape, tile_of
from hfusion_py.lowering.ascend.base import KernelPass
from hfusion_py.lowering.ascend.steps import CONTRACTED
from hfusion_py.lowering.ascend.sums import SumColumnsPass
from hfusion_py.lowering.builder import VecBuilder, constant_of
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class ContractPass(KernelPass):
    """Under `fast_math`, make a product and the sum that takes it one instruction.

    Both must have the mark of `vec-fast-math`. Recipes have none, since they count on each
    rounding. The instruction adds to its destination, so nothing else may need the addend.

        %p = vec.map mul(%a, %b) {contract}   ==>  %s = vec.map fma(%a, %b, %c) {contracted}
        %s = vec.map add(%p, %c) {contract}
    """

    name = "vec-contract"
    REACHES, NEEDS = vec.Progress.CONTRACTED, (SumColumnsPass,)

    def rewrite(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        for op in list(kernel.body_ops()) if kernel.fast_math else ():
            if not isinstance(op, vec.MapOp) or op.function not in ("add", "sub"):
                continue
            if op.attributes.pop(op.CONTRACT, None) is None:
                continue
            orders = [op.ins, op.ins[::-1]] if op.function == "add" else [op.ins]
            for addend, product in orders if target.call("contracted fma", op.element.name) else ():
                if (
                    _is_own(addend, op)
                    and _is_own(product, op)
                    and (factors := _factors(product, op))
                ):
                    builder = VecBuilder.at(op)
                    new = builder.insert(vec.MapOp("fma", [*factors, addend]))
                    new.attributes = {**op.attributes, CONTRACTED: UnitAttr()}
                    new.result.name_hint = op.result.name_hint
                    op.result.replace_all_uses_with(new.result)
                    erase_dead(builder.block, [product.owner, op])  # type: ignore[list-item]
                    break


def _is_own(value: SSAValue, user: Operation) -> bool:
    """Whether `value` is a full tile that is computed for `user` alone, and so may be clobbered."""
    op = value.owner
    is_computed = isinstance(op, vec.MapOp | vec.CastOp) and op.parent is user.parent
    return is_computed and value.has_one_use() and tile_of(value).shape is Shape.FULL


def _factors(product: SSAValue, user: vec.MapOp) -> list[SSAValue] | None:
    """The factors for the FMA, a scalar one first. For `c - k * x` they are `-k` and `x`."""
    op = product.owner
    if not isinstance(op, vec.MapOp) or op.function != "mul" or op.CONTRACT not in op.attributes:
        return None
    first, second = sorted(op.ins, key=lambda x: tile_of(x).shape is Shape.FULL)
    if (
        tile_of(first).shape not in (Shape.SCALAR, Shape.FULL)
        or tile_of(second).shape is not Shape.FULL
    ):
        return None
    if user.function == "add":
        return [first, second]
    return (
        None if constant_of(first) is None else [VecBuilder.at(user).apply("negf", first), second]
    )
