"""The public functions. None changes a module that it is given.

Each imports the passes and the tools only when it needs them, so that a command starts sooner.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.backends.registry import Backend, Lent, backend_for, check_backend
from hfusion_py.dialect import vec
from hfusion_py.dialect.asm import collector_paused, parse_module, print_module
from hfusion_py.dialect.asm.source import decode_source
from hfusion_py.dialect.limits import MAX_SOURCE_BYTES
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.verify import verify_module
from hfusion_py.errors import HFusionError
from hfusion_py.passes.modules import find_entry, is_lowered, set_target, target_of
from hfusion_py.pipeline.entry import narrow_to, own_copy
from hfusion_py.pipeline.manager import apply_passes, lower, lowered_for_cpu
from hfusion_py.runtime.copies import copy_into
from hfusion_py.runtime.pool import MAX_THREADS, core_count
from hfusion_py.runtime.program import Program
from hfusion_py.targets import CPU, target_named

if TYPE_CHECKING:
    from hfusion_py.report import Report
    from hfusion_py.simulator.profile import Profile


def parse(text: str, *, filename: str = "<string>") -> ModuleOp:
    """The verified module that `text` holds."""
    return parse_module(text, filename)


def load(path: str | PathLike[str]) -> ModuleOp:
    """The verified module in a file."""
    name = fspath(path)
    try:
        with Path(name).open("rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise HFusionError(f"cannot read {name}: {error.strerror}") from None
    return parse_module(decode_source(data, name), name)


def to_text(module: ModuleOp, *, generic: bool = False) -> str:
    """MLIR text, in the vendor's custom form or the generic one."""
    return print_module(module, generic=generic)


def run_passes(
    module: ModuleOp | str,
    pipeline: str | Sequence[str | ModulePass],
    *,
    target: str | None = None,
) -> ModuleOp:
    """A new module, after the passes. `target` defaults to the module's own, and then to cpu."""
    entries = (
        pipeline if isinstance(pipeline, Iterable) and not isinstance(pipeline, str) else [pipeline]
    )
    passes = [one for entry in entries for one in _passes_in(entry)]
    result = own_copy(module)
    if target is not None:
        set_target(result, target_named(target))
    apply_passes(result, passes)
    verify_module(result)
    return result


@collector_paused()
def compile(
    module_or_text: ModuleOp | str,
    *,
    entry: str | None = None,
    backend: str = "auto",
    target: str | None = None,
    threads: int | None = None,
    fast_math: bool = False,
    sanitize: bool = False,
) -> Program:
    """A callable that runs the entry function on numpy arrays.

    A Triton kernel is launched as `program[grid](*args)`. With `sanitize` it runs on the reference,
    which then refuses bad accesses, undefined results and races.
    """
    return compile_own(
        own_copy(module_or_text), entry, backend, target, threads, fast_math, sanitize
    )


@collector_paused()
def compile_own(
    module: ModuleOp,
    entry: str | None = None,
    backend: str = "auto",
    target: str | None = None,
    threads: int | None = None,
    fast_math: bool = False,
    sanitize: bool = False,
    lent: Lent = None,
) -> Program:
    """As `compile`, for the front ends: it takes a verified module, and changes it in place."""
    check_backend(backend)
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise HFusionError(f"threads must be a whole number from 1 up, not {threads!r}")
    function = narrow_to(module, entry, fast_math)
    own = target_of(module).name if vec.TARGET in module.attributes else None
    chosen = _sanitizer() if sanitize else backend_for(backend, target or own, lent)
    resolved = chosen.target(target or (own if chosen.takes_vec else None))
    if chosen.takes_vec and resolved is CPU:  # The passes for Ascend may warn, so are not cached.
        module = lowered_for_cpu(module)
        function = find_entry(module, function.sym_name.data)
    elif chosen.takes_vec:
        lower(module, resolved.name, stays_vec=chosen.name == "numpy")
    elif is_lowered(module):
        raise error_at(function, "the reference runs tensor IR, and this module is already vec")
    workers = min(threads or core_count(), MAX_THREADS)

    def recipe() -> tuple[object, ...]:
        text = print_module(module, debuginfo=True)
        return text, function.sym_name.data, backend, resolved.name, threads, sanitize

    executable = chosen.build(module, function, workers)
    copy = partial(chosen.copy, threads=workers)
    return Program(function, chosen.name, executable, copy, lambda: (_recompile, recipe()))


