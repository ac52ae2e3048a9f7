"""Runs the reference with the largest error that a correct backend may make in each inexact op.

A program can amplify rounding: in a long sum that cancels, or in a value that is then compared or
cast to an integer. How far this noise moves an output bounds the difference that `--check` excuses.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.combiners import combiner_of
from hfusion_py.check.runs import fresh_memrefs, memrefs_among
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import linalg
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.numerics.casts import float_format, round_float
from hfusion_py.numerics.compare import default_tolerance
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.reductions import LOG_ADD, accumulator
from hfusion_py.reference import run_op


def noisy_outputs(function: FuncOp, inputs: Sequence[Array], trial: int) -> list[Array]:
    """`function` has been converted. Trials 2n and 2n + 1 err in opposite directions."""
    random, direction = np.random.default_rng(trial // 2), (1, -1)[trial % 2]
    arrays = fresh_memrefs(function, inputs)
    values: dict[SSAValue, Array] = dict(zip(function.args, arrays, strict=True))
    *ops, end = function.body.ops
    last_use = {value: op for op in function.body.ops for value in captured(op)}
    with np.errstate(all="ignore"):
        for op in ops:
            values.update(zip(op.results, run_op(op, values.__getitem__), strict=True))
            if _is_inexact(op) and BY_DTYPE[(exact := values[op.results[0]]).dtype].is_float:
                signs = np.asarray((2 * random.integers(0, 2, exact.shape, "i1") - 1) * direction)
                if isinstance(op, linalg.ReduceOp):
                    exact = _reordered(op, values[op.ins[0]], exact, signs)
                elif isinstance(op, ContractionOp | hfusion.ScanOp):
                    exact = _resummed(op, values, exact, signs)
                values[op.results[0]] = _nudged(exact, signs)
            for value in captured(op):
                if last_use[value] is op:
                    values.pop(value, None)
    return [*(values[value] for value in end.operands), *memrefs_among(function, arrays)]


class _Recorder(ArrayEmitter):
    is_exact = True

    def apply(self, function: str, *operands: Array) -> Array:
        self.is_exact &= FUNCTIONS[function].exact
        return super().apply(function, *operands)


def _is_inexact(op: Operation) -> bool:
    if isinstance(op, linalg.ReduceOp):
        return combiner_of(op) in ("add", "mul")
    if isinstance(op, ContractionOp | hfusion.ScanOp):
        return isinstance(op, ContractionOp) or op.function in ("add", "mul", LOG_ADD)
    if not isinstance(op, ElementwiseOp) or not op.results:
        return False
    recorder = _Recorder()
    op.expand(recorder, [np.ones((), element_of(value.type).dtype) for value in op.ins])
    return not recorder.is_exact


def _nudged(array: Array, signs: Array) -> Array:
    """Each finite value moved by the error that its type allows a function."""
    element = BY_DTYPE[array.dtype]
    steps = signs * (4 if element.bits >= 32 else 1)
    bits = array.view(f"i{element.bytes}")
    moved = np.asarray(bits + steps, bits.dtype).view(array.dtype)
    return np.where(np.isfinite(array) & np.isfinite(moved) & (array != 0), moved, array)


def _reordered(op: linalg.ReduceOp, terms: Array, total: Array, signs: Array) -> Array:
    """`total`, moved by the error that reducing `terms` in another order can cause."""
    element, axes = BY_DTYPE[total.dtype], tuple(op.dimensions)
    wide = accumulator("add", element)
    roundoff, sizes = 2.0 ** -float_format(wide).digits, np.abs(terms.astype(np.float64))
    if combiner_of(op) == "add":
        spread = np.sqrt(np.square(sizes).sum(axes))
        error = default_tolerance(wide).rtol / 4 * spread + roundoff * sizes.sum(axes)
    else:
        count = terms.size // max(total.size, 1)
        error = 4 * roundoff * np.sqrt(count) * np.abs(total.astype(np.float64))
    moved = total.astype(np.float64) + np.where(np.isfinite(error), signs * error, 0)
    return round_float(np.asarray(moved), element)


def _resummed(op: Operation, values: Mapping[SSAValue, Array], total: Array, signs: Array) -> Array:
    """`total`, moved by a few roundings of the largest partial result of a matmul or scan."""
    element = BY_DTYPE[total.dtype]
    (bound,) = run_op(op, lambda value: np.abs(values[value]))
    error = 4 * 2.0 ** -float_format(accumulator("add", element)).digits * bound.astype(np.float64)
    moved = total.astype(np.float64) + np.where(np.isfinite(error), signs * error, 0)
    return round_float(np.asarray(moved), element)
