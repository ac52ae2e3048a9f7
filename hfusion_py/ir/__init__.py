"""The IR for compiler writers: what is public of our op classes. Types and `func` are xDSL's."""

from hfusion_py.dialect.build import function_op
from hfusion_py.dialect.locations import error_at
from hfusion_py.ir import arith, hfusion, linalg, tensor
from hfusion_py.numerics.emitter import CastRule, RoundMode

__all__ = [
    "CastRule",
    "RoundMode",
    "arith",
    "error_at",
    "function_op",
    "hfusion",
    "linalg",
    "tensor",
]
