"""Decides which of a program's scalars the scalar unit computes, and makes tensors of the rest.

A float that comes from a reduction stays in UB. To read it the scalar unit would have to wait for
the vector unit, and could not start the next DMA meanwhile.
"""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.types import INDEX, element_of, is_shaped
from hfusion_py.dialect.upstream import tensor
from hfusion_py.numerics.elements import F32, Element
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.emitter import TensorEmitter

_CHOICES = {"select", "veq", "vne"}
_ON_BOOLS = _CHOICES | {"vand", "vor", "vxor"}
_ON_F32 = _CHOICES | {"add", "sub", "mul", "div", "negf", "vlt", "vle", "vgt", "vge"}
_ON_INTS = (_ON_BOOLS | _ON_F32) - {"negf"} | {
    *("vult", "vule", "vugt", "vuge", "max_signed", "min_signed", "max_unsigned", "min_unsigned"),
    *("mod", "modui", "div_unsigned", "floordivsi", "ceildivsi", "ceildivui"),
    *("absi", "vnot", "shli", "shrui", "shrsi"),
}


class _ScalarUnit(Emitter[Element]):
    """Follows an op's steps on types alone, to see whether the scalar unit has them all."""

    def __init__(self) -> None:
        self.has_all = True

    def element(self, value: Element) -> Element:
        return value

    def constant(self, number: int | float, element: Element) -> Element:
        return element

    def apply(self, function: str, *operands: Element) -> Element:
        element = operands[-1]
        known = _ON_BOOLS if element.is_bool else _ON_INTS if element.is_int else _ON_F32
        self.has_all &= function in known and (element.is_int or element == F32)
        return FUNCTIONS[function].result(element)

    def cast(self, value: Element, to: Element, rule: CastRule) -> Element:
        is_nearest = to == F32 and rule.mode is RoundMode.RINT and not rule.from_unsigned
        self.has_all &= value.is_int and (to.is_int or is_nearest)
        return to

    def bitcast(self, value: Element, to: Element) -> Element:
        self.has_all = False
        return to


def is_scalar_work(op: ElementwiseOp) -> bool:
    op.expand(unit := _ScalarUnit(), [element_of(value.type) for value in op.ins])
    return unit.has_all


def _is_in_ub(value: SSAValue) -> bool:
    return isinstance(value.owner, tensor.ExtractOp) and element_of(value.type).is_float


def sink_extracts(block: Block) -> None:
    """Repeats an outer block's `tensor.extract` here, so that a kernel can read the tensor."""
    for op in list(block.ops):
        for number, value in enumerate(op.operands if pattern_of(op) is not Pattern.HOST else ()):
            old = value.owner
            if _is_in_ub(value) and isinstance(old, Operation) and old.parent is not block:
                block.insert_op_before(copy := old.clone(), op)
                op.operands[number] = copy.results[0]


def lift(op: ElementwiseOp, builder: Rewriter) -> Sequence[SSAValue] | None:
    """Computes a scalar op on tensors of rank 0, if it is the vector unit's."""
    type = op.results[0].type
    if is_shaped(type) or type == INDEX:
        return None
    if is_scalar_work(op) and not (element_of(type).is_float and any(map(_is_in_ub, op.ins))):
        return None
    emit = TensorEmitter(builder, [])
    return [builder.add(tensor.ExtractOp(emit.whole(op.expand(emit, op.ins)), []))]
