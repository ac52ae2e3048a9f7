"""`hfusion-form-accesses`: leaves memory to `tile` ops, and only tensor ops between them."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, UnitAttr

from hfusion_py.analysis.control import FORMED, blocks_under, is_imperative, is_kernel
from hfusion_py.analysis.support import Checker
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.func import FuncOp
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.convert.rules import convert_ops
from hfusion_py.passes.inline.calls import CallGraph
from hfusion_py.passes.inline.constants import inline_globals
from hfusion_py.passes.inline.marks import fold_marks
from hfusion_py.passes.memory.accesses import form_accesses
from hfusion_py.passes.memory.idioms import join_atomics, mask_stores, promote_allocs
from hfusion_py.passes.memory.lanes import vectorize_loops
from hfusion_py.passes.memory.sorts import expand_sorts
from hfusion_py.passes.memory.values import scalarize, sink_cheap_values
from hfusion_py.passes.modules import target_of
from hfusion_py.passes.triton import import_triton
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class AccessesPass(Pass):
    """Turn the memory ops among loops and views into masked loads, stores, gathers and atomics.

    It leaves other functions alone, and all of them for an Ascend target.
    """

    name = "hfusion-form-accesses"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        if not isinstance(target_of(module), AscendTarget):
            _run(module)


def _run(module: ModuleOp) -> None:
    for inner in module.ops:
        if isinstance(inner, ModuleOp):
            _run(inner)
    functions = {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}
    defined = [function for function in functions.values() if not function.is_declaration]
    if not any(
        is_imperative(function) and FORMED not in function.attributes for function in defined
    ):
        return
    import_triton(module)
    calls, checker = CallGraph(functions), Checker(functions, imperative=True)
    for function in calls.live():
        checker.check_function(function, function)
    inline_globals(module, checker)
    for function in calls.live():
        fold_marks(function, checker)
    calls.inline()
    for function in calls.live():
        if is_imperative(function):
            _form(function)
            for block in blocks_under(function.body.block):
                convert_ops(block, checker, functions)
            function.attributes[FORMED] = UnitAttr()
    calls.drop_unused()


def _form(function: FuncOp) -> None:
    body = function.body.block
    steps = [scalarize, form_accesses, promote_allocs]
    if is_kernel(function):
        steps += [join_atomics, vectorize_loops, mask_stores, expand_sorts]
    for step in (*steps, sink_cheap_values):
        step(body)
        erase_dead(body)
