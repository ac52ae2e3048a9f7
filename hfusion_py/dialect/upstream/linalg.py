"""The `linalg` dialect: its element-wise ops, and those of `linalg_loops` and `linalg_matmuls`.

xDSL's follows a later MLIR than the vendor's 19, so it lacks `elemwise_unary` and
`elemwise_binary`. Its named ops also hold a scalar region, which ours only imply.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import irdl_op_definition
from xdsl.parser import Parser

from hfusion_py.dialect.attributes import (
    ElementwiseKindAttr,
    IteratorTypeAttr,
    LinalgBinaryFnAttr,
    LinalgTypeFnAttr,
    LinalgUnaryFnAttr,
)
from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.checks import results_for, verify_same_elements
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import CopyingOp, FunctionOp, SelectingOp, StructuredOp
from hfusion_py.dialect.base.syntax import declare
from hfusion_py.dialect.interfaces import Pattern
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.dialect.upstream.linalg_loops import (
    BroadcastOp,
    GenericOp,
    IndexOp,
    MapOp,
    ReduceOp,
    SoftmaxOp,
    TransposeOp,
    YieldOp,
)
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.dialect.upstream.linalg_windows import WINDOWED_OPS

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


ExpOp = declare(_NamedOp, "ExpOp", "linalg.exp", FUN="exp", ARITY=1)
LogOp = declare(_NamedOp, "LogOp", "linalg.log", FUN="log", ARITY=1)
AbsOp = declare(_NamedOp, "AbsOp", "linalg.abs", FUN="abs", ARITY=1)
CeilOp = declare(_NamedOp, "CeilOp", "linalg.ceil", FUN="ceil", ARITY=1)
FloorOp = declare(_NamedOp, "FloorOp", "linalg.floor", FUN="floor", ARITY=1)
NegFOp = declare(_NamedOp, "NegFOp", "linalg.negf", FUN="negf", ARITY=1)
ReciprocalOp = declare(_NamedOp, "ReciprocalOp", "linalg.reciprocal", FUN="reciprocal", ARITY=1)
RoundOp = declare(_NamedOp, "RoundOp", "linalg.round", FUN="round", ARITY=1)
SqrtOp = declare(_NamedOp, "SqrtOp", "linalg.sqrt", FUN="sqrt", ARITY=1)
RsqrtOp = declare(_NamedOp, "RsqrtOp", "linalg.rsqrt", FUN="rsqrt", ARITY=1)
SquareOp = declare(_NamedOp, "SquareOp", "linalg.square", FUN="square", ARITY=1)
TanhOp = declare(_NamedOp, "TanhOp", "linalg.tanh", FUN="tanh", ARITY=1)
ErfOp = declare(_NamedOp, "ErfOp", "linalg.erf", FUN="erf", ARITY=1)
AddOp = declare(_NamedOp, "AddOp", "linalg.add", FUN="add", ARITY=2)
SubOp = declare(_NamedOp, "SubOp", "linalg.sub", FUN="sub", ARITY=2)
MulOp = declare(_NamedOp, "MulOp", "linalg.mul", FUN="mul", ARITY=2)
DivOp = declare(_NamedOp, "DivOp", "linalg.div", FUN="div", ARITY=2)
DivUnsignedOp = declare(
    _NamedOp, "DivUnsignedOp", "linalg.div_unsigned", FUN="div_unsigned", ARITY=2
)
MaxOp = declare(_NamedOp, "MaxOp", "linalg.max", FUN="max_signed", ARITY=2)
MinOp = declare(_NamedOp, "MinOp", "linalg.min", FUN="min_signed", ARITY=2)
PowFOp = declare(_NamedOp, "PowFOp", "linalg.powf", FUN="powf", ARITY=2)


class SelectOp(SelectingOp):
    name = "linalg.select"


class CopyOp(CopyingOp):
    name = "linalg.copy"
    PROPERTIES = {"cast": LinalgTypeFnAttr}
    DEFAULTS = {"cast": "cast_signed"}


class FillOp(CopyingOp):
    name = "linalg.fill"

    @property
    def pattern(self) -> Pattern:
        return Pattern.VIEW

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        if is_shaped(self.ins[0].type):
            raise Invalid(f"fills with a scalar, not {self.ins[0].type}", "use linalg.broadcast")
        super().verify_elements(ins, out)


class ElementwiseKindOp(Operation):
    """Of MLIR after 19. The parser at once replaces it with an op that the vendor's tools know."""

    name = "linalg.elementwise"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("kind"):
            parser.parse_punctuation("=")
        if parser._current_token.text == "<":
            properties["kind"] = ElementwiseKindAttr(ElementwiseKindAttr.parse_parameter(parser))
        else:
            properties["kind"] = parser.parse_attribute()
        if parser.parse_optional_keyword("indexing_maps"):
            parser.parse_punctuation("=")
            properties["indexing_maps"] = parser.parse_attribute()
        attributes = parser.parse_optional_attr_dict()
        ins, inits = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        attributes |= parser.parse_optional_attr_dict()
        types = syntax.parse_arrow_types(parser) or results_for(inits)
        return cls.create(
            operands=(*ins, *inits),
            result_types=types,
            properties=properties,
            attributes=attributes,
        )


