"""`hfusion emit`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from hfusion_py import api
from hfusion_py.cli.command_line import UsageError
from hfusion_py.cli.functions import is_torchs, load_function, names_function, torch_example
from hfusion_py.cli.sources import check_target, load_module, read_source
from hfusion_py.cli.terminal import Terminal
from hfusion_py.frontend.declarations import declared_calls
from hfusion_py.frontend.jit import Jitted
from hfusion_py.frontend.operators import complete_calls, trace_operator
from hfusion_py.operators import check
from hfusion_py.operators.build import build_operator
from hfusion_py.output_files import write_folder

_TUNING = "tile_elements", "high_precision_power"


def execute(options: Namespace, terminal: Terminal) -> bool:
    settings = {name: getattr(options, name) for name in ("target", "fast_math", *_TUNING)}
    if options.check and options.output in (None, "-"):
        raise UsageError("--check runs the files that are written", hint="give -o DIR")
    words = [options.file, *options.others]
    if options.formula is not None:
        files = _from_formula(options, terminal, settings)
    elif any(map(names_function, words)):
        files = _from_function(options, terminal, settings)
    else:
        modules = [load_module(Namespace(**vars(options) | {"file": x}), terminal) for x in words]
        with terminal.progress("compiling"):
            given = modules if options.others else modules[0]
            files = api.emit_ascendc(given, name=options.name, entry=options.entry, **settings)
    if options.output in (None, "-"):
        terminal.print("\n".join(f"// ==> {name} <==\n{text}" for name, text in files.items()), "")
    else:
        write_folder(Path(options.output), files)
        terminal.print("\n".join(f"wrote {Path(options.output, name)}" for name in files))
    return not options.check or _check(Path(options.output), terminal)


def _check(folder: Path, terminal: Terminal) -> bool:
    stored = check.stored_in(folder)
    with terminal.progress("building for the CPU model"):
        model = check.Model(folder, stored["chip"])
    return check.report(stored["cases"], model, 0, terminal.print)


def _from_formula(
    options: Namespace, terminal: Terminal, settings: dict[str, Any]
) -> dict[str, str]:
    from hfusion_py.frontend.formula.interpreter import formula_function

    with terminal.progress("compiling"):
        formula, name = formula_function(*read_source(options, terminal)), options.name
        traced = trace_operator(formula, declared_calls(options.arguments), name or "formula")
        return build_operator(*traced, function="" if name else "run", **settings).files()


def _from_function(
    options: Namespace, terminal: Terminal, settings: dict[str, Any]
) -> dict[str, str]:
    if options.others:
        raise UsageError("FILE.py:FUNCTION comes alone", hint="--arg gives it its variants")
    check_target(options)
    calls = declared_calls(options.arguments)
    with terminal.progress("importing"):
        function = load_function(options.file, terminal)
    name = options.name or options.file.rpartition(":")[2]
    if not is_torchs(function):
        with terminal.progress("compiling"):
            plain = function.__wrapped__ if isinstance(function, Jitted) else function
            return build_operator(*trace_operator(plain, calls, name), **settings).files()
    from hfusion_py.torch import export_operator

    if any(settings.pop(option) for option in _TUNING):
        raise UsageError("--tile-elements and --high-precision-power are not for a torch function")
    complete_calls(getattr(function, "forward", function), calls)  # Names a missing argument.
    return export_operator(function, list(map(torch_example, calls)), name=name, **settings).files()
