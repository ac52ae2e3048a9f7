"""Puts each operand where, and in the layout in which, an instruction or the DMA takes it."""

from dataclasses import dataclass, field

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from hfusion_py.analysis.interleaving import span_of
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.addresses import reach_of
from hfusion_py.lowering.ascend.base import KernelPass
from hfusion_py.lowering.ascend.contraction import ContractPass
from hfusion_py.lowering.ascend.shared_transfers import (
    interleaved_stores,
    is_interleaved,
    is_summed,
    stride_of,
)
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Form

_COMPUTING = vec.MapOp, vec.CastOp, vec.BroadcastOp
_LONG_ROW = 2048
_MIRRORED = {"vlt": "vgt", "vgt": "vlt", "vle": "vge", "vge": "vle"}


@dataclass(frozen=True)
class PlaceOperandsPass(KernelPass):
    """Insert the copies and broadcasts that bring operands into a form that the chip takes.

    It prefers the forms that cost nothing: a scalar operand, or a zero stride. A strided load or
    store gets the packing that one DMA can move, and a copy that unpacks it. Here a row's value
    fills a block, so that a zero stride can repeat it:

        %d = vec.map sub(%x, %max)   ==>  %b = vec.copy(%max) : !vec.tile<f32, row, blocks>
                                          %d = vec.map sub(%x, %b)
    """

    name = "vec-place-operands"
    REACHES, NEEDS = vec.Progress.PLACED, (ContractPass,)

    def rewrite(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        placer = OperandPlacer(target, kernel)
        for op in steps.vector_ops(kernel):
            placer.place_operands(op)


@dataclass
class OperandPlacer:
    """Inserts copies and broadcasts. Without `may_insert`, it raises where one is missing."""

    target: AscendTarget
    kernel: vec.KernelOp
    may_insert: bool = True
    _blocks: dict[object, SSAValue] = field(default_factory=dict)

    def place_operands(self, op: Operation) -> None:
        match op:
            case vec.CastOp() | vec.ReinterpretOp():
                self.in_ub(op, 0, op.tile.shape)
            case vec.MapOp() if steps.CONTRACTED not in op.attributes:
                self.map(op)
            case vec.LoadOp() | vec.GatherOp() | vec.LoadBoxOp() if (
                self.packing(op) is not op.tile.packing
            ):
                packed = op.clone()
                tile = vec.TileType.of(op.tile.element, op.tile.shape, self.packing(op))
                Rewriter.replace_value_with_new_type(packed.results[0], tile)
                op.result.replace_all_uses_with(
                    self.insert(vec.CopyOp(self.insert(packed, op)), op)
                )
                Rewriter.erase_op(op)
            case vec.StoreOp() if stores := self.interleaved(op):
                if not is_interleaved(op) and not any(op.is_before_in_block(one) for one in stores):
                    self.interleave(stores, op)
            case vec.ScatterOp() if is_summed(op):  # It folds its rows in place.
                if not (
                    isinstance(op.value.owner, (*_COMPUTING, vec.CopyOp)) and op.value.has_one_use()
                ):
                    op.operands[0] = self.insert(vec.CopyOp(op.value), op)
            case vec.WriteOp():
                is_indexed = isinstance(op, vec.ScatterOp)
                self.in_ub(op, 0, reach_of(self.kernel, op).shape if is_indexed else op.view.shape)
                if (packing := self.packing(op)) is not tile_of(op.value).packing:
                    op.operands[0] = self.insert(vec.CopyOp(op.value, packing), op)

    def packing(self, op: vec.MemoryOp) -> Packing:
        """The layout that the tile has in UB, given that a DMA moves only contiguous runs."""
        if vec.LOCAL in self.kernel.attributes:
            return Packing.DENSE
        if isinstance(op, vec.BoxOp):
            return Packing.BOXED
        if isinstance(op, vec.GatherOp | vec.ScatterOp):
            return reach_of(self.kernel, op).packing
        shape, strides, sizes = op.view.shape, op.view.strides, self.kernel.sizes
        along = -1 if shape.has_columns else -2
        if shape is Shape.SCALAR or 1 in (strides[along], sizes[along]):
            return Packing.DENSE
        if shape is Shape.FULL and strides[-2] == 1 and sizes[-2] != 1:
            return Packing.TRANSPOSED
        if strides[-1] == -1:
            return Packing.REVERSED
        if isinstance(op, vec.LoadOp) and stride_of(op):
            gathers = self.target.call("from interleaved", op.tile.element.name)
            # What lies between may be another core's to write.
            is_own = not any(isinstance(use.operation, vec.WriteOp) for use in op.buffer.uses)
            if gathers and (
                is_own or {lane for _, lane in span_of(op)} == {*range(stride_of(op) or 0)}
            ):
                return Packing.INTERLEAVED
        return Packing.BLOCKS

    def interleaved(self, op: vec.StoreOp) -> list[vec.StoreOp]:
        has_call = self.target.call("to interleaved", tile_of(op.value).element.name)
        return interleaved_stores(op) if has_call and self.packing(op) is Packing.BLOCKS else []

    def interleave(self, stores: list[vec.StoreOp], last: vec.StoreOp) -> None:
        """Merges strided stores: each value gets its own slot, and the first store moves all."""
        block = last.parent
        assert block is not None
        for store in stores:
            if store is not last:
                block.insert_op_before(block.detach_op(store), last)
            self.in_ub(store, 0, Shape.FULL)
            source = store.value.owner
            is_new = isinstance(source, _COMPUTING) and steps.CONTRACTED not in source.attributes
            if not (is_new and store.value.has_one_use()):
                store.operands[0] = self.insert(vec.CopyOp(store.value), store)
        first = stores[0]
        copy = vec.CopyOp(first.value, Packing.INTERLEAVED)
        first.operands[0] = self.insert(copy, last)
        block.insert_op_after(block.detach_op(first), copy)

    def insert(self, new: vec.TileOp, before: Operation) -> SSAValue:
        if not self.may_insert:
            raise steps.refusal(before, self.target, f"it needs a {new.name} first")
        new.location = before.location
        if not isinstance(new, vec.MemoryOp):
            new.attributes[steps.ORIGIN] = StringAttr(steps.origin_of(before))
        Rewriter.insert_op(new, InsertPoint.before(before))
        return new.results[0]

    def in_ub(self, op: Operation, number: int, shape: Shape) -> None:
        """Puts operand `number` in UB with this shape, by a broadcast or a copy.

        The broadcast is rematerialized at each use, since keeping it would hold a slot.
        """
        value = op.operands[number]
        if tile_of(value).shape is not shape:
            op.operands[number] = self.insert(vec.BroadcastOp(value, shape), op)
        elif steps.is_register(value):
            op.operands[number] = self.insert(vec.CopyOp(value), op)

    def map(self, op: vec.MapOp) -> None:
        function, last = op.function, len(op.ins) - 1
        mirrored = function if FUNCTIONS[function].commutative else _MIRRORED.get(function)

        def takes_scalar(number: int, form: Form) -> bool:
            tile = tile_of(op.ins[number])
            is_scalar = tile.shape is Shape.SCALAR and tile.packing is Packing.DENSE
            is_scalar = is_scalar and last > 0 and not op.element.is_bool
            return is_scalar and self.target.call(function, op.element.name, form) is not None

        kept = []
        if steps.SCALAR_LOOP in op.attributes:
            kept = [n for n, x in enumerate(op.ins) if tile_of(x).shape is Shape.SCALAR]
        elif self.must_not_wait(op) and self.strides_serve(op):
            op.operands, kept = [self.in_blocks(x, op) for x in op.ins], [0, 1]
        elif takes_scalar(last, Form.SCALAR_LAST):
            kept = [last]
        elif takes_scalar(0, Form.SCALAR_FIRST):
            kept = [0]
        elif mirrored and takes_scalar(0, Form.SCALAR_LAST):
            op.operands, op.fun, kept = op.ins[::-1], StringAttr(mirrored), [last]
        elif self.scales_long_rows(op) or (
            not self.may_insert and steps.form_of(op) is Form.SCALAR_EACH_ROW
        ):
            op.operands, kept = sorted(op.ins, key=lambda x: tile_of(x).shape is Shape.ROW), [1]
        elif self.strides_serve(op):
            op.operands, kept = [self.in_blocks(x, op) for x in op.ins], [0, 1]
        for number in range(last + 1):
            if number not in kept:
                self.in_ub(op, number, op.tile.shape)

    def must_not_wait(self, op: vec.MapOp) -> bool:
        """Whether an operand is a scalar in UB, inside a window's loop or a program.

        To read it the scalar unit would wait at each tap, and start the next tile's DMA too late.
        """
        is_inside = vec.SLIDES in self.kernel.attributes and op.parent_op() is not self.kernel
        is_inside |= vec.LOCAL in self.kernel.attributes
        scalars = (x for x in op.ins if tile_of(x).shape is Shape.SCALAR)
        return is_inside and not all(map(steps.is_register, scalars))

    def scales_long_rows(self, op: vec.MapOp) -> bool:
        """Whether to scale each long row by a scalar call. It pays only if the factor is loaded.

        For a computed factor, the wait for the scalar unit would cost more than `Brcb`.
        """
        by_shape = {tile_of(x).shape: x for x in op.ins}
        if by_shape.keys() != {Shape.FULL, Shape.ROW}:
            return False
        if vec.LOCAL in self.kernel.attributes:
            return False
        is_long = isinstance(columns := self.kernel.sizes[-1], int) and columns >= _LONG_ROW
        has_form = self.target.call(op.function, op.element.name, Form.SCALAR_EACH_ROW) is not None
        return is_long and has_form and isinstance(by_shape[Shape.ROW].owner, vec.LoadOp)

    def strides_serve(self, op: vec.MapOp) -> bool:
        """Whether a zero stride can replace a broadcast, which would cost as much as the op."""
        is_mixed = any(tile_of(x).shape is not Shape.FULL for x in op.ins)
        has_form = self.target.call(op.function, op.element.name, Form.STRIDED) is not None
        return op.tile.shape is Shape.FULL and is_mixed and has_form

    def in_blocks(self, value: SSAValue, op: Operation) -> SSAValue:
        """Strides count blocks, so a value that repeats along a row must fill one."""
        if tile_of(value).shape.has_columns or tile_of(value).packing is Packing.BLOCKS:
            return value
        if (value, op.parent) not in self._blocks:
            self._blocks[value, op.parent] = self.insert(vec.CopyOp(value, Packing.BLOCKS), op)
        return self._blocks[value, op.parent]
