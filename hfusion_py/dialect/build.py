"""From a row of the function table to the op that the vendor's tools know it by."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from hfusion_py.dialect import attributes, hfusion, linalg
from hfusion_py.dialect.structured import FunctionOp, StructuredOp

# Where both dialects have a function (sqrt, tanh, powf...), the vendor's passes use hfusion's.
_OPS: dict[str, type[FunctionOp] | type[hfusion.CompareOp]] = {
    **dict.fromkeys(attributes.LinalgUnaryFnAttr.CHOICES, linalg.ElemwiseUnaryOp),
    **dict.fromkeys(attributes.LinalgBinaryFnAttr.CHOICES, linalg.ElemwiseBinaryOp),
    **dict.fromkeys(attributes.UnaryFnAttr.CHOICES, hfusion.ElemwiseUnaryOp),
    **dict.fromkeys(attributes.BinaryFnAttr.CHOICES, hfusion.ElemwiseBinaryOp),
    **dict.fromkeys(attributes.CompareFnAttr.CHOICES, hfusion.CompareOp),
}


def function_op(name: str, ins: Sequence[SSAValue], init: SSAValue) -> StructuredOp:
    """The op that applies the function `name` to `ins`, with `init` as its `outs`."""
    return hfusion.SelectOp(ins, init) if name == "select" else _OPS[name](name, ins, init)
