"""Writes the loops over a task's box, and tracks their counters for addresses and masks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from xdsl.ir import Operation

from hfusion_py.analysis.loop_nest import Access, LoopNest, element_bytes
from hfusion_py.backends.native import memory
from hfusion_py.backends.native.frame import CallFrame
from hfusion_py.backends.native.ir import INDEX, Value
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.cpu import Variant
from hfusion_py.targets.cpu import CACHE_LINE, MOST_LANES

Carried = list[Value]
LoopBody = Callable[[Carried], Carried]

_STAGGER = 4 * MOST_LANES


class Walk:
    def __init__(self, frame: CallFrame, nest: LoopNest, variant: Variant) -> None:
        self._frame, self._code, self._nest, self._variant = frame, frame.code, nest, variant
        self.point = [frame.code.index(0)] * len(nest.sizes)
        self._is_whole: Value | bool = True
        """Whether all lanes of the current vector are inside the box."""
        self._early = False
        """Whether a vector may start before the box."""
        self._lane_axis = -1
        self._rows: dict[Sequence[vec.Index], Value] = {}
        """The position of the current row, by the strides of the outer axes."""

    def step(self, op: vec.ViewOp, axis: int | None = None) -> Value:
        """The op's stride along `axis`, or by default from one lane to the next."""
        return self._frame.index(self._nest.views[op].strides[axis or self._lane_axis])

    def position(self, op: vec.ViewOp) -> Value:
        offset, strides = self._nest.views[op]
        row = self._rows.get(strides[:-1]) or self._distance(self.point[:-1], strides[:-1])
        return row + self._distance(self.point[-1:], strides[-1:]) + self._frame.index(offset)

    def _distance(self, point: Sequence[Value], strides: Sequence[vec.Index]) -> Value:
        terms = (n * self._frame.index(s) for n, s in zip(point, strides, strict=True) if s != 0)
        return sum(terms, self._code.index(0))

    @contextmanager
    def row(self, ops: Iterable[Operation]) -> Iterator[None]:
        """Finds where the ops' rows start, ahead of the loop over the columns. LLVM would not."""
        self.start_row()
        views = (self._nest.views[op] for op in ops if isinstance(op, vec.ViewOp))
        outer = dict.fromkeys(view.strides[:-1] for view in views)
        self._rows = {strides: self._distance(self.point[:-1], strides) for strides in outer}
        yield
        self._rows = {}

    def address(self, op: vec.MemoryOp | cpu.PrefetchOp) -> Value:
        return self._frame.buffers[op.buffer].offset(self.position(op), element_bytes(op))

    def within_box(self, axis: int) -> Value:
        return self.point[axis] - self._frame.box[axis][0]

    def nest(self, axes: Sequence[int], inner: LoopBody, carried: Carried, by: int = 1) -> Carried:
        if not axes:
            return inner(carried)

        def body(index: Value, carried: Carried) -> Carried:
            self.point[axes[0]] = index
            return self.nest(axes[1:], inner, carried, by)

        return self._code.loop(*self._frame.box[axes[0]], body, carried, by)

    def in_parts(self, axis: int, extent: Value, inner: LoopBody, carried: Carried) -> Carried:
        """Runs `inner` with the box narrowed to each of its parts along one axis."""
        box, (start, stop) = self._frame.box, self._frame.box[axis]

        def part(first: Value, carried: Carried) -> Carried:
            box[axis] = first, (first + extent).intrinsic("smin", stop)
            return inner(carried)

        carried = self._code.loop(start, stop, part, carried, extent)
        box[axis] = start, stop
        return carried

    def start_row(self) -> None:
        self.point[-1], self._is_whole, self._lane_axis = self._frame.box[-1][0], True, -1

    def across_rows(self) -> None:
        """Until the next row starts, the lanes are the box's rows."""
        self.start_row()
        self.point[-2], stop = self._frame.box[-2]
        self._is_whole, self._lane_axis = self.point[-2] + self._variant.lanes <= stop, -2

    def guarded(self, write: Callable[[Value | None], Carried]) -> Carried:
        """`write` takes the mask of the lanes inside the box, or None if all are.

        Only `write` is emitted twice, so a loop needs no second copy of its arithmetic for a tail.
        """
        axis, lanes = self._lane_axis, self._variant.lanes
        (start, stop), column = self._frame.box[axis], self.point[axis]

        def masked() -> Carried:
            is_first = self._variant.is_narrow and axis == -1
            mask = memory.first_lanes(stop if is_first else stop - column, lanes)
            return write(mask & ~memory.first_lanes(start - column, lanes) if self._early else mask)

        if isinstance(self._is_whole, Value):
            return self._code.choose(self._is_whole, partial(write, None), masked)
        return write(None) if self._is_whole else masked()

    def _vector(self, step: LoopBody, column: Value, carried: Carried) -> Carried:
        (start, stop), size, lanes = (
            self._frame.box[-1],
            self._nest.sizes[-1],
            self._variant.lanes,
        )
        self.point[-1] = column
        if self._early:
            self._is_whole = (column >= start) & (column + lanes <= stop)
        elif self._variant.shifts_tail:
            self.point[-1], self._is_whole = column.intrinsic("smin", stop - lanes), True
        elif isinstance(size, int) and size and size % lanes == 0:
            self._is_whole = True
        else:
            self._is_whole = False if self._variant.is_narrow else column + lanes <= stop
        return step(carried)

    def columns(self, step: LoopBody, carried: Carried, within: range | None = None) -> Carried:
        """Runs `step` for each vector of the box's columns, in order; or for those `within`."""
        (start, stop), self._early, lanes = self._frame.box[-1], False, self._variant.lanes
        if self._variant.is_narrow:
            return self._vector(step, start, carried)
        if within:
            start = start.intrinsic("smax", within.start & -lanes)
            stop = stop.intrinsic("smin", within.stop)
        return self._code.loop(start, stop, partial(self._vector, step), carried, lanes)

    def stream(self, step: LoopBody, carried: Carried, aligned: Access | None) -> Carried:
        """As `columns`, for data that comes from main memory.

        The columns start early, so that the vectors of one store are aligned. They are walked as
        the variant's number of interleaved stretches.
        """
        code, (first, stop) = self._code, self._frame.box[-1]
        self._early = aligned is not None
        if aligned is not None:
            past_line = self.address(aligned).convert("ptrtoint", INDEX) & CACHE_LINE - 1
            first -= past_line >> element_bytes(aligned).bit_length() - 1
        if self._variant.stretches <= 1:
            return code.loop(first, stop, partial(self._vector, step), carried, self._variant.lanes)
        # The length is an odd multiple of `_STAGGER`, to avoid 4K aliasing between stretches.
        length = ((stop - first).op("udiv", self._variant.stretches * _STAGGER) | 1) * _STAGGER

        def turn(column: Value, carried: Carried) -> Carried:
            return code.loop(column, stop, partial(self._vector, step), carried, length)

        return code.loop(first, first + length, turn, carried, self._variant.lanes)
