"""Prints the function that cuts a kernel's iteration space into tiles."""

from typing import NamedTuple

from xdsl.ir import BlockArgument

from hfusion_py.backends.ascendc.program import KernelCall
from hfusion_py.backends.ascendc.text import Lines, camel, harmless, integer, place, variable_name
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import number, numbers
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.locations import location_of


class Split(NamedTuple):
    """The body of a function of `launch` and `cores`."""

    lines: tuple[str, ...]

    @property
    def may_fail(self) -> bool:
        return self.lines[-1] == "return nullptr;"

    @property
    def reserves(self) -> bool:
        return any("Reserve(workspaceBytes" in line for line in self.lines)


def print_split(launch: KernelCall) -> Split:
    out, first = Lines(), launch.forms[0]

    def fail(condition: str, message: str) -> None:
        with out.block(f"if ({condition})"):
            out.add(f'return "{harmless(place(location_of(first)) + message)}";')

    if first.box_views:
        box = first.box_views[0].box
        sizes = ", ".join(_index(launch, size) for size in box.sizes)
        out.add(f"launch.box = {{{len(box.sizes)}, {box.row_axes}, {{{sizes}}}, {{}}}};")
    elif not first.routine:
        _space(out, launch)
    if not first.routine:
        fields = map(variable_name, first.tile_limits()._fields)
        out.add(f"// TileLimits{{{', '.join(fields)}}}")
    _split(out, launch, first)
    if len(launch.forms) > 1:
        out.add("launch.isResident = launch.grid.steps == 1;")
        with out.block("if (!launch.isResident)"):
            _split(out, launch, launch.forms[1])
    elif first.is_resident and first.box_views:  # Its guard sees to this.
        fail("launch.grid.steps != 1", f"a tile holds {first.tiling.rows.data} rows of a box")
    elif first.is_resident:  # With no streamed form, it takes neither long rows nor empty ones.
        if None in known(first.sizes[-1:]) and len(first.sizes) - 1 in first.reduced:
            most = first.tiling.columns.data
            fail(f"space.columns > {most}", f"UB holds rows of {most}")
        if not all(known(first.sizes)[axis] for axis in first.reduced):
            if first.tiling.needs_steps:
                is_empty = "launch.grid.steps == 0 && launch.grid.tiles > 0"
                fail(is_empty, "rows that are sorted and reduced cannot be empty")
            with out.block("if (launch.grid.steps == 0)"):
                out.add("launch.grid.tiles = launch.grid.cores = 0;")
    if any(line.lstrip().startswith("return") for line in out.lines):
        out.add("return nullptr;")
    return Split(tuple(out.lines))


def _space(out: Lines, launch: KernelCall) -> None:
    first = launch.forms[0]
    *loops, rows, columns = (_index(launch, size) for size in first.sizes)
    products = (
        " * ".join(f"int64_t({n})" for a, n in enumerate(loops) if (a in first.reduced) == reduced)
        for reduced in (False, True)
    )
    flags = (str(len(loops) + axis in first.reduced).lower() for axis in (0, 1))
    space = ", ".join([rows, columns, *(product or "1" for product in products), *flags])
    out.add("// Rows, columns, parallel and reduced loops; whether rows and columns reduce.")
    out.add(f"const Space space{{{space}}};")


def _index(launch: KernelCall, index: vec.Index) -> str:
    """The C++ for a number, or for an argument of the kernel."""
    if isinstance(index, int):
        return integer(index)
    assert isinstance(index, BlockArgument)
    return f"launch.{launch.names[index.index]}"


def _split(out: Lines, launch: KernelCall, kernel: ascend.KernelOp) -> None:
    tiling, grid = kernel.tiling, "launch.grid"
    most = {name: str(limit).lower() for name, limit in kernel.tile_limits()._asdict().items()}
    for held, extent, is_shared in kernel.column_tables():
        table = f"{held}, {_index(launch, extent)}, {str(is_shared).lower()}"
        alignment = most["column_alignment"]
        most["columns"] = f"TableColumns({most['columns']}, space.rows, {alignment}, {table})"
    limits = ", ".join(most.values())
    arguments = f"space, TileLimits{{{limits}}}"
    parts = ", ".join(map(str, kernel.part_limits())).lower()
    if kernel.routine:
        split, factors = kernel.routine.split
        given = (" * ".join(f"int64_t({_index(launch, n)})" for n in one) for one in factors)
        arguments = ", ".join(one or "1" for one in given)
        out.add(f"{grid} = {camel(split.__name__.split('_'))}({arguments}, cores);")
    elif views := kernel.box_views:
        with out.block("const BoxAccess accesses[] =", "};"):
            for view in views:
                strides = ", ".join(_index(launch, stride) for stride in view.box.strides)
                out.add(f"{{{{{strides}}}, {', '.join(map(str, view.limits())).lower()}}},")
        arguments = f"launch.box, accesses, {len(views)}, TileLimits{{{limits}}}"
        out.add(f"{grid} = SplitBox({arguments}, PartLimits{{{parts}}}, cores);")
        with out.block(f"for (int64_t view = 0; view < {len(views)}; ++view)"):
            out.add("launch.layouts[view] = LayOut(launch.box, accesses[view]);")
    elif tiling.most_parts:
        out.add(f"{grid} = SplitIntoParts({arguments}, PartLimits{{{parts}}}, cores);")
    elif tiling.most_cores and tiling.phases.data == 1:
        out.add(f"{grid} = SplitIntoTiles({arguments}, Smaller(cores, {tiling.most_cores.data}));")
    elif tiling.most_cores:
        out.add(f"{grid} = SplitWithSums({arguments}, {tiling.most_cores.data});")
    else:
        out.add(f"{grid} = SplitIntoTiles({arguments}, cores);")
    if least := numbers(tiling.least_stored):
        out.add(f"{grid} = WithWholeStores({grid}, {arguments}, {least[0]}, {least[1]});")
    if record := number(tiling.record_bytes):
        records = f"{grid}.cores" if tiling.most_cores else f"{grid}.tiles * {grid}.parts"
        with out.block(f"if ({grid}.phases > 1)"):
            out.add(f"{grid}.recordsOffset = Reserve(workspaceBytes, {records} * {record});")
