"""Rewrites torch-mlir's and IREE's scan, sort and scatter as hfusion's."""

from xdsl.ir import SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.ops_by_function import scan_op
from hfusion_py.dialect.types import element_of, scalar_type, shape_of
from hfusion_py.dialect.upstream import linalg_ext
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.bodies import Body, Inexact
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.passes.tensorize.lookups import line_of, look_up, row_major


def convert_scan(op: linalg_ext.ScanOp, builder: Rewriter) -> list[SSAValue]:
    assert op.combiner is not None
    source = TensorEmitter(builder, builder.sizes(op.init)).whole(op.source)
    return [builder.add(scan_op(op.combiner, source, op.dim)), op.start]


def convert_sort(
    op: linalg_ext.SortOp, builder: Rewriter, functions: dict[str, FuncOp]
) -> list[SSAValue] | None:
    """Sorts the keys, then gathers every tensor by the resulting permutation."""
    key, rank = op.key, len(shape_of(op.inits[0].type))
    order = [*range(op.dim), *range(op.dim + 1, rank), op.dim]
    emit = TensorEmitter(builder, builder.sizes(builder.transposed(op.inits[0], order)))
    tensors = [emit.whole(builder.transposed(value, order)) for value in op.inits]
    body = Body(emit, functions, {key.argument: tensors[0]}, emit.indices)
    try:
        keys = emit.whole(body.evaluate(op.body.block, [key.value])[0])
    except Inexact:
        return None
    wanted = {value for value, result in zip(tensors, op.results, strict=True) if result.first_use}
    sort = builder.insert(hfusion.SortOp(keys, key.descending, with_indices=bool(wanted - {keys})))

    def in_order(value: SSAValue) -> SSAValue:
        if value is keys:
            return sort.results[0]
        if value not in wanted:
            return value
        if line_of(emit, value) == (0, {rank - 1: 1}):
            return convert(emit, sort.results[1], element_of(value.type))
        return look_up(emit, value, [*map(emit.indices, range(rank - 1)), sort.results[1]])

    back = [order.index(axis) for axis in range(rank)]
    return [
        builder.transposed(emit.copy(in_order(value), emit.init(scalar_type(init.type))), back)
        for value, init in zip(tensors, op.inits, strict=True)
    ]


def convert_scatter(op: linalg_ext.ScatterOp, builder: Rewriter) -> list[SSAValue]:
    """The indexed dimensions become one, along which whole slices move."""
    sizes, depth = builder.sizes(op.init), op.depth
    rows = TensorEmitter(builder, builder.sizes(op.indices)[:1])
    columns = [look_up(rows, op.indices, [rows.indices(0), builder.index(n)]) for n in range(depth)]
    table, leading = builder.flattened(op.init, 0, depth), len(shape_of(op.updates.type))
    updates = builder.flattened(op.updates, 0, leading - len(sizes[depth:]))
    emit = TensorEmitter(builder, builder.sizes(updates))
    places = emit.spread(row_major(rows, columns, sizes[:depth]), [0])
    stored = builder.add(hfusion.ScatterOp(updates, places, table, 0, op.combiner))
    return [builder.unflattened(stored, sizes, 0, depth)]
