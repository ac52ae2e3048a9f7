"""`hfusion-inline`: makes each function self-contained, so that fusion sees all of it.

Calls become the callee's ops, constant globals become constants, and saturate marks become part
of the casts that they mark. Private functions and globals that are then unused are dropped.

    %0 = call @square(%x)                        %0 = arith.mulf %x, %x
    %1 = memref.get_global @table           ==>  %1 = arith.constant dense<[1, 2]>
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.support import Checker
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.inline.calls import CallGraph
from hfusion_py.passes.inline.constants import inline_globals
from hfusion_py.passes.inline.marks import fold_marks
from hfusion_py.passes.modules import scopes_in


@dataclass(frozen=True)
class InlinePass(Pass):
    """Inline calls and constant globals, and fold saturate marks into their casts."""

    name = "hfusion-inline"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        for scope, functions in scopes_in(module):
            calls, checker = CallGraph(functions), Checker(functions, imperative=True)
            inline_globals(scope, checker)
            for function in calls.live():  # First: a mark speaks only of its own function's casts.
                fold_marks(function, checker)
            calls.inline()
            calls.drop_unused()
