"""The rules of views, of ops that assemble tensors, and of ops that make them from nothing."""

from fractions import Fraction
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from hfusion_py.analysis.sizes import Size
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import INT64, index_dtype
from hfusion_py.frontend.builder.values import Value, iota
from hfusion_py.frontend.builder.windows import Run, Window, all_of, concat, pad, read, tiled, write
from hfusion_py.torch.dtypes import is_float, widened
from hfusion_py.torch.rules.table import Call, Kind, is_exactly, rule
from hfusion_py.torch.symbols import hint


@rule("view.default squeeze unsqueeze alias", Kind.VIEW)
def _reshape(call: Call, x: Any, how: Any = None) -> Value:
    return call.cast(x).reshape(call.shape)


@rule("expand", Kind.VIEW)
def _expand(call: Call, x: Any, size: Any, implicit: bool = False) -> Value:
    return call.cast(x)


@rule("permute", Kind.VIEW)
def _permute(call: Call, x: Any, dims: list[int]) -> Value:
    return call.cast(x).transpose([dim % len(dims) for dim in dims])


def _start(call: Call, dim: int, start: Any) -> Size:
    """torch guards on the sign of a position. One that is past the end selects nothing."""
    if start is None or hint(start) >= 0:
        return call.size(0 if start is None else start)
    start = start + call.example().shape[dim]
    return call.size(start if statically_known_true(start >= 0) else torch.sym_max(start, 0))


def _along(x: Value, dim: int, run: Run) -> Window:
    window = all_of(x)
    window[dim] = run
    return window


def _slice_of(call: Call, x: Value, dim: int, start: Any, count: Size, step: Any) -> Window:
    if not isinstance(step := call.size(step), int):
        raise HFusionError("the step is dynamic")
    return _along(x, dim, Run(_start(call, dim, start), count, 1 if count == 1 else step))


@rule("slice.Tensor", Kind.VIEW)
def _slice(
    call: Call, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Value:
    return read(x, _slice_of(call, x, dim, start, call.shape[dim], step))


@rule("select.int", Kind.VIEW)
def _select(call: Call, x: Value, dim: int, index: Any) -> Value:
    return read(x, _slice_of(call, x, dim, index, 1, 1)).reshape(call.shape)


@rule("split_with_sizes", Kind.VIEW)
def _split(call: Call, x: Value, sizes: list[Any], dim: int = 0) -> list[Value]:
    runs = [Run(0, 0)]
    for size in sizes:
        runs.append(Run(runs[-1].offset + runs[-1].size, call.size(size)))
    return [read(x, _along(x, dim, run)) for run in runs[1:]]


@rule("slice_scatter")
def _slice_scatter(
    call: Call,
    x: Value,
    src: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Value:
    return write(x, _slice_of(call, x, dim, start, src.shape[dim], step), call.cast(src))


@rule("select_scatter")
def _select_scatter(call: Call, x: Value, src: Any, dim: int, index: Any) -> Value:
    window = _slice_of(call, x, dim, index, 1, 1)
    return write(x, window, call.cast(src).reshape(tuple(run.size for run in window)))


@rule("flip")
def _flip(call: Call, x: Any, dims: list[int]) -> Value:
    x = call.tensor(x)
    window = all_of(x)
    for dim in dims:
        window[dim] = Run(x.shape[dim] - 1, x.shape[dim], -1)
    return read(x, window).reshape(call.shape)


@rule("cat")
def _cat(call: Call, tensors: list[Value], dim: int = 0) -> Value:
    parts = [call.cast(part) for part in tensors if 0 not in part.shape]
    return concat(parts, dim % len(call.shape)) if len(parts) > 1 else parts[0]


@rule("constant_pad_nd")
def _pad(call: Call, x: Any, widths: list[Any], value: Any = 0) -> Value:
    x, filler = call.cast(x), call.cast(value)
    if 0 in x.shape or not widths:
        return filler if widths else x
    sizes = [*map(call.size, widths), *[0] * (2 * len(x.shape) - len(widths))]
    return pad(x, sizes[-2::-2], sizes[::-2], filler)


@rule("repeat")
def _repeat(call: Call, x: Any, repeats: list[Any]) -> Value:
    return tiled(call.cast(x), tuple(map(call.size, repeats)))


@rule("full.default full_like", Kind.GENERATOR)
def _full(call: Call, size: Any, fill_value: Any) -> Value:
    return call.cast(fill_value)


rule("scalar_tensor", Kind.GENERATOR)(lambda call, number: call.cast(number))
rule("empty.memory_format empty_permuted empty_strided", Kind.GENERATOR)(
    lambda call, *layout: call.cast(0)
)


def _is_exact(call: Call, start: Any, step: Any) -> bool:
    """Whether no value of a float `arange` is rounded, given fewer than 2^24 of them.

    How eager rounds the others depends on the CPU's vector width, so they stay with torch.
    """
    (count,) = call.shape
    if not all(isinstance(number, int | float) for number in (start, step, count)):
        is_whole = all(
            isinstance(n, int | torch.SymInt) or (isinstance(n, float) and n.is_integer())
            for n in (start, step)
        )
        return is_whole and call.dtype.itemsize >= 4
    unit = Fraction(1, max(Fraction(number).denominator for number in (start, step)))
    largest = abs(start) + abs(step) * (count - 1)
    return bool(largest / unit <= 2 / Fraction(torch.finfo(call.results[0].dtype).eps))


def _counting(call: Call, start: Any, step: Any) -> Value:
    (count,) = call.shape
    if not is_float(call.dtype) and float in (type(start), type(step)):
        raise HFusionError("it counts integers in steps of a float")
    if is_float(call.dtype) and not _is_exact(call, start, step):
        raise HFusionError("a range with rounded values")
    counted = widened(call.dtype)
    value = iota(call.builder, count, INT64 if counted == INT64 else index_dtype(count))
    value = value.convert(counted)
    value = value if is_exactly(step, 1) else value * call.unrounded(step)
    return value if is_exactly(start, 0) else value + call.unrounded(start)


_generator = partial(rule, kind=Kind.GENERATOR)
_generator("arange.start_step")(lambda call, start, end, step=1: _counting(call, start, step))
_generator("prims.iota")(lambda call, length, start, step: _counting(call, start, step))
