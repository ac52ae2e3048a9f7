"""The commands. xDSL and numpy are imported only after the command line has been parsed."""

import gc
import io
import os
import sys
import traceback
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module

from hfusion_py.cli.command_line import UsageError, parse_main, parse_opt
from hfusion_py.cli.outputs import check_output_is_no_input
from hfusion_py.cli.terminal import Terminal
from hfusion_py.errors import HFusionError, HFusionWarning

_FAILED, _MISUSED, _BUG, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 70, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """`hfusion`. Gives the exit status."""
    return _start(parse_main, argv)


def opt_main(argv: Sequence[str] | None = None) -> int:
    """`hfusion-opt`. Gives the exit status."""
    return _start(parse_opt, argv)


def _start(parse: Callable[[Sequence[str]], Namespace], argv: Sequence[str] | None) -> int:
    if argv is not None:
        return _guarded(parse, argv)
    # We own the process, and most objects are IR that lives until exit: collecting frees nothing.
    gc.disable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    status = _guarded(parse, sys.argv[1:])
    if status and sys.stdout:
        try:
            sys.stdout.flush()
        except OSError:  # Or the interpreter would try again as it ends, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()
    return status


def _guarded(parse: Callable[[Sequence[str]], Namespace], argv: Sequence[str]) -> int:
    terminal = Terminal()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", HFusionWarning)
            warnings.showwarning = lambda message, *_, **__: terminal.report(message)
            options = parse(argv)
            check_output_is_no_input(options)
            with terminal.progress("loading"):
                command = import_module(f"{__name__}.{options.command}")
            with ExitStack() as stack:
                if any(on for key, on in vars(options).items() if key.startswith("mlir_print_ir")):
                    stack.enter_context(
                        import_module(f"{__name__}.dumps").dumping(options, terminal)
                    )
                return 0 if command.execute(options, terminal) else _FAILED
    except SystemExit as done:  # --help and --version
        return int(done.code or 0)
    except HFusionError as error:
        terminal.report(error)
        return _MISUSED if isinstance(error, UsageError) else _FAILED
    except MemoryError as error:
        terminal.report(HFusionError(f"out of memory: {error}".removesuffix(": ")))
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("HFUSION_TRACEBACK"):
            traceback.print_exc()
        hint = "please report it, with your input and what HFUSION_TRACEBACK=1 prints"
        message = f"this is a bug in hfusion-py: {type(error).__name__}: {error}"
        terminal.report(HFusionError(message, hint=hint))
        return _BUG
