"""`hfusion-convert`: from the many spellings of a program to the one that later passes know."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.control import FORMED
from hfusion_py.analysis.support import Checker
from hfusion_py.dialect.func import FuncOp
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.convert.memrefs import has_memref_ops, to_tensors
from hfusion_py.passes.convert.rules import convert_ops
from hfusion_py.passes.inline.calls import CallGraph
from hfusion_py.passes.inline.constants import inline_globals
from hfusion_py.passes.inline.marks import fold_marks


@dataclass(frozen=True)
class ConvertPass(Pass):
    """Inlines calls, and rewrites memrefs, loop bodies and arith on tensors as named tensor ops.

    An op that cannot be rewritten exactly stays as it is.
    """

    name = "hfusion-convert"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        for inner in module.ops:
            if isinstance(inner, ModuleOp):
                self.run(inner)
        functions = {func.sym_name.data: func for func in module.ops if isinstance(func, FuncOp)}
        calls, checker = CallGraph(functions), Checker(functions)
        inline_globals(module, checker)
        # First, since a mark speaks only of a cast in its own function.
        for func in calls.live():
            fold_marks(func, checker)
        # Before any callee is converted: its argument may turn out to be unwritten, or an alias.
        calls.inline()
        for func in calls.live():
            if FORMED not in func.attributes and has_memref_ops(func) and checker.accepts(func):
                to_tensors(func)
            convert_ops(func.body.block, checker, functions)
        calls.drop_unused()
