"""Prints one kernel as the parts of its classes, and the body of the function that runs them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from xdsl.ir import Operation

from hfusion_py.backends.ascendc.calls import config_name
from hfusion_py.backends.ascendc.frame import Frame, c_type
from hfusion_py.backends.ascendc.imperative import ProgramStatements
from hfusion_py.backends.ascendc.program import KernelCall
from hfusion_py.backends.ascendc.reroll import rerolled
from hfusion_py.backends.ascendc.statements import Statements, sum_records
from hfusion_py.backends.ascendc.text import Lines, place
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.vec.body import buffer_element

FORMS = "%resident%", "%streamed%"
"""Stand for the classes' names, in the function that runs them."""
_VARIABLE = re.compile(r"(?<![\w.])[a-z]\w*(?:Gm|Addr|Queue|Buffer|Local)\w*")


@dataclass
class ClassText:
    space: str
    used: int
    """The bytes of UB."""
    notes: list[str]
    constants: list[str]
    methods: dict[str, list[str]]
    """Their bodies by their heads. The first two are public."""
    members: list[str]
    position: list[str]
    """The members that describe the current tile."""


class KernelText:
    def __init__(self, launch: KernelCall) -> None:
        self.launch, arguments = launch, launch.forms[0].body.block.args
        self.types = tuple(c_type(buffer_element(arguments[number])) for number in launch.buffers)
        self.addresses = [f"{launch.names[number]}Addr" for number in launch.buffers]
        self.addresses += ["records"] * launch.has_phases
        self.classes = [self._class(Frame(kernel, launch.names)) for kernel in launch.forms]
        self.run = self._run()
        ops = [op for kernel in launch.forms for op in kernel.walk()]
        self.headers = {"program" if launch.is_program else "reduce", *map(_header_of, ops)}
        calls = [op for op in ops if isinstance(op, ascend.CallOp)]
        self.configs = {_config(op.instruction.config) for op in calls if op.instruction.config}
        origins = (op.origin.data for op in calls if op.origin)
        self.steps = [*dict.fromkeys(x for x in origins if not x.startswith(("cast", "copy")))]
        """What it computes, in whatever types."""

    @cached_property
    def code(self) -> str:
        """Its text with no comments or variable names, which is the same for equal kernels."""
        lines, numbers = [*self.addresses, *self.run], dict[str, int]()
        for one in self.classes:
            lines += [*one.constants, *one.members, *one.position]
            lines += [line for head, body in one.methods.items() for line in (head, *body)]
        text = "\n".join(line for line in lines if line and not line.lstrip().startswith("//"))
        return _VARIABLE.sub(lambda found: f"%{numbers.setdefault(found[0], len(numbers))}", text)

    def _class(self, frame: Frame) -> ClassText:
        kernel = frame.kernel
        statements = (ProgramStatements if self.launch.is_program else Statements)(frame)
        ops = list(kernel.body.ops)
        is_run = ascend.TilesOp | ascend.PositionOp  # A routine starts with its numbers.
        setup = list(takewhile(lambda op: not isinstance(op, is_run), ops))
        init, process = statements.body(setup), statements.body(ops[len(setup) :])
        names = (self.launch.names[number] for number in self.launch.buffers)
        arrays = list(zip(names, self.types, strict=True))
        arrays *= not self.launch.is_program  # Its pointers hold them.
        bindings = [
            f"{array}Gm.SetGlobalBuffer(reinterpret_cast<__gm__ {type}*>({array}Addr));"
            for array, type in arrays
        ]
        axes = list(filter(frame.moves_along, range(len(frame.sizes))))
        extents = ["columns"] if frame.is_flat else ["rows", "columns", "pitch", "count"]
        addresses = "".join(f", GM_ADDR {address}" for address in self.addresses)
        return ClassText(
            space=" x ".join(
                f"{size if isinstance(size := frame.sizes[axis], int) else '?'}"
                + " (reduced)" * (axis in kernel.reduced)
                for axis in axes
            ),
            used=sum(size for _, size in kernel.ub_map()),
            notes=[f"// Note: {place(at)}{note}." for at, note in kernel.caveats()],
            constants=[
                f"static constexpr uint8_t BUFFER_NUM = {kernel.tiling.depth.data};",
                f"static constexpr uint32_t TILE_ELEMENTS = {kernel.tiling.elements.data};",
                "// Lanes that are a whole number of blocks in every type.",
                f"static constexpr uint32_t ALIGNMENT = {kernel.tiling.alignment.data};",
            ],
            methods={
                f"Init(TPipe& pipe{addresses})": bindings + init + statements.setup,
                f"Process({'int64_t phase' * self.launch.has_phases})": process,
                **{head: rerolled(body) for head, body in statements.functions.items()},
            },
            members=[f"GlobalTensor<{type}> {x}Gm;" for x, type in arrays] + statements.members,
            position=[
                f"int64_t {', '.join(f'{frame.starts[axis]} = 0' for axis in axes)};",
                f"uint32_t {', '.join(f'{extent} = 1' for extent in extents)};",
                *["bool isFirstStep = true;"] * any(kernel.find(ascend.StepsOp)),
            ],
        )

    def _run(self) -> list[str]:
        out, launch = Lines(), self.launch

        def run(number: int) -> None:
            if sums := list(_add_sums(launch, launch.forms[number])):
                with out.block("if (phase == 1)"):
                    out.add(*sums, "return;")
            out.add(
                f"{FORMS[number]} op(tiling);",
                f"op.Init({', '.join(['pipe', *self.addresses])});",
                f"op.Process({'phase' * launch.has_phases});",
            )

        if launch.op.guard:
            with out.block("if (tiling.grid.cores == 0)"):
                out.add("return;")
        if len(launch.forms) > 1:
            with out.block("if (tiling.isResident)"):
                run(0)
                out.add("return;")
        run(len(launch.forms) - 1)
        return out.lines


def _config(config: str) -> str:
    family, algorithm = config.split("::")
    return f"constexpr {family}Config {config_name(config)} = {{{family}Algo::{algorithm}}};"


def _header_of(op: Operation) -> str:
    match op:
        case ascend.CallOp():
            return op.instruction.header
        case ascend.PartsOp() | ascend.SumsOp():
            return "parts"
        case ascend.HaloOp():
            return "halo"
        case ascend.RoutineOp():
            return op.name.removeprefix("ascend.")
        case ascend.BoxViewOp():
            return "box"
        case ascend.TableOp() | ascend.BoundOp():
            return "table"
        case ascend.TilingOp() if op.most_parts:
            return "parts"
        case ascend.TransferOp() if op.indexed:
            return "index"
    return "index" if isinstance(op, vec.IndexOp | ascend.ReadOp) else "reduce"


def _add_sums(launch: KernelCall, kernel: ascend.KernelOp) -> Iterator[str]:
    for op in kernel.find(ascend.SumsOp):
        result = f"{launch.names[kernel.body.block.args.index(op.array)]}Addr"
        result += f" + {op.start.data} * sizeof(float)" * bool(op.start.data)
        rest = f"{result}, {kernel.sizes[-1]}, tiling.grid.cores"
        yield f"AddColumnSums(pipe, {sum_records(op)}, {rest});"
