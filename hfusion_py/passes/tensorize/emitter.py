"""The emitter whose steps are ops on tensors of one shape."""

from collections.abc import Sequence

from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.ops_by_function import function_op
from hfusion_py.dialect.types import (
    INDEX,
    element_of,
    is_shaped,
    mlir_type,
    scalar_type,
    with_element,
)
from hfusion_py.dialect.upstream import arith_casts, linalg, math
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.elements import I1, I64, Element
from hfusion_py.numerics.emitter import CastRule, Emitter
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.passes.rewrite import Rewriter


class TensorEmitter(Emitter[SSAValue]):
    """A value is a tensor of these sizes, or else a scalar or a rank-0 tensor."""

    def __init__(self, builder: Rewriter, sizes: Sequence[Mixed]) -> None:
        self.builder, self.sizes = builder, list(sizes)
        self._steps: set[Operation] = set()

    def init(self, element: Attribute) -> SSAValue:
        return self.builder.empty(self.sizes, element)

    def step(self, op: StructuredOp) -> SSAValue:
        self._steps.add(self.builder.insert(op))
        return op.results[0] if op.results else op.init

    def element(self, value: SSAValue) -> Element:
        return element_of(value.type)

    def constant(self, number: int | float, element: Element) -> SSAValue:
        return self.builder.constant(scalar(number, element), mlir_type(element))

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        if function == "fma":  # no named op has it
            return self.builder.add(math.FmaOp(*map(self.whole, operands)))
        ins = [self.without_index(value) for value in operands]
        result = mlir_type(I1) if FUNCTIONS[function].is_compare else scalar_type(ins[-1].type)
        return self.step(function_op(function, ins, self.init(result)))

    def cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue:
        return self.step(hfusion.CastOp(self.without_index(value), self.init(mlir_type(to)), rule))

    def bitcast(self, value: SSAValue, to: Element) -> SSAValue:
        return self.step(hfusion.BitcastOp(value, self.init(mlir_type(to))))

    def without_index(self, value: SSAValue) -> SSAValue:
        """Casts `index` to i64, since named ops do not compute on `index`."""
        if scalar_type(value.type) != INDEX:
            return value
        if not is_shaped(value.type):
            return self.builder.add(arith_casts.IndexCastOp(value, mlir_type(I64)))
        return self.step(hfusion.CastOp(value, self.init(mlir_type(I64))))

    def arange(self, strides: Sequence[Mixed], element: Element = I64) -> SSAValue:
        operands = [self.builder.index(stride) for stride in strides]
        return self.builder.add(hfusion.ArangeOp(operands, self.init(mlir_type(element))))

    def indices(self, axis: int, element: Element = I64) -> SSAValue:
        return self.arange([int(n == axis) for n in range(len(self.sizes))], element)

    def spread(self, value: SSAValue, axes: Sequence[int]) -> SSAValue:
        """Broadcasts `value`, whose dimensions are `axes`, to all axes. It keeps its own sizes."""
        if not axes:
            return value
        builder, own = self.builder, dict(zip(axes, self.builder.sizes(value), strict=True))
        value = builder.transposed(value, [axes.index(axis) for axis in sorted(axes)])
        if added := [axis for axis in range(len(self.sizes)) if axis not in own]:
            sizes = [own.get(axis, size) for axis, size in enumerate(self.sizes)]
            init = builder.empty(sizes, scalar_type(value.type))
            value = builder.add(linalg.BroadcastOp(value, init, added))
        return value

    def copy(self, value: SSAValue, init: SSAValue) -> SSAValue:
        """An op that gives `value` the type of `init`, and checks their sizes."""
        if scalar_type(init.type) != INDEX:
            value = self.without_index(value)
        elif scalar_type(value.type) != INDEX:
            value = self.builder.add(
                arith_casts.IndexCastOp(value, with_element(value.type, INDEX))
            )
        copy_op = hfusion.LoadOp if is_shaped(value.type) else linalg.FillOp
        return self.builder.add(copy_op(value, init))

    def whole(self, value: SSAValue) -> SSAValue:
        """`value` as a tensor that is known to have the emitter's sizes."""
        value = self.without_index(value)
        if is_shaped(value.type) and self.builder.sizes(value) == self.sizes:
            return value
        return self.copy(value, self.init(scalar_type(value.type)))

    def into(self, value: SSAValue, init: SSAValue) -> SSAValue:
        """Like `copy`, but retargets the op that made `value` to `init`, if this emitter built it.

        `init` must be defined before that op.
        """
        op = value.owner
        if op not in self._steps or value.type != init.type:
            return self.copy(value, init)
        assert isinstance(op, StructuredOp)
        self._steps.remove(op)
        op.operands[len(op.operands) - 1] = init
        return value
