"""Strided loads and stores that share a span of memory, as `x[0::2]` and `x[1::2]` do.

A target can move the whole span at once, and shuffle its elements in registers or fast memory.
"""

from typing import TypeVar

from hfusion_py.dialect import vec

Access = TypeVar("Access", vec.LoadOp, vec.StoreOp)


def span_of(op: Access) -> list[tuple[Access, int]]:
    """The accesses that share `op`'s span, in address order, each with its lane in the span."""
    (offset, strides), group = op.view, list[tuple[Access, int]]()
    if not isinstance(stride := strides[-1], int) or stride < 2 or not isinstance(offset, int):
        return [(op, 0)]
    alike = [
        (other.view.offset, other)
        for other in (op.parent.ops if op.parent else ())
        if isinstance(other, type(op))
        and vec.ADDRESS not in other.attributes
        and (other.buffer, other.view.strides) == (op.buffer, strides)
    ]
    start = None
    for at, other in sorted(((n, x) for n, x in alike if isinstance(n, int)), key=lambda p: p[0]):
        if start is None or at >= start + stride:
            if any(member is op for member, _ in group):
                break
            start, group = at, []
        group.append((other, at - start))
    return group


def filling(op: Access, widest: int) -> list[Access]:
    """The accesses of its span, if together they touch every element of it once. Otherwise none."""
    stride = op.view.strides[-1]
    if not isinstance(stride, int) or not 1 < stride <= widest:
        return []
    group, lanes = zip(*span_of(op), strict=True)
    is_atomic = any(isinstance(one, vec.StoreOp) and one.combiner for one in group)
    return list(group) if list(lanes) == list(range(stride)) and not is_atomic else []
