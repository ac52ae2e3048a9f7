"""Where in a kernel a change in the last bit could become NaN, infinity or a different branch.

Softmax computes `exp(z - max(z))`. Under a mask of -1e30 the last bit of `z` is worth 1e23, so if
the subtraction sees a `z` that was rounded differently from the one in the maximum, the exponential
is infinite. Likewise `sqrt(x * x - y * y)` is NaN for x = y if only one product is rounded.

So a value is *sensitive* if it flows into a function that has a pole or grows without bound. A
sensitive sum may cancel, so its operands must be *exact*: computed as written, all the way up.
"""

from collections.abc import Collection, Hashable
from typing import cast

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import value_number
from hfusion_py.numerics.elements import BF16, F16, F32
from hfusion_py.numerics.functions import FUNCTIONS

_AMPLIFYING = {
    *("exp", "exp2", "expm1", "sinh", "cosh", "powf", "ldexp", "tan", "lgamma"),
    *("log", "log2", "log10", "ilogb", "sqrt", "rsqrt", "rec"),
}
_DIVIDING = {"div", "divfhp", "mod"}
_DOMAIN_ENDS_AT_ONE = {"asin", "acos", "acosh", "atanh", "log1p"}
_BOUNDED = {"tanh", "erf", "sin", "cos", "atan"}
_DEPTH = 6
"""How many ops back the proofs about a value look."""


class Rounding:
    def __init__(self, kernel: vec.KernelOp, passed_on: Collection[SSAValue]) -> None:
        """`passed_on` are the buffers that other kernels may go on to compute with."""
        self._first = _first_computations(kernel)
        self._sensitive: set[SSAValue] = set()
        self._exact: set[SSAValue] = set()
        for op in reversed(list(kernel.body_ops())):
            operands = [self._original(value) for value in op.operands]
            if isinstance(op, vec.WriteOp) and op.buffer in passed_on:
                self._sensitive.add(operands[0])
            elif isinstance(op, vec.TileOp):
                self._visit(op, operands)

    def must_stay(self, op: Operation) -> bool:
        """Whether `op` must be computed as written."""
        return isinstance(op, vec.TileOp) and self._original(op.results[0]) in self._exact

    def _visit(self, op: vec.TileOp, operands: list[SSAValue]) -> None:
        result = self._original(op.results[0])
        function = op.function if isinstance(op, vec.MapOp) else ""
        may_cancel = function in ("add", "sub", "fma") and not self._is_nonnegative(result)
        if (
            result in self._exact
            or _compares(op)
            or function in _DOMAIN_ENDS_AT_ONE
            or (may_cancel and result in self._sensitive)
        ):
            self._exact.update(operands)
        elif function in _AMPLIFYING or (result in self._sensitive and function not in _BOUNDED):
            self._sensitive.update(operands)
        elif function in _DIVIDING:
            self._sensitive.add(operands[1])

    def has_reciprocal(self, value: SSAValue, depth: int = _DEPTH) -> bool:
        """Whether `1 / value`, in f32 or wider, can neither overflow nor underflow.

        Zero, infinity and NaN do no harm: `x * (1 / 0)` is `x / 0`.
        """
        op = self._producer(value)
        if isinstance(op, vec.ConstantOp):
            return 2.0**-100 <= abs(float(op.array)) <= 2.0**100
        if isinstance(source := self._original(value).owner, vec.CastOp):
            element = vec.tile_of(source.source).element
            if element.is_int or element == F16:
                return True
        if isinstance(op, vec.ExpSumOp) or self._is_softmax_sum(op):
            return True  # It lies between 1 and the number of terms.
        if not isinstance(op, vec.MapOp) or not depth:
            return False
        if op.function == "sub":  # The online softmax adds `max - max`, which is 0 or NaN.
            return self._original(op.ins[0]) is self._original(op.ins[1])
        # A sum of two such numbers is 0, or at least the last bit of the smaller one.
        if op.function in ("add", "maxf", "maxnumf"):
            return all(self.has_reciprocal(x, depth - 1) for x in op.ins)
        return op.function == "sqrt"

    def _is_softmax_sum(self, op: Operation | None) -> bool:
        if not isinstance(op, vec.ReduceOp) or op.function != "add":
            return False
        term = op.source
        for function in "exp", "sub":
            step = self._producer(term)
            if not isinstance(step, vec.MapOp) or step.function != function:
                return False
            term, top = step.ins[0], self._producer(step.ins[-1])
        is_maximum = isinstance(top, vec.ReduceOp) and top.function == "maxf"
        return (
            is_maximum
            and top is not None
            and self._original(top.operands[0]) is self._original(term)
        )

    def _is_nonnegative(self, value: SSAValue, depth: int = _DEPTH) -> bool:
        op = self._producer(value)
        if isinstance(op, vec.ConstantOp):
            return float(op.array) >= 0
        if not isinstance(op, vec.MapOp | vec.ReduceOp) or not depth:
            return False
        operands = [self._original(x) for x in op.operands]
        if op.function == "mul" and len(operands) == 2 and operands[0] is operands[1]:
            return True
        if op.function in ("add", "mul", "div"):
            return all(self._is_nonnegative(x, depth - 1) for x in operands)
        return op.function in ("exp", "abs", "square", "sqrt")

    def _original(self, value: SSAValue) -> SSAValue:
        return self._first.get(value, value)

    def _producer(self, value: SSAValue) -> Operation | None:
        """The op that computes `value`, looking through broadcasts and 16-bit casts."""
        op = self._original(value).owner
        if isinstance(op, vec.BroadcastOp | vec.CastOp):
            elements = {vec.tile_of(op.source).element, op.tile.element}
            if len(elements) == 1 or elements <= {F16, BF16, F32}:
                return self._producer(op.source)
        return op if isinstance(op, Operation) else None


def _compares(op: Operation) -> bool:
    """Whether `op` compares, and so needs exact operands: `z == max(z)` must find an element."""
    if isinstance(op, vec.MapOp):
        return FUNCTIONS[op.function].is_compare
    if isinstance(op, vec.ReduceOp | vec.ScanOp):
        return op.function.startswith(("max", "min"))
    return isinstance(op, vec.ArgReduceOp | vec.ExpSumOp | vec.SortOp)


def _first_computations(kernel: vec.KernelOp) -> dict[SSAValue, SSAValue]:
    """Sweeps recompute values. This maps each to its first computation, and a total to its op."""
    first: dict[Hashable, SSAValue] = {}
    originals: dict[SSAValue, SSAValue] = {}
    for op in kernel.body_ops():
        if isinstance(op, vec.YieldOp) and (sweep := op.parent_op()):
            originals.update(
                zip(sweep.results, map(originals.__getitem__, op.operands), strict=True)
            )
        elif isinstance(op, vec.TileOp):
            number = value_number(op, cast(dict[SSAValue, Hashable], originals), bare=True)
            originals[op.results[0]] = first.setdefault(number, op.results[0])
    return originals
