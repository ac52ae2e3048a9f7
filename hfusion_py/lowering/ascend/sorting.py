"""Sorts of rows that a tile holds: how much of one is needed, and what follows its positions."""

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Shape
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.elements import F16, I8

SORTED_RUN = 32
"""`Sort32` takes so many at a time, so a sorted row is padded to a multiple of it."""


def permuted(x: Lanes, positions: Lanes, keep: SSAValue) -> Lanes:
    builder = x.builder
    if x.element.is_bool:
        return permuted(x.to(F16), positions, keep) > 0
    if x.element == I8:
        return permuted(x.to(F16), positions, keep).to(I8, saturate=True)
    source = builder.broadcast(x, Shape.FULL).value
    return builder.build(vec.PermuteOp(source, positions.value, keep))


def sort_behind(kernel: vec.KernelOp, op: vec.GatherOp) -> vec.SortOp | None:
    """The kernel's own argsort, if `op` only permutes each row by it."""
    (index, _, extent), *others = op.lookups
    while isinstance(index.owner, vec.CastOp):
        index = index.owner.source
    if others or op.view.strides[-1] != 0 or extent != kernel.sizes[-1]:
        return None
    sort = index.owner
    return sort if isinstance(sort, vec.SortOp) and sort.gives_position else None


def siblings(sort: vec.SortOp) -> list[vec.SortOp]:
    """The ops that give the values and the positions of one sort."""
    users = (use.operation for use in sort.source.uses)
    return [op for op in users if isinstance(op, vec.SortOp) and op.descending == sort.descending]


def needed(kernel: vec.KernelOp, sort: vec.SortOp) -> vec.Index:
    """How many of the first results of the sort matter: k for a top-k, and else all."""
    pending, seen = list[Operation](siblings(sort)), set[Operation]()
    counts = [op.count or 0 for op in siblings(sort)]
    prefixes: set[vec.Index | None] = set()
    while pending:
        for user in {use.operation for use in pending.pop().results[0].uses} - seen:
            seen.add(user)
            if is_sink(user):
                prefixes.add(prefix_of(user))
            else:
                pending.append(user)
    if len(prefixes) == 1 and (prefix := prefixes.pop()) is not None:
        return prefix
    return max(counts) if min(counts) > 0 else kernel.sizes[-1]


def is_sink(op: Operation) -> bool:
    """Whether a lane of its operands can matter other than to that lane, or later ones."""
    return isinstance(op, vec.WriteOp | vec.ReductionOp | vec.SortOp | vec.IndexOp)


def prefix_of(sink: Operation) -> vec.Index | None:
    """The k, if this store or reduction masks all but the first k lanes of a row."""
    if isinstance(sink, vec.ScatterOp):
        return next((one.extent for one in sink.lookups if _counts_columns(one.index)), None)
    chosen = sink.source.owner if isinstance(sink, vec.ReduceOp) else None
    if not isinstance(chosen, vec.MapOp) or chosen.function != "select":
        return None
    mask, _, otherwise = chosen.ins
    if not isinstance(test := mask.owner, vec.MapOp) or test.function != "vult":
        return None
    lane, end = test.ins
    if not _counts_columns(lane) or constant_of(otherwise) is None:
        return None
    if isinstance(end.owner, vec.IotaOp) and not any(end.owner.view.strides):
        return end.owner.view.offset
    return None if (constant := constant_of(end)) is None else int(constant)


def _counts_columns(index: SSAValue) -> bool:
    """Whether `index` is the number of the column. A kernel of one row has a stride for it too."""
    if not isinstance(op := index.owner, vec.IotaOp):
        return False
    kernel = op.parent_op()
    assert isinstance(kernel, vec.KernelOp)
    *others, along = op.view.strides
    moves = any(stride != 0 and n != 1 for stride, n in zip(others, kernel.sizes, strict=False))
    return op.view.offset == 0 and along == 1 and not moves
