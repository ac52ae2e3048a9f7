"""Gathers and scatters as DMA whose addresses the scalar unit forms, from global memory.

The index of a whole row then never passes through UB, and its gather is a load like any other: it
waits for no vector call, and the row is one transfer. `tables.py` is for single elements.
"""

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from hfusion_py.analysis.stages import Axes, colliding_axes, varying_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend.shared_transfers import is_summed
from hfusion_py.numerics.elements import I32, I64

_SCALAR = (
    *(vec.BroadcastOp, vec.CastOp, vec.ConstantOp, vec.GatherOp, vec.IndexOp),
    *(vec.IotaOp, vec.LoadOp, vec.MapOp, vec.ReinterpretOp),
)


class Addresses:
    """Copies the ops behind an index to the top of their new block, for the scalar unit."""

    def __init__(self, arguments: Mapping[SSAValue, SSAValue]) -> None:
        self.blocks: dict[Block | None, Block] = {}
        """The new block for each old one."""
        self._copies, self._last = dict(arguments), dict[Block, Operation]()
        self._sizes: dict[tuple[Block, vec.View], SSAValue] = {}

    def can_form(self, index: SSAValue) -> bool:
        return all(_is_scalar_work(value) for value in self._behind(index))

    def of(self, index: SSAValue) -> SSAValue:
        for value in self._behind(index):
            old = value.owner
            assert isinstance(old, Operation)
            self._add(old.clone(self._copies), self.blocks[old.parent])
        return self._copies[index]

    def size(self, block: Block, view: vec.View) -> SSAValue:
        """The offset of a view that stands still, as a scalar in the new `block`."""
        if (block, view) not in self._sizes:
            self._sizes[block, view] = self._add(vec.IotaOp(I64, view), block)
        return self._sizes[block, view]

    def _add(self, new: Operation, block: Block) -> SSAValue:
        new.attributes = {vec.ADDRESS: UnitAttr()}
        if block in self._last:
            block.insert_op_after(new, self._last[block])
        elif block.first_op:
            block.insert_op_before(new, block.first_op)
        else:
            block.add_op(new)
        self._last[block] = new
        return new.results[0]

    def _behind(self, index: SSAValue) -> list[SSAValue]:
        return [
            value
            for value in operands_first(index, self._copies)
            if not isinstance(value, BlockArgument)
        ]


def operands_first(root: SSAValue, known: Mapping[SSAValue, object]) -> list[SSAValue]:
    """`root` and the tile values that it depends on, in post-order, stopping at `known` ones."""
    done: dict[SSAValue, None] = {}
    pending = [(root, False)]
    while pending:
        value, is_ready = pending.pop()
        if is_ready:
            done[value] = None
        elif value not in done and value not in known and isinstance(value.type, vec.TileType):
            pending.append((value, True))
            if isinstance(value.owner, Operation):
                pending += [(operand, False) for operand in reversed(value.owner.operands)]
    return list(done)


def unwidened(index: SSAValue) -> SSAValue:
    """The i32 that `index` only extends to i64, or else itself."""
    op = index.owner
    if not isinstance(op, vec.CastOp) or op.rule.from_unsigned:
        return index
    return op.source if (tile_of(op.source).element, op.tile.element) == (I32, I64) else index


def _is_scalar_work(value: SSAValue) -> bool:
    op = value.owner
    if not isinstance(op, _SCALAR):
        return False
    types = (*op.operand_types, value.type)
    return all(type.element.is_int for type in types if isinstance(type, vec.TileType))


class Reach(NamedTuple):
    """How one gather or scatter covers its tile."""

    shape: Shape
    packing: Packing
    windows: dict[int, list[vec.Lookup]]
    """By axis (-2 or -1), the lookups that only clip the transfer to a window, as a pad does."""
    lookups: list[vec.Lookup]
    """The lookups whose index the scalar unit must compute."""
    by_row: bool
    """Whether each row is a transfer of its own."""


