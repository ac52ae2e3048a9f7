"""The rules of ops that read or write by a tensor of indices."""

from typing import Any

from hfusion_py.analysis.sizes import product
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.indexing import AdvancedIndex, gather, scatter
from hfusion_py.frontend.builder.searching import search_sorted
from hfusion_py.frontend.builder.types import BOOL, INT32, INT64
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import Run, all_of, read, write
from hfusion_py.torch.dtypes import is_float, widened
from hfusion_py.torch.nodes import example_of
from hfusion_py.torch.rules.table import Call, is_exactly, rule
from hfusion_py.torch.symbols import usual

_COMBINERS: dict[str | None, str | None] = {
    None: None,
    "amax": "maxf",
    "amin": "minf",
    **dict.fromkeys(("add", "sum", "mean"), "add"),
    **dict.fromkeys(("multiply", "prod"), "mul"),
}


def _listed(call: Call, x: Value, lookup: AdvancedIndex) -> AdvancedIndex:
    for axis, index in lookup.indices.items():
        extent = x.shape[axis]
        call.lookups.append((index, 0 - extent if lookup.mode == "wrap" else 0, extent))
    return lookup


@rule("embedding")
def _embedding(call: Call, weight: Value, indices: Value, *for_backward: Any) -> Value:
    return _listed(call, weight, AdvancedIndex(all_of(weight), {0: indices}, "error")).read(weight)


@rule("index_select")
def _index_select(call: Call, x: Any, dim: int, index: Value) -> Value:
    x = call.tensor(x)
    lookup = AdvancedIndex(all_of(x), {dim % len(x.shape): index}, "error")
    return _listed(call, x, lookup).read(x).reshape(call.shape)


def _put_slices(
    call: Call,
    x: Value,
    dim: int,
    index: Value,
    slices: Value,
    mode: str,
    combiner: str | None = None,
) -> Value:
    index = index.reshape(index.shape or (1,))
    if 0 not in index.shape:
        lookup = AdvancedIndex(all_of(x), {dim % len(x.shape): index}, mode)
        x = _listed(call, x, lookup).write(x, slices, combiner)
    return x.reshape(call.shape)


@rule("index_copy.default")
def _index_copy(call: Call, x: Any, dim: int, index: Value, source: Any) -> Value:
    return _put_slices(call, call.tensor(x), dim, index, call.cast(source), "error")


@rule("index_add.default")
def _index_add(call: Call, x: Any, dim: int, index: Value, source: Any, alpha: Any = 1) -> Value:
    x, source = call.tensor(x), call.cast(source)
    rank = len(x.shape)
    if not is_exactly(alpha, 1):
        source = call.cast(call.wide(source) * call.wide(alpha))
    elif rank > 1 and dim % rank in (0, rank - 1) and index.dtype == INT64:
        # Here eager calls `scatter_add`, which sums 16-bit floats in f32. Otherwise it rounds.
        x, source = call.wide(x), call.wide(source)
    return _put_slices(call, x, dim, index, source, "error", "add")


