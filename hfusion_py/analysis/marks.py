"""Reads `annotation.mark`, with which a program changes how one value is computed."""

from xdsl.dialects.builtin import IntegerAttr, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.types import is_tensor
from hfusion_py.dialect.upstream import (
    arith_casts,
)
from hfusion_py.dialect.upstream.annotation import MarkOp
from hfusion_py.numerics.emitter import CastRule, RoundMode

_NARROWING = (arith_casts.TruncIOp, arith_casts.FPToSIOp, arith_casts.FPToUIOp)


def is_marked(op: Operation) -> bool:
    """A marked op may not be merged with an equal one, since the mark applies to it alone."""
    return any(type(use.operation) is MarkOp for result in op.results for use in result.uses)


def marks_on(value: SSAValue) -> dict[str, Attribute]:
    return {
        key: attr
        for use in value.uses
        if isinstance(use.operation, MarkOp) and use.index == 0
        for key, attr in use.operation.attributes.items()
    }


def marked_rule(op: Operation) -> CastRule | None:
    """The rule of a cast under a saturate mark. Triton marks arith's casts of tensors too."""
    if isinstance(op, hfusion.CastOp):
        written = op.results[0] if op.results else op.init
        return op.rule if marks_on(written) else None
    if not isinstance(op, _NARROWING) or not is_tensor(op.results[0].type) or op.element.is_bool:
        return None
    marks, true = marks_on(op.results[0]), IntegerAttr.from_bool(True)
    if marks.get("overflow_mode") != StringAttr("saturate"):
        return None
    between_ints = isinstance(op, arith_casts.TruncIOp)
    return CastRule(
        RoundMode.TRUNC,
        saturate=True,
        from_unsigned=between_ints and marks.get("saturate_src_unsigned") == true,
        to_unsigned=op.UNSIGNED or (between_ints and marks.get("saturate_dst_unsigned") == true),
    )
