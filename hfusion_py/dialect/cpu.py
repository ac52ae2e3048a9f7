"""`cpu`: a `vec` kernel with all the decisions that native code needs. `vec-specialize` makes it.

    cpu.variant <lanes = 16, stretches = 1, long_sums> {
      vec.kernel @softmax_0.0(...) {
        ...
        %sum = vec.sweep {
          cpu.prefetch ahead(%x) at 0 strides [4096, 1]
          %e = vec.map exp(%shifted) : !vec.tile<f32, full>
          cpu.spill(%e) {scratch = 0 : i64}
          ...
        }
        vec.sweep {
          %e = cpu.reload() {scratch = 0 : i64} : !vec.tile<f32, full>
          ...

A variant is what gets compiled, and serves many sizes. `#cpu.tasks` and `#cpu.scratch` hold the
numbers for one set of sizes, which the compiled code reads at run time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from xdsl.dialects.builtin import IntegerAttr, StringAttr, i64
from xdsl.ir import Block, Data, Dialect, Operation, Region, SSAValue
from xdsl.irdl import (
    attr_def,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, MemoryWriteEffect, NoMemoryEffect, NoTerminator
from xdsl.utils.str_enum import StrEnum

from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import FormattedOp
from hfusion_py.dialect.vec.body import BodyOp
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.targets.cpu import CACHE_LINE, MOST_LANES


class Variant(NamedTuple):
    """The loops of a kernel's code, and all that they assume about its sizes."""

    lanes: int = 0
    """The last axis is walked in vectors of this many elements."""
    is_narrow: bool = False
    """The columns fit one vector, so they need no loop."""
    shifts_tail: bool = False
    """A row's last vector moves back over the one before, and so needs no mask."""
    is_streaming: bool = False
    """Rows are long and in main memory. Their loop starts early, to align a nontemporal store."""
    stretches: int = 0
    """Such a row is walked as this many interleaved parts."""
    batches_rows: bool = False
    """Short rows go through each stage together, and their per-row ops share a vector."""
    is_split: bool = False
    """Several tasks share each reduction, so every stage is a run of its own."""
    in_scratch: bool = False
    """Totals and spilled values go from stage to stage through scratch, and not in registers."""
    is_empty: bool = False
    """There is nothing to reduce."""
    has_long_sums: bool = False
    """An f32 sum accumulates in f64."""
    has_long_rows: bool = False
    """A position along the reduced axis needs 64 bits."""
    is_outlined: bool = False
    """Functions and casts are called and not inlined."""
    units: tuple[int, ...] = ()
    """The index arguments that are strides of 1."""


class Tasks(NamedTuple):
    """How the space is cut into boxes. No number of threads changes that, or the order of a sum."""

    indices: tuple[int, ...] = ()
    """The index arguments that this holds for."""
    extents: tuple[int, ...] = ()
    """Of one box."""
    counts: tuple[int, ...] = ()
    """How many boxes each axis is cut into."""
    tiles: int = 0
    """The product of the counts over the parallel axes."""
    pieces: int = 0
    """The same over the reduced axes."""
    threads: int = 0
    """The most that are worth waking."""
    rows_ahead: int = 0
    columns_ahead: int = 0
    """The distance of a prefetch."""


class Scratch(NamedTuple):
    """The memory that a call takes beyond its arguments."""

    slots: int = 0
    """One for each spilled value and each partial total of a tile."""
    slot_bytes: int = 0
    blocks: int = 0
    """One for each transposed view."""
    block_rows: int = 0
    block_columns: int = 0
    pitch: int = 0
    """The elements from one row of a block to the next."""
    block_bytes: int = 0
    copy_bytes: tuple[int, ...] = ()
    """For each data argument, the size of a chunk's private copy. Empty if none has one."""


Record = TypeVar("Record", Variant, Tasks, Scratch)


def _keyword(field: str) -> str:
    return field.removeprefix("is_").removeprefix("has_")


def entries(record: Variant | Tasks | Scratch) -> list[str]:
    """`lanes = 8`, `split`, `units = [2]`: each field that is not zero, false or empty."""
    return [
        _keyword(field) + ("" if value is True else f" = {_spelled(value)}")
        for field, value in record._asdict().items()
        if value
    ]


def _spelled(value: int | tuple[int, ...]) -> str:
    return str(value if isinstance(value, int) else list(value))


