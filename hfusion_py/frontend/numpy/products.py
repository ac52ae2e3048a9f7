"""Traces `@`, `dot`, `einsum` and their kin."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.products import arranged, contract
from hfusion_py.frontend.builder.types import DType
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.numpy.scalars import fixed
from hfusion_py.frontend.numpy.tracer import Tracer, deliver, dtype_of, handles, trace_of

Term = tuple[Value, list[Hashable]]


def _values(operands: Any, dtype: DType) -> list[Value]:
    return [trace_of(operands).value(operand, dtype) for operand in operands]


def _loop_dtype(ufunc: Any, a: Any, b: Any) -> DType:
    return np.asarray(ufunc(np.ones(1, dtype_of(a)), np.ones(1, dtype_of(b)))).dtype


def _labelled(value: Value, before: str, after: str = "") -> Term:
    """The axes between those that are named get numbers, from the last, as they broadcast."""
    if (count := len(value.shape) - len(before) - len(after)) < 0:
        raise HFusionError(f"an operand of shape {value.shape} has too few dimensions")
    return value, [*before, *range(-count, 0), *after]


def _broadcast(terms: list[Term]) -> list[Hashable]:
    numbers = {label for _, labels in terms for label in labels if isinstance(label, int)}
    return [*sorted(numbers)]


def _summed(terms: list[Term], wanted: list[Hashable], stretches: Any = int) -> Value:
    """An axis of size 1 stretches to meet another, if its label is of the type `stretches`."""
    long = {
        label for v, labels in terms for label, n in zip(labels, v.shape, strict=True) if n != 1
    }
    for number, (value, labels) in enumerate(terms):
        kept = {
            label: size
            for label, size in zip(labels, value.shape, strict=True)
            if size != 1 or label not in long or not isinstance(label, stretches)
        }
        terms[number] = value.reshape(tuple(kept.values())), list(kept)
    value, labels = terms.pop(0)
    while terms:
        other, others = terms.pop(0)
        needed = {*wanted, *(label for _, later in terms for label in later)}
        both = [label for label in dict.fromkeys(labels + others) if label in needed]
        value, labels = contract(value, labels, other, others, both), both
    return arranged(value, labels, wanted)


def generalized(ufunc: np.ufunc, a: Any, b: Any, *, out: Any = (None,)) -> Tracer:
    """`matmul` and `vecdot`."""
    x, y = _values((a, b), _loop_dtype(ufunc, a, b))
    rows, columns = ("i" * (ufunc is np.matmul and len(v.shape) > 1) for v in (x, y))
    terms = [_labelled(x, "", rows + "k"), _labelled(y, "", "k" + columns.upper())]
    value = _summed(terms, [*_broadcast(terms), *rows, *columns.upper()])
    return deliver(trace_of(a, b).result(value), out[0])


@handles(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Tracer:
    x, y = _values((a, b), _loop_dtype(np.dot, a, b))
    axes = fixed(axes)
    axes = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    mine, theirs = (
        normalize_axis_tuple(n, len(v.shape)) for n, v in zip(axes, (x, y), strict=True)
    )
    paired = dict(zip(theirs, mine, strict=True))
    of_x = list(range(len(x.shape)))
    of_y = [paired.get(axis, len(of_x) + axis) for axis in range(len(y.shape))]
    wanted = [label for label in of_x + of_y if label not in mine]
    return Tracer(trace_of(a, b), contract(x, of_x, y, of_y, wanted))


def _dot_along(axis: int, a: Any, b: Any) -> Tracer:
    axes = (-1, max(axis, -np.ndim(b))) if np.ndim(a) and np.ndim(b) else 0
    return trace_of(a, b).result(_tensordot(a, b, axes).value)


handles(np.dot)(lambda a, b, out=None: deliver(_dot_along(-2, a, b), out, "no"))
handles(np.inner)(lambda a, b: _dot_along(-1, a, b))
handles(np.vdot)(lambda a, b: _dot_along(-1, np.ravel(a), np.ravel(b)))


@handles(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Tracer:
    if not isinstance(subscripts, str):
        raise HFusionError("np.einsum is supported only with its subscripts as a string")
    samples = [np.ones((1,) * np.ndim(operand), dtype_of(operand)) for operand in operands]
    values = _values(operands, np.einsum(subscripts, *samples).dtype)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = [
        _labelled(value, *written.split("..."))
        for value, written in zip(values, inputs.split(","), strict=True)
    ]
    if any(len(set(labels)) < len(labels) for _, labels in terms):
        hint = "take the diagonal with x[i, i], where i = np.arange(n)"
        raise HFusionError("np.einsum is not supported with a repeated subscript", hint=hint)
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    before, _, after = output.partition("...")
    value = _summed(terms, [*before, *_broadcast(terms), *after], stretches=object)
    if len(operands) == 1 and len(value.shape) == len(values[0].shape) > 0:
        return trace_of(operands).array(operands[0]).viewed(lambda _: value, is_certain=False)
    return trace_of(operands).result(value)
