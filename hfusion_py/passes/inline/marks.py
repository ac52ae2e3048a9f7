"""Folds saturate marks into their casts. No other mark changes a value."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import blocks_under, ops_under
from hfusion_py.analysis.marks import marked_rule
from hfusion_py.analysis.support import Checker
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.effects import erase
from hfusion_py.dialect.types import element_of, is_memref, scalar_type
from hfusion_py.dialect.upstream.annotation import MarkOp
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.numerics.casts import int_range
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter


def fold_marks(func: FuncOp, checker: Checker) -> None:
    marks = [op for op in ops_under(func.body.block) if type(op) is MarkOp]
    if not marks:
        return
    on_memrefs = checker.accepts(func)

    def fold(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        if not isinstance(op, ElementwiseOp) or not (op.results or on_memrefs):
            return None
        if not checker.accepts(op) or (rule := marked_rule(op)) is None:
            return None
        (source,) = op.ins
        init = op.init or builder.empty(builder.sizes(source), scalar_type(op.results[0].type))
        if op.results:
            source, rule = _with_one_sign(source, op.element, rule, builder)
        return builder.insert(hfusion.CastOp(source, init, rule)).results

    for block in blocks_under(func.body.block):
        rewrite(block, fold)
    for mark in marks:
        if on_memrefs or not is_memref(mark.source.type):
            erase(mark)


def _with_one_sign(
    source: SSAValue, to: Element, rule: CastRule, builder: Rewriter
) -> tuple[SSAValue, CastRule]:
    """Avoids a mixed-sign cast by clamping first, since only A5 reads `unsigned_mode`."""
    element = element_of(source.type)
    between_ints = element.is_int and to.is_int and not (element.is_bool or to.is_bool)
    if not (between_ints and rule.saturate and rule.from_unsigned != rule.to_unsigned):
        return source, rule
    emit = TensorEmitter(builder, builder.sizes(source))
    if rule.to_unsigned:
        source = emit.apply("max_signed", source, emit.constant(0, element))
    elif to.bits <= element.bits:
        _, largest = int_range(to, unsigned=False)
        source = emit.apply("min_unsigned", source, emit.constant(largest, element))
    return source, replace(rule, from_unsigned=True, to_unsigned=True)
