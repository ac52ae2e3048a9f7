"""Prints a routine, as a class of `hfusion_sort.h` or `hfusion_scatter.h` and its one call."""

from hfusion_py.backends.ascendc.frame import Frame, c_type
from hfusion_py.backends.ascendc.picks import OUTSIDE
from hfusion_py.dialect import ascend
from hfusion_py.dialect.ascend.routines import COMBINERS
from hfusion_py.dialect.vec.body import buffer_element

UB = "wholeBuffer"


def print_sort(frame: Frame, op: ascend.SortOp) -> list[str]:
    keep, offset, stride = map(frame.index, op.numbers[2:])
    how = f"{str(bool(op.descending)).lower()}, {c_type(buffer_element(op.source))}"
    arrays = ", ".join(map(frame.array, op.arrays))
    return [
        f"LongSorter<{how}> sorter({UB}.Get<uint8_t>(), workspace, grid, {keep});",
        f"sorter.Run({arrays}, {offset}, {stride}, phase);",
    ]


def print_scatter(frame: Frame, op: ascend.ScatterOp) -> tuple[list[str], str]:
    """The statements that set it up, and the call."""
    how = (
        f"Combiner::{COMBINERS[op.combiner.data if op.combiner else None]}",
        OUTSIDE[op.mode.data],
        f"Counts::{'ALONG' if op.counts_along else 'ACROSS'}",
        str(not op.slow).lower(),
        "TILE_ELEMENTS",
        *(c_type(buffer_element(array)) for array in (op.dest, op.indices)),
    )
    axes = ", ".join(f"{{{', '.join(map(frame.index, axis))}}}" for axis in op.axes)
    return [
        f"Scatterer<{', '.join(how)}>",
        f"    scatterer({UB}.Get<uint8_t>(), {', '.join(map(frame.array, op.arrays))}, grid);",
        f"const ScatterAxis axes[] = {{{axes}}};",
    ], "scatterer.Run(axes)"
