"""The operator's parameters: the function's own, typed by the examples and the annotations."""

import inspect
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from hfusion_py.backends.ascendc.signature import REQUIRED, Parameter
from hfusion_py.errors import HFusionError, Location
from hfusion_py.torch.export.tracing import Arguments

_KINDS = {
    "Tensor": torch.Tensor,
    "bool": bool | np.bool_,
    "int": numbers.Integral,
    "float": numbers.Real,
    "str": str | torch.dtype,
}
"""A dtype becomes its name, since a CANN attribute cannot be one."""
_NUMBERS = {"bool": bool, "int": int, "float": float}
"""Each holds those before it."""
_STARRED = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


def signature_of(function: Callable[..., Any], place: Location) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        hint = "wrap it in a Python function that names its arguments"
        raise HFusionError(f"{function!r} has no Python signature", place, hint) from None


def bound(signature: inspect.Signature, examples: Any, place: Location) -> list[dict[str, Any]]:
    """Each example's arguments by name, with the defaults."""
    hint = "pass a list of calls, each a tuple or a dict of arguments, as in [(x, weight)]"
    if not isinstance(examples, list | tuple) or not examples:
        raise HFusionError("there is no list of examples", place, hint)
    calls = []
    for number, example in enumerate(examples):
        if not isinstance(example, tuple | list | Mapping):
            raise HFusionError(f"example {number} is a {type(example).__name__}", place, hint)
        try:
            args, kwargs = ((), example) if isinstance(example, Mapping) else (example, {})
            call = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise HFusionError(
                f"example {number} does not fit the function: {error}", place
            ) from None
        call.apply_defaults()
        for name, parameter in signature.parameters.items():
            if parameter.kind in _STARRED and call.arguments.pop(name):
                message = f"example {number} fills {parameter}, and an operator's inputs have names"
                raise HFusionError(message, place, "name each one, or take a list of tensors")
        calls.append(dict(call.arguments))
    return calls


def _kind(value: Any) -> str | None:
    return next((kind for kind, type in _KINDS.items() if isinstance(value, type)), None)


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def parameters_of(
    signature: inspect.Signature, examples: Sequence[Arguments], place: Location
) -> list[Parameter]:
    """One that no schema has a type for, such as a callback, is left out if it has its default."""
    found: list[Parameter] = []
    for name in examples[0]:
        parameter, values = signature.parameters[name], [example[name] for example in examples]
        is_foreign = any(x is not None and not all(map(_kind, _items(x))) for x in values)
        if is_foreign and all(value is parameter.default for value in values):
            continue
        type, default = _type_of(parameter, values, place), parameter.default
        if default is not REQUIRED:
            default = REQUIRED if "Tensor" in type and default is not None else plain(default, type)
        is_shifted = len(found) < list(signature.parameters).index(name)
        found.append(
            Parameter(name, type, default, is_shifted or parameter.kind is parameter.KEYWORD_ONLY)
        )
    return found


def _type_of(parameter: inspect.Parameter, values: list[Any], place: Location) -> str:
    values = values + [parameter.default] * (parameter.default is not REQUIRED)
    given = [value for value in values if value is not None]
    items = [item for value in given for item in _items(value)]
    for item in items:
        if _kind(item) is None:
            hint = "an operator takes tensors, numbers, bools, strings, and flat lists of these"
            raise HFusionError(f"{parameter.name} holds a {type(item).__name__}", place, hint)
    words = re.findall(r"\w+", str(parameter.annotation).replace("dtype", "str"))
    annotated = [kind for kind in _KINDS if kind in words]
    kinds = {str(_kind(item)) for item in items} or {(annotated or ["Tensor"])[0]}
    lists = {isinstance(value, list | tuple) for value in given}
    lists = lists or {bool({"list", "tuple", "sequence"} & {word.lower() for word in words})}
    if kinds <= _NUMBERS.keys():
        # `scale: float` makes a float of an example's `2`, but `Union[int, float]` does not.
        kinds |= set(annotated) if annotated in (["float"], ["int"]) else set()
        kinds = {max(kinds, key=list(_NUMBERS).index)}
    if len(kinds) > 1 or len(lists) > 1:
        what = " and as ".join(sorted(kinds)) if len(kinds) > 1 else "a list and as one value"
        hint = "each of an operator's parameters has one type"
        raise HFusionError(f"{parameter.name} is given as {what}", place, hint)
    return kinds.pop() + "[]" * lists.pop() + "?" * (len(given) < len(values))


def typed(value: Any, type: str) -> Any:
    """An example's value as the function gets it from a call through the schema."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(typed(item, type) for item in value)
    convert = _NUMBERS.get(type.rstrip("[]?"))
    return convert(value) if convert and value is not None else value


def plain(value: Any, type: str) -> Any:
    """An attribute's value as the operator gets it."""
    if isinstance(value, list | tuple):
        return [plain(item, type) for item in value]
    return (
        str(value).removeprefix("torch.") if isinstance(value, torch.dtype) else typed(value, type)
    )