def _contraction(name: str, subscripts: str | None) -> type[ContractionOp]:
    class_name = f"{name.title().replace('_', '')}Op"
    op = declare(ContractionOp, class_name, f"linalg.{name}", SUBSCRIPTS=subscripts)
    return irdl_op_definition(op)


MatmulOp = _contraction("matmul", "mk,kn->mn")
MatmulTransposeAOp = _contraction("matmul_transpose_a", "km,kn->mn")
MatmulTransposeBOp = _contraction("matmul_transpose_b", "mk,nk->mn")
BatchMatmulOp = _contraction("batch_matmul", "bmk,bkn->bmn")
BatchMatmulTransposeAOp = _contraction("batch_matmul_transpose_a", "bkm,bkn->bmn")
BatchMatmulTransposeBOp = _contraction("batch_matmul_transpose_b", "bmk,bnk->bmn")
BatchReduceMatmulOp = _contraction("batch_reduce_matmul", "bmk,bkn->mn")
MatvecOp = _contraction("matvec", "mk,k->m")
VecmatOp = _contraction("vecmat", "k,kn->n")
BatchMatvecOp = _contraction("batch_matvec", "bmk,bk->bm")
BatchVecmatOp = _contraction("batch_vecmat", "bk,bkn->bn")
DotOp = _contraction("dot", "k,k->")
ContractOp = _contraction("contract", None)

Linalg = Dialect(
    "linalg",
    [
        *(AbsOp, AddOp, BatchMatmulOp, BatchMatmulTransposeAOp, BatchMatmulTransposeBOp),
        *(BatchMatvecOp, BatchReduceMatmulOp, BatchVecmatOp, BroadcastOp, CeilOp, ContractOp),
        *(CopyOp, DivOp, DivUnsignedOp, DotOp, ElementwiseKindOp, ElemwiseBinaryOp),
        *(ElemwiseUnaryOp, ErfOp, ExpOp, FillOp, FloorOp, GenericOp, IndexOp, LogOp, MapOp),
        *(MatmulOp, MatmulTransposeAOp, MatmulTransposeBOp, MatvecOp, MaxOp, MinOp, MulOp),
        *(NegFOp, PowFOp, ReciprocalOp, ReduceOp, RoundOp, RsqrtOp, SelectOp, SoftmaxOp, SqrtOp),
        *(SquareOp, SubOp, TanhOp, TransposeOp, VecmatOp, YieldOp),
        *WINDOWED_OPS,
    ],
    [
        *(LinalgUnaryFnAttr, LinalgBinaryFnAttr, LinalgTypeFnAttr, IteratorTypeAttr),
        ElementwiseKindAttr,
    ],
)
