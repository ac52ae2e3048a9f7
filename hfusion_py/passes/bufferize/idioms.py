"""Recovers the one access behind each sequence of ops that Triton's lowering writes for it."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.concats import Chain, chain_to, is_partition
from hfusion_py.analysis.control import ops_under
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect import tile
from hfusion_py.dialect.builder import Op
from hfusion_py.dialect.effects import erase, is_pure, is_removable
from hfusion_py.dialect.types import is_shaped, scalar_type, shape_of, tensor_type
from hfusion_py.dialect.upstream import arith, memref, scf, tensor
from hfusion_py.dialect.upstream.tensor_and_memref import WindowOp
from hfusion_py.passes.bufferize.memrefs import corner_of, subview
from hfusion_py.passes.rewrite import replace


def put(op: Op, before: Operation) -> Op:
    assert before.parent is not None
    op.location = before.location
    before.parent.insert_op_before(op, before)
    return op


def _ancestor_in(block: Block | None, op: Operation) -> Operation:
    while op.parent is not block and (parent := op.parent_op()):
        op = parent
    return op


def _between(first: Operation, last: Operation) -> Iterator[Operation]:
    op = first.next_op
    while op is not None and op is not last:
        yield op
        op = op.next_op


def form_padded_loads(body: Block) -> None:
    """A buffer that is filled, copied into and then only read is one masked load.

    %buffer = memref.alloc()
    tile.store %other into %buffer           ==>  %t = tile.load %view padded %other
    memref.copy %view, %corner_of_buffer
    %t = tile.load %buffer
    """
    shapes = Shapes()
    for op in [op for op in ops_under(body) if isinstance(op, memref.AllocOp)]:
        if op.parent is not None and None not in shape_of(op.result.type):
            _form_padded_load(op, shapes)


def _form_padded_load(alloc: memref.AllocOp, shapes: Shapes) -> None:
    buffer, block = alloc.result, alloc.parent
    type = tensor_type(shape_of(buffer.type), scalar_type(buffer.type))
    users = [use.operation for use in buffer.uses]
    corners = [op for op in users if op.results and corner_of(op.results[0]) is buffer]
    loads = [op for op in users if isinstance(op, tile.LoadOp) and op.result.type == type]
    fills = [op for op in users if _is_padding(op, block)]
    others = [op for op in users if op not in (*corners, *loads, *fills)]
    others += [use.operation for op in corners for use in op.results[0].uses]
    if len(others) != 1 or len(fills) > 1 or any(op.indices or op.mask for op in loads):
        return
    (copy,) = others
    if not (
        isinstance(copy, memref.CopyOp)
        and copy.parent is block
        and buffer in (copy.dest, corner_of(copy.dest))
        and shapes.shape(copy.source) == shapes.shape(copy.dest)
    ):
        return
    earlier = set(_between(alloc, copy))
    pads = [_ancestor_in(block, op) for op in fills]
    if not earlier.issuperset(pads) or any(_ancestor_in(block, op) in earlier for op in loads):
        return
    padding = fills[0].operands[0] if fills else None
    load = put(tile.LoadOp(copy.source, type, padding=padding), copy)
    for op in loads:
        replace(op, load.results)
    for write in (copy, *pads):
        erase(write)


def _is_padding(op: Operation, block: Block | None) -> bool:
    """Whether `op` fills the buffer with padding. Triton may guard that with an `scf.if`."""
    if not isinstance(op, tile.StoreOp) or is_shaped(op.value.type) or op.mask or op.indices:
        return False
    guard = op.parent_op()
    return op.parent is block or (
        isinstance(guard, scf.IfOp)
        and guard.parent is block
        and "hivm.unlikely_condition" in guard.attributes
        and not guard.false_region.blocks
        and len(guard.true_region.ops) == 2
    )


def join_atomics(body: Block) -> None:
    """Triton reads an atomic's old value with a plain load, so another thread could come between.

    %old = tile.load %m                 ==>  %other = tile.load %m
    tile.atomic "add" %v into %m             %old = tile.atomic "add" %v into %m over %other
    """
    for atomic in [op for op in ops_under(body) if isinstance(op, tile.AtomicOp)]:
        load = atomic.prev_op
        while load is not None and is_pure(load):
            load = load.prev_op
        if not isinstance(load, tile.LoadOp) or load.indices or atomic.indices or atomic.other:
            continue
        users = {_ancestor_in(atomic.parent, use.operation) for use in load.result.uses}
        if (
            load.memory in (atomic.memory, corner_of(atomic.memory))
            and shape_of(load.memory.type) == shape_of(load.result.type) != ()
            and None not in shape_of(load.result.type)
            and users.isdisjoint((*_between(load, atomic), atomic))
        ):
            operands = atomic.value, atomic.memory, None, atomic.mask, atomic.expected, load.result
            joined = put(tile.AtomicOp(atomic.fun.data, *operands), atomic)
            erase(atomic)
            load.result.replace_uses_with_if(joined.results[0], lambda u: u.operation is not joined)  # noqa: B023


class _Footprint(NamedTuple):
    """The elements of a buffer that a view covers, in symbolic sizes."""

    base: SSAValue
    offset: Size
    sizes: tuple[Size, ...]
    strides: tuple[Size, ...]

    def sliced(self, op: WindowOp, shapes: Shapes) -> "_Footprint":
        steps = [
            shapes.index(n) * stride for n, stride in zip(op.strides, self.strides, strict=True)
        ]
        starts = [
            shapes.index(n) * stride for n, stride in zip(op.offsets, self.strides, strict=True)
        ]
        sizes = tuple(map(shapes.index, op.sizes))
        return _Footprint(self.base, sum(starts, self.offset), sizes, tuple(steps))


def _place_of(memory: SSAValue, shapes: Shapes) -> _Footprint | None:
    op = memory.owner
    if isinstance(op, memref.ReinterpretCastOp):
        sizes, strides = (tuple(map(shapes.index, entries)) for entries in (op.sizes, op.strides))
        return _Footprint(op.source, shapes.index(op.offsets[0]), sizes, strides)
    if isinstance(op, memref.SubviewOp) and not op.dropped_dims:
        whole = _place_of(op.source, shapes)
        return whole and whole.sliced(op, shapes)
    return None


def mask_stores(body: Block) -> None:
    """Triton masks a store by writing the old values back, which would undo another thread's.

    %old = tile.load %m
    %v = arith.select %mask, %new, %old  ==>  tile.store %new into %m where %mask
    tile.store %v into %m
    """
    shapes = Shapes()
    for store in [op for op in ops_under(body) if isinstance(op, tile.StoreOp) and not op.mask]:
        place, chain = _place_of(store.memory, shapes), chain_to(store.value.owner)
        if not chain:
            if choice := _choice(store.value, store, place, shapes):
                _store_masked(choice, store.memory, store)
                erase(store)
        elif place and place.sizes == shape_of(store.value.type) and _interleaves(chain, shapes):
            choices = [_choice(op.source, store, place.sliced(op, shapes), shapes) for op in chain]
            if any(choices):
                for op, choice in zip(chain, choices, strict=True):
                    part = put(subview(store.memory, op.offsets, op.sizes, op.strides), store)
                    _store_masked(choice or _Choice(op.source), part.result, store)
                erase(store)


def _interleaves(chain: Chain, shapes: Shapes) -> bool:
    """Whether the chain is an interleave, as Triton makes of stores to even and odd elements."""
    is_plain = not any(op.dropped_dims for op in chain)
    return (
        is_plain and isinstance(chain[0].dest.owner, tensor.EmptyOp) and is_partition(chain, shapes)
    )


class _Choice(NamedTuple):
    new: SSAValue
    mask: SSAValue | None = None
    is_negated: bool = False
    """Whether the select's arms are swapped, as they are after MLIR folds a `not` into it."""


