"""The IR for compiler writers: what is public of our op classes. Types and `func` are xDSL's."""

from collections.abc import Sequence
from difflib import get_close_matches

from xdsl.ir import SSAValue

from hfusion_py.dialect import ops_by_function
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.locations import error_at
from hfusion_py.errors import HFusionError
from hfusion_py.ir import arith, bufferization, cf, hfusion, linalg, math, tensor
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS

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


def function_op(name: str, ins: Sequence[SSAValue], init: SSAValue) -> StructuredOp:
    """The op that applies the function `name` to `ins`, with `init` as its `outs`."""
    try:
        return ops_by_function.function_op(name, ins, init)
    except (KeyError, TypeError):
        near = " or ".join(map(repr, get_close_matches(str(name), FUNCTIONS)))
        hint = (
            f"did you mean {near}?" if near else "docs/reference/functions.md lists the functions"
        )
        raise HFusionError(f"there is no function {name!r}", hint=hint) from None
