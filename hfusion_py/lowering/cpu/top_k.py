"""A top-k as a reduction, where its k results fit the lanes of one vector."""

from typing import cast

from xdsl.dialects.builtin import IntegerAttr, StringAttr, i64
from xdsl.irdl import irdl_op_definition, prop_def

from hfusion_py.dialect import vec
from hfusion_py.lowering.builder import VecBuilder

_MOST = 64
"""The widest vector. Its network already takes LLVM a third of a second."""


@irdl_op_definition
class LeadersOp(vec.ReductionOp):
    """In each lane, what `vec.sort` gives for the one wanted column that falls in that lane.

    It lives only inside the native backend, where a row's value is a whole vector.
    """

    name = "vec.leaders"

    how = prop_def(StringAttr)
    count = prop_def(IntegerAttr)

    def __init__(self, sort: vec.SortOp) -> None:
        super().__init__(
            operands=[sort.source],
            result_types=[vec.TileType.of(sort.tile.element, vec.Shape.ROW)],
            properties={"how": sort.how, "count": IntegerAttr(cast(int, sort.count), i64)},
        )


def _sorts(kernel: vec.KernelOp) -> list[vec.SortOp]:
    return [op for op in kernel.body_ops() if isinstance(op, vec.SortOp)]


def needs_a_sort(kernel: vec.KernelOp) -> bool:
    """Whether it has one that cannot be a reduction. An element and its position share 64 bits."""
    columns = kernel.sizes[-1]
    has_room = isinstance(columns, int) and 0 < columns < 1 << 30
    return not all(
        has_room and 0 < abs(op.count or 0) <= _MOST and vec.tile_of(op.source).element.bits <= 32
        for op in _sorts(kernel)
    )


def with_leaders(kernel: vec.KernelOp) -> vec.KernelOp:
    if not _sorts(kernel) or needs_a_sort(kernel):
        return kernel
    kernel = kernel.clone()
    builder = VecBuilder(kernel.body.block)
    for op in _sorts(kernel):
        builder.before, builder.location = op, op.location
        leaders = builder.add(LeadersOp(op))
        op.result.replace_all_uses_with(builder.broadcast(leaders, vec.Shape.FULL))
        kernel.body.block.erase_op(op)
    return kernel
