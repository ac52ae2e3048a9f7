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

import numpy as np
import torch

from hfusion_py.backends.ascendc.expressions import MATH
from hfusion_py.errors import HFusionError
from hfusion_py.torch.export.numbers import Numbers, value_of

_NUMBERS = (torch.SymInt, torch.SymFloat)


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
            return numbers.abridged(reduce(getattr(torch, f"sym_{function.__name__}"), args))
        if all(isinstance(one, float | torch.SymFloat) for one in args):
            return reduce(partial(numbers.compute, f"{function.__name__}({{}}, {{}})"), args)
    return function(*args, **options)


def _len(sized: Any) -> Any:
    return sized.shape[0] if isinstance(sized, torch.Tensor) and sized.dim() else len(sized)


def _range(*args: Any) -> Any:
    """A loop over blocks, `range(0, n, block)`, fixes how many there are, and not `n`."""
    if len(args) < 2 or (numbers := _numbers_of(args)) is None:
        return range(*args)
    start, stop, step = (*args, 1)[:3]
    count, sign = len(range(*map(value_of, args))), 1 if step > 0 else -1
    bool(count == 0 or sign * (start + (count - 1) * step) < sign * stop)
    bool(sign * (start + count * step) >= sign * stop)
    numbers.blocks += [(stop, step)] * (count > 1 and sign > 0)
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


class _Numpy:
    """For `np.sqrt(n)`. A ufunc has methods, so numpy itself cannot be given stand-ins."""

    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        if name not in MATH:
            return found
        return lambda *args, **options: (
            getattr(math, name)(*args) if _numbers_of(args) else found(*args, **options)
        )


class GraphBreak(HFusionError):
    """No other way of tracing would avoid it."""


def _breaking(name: str, /, *args: Any, **options: Any) -> None:
    raise GraphBreak(f"{name} is a graph break, and an operator runs no Python", hint="remove it")


_BUILTINS: dict[str, Any] = {"int": _INT, "float": _FLOAT, "len": _len, "range": _range}
_BUILTINS |= {function.__name__: partial(_extreme, function) for function in (min, max)}
_BUILTINS["print"] = partial(_breaking, "print")
_STAND_INS = {
    **{id(function): partial(_math, function) for function in map(vars(math).__getitem__, MATH)},
    id(np): _Numpy(),
    id(torch._dynamo.graph_break): partial(_breaking, "torch._dynamo.graph_break"),
}
"""By the identity of the value that each replaces, under whatever name a module has it."""


@contextmanager
def shadowed(scopes: Iterable[dict[str, Any]]) -> Iterator[None]:
    """`scopes` are the globals of modules."""
    with ExitStack() as undo:
        for scope in scopes:
            for name in _BUILTINS.keys() - scope.keys():
                scope[name] = _BUILTINS[name]
                undo.callback(scope.pop, name)
            _replace(scope, undo)
        _replace(vars(math), undo)
        _replace(vars(torch._dynamo), undo)
        yield


def _replace(scope: dict[str, Any], undo: ExitStack) -> None:
    for name, value in list(scope.items()):
        if id(value) in _STAND_INS:
            scope[name] = _STAND_INS[id(value)]
            undo.callback(scope.__setitem__, name, value)
