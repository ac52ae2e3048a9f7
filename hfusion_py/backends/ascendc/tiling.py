"""Prints the tiling data, and the statements of the tiling function that fill in one launch's."""

from collections.abc import Callable

from xdsl.dialects.builtin import IndexType
from xdsl.ir import BlockArgument

from hfusion_py.backends.ascendc.program import KernelCall, Kind, Program
from hfusion_py.backends.ascendc.text import Lines, field_type, harmless, place
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import number, numbers
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.locations import location_of


def print_tiling_data(program: Program) -> str:
    out = Lines()
    out.add("#pragma once", "", '#include "hfusion_grid.h"', "")
    for launch in program.launches:
        with out.block(f"struct {launch.name}Launch", "};"):
            out.add("hfusion::TileGrid grid;")
            for parameter, name in zip(launch.forms[0].body.block.args, launch.names, strict=True):
                if isinstance(parameter.type, vec.TileType):
                    out.add(f"{field_type(parameter.type.element)} {name};")
                elif isinstance(parameter.type, IndexType):
                    out.add(f"int64_t {name};")
            if len(launch.forms) > 1:
                out.add("int64_t isResident;  // Whether one tile holds the reduced axes.")
        out.add("")
    with out.block(f"struct {program.op_type}Data", "};"):
        out.add(*(f"{launch.name}Launch {launch.field};" for launch in program.launches))
        for port in program.of_kind(Kind.WORKSPACE):
            out.add(f"int64_t {port.name}Offset;  // In the workspace.")
        out.add("int64_t workspaceBytes;")
    return str(out)


def plan_launch(out: Lines, launch: KernelCall, host: Callable[[vec.Index], str]) -> None:
    """`host` gives the C++ for a number, or for a value of the host function."""
    data, first = f"plan.tiling.{launch.field}", launch.forms[0]

    def fail(condition: str, message: str) -> None:
        with out.block(f"if ({condition})"):
            out.add(f'return "{harmless(place(location_of(first)) + message)}";')

    passed: dict[vec.Index, vec.Index] = {}
    for parameter, value in zip(first.body.block.args, launch.op.arguments, strict=True):
        passed[parameter] = value
        if not isinstance(parameter.type, vec.BufferType):
            out.add(f"{data}.{launch.names[parameter.index]} = {host(value)};")
    *loops, rows, columns = (host(passed.get(size, size)) for size in first.sizes)
    products = (
        " * ".join(f"int64_t({n})" for a, n in enumerate(loops) if (a in first.reduced) == reduced)
        for reduced in (False, True)
    )
    flags = (str(len(loops) + axis in first.reduced).lower() for axis in (0, 1))
    space = ", ".join([rows, columns, *(product or "1" for product in products), *flags])
    out.add("// Rows, columns, parallel and reduced loops; whether rows and columns reduce.")
    out.add(f"const Space {launch.field}Space{{{space}}};")
    _split(out, launch, first)
    if len(launch.forms) > 1:
        out.add(f"{data}.isResident = {data}.grid.steps == 1;")
        with out.block(f"if (!{data}.isResident)"):
            _split(out, launch, launch.forms[1])
    elif first.is_resident:  # With no streamed variant, it takes neither long rows nor empty ones.
        if None in known(first.sizes[-1:]):
            most = first.tiling.columns.data
            fail(f"{columns} > {most}", f"UB holds rows of {most}")
        if not all(known(first.sizes)[axis] for axis in first.reduced):
            if first.tiling.needs_steps:
                is_empty = f"{data}.grid.steps == 0 && {data}.grid.tiles > 0"
                fail(is_empty, "rows that are sorted and reduced cannot be empty")
            with out.block(f"if ({data}.grid.steps == 0)"):
                out.add(f"{data}.grid.tiles = {data}.grid.cores = 0;")


def _split(out: Lines, launch: KernelCall, kernel: ascend.KernelOp) -> None:
    tiling, grid = kernel.tiling, f"plan.tiling.{launch.field}.grid"

    def index(one: vec.Index) -> str:
        if not isinstance(one, BlockArgument):
            return str(one)
        return f"plan.tiling.{launch.field}.{launch.names[one.index]}"

    most = {name: str(limit).lower() for name, limit in kernel.tile_limits()._asdict().items()}
    for held, extent, is_shared in kernel.column_tables():
        table = f"{most['column_alignment']}, {held}, {index(extent)}, {str(is_shared).lower()}"
        most["columns"] = f"TableColumns({most['columns']}, {launch.field}Space.rows, {table})"
    limits = ", ".join(most.values())
    arguments = f"{launch.field}Space, TileLimits{{{limits}}}"
    out.add("// A tile's most elements, rows and columns; alignments; least elements.")
    if tiling.most_parts:
        parts = ", ".join(map(str, kernel.part_limits()))
        out.add(f"{grid} = SplitIntoParts({arguments}, PartLimits{{{parts}}}, cores);")
    elif tiling.most_cores:
        out.add(f"{grid} = SplitWithSums({arguments}, {tiling.most_cores.data});")
    else:
        out.add(f"{grid} = SplitIntoTiles({arguments}, cores);")
    if least := numbers(tiling.least_stored):
        out.add(f"{grid} = WithWholeStores({grid}, {arguments}, {least[0]}, {least[1]});")
    if record := number(tiling.record_bytes):
        records = f"{grid}.tiles * {grid}.parts" if tiling.most_parts else f"{grid}.cores"
        with out.block(f"if ({grid}.phases > 1)"):
            room = f"Reserve(plan.tiling.workspaceBytes, {records} * {record})"
            out.add(f"{grid}.recordsOffset = {room};")
