"""Lets Python's builtins and `math` take symbolic numbers while a function is traced.

Without this, `math.sqrt(x.shape[-1])` would fix that size, `max(n, 1)` would be a branch, and
`isinstance(k, int)` would be false. The stand-ins shadow the builtins in the traced function's own
modules, and on plain numbers they are the originals.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from typing import Any

import torch

from hfusion_py.torch.export.numbers import Numbers, value_of

_NUMBERS = (torch.SymInt, torch.SymFloat)
_MATH = "sqrt exp log log2 log10 log1p expm1 sin cos tan tanh isnan isinf isfinite pow"


def _numbers_of(args: Iterable[Any]) -> Numbers | None:
    owners = (one.node.shape_env for one in args if isinstance(one, _NUMBERS))
    return next((one for one in owners if isinstance(one, Numbers)), None)


def _math(function: Callable[..., Any], *args: Any) -> Any:
    if (numbers := _numbers_of(args)) is None:
        return function(*args)
    if function.__name__ == "log" and len(args) == 2:
        return numbers.compute("math.log({}) / math.log({})", *args)
    return numbers.compute(f"math.{function.__name__}({', '.join(['{}'] * len(args))})", *args)


def _extreme(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Python gives the operand itself, so between an int and a float it stays a branch."""
    if len(args) > 1 and not options and (numbers := _numbers_of(args)):
        if all(isinstance(one, int | torch.SymInt) for one in args):
            return reduce(getattr(torch, f"sym_{function.__name__}"), args)
        if all(isinstance(one, float | torch.SymFloat) for one in args):
            return reduce(partial(numbers.compute, f"{function.__name__}({{}}, {{}})"), args)
    return function(*args, **options)


def _len(sized: Any) -> Any:
    return sized.shape[0] if isinstance(sized, torch.Tensor) and sized.dim() else len(sized)


def _range(*args: Any) -> Any:
    """A loop over blocks, `range(0, n, block)`, fixes how many there are, and not `n`."""
    if len(args) < 2 or _numbers_of(args) is None:
        return range(*args)
    start, stop, step = (*args, 1)[:3]
    count, sign = len(range(*map(value_of, args))), 1 if step > 0 else -1
    bool(count == 0 or sign * (start + (count - 1) * step) < sign * stop)
    bool(sign * (start + count * step) >= sign * stop)
    return tuple(start + number * step for number in range(count))


class _NumberType(type):
    """Stands for `int` or `float`, in a call and in `isinstance`."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, (cls.__base__, _SYMBOLIC[cls]))  # type: ignore[arg-type]

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if len(args) != 1 or not isinstance(args[0], _NUMBERS):
            return cls.__mro__[1](*args, **options)
        return (torch.sym_int if cls is _INT else torch.sym_float)(args[0])


_INT, _FLOAT = (_NumberType(base.__name__, (base,), {}) for base in (int, float))
_SYMBOLIC = {_INT: torch.SymInt, _FLOAT: torch.SymFloat}
_BUILTINS = {"int": _INT, "float": _FLOAT, "len": _len, "range": _range}
_BUILTINS |= {function.__name__: partial(_extreme, function) for function in (min, max)}
_OF_MATH = {id(f): partial(_math, f) for f in map(vars(math).__getitem__, _MATH.split())}


@contextmanager
def shadowed(scopes: Iterable[dict[str, Any]]) -> Iterator[None]:
    """`scopes` are the globals of modules. They may have imported names from `math`."""
    with ExitStack() as undo:
        for scope in scopes:
            for name in _BUILTINS.keys() - scope.keys():
                scope[name] = _BUILTINS[name]
                undo.callback(scope.pop, name)
            _replace_math(scope, undo)
        _replace_math(vars(math), undo)
        yield


def _replace_math(scope: dict[str, Any], undo: ExitStack) -> None:
    for name, value in list(scope.items()):
        if id(value) in _OF_MATH:
            scope[name] = _OF_MATH[id(value)]
            undo.callback(scope.__setitem__, name, value)
