"""Prints one stage of a kernel as its CopyIn, Compute and CopyOut."""

from collections.abc import Callable

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc.fields import Tensors
from hfusion_py.backends.ascendc.frame import Frame
from hfusion_py.backends.ascendc.indexed import IndexPrinter
from hfusion_py.backends.ascendc.names import holder_of
from hfusion_py.backends.ascendc.statements import Statements
from hfusion_py.backends.ascendc.text import Lines
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend.interleaving import group_of, has_transfer, stride_of
from hfusion_py.lowering.ascend.slots import slot_of
from hfusion_py.lowering.ascend.split import totals_of
from hfusion_py.lowering.ascend.stages import LOADS, Stage, When
from hfusion_py.lowering.ascend.steps import ATOMIC_KINDS, c_type
from hfusion_py.lowering.ascend.sums import is_summed
from hfusion_py.targets.ascend import BLOCK_BYTES
from hfusion_py.targets.instructions import Feature


class StagePrinter:
    def __init__(self, frame: Frame, stage: Stage) -> None:
        self.frame, self.stage = frame, stage
        moving = [op for op in stage.ops if has_transfer(op)]
        self.loads = [op for op in moving if isinstance(op, LOADS)]
        self.stores = [op for op in moving if isinstance(op, vec.WriteOp)]
        self.totals = totals_of(stage)
        self.locals: dict[int, tuple[str, str]] = {}
        """The name and C type of the tensor in each slot of a queue."""
        self.inputs = [self._name(op.results[0]) for op in self.loads]
        self.outputs = list(dict.fromkeys(self._name(op.value) for op in self.stores))

    def _name(self, value: SSAValue) -> int:
        type = c_type(tile_of(holder_of(value)).element)
        self.locals[slot_of(value)] = self.frame.tiles.of(value), type
        return slot_of(value)

    def functions(self) -> dict[str, list[str]]:
        """The bodies that are not empty."""
        bodies = {
            "CopyIn": self._copy_in(),
            "Compute": self._compute(),
            "CopyOut": self._copy_out(),
        }
        return {name: body.lines for name, body in bodies.items() if body.lines}

    def on_totals(self, action: Callable[[Statements, vec.TileOp], None]) -> list[str]:
        """The body of a function that starts, saves or joins each total."""
        tensors = Tensors(self.frame, {})
        statements = Statements(self.frame, tensors, in_sweep=True)
        for op in self.totals:
            action(statements, op)
        return [*tensors.declarations.values(), *statements.out.lines]

    def discard(self) -> list[str]:
        """In place of CopyOut."""
        out = Lines()
        self._take(out, self.outputs, "DeQue")
        self._give(out, self.outputs, "FreeTensor")
        return out.lines

    def _take(self, out: Lines, slots: list[int], verb: str) -> None:
        for buffer in {(b := self.frame.buffer_of[slot]).name: b for slot in slots}.values():
            if len(buffer.offsets) == 1:
                name, type = self.locals[next(iter(buffer.offsets))]
                out.add(f"LocalTensor<{type}> {name} = {buffer.name}.{verb}<{type}>();")
                continue
            whole = f"{buffer.role}Tiles"
            out.add(f"LocalTensor<uint8_t> {whole} = {buffer.name}.{verb}<uint8_t>();")
            for slot in slots:
                (name, type), offset = self.locals[slot], buffer.offsets[slot]
                out.add(
                    f"LocalTensor<{type}> {name} = {whole}[{offset}].ReinterpretCast<{type}>();"
                )

    def _give(self, out: Lines, slots: list[int], verb: str) -> None:
        held = {}
        for slot in slots:
            buffer = self.frame.buffer_of[slot]
            is_shared = len(buffer.offsets) > 1
            held[buffer.name] = f"{buffer.role}Tiles" if is_shared else self.locals[slot][0]
        out.add(*(f"{queue}.{verb}({name});" for queue, name in held.items()))

    def _copy_in(self) -> Lines:
        out = Lines()
        indices = IndexPrinter(self.frame, out)
        for check in self.stage.ops:
            if isinstance(check, vec.IndexOp):
                indices.check(check)
        self._take(out, self.inputs, "AllocTensor")
        for op in self.loads:
            self._move(indices, op, op.result)
        self._give(out, self.inputs, "EnQue")
        return out

    def _compute(self) -> Lines:
        out, tensors = Lines(), Tensors(self.frame, self.locals)
        statements = Statements(self.frame, tensors, in_sweep=self.stage.when is When.EACH_STEP)
        for op in self.stage.ops:
            if isinstance(op, vec.TileOp):
                statements.add(op)
            elif isinstance(op, vec.ScatterOp) and is_summed(op):
                statements.take(op)
        self._take(out, self.inputs, "DeQue")
        self._take(out, self.outputs, "AllocTensor")
        out.add(*tensors.declarations.values())
        if statements.out.lines:
            out.add("", *statements.out.lines, *[""] * bool(self.locals))
        self._give(out, self.outputs, "EnQue")
        self._give(out, self.inputs, "FreeTensor")
        return out

    def _copy_out(self) -> Lines:
        out, written = Lines(), set()
        indices = IndexPrinter(self.frame, out)
        self._take(out, self.outputs, "DeQue")
        for op in self.stores:
            if any(vec.ADDRESS in use.operation.attributes for use in op.buffer.uses):
                out.add("Synchronize<HardEvent::S_MTE3>();  // The scalar unit reads this array.")
            if op.combiner and op.buffer in written:
                out.add(
                    "PipeBarrier<PIPE_MTE3>();  // Stores to one address may overtake each other."
                )
            if op.combiner:
                type = c_type(tile_of(op.value).element)
                out.add(
                    f"SetAtomic{ATOMIC_KINDS[op.combiner]}<{type}>();", f"SetAtomicType<{type}>();"
                )
            self._move(indices, op, op.value)
            if op.combiner:
                out.add("DisableDmaAtomic();")
            written.add(op.buffer)
        self._give(out, self.outputs, "FreeTensor")
        return out

    def _move(self, indices: IndexPrinter, op: vec.MemoryOp, value: SSAValue) -> None:
        frame, tile, loads = self.frame, tile_of(value), isinstance(op, vec.LoadOp)
        local, type = Tensors(frame, self.locals).of(value), c_type(tile.element)
        if isinstance(op, vec.GatherOp | vec.ScatterOp):
            indices.move(op, local, tile)
            return
        out = indices.out
        memory, offset = f"{frame.name(op.buffer)}Gm", frame.offset(op.view)
        per_row, per_column = map(frame.index, op.view.strides[-2:])
        many_rows = tile.shape is Shape.FULL and not frame.is_flat
        block = BLOCK_BYTES // tile.element.bytes
        has_pad = Feature.PADDED_DMA in frame.target.features

        def move_rows(*arguments: object, start: str = offset, part: str = local) -> None:
            listed = ", ".join(map(str, (part, memory, start, *arguments)))
            adds = not has_pad and isinstance(op, vec.StoreOp) and bool(op.combiner)
            out.add(f"{'LoadRows' if loads else 'StoreRows'}{'<true>' * adds}({listed});")

        if tile.packing is Packing.INTERLEAVED:
            apart = stride_of(op) or 1
            missing = apart - 1 - group_of(op)[-1][1] if isinstance(op, vec.LoadOp) else 0
            span = f"{apart} * columns" + f" - {missing}" * bool(missing)
            rows = (per_row, "rows") if many_rows else (0, 1)
            move_rows(*rows, span, f"{apart} * {frame.pitch}")
        elif tile.packing is Packing.TRANSPOSED:
            move_rows(per_column, "columns", "rows", frame.transposed_pitch(tile))
        elif tile.packing is Packing.BLOCKS and many_rows:
            with out.block("for (uint32_t r = 0; r < rows; ++r)"):
                start, part = f"{offset} + r * int64_t({per_row})", f"{local}[r * pitch * {block}]"
                move_rows(per_column, "columns", 1, block, start=start, part=part)
        elif tile.packing is Packing.BLOCKS:
            stride = per_column if tile.shape.has_columns else per_row
            move_rows(stride, frame.lanes(tile.shape), 1, block)
        elif many_rows:
            move_rows(per_row, frame.rows_moved(op), "columns", "pitch")
        elif not has_pad:
            lanes = frame.lanes(tile.shape)
            move_rows(0, 1, lanes, f"PadTo({lanes}, {block})")
        else:
            there, row = f"{memory}[{offset}]", f"OneRow<{type}>({frame.lanes(tile.shape)})"
            listed = (
                f"{local}, {there}, {row}, NoPadding<{type}>()"
                if loads
                else f"{there}, {local}, {row}"
            )
            out.add(f"DataCopyPad({listed});")
