"""The `linalg` dialect. Its element-wise ops are here; those with loops of their own in `loops`."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir import Attribute, SSAValue

from hfusion_py.dialect.attributes import (
    IteratorTypeAttr,
    LinalgBinaryFnAttr,
    LinalgTypeFnAttr,
    LinalgUnaryFnAttr,
)
from hfusion_py.dialect.faults import Invalid
from hfusion_py.dialect.loops import BroadcastOp as BroadcastOp
from hfusion_py.dialect.loops import GenericOp as GenericOp
from hfusion_py.dialect.loops import IndexOp as IndexOp
from hfusion_py.dialect.loops import MapOp as MapOp
from hfusion_py.dialect.loops import ReduceOp as ReduceOp
from hfusion_py.dialect.loops import TransposeOp as TransposeOp
from hfusion_py.dialect.loops import YieldOp as YieldOp
from hfusion_py.dialect.structured import (
    CopyingOp,
    FunctionOp,
    SelectingOp,
    StructuredOp,
    verify_same_elements,
)
from hfusion_py.dialect.syntax import dialect_of
from hfusion_py.dialect.types import element_of, is_shaped

_ON_FLOATS = {
    "max_signed": "maxf",
    "max_unsigned": "maxf",
    "min_signed": "minf",
    "min_unsigned": "minf",
    "reciprocal": "rec",
}
_ON_INTS = {"abs": "absi"}
_INSTEAD_ON_INTS = {
    "negf": "subtract from 0",
    "square": "multiply the value by itself",
    "reciprocal": "write hfusion.elemwise_unary {fun = #hfusion.unary_fn<rec>}",
}


class _LinalgFunctionOp(FunctionOp):
    @property
    def function(self) -> str:
        fun = self.fun
        return (_ON_INTS if self.element.is_int else _ON_FLOATS).get(fun, fun)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        if self.fun in _INSTEAD_ON_INTS and element_of(out).is_int:
            raise Invalid(f"'{self.fun}' is not defined on {out}", _INSTEAD_ON_INTS[self.fun])
        super().verify_elements(ins, out)


class ElemwiseUnaryOp(_LinalgFunctionOp):
    name = "linalg.elemwise_unary"
    ARITY = 1
    PROPERTIES = {"fun": LinalgUnaryFnAttr, "cast": LinalgTypeFnAttr}
    DEFAULTS = {"fun": "exp", "cast": "cast_signed"}
    ALIASES = {"unary_fn": "fun"}


class ElemwiseBinaryOp(_LinalgFunctionOp):
    name = "linalg.elemwise_binary"
    ARITY = 2
    PROPERTIES = {"fun": LinalgBinaryFnAttr, "cast": LinalgTypeFnAttr}
    DEFAULTS = {"fun": "add", "cast": "cast_signed"}
    ALIASES = {"binary_fn": "fun"}


class _NamedOp(_LinalgFunctionOp):
    """One function, with no conversion of its inputs."""

    FUN: ClassVar[str]

    def __init__(self, ins: Sequence[SSAValue], init: SSAValue) -> None:
        StructuredOp.__init__(self, ins, init)

    @property
    def fun(self) -> str:
        return self.FUN

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_same_elements(out, *ins)
        super().verify_elements(ins, out)


class ExpOp(_NamedOp):
    name, FUN, ARITY = "linalg.exp", "exp", 1


class LogOp(_NamedOp):
    name, FUN, ARITY = "linalg.log", "log", 1


class AbsOp(_NamedOp):
    name, FUN, ARITY = "linalg.abs", "abs", 1


class CeilOp(_NamedOp):
    name, FUN, ARITY = "linalg.ceil", "ceil", 1


class FloorOp(_NamedOp):
    name, FUN, ARITY = "linalg.floor", "floor", 1


class NegFOp(_NamedOp):
    name, FUN, ARITY = "linalg.negf", "negf", 1


class ReciprocalOp(_NamedOp):
    name, FUN, ARITY = "linalg.reciprocal", "reciprocal", 1


class RoundOp(_NamedOp):
    name, FUN, ARITY = "linalg.round", "round", 1


class SqrtOp(_NamedOp):
    name, FUN, ARITY = "linalg.sqrt", "sqrt", 1


class RsqrtOp(_NamedOp):
    name, FUN, ARITY = "linalg.rsqrt", "rsqrt", 1


class SquareOp(_NamedOp):
    name, FUN, ARITY = "linalg.square", "square", 1


class TanhOp(_NamedOp):
    name, FUN, ARITY = "linalg.tanh", "tanh", 1


class ErfOp(_NamedOp):
    name, FUN, ARITY = "linalg.erf", "erf", 1


class AddOp(_NamedOp):
    name, FUN, ARITY = "linalg.add", "add", 2


class SubOp(_NamedOp):
    name, FUN, ARITY = "linalg.sub", "sub", 2


class MulOp(_NamedOp):
    name, FUN, ARITY = "linalg.mul", "mul", 2


class DivOp(_NamedOp):
    name, FUN, ARITY = "linalg.div", "div", 2


class DivUnsignedOp(_NamedOp):
    name, FUN, ARITY = "linalg.div_unsigned", "div_unsigned", 2


class MaxOp(_NamedOp):
    name, FUN, ARITY = "linalg.max", "max_signed", 2


class MinOp(_NamedOp):
    name, FUN, ARITY = "linalg.min", "min_signed", 2


class PowFOp(_NamedOp):
    name, FUN, ARITY = "linalg.powf", "powf", 2


class SelectOp(SelectingOp):
    name = "linalg.select"


class CopyOp(CopyingOp):
    name = "linalg.copy"
    PROPERTIES = {"cast": LinalgTypeFnAttr}
    DEFAULTS = {"cast": "cast_signed"}


class FillOp(CopyingOp):
    name = "linalg.fill"

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        if is_shaped(self.ins[0].type):
            raise Invalid(f"fills with a scalar, not {self.ins[0].type}", "use linalg.broadcast")
        super().verify_elements(ins, out)


Linalg = dialect_of(
    "linalg", globals(), LinalgUnaryFnAttr, LinalgBinaryFnAttr, LinalgTypeFnAttr, IteratorTypeAttr
)
