"""Prints gathers and scatters, and the scalar code that forms their addresses."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from xdsl.ir import SSAValue

from hfusion_py.analysis.stages import colliding_axes
from hfusion_py.backends.ascendc import scalar, text
from hfusion_py.backends.ascendc.frame import Frame
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import assertion_of, error_at, location_of
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend.addresses import Reach, operands_first, reach_of
from hfusion_py.lowering.ascend.steps import c_type

BAD_INDEX = "is out of bounds for a dimension of size"
"""What a kernel says as it stops."""


def blame(op: vec.IndexOp) -> str:
    why = f"{text.harmless(message)}: " if (message := assertion_of(op)) else ""
    return (text.place(location_of(op)) + why).replace("%", "_") + "index "


class IndexPrinter:
    """For one function. In its loops, `r` and `c` count the tile's rows and columns."""

    def __init__(self, frame: Frame, out: text.Lines) -> None:
        self.frame, self.out = frame, out
        self._names: dict[SSAValue, str] = {}
        self._counters: dict[str, str] = {}
        self._count = 0

    def value(self, index: SSAValue) -> str:
        for value in operands_first(index, self._names):
            self._names[value] = self._form(value)
        return self._names[index]

    def check(self, op: vec.IndexOp) -> None:
        with self._loops(op.tile.shape, [op.result]):
            self.out.add(f"(void){self.value(op.result)};")

    def move(self, op: vec.GatherOp | vec.ScatterOp, local: str, tile: vec.TileType) -> None:
        frame, reach = self.frame, reach_of(self.frame.kernel, op)
        loops = reach.shape
        if reach.packing is Packing.DENSE:
            loops = Shape.of(reach.by_row and loops is Shape.FULL, False)
        with self._loops(loops, [lookup.index for lookup in reach.lookups]):
            if isinstance(op, vec.ScatterOp) and colliding_axes(frame.kernel, op):
                self.out.add(
                    "PipeBarrier<PIPE_MTE3>();  // Stores to one address keep their order."
                )
            if reach.packing is Packing.BLOCKS:
                local = f"{local}[{frame.position(tile)}]"
            elif "row" in self._counters:
                local = f"{local}[r * pitch]"
            self._transfer(op, local, reach)

    def _transfer(self, op: vec.GatherOp | vec.ScatterOp, local: str, reach: Reach) -> None:
        frame, loads = self.frame, isinstance(op, vec.GatherOp)
        rows, columns = reach.windows[-2], reach.windows[-1]
        firsts = {lookup: self._offset(_window(lookup)) for lookup in (*rows, *columns)}
        numbers = {lookup: self.value(lookup.index) for lookup in reach.lookups}
        head = f"{local}, {frame.name(op.buffer)}Gm, {self._address(op, numbers | firsts)}"

        def span(count: str, lookups: Sequence[vec.Lookup], windows: list[vec.Lookup]) -> str:
            is_on = self._is_on({lookup: (numbers | firsts)[lookup] for lookup in lookups})
            lanes = f"AllIf({is_on}, {count})" if lookups else f"{{0, {count}}}"
            for one in windows:
                lanes = f"Within({lanes}, {firsts[one]}, {frame.index(one.extent)})"
            return lanes

        is_dense = reach.packing is Packing.DENSE
        if is_dense and reach.shape is Shape.FULL and not (frame.is_flat or reach.by_row):
            steps = (op.view.strides[-2], *(lookup.stride for lookup in rows))
            stride = " + ".join(frame.index(step) for step in steps if step != 0) or "0"
            spans = span(frame.rows_moved(op), reach.lookups, rows), span("columns", (), columns)
            extents = f"{frame.rows_moved(op)}, columns, pitch" if loads else "pitch"
            call = f"Part({head}, {stride}, {', '.join(spans)}, {extents})"
        else:
            along, across = (columns, rows) if reach.shape.has_columns else (rows, columns)
            count = frame.lanes(Shape.COLUMN if reach.shape.has_columns else reach.shape)
            count = count if is_dense else "1"
            call = f"Row({head}, {span(count, [*reach.lookups, *across], along)}"
            call += f", {count})" if loads else ")"
        self.out.add(f"{'Load' if loads else 'Store'}{call};")

    @contextmanager
    def _loops(self, shape: Shape, indices: Sequence[SSAValue]) -> Iterator[None]:
        """Each value behind the indices is formed outside the loops in which it is the same."""
        levels = [
            ("row", shape.has_rows and not self.frame.is_flat, Shape.SCALAR),
            ("column", shape.has_columns, Shape.ROW),
        ]
        with ExitStack() as stack:
            for start, is_walked, outside in levels:
                if is_walked:
                    for value in (v for index in indices for v in operands_first(index, {})):
                        if tile_of(value).shape in (Shape.SCALAR, outside):
                            self.value(value)
                    stack.enter_context(self._loop(start))
            yield

    @contextmanager
    def _loop(self, start: str) -> Iterator[None]:
        outer, counter = dict(self._names), start[0]
        self._counters[start] = f"({start} + {counter})"
        with self.out.block(f"for (uint32_t {counter} = 0; {counter} < {start}s; ++{counter})"):
            yield
        self._names = outer
        del self._counters[start]

    def _offset(self, view: vec.View) -> str:
        terms = [(self._counters.get(start, start), by) for start, by in self.frame.terms(view)]
        return text.affine(self.frame.index(view.offset), terms)

    def _address(self, op: vec.MemoryOp, numbers: dict[vec.Lookup, str]) -> str:
        """The product wraps for an index far out of range, whose lane is off anyway."""
        terms = [
            (f"int64_t({number})", self.frame.index(lookup.stride))
            for lookup in op.lookups
            if (number := numbers[lookup]) != "0"
        ]
        return text.affine(self._offset(op.view), terms)

    def _is_on(self, numbers: dict[vec.Lookup, str]) -> str:
        tests = (f"IsBelow({n}, {self.frame.index(one.extent)})" for one, n in numbers.items())
        return " && ".join(tests)

    def _form(self, value: SSAValue) -> str:
        op, element = value.owner, tile_of(value).element
        if not isinstance(op, vec.TileOp):
            return f"tiling.{self.frame.name(value)}"
        if isinstance(op, vec.ConstantOp):
            return text.literal(op.array, element)
        operands = [self._names[x] for x in op.operands if isinstance(x.type, vec.TileType)]
        if isinstance(op, vec.BroadcastOp | vec.ReinterpretOp):
            return operands[0]
        name, self._count = f"index{self._count}", self._count + 1
        formed = self._expression(op, operands)
        formed = f"({formed}) != 0" if element.is_bool else formed
        self.out.add(f"const {c_type(element)} {name} = {formed};")
        if isinstance(op, vec.IndexOp):
            message = f'"{blame(op)}%d {BAD_INDEX} %d\\n"'
            self.out.add(f"ascendc_assert(IsBelow({name}, {operands[1]}),")
            self.out.add(f"    {message}, {operands[0]}, {operands[1]});")
        return name

    def _expression(self, op: vec.TileOp, operands: Sequence[str]) -> str:
        match op:
            case vec.IotaOp():
                return self._offset(op.view)
            case vec.LoadOp() | vec.GatherOp():
                numbers = dict(zip(op.lookups, operands, strict=True))
                read = f"{self.frame.name(op.buffer)}Gm.GetValue({self._address(op, numbers)})"
                return f"{self._is_on(numbers)} ? {read} : 0" if numbers else read
            case vec.IndexOp():
                index, extent = operands
                return f"{index} < 0 ? {index} + {extent} : {index}" if op.wraps else index
            case vec.CastOp():
                return scalar.cast(
                    operands[0], tile_of(op.source).element, op.tile.element, op.rule
                )
        assert isinstance(op, vec.MapOp)
        if formed := scalar.expression(op.function, op.element, *operands, on_device=True):
            return formed
        raise error_at(op, f"{self.frame.target.name} has no scalar form of {op.function}")


def _window(lookup: vec.Lookup) -> vec.View:
    window = vec.window_of(lookup)
    assert window is not None
    return window
