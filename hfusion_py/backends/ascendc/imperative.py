"""Prints the ops of a program, which has its own loops, as calls of `hfusion_program.h`."""

import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.ascendc import text
from hfusion_py.backends.ascendc.frame import Frame, c_type
from hfusion_py.backends.ascendc.statements import Statements
from hfusion_py.backends.ascendc.transfers import address_of, is_on
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import imperative, number, numbers
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.vec.body import buffer_element

_LONGEST_MESSAGE = 200


def complaint(op: imperative.CheckedOp) -> str:
    """How a core that stops at this op starts its message. `runner.py` recognises it."""
    message = text.harmless(op.message.data[:_LONGEST_MESSAGE] if op.message else "")
    return (text.place(location_of(op)) + message).replace("%", "_")


class _TileFrame(Frame):
    """The frame of an `ascend.compute`. It shares its names with the program's."""

    def __init__(self, outer: Frame, op: imperative.ComputeOp) -> None:
        super().__init__(outer.kernel, [outer.names[x] for x in outer.kernel.body.block.args], op)
        self.names, self.taken = outer.names, {*outer.taken}
        self.tensors, self.scalars, self.pitch = outer.tensors, outer.scalars, "pitch"
        self._given: dict[SSAValue, SSAValue] = dict(zip(op.body.block.args, op.given, strict=True))

    def array(self, value: SSAValue) -> str:
        return self.tensor(self._given[value])

    def index(self, index: vec.Index) -> str:
        return super().index(index) if isinstance(index, int) else self.scalar(self._given[index])


