"""`hfusion-to-vec`: turns fused functions into `vec` kernels, and their calls into launches."""

from dataclasses import dataclass
from itertools import count

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from hfusion_py.dialect import vec
from hfusion_py.dialect.func import CallOp, FuncOp
from hfusion_py.lowering.host import lower_function
from hfusion_py.lowering.plan import make_plan
from hfusion_py.lowering.prepare import prepare
from hfusion_py.passes.fuse import FUSED, FusePass
from hfusion_py.passes.modules import (
    LOWERED,
    detach,
    functions_of,
    is_lowered,
    symbol_names,
    target_of,
)
from hfusion_py.reference import check_runnable


@dataclass(frozen=True)
class ToVecPass(ModulePass):
    """Lower each fused function to a kernel of the vector IR."""

    name = "hfusion-to-vec"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not is_lowered(op):
            for function in functions_of(op):
                check_runnable(function)
            if not any(FUSED in function.attributes for function in functions_of(op)):
                FusePass().apply(ctx, op)
            lower(op)


def lower(module: ModuleOp) -> None:
    """`module` has been converted. What `fuse` has not grouped is grouped here, by its rules."""
    target, functions = target_of(module), functions_of(module)
    fused = {f.sym_name.data: f for f in functions if FUSED in f.attributes}
    hosts = [function for function in functions if FUSED not in function.attributes]
    # In its caller, a kernel's ops get the same sizes, and so the same views, that `fuse` saw.
    groups = {function: _inline(function, fused) for function in hosts}
    for function in fused.values():
        detach(function)
    taken = symbol_names(module)
    for function in hosts:
        block = function.body.block
        plan = make_plan(block, prepare(block, add_checks=True), target, groups[function])
        names = (f"{function.sym_name.data}_{number}" for number in count())
        free = (name for name in names if not taken & {name, f"{name}_streamed"})
        kernels = lower_function(block, plan, free.__next__)
        taken.update(kernel.sym_name.data for kernel in kernels)
        assert function.parent is not None
        function.parent.insert_ops_before(kernels, function)
    module.attributes[vec.TARGET] = StringAttr(target.name)
    module.attributes[LOWERED] = UnitAttr()


def _inline(function: FuncOp, fused: dict[str, FuncOp]) -> dict[Operation, str]:
    """Gives, for each op brought in, the call that it came from."""
    groups: dict[Operation, str] = {}
    block = function.body.block
    for number, call in enumerate(list(block.ops) if fused else ()):
        if isinstance(call, CallOp) and (callee := fused.get(call.callee.root_reference.data)):
            *ops, end = callee.body.block.ops
            values: dict[SSAValue, SSAValue] = dict(zip(callee.args, call.arguments, strict=True))
            copies = [op.clone(values) for op in ops]
            block.insert_ops_before(copies, call)
            groups.update(dict.fromkeys(copies, f"call {number}"))
            for result, value in zip(call.results, end.operands, strict=True):
                result.replace_all_uses_with(values[value])
            block.erase_op(call)
    return groups
