"""The `cf.assert` ops in the body of a loop nest, as checks outside it."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from hfusion_py.analysis.shapes import Shapes
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import arith, cf, tensor
from hfusion_py.passes.convert.reduces import Reducer
from hfusion_py.passes.tensorize.emitter import TensorEmitter


def restates_bounds(op: cf.AssertOp, reads: Sequence[tensor.ExtractOp], shapes: Shapes) -> bool:
    """Whether `op` only repeats the bounds check of one of `reads`, as torch-mlir's asserts do."""
    test = op.condition.owner
    if not isinstance(test, arith.CmpiOp) or test.predicate not in ("slt", "ult", "sge"):
        return False
    tested, limit = map(_before_widening, test.ins)
    is_constant = isinstance(limit.owner, arith.ConstantOp)
    bound = int(limit.owner.array) if isinstance(limit.owner, arith.ConstantOp) else None
    return any(
        bound == 0
        if test.predicate == "sge"
        else size == (bound if is_constant else shapes.index(limit))
        for read in reads
        for index, size in zip(read.indices, shapes.shape(read.source), strict=True)
        if _before_widening(index) is tested
    )


def _before_widening(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, arith.IndexCastOp | arith.ExtSIOp):
        if element_of(op.ins[0].type).bits > op.element.bits:
            break
        value = op.ins[0]
    return value


def everywhere(condition: SSAValue, emit: TensorEmitter) -> SSAValue:
    """Whether the condition holds for every element, as a tensor of rank 0."""
    rows = Reducer(emit, TensorEmitter(emit.builder, []), range(len(emit.sizes)))
    return rows.total("vand", condition)


def assert_everywhere(op: cf.AssertOp, condition: SSAValue, emit: TensorEmitter) -> None:
    builder = emit.builder
    holds = builder.add(tensor.ExtractOp(everywhere(condition, emit), []))
    builder.insert(cf.AssertOp(holds, op.msg.data)).location = op.location
