"""Transposes column-major views through a block of scratch, 8 x 8 elements at a time."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

from xdsl.ir import Operation

from hfusion_py.analysis.loop_nest import Access, LoopNest, element_bytes
from hfusion_py.backends.native import memory, shuffles
from hfusion_py.backends.native.frame import CallFrame
from hfusion_py.backends.native.ir import Type, Value
from hfusion_py.backends.native.walk import Carried, LoopBody, Walk
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.cpu import Path
from hfusion_py.targets.cpu import SQUARE


class Transposer:
    def __init__(self, frame: CallFrame, walk: Walk, nest: LoopNest, code: cpu.VariantOp) -> None:
        self._frame, self._walk, self._nest, self._variant = frame, walk, nest, code.variant
        self.blocks: dict[Access, int] = code.taking(Path.TRANSPOSED)
        """The accesses that go through scratch, and which block of it each has."""

    def rows(self, ops: Collection[Operation], inner: LoopBody, carried: Carried) -> Carried:
        """The loop over the rows, with the transposed views of `ops` in scratch."""
        walk, last = self._walk, len(self._nest.sizes) - 1
        transposed = self._nest.distinct(op for op in self.blocks if op in ops)
        each_row = partial(walk.nest, [last - 1], inner)
        if not transposed:
            return each_row(carried)

        def block(carried: Carried) -> Carried:
            self._transpose([op for op in transposed if isinstance(op, vec.LoadOp)])
            carried = each_row(carried)
            self._transpose([op for op in transposed if isinstance(op, vec.StoreOp)])
            return carried

        # Along a parallel axis, a task is one block already.
        if last - 1 in self._nest.parallel:
            return block(carried)
        band: LoopBody = block
        if self._nest.reduces_columns and not self._variant.is_narrow:
            band = partial(walk.in_parts, last, self._frame.field("block_columns"), block)
        return walk.in_parts(last - 1, self._frame.field("block_rows"), band, carried)

    def place(self, op: Access) -> Value:
        """Where scratch holds the view's element at the current point."""
        position = self._walk.within_box(-2) * self._frame.field("pitch") + self._walk.within_box(
            -1
        )
        return self._frame.block(self.blocks[op]).offset(position, element_bytes(op))

    def _transpose(self, ops: list[Access]) -> None:
        for op in ops:
            self._walk.nest([-1, -2], partial(self._square, op), [], by=SQUARE)

    def _square(self, op: Access, carried: Carried) -> Carried:
        frame, walk, width = self._frame, self._walk, element_bytes(op)
        type, one, stride = Type("i", 8 * width, SQUARE), frame.code.index(1), walk.step(op)
        rows, columns = (frame.box[axis][1] - walk.point[axis] for axis in (-2, -1))
        inside, outside = self.place(op), walk.address(op)
        near = [inside.offset(frame.field("pitch") * n, width) for n in range(SQUARE)]
        far = [outside.offset(stride * n, width) for n in range(SQUARE)]

        def guarded(access: Callable[[Sequence[Value | None]], Carried]) -> Carried:
            """Only a square at an edge has masks. AVX2 has none for less than 4 bytes."""

            def at_an_edge() -> Carried:
                in_rows = memory.first_lanes(rows, SQUARE)
                return access([in_rows & (columns > n).splat(SQUARE) for n in range(SQUARE)])

            is_whole = (rows >= SQUARE) & (columns >= SQUARE)
            return frame.code.choose(is_whole, partial(access, [None] * SQUARE), at_an_edge)

        def read(masks: Sequence[Value | None]) -> Carried:
            return [memory.load(a, type, one, mask) for a, mask in zip(far, masks, strict=True)]

        def write(values: list[Value], masks: Sequence[Value | None]) -> Carried:
            for address, value, mask in zip(far, values, masks, strict=True):
                memory.store(address, value, one, mask)
            return []

        for address in far:
            memory.prefetch(address.offset(stride * SQUARE, width), 1, level=2)
        if isinstance(op, vec.LoadOp):
            for address, value in zip(near, shuffles.transposed(guarded(read)), strict=True):
                address.store(value)
        else:
            guarded(partial(write, shuffles.transposed([address.load(type) for address in near])))
        return carried