class _RecordAttr(Data[Record], Generic[Record]):
    RECORD: ClassVar[Any]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Record:
        fields = {_keyword(field): field for field in cls.RECORD._fields}

        def parse_entry() -> tuple[str, object]:
            if (keyword := parser.parse_identifier()) not in fields:
                parser.raise_error(f"'{keyword}' is not one of {', '.join(fields)}")
            default = cls.RECORD._field_defaults[field := fields[keyword]]
            if default is False:
                return field, True
            parser.parse_punctuation("=")
            if default == 0:
                return field, parser.parse_integer(allow_boolean=False, allow_negative=False)
            square = parser.Delimiter.SQUARE
            return field, tuple(parser.parse_comma_separated_list(square, parser.parse_integer))

        given = parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_entry)
        return cast(Record, cls.RECORD(**dict(given)))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(entries(self.data))}>")


@irdl_attr_definition
class VariantAttr(_RecordAttr[Variant]):
    name = "cpu.variant"
    RECORD: ClassVar[Any] = Variant


@irdl_attr_definition
class TasksAttr(_RecordAttr[Tasks]):
    name = "cpu.tasks"
    RECORD: ClassVar[Any] = Tasks


@irdl_attr_definition
class ScratchAttr(_RecordAttr[Scratch]):
    name = "cpu.scratch"
    RECORD: ClassVar[Any] = Scratch


class Path(StrEnum):
    """How an access reaches memory, if not plainly."""

    NONTEMPORAL = "nontemporal"  # a store that goes past the cache
    TRANSPOSED = "transposed"  # through the block of scratch with that number
    INTERLEAVED = "interleaved"  # at that place of a span, which moves as whole vectors
    PRIVATE = "private"  # a scatter into its chunk's own copy of the buffer


PATH = "cpu.path"


@irdl_attr_definition
class PathAttr(Data[tuple[Path, int]]):
    """`#cpu.path<transposed 1>`."""

    name = PATH

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Path, int]:
        with parser.in_angle_brackets():
            path = parser.parse_str_enum(Path)
            return path, parser.parse_optional_integer(allow_negative=False) or 0

    def print_parameter(self, printer: Printer) -> None:
        path, number = self.data
        printer.print_string(f"<{path} {number}>" if number else f"<{path}>")


@irdl_op_definition
class PrefetchOp(vec.ViewOp):
    """At each vector, asks for the memory that the view will reach later.

    That is `ahead` by the distance in `#cpu.tasks`, or in the `next_tile` of a grid's loop.
    """

    name = "cpu.prefetch"
    LABEL: ClassVar[str] = "where"

    where = prop_def(StringAttr)
    buffer = operand_def(vec.BufferType)
    indices = var_operand_def()
    traits = traits_def(MemoryWriteEffect())

    def __init__(self, buffer: SSAValue, view: vec.View, *, next_tile: bool) -> None:
        self._build([buffer], view, [])
        self.where = StringAttr("next_tile" if next_tile else "ahead")

    @property
    def is_for_next_tile(self) -> bool:
        return self.where.data == "next_tile"

    def verify_(self) -> None:
        require(self.where.data in ("ahead", "next_tile"), "it looks ahead, or to the next_tile")


@irdl_op_definition
class SpillOp(BodyOp):
    """Writes a value to a slot of scratch, as soon as it is computed.

    In a variant that is `in_scratch`, every use of the value reads it back from there.
    """

    name = "cpu.spill"

    value = operand_def(vec.TileType)
    scratch = attr_def(IntegerAttr)
    traits = traits_def(MemoryWriteEffect())

    def __init__(self, value: SSAValue, slot: int) -> None:
        super().__init__(operands=[value], attributes={"scratch": IntegerAttr(slot, i64)})


@irdl_op_definition
class ReloadOp(vec.TileOp):
    """What an earlier sweep spilled at the same point of the row."""

    name = "cpu.reload"

    scratch = attr_def(IntegerAttr)
    result = result_def(vec.TileType)

    def __init__(self, tile: vec.TileType, slot: int) -> None:
        super().__init__(result_types=[tile], attributes={"scratch": IntegerAttr(slot, i64)})


@irdl_op_definition
class TopKOp(vec.ReductionOp):
    """A `vec.sort` with a small `count`, as a reduction whose result is a whole vector.

    Each lane holds what the sort gives for the one wanted column that falls in that lane.
    """

    name = "cpu.top_k"
    LABEL: ClassVar[str] = "how"

    how = prop_def(StringAttr)
    count = attr_def(IntegerAttr)

    def __init__(self, sort: vec.SortOp, shape: vec.Shape) -> None:
        self._make([sort.source], [vec.TileType.of(sort.tile.element, shape)], how=sort.how)
        self.attributes["count"] = sort.attributes["count"]


