"""`hfusion run`."""

import gc
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from hfusion_py import api
from hfusion_py.analysis.control import is_imperative
from hfusion_py.backends.registry import backend_for
from hfusion_py.check.compare import Checker, Comparison, Compile
from hfusion_py.check.inputs import draw_inputs
from hfusion_py.check.runs import as_launched, fresh_memrefs, outputs_of, time_runs
from hfusion_py.check.summary import summarize, type_text
from hfusion_py.cli.array_files import is_npy, write_arrays
from hfusion_py.cli.command_line import UsageError, blaming_usage
from hfusion_py.cli.inputs import Arguments
from hfusion_py.cli.sources import load_module
from hfusion_py.cli.terminal import Terminal
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array
from hfusion_py.pipeline.entry import narrow_to
from hfusion_py.runtime.memory import readable_bytes
from hfusion_py.runtime.program import parameters_of


def execute(options: Namespace, terminal: Terminal) -> bool:
    _check_usage(options)
    module = load_module(options, terminal)
    function = narrow_to(module, options.entry, fast_math=False)
    entry = function.sym_name.data
    compile = partial(
        api.compile,
        entry=entry,
        backend=options.backend,
        target=options.target,
        fast_math=options.fast_math,
        threads=options.threads,
    )
    with terminal.progress("compiling"):
        compiled = compile(module, sanitize=options.sanitize)
    if not gc.isenabled():  # From here on a cycle may hold an array.
        gc.freeze()  # Or the first collection would visit everything that was imported.
        gc.enable()
    reference: Compile = partial(api.compile, entry=entry, backend="reference")
    program: Callable[..., Any] = compiled
    kernel, is_opaque = module, options.grid or is_imperative(function)
    if options.grid:
        program, reference = (
            compiled[options.grid],
            partial(_launch, reference, module, options.grid),
        )
        module, function = as_launched(function)
    with terminal.progress("preparing the inputs"):
        inputs, drawn = _inputs(options, module, function)
    if drawn:
        listed = ", ".join(f"in{number} {_brief(inputs[number])}" for number in drawn[:8])
        rest = f" and {len(drawn) - 8} more" if len(drawn) > 8 else ""
        terminal.print(f"drew random inputs with seed {options.seed}: {listed}{rest}")
    with terminal.progress("running"):
        outputs = outputs_of(program, function, inputs)
        lines = [f"out{number} {summarize(array)}" for number, array in enumerate(outputs)]
    terminal.print("\n".join(lines) or f"@{entry} has no outputs")
    if options.time:
        with terminal.progress("timing"):
            seconds = time_runs(program, function, inputs)
        terminal.print(_speed(seconds, sum(array.nbytes for array in (*inputs, *outputs))))
    if options.profile:
        with terminal.progress("profiling"):
            copies = fresh_memrefs(function, inputs)
            if options.grid:
                profile = compile(kernel, backend="ascendc-sim")[options.grid].profile(*copies)
            else:
                settings = {"target": options.target, "fast_math": options.fast_math}
                profile = api.profile(module, *copies, entry=entry, **settings)
        terminal.print(str(profile))
    if options.check:
        checker = Checker(compile, reference, entry, inputs, options.rtol, options.atol)
        with terminal.progress("checking"):
            comparisons = (checker.check_outputs if is_opaque else checker.check)(module, outputs)
        terminal.print(_verdict(comparisons))
    if options.output is not None:
        arrays = {f"in{number}": array for number, array in enumerate(inputs) if drawn}
        arrays.update({f"out{number}": array for number, array in enumerate(outputs)})
        if is_npy(Path(options.output)) and len(outputs) != 1:
            message = f"an .npy file holds one array, and @{entry} has {len(outputs)} outputs"
            raise HFusionError(message, hint="write an .npz file")
        with terminal.progress("writing"):
            write_arrays(Path(options.output), arrays)
    sanitized = ", and the sanitizer found nothing" * options.sanitize
    terminal.note(f"ran @{entry} on the {compiled.backend} backend{sanitized}")
    return True


def _launch(compile: Any, kernel: ModuleOp, grid: Sequence[int], _: ModuleOp) -> Any:
    return compile(kernel)[grid]


def _check_usage(options: Namespace) -> None:
    with blaming_usage():
        backend_for(options.backend, options.target).target(options.target)
    if not options.check and (options.rtol, options.atol) != (None, None):
        raise UsageError("--rtol and --atol are the tolerances of --check", hint="add --check")
    if options.output == "-":
        raise UsageError("run prints a summary, and writes arrays only to a file")


def _inputs(
    options: Namespace, module: ModuleOp, function: FuncOp
) -> tuple[list[Array], list[int]]:
    """Every argument, and the numbers of those that were drawn."""
    parameters, _ = parameters_of(function)
    arguments, size = Arguments(function.sym_name.data, parameters), None
    arguments.take(options.inputs)
    drawn = [number for number in range(len(parameters)) if number not in arguments.given]
    for name, shape in options.sizes:
        if name is not None:
            arguments.shape(name, shape)
        elif any(None in parameters[n].shape or parameters[n].type == "index" for n in drawn):
            size = shape[0]
        else:
            raise HFusionError("--size has nothing to set: no drawn input has a dynamic size")
    return draw_inputs(
        module, function, arguments.given, arguments.shapes, size, options.seed
    ), drawn


def _brief(array: Array) -> str:
    return type_text(array) if array.ndim else summarize(array)


def _speed(seconds: Sequence[float], moved: int) -> str:
    typical, spread = median(seconds), f"median of {len(seconds)}, best {min(seconds) * 1e3:.4g}"
    return (
        f"time: {typical * 1e3:.4g} ms on this CPU ({spread}), "
        f"{moved / typical / 1e9:.3g} GB/s over {readable_bytes(moved)} of inputs and outputs"
    )


def _verdict(comparisons: Sequence[Comparison]) -> str:
    held = "; ".join(dict.fromkeys(comparison.terms() for comparison in comparisons))
    lines = [f"check passed: the outputs match the reference ({held or 'there are none'})"]
    lines += [
        f"  out{number}: {comparison.excused:,} of {comparison.expected.size:,} elements differ "
        "by more, but only as far as the program amplifies rounding"
        for number, comparison in enumerate(comparisons)
        if comparison.excused
    ]
    return "\n".join(lines)
