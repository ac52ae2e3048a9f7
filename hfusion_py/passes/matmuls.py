"""`hfusion-split-matmuls`: splits each matmul into a bare GEMM and element-wise ops that can fuse.

BLAS multiplies matrices of one element type into a fresh result. The casts and the accumulation
become ops of their own, which fuse with their neighbours. A transpose folds into the indexing maps.

                                             %a32, %b32 = cast to f32 ins(%a), ins(%b)
    %0 = linalg.matmul ins(%a, %b : f16)     %p = linalg.matmul ins(%a32, %b32) outs(%empty)
           outs(%c : f32)               ==>  %0 = elemwise_binary add ins(%c, %p)
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import blocks_under, is_kernel
from hfusion_py.analysis.producers import splat_of
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.types import element_of, mlir_type, shape_of
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp, Loops
from hfusion_py.dialect.walk import ops_of
from hfusion_py.numerics.reductions import accumulator
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.checks import CheckSupportPass
from hfusion_py.passes.modules import functions_of
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter


@dataclass(frozen=True)
class SplitMatmulsPass(Pass):
    """Split each matmul into a bare GEMM and element-wise ops that can fuse."""

    name = "hfusion-split-matmuls"
    LEVEL, NEEDS = Level.TENSOR, (CheckSupportPass,)

    def run(self, module: ModuleOp) -> None:
        for function in functions_of(module):
            # A Triton kernel's small products do not go to BLAS, so their transposes stay.
            rule = partial(_split, not is_kernel(function))
            for block in blocks_under(function.body.block):
                if any(isinstance(op, ContractionOp) for op in ops_of(block)):
                    rewrite(block, rule)
                    erase_dead(block)


def _split(through_views: bool, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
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
    """Skips the transposes, and the broadcasts along `batch`, which BLAS can take as strides."""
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
