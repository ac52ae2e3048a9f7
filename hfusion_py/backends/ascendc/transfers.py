"""Prints `ascend.load`, `ascend.store` and `ascend.read` as calls of the headers' helpers."""

from collections.abc import Sequence

from hfusion_py.backends.ascendc import text
from hfusion_py.backends.ascendc.frame import Frame, block_lanes, c_type
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.vec import Packing, Shape
from hfusion_py.targets.instructions import Feature


def print_read(frame: Frame, op: ascend.ReadOp) -> str:
    read = f"{frame.array(op.array)}.GetValue({address_of(frame, op, op.lookups)})"
    return f"{is_on(frame, op.lookups)} ? {read} : 0" if op.lookups else read


def print_transfer(frame: Frame, op: ascend.TransferOp) -> str:
    tile, local = ascend.tile_in(op.tensor), frame.tensor(op.tensor)
    if view := op.box_view:
        within = [view.box.within] * (view.box.within != 0)
        numbers = ", ".join(map(frame.index, [op.view.offset, *within]))
        call = "Load" if isinstance(op, ascend.LoadOp) else "Store"
        return f"{frame.tensor(view.result)}.{call}({local}, {frame.array(op.array)}, {numbers});"
    local += f"[{frame.lane(tile)}]" * bool(frame.walked)
    head = f"{local}, {frame.array(op.array)}, {address_of(frame, op, op.lookups)}"
    head += " + 1 - int64_t(columns)" * (tile.packing is Packing.REVERSED)
    verb = "Load" if isinstance(op, ascend.LoadOp) else "Store"
    has_rows = tile.shape is Shape.FULL and not frame.is_flat and not frame.walked
    rows = has_rows * "rows"
    if op.indexed:
        return f"{verb}{_windowed(frame, op, head, rows)};"
    has_pad = Feature.PADDED_DMA in ascend.chip_of(op).features
    if has_pad and not rows and tile.packing is Packing.DENSE:
        type, there = (
            c_type(tile.element),
            f"{frame.array(op.array)}[{address_of(frame, op, op.lookups)}]",
        )
        row = f"OneRow<{type}>({frame.lanes(tile.shape)})"
        if isinstance(op, ascend.LoadOp):
            return f"DataCopyPad({local}, {there}, {row}, NoPadding<{type}>());"
        return f"DataCopyPad({there}, {local}, {row});"
    adds = "<true>" * (not has_pad and bool(op.enclosing(ascend.AtomicOp)))
    return f"{verb}Rows{adds}({head}, {', '.join(map(str, _runs(frame, op, rows)))});"


def _runs(frame: Frame, op: ascend.TransferOp, rows: str) -> tuple[object, ...]:
    """The runs of adjacent elements: their stride in memory, count, length, and stride in UB."""
    tile = ascend.tile_in(op.tensor)
    per_row, per_column = map(frame.index, op.view.strides[-2:])
    lanes = "columns" if tile.shape.has_columns and frame.walked else frame.lanes(tile.shape)
    each_row = (per_row, rows) if rows else (0, 1)
    match tile.packing:
        case Packing.INTERLEAVED:
            short = ascend.number(op.short) if isinstance(op, ascend.LoadOp) else 0
            span = f"{per_column} * columns" + f" - {short}" * bool(short)
            return *each_row, span, f"{per_column} * {frame.pitch}"
        case Packing.TRANSPOSED:
            return per_column, "columns", "rows", frame.transposed_pitch(tile)
        case Packing.BLOCKS:
            return per_column if tile.shape.has_columns else per_row, lanes, 1, block_lanes(tile)
    if rows:
        return *each_row, "columns", "pitch"
    return *each_row, lanes, f"PadTo({lanes}, {block_lanes(tile)})"


def _windowed(frame: Frame, op: ascend.TransferOp, head: str, rows: str) -> str:
    """`Part` moves a rectangle of the tile, and `Row` a stretch of one row."""
    tile, loads = ascend.tile_in(op.tensor), isinstance(op, ascend.LoadOp)
    down, along, whole = map(op.windows_along, (-2, -1, 0))

    def span(count: str, lookups: Sequence[vec.Lookup], windows: Sequence[vec.Lookup]) -> str:
        lanes = f"AllIf({is_on(frame, lookups)}, {count})" if lookups else f"{{0, {count}}}"
        for one in windows:
            lanes = f"Within({lanes}, {frame.scalar(one.index)}, {frame.index(one.extent)})"
        return lanes

    if tile.packing is Packing.TRANSPOSED:
        (prefix,), pitch = along, frame.transposed_pitch(tile)
        spans = f"{span('columns', (), along)}, {{0, rows}}"
        return f"Part({head}, {frame.index(prefix.stride)}, {spans}, {pitch})"
    if rows:
        steps = (op.view.strides[-2], *(lookup.stride for lookup in down))
        stride = " + ".join(frame.index(step) for step in steps if step != 0) or "0"
        spans = f"{span(rows, whole, down)}, {span('columns', (), along)}"
        return f"Part({head}, {stride}, {spans}, {f'{rows}, columns, ' * loads}pitch)"
    along, across = (along, down) if tile.shape.has_columns else (down, along)
    count = frame.lanes(Shape.COLUMN if tile.shape.has_columns else tile.shape)
    count = count if tile.packing is Packing.DENSE else "1"
    return f"Row({head}, {span(count, [*whole, *across], along)}{f', {count}' * loads})"


def address_of(frame: Frame, op: ascend.AddressOp, lookups: Sequence[vec.Lookup]) -> str:
    """The C++ for an address. A wild index may overflow it, but that lane is masked off."""
    terms = [
        (f"int64_t({number})", frame.index(lookup.stride))
        for lookup in lookups
        if (number := frame.scalar(lookup.index)) != "0"
    ]
    return text.affine(frame.offset(op.view), terms)


def is_on(frame: Frame, lookups: Sequence[vec.Lookup]) -> str:
    tests = (f"IsBelow({frame.scalar(one.index)}, {frame.index(one.extent)})" for one in lookups)
    return " && ".join(tests)