def _choice(
    value: SSAValue, store: tile.StoreOp, place: _Footprint | None, shapes: Shapes
) -> _Choice | None:
    if isinstance(value.owner, arith.SelectOp) and None not in shape_of(value.type):
        mask, first, second = value.owner.operands
        for new, old in ((first, second), (second, first)):
            if _is_in_memory(old, store, place, shapes):
                return _Choice(new, mask, old is not second)
    return None


def _store_masked(choice: _Choice, memory: SSAValue, store: tile.StoreOp) -> None:
    mask = choice.mask
    if mask and choice.is_negated:
        true = put(arith.ConstantOp.of(True, mask.type), store).results[0]
        mask = put(arith.XOrIOp(mask, true), store).results[0]
    put(tile.StoreOp(choice.new, memory, store.indices, mask), store)


def _is_in_memory(
    value: SSAValue, store: tile.StoreOp, stored: _Footprint | None, shapes: Shapes
) -> bool:
    """Whether each lane of the store would put back what was loaded from its address."""
    part = value.owner if isinstance(value.owner, tensor.ExtractSliceOp) else None
    load = part.source.owner if part else value.owner
    if not isinstance(load, tile.LoadOp) or load.parent is not store.parent:
        return False
    if not all(map(is_removable, _between(load, store))):
        return False
    if load.indices or store.indices:
        return not part and (load.memory, load.indices) == (store.memory, store.indices)
    place = _place_of(load.memory, shapes)
    if place and part:  # A tile of every other element is loaded whole, and then sliced.
        is_whole = place.sizes == shape_of(load.result.type) and not part.dropped_dims
        place = place.sliced(part, shapes) if is_whole else None
    if place is None or stored is None:
        return False
    covers = place.sizes in (stored.sizes, shape_of(value.type))
    return covers and place._replace(sizes=stored.sizes) == stored
