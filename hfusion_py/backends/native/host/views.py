"""Views of memrefs, each with the tests that it must pass. A view is only arithmetic."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from operator import mul
from typing import Any

from xdsl.ir import Operation

from hfusion_py.backends.native.host.values import Strided, same
from hfusion_py.backends.native.ir import Value
from hfusion_py.dialect.dispatch import dispatch
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import shape_of
from hfusion_py.dialect.upstream import memref

Indices = Callable[[Sequence[Mixed]], list[Value]]
Tested = tuple[Strided, list[Value]]


def _is_window(offset: Value, size: Value, stride: Value, extent: Value) -> Value:
    last = offset + (size - 1) * stride
    return size.equals(0) | ((size > 0) & offset.below(extent) & last.below(extent))


RELATIONS: dict[str, Callable[..., Value]] = {
    "equal": same,
    "nonnegative": lambda size: size >= 0,
    "inside": _is_window,
}
"""Those of `vec.check`."""


def view_of(op: Operation, source: Strided, indices: Indices, is_lenient: bool) -> Tested:
    view, tests = dispatch(VIEWS, op, "the native backend")(op, source, indices)
    if is_lenient and isinstance(op, memref.SubviewOp | memref.ReinterpretCastOp):
        sizes = [
            n.intrinsic("smax", 0) if n.known is None or n.known < 0 else n for n in view.sizes
        ]
        view, tests = view._replace(sizes=sizes), []
    sizes = list(view.sizes)
    for axis, static in enumerate(shape_of(op.results[0].type)):
        if static is not None:
            sizes[axis] = sizes[axis].like(static)
            tests.append(same(sizes[axis], view.sizes[axis]))
    return view._replace(sizes=sizes), tests


def _reinterpret(op: memref.ReinterpretCastOp, source: Strided, indices: Indices) -> Tested:
    (offset,), sizes = indices(op.offsets), indices(op.sizes)
    view = source._replace(offset=source.origin + offset, sizes=sizes, strides=indices(op.strides))
    return view, [size >= 0 for size in sizes if size.known is None or size.known < 0]


def _subview(op: memref.SubviewOp, source: Strided, indices: Indices) -> Tested:
    offsets, sizes, strides = map(indices, (op.offsets, op.sizes, op.strides))
    kept = [axis for axis in range(len(sizes)) if axis not in op.dropped_dims]
    view = source._replace(
        offset=source.position(offsets),
        sizes=[sizes[axis] for axis in kept],
        strides=[strides[axis] * source.strides[axis] for axis in kept],
    )
    return view, list(map(_is_window, offsets, sizes, strides, source.sizes))


def _product(sizes: Sequence[Value], first: Value) -> Value:
    return reduce(mul, sizes, first)


def _collapse(op: memref.CollapseShapeOp, source: Strided, indices: Indices) -> Tested:
    sizes, strides, tests, (one,) = [], [], [], indices([1])
    for group in op.groups:
        axes = [axis for axis in group if source.sizes[axis].known != 1] or group[-1:]
        sizes.append(_product([source.sizes[axis] for axis in axes], one))
        strides.append(source.strides[axes[-1]])
        for outer, inner in pairwise(axes):
            tests.append(same(source.strides[outer], source.strides[inner] * source.sizes[inner]))
    return source._replace(sizes=sizes, strides=strides), tests


def _expand(op: memref.ExpandShapeOp, source: Strided, indices: Indices) -> Tested:
    sizes, strides, (one,) = indices(op.sizes), list[Value](), indices([1])
    tests = [size >= 0 for size in sizes if size.known is None or size.known < 0]
    for size, stride, group in zip(source.sizes, source.strides, op.groups, strict=True):
        own = sizes[group[0] : group[-1] + 1]
        strides += [_product(own[number + 1 :], stride) for number in range(len(own))]
        tests.append(same(size, _product(own, one)))
    return source._replace(sizes=sizes, strides=strides or sizes), tests


VIEWS: dict[type[Operation], Callable[[Any, Strided, Indices], Tested]] = {
    memref.CastOp: lambda op, source, indices: (source, []),
    memref.CollapseShapeOp: _collapse,
    memref.ExpandShapeOp: _expand,
    memref.MemorySpaceCastOp: lambda op, source, indices: (source, []),
    memref.ReinterpretCastOp: _reinterpret,
    memref.SubviewOp: _subview,
}
