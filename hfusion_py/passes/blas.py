"""Leaves of each matmul what BLAS does. Kernels do the rest, and fuse it with its neighbours."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.meaning import splat_of
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.types import element_of, mlir_type, shape_of
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp, Loops
from hfusion_py.numerics.reductions import accumulator
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter


def fit_to_blas(block: Block, *, through_views: bool = True) -> None:
    """Afterwards a matmul has one element type, and a `tensor.empty` as its `outs`."""
    if any(isinstance(op, ContractionOp) for op in block.ops):
        rewrite(block, partial(_fit, through_views))


def _fit(through_views: bool, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    if not isinstance(op, ContractionOp) or not op.results:
        return None
    element = element_of(op.init.type)
    wide = accumulator("add", element)
    *own, kept = op.loops
    ins, loops = [], []
    for value, its, other in zip((op.lhs, op.rhs), own, own[::-1], strict=True):
        if through_views:
            value, its = _behind_views(value, its, set(kept) & set(other), builder)
        emit = TensorEmitter(builder, builder.sizes(value))
        ins.append(convert(emit, convert(emit, value, element, unsigned=op.is_unsigned), wide))
        loops.append(its)
    emit = TensorEmitter(builder, builder.sizes(op.init))
    total = builder.add(type(op)(ins[0], ins[1], emit.init(mlir_type(wide)), [*loops, kept]))
    if not _is_zero(op.init):
        total = emit.apply("add", convert(emit, op.init, wide), total)
    return [convert(emit, total, element)]


def _behind_views(
    value: SSAValue, loops: Loops, batch: set[int], builder: Rewriter
) -> tuple[SSAValue, Loops]:
    """BLAS reads through a transpose, and through a broadcast along `batch`."""
    while isinstance(view := value.owner, linalg.TransposeOp | linalg.BroadcastOp):
        dims = [dim or 0 for dim, _, _ in view.coordinates]
        sizes, added = builder.sizes(value), set(loops) - {loops[dim] for dim in dims}
        # A view that has sizes to check stays.
        if builder.sizes(view.source) != [sizes[dim] for dim in dims] or not added <= batch:
            break
        if added and None in shape_of(value.type):
            break
        value, loops = view.source, tuple(loops[dim] for dim in dims)
    return value, loops


def _is_zero(value: SSAValue) -> bool:
    splat = splat_of(value)
    return isinstance(value.owner, tensor.EmptyOp) if splat is None else not splat