class ProgramStatements(Statements):
    def print(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if not (printer := look_up(_PRINTERS, op)):
                super().print([op])
            elif lines := printer(self, op):
                self.out.add(lines)

    def _name(self, value: SSAValue) -> str:
        self._scalars += 1
        name = self.frame.scalars[value] = f"scalar{self._scalars - 1}"
        return name

    def _define(self, op: Operation, expression: str) -> str:
        element = vec.tile_of(op.results[0]).element
        expression = f"({expression}) != 0" if element.is_bool else expression
        return f"const {c_type(element)} {self._name(op.results[0])} = {expression};"

    def _number(self, value: SSAValue) -> str:
        """An integer, where its type does not matter."""
        if isinstance(value.owner, vec.ConstantOp):
            return text.integer(int(value.owner.array))
        return self.frame.scalar(value)

    def _say(self, op: Operation, what: str) -> None:
        self._comment = f"// {text.place(location_of(op))}{what}"
        self.out.add(self._comment)

    def _checked(self, op: imperative.CheckedOp, test: str, form: str = "", *shown: str) -> str:
        if op.message is None:
            return f"{test};"
        arguments = ", ".join([test, f'"{complaint(op)}{form}\\n"', *shown])
        return f"HFUSION_REQUIRE({arguments});"

    def _access(self, op: imperative.CheckedOp, pointer: SSAValue, call: str) -> str:
        name = self.frame.names[pointer]
        return self._checked(op, call, ": element %d of %d", f"{name}.fault", f"{name}.length")

    # Control.

    def count(self, op: imperative.ForOp) -> None:
        lower, upper, step = map(self._number, op.operands)
        counter = self._name(op.body.block.args[0])
        with self.out.block(
            f"for (int64_t {counter} = {lower}; {counter} < {upper}; {counter} += {step})"
        ):
            self.print(op.body.ops)

    def loop(self, op: imperative.LoopOp) -> None:
        with self.out.block("while (true)"):
            self.print(op.body.ops)

    def continue_if(self, op: imperative.ContinueIfOp) -> None:
        with self.out.block(f"if (!{self.frame.scalar(op.condition)})"):
            self.out.add("break;")

    def variable(self, op: imperative.VariableOp) -> str:
        type, first = c_type(op.result.type.element), self.frame.scalar(op.first)
        return f"{type} {self._name(op.result)} = {first};"

    def assign(self, op: imperative.AssignOp) -> str:
        return "{} = {};".format(*map(self.frame.scalar, op.operands))

    def require(self, op: imperative.RequireOp) -> str:
        shown = list(map(self.frame.scalar, op.numbers))
        form = ": element %d of %d" if len(shown) == 2 else ": %d" * len(shown)
        return self._checked(op, self.frame.scalar(op.condition), form, *shown)

    # Global memory.

    def pointer(self, op: imperative.PointerOp) -> str:
        stem, type = self.frame.names[op.array], c_type(buffer_element(op.array))
        name = self.frame.names[op.result] = f"{stem}Pointer"
        self.members += ["Arrays arrays;"] * ("Arrays arrays;" not in self.members)
        self.members.append(f"Pointer<{type}> {name};")
        own = f" + GetBlockIdx() * {number(op.each)} * sizeof({type})" * bool(op.each)
        rest = f"{self._number(op.length)}, {str(bool(op.written)).lower()}"
        return f"{name}.Init(arrays, {stem}Addr{own}, {rest});"

    def peek(self, op: imperative.PeekOp) -> str:
        return self._define(op, f"{self.frame.names[op.pointer]}.Read({self._number(op.offset)})")

    def box(self, op: imperative.BoxOp) -> str:
        frame = self.frame
        axes = (f"{{{self._number(n)}, {self._number(s)}, {extent}}}" for n, s, extent in op.axes)
        box = f"Box({self._number(op.offset)}, {{{', '.join(axes)}}})"
        arguments = [frame.tensor(op.tensor), box]
        if isinstance(op, imperative.StoreBoxOp):
            way = "Lanes" if op.by_lanes else "" if op.message else "Inside"
            call = f"Store{way}<Update::{op.atomic.data.upper() if op.atomic else 'STORE'}>"
            arguments += [frame.tensor(op.extra)] * bool(way)
        else:
            call = "LoadLanes" if op.by_lanes else "Load"
            arguments.append(frame.scalar(op.extra))
        verbs = ["At"] * bool(op.indexed) + ["Where"] * bool(op.masked)
        picks = (f".{verb}({frame.tensor(x)})" for verb, x in zip(verbs, op.picks, strict=True))
        arguments += ["Picks{}" + "".join(picks)] * bool(verbs)
        self._say(op, "store" if isinstance(op, imperative.StoreBoxOp) else "load")
        call = f"{frame.names[op.pointer]}.{call}({', '.join(arguments)})"
        return self._access(op, op.pointer, call)

    def lookups(self, op: imperative.LookupsOp) -> str:
        name = self.frame.names[op.result] = self.frame.new_name(op.result, "Lookups")
        self.members.append(f"Lookups {name};")
        return f"{name}.Init(pipe, {op.bytes.data}, {op.lanes.data});"

    def look_up(self, op: imperative.LookUpOp) -> str:
        frame = self.frame
        arguments = [frame.tensor(op.out), frame.names[op.pointer]]
        arguments += [frame.tensor(op.indices), frame.tensor(op.tmp), self._number(op.count)]
        arguments += [
            frame.scalar(op.fill),
            *(f"Picks{{}}.Where({frame.tensor(x)})" for x in op.mask),
        ]
        self._say(op, "gather")
        return self._access(op, op.pointer, f"{frame.names[op.table]}.Take({', '.join(arguments)})")

    def check_lookups(self, op: imperative.CheckLookupsOp) -> str:
        self._say(op, "check of the indices")
        table, tmp = self.frame.names[op.table], self.frame.tensor(op.tmp)
        return self._checked(op, f"{table}.WereInside({tmp})")

    # UB.

    def buffer(self, op: ascend.BufferOp) -> str:
        """The DMA has no path to or from VECCALC."""
        line = self.reserve(op)
        self.members[-1] = self.members[-1].replace("VECCALC", "VECIN")
        return line

    def element(self, op: imperative.ElementOp) -> str:
        array = self.frame.tensor(op.array)
        return self._define(op, f"ReadElement({array}, {self._number(op.offset)})")

    def compute(self, op: imperative.ComputeOp) -> None:
        """The variables of the tile hide the kernel's own, which number the programs."""
        outer, out = self.frame, self.out
        self.frame = frame = _TileFrame(outer, op)
        self.out, self._comment = text.Lines(), ""
        self.print(op.body.ops)
        body, self.out, self.frame, self._comment = self.out.lines, out, outer, ""
        *extents, alignment = numbers(op.tile)
        loops, defined = [], {}
        steps = [1] * (len(op.sizes) - 2) + extents
        for start, size, step in zip(frame.starts, op.sizes, steps, strict=True):
            if step < size:
                loops.append(f"for (int64_t {start} = 0; {start} < {size}; {start} += {step})")
            else:
                defined[start] = f"const int64_t {start} = 0;"
            extent = f"AtMost({size} - {start}, {step})" if size % step else str(step)
            defined[f"{start}s"] = f"const uint32_t {start}s = {extent};"
        defined["pitch"] = f"const uint32_t pitch = PadTo(columns, {alignment});"
        defined["count"] = "const uint32_t count = rows * pitch;"
        for name, line in reversed(defined.items()):
            if any(re.search(rf"\b{name}\b", x.partition("//")[0]) for x in body):
                body.insert(0, line)
        with ExitStack() as stack:
            for head in loops or [""]:
                stack.enter_context(out.block(head))
            out.add(*body)

    def window(self, op: imperative.WindowOp) -> str:
        array, offset = self.frame.tensor(op.array), self.frame.offset(op.view)
        return self._declare(op.result, f"{array}[{offset}]")

    def move(self, op: imperative.MoveOp) -> str:
        frame, shape = self.frame, ascend.tile_in(op.tensor).shape
        tensor, array, tmp = map(frame.tensor, (op.tensor, op.array, op.tmp))
        offset, (per_row, per_column) = (
            frame.offset(op.view),
            map(frame.index, op.view.strides[-2:]),
        )
        rows, columns, pitch = frame.rows, "columns", "pitch"
        if op.joined or shape is not vec.Shape.FULL or frame.is_flat:
            per_row, per_column = "0", per_column if shape.has_columns else per_row
            rows, columns = "1", frame.lanes(shape)
            pitch, per_column = f"PadTo({columns}, 8)", "1" if op.joined else per_column
        self._say(op, "move in UB")
        if isinstance(op, imperative.UnpackOp) and op.gathered:
            rest = f"{rows}, {pitch}, {offset}, {per_row}, {per_column}, {op.gathered.data}"
            return f"GatherStrided({tensor}, {array}, {{{tmp}}}, {rest});"
        there = f"{array}[{offset}]"
        if op.gathered:
            digits = [f"{columns}, 1", f"{rows}, {pitch}"][:: 1 if per_column == "1" else -1]
            return f"PackLanes({there}, {tensor}, {{{tmp}}}, {', '.join(digits)});"
        ends = [f"{tensor}, {pitch}", f"{there}, {per_row}"]
        ends = ends if isinstance(op, imperative.UnpackOp) else ends[::-1]
        return f"CopyRows({', '.join(ends)}, {rows}, {columns});"

    def read(self, op: ascend.ReadOp) -> str:
        frame, type = self.frame, c_type(op.result.type.element)
        read = f"{frame.array(op.array)}.GetValue({address_of(frame, op, op.lookups)})"
        return self._define(
            op, f"{is_on(frame, op.lookups)} ? {read} : {type}{{}}" if op.lookups else read
        )

    def write(self, op: imperative.WriteOp) -> str:
        array, value = self.frame.array(op.array), self.frame.scalar(op.value)
        return f"{array}.SetValue({self.frame.offset(op.view)}, {value});"


_PRINTERS: dict[type[Operation], Callable[[ProgramStatements, Any], str | None]] = {
    imperative.ForOp: ProgramStatements.count,
    imperative.LoopOp: ProgramStatements.loop,
    imperative.ContinueIfOp: ProgramStatements.continue_if,
    imperative.VariableOp: ProgramStatements.variable,
    imperative.AssignOp: ProgramStatements.assign,
    imperative.RequireOp: ProgramStatements.require,
    imperative.PointerOp: ProgramStatements.pointer,
    imperative.AddressOfOp: lambda self, op: self._define(
        op, f"{self.frame.names[op.pointer]}.Address()"
    ),
    imperative.PeekOp: ProgramStatements.peek,
    imperative.BoxOp: ProgramStatements.box,
    imperative.LookupsOp: ProgramStatements.lookups,
    imperative.LookUpOp: ProgramStatements.look_up,
    imperative.CheckLookupsOp: ProgramStatements.check_lookups,
    imperative.ElementOp: ProgramStatements.element,
    imperative.ComputeOp: ProgramStatements.compute,
    imperative.WindowOp: ProgramStatements.window,
    imperative.MoveOp: ProgramStatements.move,
    imperative.WriteOp: ProgramStatements.write,
    ascend.BufferOp: ProgramStatements.buffer,
    ascend.ReadOp: ProgramStatements.read,
}
