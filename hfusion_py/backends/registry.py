"""The backends by name. Each is imported only when it is chosen."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.control import is_imperative, is_kernel
from hfusion_py.analysis.support import check_runnable
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.numerics.elements import Array
from hfusion_py.passes.bufferize import BufferizePass
from hfusion_py.passes.inline import InlinePass
from hfusion_py.passes.modules import target_of
from hfusion_py.passes.triton import import_triton
from hfusion_py.runtime.copies import copy_into
from hfusion_py.runtime.host import HostFunction
from hfusion_py.runtime.interpreted import InterpretedFunction
from hfusion_py.runtime.program import Executable
from hfusion_py.targets import TARGETS, AscendTarget, Target, target_named
from hfusion_py.targets.ascend import CHIPS

AUTO = "auto"
Lent = Callable[..., None] | None
"""The threads of another library, for native code to run on: a `Share` of `native/pool.py`."""


class Backend(NamedTuple):
    name: str
    targets: tuple[str, ...]
    """The targets that it runs, the default first."""
    takes_vec: bool
    build: Callable[[ModuleOp, FuncOp, int], Executable]
    """Builds an executable from a module, its entry function and a number of threads."""
    copy: Callable[..., None] = copy_into
    """How it copies an argument or a result that is not dense."""

    def target(self, name: str | None) -> Target:
        target = target_named(name or self.targets[0])
        if target.name not in self.targets:
            hint = f"it runs {', '.join(self.targets)}"
            raise HFusionError(f"the {self.name} backend does not run {target.name}", hint=hint)
        return target


def _reference(module: ModuleOp, entry: FuncOp, threads: int) -> Executable:
    import_triton(module)
    if is_kernel(entry):  # Only its recovered masks tell a bad access from a masked one.
        for one in (InlinePass(), BufferizePass()):
            one.run(module)
    check_runnable(entry, imperative=True)
    return InterpretedFunction(entry)


def _numpy(module: ModuleOp, entry: FuncOp, threads: int) -> Executable:
    from hfusion_py.backends.numpy import compile_launch

    if any(vec.STANDS_IN in kernel.attributes for kernel in vec.kernels_of(module).values()):
        message = "this function's loops are already Ascend code, which only ascendc-sim runs"
        raise error_at(entry, message, "give numpy the module from before vec-programs-to-ascend")
    return HostFunction(module, entry, partial(compile_launch, threads=threads))


@cache
def _llvm_fault() -> str | None:
    try:
        import_module("hfusion_py.backends.native")
    except (ImportError, OSError) as error:
        return str(error)
    return None


def _native(module: ModuleOp, entry: FuncOp, threads: int, lent: Lent = None) -> Executable:
    if fault := _llvm_fault():
        hint = "install it with: pip install llvmlite"
        raise HFusionError(f"the native backend needs llvmlite ({fault})", hint=hint)
    from hfusion_py.backends.native import compile_launch

    if is_imperative(entry):
        from hfusion_py.backends.native.host import CompiledFunction

        return CompiledFunction(module, entry, threads, lent)
    return HostFunction(module, entry, partial(compile_launch, threads=threads, lent=lent))


def _native_copy(dest: Array, source: Array, threads: int) -> None:
    from hfusion_py.backends import native

    native.copy_into(dest, source, threads)


def _simulator(module: ModuleOp, entry: FuncOp, threads: int) -> Executable:
    from hfusion_py.backends.ascendc.grids import SimulatedGrid
    from hfusion_py.backends.ascendc.runner import SimulatedFunction

    target = target_of(module)
    assert isinstance(target, AscendTarget)
    return (SimulatedGrid if is_kernel(entry) else SimulatedFunction)(module, entry, target)


BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("numpy", tuple(TARGETS), True, _numpy),
        Backend("native", ("cpu",), True, _native, _native_copy),
        Backend("ascendc-sim", tuple(chip.name for chip in CHIPS), True, _simulator),
        Backend("reference", ("cpu",), False, _reference),
    )
}


def check_backend(name: str) -> None:
    if name not in (names := [AUTO, *BACKENDS]):
        hint = did_you_mean(name, names) or f"the backends are {', '.join(names)}"
        raise HFusionError(f"there is no backend '{name}'", hint=hint)


def backend_for(name: str, target: str | None, lent: Lent = None) -> Backend:
    """`auto` is native for the cpu target, if llvmlite loads, and otherwise numpy."""
    check_backend(name)
    if name == AUTO:
        name = "native" if target in (None, "cpu") and _llvm_fault() is None else "numpy"
    if name == "native" and lent:
        return BACKENDS[name]._replace(build=partial(_native, lent=lent))
    return BACKENDS[name]