def _sanitizer() -> Backend:
    from hfusion_py.sanitizer import SANITIZER

    return SANITIZER


def _recompile(
    text: ModuleOp | str,
    entry: str,
    backend: str,
    target: str,
    threads: int | None,
    sanitize: bool = False,
) -> Program:
    """Unpickles a program."""
    return compile(
        text, entry=entry, backend=backend, target=target, threads=threads, sanitize=sanitize
    )


def emit_ascendc(
    module_or_text: ModuleOp | str | Sequence[ModuleOp | str],
    *,
    name: str | None = None,
    entry: str | None = None,
    target: str | None = None,
    tile_elements: int | None = None,
    high_precision_power: bool = False,
    fast_math: bool = False,
) -> dict[str, str]:
    """An Ascend C project for the entry function, as the text of each file by its relative path.

    Several modules, whose functions have the same argument names, are the variants of one operator.
    `name` defaults to the first function's, and `target` to its module's own chip and then to
    ascend910b. `tile_elements` forces the size of a tile. `high_precision_power` has the 950
    compute `powf` with `DOUBLE_FLOAT_TECH`.
    """
    from hfusion_py.operators.build import operator_from

    if not isinstance(name, str | None):
        raise HFusionError(f"an operator's name is a string, not a {type(name).__name__}")
    is_several = isinstance(module_or_text, list | tuple)
    given: Any = module_or_text
    return operator_from(
        given if is_several else [given],
        name,
        entry,
        function="" if is_several or name else "run",
        target=target,
        fast_math=fast_math,
        tile_elements=tile_elements,
        high_precision_power=high_precision_power,
    ).files()


@collector_paused()
def explain(
    module_or_text: ModuleOp | str,
    *,
    entry: str | None = None,
    target: str | None = None,
    fast_math: bool = False,
    size: int | None = None,
    backend: str = "auto",
) -> Report:
    """The kernels of the entry function, and why each ends where it does.

    `size` stands for every dynamic size, in the traffic, the cores and the time. On a CPU, tiles
    and scratch are those of `backend`.
    """
    from hfusion_py.report import make_report

    if size is not None and not (isinstance(size, int) and size >= 1):
        raise HFusionError(f"size must be a whole number from 1 up, not {size!r}")
    module = own_copy(module_or_text)
    function = narrow_to(module, entry, fast_math)
    resolved = target_of(module) if target is None else target_named(target)
    is_native = resolved.name == "cpu" and backend_for(backend, resolved.name).name == "native"
    return make_report(module, function, resolved, size, is_native=is_native)


def profile(
    module_or_text: ModuleOp | str,
    *args: object,
    entry: str | None = None,
    target: str | None = None,
    fast_math: bool = False,
) -> Profile:
    """Runs the printed Ascend C on the CPU model, which counts its work and estimates its time.

    `target` defaults to the module's own chip, and then to ascend910b.
    """
    from hfusion_py.backends.ascendc.runner import ProfiledFunction
    from hfusion_py.operators.build import lower_for_chip

    with collector_paused():
        module = own_copy(module_or_text)
        chip, (function,), _ = lower_for_chip([(module, entry)], target=target, fast_math=fast_math)
        executable = ProfiledFunction(module, function, chip)
    Program(function, "ascendc-sim", executable, partial(copy_into, threads=1))(*args)
    return executable.profile


def _passes_in(entry: object) -> list[ModulePass]:
    from hfusion_py.pipeline.syntax import parse_pipeline

    if isinstance(entry, str):
        return parse_pipeline(entry)
    if isinstance(entry, ModulePass):
        return [entry]
    if isinstance(entry, type) and issubclass(entry, ModulePass):
        name = entry.__name__
        raise HFusionError(f"{name} is a class, not a pass", hint=f"write {name}()")
    raise HFusionError(f"expected a pass or its name, not a {type(entry).__name__}")
