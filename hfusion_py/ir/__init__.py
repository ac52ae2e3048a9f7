"""The IR for compiler writers: what is public of our op classes. Types and `func` are xDSL's."""

from hfusion_py.dialect.locations import error_at
from hfusion_py.ir import arith, bufferization, cf, hfusion, linalg, math, tensor
from hfusion_py.ir.misuse import explain_misuse, function_op
from hfusion_py.numerics.emitter import CastRule, RoundMode

__all__ = [
    "CastRule",
    "RoundMode",
    "arith",
    "bufferization",
    "cf",
    "error_at",
    "function_op",
    "hfusion",
    "linalg",
    "math",
    "tensor",
]

for _dialect in (arith, bufferization, cf, hfusion, linalg, math, tensor):
    for _name in _dialect.__all__:
        explain_misuse(getattr(_dialect, _name))
