"""The handlers of views of memory, and of the loads, stores and atomics that go through them."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import root_of, written_operands
from hfusion_py.dialect import tile
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_shaped, shape_of
from hfusion_py.dialect.upstream import memref
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.functions import evaluate
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame, Handler
from hfusion_py.reference.views import Lanes, MemRefView

MASK_HINT = "mask the access, or check the sizes and strides that the launch passes"


def _sizes(op: memref.SubviewOp | memref.ReinterpretCastOp, frame: Frame) -> list[int]:
    sizes = frame.window_sizes(op)
    shapes.require_valid(sizes)
    return sizes


def _address(op: memref.AddressOp, frame: Frame) -> list[Array]:
    view = frame.view(op.source)
    return [np.array(view.buffer.ctypes.data + view.origin * view.buffer.itemsize, np.int64)]


def _reinterpret(op: memref.ReinterpretCastOp, frame: Frame) -> list[MemRefView]:
    view, (offset,) = frame.view(op.source), frame.ints(op.offsets)
    return [view.viewed(view.origin + offset, _sizes(op, frame), frame.ints(op.strides))]


def _part(
    whole: MemRefView,
    offsets: Sequence[int],
    sizes: Sequence[int],
    strides: Sequence[int],
    dropped: Sequence[int],
) -> MemRefView:
    if not whole.is_lenient:
        shapes.require_window(whole.shape, offsets, sizes, strides)
    kept = [axis for axis in range(len(sizes)) if axis not in dropped]
    return whole.viewed(
        whole.offset + sum(n * stride for n, stride in zip(offsets, whole.strides, strict=True)),
        [sizes[axis] for axis in kept],
        [strides[axis] * whole.strides[axis] for axis in kept],
    )


def _subview(op: memref.SubviewOp, frame: Frame) -> list[MemRefView]:
    offsets, strides = frame.ints(op.offsets), frame.ints(op.strides)
    return [_part(frame.view(op.source), offsets, _sizes(op, frame), strides, op.dropped_dims)]


def _collapse(op: memref.CollapseShapeOp, frame: Frame) -> list[MemRefView]:
    view, strides = frame.view(op.source), []
    for group in op.groups:
        axes = [axis for axis in group if view.shape[axis] != 1] or group[-1:]
        for outer, inner in pairwise(axes):
            if view.strides[outer] != view.strides[inner] * view.shape[inner] and all(view.shape):
                raise HFusionError(f"dimensions {outer} and {inner} are not contiguous")
        strides.append(view.strides[axes[-1]])
    return [view.viewed(view.offset, shapes.merged(view.shape, op.groups), strides)]


def _expand(op: memref.ExpandShapeOp, frame: Frame) -> list[MemRefView]:
    view, shape = frame.view(op.source), frame.ints(op.sizes)
    shapes.require_valid(shape)
    shapes.require_shape("the input", view.shape, shapes.merged(shape, op.groups))
    strides = [
        stride * prod(shape[axis + 1 : group[-1] + 1])
        for stride, group in zip(view.strides, op.groups, strict=True)
        for axis in group
    ]
    return [view.viewed(view.offset, shape, strides or [1] * len(shape))]


def _element(memory: SSAValue, indices: Sequence[SSAValue], frame: Frame) -> MemRefView:
    view, position, ones = frame.view(memory), frame.ints(indices), [1] * len(indices)
    for axis, (index, size) in enumerate(zip(position, view.shape, strict=True)):
        if not (view.is_lenient or 0 <= index < size):
            raise shapes.out_of_bounds(index, axis, view.shape)
    return _part(view, position, ones, ones, range(len(indices)))


def _store_element(op: memref.StoreOp, frame: Frame) -> list[Array]:
    _element(op.dest, op.indices, frame).write(frame[op.scalar])
    return []


def lanes_of(op: tile.AccessOp, frame: Frame) -> Lanes:
    view = frame.view(op.memory)
    if op.indices is None:
        return view.lanes
    return Lanes(view.buffer, np.asarray(frame[op.indices] + np.int64(view.origin)))


def corner(array: Array, shape: Sequence[int]) -> Array:
    """The leading corner of a tensor that has this shape; or a scalar, broadcast to it."""
    if not array.ndim:
        return np.broadcast_to(array, shape)
    if any(size > most for size, most in zip(shape, array.shape, strict=True)):
        tile_shape = shapes.show(array.shape)
        raise HFusionError(f"a view of {shapes.show(shape)} does not fit a tile of {tile_shape}")
    return array[tuple(map(slice, shape))]


def padded(values: Array, op: tile.LoadOp, padding: Array | int) -> Array:
    """The result of a load whose lanes have these values."""
    if not is_shaped(op.result.type):
        return values.reshape(()).copy()
    sizes = zip(shape_of(op.result.type), values.shape, strict=True)
    result = np.full(
        [n if static is None else static for static, n in sizes], padding, values.dtype
    )
    (corner(result, values.shape) if result.ndim else result)[...] = values
    return result


def _load(op: tile.LoadOp, frame: Frame) -> list[Array]:
    if op.indices or not frame.view(op.memory).is_inside:
        values = _checked(op, frame, mask_of(op, frame)).read()
    else:
        values = frame[op.memory]
    return [padded(values, op, frame[op.padding] if op.padding else 0)]


def _checked(op: tile.AccessOp, frame: Frame, mask: Array) -> Lanes:
    lanes = lanes_of(op, frame)
    require_inside(op, op.memory, lanes, mask, frame)
    return lanes


def require_inside(
    op: Operation, memory: SSAValue, lanes: Lanes, mask: Array | bool, frame: Frame
) -> None:
    if tile.is_speculative(op):
        return
    if not frame.run.is_kernel:
        lanes.require_inside(mask)
    elif (outside := lanes.addresses[~lanes.inside & mask]).size:
        name, origin = root_of(memory).name_hint, frame.view(memory).origin
        element = f"element {int(outside[0]) - origin} of {f'%{name}' if name else 'a pointer'}"
        verb = "writes" if memory in written_operands(op) else "reads"
        where = f"{element}, {extent(origin, lanes.buffer.size)}"
        raise error_at(
            op, f"a lane that no mask turns off {verb} out of bounds, {where}", MASK_HINT
        )


def extent(origin: int, count: int) -> str:
    """Describes the memory of a pointer to element `origin` of a buffer."""
    last = count - origin - 1
    return f"whose memory is elements {-origin} to {last}" if origin else f"which has {count}"


def mask_of(op: tile.AccessOp, frame: Frame) -> Array:
    shape = frame.held(op.indices or op.memory).shape
    return corner(frame[op.mask] if op.mask else np.ones((), bool), shape)


def _store(op: tile.StoreOp, frame: Frame) -> list[Array]:
    if op.indices or op.mask or not frame.view(op.memory).is_inside:
        mask = mask_of(op, frame)
        _checked(op, frame, mask).write(corner(frame[op.value], mask.shape), mask)
    else:
        view = frame.view(op.memory)
        view.write(corner(frame[op.value], view.shape))
    return []


def _atomic(op: tile.AtomicOp, frame: Frame) -> list[Array]:
    mask = mask_of(op, frame)
    lanes = _checked(op, frame, mask)
    buffer, on = lanes.buffer, lanes.inside & mask
    addresses, values = lanes.addresses[on], corner(frame[op.value], mask.shape)[on]
    expected = corner(frame[op.expected], mask.shape)[on] if op.expected else None
    olds, waiting = np.empty_like(values), np.arange(values.size)
    while waiting.size:  # Each round takes the first lane that waits for each address.
        _, firsts = np.unique(addresses[waiting], return_index=True)
        now, waiting = waiting[firsts], np.delete(waiting, firsts)
        olds[now] = old = buffer[addresses[now]]
        new = evaluate(op.function, old, values[now]) if op.function else values[now]
        if expected is not None:
            new = evaluate("select", evaluate("veq", old, expected[now]), new, old)
        buffer[addresses[now]] = new
    if op.other is None:
        return []
    result = frame[op.other].copy()
    (corner(result, mask.shape) if result.ndim else result)[on] = olds
    return [result]


def _copy(op: memref.CopyOp, frame: Frame) -> list[Array]:
    shapes.require_shape("the source", frame.held(op.source).shape, frame.held(op.dest).shape)
    for memory in op.operands if frame.run.is_kernel else ():
        if not (view := frame.view(memory)).is_inside:
            require_inside(op, memory, view.lanes, True, frame)
    return [frame[op.source].view()]


def _same(op: memref.CastOp | memref.MemorySpaceCastOp, frame: Frame) -> list[MemRefView]:
    return [frame.view(op.source)]


HANDLERS: dict[type[Operation], Handler] = {
    memref.AddressOp: _address,
    memref.CastOp: _same,
    memref.CollapseShapeOp: _collapse,
    memref.CopyOp: _copy,
    memref.ExpandShapeOp: _expand,
    memref.LoadOp: lambda op, frame: [_element(op.source, op.indices, frame).read().copy()],
    memref.MemorySpaceCastOp: _same,
    memref.ReinterpretCastOp: _reinterpret,
    memref.StoreOp: _store_element,
    memref.SubviewOp: _subview,
    tile.AtomicOp: _atomic,
    tile.LeadingOp: lambda op, frame: [frame[op.source][: max(int(frame[op.count]), 0)]],
    tile.LoadOp: _load,
    tile.StoreOp: _store,
}
