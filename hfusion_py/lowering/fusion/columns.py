"""Splits a concat of a few columns into single ones, which the planner then puts in one kernel.

    concat(rgb, alpha)   ==>   concat(rgb[:, 0:1], rgb[:, 1:2], rgb[:, 2:3], alpha)

Each piece would otherwise be a kernel of its own, and be stored with gaps, an element at a time.
"""

from xdsl.ir import Block

from hfusion_py.analysis.concats import chain_to, is_concat, maskable_chain
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import estimate
from hfusion_py.dialect.builder import Builder
from hfusion_py.dialect.effects import erase
from hfusion_py.dialect.types import shape_of
from hfusion_py.dialect.upstream import tensor
from hfusion_py.dialect.walk import ops_of
from hfusion_py.targets.cpu import MOST_UNROLLED

_LEAST_ELEMENTS = 1 << 12
"""A smaller concat would not repay the longer compile."""


def split_columns(block: Block) -> None:
    inserts = (op for op in ops_of(block) if isinstance(op, tensor.InsertSliceOp))
    ends = [op for op in inserts if _is_narrow(op) and not maskable_chain(op)]
    if not ends:
        return
    shapes = Shapes(block)
    chains = [
        chain
        for chain in map(chain_to, ends)
        if is_concat(chain, shapes) and estimate(shapes.count(chain[0].dest)) >= _LEAST_ELEMENTS
    ]
    for op in (op for chain in chains for op in chain):
        _split(op, block)


def _is_narrow(op: tensor.InsertSliceOp) -> bool:
    """Whether it writes a part of each row, and the rows are short."""
    total = (shape_of(op.dest.type) or [None])[-1]
    return total is not None and 2 < total <= MOST_UNROLLED and op.sizes[-1] != total


def _split(op: tensor.InsertSliceOp, block: Block) -> None:
    (*offsets, first), (*sizes, count) = op.offsets, op.sizes
    if not (isinstance(first, int) and isinstance(count, int)):
        return
    if count < 2 or op.dropped_dims or op.strides[-1] != 1:
        return
    builder, whole, ones = Builder(block), op.dest, [1] * len(op.sizes)
    builder.before, builder.location = op, op.location
    for number in range(count):
        start = [*[0] * len(sizes), number]
        column = builder.add(tensor.ExtractSliceOp(op.source, start, [*sizes, 1], ones))
        place = [*offsets, first + number]
        whole = builder.add(tensor.InsertSliceOp(column, whole, place, [*sizes, 1], op.strides))
    op.result.replace_all_uses_with(whole)
    erase(op)
