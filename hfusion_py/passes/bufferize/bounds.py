"""Decides which of the accesses in triton-ascend's IR must stay inside their buffers.

That IR applies a mask that is no box after an unmasked access. Where the mask can be recovered it
moves onto the access. Where one may have been lost, the access is marked speculative. Every other
access is the kernel's own, so a lane of it outside its buffer is an error.

    %t = tile.load %view                       %t = tile.load %view where %mask
    %v = arith.select %mask, %t, %other   ==>  %v = arith.select %mask, %t, %other
"""

from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue, Use

from hfusion_py.analysis.control import ops_under, root_of
from hfusion_py.dialect import hfusion, tile
from hfusion_py.dialect.types import is_shaped, shape_of
from hfusion_py.dialect.upstream import arith, linalg, memref, scf, tensor
from hfusion_py.passes.bufferize.idioms import put
from hfusion_py.passes.rewrite import replace

_SELECTS = (arith.SelectOp, hfusion.SelectOp)
_MOVES = (hfusion.LoadOp, linalg.BroadcastOp, linalg.FillOp, linalg.TransposeOp)


def bound_accesses(body: Block) -> None:
    ops = list(ops_under(body))
    loads = [op for op in ops if isinstance(op, tile.LoadOp)]
    read = {root_of(op.memory) for op in loads}
    for op in ops:
        if isinstance(op, tile.WriteOp):
            merges = isinstance(op, tile.AtomicOp) or root_of(op.memory) in read
            tile.set_speculative(op, merges and not op.mask and _is_selected(op.value))
        elif isinstance(op, memref.CopyOp):  # One row of a gather, into the tile that holds all.
            readers = (load for load in loads if root_of(load.memory) is root_of(op.dest))
            tile.set_speculative(op, any(_may_be_masked(load.result) for load in readers))
    for load in loads:
        if not load.indices and None in shape_of(load.memory.type):
            continue  # Its mask was a box, and has become the view's sizes.
        if mask := _mask_after(load):
            masked = tile.LoadOp(load.memory, load.result.type, load.indices, load.padding, mask)
            replace(load, put(masked, load).results)
        else:
            tile.set_speculative(load, _may_be_masked(load.result))


def _mask_after(load: tile.LoadOp) -> SSAValue | None:
    """The mask of the selects that are the load's only users, if the load can see it."""
    uses = list(load.result.uses)
    if load.mask or not all(_drops_lanes(use) and use.index == 1 for use in uses):
        return None
    masks = {use.operation.operands[0] for use in uses}
    if len(masks) != 1 or not is_shaped(load.result.type):
        return None
    (mask,), op = masks, load.next_op
    while op is not None and op is not mask.owner:
        op = op.next_op
    is_earlier = op is None and all(use.operation.parent is load.parent for use in uses)
    return mask if is_earlier and shape_of(mask.type) == shape_of(load.result.type) else None


def _drops_lanes(use: Use) -> bool:
    return isinstance(use.operation, _SELECTS) and use.index in (1, 2)


def _may_be_masked(value: SSAValue) -> bool:
    for use in _uses_through_moves(value):
        op = use.operation
        is_old_value = isinstance(op, tile.AtomicOp) and op.other is value
        is_masked = isinstance(op, tile.WriteOp) and op.mask is not None  # The masks were merged.
        # A tile of every other element is loaded whole, and then sliced.
        is_thinned = isinstance(op, tensor.ExtractSliceOp) and set(op.strides) != {1}
        if _drops_lanes(use) or is_old_value or is_masked or is_thinned:
            return True
    return False


def _uses_through_moves(value: SSAValue) -> Iterator[Use]:
    values = [value]
    for moved in values:
        for use in moved.uses:
            yield use
            op, loop = use.operation, use.operation.parent_op()
            if isinstance(op, scf.YieldOp) and loop and tile.LANE_LOOP in loop.attributes:
                values.append(loop.results[use.index])
            elif _moves(op):
                values += [result for result in op.results if result not in values]


def _moves(op: Operation) -> bool:
    return op.dialect_name() == "tensor" or isinstance(op, _MOVES)


def _is_selected(value: SSAValue) -> bool:
    """Whether a select may have put the old value, or a neutral one, into the masked lanes."""
    op = value.owner
    if isinstance(op, Operation) and _moves(op):
        return any(map(_is_selected, op.operands))
    return isinstance(op, _SELECTS)