@irdl_op_definition
class AcrossOp(BodyOp):
    """`"scan add"`: that `vec` op along a row that has been unrolled into the operands.

    A `reduce` or an `arg_reduce` gives one result, and a `scan` or a `sort` one for each operand.
    """

    name = "cpu.across"
    LABEL: ClassVar[str] = "how"

    how = prop_def(StringAttr)
    row = var_operand_def(vec.TileType)
    outputs = var_result_def(vec.TileType)
    traits = traits_def(NoMemoryEffect())

    def __init__(self, op: vec.TileOp, row: Sequence[SSAValue]) -> None:
        how = f"{op.name.removeprefix('vec.')} {cast(StringAttr, op.properties[op.LABEL]).data}"
        shape = vec.Shape.covering(vec.tile_of(value).shape for value in row)
        count = 1 if isinstance(op, vec.ReductionOp) else len(row)
        self._make(row, [vec.TileType.of(op.tile.element, shape)] * count, how=StringAttr(how))

    def verify_(self) -> None:
        counts = {"reduce": 1, "arg_reduce": 1, "scan": len(self.row), "sort": len(self.row)}
        kind = self.how.data.split(" ")[0]
        require(kind in counts, f"'{kind}' is not one of {', '.join(counts)}")
        require(len(self.outputs) == counts[kind], f"a {kind} has {counts[kind]} result(s) here")


_TAKES_PATH: dict[Path, tuple[type[Operation], ...]] = {
    Path.NONTEMPORAL: (vec.StoreOp,),
    Path.TRANSPOSED: (vec.LoadOp, vec.StoreOp),
    Path.INTERLEAVED: (vec.LoadOp, vec.StoreOp, vec.GatherOp),
    Path.PRIVATE: (vec.ScatterOp,),
}


@irdl_op_definition
class VariantOp(FormattedOp):
    """One kernel, whose reductions are all in sweeps, and the loops that run it."""

    name = "cpu.variant"
    FORMAT: ClassVar[str] = "$loops $body attr-dict"

    loops = prop_def(VariantAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator())

    def __init__(self, variant: Variant, kernel: Operation) -> None:
        regions = [Region(Block([kernel]))]
        super().__init__(properties={"loops": VariantAttr(variant)}, regions=regions)

    @property
    def variant(self) -> Variant:
        return self.loops.data

    @property
    def kernel(self) -> vec.KernelOp:
        return cast(vec.KernelOp, self.body.block.first_op)

    def taking(self, path: Path) -> dict[Any, int]:
        """The accesses that take `path`, each with its number."""
        marks = ((op, m) for op in self.kernel.body_ops() if (m := op.attributes.get(PATH)))
        return {op: m.data[1] for op, m in marks if isinstance(m, PathAttr) and m.data[0] is path}

    def verify_(self) -> None:
        held, lanes = list(self.body.block.ops), self.variant.lanes
        require(len(held) == 1 and isinstance(held[0], vec.KernelOp), "a variant holds one kernel")
        require(not self.kernel.is_resident, "a variant reduces only in sweeps")
        require(lanes.bit_count() == 1 and lanes <= MOST_LANES, f"no vector has {lanes} lanes")
        require(self.variant.in_scratch or not self.variant.is_split, "pieces meet in scratch")
        spilled: dict[IntegerAttr, object] = {}
        for op in self.kernel.body_ops():
            for name, mark in op.attributes.items():
                if name.startswith("cpu.") or isinstance(mark, PathAttr):
                    require(name == PATH and isinstance(mark, PathAttr), f"'{name}' is no {PATH}")
                    path = cast(PathAttr, mark).data[0]
                    require(isinstance(op, _TAKES_PATH[path]), f"'{op.name}' cannot be {path}")
            if isinstance(op, SpillOp):
                require(op.scratch not in spilled, "two values are spilled to one slot")
                spilled[op.scratch] = op.value.type
            elif isinstance(op, ReloadOp):
                require(spilled.get(op.scratch) == op.tile, "no such value was spilled there")


class Specialization(NamedTuple):
    """All that the native backend is given for one launch at one set of sizes."""

    code: VariantOp
    tasks: Tasks
    scratch: Scratch

    def workspace_bytes(self, threads: int) -> int:
        """Each thread's blocks, then the slots of each thread; or of each tile, if it is split."""
        scratch = self.scratch
        owners = self.tasks.tiles if self.code.variant.is_split else threads
        blocks = threads * scratch.blocks * scratch.block_bytes
        return CACHE_LINE + blocks + owners * scratch.slots * scratch.slot_bytes


Cpu = Dialect(
    "cpu",
    [VariantOp, PrefetchOp, SpillOp, ReloadOp, TopKOp, AcrossOp],
    [VariantAttr, TasksAttr, ScratchAttr, PathAttr],
)
