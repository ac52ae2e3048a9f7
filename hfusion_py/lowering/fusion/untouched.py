"""Moves the part of an array that a function leaves unchanged once, or not at all.

An updated copy becomes a concat, so that the window is not written twice. A concat that overwrites
the memref from which one of its pieces comes becomes an update, so that this piece stays put.

    insert(a into x[:n])           ==>  concat(a, x[n:])
    x[:] = concat(a, x[n:])        ==>  x[:n] = a
"""

from xdsl.ir import Block, SSAValue

from hfusion_py.analysis.concats import Chain, chain_to, is_concat
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.analysis.sizes import Size, is_nonnegative
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.types import scalar_type, tensor_type
from hfusion_py.dialect.upstream import bufferization, tensor

_Slice = tensor.InsertSliceOp | tensor.ExtractSliceOp


def spare_untouched(block: Block) -> None:
    """Rewrites the body of a function."""
    chains = [chain for op in block.ops if (chain := chain_to(op))]
    if not chains:
        return
    shapes, changed = Shapes(block), False
    for chain in chains:
        if is_concat(chain, shapes):
            changed |= _leave_in_place(chain, shapes)
        elif chain[0].dest in block.args and (gaps := _gaps(chain, shapes)):
            _as_concat(block, chain, *gaps, shapes)
    if changed:
        erase_dead(block)


def _window(op: _Slice, shapes: Shapes) -> list[tuple[Size, ...]]:
    entries = zip(op.offsets, op.sizes, op.strides, strict=True)
    return [tuple(map(shapes.solved, entry)) for entry in entries]


def _leave_in_place(chain: Chain, shapes: Shapes) -> bool:
    write = chain[-1].result.get_user_of_unique_use()
    if not isinstance(write, bufferization.MaterializeInDestinationOp):
        return False
    kept: Chain = []
    for op in chain:
        piece = op.source.owner
        if isinstance(piece, tensor.ExtractSliceOp) and piece.source.type == op.dest.type:
            loaded = piece.source.owner
            is_own = isinstance(loaded, bufferization.ToTensorOp) and loaded.source is write.dest
            is_whole = is_own and shapes.of(piece.source) == shapes.of(op.result)
            is_same = is_whole and _window(piece, shapes) == _window(op, shapes)
            if is_same and not kept and _precedes(piece.source, chain[0]):
                chain[0].operands[1] = piece.source
            if is_same and chain[0].dest is piece.source:
                kept.append(op)
    for op in kept:
        op.result.replace_all_uses_with(op.dest)
    return bool(kept)


def _precedes(value: SSAValue, op: tensor.InsertSliceOp) -> bool:
    earlier = op.prev_op
    while earlier is not None and earlier is not value.owner:
        earlier = earlier.prev_op
    return earlier is not None


def _gaps(chain: Chain, shapes: Shapes) -> tuple[int, list[tuple[Size, Size]]] | None:
    """The one dimension that the windows divide, and the offset and size of what lies before each
    and after the last. None unless they are in order."""
    shape, windows = shapes.of(chain[0].dest), [_window(op, shapes) for op in chain]
    dims = [d for d, n in enumerate(shape) if any(window[d] != (0, n, 1) for window in windows)]
    if len(dims) != 1 or any(op.dropped_dims for op in chain):
        return None
    gaps: list[tuple[Size, Size]] = []
    end: Size = 0
    for offset, size, stride in (window[dims[0]] for window in windows):
        if stride != 1 or not isinstance(offset, int) or not is_nonnegative(offset - end):
            return None
        gaps.append((end, offset - end))
        end = offset + size
    return dims[0], [*gaps, (end, shape[dims[0]] - end)]


def _as_concat(
    block: Block, chain: Chain, dim: int, gaps: list[tuple[Size, Size]], shapes: Shapes
) -> None:
    builder, old = SizeBuilder(block), chain[0].dest
    builder.before, builder.location = chain[-1].next_op, chain[-1].location
    shape, element = shapes.shape(old), scalar_type(old.type)
    whole = builder.add(tensor.EmptyOp(builder.sizes_for(old.type, shape), element))
    for (offset, size), op in zip(gaps, [*chain, None], strict=True):
        if size != 0:
            sizes = [size if d == dim else n for d, n in enumerate(shape)]
            starts = [offset if d == dim else 0 for d in range(len(shape))]
            at, extents = (
                [n if isinstance(n, int) else builder.index(n) for n in entries]
                for entries in (starts, sizes)
            )
            window = at, extents, [1] * len(shape)
            type = tensor_type([n if isinstance(n, int) else None for n in sizes], element)
            piece = builder.add(tensor.ExtractSliceOp(old, *window, type))
            whole = builder.add(tensor.InsertSliceOp(piece, whole, *window))
        if op:
            whole = builder.add(
                tensor.InsertSliceOp(op.source, whole, op.offsets, op.sizes, op.strides)
            )
    chain[-1].result.replace_all_uses_with(whole)
    for op in reversed(chain):
        block.erase_op(op)
