"""Folds saturate marks into their casts. No other mark changes a value."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.annotation import MarkOp
from hfusion_py.dialect.elementwise import ElementwiseOp
from hfusion_py.dialect.func import FuncOp
from hfusion_py.dialect.types import is_memref, scalar_type
from hfusion_py.passes.rewrite import Builder, erase, rewrite
from hfusion_py.reference.meaning import marked_rule
from hfusion_py.reference.runnable import Checker


def fold_marks(func: FuncOp, checker: Checker) -> None:
    marks = [op for op in func.body.block.ops if type(op) is MarkOp]
    if not marks:
        return
    on_memrefs = checker.accepts(func)

    def fold(op: Operation, builder: Builder) -> Sequence[SSAValue] | None:
        if not isinstance(op, ElementwiseOp) or not (op.results or on_memrefs):
            return None
        if not checker.accepts(op) or (rule := marked_rule(op)) is None:
            return None
        (source,) = op.ins
        init = op.init or builder.empty(builder.sizes(source), scalar_type(op.results[0].type))
        return builder.insert(hfusion.CastOp(source, init, rule)).results

    rewrite(func.body.block, fold)
    for mark in marks:
        if on_memrefs or not is_memref(mark.source.type):
            erase(mark)
