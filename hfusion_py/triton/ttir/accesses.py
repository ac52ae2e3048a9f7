"""Triton's loads, stores and atomics as `tile` ops, which keep their masks.

%p = tt.addptr (splat %x), %start + arange       %view = memref.reinterpret_cast %x
%v = tt.load %p, %start + arange < %n, 0.0  ==>      offset: [%start], sizes: [%length]
                                                 %v = tile.load %view padded %zero
"""

from collections.abc import Sequence
from functools import reduce
from math import nan
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr, i64
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import tile
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import (
    INDEX,
    element_of,
    is_shaped,
    scalar_type,
    tensor_type,
)
from hfusion_py.dialect.upstream import arith, cf, memref, tensor
from hfusion_py.passes.rewrite import constant_index
from hfusion_py.triton.ttir.offsets import Box, as_index, sizes_of
from hfusion_py.triton.ttir.source import setting
from hfusion_py.triton.ttir.tiles import BlockPointer, Pointer, TileBuilder

_PAD_NAN, _SHORTEST_ROW = 2, 8
_WRAPS = "the 32-bit offsets of this tile overflow: compute them as tl.int64"
_BELOW_ZERO = (
    "this block starts below 0, a bound that triton-ascend 3.2.0 does not check: "
    "use a tile of pointers with a mask"
)
_ATOMICS = (
    *("vand", "vor", "vxor", "add", "add", "max_signed", "min_signed"),
    *("max_unsigned", "min_unsigned", tile.EXCHANGE),
)
"""By Triton's numbers for them, from 1."""
_ON_FLOATS = {"max_signed": "maxf", "min_signed": "minf"}


class _Lanes(NamedTuple):
    memory: SSAValue
    indices: SSAValue | None
    mask: SSAValue | None
    """What is left of the mask, once its box has become the sizes of `memory`."""


def _lanes(builder: TileBuilder, pointer: Pointer, mask: SSAValue | None) -> _Lanes:
    if mask and (scalar := builder.scalar_of(mask)) and constant_index(scalar):
        mask = None
    if (affine := builder.offsets.affine(pointer.offset, builder)) is None:
        indices, widening = pointer.offset, pointer.offset.owner
        if isinstance(widening, arith.ExtSIOp) and element_of(widening.ins[0].type).bits == 32:
            indices = widening.ins[0]
        return _Lanes(pointer.base, indices, mask)
    sizes = sizes_of(pointer.offset)
    box = builder.offsets.box(mask) if mask and sizes else Box(sizes or (1,), not mask)
    for guard in dict.fromkeys(affine.guards + box.guards):
        _require(builder, guard, _WRAPS)
    view = builder.strided_view(pointer.base, affine.offset, box.lengths, affine.strides or (1,))
    return _Lanes(view, None, None if box.is_exact else mask)


def _require(builder: TileBuilder, condition: SSAValue, message: str) -> None:
    builder.insert(cf.AssertOp(condition, message)).attributes[tile.BOUNDS_CHECK] = UnitAttr()


def _is_by_rows(builder: TileBuilder, pointer: Pointer, mask: SSAValue | None) -> bool:
    """Whether the access picks whole rows, as an embedding does, and so can copy each of them."""
    offsets, sizes = builder.offsets, sizes_of(pointer.offset)
    if len(sizes) != 2 or sizes[1] < _SHORTEST_ROW or offsets.affine(pointer.offset, builder):
        return False
    return offsets.row_step(pointer.offset) == 1 and (not mask or offsets.box(mask).is_exact)


def _copy_rows(
    builder: TileBuilder, pointer: Pointer, mask: SSAValue | None, local: SSAValue, is_load: bool
) -> None:
    count, width = sizes_of(pointer.offset)
    box = builder.offsets.box(mask) if mask else Box((count, width))
    for guard in box.guards:
        _require(builder, guard, _WRAPS)
    ends = builder.add(tensor.ExtractSliceOp(pointer.offset, [0, 0], [count, 2], [1, width - 1]))
    body, length = builder.inner([INDEX]), box.lengths[1]
    (row,) = body.block.args
    first, last = (
        as_index(body.add(tensor.ExtractOp(ends, [row, body.index(n)])), body) for n in (0, 1)
    )
    span = body.index(body.compute("sub", last, first))
    _require(body, body.add(arith.CmpiOp(span, body.index(width - 1), "eq")), _WRAPS)
    theirs = body.strided_view(pointer.base, first, [length], [1])
    ours = body.strided_view(local, body.compute("mul", row, width), [length], [1])
    body.insert(memref.CopyOp(theirs, ours) if is_load else memref.CopyOp(ours, theirs))
    builder.loop(0, box.lengths[0], body)


def load(
    builder: TileBuilder,
    pointer: Pointer,
    mask: SSAValue | None = None,
    other: SSAValue | None = None,
) -> SSAValue:
    sizes, element = sizes_of(pointer.offset), scalar_type(pointer.base.type)
    type, padding = tensor_type(sizes, element) if sizes else element, None
    if _is_by_rows(builder, pointer, mask):
        local = builder.insert(memref.AllocOp(sizes, element)).result
        if other:
            builder.insert(tile.StoreOp(builder.scalar_of(other) or other, local))
        _copy_rows(builder, pointer, mask, local, is_load=True)
        return builder.insert(tile.LoadOp(local, type)).result
    memory, indices, rest = _lanes(builder, pointer, mask)
    if other and not rest:
        padding = builder.scalar_of(other)
    value = builder.insert(tile.LoadOp(memory, type, indices, padding, rest)).result
    if mask and other and not padding:
        return builder.add(arith.SelectOp(mask, value, other))
    return value


