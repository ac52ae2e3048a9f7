"""Where the elements of a memref lie. A layout's offset is the caller's to add to its address."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import AffineMapAttr, MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind

from hfusion_py.dialect.types import Shape, shape_of

_LINEAR = (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul)


def declared_strides(type: Attribute) -> Shape | None:
    """The strides that a layout fixes, in elements. None if no strides can describe it."""
    rank = len(shape_of(type))
    layout = type.layout if isinstance(type, MemRefType) else NoneAttr()
    if isinstance(layout, StridedLayoutAttr):
        return tuple(layout.get_strides())
    if not isinstance(layout, AffineMapAttr) or layout.data == layout.data.identity(rank):
        return (None,) * rank
    map, (origin, *steps) = (
        layout.data,
        [[int(a == b) for b in range(rank)] for a in range(-1, rank)],
    )
    parts = [part for result in map.results for part in result.dfs()]
    if (map.num_dims, map.num_symbols, len(map.results)) != (rank, 0, 1) or any(
        isinstance(part, AffineBinaryOpExpr) and part.kind not in _LINEAR for part in parts
    ):
        return None
    return tuple(map.eval(step, [])[0] - map.eval(origin, [])[0] for step in steps)


def strides_at(declared: Shape, shape: Sequence[Any]) -> list[Any]:
    """For sizes that are numbers or symbols. A stride that is left open is taken as dense."""
    strides, reach = [], 1
    for stride, size in zip(reversed(declared), reversed(shape), strict=True):
        strides.append(reach if stride is None else stride)
        reach = strides[-1] * size
    return strides[::-1]


def overlaps_itself(shape: Sequence[int], strides: Sequence[int], width: int = 1) -> bool:
    reach = width
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def is_addressable(type: Attribute) -> bool:
    """Whether kernels can work in the declared layout: each element has an address of its own."""
    declared, shape = declared_strides(type), [2 if n is None else n for n in shape_of(type)]
    if declared is None or any(stride is not None and stride < 0 for stride in declared):
        return False
    return 0 in shape or not overlaps_itself(shape, strides_at(declared, shape))


def strided_layout(type: Attribute) -> Shape | None:
    """The declared strides of a memref that kernels address by them; None for a dense one."""
    if not isinstance(type, MemRefType) or isinstance(type.layout, NoneAttr):
        return None
    declared = declared_strides(type)
    if declared is None or not is_addressable(type):
        return None
    reach: int | None = 1
    for stride, size in zip(reversed(declared), reversed(shape_of(type)), strict=True):
        if stride not in (None, reach):
            return declared
        reach = None if reach is None or size is None else reach * size
    return None
