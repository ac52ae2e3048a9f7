"""Finds integer tensors that are linear in their position, so that a gather by one is a view."""

from collections.abc import Callable
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.shapes import Shapes, is_data_dependent
from hfusion_py.analysis.sizes import Size, terms_of
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp, function_of
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.dialect.upstream import arith, linalg, tensor
from hfusion_py.numerics.casts import int_range
from hfusion_py.numerics.elements import I64

_DEEPEST = 24

Choose = Callable[[SSAValue, Size, Size], Size]
"""`choose(condition, a, b)` builds the size `a if condition else b`."""


class LinearIndex(NamedTuple):
    """`offset + sum(stride * position)`, known before any kernel runs."""

    offset: Size
    strides: dict[int, Size]
    """The nonzero strides, by axis."""


def _combined(
    a: LinearIndex, b: LinearIndex, function: Callable[[Size, Size], Size]
) -> LinearIndex:
    axes = {**a.strides, **b.strides}
    strides = {axis: function(a.strides.get(axis, 0), b.strides.get(axis, 0)) for axis in axes}
    return LinearIndex(function(a.offset, b.offset), {k: n for k, n in strides.items() if n != 0})


def copied_by(op: object) -> SSAValue | None:
    """The input of `op`, if it is a copy, a fill or an integer cast that keeps what fits."""
    if isinstance(op, hfusion.CastOp):
        source, rule = element_of(op.ins[0].type), op.rule
        is_plain = source.is_int and not source.is_bool and not rule.from_unsigned
        return op.ins[0] if is_plain and not rule.to_unsigned else None
    if isinstance(op, arith.IndexCastOp | arith.ExtSIOp | hfusion.LoadOp | tensor.CastOp):
        return op.operands[0]
    return op.ins[0] if isinstance(op, linalg.FillOp) else None


class LinearIndices:
    def __init__(self, shapes: Shapes, choose: Choose) -> None:
        self._shapes, self._choose = shapes, choose
        self._found: dict[SSAValue, LinearIndex | None] = {}

    def of(self, value: SSAValue, depth: int = 0) -> LinearIndex | None:
        if value not in self._found:
            element = element_of(value.type)
            usable = element.is_int and not element.is_bool and depth < _DEEPEST
            line = self._find(value, depth + 1) if usable else None
            self._found[value] = line if line and self._fits(line, value) else None
        return self._found[value]

    def _fits(self, line: LinearIndex, value: SSAValue) -> bool:
        """Whether no element wraps around."""
        sizes = [line.offset, *line.strides.values()]
        factors = (factor for size in sizes for _, factor in terms_of(size))
        if any(map(is_data_dependent, sizes)) or any(abs(n) >= 1 << 40 for n in factors):
            return False
        if (element := element_of(value.type)) == I64:
            return True
        shape = self._shapes.shape(value)
        parts = [line.offset, *(stride * shape[axis] for axis, stride in line.strides.items())]
        numbers = [abs(part) for part in parts if isinstance(part, int)]
        return len(numbers) == len(parts) and sum(numbers) <= int_range(element, False)[1]

    def _find(self, value: SSAValue, depth: int) -> LinearIndex | None:
        op, shapes = value.owner, self._shapes
        if isinstance(op, arith.ConstantOp):
            return None if op.array.ndim else LinearIndex(int(op.array), {})
        if not is_shaped(value.type):
            return LinearIndex(shapes.index(value), {}) if element_of(value.type) == I64 else None
        if isinstance(op, hfusion.ArangeOp):
            strides = enumerate(map(shapes.index, op.strides))
            return LinearIndex(shapes.index(op.offset or 0), {k: n for k, n in strides if n != 0})
        if not isinstance(op, Operation):
            return None
        # An op that has sizes to check must stay in use.
        shape = shapes.shape(value)
        if isinstance(op, linalg.BroadcastOp | linalg.TransposeOp):
            dims = [dim or 0 for dim, _, _ in op.coordinates]
            if shapes.shape(op.source) != tuple(shape[dim] for dim in dims):
                return None
            line = self.of(op.source, depth)
            return line and LinearIndex(line.offset, {dims[k]: n for k, n in line.strides.items()})
        if any(shapes.shape(operand) not in ((), shape) for operand in op.operands):
            return None
        if (source := copied_by(op)) is not None:
            return self.of(source, depth)
        return self._arithmetic(op, depth) if isinstance(op, ElementwiseOp) else None

    def _arithmetic(self, op: ElementwiseOp, depth: int) -> LinearIndex | None:
        function = function_of(op)
        if function not in ("add", "sub", "mul", "select"):
            return None
        a, b = (self.of(operand, depth) for operand in op.ins[-2:])
        if a is None or b is None:
            return None
        if function == "select":
            if is_shaped((condition := op.ins[0]).type):
                return None
            return _combined(a, b, lambda x, y: x if x == y else self._choose(condition, x, y))
        if function != "mul":
            return _combined(a, b, lambda x, y: x + y if function == "add" else x - y)
        line, factor = (b, a) if b.strides else (a, b)
        return None if factor.strides else _combined(line, line, lambda x, _: x * factor.offset)