def store(
    builder: TileBuilder, pointer: Pointer, value: SSAValue, mask: SSAValue | None = None
) -> None:
    sizes, value = sizes_of(value), builder.scalar_of(value) or value
    if _is_by_rows(builder, pointer, mask):
        local = builder.insert(memref.AllocOp(sizes, scalar_type(value.type))).result
        builder.insert(tile.StoreOp(value, local))
        _copy_rows(builder, pointer, mask, local, is_load=False)
    else:
        builder.insert(tile.StoreOp(value, *_lanes(builder, pointer, mask)))


def atomic(
    op: Operation,
    builder: TileBuilder,
    pointer: Pointer,
    value: SSAValue,
    mask: SSAValue | None = None,
    expected: SSAValue | None = None,
) -> SSAValue:
    """Gives the old values, and 0 in the lanes that are off."""
    function = tile.EXCHANGE if expected else _ATOMICS[setting(op, "atomic_rmw_op") - 1]
    if element_of(value.type).is_float:
        function = _ON_FLOATS.get(function, function)
    lanes, other = _lanes(builder, pointer, mask), None
    if op.results[0].first_use:
        other = builder.full(0, tensor_type(sizes_of(value) or (1,), scalar_type(value.type)))
    old = builder.insert(tile.AtomicOp(function, value, *lanes, expected, other)).result
    if old and not is_shaped(value.type):
        return builder.add(tensor.ExtractOp(old, [builder.index(0)]))
    return old or value


def window(
    builder: TileBuilder, block: BlockPointer, sizes: Sequence[int], checked: Sequence[int]
) -> tuple[Pointer, SSAValue | None]:
    """A block pointer's tile of pointers, and the mask that keeps the `checked` axes in bounds."""
    lines = [
        builder.elementwise(
            arith.AddiOp(builder.splat(builder.wide(start), [n]), builder.arange(0, n, i64))
        )
        for start, n in zip(block.starts, sizes, strict=True)
    ]
    masks = []
    for axis in checked:
        start, line = builder.wide(block.starts[axis]), lines[axis]
        if (known_start := constant_index(start)) is None or known_start < 0:
            zero = builder.constant(0, i64)
            _require(builder, builder.add(arith.CmpiOp(start, zero, "sge")), _BELOW_ZERO)
        end = builder.splat(builder.wide(block.shape[axis]), sizes_of(line))
        inside = builder.elementwise(arith.CmpiOp(line, end, "slt"))
        masks.append(builder.along(inside, axis, sizes))
    return _strided(builder, block.array, lines, block.strides), _all(builder, masks)


def _strided(
    builder: TileBuilder, start: Pointer, lines: Sequence[SSAValue], strides: Sequence[SSAValue]
) -> Pointer:
    """The pointers whose coordinate along each axis is in that axis's line."""
    sizes = [sizes_of(line)[0] for line in lines]
    pointer = Pointer(start.base, builder.splat(start.offset, sizes))
    for axis, (line, stride) in enumerate(zip(lines, strides, strict=True)):
        steps = builder.elementwise(arith.MuliOp(line, builder.splat(stride, sizes_of(line))))
        pointer = builder.advanced(pointer, builder.along(steps, axis, sizes))
    return pointer


def _all(builder: TileBuilder, masks: Sequence[SSAValue]) -> SSAValue | None:
    return reduce(lambda a, b: builder.elementwise(arith.AndIOp(a, b)), masks) if masks else None


def load_block(op: Operation, builder: TileBuilder, block: BlockPointer) -> SSAValue:
    """A descriptor checks every axis, and pads with 0."""
    type, checked = op.results[0].type, setting(op, "boundaryCheck")
    sizes = sizes_of(op.results[0])
    pointer, mask = window(builder, block, sizes, range(len(sizes)) if checked is None else checked)
    other = builder.full(nan if setting(op, "padding") == _PAD_NAN else 0, type)
    is_padded = mask and (checked is None or setting(op, "padding"))
    return load(builder, pointer, mask, other if is_padded else None)


def store_block(op: Operation, builder: TileBuilder, block: BlockPointer, value: SSAValue) -> None:
    checked, sizes = setting(op, "boundaryCheck"), sizes_of(value)
    pointer, mask = window(builder, block, sizes, range(len(sizes)) if checked is None else checked)
    store(builder, pointer, value, mask)


def index_select(
    op: Operation, builder: TileBuilder, array: Pointer, index: SSAValue, *rest: SSAValue
) -> SSAValue:
    """Ascend's `index_select_simd`: a window on a dense array, with one axis picked by `index`."""
    sizes, dim = sizes_of(op.results[0]), setting(op, "dim")
    if len(rest) != 2 * len(sizes):
        raise error_at(op, "index_select_simd needs a size and an offset for each axis")
    wide = list(map(builder.wide, rest))
    lines, masks, strides = [], [], [builder.constant(1, i64)]
    for axis, size in enumerate(sizes):
        start, end = (builder.splat(n, [size]) for n in (wide[len(sizes) + axis], wide[axis]))
        lines.append(builder.add(arith.AddiOp(start, builder.arange(0, size, i64))))
        if axis != dim:
            masks.append(
                builder.along(builder.add(arith.CmpiOp(lines[-1], end, "slt")), axis, sizes)
            )
    lines[dim] = builder.wide(index)
    for extent in wide[len(sizes) - 1 : 0 : -1]:
        strides.insert(0, builder.add(arith.MuliOp(extent, strides[0])))
    return load(builder, _strided(builder, array, lines, strides), _all(builder, masks))
