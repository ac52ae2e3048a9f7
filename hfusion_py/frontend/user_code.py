"""Inspects the user's Python: a function's parameters, and the line of an op or an error."""

import ast
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from inspect import Parameter, signature, unwrap
from itertools import chain, repeat
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

from hfusion_py.errors import HFusionError, Location

MISUSE = (TypeError, ValueError, IndexError, ArithmeticError, AttributeError)
"""What numpy and Python raise for operands that they do not take."""


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_users(frame: FrameType) -> bool:
    return package_of(frame) not in ("hfusion_py", "numpy", "contextlib")


@lru_cache(maxsize=64)
def _positions(code: CodeType, first_line: int) -> list[tuple[int | None, ...]]:
    return list(code.co_positions())


def _place(code: CodeType, instruction: int) -> Location:
    line, _, column, _ = _positions(code, code.co_firstlineno)[instruction // 2]
    return Location(code.co_filename, line or code.co_firstlineno, (column or 0) + 1)


def users_frame() -> FrameType:
    """The innermost frame that is neither ours nor numpy's."""
    frame = sys._getframe(1)
    while not _is_users(frame) and frame.f_back is not None:
        frame = frame.f_back
    return frame


def current_package() -> str:
    return package_of(users_frame())


def current_place() -> Location:
    return place_of(users_frame())


def place_of(frame: FrameType) -> Location:
    return _place(frame.f_code, frame.f_lasti)


def definition_of(function: Any) -> Location:
    """Where a function starts. A formula carries its own location."""
    if isinstance(place := getattr(function, "place", None), Location):
        return place
    code = getattr(unwrap(function), "__code__", None)
    return Location(code.co_filename, code.co_firstlineno, 1) if code else current_place()


def parameters_of(function: Any) -> Mapping[str, Parameter]:
    try:
        return signature(function).parameters
    except ValueError:  # Some functions written in C have no signature.
        return {}


def result_names(function: Any, count: int) -> list[str]:
    """`y` and `rstd` for a function that ends in `return y.to(dtype), rstd`; otherwise `out0`, ...

    All `return` statements must agree. One that returns the parameter `x` gives `x_out`.
    """
    code = getattr(unwrap(function), "__code__", None)
    own = _definition(code) if code and not hasattr(function, "place") else None  # Not a formula.
    rows = [row for row in _returned(own) if len(row) == count] if own else []
    found = [{_variable(row[place]) for row in rows} for place in range(count)]
    names = [(len(one) == 1 and one.pop()) or f"out{place}" for place, one in enumerate(found)]
    return [name + "_out" * (name in parameters_of(function)) for name in names]


def _definition(code: CodeType) -> ast.FunctionDef | None:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
            if isinstance(node, ast.FunctionDef):
                first = node.decorator_list[0] if node.decorator_list else node
                if (node.name, first.lineno) == (code.co_name, code.co_firstlineno):
                    return node
    return None


def _returned(scope: ast.AST) -> Iterator[list[ast.expr]]:
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Return) and node.value:
            yield node.value.elts if isinstance(node.value, ast.Tuple) else [node.value]
        elif not isinstance(node, ast.FunctionDef | ast.expr):
            yield from _returned(node)


def _variable(node: ast.expr) -> str:
    match node:
        case ast.Call(ast.Attribute(owner, "to" | "type_as" | "astype"), [_]):
            return _variable(owner)
    return node.id if isinstance(node, ast.Name) and node.id.isascii() else ""


def by_name(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[tuple[str, Any]]:
    names: Sequence[str]
    if type(function) is FunctionType and not vars(function):  # `signature` takes far longer.
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
    else:
        names = [p.name for p in parameters_of(function).values() if p.kind < p.VAR_POSITIONAL]
    return [*zip(chain(names, repeat("*args")), args, strict=False), *kwargs.items()]


def explained(error: Exception, place: Location) -> HFusionError:
    """Converts `error` to an `HFusionError`, located at `place` unless it has a location."""
    for found in (error, error.__cause__):  # numpy wraps what a conversion raises.
        if isinstance(found, HFusionError):
            return HFusionError(found.message, found.location or place, found.hint)
    message = str(error)
    if "got an unexpected keyword argument" in message:
        message = f"the argument {message.rpartition('argument ')[2]} is not supported here"
    hint = "a traced value takes only numpy's functions" if "Tracer" in message else None
    message = message[:1].lower() + message[1:] if message[1:2].islower() else message
    return HFusionError(message, place, hint)


@contextmanager
def errors_located(fallback: Location) -> Iterator[None]:
    """Gives the tracer's errors the user's line. The function's own errors pass unchanged."""
    try:
        yield
    except RecursionError:
        hint = "a recursion must end without looking at the data"
        raise HFusionError("tracing went past Python's recursion limit", fallback, hint) from None
    except (HFusionError, *MISUSE) as error:
        place, is_ours = fallback, True
        entry: TracebackType | None = error.__traceback__
        while entry is not None:
            if _is_users(entry.tb_frame):
                place, is_ours = _place(entry.tb_frame.f_code, entry.tb_lasti), False
            is_ours = is_ours or package_of(entry.tb_frame) == "hfusion_py"
            entry = entry.tb_next
        is_ours = is_ours or "Tracer" in str(error)  # A library was handed one.
        if not (is_ours or any(isinstance(e, HFusionError) for e in (error, error.__cause__))):
            raise
        raise explained(error, place).with_traceback(error.__traceback__) from None
