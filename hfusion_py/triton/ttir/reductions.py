"""`tt.reduce` and `tt.scan`. A known combiner becomes one op, and any other a loop over scalars."""

from collections.abc import Callable, Sequence
from math import prod

from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.bodies import combiner_of
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.ops_by_function import reduce_op, scan_op
from hfusion_py.dialect.types import INDEX, element_of, scalar_type, tensor_type
from hfusion_py.dialect.upstream import memref, tensor
from hfusion_py.dialect.upstream.bufferization import ToTensorOp
from hfusion_py.numerics.reductions import identity
from hfusion_py.triton.ttir.offsets import sizes_of
from hfusion_py.triton.ttir.source import arg_reduction, range_axis, setting
from hfusion_py.triton.ttir.tiles import TileBuilder

Combine = Callable[[TileBuilder, Sequence[SSAValue]], Sequence[SSAValue]]
"""Builds the combiner's body on the accumulators, and then the elements."""
_EXTREMES = {"o": "f", "s": "_signed", "u": "_unsigned"}


def known_combiner(op: Operation) -> str | None:
    function = combiner_of(op.regions[0].block)
    is_arithmetic_on_bits = element_of(op.operands[0].type).is_bool and str(function)[0] != "v"
    return None if is_arithmetic_on_bits else function


def reduce(
    op: Operation, builder: TileBuilder, tiles: Sequence[SSAValue], combine: Combine
) -> list[SSAValue]:
    axis, kept, results = setting(op, "axis"), sizes_of(op.results[0]), list[SSAValue]()
    element = scalar_type(tiles[0].type)
    if function := known_combiner(op):
        start = builder.constant(
            identity(function, element_of(element)), tensor_type(kept, element)
        )
        results += builder.insert(reduce_op(function, tiles[0], start, [axis])).results
    elif (tests := arg_reduction(op)) and sizes_of(tiles[0])[axis] > 1:
        if range_axis(op.operands[1]) != axis:
            raise error_at(
                op,
                "the vendor's compiler drops the indices of this reduction, and gives positions",
                "reduce tl.arange(0, n), and look the index up at that position",
            )
        better, tie = tests
        function = ("max" if better[1] == "g" else "min") + _EXTREMES[better[0]]
        inits = [builder.empty(kept, type) for type in (element, i32)]
        found = hfusion.ArgReduceOp(function, tiles[0], inits, axis, tie == "slt")
        results += builder.insert(found).results
    else:
        results += (
            builder.reshaped(t, kept) for t in _in_order(op, builder, tiles, combine, False)
        )
    return results if kept else [builder.add(tensor.ExtractOp(value, [])) for value in results]


def scan(
    op: Operation, builder: TileBuilder, tiles: Sequence[SSAValue], combine: Combine
) -> list[SSAValue]:
    if (function := known_combiner(op)) in ("add", "mul"):
        axis, reverse = setting(op, "axis"), bool(setting(op, "reverse"))
        return [builder.add(scan_op(function, tiles[0], axis, reverse))]
    results = _in_order(op, builder, tiles, combine, True)
    return [builder.reshaped(result, sizes_of(tiles[0])) for result in results]


def _in_order(
    op: Operation, builder: TileBuilder, tiles: Sequence[SSAValue], combine: Combine, scans: bool
) -> list[SSAValue]:
    """Folds each row from its first element, which needs no identity. The results are flat."""
    sizes, axis = sizes_of(tiles[0]), setting(op, "axis")
    count, step = sizes[axis], prod(sizes[axis + 1 :])
    rows, flat = prod(sizes) // count, [builder.flattened(tile) for tile in tiles]
    types = [scalar_type(tile.type) for tile in tiles]
    outs = [
        builder.insert(memref.AllocOp([prod(sizes) if scans else rows], t)).result for t in types
    ]
    start, step_along = ((count - 1) * step, -step) if setting(op, "reverse") else (0, step)

    def elements(inner: TileBuilder, at: SSAValue) -> list[SSAValue]:
        return [inner.add(tensor.ExtractOp(tile, [at])) for tile in flat]

    def write(inner: TileBuilder, values: Sequence[SSAValue], at: SSAValue) -> None:
        for value, out in zip(values, outs, strict=True):
            inner.insert(memref.StoreOp(value, out, [at]))

    each_row = builder.inner([INDEX])
    (row,), compute = each_row.block.args, each_row.compute
    outer = compute("mul", compute("div_unsigned", row, step), (count - 1) * step)
    first = each_row.index(compute("add", compute("add", row, outer), start))
    state = elements(each_row, first)
    each_step = each_row.inner([INDEX, *types])
    position, *so_far = each_step.block.args
    at = each_step.index(
        each_step.compute("add", first, each_step.compute("mul", position, step_along))
    )
    combined = combine(each_step, [*so_far, *elements(each_step, at)])
    if scans:
        write(each_row, state, first)
        write(each_step, combined, at)
    totals = each_row.loop(1, count, each_step, state, combined)
    if not scans:
        write(each_row, totals, row)
    builder.loop(0, rows, each_row)
    return [builder.insert(ToTensorOp(out)).results[0] for out in outs]
