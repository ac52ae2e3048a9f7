"""Converts loads and stores to DMA, and their indices to the scalar code that forms addresses."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.interleaving import span_of
from hfusion_py.analysis.stages import colliding_axes
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.addresses import operands_first, reach_of
from hfusion_py.lowering.ascend.boxes import view_of
from hfusion_py.lowering.ascend.convert.builder import AscendBuilder, scalar_type
from hfusion_py.lowering.ascend.shared_transfers import stride_of
from hfusion_py.numerics.elements import I64


class Transfers:
    """Emits the transfers of one stage, and recomputes their indices from global memory."""

    def __init__(self, builder: AscendBuilder) -> None:
        self.builder, self.kernel = builder, builder.source
        self._formed: dict[SSAValue, SSAValue] = {}

    def scalar(self, index: SSAValue) -> SSAValue:
        """The index at the current lane."""
        builder, location = self.builder, self.builder.location
        for value in operands_first(index, self._formed):
            builder.location = getattr(value.owner, "location", location)
            self._formed[value] = self._form(value)
        builder.location = location
        return self._formed[index]

    def check(self, op: Operation) -> None:
        with self._loops(tile_of(op.results[0]).shape, op.results):
            self.scalar(op.results[0])

    def move(self, op: vec.MemoryOp) -> None:
        builder, combiner = self.builder, isinstance(op, vec.WriteOp) and op.combiner
        builder.location = op.location
        tensor = builder.tensor(op.value if isinstance(op, vec.WriteOp) else op.results[0])
        kind = combiner and ascend.Atomic(steps.ATOMIC_KINDS[combiner].lower())
        with builder.inside(ascend.AtomicOp(kind=kind)) if kind else nullcontext():
            if isinstance(op, vec.GatherOp | vec.ScatterOp):
                self._move_indexed(op, tensor)
                return
            if isinstance(op, vec.BoxOp):
                transfer = self._transfer(op, tensor)
                transfer.operands = [*transfer.operands, builder.views[view_of(op)]]
                builder.addressed(transfer, vec.View(op.box.offset, (0, 0)))
                return
            # A DMA has one stride, so elements that lie apart take a transfer for each row.
            tile = ascend.tile_in(tensor)
            is_by_row = (tile.packing, tile.shape) == (Packing.BLOCKS, Shape.FULL)
            with self._loops(Shape.of(is_by_row, False), []):
                builder.addressed(self._transfer(op, tensor), op.view)

    def _move_indexed(self, op: vec.GatherOp | vec.ScatterOp, tensor: SSAValue) -> None:
        reach = reach_of(self.kernel, op)
        loops = reach.shape
        if reach.packing is not Packing.BLOCKS:
            loops = Shape.of(reach.by_row and loops is Shape.FULL, False)
        along = {lookup: axis for axis, windows in reach.windows.items() for lookup in windows}
        slow = steps.describe_loop(op) if loops is Shape.FULL else None
        with self._loops(loops, [lookup.index for lookup in reach.lookups], slow):
            lookups = []
            for lookup in op.lookups:
                window = vec.window_of(lookup) if lookup in along else None
                index = self.builder.position(window, I64) if window else self.scalar(lookup.index)
                lookups.append(lookup._replace(index=index))
            windows = [along.get(lookup, 0) for lookup in op.lookups]
            transfer = self._transfer(op, tensor, indexed=True, windows=windows or None)
            self.builder.addressed(transfer, op.view, *lookups)

    def _transfer(self, op: vec.MemoryOp, tensor: SSAValue, **more: object) -> ascend.TransferOp:
        array = self.builder.arguments[op.buffer]
        if isinstance(op, vec.WriteOp):
            collides = isinstance(op, vec.ScatterOp) and bool(colliding_axes(self.kernel, op))
            number = op.attributes.get(op.PARTITION)
            more["partition"] = number.value if isinstance(number, IntegerAttr) else None
            return ascend.StoreOp(
                tensor, array, result=None, arguments=(), collides=collides, **more
            )
        if isinstance(op, vec.LoadOp) and op.tile.packing is Packing.INTERLEAVED:
            more["short"] = (stride_of(op) or 1) - 1 - span_of(op)[-1][1] or None
        return ascend.LoadOp(tensor, array, result=None, arguments=(), **more)

    @contextmanager
    def _loops(
        self, shape: Shape, indices: Sequence[SSAValue], slow: str | None = None
    ) -> Iterator[None]:
        """Walks the lanes of `shape`. What `indices` need is hoisted where it is invariant."""
        levels = [
            (Shape.ROW, shape.has_rows and self.kernel.sizes[-2] != 1, Shape.SCALAR),
            (Shape.COLUMN, shape.has_columns, Shape.ROW),
        ]
        outer = None
        with ExitStack() as stack:
            for axis, is_walked, invariant in levels:
                if is_walked:
                    for value in (v for index in indices for v in operands_first(index, {})):
                        if tile_of(value).shape in (Shape.SCALAR, invariant):
                            self.scalar(value)
                    outer = dict(self._formed) if outer is None else outer
                    stack.enter_context(self.builder.inside(ascend.LanesOp(shape=axis, slow=slow)))
                    slow = None
            yield
        self._formed = self._formed if outer is None else outer

    def _form(self, value: SSAValue) -> SSAValue:
        builder, op, element = self.builder, value.owner, tile_of(value).element
        if steps.is_register(value):
            return builder.register(value)
        assert isinstance(op, vec.TileOp)
        if isinstance(op, vec.BroadcastOp):
            return self._formed[op.source]
        if isinstance(op, vec.IotaOp):
            return builder.position(op.view, element, "index")
        if isinstance(op, vec.MemoryOp):
            read = ascend.ReadOp(builder.arguments[op.buffer], result=scalar_type(element))
            read.result.name_hint = "index"
            lookups = (one._replace(index=self._formed[one.index]) for one in op.lookups)
            return builder.addressed(read, op.view, *lookups)
        return builder.value(on_scalars(op, [self._formed[x] for x in op.operands]), "index")


def on_scalars(op: vec.TileOp, operands: Sequence[SSAValue]) -> vec.TileOp:
    """A copy of `op` that works on one lane, for the scalar unit."""
    types = [scalar_type(op.tile.element)]
    return type(op).create(operands=operands, result_types=types, properties=op.properties)
