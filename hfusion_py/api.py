"""The public functions. None changes a module that it is given.

Each imports the passes and the tools only when it needs them, so that a command starts sooner.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.passes import ModulePass

from hfusion_py.backends.registry import Backend, Lent, backend_for, check_backend
from hfusion_py.dialect import vec
from hfusion_py.dialect.asm import adopt, collector_paused, parse_module, print_module
from hfusion_py.dialect.asm.source import decode_source
from hfusion_py.dialect.limits import MAX_SOURCE_BYTES
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.names import clone_module
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.verify import verify_module
from hfusion_py.errors import HFusionError
from hfusion_py.passes.modules import (
    FAST_MATH,
    find_entry,
    is_lowered,
    keep_only,
    set_target,
    target_of,
)
from hfusion_py.pipeline.manager import apply_passes, desugar, lower, lowered_for_cpu
from hfusion_py.runtime.copies import copy_into
from hfusion_py.runtime.pool import MAX_THREADS, core_count
from hfusion_py.runtime.program import Program
from hfusion_py.targets import CPU, AscendTarget, target_named
from hfusion_py.targets.ascend import CHIPS

if TYPE_CHECKING:
    from hfusion_py.backends.ascendc.signature import Signature, Variant
    from hfusion_py.operators.operator import Operator
    from hfusion_py.passes.base import Pass
    from hfusion_py.report import Report
    from hfusion_py.simulator.profile import Profile


def parse(text: str, *, filename: str = "<string>") -> ModuleOp:
    """The verified module that `text` holds."""
    if not isinstance(text, str):
        raise HFusionError(f"expected MLIR text, not a {type(text).__name__}")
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
    result = _own_copy(module)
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
        _own_copy(module_or_text), entry, backend, target, threads, fast_math, sanitize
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
    is_verified: bool = True,
) -> Program:
    """For the front ends: `module` is used up. One that the disk cache knows needs no verifying."""
    check_backend(backend)
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise HFusionError(f"threads must be a whole number from 1 up, not {threads!r}")
    function = _narrow_to(module, entry, fast_math)
    own = target_of(module).name if vec.TARGET in module.attributes else None
    chosen = _sanitizer() if sanitize else backend_for(backend, target or own, lent)
    resolved = chosen.target(target or (own if chosen.takes_vec else None))
    is_cached = chosen.takes_vec and resolved is CPU  # The passes for Ascend may warn.
    if not (is_verified or is_cached):
        verify_module(module)
    if is_cached:
        module = lowered_for_cpu(module, is_verified)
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
    from hfusion_py.backends.ascendc.signature import operator_of
    from hfusion_py.lowering.ascend.select import SelectPass
    from hfusion_py.lowering.tile import TilePass

    is_several = isinstance(module_or_text, list | tuple)
    sources = [*module_or_text] if isinstance(module_or_text, list | tuple) else [module_or_text]
    if not sources:
        raise HFusionError("an operator needs at least one function")
    if not isinstance(name, str | None):
        raise HFusionError(f"an operator's name is a string, not a {type(name).__name__}")
    passes = SelectPass(high_precision_power), TilePass(tile_elements)
    chip, functions, originals = _lower([(x, entry) for x in sources], target, fast_math, passes)
    signature, variants = operator_of(functions, name)
    return _operator(
        signature, variants, chip, originals, "" if is_several or name else "run"
    ).files()


def build_operator(
    signature: Signature,
    variants: Sequence[Variant],
    *,
    target: str | None = None,
    fast_math: bool = False,
    tile_elements: int | None = None,
    high_precision_power: bool = False,
    progress: Callable[[int, int], object] | None = None,
    function: str = "",
) -> Operator:
    """For the front ends. A call goes to the first variant that takes it.

    `function` is its name in torch, where that is not the signature's.
    """
    from hfusion_py.backends.ascendc.signature import module_of
    from hfusion_py.lowering.ascend.select import SelectPass
    from hfusion_py.lowering.tile import TilePass

    passes = SelectPass(high_precision_power), TilePass(tile_elements)
    modules = [(variant.module, variant.entry) for variant in variants]
    chip, functions, originals = _lower(modules, target, fast_math, passes, progress)
    lowered = [
        one._replace(module=module_of(f), entry=f.sym_name.data)
        for one, f in zip(variants, functions, strict=True)
    ]
    return _operator(signature, lowered, chip, originals, function)


def _operator(
    signature: Signature,
    variants: Sequence[Variant],
    chip: AscendTarget,
    originals: dict[ModuleOp, ModuleOp],
    function: str,
) -> Operator:
    from hfusion_py.backends.ascendc.definition import Definition
    from hfusion_py.operators.operator import Operator

    with collector_paused():
        sources = [originals[variant.module] for variant in variants]
        return Operator(Definition(signature, variants, chip, function), sources)


def write_package(
    directory: str | PathLike[str], operators: Sequence[Operator], *, name: str
) -> None:
    """Writes one package for pip, with a function for each operator."""
    from hfusion_py.operators.package import print_package
    from hfusion_py.output_files import write_folder

    write_folder(Path(directory), print_package(operators, name))


@collector_paused()
def _lower(
    sources: Sequence[tuple[Any, str | None]],
    target: str | None,
    fast_math: bool,
    configured: Sequence[Pass],
    progress: Callable[[int, int], object] | None = None,
) -> tuple[AscendTarget, list[FuncOp], dict[ModuleOp, ModuleOp]]:
    """Copies of the entry functions, lowered for one chip; and what each module was before."""
    from hfusion_py.pipeline.table import pipeline_for

    entries = [_entry_module(source, entry, fast_math) for source, entry in sources]
    chip = _chip_for(entries[0][0] if entries else ModuleOp([]), target)
    originals = {module: clone_module(module) for module, _ in entries}
    for done, (module, _) in enumerate(entries, 1):
        apply_passes(module, pipeline_for(chip.name, *configured))
        if progress:
            progress(done, len(entries))
    return chip, [function for _, function in entries], originals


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
    module, function = _entry_module(module_or_text, entry, fast_math)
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
    from hfusion_py.pipeline.table import pipeline_for

    with collector_paused():
        module, function = _entry_module(module_or_text, entry, fast_math)
        chip = _chip_for(module, target)
        apply_passes(module, pipeline_for(chip.name))
        executable = ProfiledFunction(module, function, chip)
    Program(function, "ascendc-sim", executable, partial(copy_into, threads=1))(*args)
    return executable.profile


def _chip_for(module: ModuleOp, target: str | None) -> AscendTarget:
    own = target_of(module)
    chip = target_named(target or (own.name if isinstance(own, AscendTarget) else "ascend910b"))
    if not isinstance(chip, AscendTarget):
        hint = f"the chips are {', '.join(one.name for one in CHIPS)}"
        raise HFusionError(f"there is no Ascend C for the target {chip.name}", hint=hint)
    return chip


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


def _own_copy(source: ModuleOp | str) -> ModuleOp:
    if isinstance(source, ModuleOp):
        return adopt(source)
    if isinstance(source, PathLike) or (
        isinstance(source, str) and source.endswith(".mlir") and "\n" not in source
    ):
        raise HFusionError(f"'{source}' is a file's name, not MLIR text", hint="use load(path)")
    return parse(source)


def _entry_module(
    source: ModuleOp | str, entry: str | None, fast_math: bool
) -> tuple[ModuleOp, FuncOp]:
    module = _own_copy(source)
    return module, _narrow_to(module, entry, fast_math)


def _narrow_to(module: ModuleOp, entry: str | None, fast_math: bool) -> FuncOp:
    if fast_math:
        module.attributes[FAST_MATH] = UnitAttr()
    function = find_entry(module, entry)
    keep_only(module, function)
    desugar(module)
    return function
