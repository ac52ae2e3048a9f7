"""Turns a sort of which only a few columns are read into a selection.

The sort is marked with those columns. That is all, unless it is an argsort of a very long row,
which would hold several copies of it. Then each piece of the row gives up its best k, and only
those are sorted together. Both rounds are stable, so ties come out as they did.

                               %best = argsort(%x as [m, n / m])[:, :k] + (each piece's start)
    %order = argsort(%x)       %top = %best[argsort(%x[%best])[:k]]
    %z = %order[:k]       ==>  %order = %top[min(iota, k - 1)]
                               %z = %order[:k]

Fusion computes the last gather only where the slice reads it.
"""

from collections.abc import Iterator
from typing import cast

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.base.syntax import int_array, known
from hfusion_py.dialect.hfusion.ordering import READ_COLUMNS
from hfusion_py.dialect.interfaces import Coordinate, destinations
from hfusion_py.dialect.types import element_of, scalar_type, shape_of, tensor_type
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.numerics.elements import I32
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.targets.cpu import top_k_fits

PIECE = 1 << 16
"""The least length of a piece."""
SHRINKS = 16
"""A piece is at least so many times as long as what it gives up."""
_LEAST_PIECES = 4
_DEEPEST = 8
"""How many ops may lie between a sort and the slice that cuts it short."""
_UNKNOWN = Coordinate(None, stride=0)


def select(op: Operation, builder: Rewriter) -> list[SSAValue] | None:
    op.attributes.pop(READ_COLUMNS, None)  # The text may have been edited since.
    if not isinstance(op, hfusion.SortOp) or not (length := shape_of(op.source.type)[-1]):
        return None
    axis = len(shape_of(op.source.type)) - 1
    ends = [end for result in op.results for end in _ends_read(result, axis, _DEEPEST)]
    start, stop = min(ends, default=0), max(ends, default=length) + 1
    if not 0 <= start < stop <= length or 2 * (stop - start) >= length:
        return None
    op.attributes[READ_COLUMNS] = int_array([start, stop])
    count = min(stop, length - start)
    pieces = length // max(PIECE, SHRINKS * count)
    if pieces < _LEAST_PIECES or top_k_fits(count, length, element_of(op.source.type).bits):
        return None
    # A sort of values alone selects within one copy of its row, and faster.
    if not (op.with_indices and op.results[1].first_use and all(shape_of(op.source.type))):
        return None
    return _in_two_rounds(op, builder, pieces, count, from_end=count < stop)


def _in_two_rounds(
    op: hfusion.SortOp, builder: Rewriter, pieces: int, count: int, *, from_end: bool
) -> list[SSAValue]:
    *outer, length = sizes = cast(tuple[int, ...], shape_of(op.source.type))
    rounds, piece = _Rounds(builder, op, count, from_end), length // pieces
    last = (pieces - 1) * piece  # The last piece takes what is left over.
    groups = rounds.first(0, pieces - 1, piece), rounds.first(last, 1, length - last)
    places = builder.flattened(builder.add(tensor.ConcatOp(groups, len(outer))), len(outer))
    places = rounds.taken(places, rounds.best(rounds.taken(op.source, places)))

    emit = TensorEmitter(builder, sizes)
    first = emit.constant(length - count if from_end else 0, I32)
    at = emit.apply("sub", emit.indices(len(outer), I32), first)
    at = emit.apply("max_signed", at, emit.constant(0, I32))
    at = emit.apply("min_signed", at, emit.constant(count - 1, I32))
    return [rounds.taken(short, at) for short in (rounds.taken(op.source, places), places)]


def _ends_read(value: SSAValue, axis: int, depth: int) -> Iterator[int]:
    """Positions along `axis`. Nothing outside the least and the greatest of them is read."""
    length = shape_of(value.type)[axis]
    for op in {use.operation for use in value.uses}:
        dim, offset, stride = _passed_on(op, value, axis) if depth else _UNKNOWN
        if not (length and isinstance(offset, int) and isinstance(stride, int) and stride):
            yield from (0, (length or 1 << 62) - 1)
        else:
            ends = [0] if dim is None else _ends_read(op.results[0], dim, depth - 1)
            yield from (offset + stride * end for end in ends)


def _passed_on(op: Operation, value: SSAValue, axis: int) -> Coordinate:
    """Which position along an axis of `value` each element of the op's result reads."""
    if not op.results or value in destinations(op):
        return _UNKNOWN
    if isinstance(op, tensor.ExtractSliceOp | linalg.TransposeOp):
        return op.coordinates[axis]
    return Coordinate(axis) if isinstance(op, StructuredOp) else _UNKNOWN


class _Rounds:
    def __init__(self, builder: Rewriter, op: hfusion.SortOp, count: int, from_end: bool) -> None:
        self.builder, self.op, self.count, self.from_end = builder, op, count, from_end

    def columns(self, value: SSAValue, start: int, count: int) -> SSAValue:
        *outer, _ = self.builder.sizes(value)
        sizes, offsets = [*outer, count], [*[0] * len(outer), start]
        type = tensor_type(known(sizes), scalar_type(value.type))
        return self.builder.add(
            tensor.ExtractSliceOp(value, offsets, sizes, [1] * len(sizes), type)
        )

    def best(self, rows: SSAValue) -> SSAValue:
        """The wanted end of each row's argsort."""
        sort = self.builder.insert(hfusion.SortOp(rows, self.op.descending, with_indices=True))
        start = cast(int, shape_of(rows.type)[-1]) - self.count if self.from_end else 0
        return self.columns(sort.results[1], start, self.count)

    def first(self, start: int, pieces: int, length: int) -> SSAValue:
        """`best` of each of these pieces, as positions in the whole row."""
        builder, cut = self.builder, self.columns(self.op.source, start, pieces * length)
        *outer, _ = builder.sizes(cut)
        places = self.best(builder.unflattened(cut, [*outer, pieces, length], len(outer)))
        emit = TensorEmitter(builder, builder.sizes(places))
        starts = emit.arange([*[0] * len(outer), length, 0], I32)
        return emit.apply("add", places, emit.apply("add", starts, emit.constant(start, I32)))

    def taken(self, rows: SSAValue, at: SSAValue) -> SSAValue:
        init = self.builder.empty(sizes := self.builder.sizes(at), scalar_type(rows.type))
        return self.builder.add(hfusion.GatherOp(rows, at, init, len(sizes) - 1))
