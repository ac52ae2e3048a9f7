"""From a row of the function table to the op that the vendor's tools know it by."""

from collections.abc import Callable, Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.dialect import arith, attributes, hfusion, linalg
from hfusion_py.dialect.structured import FunctionOp, StructuredOp
from hfusion_py.dialect.types import element_of, scalar_type

# Where both dialects have a function (sqrt, tanh, powf...), the vendor's passes use hfusion's.
_OPS: dict[str, type[FunctionOp] | type[hfusion.CompareOp]] = {
    **dict.fromkeys(attributes.LinalgUnaryFnAttr.CHOICES, linalg.ElemwiseUnaryOp),
    **dict.fromkeys(attributes.LinalgBinaryFnAttr.CHOICES, linalg.ElemwiseBinaryOp),
    **dict.fromkeys(attributes.UnaryFnAttr.CHOICES, hfusion.ElemwiseUnaryOp),
    **dict.fromkeys(attributes.BinaryFnAttr.CHOICES, hfusion.ElemwiseBinaryOp),
    **dict.fromkeys(attributes.CompareFnAttr.CHOICES, hfusion.CompareOp),
}

_Make = Callable[[SSAValue, SSAValue], Operation]

_ON_FLOATS: dict[str, _Make] = {
    "add": arith.AddfOp,
    "mul": arith.MulfOp,
    "maxf": arith.MaximumfOp,
    "minf": arith.MinimumfOp,
    "maxnumf": arith.MaxnumfOp,
    "minnumf": arith.MinnumfOp,
}
_ON_INTS: dict[str, _Make] = {
    "add": arith.AddiOp,
    "mul": arith.MuliOp,
    "max_signed": arith.MaxSIOp,
    "min_signed": arith.MinSIOp,
    "max_unsigned": arith.MaxUIOp,
    "min_unsigned": arith.MinUIOp,
    "vand": arith.AndIOp,
    "vor": arith.OrIOp,
    "vxor": arith.XOrIOp,
}


def function_op(name: str, ins: Sequence[SSAValue], init: SSAValue) -> StructuredOp:
    """The op that applies the function `name` to `ins`, with `init` as its `outs`."""
    return hfusion.SelectOp(ins, init) if name == "select" else _OPS[name](name, ins, init)


def reduce_op(function: str, values: SSAValue, init: SSAValue, axes: Sequence[int]) -> Operation:
    """The `linalg.reduce` whose combiner is the reducer `function`."""
    block = Block(arg_types=[scalar_type(init.type)] * 2)
    combine = (_ON_FLOATS if element_of(init.type).is_float else _ON_INTS)[function]
    total = combine(block.args[1], block.args[0])
    block.add_ops([total, linalg.YieldOp(*total.results)])
    return linalg.ReduceOp([values], [init], axes, Region(block))
