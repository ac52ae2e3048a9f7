"""Rewrites each read of a constant global as a constant, and drops the globals that are left."""

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.support import Checker
from hfusion_py.dialect.effects import erase
from hfusion_py.dialect.upstream import arith
from hfusion_py.dialect.upstream.globals import GlobalOp, ReadGlobalOp
from hfusion_py.passes.rewrite import replace


def inline_globals(module: ModuleOp, checker: Checker) -> None:
    unread = {op.sym_name.data: op for op in module.ops if isinstance(op, GlobalOp)}
    for op in list(module.walk()) if unread else ():
        if isinstance(op, ReadGlobalOp) and checker.accepts(op):
            constant = arith.ConstantOp.of(op.array, op.result.type)
            constant.location = op.location
            assert op.parent is not None
            op.parent.insert_op_before(constant, op)
            replace(op, constant.results)
        elif isinstance(op, ReadGlobalOp):
            unread.pop(op.symbol, None)
    for unused in unread.values():
        if unused.sym_visibility is not None and unused.sym_visibility.data == "private":
            erase(unused)
