"""Chains of `tensor.insert_slice`, which is what concat, stack, pad and interleave become."""

from collections.abc import Sequence
from typing import TypeGuard

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.dialect.upstream.tensor_and_memref import AliasingOp

Chain = list[tensor.InsertSliceOp]

_MOST_MASKED = 4


def _next_insert(op: tensor.InsertSliceOp) -> tensor.InsertSliceOp | None:
    user = op.result.get_user_of_unique_use()
    return user if isinstance(user, tensor.InsertSliceOp) and user.dest is op.result else None


def chain_from(first: tensor.InsertSliceOp) -> Chain:
    chain = [first]
    while following := _next_insert(chain[-1]):
        chain.append(following)
    return chain


def chain_to(last: Operation | Block) -> Chain:
    """The chain that ends in `last`. It is empty unless `last` is a chain's final insert."""
    if not isinstance(last, tensor.InsertSliceOp) or _next_insert(last):
        return []
    chain = [last]
    while isinstance(op := chain[-1].dest.owner, tensor.InsertSliceOp) and _next_insert(op):
        chain.append(op)
    return chain[::-1]


def is_partition(chain: Chain, shapes: Shapes) -> bool:
    """Whether the chain writes each element once, as a concat or an interleave does."""
    uneven = 0
    for dim, extent in enumerate(shapes.of(chain[0].dest)):
        windows = [
            tuple(shapes.solved(entries[dim]) for entries in (op.offsets, op.sizes, op.strides))
            for op in chain
        ]
        if any(window != (0, extent, 1) for window in windows):
            uneven += 1
            if not (_are_adjacent(windows, extent) or _are_interleaved(windows, extent)):
                return False
    return uneven == 1 or len(chain) == 1


def concat_behind(value: SSAValue, shapes: Shapes) -> Chain:
    """The concat that produces `value`, looking through reshapes, if it has no other user."""
    while value.has_one_use() and is_reshape(value.owner):
        value = value.owner.operands[0]
    chain = chain_to(value.owner)
    return chain if value.has_one_use() and is_concat(chain, shapes) else []


def is_concat(chain: Chain, shapes: Shapes) -> bool:
    starts_empty = bool(chain) and isinstance(chain[0].dest.owner, tensor.EmptyOp)
    return starts_empty and is_partition(chain, shapes)


def _are_adjacent(windows: Sequence[Sequence[Size]], extent: Size) -> bool:
    end: Size = 0
    for offset, size, stride in windows:
        if (offset, stride) != (end, 1):
            return False
        end = end + size
    return end == extent


def _are_interleaved(windows: Sequence[Sequence[Size]], extent: Size) -> bool:
    count = len(windows)
    starts = {
        offset for offset, size, stride in windows if (size * count, stride) == (extent, count)
    }
    return starts == set(range(count))


def maskable_chain(last: Operation, *, if_reduced: bool = False) -> Chain:
    """The chain, if kernels could read its pieces under masks rather than have it assembled.

    A chain whose result must be stored anyway is assembled in memory instead. A pad is the
    exception, since assembling it would write its interior twice. With `if_reduced`, so is a chain
    that is also reduced, since one kernel can then do both.
    """
    chain = chain_to(last)
    if not 0 < len(chain) <= _MOST_MASKED or any(s != 1 for op in chain for s in op.strides):
        return []
    is_pad = isinstance(chain[0].dest.owner, linalg.FillOp)
    if is_pad or not is_stored(whole := chain[-1].result):
        return chain
    is_updated = any(pattern_of(use.operation) is Pattern.INSERT for use in whole.uses)
    is_new = isinstance(chain[0].dest.owner, tensor.EmptyOp) and not is_updated
    return chain if if_reduced and is_new and _is_reduced(whole) else []


def _is_reduced(value: SSAValue, depth: int = 4) -> bool:
    """Whether a reduction reads `value`, at once or after a few element-wise ops."""
    return any(
        (pattern := pattern_of(use.operation)) is Pattern.REDUCE
        or (pattern is Pattern.MAP and depth and _is_reduced(use.operation.results[0], depth - 1))
        for use in value.uses
    )


def is_stored(value: SSAValue) -> bool:
    """Whether some user needs `value` in memory, directly or through reshapes."""
    return any(
        pattern_of(user := use.operation) is Pattern.HOST
        or (pattern_of(user) is Pattern.INSERT and use.index > 0)
        or (is_reshape(user) and is_stored(user.results[0]))
        for use in value.uses
    )


def is_reshape(op: Operation | Block) -> TypeGuard[AliasingOp]:
    return isinstance(op, AliasingOp) and op.coordinates is None
