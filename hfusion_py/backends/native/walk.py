"""The loops over a task's box, and the point that they have reached."""

from collections.abc import Callable, Sequence
from functools import partial

from hfusion_py.backends.native import memory
from hfusion_py.backends.native.frame import Frame
from hfusion_py.backends.native.ir import INDEX, Value
from hfusion_py.backends.native.schedule import RUN, WAYS, Form
from hfusion_py.backends.native.stages import Access, Stages, element_bytes
from hfusion_py.dialect import vec

Carried = list[Value]
Step = Callable[[Carried], Carried]


class Walk:
    def __init__(self, frame: Frame, stages: Stages, form: Form) -> None:
        self._frame, self._code, self._stages, self._form = frame, frame.code, stages, form
        self.point = [frame.code.index(0)] * len(stages.sizes)
        self.mask: Value | None = None
        """The lanes that are inside the box; None if all are."""

    def step(self, op: vec.ViewOp, axis: int = -1) -> Value:
        return self._frame.index(self._stages.views[op].strides[axis])

    def position(self, op: vec.ViewOp) -> Value:
        offset, strides = self._stages.views[op]
        position = self._frame.index(offset)
        for index, stride in zip(self.point, strides, strict=True):
            if stride != 0:
                position += index * self._frame.index(stride)
        return position

    def address(self, op: Access) -> Value:
        return self._frame.buffers[op.buffer].offset(self.position(op), element_bytes(op))

    def within_box(self, axis: int) -> Value:
        return self.point[axis] - self._frame.box[axis][0]

    def nest(self, axes: Sequence[int], inner: Step, carried: Carried, by: int = 1) -> Carried:
        if not axes:
            return inner(carried)

        def body(index: Value, carried: Carried) -> Carried:
            self.point[axes[0]] = index
            return self.nest(axes[1:], inner, carried, by)

        return self._code.loop(*self._frame.box[axes[0]], body, carried, by)

    def start_row(self) -> None:
        self.point[-1], self.mask = self._frame.box[-1][0], None

    def _at(self, step: Step, column: Value, carried: Carried, end: Value | None = None) -> Carried:
        self.point[-1] = column
        self.mask = None if end is None else memory.first_lanes(end - column, self._form.lanes)
        return step(carried)

    def columns(self, step: Step, carried: Carried) -> Carried:
        """Runs `step` for each vector of the box's columns, in order."""
        (start, stop), size = self._frame.box[-1], self._stages.sizes[-1]
        code, lanes = self._code, self._form.lanes
        whole, masked = partial(self._at, step), partial(self._at, step, end=stop)
        if isinstance(size, int) and size % lanes == 0:
            return code.loop(start, stop, whole, carried, lanes)
        if self._form.is_narrow:
            self.point[-1], self.mask = start, memory.first_lanes(stop, lanes)
            return step(carried)
        if self._stages.is_long:
            return code.loop(start, stop, masked, carried, lanes)
        tail = stop & -lanes
        return code.loop(tail, stop, masked, code.loop(start, tail, whole, carried, lanes), lanes)

    def stream(self, step: Step, carried: Carried, aligned: Access | None) -> Carried:
        """As `columns`, for data that comes from main memory.

        A core fetches faster from several places than from one, so the bulk of the columns is
        walked as interleaved stretches. Its vectors start where those of one store are aligned.
        """
        code, lanes, (start, stop) = self._code, self._form.lanes, self._frame.box[-1]

        def edge_then_bulk(state: Carried) -> Carried:
            column, *carried = state
            self.point[-1], count = column, code.index(lanes)
            if aligned is not None:
                place = self.address(aligned).convert("ptrtoint", INDEX)
                count -= place / element_bytes(aligned) & lanes - 1
            first = (column + count).intrinsic("smin", stop)
            carried = self._at(step, column, carried, first)
            length = (stop - first) / WAYS & -RUN

            def turn(offset: Value, carried: Carried) -> Carried:
                def stretch(way: Value, carried: Carried) -> Carried:
                    base = first + offset + way * length
                    return code.loop(
                        0, RUN, lambda n, c: self._at(step, base + n, c), carried, lanes
                    )

                return code.loop(0, WAYS, stretch, carried)

            carried = code.loop(0, length, turn, carried, RUN)
            return [first + length * WAYS, *carried]

        return code.repeat([start, *carried], lambda state: state[0] < stop, edge_then_bulk)[1:]
