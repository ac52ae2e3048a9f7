"""A whole operator as the printers see it: its variants, and the kernels that they share."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hfusion_py.backends.ascendc.families import group_kernels
from hfusion_py.backends.ascendc.interface import Interface, Slot
from hfusion_py.backends.ascendc.program import Kind, Port, Program
from hfusion_py.backends.ascendc.signature import Signature, Variant, identifier
from hfusion_py.backends.ascendc.tiling import print_split
from hfusion_py.dialect import ascend
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.upstream import arith
from hfusion_py.errors import HFusionError
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature


class Table(NamedTuple):
    """A constant tensor."""

    bytes: int
    """Of an element."""
    bits: tuple[int, ...]


class Definition(Interface):
    def __init__(
        self,
        signature: Signature,
        variants: Sequence[Variant],
        target: AscendTarget,
        function: str = "",
    ) -> None:
        """The variants have been lowered for the target. `function` renames it in torch."""
        super().__init__(signature)
        self.function = function or identifier(signature.name)
        if not variants:
            raise HFusionError(f"the operator {signature.name} has no variant")
        self.target, self.fields = target, dict[str, str]()
        self.programs = [Program(variant, self, target, self.fields) for variant in variants]
        for slot in self.inputs:
            self._decide_layout(slot)
        self.families, self.runs = group_kernels(self.programs, self.name)
        launches = [launch for program in self.programs for launch in program.launches]
        self.splits = {launch: print_split(launch) for launch in launches}
        self.tables: dict[Table, str] = {}
        self.table_of: dict[Port, str] = {}
        for port in (port for one in self.programs for port in one.of_kind(Kind.CONSTANT)):
            name = f"CONSTANT_{len(self.tables)}"
            self.table_of[port] = self.tables.setdefault(_table(port), name)
        keys: dict[object, list[Program]] = {}
        for program in self.programs:
            keys.setdefault(self._work_of(program), []).append(program)
        self.keys = list(keys.values())
        """For each tiling key, the variants that set it. The device does the same for them all."""

    def _decide_layout(self, slot: Slot) -> None:
        ports = [(one, port) for one in self.programs for port in one.tensors if port.slot is slot]
        slot.has_ranks = len({len(port.shape) for _, port in ports}) > 1
        slot.is_strided = any(port.strides for _, port in ports)
        for program, port in ports:
            if slot.is_strided and (slot.is_list or not port.strides):
                message = f"{slot.label} must have strides in every variant or in none"
                raise error_at(program.function, message, "and the tensors of a list have none")

    def _work_of(self, program: Program) -> object:
        def place(port: Port) -> object:
            return (port.slot, port.index) if port.slot else self.table_of.get(port, port.name)

        launches = program.launches
        order = [
            [op.launch.data if isinstance(op, ascend.RunOp) else op.name for op in launch.body.ops]
            for launch in program.device.launches
        ]
        work = [
            (self.runs[one], self.splits[one], *map(place, one.buffers.values()))
            for one in launches
        ]
        return str(order), *work, *(port.declared for port in program.results)

    def dtypes_of(self, program: Program, slot: Slot) -> list[str]:
        return [p.declared for p in (*program.tensors, *program.results) if p.slot is slot]

    def dtype_rule(self, result: Slot) -> str | Slot | None:
        """The dtype that the result always has, or an input whose dtype it always has."""
        dtypes = [{*self.dtypes_of(program, result)} for program in self.programs]
        if len(every := set[str]().union(*dtypes)) <= 1:
            return next(iter(every), "f32")
        for slot in self.inputs:
            own = [{*self.dtypes_of(program, slot)[:1]} for program in self.programs]
            if not slot.is_optional and own == dtypes:
                return slot
        return None

    def most_results(self, slot: Slot) -> int:
        return max(1, *(len(self.dtypes_of(program, slot)) for program in self.programs))

    def takes(self) -> list[str]:
        """The calls that it takes, with one line for the variants that differ only by dtype."""
        groups: dict[object, list[Program]] = {}
        for program in self.programs:
            shapes = tuple(
                zip((port.label for port in program.tensors), _shapes(program), strict=True)
            )
            groups.setdefault((shapes, *program.guard), []).append(program)
        return list(map(_described, groups.values()))

    @property
    def has_phases(self) -> bool:
        return any(program.has_phases for program in self.programs)

    @property
    def has_vector_cores(self) -> bool:
        return Feature.VECTOR_CORES in self.target.features

    @property
    def launch_fields(self) -> dict[str, str]:
        """The fields of the tiling data that plan launches, with their types."""
        launches = (launch for program in self.programs for launch in program.launches)
        return {launch.field: self.name + launch.struct for launch in launches}


def _shapes(program: Program) -> list[str]:
    """Sizes that must be equal have one name."""
    first = program.ties.first
    shared = (axis for axis, count in Counter(first.values()).items() if count > 1)
    names = {axis: f"d{number}" for number, axis in enumerate(shared)}

    def size(port: Port, axis: int) -> str:
        return (
            names.get(first[port.value, axis], "?")
            if port.shape[axis] is None
            else str(port.shape[axis])
        )

    return [f"[{', '.join(size(x, n) for n in range(len(x.shape)))}]" for x in program.tensors]


def _described(programs: list[Program]) -> str:
    rows = dict.fromkeys(tuple(port.declared for port in one.tensors) for one in programs)
    columns = list(zip(*rows, strict=True))
    varying = [column for column in columns if len(set(column)) > 1]
    names = {
        column: "TUVW"[n % 4] + "'" * (n // 4) for n, column in enumerate(dict.fromkeys(varying))
    }
    guard = programs[0].guard
    if len(varying) == 1:
        names = {varying[0]: "|".join(varying[0])}
    elif varying:
        form = "{}" if len(names) == 1 else "({})"
        choices = "|".join(form.format(", ".join(row)) for row in zip(*names, strict=True))
        guard = [f"{form.format(', '.join(names.values()))} is {choices}", *guard]
    tensors = [
        f"{port.label}: {names.get(column, column[0])}{shape}"
        for port, column, shape in zip(
            programs[0].tensors, columns, _shapes(programs[0]), strict=True
        )
    ]
    clauses = (f"({x})" if " or " in x and len(guard) > 1 else x for x in guard)
    return ", where ".join(filter(None, [", ".join(tensors), " and ".join(clauses)])) or "any call"


def _table(port: Port) -> Table:
    assert isinstance(port.value.owner, arith.ConstantOp)
    array = np.broadcast_to(port.value.owner.array, [size or 0 for size in port.shape])
    bits = np.ascontiguousarray(array).view(port.element.unsigned_dtype).ravel().tolist() or [0]
    return Table(port.element.bytes, tuple(bits))
