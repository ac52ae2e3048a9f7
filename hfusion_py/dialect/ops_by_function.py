"""Which op computes each function of `numerics`, in the form that the vendor's tools read."""

from collections.abc import Sequence

from xdsl.dialects.builtin import BoolAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.dialect import attributes, hfusion
from hfusion_py.dialect.base.arith_style import FloatOp, IntOp, UniformOp
from hfusion_py.dialect.base.ins_outs import FunctionOp, StructuredOp
from hfusion_py.dialect.types import element_of, scalar_type
from hfusion_py.dialect.upstream import arith, linalg, math
from hfusion_py.numerics.reductions import LOG_ADD

# Where both dialects have a function (sqrt, tanh, powf...), the vendor's passes use hfusion's.
_OPS: dict[str, type[FunctionOp] | type[hfusion.CompareOp]] = {
    **dict.fromkeys(attributes.LinalgUnaryFnAttr.CHOICES, linalg.ElemwiseUnaryOp),
    **dict.fromkeys(attributes.LinalgBinaryFnAttr.CHOICES, linalg.ElemwiseBinaryOp),
    **dict.fromkeys(attributes.UnaryFnAttr.CHOICES, hfusion.ElemwiseUnaryOp),
    **dict.fromkeys(attributes.BinaryFnAttr.CHOICES, hfusion.ElemwiseBinaryOp),
    **dict.fromkeys(attributes.CompareFnAttr.CHOICES, hfusion.CompareOp),
}

SCALAR_OPS: dict[tuple[str, bool], type[UniformOp]] = {
    (op.function, issubclass(op, FloatOp)): op
    for dialect in (arith.Arith, math.Math)
    for op in dialect.operations
    if issubclass(op, FloatOp | IntOp) and hasattr(op, "function")
}
"""By function, and whether it is on floats."""

_SCANS: dict[str, type[hfusion.ScanOp]] = {
    "add": hfusion.CumsumOp,
    "mul": hfusion.CumprodOp,
    LOG_ADD: hfusion.LogCumSumExpOp,
    **dict.fromkeys(("max_signed", "maxf", "maxnumf"), hfusion.CummaxOp),
    **dict.fromkeys(("min_signed", "minf", "minnumf"), hfusion.CumminOp),
}


def function_op(name: str, ins: Sequence[SSAValue], init: SSAValue) -> StructuredOp:
    """The op that applies the function `name` to `ins`, with `init` as its `outs`."""
    return hfusion.SelectOp(ins, init) if name == "select" else _OPS[name](name, ins, init)


def scan_op(function: str, source: SSAValue, dim: int, reverse: bool = False) -> hfusion.ScanOp:
    """The scan whose reducer is `function`."""
    op = _SCANS[function](source, dim, reverse)
    if function in ("maxnumf", "minnumf"):
        op.properties["propagate_nan"] = BoolAttr.from_bool(False)
    return op


def reduce_op(function: str, values: SSAValue, init: SSAValue, axes: Sequence[int]) -> Operation:
    """The `linalg.reduce` whose combiner is the reducer `function`."""
    block = Block(arg_types=[scalar_type(init.type)] * 2)
    combine = SCALAR_OPS[function, element_of(init.type).is_float]
    total = combine(block.args[1], block.args[0])
    block.add_ops([total, linalg.YieldOp(*total.results)])
    return linalg.ReduceOp([values], [init], axes, Region(block))
