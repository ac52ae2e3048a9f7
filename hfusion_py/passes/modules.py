"""What passes ask of a module as a whole."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation

from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.upstream.func import CallOp, FuncOp
from hfusion_py.dialect.upstream.globals import GlobalOp, ReadGlobalOp
from hfusion_py.dialect.walk import ops_of
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.targets import CPU, Target, target_named

FAST_MATH = "hfusion.fast_math"
"""The attribute of a module that lets `vec-fast-math` change its values."""
LOWERED = "vec.lowered"
"""The attribute of a module whose functions launch `vec` kernels."""


def functions_of(module: ModuleOp) -> list[FuncOp]:
    """The functions that have a body, those in nested modules included."""
    ops = ops_of(module.regions[0].block)
    functions = [op for op in ops if isinstance(op, FuncOp) and op.regions[0].first_block]
    for op in ops:
        if isinstance(op, ModuleOp):
            functions += functions_of(op)
    return functions


def scopes_in(module: ModuleOp) -> Iterator[tuple[ModuleOp, dict[str, FuncOp]]]:
    """The module and those nested in it, each with its own functions by name."""
    for inner in module.ops:
        if isinstance(inner, ModuleOp):
            yield from scopes_in(inner)
    yield module, {op.sym_name.data: op for op in module.ops if isinstance(op, FuncOp)}


def detach(op: Operation) -> None:
    if op.parent is not None:
        op.parent.detach_op(op)


def symbol_names(module: ModuleOp) -> set[str]:
    return {op.sym_name.data for op in module.walk() if isinstance(op, FuncOp | vec.KernelOp)}


def is_lowered(module: ModuleOp) -> bool:
    return LOWERED in module.attributes


def target_of(module: ModuleOp) -> Target:
    name = module.attributes.get(vec.TARGET)
    if name is None:
        return CPU
    try:
        return target_named(name.data if isinstance(name, StringAttr) else str(name))
    except HFusionError as error:
        raise HFusionError(error.message, location_of(module), error.hint) from None


def set_target(module: ModuleOp, target: Target) -> None:
    if target is not (current := target_of(module)):
        if is_lowered(module):
            raise error_at(module, f"this module is lowered for {current.name}, not {target.name}")
        module.attributes[vec.TARGET] = StringAttr(target.name)


def callees_of(function: FuncOp) -> set[str]:
    return {op.callee.root_reference.data for op in function.walk() if isinstance(op, CallOp)}


def find_entry(module: ModuleOp, name: str | None) -> FuncOp:
    """The function called `name`; or with None, the only public one that no other calls."""
    functions = functions_of(module)
    names = [function.sym_name.data for function in functions]
    if not functions:
        raise error_at(module, "there is no function with a body here")
    if name is not None:
        if (name := name.removeprefix("@")) not in names:
            hint = did_you_mean(name, names) or f"the functions are {', '.join(names[:20])}"
            raise HFusionError(f"there is no function @{name} with a body", hint=hint)
        return functions[names.index(name)]
    if len(functions) == 1:
        return functions[0]
    called = set().union(*(callees_of(f) - {f.sym_name.data} for f in functions))
    roots = [function for function in functions if function.sym_name.data not in called]
    public = [f for f in roots if not f.sym_visibility or f.sym_visibility.data == "public"]
    if len(public or roots) != 1:
        choices = ", ".join(function.sym_name.data for function in (public or functions)[:20])
        hint = f"choose one of {choices} with --entry, or entry= in Python"
        raise error_at((public or functions)[-1], "it is not clear which function to compile", hint)
    return (public or roots)[0]


def keep_only(module: ModuleOp, entry: FuncOp) -> None:
    """Removes all but `entry` and what it uses, and moves those to the top of `module`."""
    scope = entry.parent_op()
    assert isinstance(scope, ModuleOp)
    symbols = {op.sym_name.data: op for op in scope.ops if isinstance(op, FuncOp | vec.KernelOp)}
    needed, pending = {entry.sym_name.data}, [entry] * (len(symbols) > 1)
    while pending:
        function = pending.pop()
        launches = (op for op in function.walk() if isinstance(op, vec.LaunchOp))
        names = callees_of(function).union(*(launch.kernel_names for launch in launches))
        pending += [op for name in names - needed if isinstance(op := symbols.get(name), FuncOp)]
        needed |= names
    kept: list[Operation] = [op for name, op in symbols.items() if name in needed]
    if any(op.name.startswith("ascend.") for op in scope.ops):
        from hfusion_py.dialect import ascend  # A run on the CPU starts sooner without it.

        kept[:0] = [op for name, op in ascend.devices_of(scope).items() if name in needed]
    if held := [op for op in scope.ops if isinstance(op, GlobalOp)]:
        read = {op.symbol for one in kept for op in one.walk() if isinstance(op, ReadGlobalOp)}
        kept[:0] = [op for op in held if op.sym_name.data in read]
    for member in (*kept, *module.ops):
        detach(member)
    module.body.block.add_ops(kept)
    entry.properties.pop("sym_visibility", None)