@rule("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(call: Call, x: Any, dim: int, index: Value, value: Any) -> Value:
    """Unlike the two above, it takes negative indices."""
    return _put_slices(call, call.tensor(x), dim, index, call.cast(value), "wrap")


def _lookup(call: Call, x: Value, indices: list[Value | None]) -> AdvancedIndex:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given or any(index.dtype.kind in "bu" for index in given.values()):
        raise HFusionError("what a mask selects has a size that depends on data")
    leads = max(given) - min(given) >= len(given)
    return _listed(
        call, x, AdvancedIndex(all_of(x), given, leads=leads, on_ascend=not call.has_f64)
    )


@rule("index.Tensor")
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    return _lookup(call, x, indices).read(x)


@rule("index_put.default")
def _index_put(call: Call, x: Value, indices: Any, values: Any, accumulate: bool = False) -> Value:
    values, (*skipped, mask) = call.cast(values), indices
    is_masked = mask is not None and mask.dtype == BOOL and not any(skipped)
    if is_masked and product(values.shape) == 1:
        mask = mask.reshape(mask.shape + (1,) * (len(x.shape) - len(skipped) - len(mask.shape)))
        values = values.reshape(())
        return Value.select(mask, x + values if accumulate else values, x)
    lookup = _lookup(call, x, indices)
    values = values.reshape(values.shape[max(len(values.shape) - len(lookup.shape), 0) :])
    return lookup.write(x, values, "add" if accumulate else None)


def _reached(x: Value, index: Value, axis: int | None) -> list[Run]:
    """Off the axis, torch lets the indices be the smaller."""
    return [Run(0, x.shape[a] if a == axis else size) for a, size in enumerate(index.shape)]


def _spans(call: Call, axis: int) -> bool:
    """Whether the indices are as large as the tensor on every axis but `axis`.

    An exported operator gets a variant for that, which saves a copy.
    """
    sizes = zip(call.example().shape, example_of(call.node.args[2]).shape, strict=False)
    spare = sum(ours - theirs for a, (ours, theirs) in enumerate(sizes) if a != axis)
    return is_exactly(usual(spare, (0,)), 0)


@rule("gather")
def _gather(call: Call, x: Any, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    x, index = call.tensor(x), index.reshape(index.shape or (1,))
    axis = dim % len(x.shape)
    call.lookups.append((index, 0, x.shape[axis]))
    return gather(read(x, _reached(x, index, axis)), index, axis, "error").reshape(call.shape)


@rule("scatter scatter_reduce.two")
def _scatter(
    call: Call,
    x: Any,
    dim: int,
    index: Value,
    src: Any,
    reduce: Any = None,
    include_self: bool = True,
) -> Value:
    if reduce not in _COMBINERS:
        raise HFusionError(f"no scatter combines by '{reduce}'")
    x, index, src = call.tensor(x), index.reshape(index.shape or (1,)), call.cast(src)
    if 0 in index.shape:
        return Value.reshape(x, call.shape)
    axis, combiner = dim % len(x.shape), _COMBINERS[reduce]
    call.lookups.append((index, 0, x.shape[axis]))
    src = read(src, _reached(src, index, None)) if src.shape else src
    if combiner in ("add", "mul"):  # torch does these to 16-bit floats in f32.
        x, src = call.wide(x), call.wide(src)
    window = all_of(x) if _spans(call, axis) else _reached(x, index, axis)
    part = read(x, window)
    if combiner and not include_self:
        part = scatter(part, index, part.identity(combiner), axis, None, "error")
    part = scatter(part, index, src, axis, combiner, "error")
    if reduce == "mean":
        start = Value.like(index.convert(INT32), int(include_self)).broadcast_to(part.shape)
        counts = scatter(start, index, start.like(1), axis, "add", "error").apply("maxf", 1)
        part = part.apply("div" if part.is_float else "floordivsi", counts.convert(part.dtype))
    return write(x, window, part).reshape(call.shape)


rule("scatter_add")(lambda call, x, dim, index, src: _scatter(call, x, dim, index, src, "add"))


@rule("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    call: Call,
    rows: Any,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    if sorter is not None:
        call.lookups.append((sorter, 0, sorter.shape[-1]))
        rows = gather(rows, sorter, len(sorter.shape) - 1, "error")
    rows, values = (call.cast(one, call.promoted()) for one in (rows, values))
    values = values.reshape((product(values.shape),)) if len(rows.shape) == 1 else values
    return search_sorted(rows, values, right or side == "right").reshape(call.shape)


@rule("bucketize.Tensor bucketize.Scalar")
def _bucketize(call: Call, x: Any, edges: Any, out_int32: bool = False, right: bool = False) -> Any:
    return _searchsorted(call, edges, x, out_int32, right)


@rule("histc")
def _histc(call: Call, x: Any, bins: int = 100, min: Any = 0, max: Any = 0) -> Value:
    is_fixed = isinstance(min, int | float) and isinstance(max, int | float) and min < max
    if not (is_fixed and widened(call.dtype) == call.dtype and is_float(call.dtype)):
        raise HFusionError("only f32 and f64 are counted here, in a given range")
    x = call.tensor(x)
    x = x.reshape((product(x.shape),))
    inside = (x >= min) & (x <= max)
    place = inside.select((x - min) * bins / (max - min), 0).apply("minf", bins - 1).convert(INT32)
    return scatter(
        x.like(0).broadcast_to((bins,)), place, inside.convert(x.dtype), 0, "add", "error"
    )
