"""Rewrites the atomics, and the loads and stores by address, as ops on what their memrefs hold."""

from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.hfusion.atomics import AtomicOp
from hfusion_py.dialect.hfusion.indirect import IndirectOp
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_shaped, scalar_type
from hfusion_py.numerics.terms import Term, select
from hfusion_py.passes.rewrite import Rewriter, constant_index
from hfusion_py.passes.tensorize.emitter import TensorEmitter

Contents = Mapping[SSAValue, SSAValue]
"""The tensor that each memref holds."""


class _Tile(TensorEmitter):
    def __init__(
        self, op: AtomicOp | IndirectOp, model: SSAValue, builder: Rewriter, held: Contents
    ) -> None:
        self.op, self.held = op, held
        super().__init__(builder, builder.sizes(self.contents(model)))

    def contents(self, value: SSAValue) -> SSAValue:
        return self.held.get(value, value)

    def position(self, axis: int) -> Term:
        return Term(self, self.indices(axis))

    def term(self, value: SSAValue, axes: Sequence[int] | None = None) -> Term:
        value = self.contents(value)
        if is_shaped(value.type):
            value = self.whole(value if axes is None else self.spread(value, axes))
        return Term(self, value)

    def axis(self, value: SSAValue) -> int:
        axis = constant_index(value)
        if axis is None or not 0 <= axis < len(self.sizes):
            message = f"{self.op.name} compiles only with a constant dim below {len(self.sizes)}"
            raise error_at(self.op, message)
        return axis


def convert_atomic(op: AtomicOp, builder: Rewriter, held: Contents) -> list[SSAValue]:
    """The new contents of the destinations, then the result."""
    tile = _Tile(op, op.dest, builder, held)
    updated = op.updated({value: tile.term(value) for value in op.operands})
    pairs = zip(updated, op.destinations, strict=True)
    new = [tile.copy(term.value, held[buffer]) for term, buffer in pairs]
    return new + [held[op.dest]] * len(op.results)


def convert_indirect(op: IndirectOp, builder: Rewriter, held: Contents) -> list[SSAValue]:
    """The new contents of the destination."""
    tile = _Tile(op, op.tile, builder, held)
    base = tile.contents(op.base)
    table, (addresses, mask) = builder.flattened(base), op.addresses(tile)

    def read(source: SSAValue) -> Term:
        """An address that is skipped is not looked at."""
        safe = builder.flattened(
            tile.whole((select(mask, addresses, 0) if mask else addresses).value)
        )
        init = builder.empty(builder.sizes(safe), scalar_type(source.type))
        flat = builder.add(hfusion.GatherOp(source, safe, init, 0, "error"))
        return Term(tile, builder.unflattened(flat, tile.sizes))

    if op.IS_LOAD:
        loaded = select(mask, read(table), tile.term(op.fallback)) if mask else read(table)
        return [tile.copy(loaded.value, tile.contents(op.tile))]
    if mask:
        # The scatter skips what is out of bounds, so this read makes the check.
        every = TensorEmitter(builder, builder.sizes(table)).arange([1], addresses.element)
        addresses = select(mask, read(every), -1)
    values, places = builder.flattened(op.tile), builder.flattened(tile.whole(addresses.value))
    stored = hfusion.ScatterOp(values, places, table, 0, None, "keep" if mask else "error")
    return [builder.unflattened(builder.add(stored), builder.sizes(base))]
