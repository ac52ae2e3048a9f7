"""Prints the ops of a gather inside UB, as calls of `hfusion_table.h`."""

from hfusion_py.backends.ascendc.frame import Frame
from hfusion_py.dialect import ascend
from hfusion_py.dialect.vec import Shape

OUTSIDE = {"keep": "Outside::KEEP", "error": "Outside::REFUSE", "wrap": "Outside::WRAP"}


def _extents(frame: Frame, shape: Shape) -> str:
    """The rows, columns and pitch of a tensor."""
    if shape is Shape.FULL:
        return f"{frame.rows}, columns, {frame.pitch}"
    return f"1, {frame.lanes(shape)}, {frame.pitch if shape.has_columns else frame.lanes(shape)}"


def print_bound(frame: Frame, op: ascend.BoundOp) -> str:
    out, source, tmp = map(frame.tensor, (op.out, op.source, op.tmp))
    rest = f"{frame.scalar(op.extent)}, {tmp}, {_extents(frame, ascend.tile_in(op.out).shape)}"
    return f"BoundIndices<{OUTSIDE[op.mode.data]}>({out}, {source}, {rest})"


def print_pick(frame: Frame, op: ascend.PickOp) -> str:
    (lane, *others), (per_row, per_column) = op.lookups, op.view.strides[-2:]
    numbers = 0 if frame.is_flat else per_row, per_column, lane.stride, lane.extent
    lookup = [
        frame.offset(op.view),
        *map(frame.index, numbers),
        _extents(frame, ascend.tile_in(op.out).shape),
        frame.pitch if ascend.tile_in(lane.index).shape.has_rows else "0",
    ]
    arguments = [
        *(frame.tensor(op.out), frame.array(op.array), *map(frame.tensor, (lane.index, op.tmp))),
        f"Lookup{{{', '.join(lookup)}}}",
        str(bool(op.again)).lower(),
    ]
    for index, stride, extent in others:
        step = int(ascend.tile_in(index).shape.has_rows and not frame.is_flat)
        fields = frame.tensor(index), str(step), frame.index(stride), frame.index(extent)
        arguments.append(f"RowIndex{{{', '.join(fields)}}}")
    counts = "ALONG" if op.counts_along else "ACROSS"
    return f"{frame.names[op.table]}.Take<Counts::{counts}>({', '.join(arguments)});"
