"""MLIR text in and out."""

import gc
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp, UnregisteredOp
from xdsl.utils.exceptions import ParseError, VerifyException

from hfusion_py.dialect.asm.parser import LineIndex, ModuleParser
from hfusion_py.dialect.asm.printer import ModulePrinter
from hfusion_py.dialect.asm.source import check_source_size
from hfusion_py.dialect.context import make_context
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.names import clone_module
from hfusion_py.dialect.verify import verify_module
from hfusion_py.errors import HFusionError

# What xDSL's attribute classes raise for a literal that they cannot hold.
_BAD_LITERAL = (ValueError, ArithmeticError, AssertionError, NotImplementedError, struct.error)


_pausing: list[int] = []
"""The threads that have switched the collector off."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """While IR is being built, the cycle collector scans it over and over and frees nothing."""
    if not gc.isenabled():
        yield
        return
    _pausing.append(thread := threading.get_ident())
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        _pausing.remove(thread)


def _resume_collector() -> None:
    """In a forked child, which lacks the threads that would have done it."""
    if set(_pausing) - {threading.get_ident()}:
        _pausing[:] = [thread for thread in _pausing if thread == threading.get_ident()]
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)


@collector_paused()
def parse_module(
    text: str, filename: str = "<string>", *, allow_unregistered: bool = False, first_line: int = 1
) -> ModuleOp:
    """The verified module that `text` holds. `first_line` is the number of its first line."""
    if not isinstance(text, str):
        raise HFusionError(f"expected MLIR text, not a {type(text).__name__}")
    module = read_module(text, filename, allow_unregistered, first_line)
    verify_module(module)
    return module


def read_module(text: str, filename: str, allow_unregistered: bool, first_line: int) -> ModuleOp:
    """The module as it is written, not yet verified."""
    lines = LineIndex(text, filename, first_line)
    check_source_size(len(text), lines.locate(0))
    parser = None
    try:
        context = make_context(allow_unregistered=allow_unregistered)
        parser = ModuleParser(context, text, filename, lines)
        return parser.parse_module()
    except ParseError as error:
        place = lines.locate(error.span.start)
        raise HFusionError(_sentence(error.msg), place, getattr(error, "hint", None)) from None
    except HFusionError as error:
        place = error.location or lines.locate(parser.pos if parser else 0)
        raise HFusionError(error.message, place, error.hint) from None
    except (VerifyException, RecursionError, *_BAD_LITERAL) as error:
        place = lines.locate(parser.pos if parser else 0)
        message = "this is nested too deeply" if isinstance(error, RecursionError) else str(error)
        hint = getattr(error, "hint", None)
        raise HFusionError(_sentence(message or "cannot read this"), place, hint) from None


def _sentence(message: str) -> str:
    """One of xDSL's messages in the style of ours."""
    message = " ".join(message.split()).rstrip("!.")
    return message[0].lower() + message[1:] if message[1:2].islower() else message


def print_module(module: ModuleOp, *, generic: bool = False, debuginfo: bool = False) -> str:
    printer = ModulePrinter(generic=generic, debuginfo=debuginfo)
    printer.print_op(module)
    return printer.text + "\n"


@collector_paused()
def adopt(module: ModuleOp) -> ModuleOp:
    """A verified copy of `module` in our own op classes, whichever classes it was built from."""
    context = make_context()
    foreign = unregistered = False
    for op in {type(op): op for op in module.walk()}.values():
        if isinstance(op, UnregisteredOp):
            unregistered = True
        elif (ours := context.get_optional_op(op.name)) is None:
            raise error_at(op, f"unknown or unsupported op '{op.name}'")
        elif ours is not type(op):
            foreign = True
    if not foreign:
        verify_module(module)
        return clone_module(module)
    text = print_module(module, generic=True, debuginfo=True)
    return parse_module(text, "<module>", allow_unregistered=unregistered)


def adopt_in_place(module: ModuleOp) -> None:
    """Puts what `module` holds into our own op classes."""
    ours = adopt(module)
    module.detach_region(module.body)
    module.add_region(ours.detach_region(ours.body))