def reach_of(kernel: vec.KernelOp, op: vec.MemoryOp) -> Reach:
    rank, stores = len(kernel.sizes), isinstance(op, vec.ScatterOp)
    colliding = colliding_axes(kernel, op) if isinstance(op, vec.ScatterOp) else Axes()
    ordered = Shape.of(rank - 2 in colliding, rank - 1 in colliding)
    shape = Shape.covering([op.view.shape, ordered, *(tile_of(x).shape for x in op.index_tiles)])
    windows: dict[int, list[vec.Lookup]] = {-2: [], -1: []}
    lookups, along = list[vec.Lookup](), -1 if shape.has_columns else -2
    for lookup in op.lookups:
        axis = _window_axis(kernel, lookup, from_start=stores)
        (lookups if axis is None else windows[axis]).append(lookup)
    varying = Shape.covering([ordered, *(tile_of(lookup.index).shape for lookup in lookups)])
    steps = [op.view.strides[along], *(lookup.stride for lookup in windows[along])]
    is_adjacent = [step for step in steps if step != 0] == [1]
    is_scattered = varying.has_columns if along == -1 else varying.has_rows
    if shape is Shape.SCALAR or kernel.sizes[along] == 1 or (is_adjacent and not is_scattered):
        is_unaligned = stores and along == -2 and not all(map(_is_prefix, windows[-2]))
        if not is_unaligned:
            return Reach(shape, Packing.DENSE, windows, lookups, varying.has_rows)
    is_prefix = stores and not lookups and not windows[-2] and len(windows[-1]) == 1
    if is_prefix and op.view.strides[-2:] == (1, 0) and kernel.sizes[-2] != 1:
        return Reach(shape, Packing.TRANSPOSED, windows, [], False)  # A top-k along another axis.
    return Reach(shape, Packing.BLOCKS, {-2: [], -1: []}, op.lookups, True)


def _is_prefix(lookup: vec.Lookup) -> bool:
    window = vec.window_of(lookup)
    return window is not None and window.offset == 0 and all(s == 0 for s in window.strides[:-2])


def _window_axis(kernel: vec.KernelOp, lookup: vec.Lookup, from_start: bool) -> int | None:
    """The tiled axis that this lookup only clips, or None if it needs a computed address.

    A store can start only on a block of UB, so with `from_start` a window of columns must start at
    0.
    """
    if (window := vec.window_of(lookup)) is None:
        return None
    rows, columns = (0 if kernel.sizes[a] == 1 else window.strides[a] for a in (-2, -1))
    if (rows, columns) == (0, 1):
        return -1 if _is_prefix(lookup) or not from_start else None
    return -2 if (rows, columns) == (1, 0) else None


class Turns(NamedTuple):
    """How a scatter's stores to one address stay in order: one core makes them all."""

    axes: Axes = Axes()
    """One core takes all the tiles along these axes. Empty if `owner` is set."""
    owner: SSAValue | None = None
    """An index whose value picks the core that stores each row. A tile then has one row."""


def turns_of(kernel: vec.KernelOp) -> Turns:
    """Finds how to order the kernel's colliding scatters.

    Atomic adds of floats are ordered too, so that the sum equals numpy's to the last bit.
    """
    ordered = {
        op: axes
        for op in kernel.body_ops()
        if isinstance(op, vec.ScatterOp)
        and not is_summed(op)
        and (op.combiner is None or (op.combiner == "add" and tile_of(op.value).element.is_float))
        and (axes := colliding_axes(kernel, op))
    }
    if not ordered:
        return Turns()
    axes, indices = Axes().union(*ordered.values()), {tuple(op.index_tiles) for op in ordered}
    (index, *others), last = next(iter(indices)) or [None], len(kernel.sizes) - 1
    if index is None or others or len(indices) > 1 or last in axes:
        return Turns(axes)
    tiles = [op.tile for op in kernel.body_ops() if isinstance(op, vec.TileOp)]
    is_by_row = varying_axes(kernel)[index].isdisjoint((last, *kernel.reduced))
    is_by_row = is_by_row and all(tile.packing is not Packing.TRANSPOSED for tile in tiles)
    # Every core reads every index to find its own rows, so none may be overwritten meanwhile.
    sources = (value.owner for value in operands_first(index, {}))
    is_stable = kernel.written().isdisjoint(
        op.buffer for op in sources if isinstance(op, vec.MemoryOp)
    )
    return Turns(owner=index) if is_by_row and is_stable else Turns(axes)
