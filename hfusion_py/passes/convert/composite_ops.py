"""Decomposes the ops that move, count or order elements, and softmax, into ops that fuse.

%r = hfusion.flip %x : tensor<4xf32> flip_axis = 0     %r = tensor.extract_slice %x[3] [4] [-1]
"""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from hfusion_py.analysis.sizes import product
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.ops_by_function import scan_op
from hfusion_py.dialect.types import element_of, is_signless, scalar_type, tensor_type
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.numerics.elements import I1, I32
from hfusion_py.numerics.terms import Term, select
from hfusion_py.passes.convert.reduces import Reducer
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.passes.tensorize.lookups import line_of, look_up


def convert_flip(op: hfusion.FlipOp, builder: Rewriter) -> list[SSAValue]:
    sizes, axis = builder.sizes(op.source), op.axis
    assert axis is not None
    offsets: list[Mixed] = [0] * len(sizes)
    strides = [1] * len(sizes)
    if sizes[axis] != 0:
        offsets[axis], strides[axis] = builder.compute("sub", sizes[axis], 1), -1
    return [builder.add(tensor.ExtractSliceOp(op.source, offsets, sizes, strides))]


def convert_interleave(op: hfusion.InterleaveOp, builder: Rewriter) -> list[SSAValue]:
    """Stacks the two along a new last axis."""
    sizes = builder.sizes(op.even)
    rank, whole = len(sizes), builder.empty([*sizes, 2], scalar_type(op.even.type))
    for channel, part in enumerate(op.operands):
        window = [*[0] * rank, channel], [*sizes, 1], [1] * (rank + 1)
        whole = builder.add(tensor.InsertSliceOp(builder.with_sizes(part, sizes), whole, *window))
    return [builder.flattened(whole, rank - 1)]


def convert_deinterleave(op: hfusion.DeinterleaveOp, builder: Rewriter) -> list[SSAValue]:
    *outer, last = builder.sizes(op.source)
    sizes = [*outer, builder.compute("div", last, 2)]
    pairs = builder.unflattened(op.source, [*sizes, 2], len(outer))
    rank, type = len(sizes), tensor_type(known(sizes), scalar_type(pairs.type))
    return [
        builder.add(
            tensor.ExtractSliceOp(pairs, [*[0] * rank, c], [*sizes, 1], [1] * (rank + 1), type)
        )
        for c in op.channels
    ]


def convert_histogram(op: hfusion.HistogramOp, builder: Rewriter) -> list[SSAValue] | None:
    if not is_signless(scalar_type(op.source.type)):
        return None  # no op computes on it
    emit, wanted = TensorEmitter(builder, builder.sizes(op.source)), element_of(op.result.type)
    total = product(builder.shapes.shape(op.source))
    counts = I32 if isinstance(total, int) and total < 1 << 31 else wanted
    values = Term(emit, op.source)
    if values.element.bits < I32.bits:
        values = values.to(I32, unsigned=True)
    ones = Term(emit, op.mask).to(I1).to(counts).value if op.mask else emit.constant(1, counts)
    bins = TensorEmitter(builder, [op.bins])
    zeros = bins.whole(emit.constant(0, counts))
    flat = [builder.flattened(emit.whole(value)) for value in (ones, values.value)]
    counted = builder.add(hfusion.ScatterOp(flat[0], flat[1], zeros, 0, "add", "keep"))
    return [convert(bins, counted, wanted)]


def convert_gather_mask(op: hfusion.GatherMaskOp, builder: Rewriter) -> list[SSAValue]:
    """Compacts by a scatter, whose indices are the prefix sum of the mask."""
    emit = TensorEmitter(builder, builder.sizes(op.init))
    source, mask = (builder.flattened(emit.whole(value)) for value in (op.source, op.mask))
    flat = TensorEmitter(builder, builder.sizes(mask))
    is_taken = Term(flat, mask).to(I1)
    ones = is_taken.to(I32).value
    places = select(is_taken, Term(flat, builder.add(scan_op("add", ones, 0))) - 1, -1).value
    packed = hfusion.ScatterOp(source, places, builder.flattened(op.init), 0, None, "keep")
    count = Reducer(flat, TensorEmitter(builder, []), [0]).total("add", ones)
    return [
        builder.unflattened(builder.add(packed), emit.sizes),
        flat.copy(builder.unflattened(count, [1]), op.count),
    ]


def convert_scan(op: hfusion.ScanOp, builder: Rewriter) -> list[SSAValue] | None:
    """A scan that widens its elements becomes a cast and a plain scan."""
    emit = TensorEmitter(builder, builder.sizes(op.source))
    if (wide := convert(emit, op.source, element_of(op.result.type))) is op.source:
        return None
    return [builder.add(scan_op(op.function, wide, op.dim, op.reverse))]


def convert_arg_reduce(op: hfusion.ArgReduceOp, builder: Rewriter) -> Sequence[SSAValue] | None:
    """An explicit index tensor is gathered at the winning position, unless it is an arange."""
    if op.given_indices is None:
        return None
    full = TensorEmitter(builder, builder.sizes(op.source))
    kept = TensorEmitter(builder, builder.sizes(op.inits[1]))
    plain = hfusion.ArgReduceOp(
        op.function, op.source, op.inits, op.dim, op.keeps_first, may_be_empty=op.may_be_empty
    )
    value, position = builder.insert(plain).results
    if line_of(full, op.given_indices) == (0, {op.dim: 1}):
        return value, position
    indices = [kept.indices(axis) for axis in range(len(kept.sizes))]
    indices.insert(op.dim, position)
    return value, kept.whole(look_up(kept, full.whole(op.given_indices), indices))


def convert_softmax(op: linalg.SoftmaxOp, builder: Rewriter) -> list[SSAValue]:
    full = TensorEmitter(builder, builder.sizes(op.source))
    kept = TensorEmitter(builder, [n for axis, n in enumerate(full.sizes) if axis != op.dim])
    rows = Reducer(full, kept, [op.dim])
    shifted = full.apply("sub", op.source, rows.spread(rows.total("maxf", op.source)))
    weights = full.apply("exp", shifted)
    shares = full.apply("div", weights, rows.spread(rows.total("add", weights)))
    return [full.copy(shares, op.init)]
