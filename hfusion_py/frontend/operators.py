"""Traces a numpy function or a formula once for each of some calls, as an operator's variants.

A Python number is an attribute. The tiling function does the function's arithmetic on it, and
where the function branches on it, the branch that was taken is the variant's guard.
"""

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hfusion_py.backends.ascendc.expressions import INFIX
from hfusion_py.backends.ascendc.signature import (
    REQUIRED,
    Parameter,
    Result,
    Signature,
    Variant,
    in_order,
    widest,
)
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.frontend import user_code
from hfusion_py.frontend.numpy.scalars import Step, expect
from hfusion_py.frontend.numpy.tracer import MAX_ARRAYS
from hfusion_py.frontend.numpy.tracing import Tracing
from hfusion_py.frontend.specs import Spec

_SPELLINGS: dict[object, str] = {
    **{getattr(operator, name): f"({{}}) {sign} ({{}})" for name, sign in INFIX.items()},
    **{getattr(np, name): f"{name}({{}})" for name in ("sqrt", "exp", "log", "log2", "log10")},
    operator.neg: "-({})",
    operator.pos: "{}",
    operator.abs: "abs({})",
    bool: "{}",
}
_LONGEST = 400
_KINDS = {"f": "float", "V": "float", "i": "int", "u": "int", "b": "bool"}


def complete_calls(
    function: Callable[..., Any], calls: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """In the function's order, with the defaults that an operator can have."""
    parameters = user_code.parameters_of(function)
    named = {
        x: one
        for x, one in parameters.items()
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    }
    is_open = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    place = user_code.definition_of(function)
    for name in (name for name in calls[0] if name not in named and not is_open):
        hint = did_you_mean(name, named) or f"its parameters are {', '.join(named)}"
        raise HFusionError(f"the function has no parameter '{name}'", place, hint)
    for name in (x for x, one in named.items() if one.default is REQUIRED and x not in calls[0]):
        hint = f"add --arg '{name}: f32[?, ?]', with its type and shape; or --arg '{name} = VALUE'"
        raise HFusionError(f"nothing says what '{name}' is", place, hint)
    defaults = {
        x: one.default for x, one in named.items() if x in calls[0] or _type_of(one.default)
    }
    floats = {name for name, one in named.items() if one.annotation in (float, "float")}
    return [
        {
            x: float(value) if x in floats and type(value) is int else value
            for x, value in (defaults | {**call}).items()
        }
        for call in calls
    ]


def trace_operator(
    function: Callable[..., Any], calls: Sequence[Mapping[str, Any]], name: str
) -> tuple[Signature, list[Variant]]:
    """Each call has a `Spec` or a value for the same parameters."""
    calls, declared = complete_calls(function, calls), user_code.parameters_of(function)
    place, parameters = user_code.definition_of(function), []
    for label in calls[0]:
        values = [call[label] for call in calls]
        own = declared.get(label)
        default = (
            own.default if own and (own.default is None or _type_of(own.default)) else REQUIRED
        )
        given = [
            value for value in (*values, default) if value is not None and value is not REQUIRED
        ]
        if (type := widest([_type_of(value) for value in given] or ["Tensor"])) is None:
            raise HFusionError(f"'{label}' has no one type that an operator can take", place)
        is_optional = any(value is None for value in (*values, default))
        is_keyword = bool(own and own.kind is own.KEYWORD_ONLY)
        parameters.append(Parameter(label, type + "?" * is_optional, default, is_keyword))
    variants, counts = dict[str, Variant](), set[int]()
    for call in calls:
        variant, count = _variant(function, call, {x.name: x.type.rstrip("?") for x in parameters})
        counts.add(count)
        if len(counts) > 1:
            raise HFusionError("the function's number of results depends on its arguments", place)
        specs = [value for value in call.values() if isinstance(value, Spec)]
        variants.setdefault(repr((specs, variant.arguments, variant.guard)), variant)
    results = list(map(Result, user_code.result_names(function, counts.pop())))
    return Signature(name, parameters, results), in_order([*variants.values()])


def _type_of(value: Any) -> str:
    """Empty for a value that no attribute can hold."""
    if isinstance(value, Spec):
        return _KINDS[value.dtype.kind] if value.shape is None else "Tensor"
    if type(value) in (list, tuple) and all(type(item) in (int, float) for item in value):
        return "float[]" if any(type(item) is float for item in value) else "int[]"
    return type(value).__name__ if type(value) in (bool, int, float, str) else ""


def _variant(
    function: Callable[..., Any], call: Mapping[str, Any], types: Mapping[str, str]
) -> tuple[Variant, int]:
    """The variant that takes the call, and how many results it has."""
    declared = user_code.parameters_of(function)
    leading = [
        x for x in call if x in declared and declared[x].kind is inspect.Parameter.POSITIONAL_ONLY
    ]
    named = {name: value for name, value in call.items() if name not in leading}
    traced = Tracing(function, [call[x] for x in leading], named, MAX_ARRAYS, {}, derives=True)
    numbers, guard = list[str](), list[str]()
    for name, value in call.items():
        kind = _type_of(value)
        if kind != types[name] and kind in ("int", "bool"):
            guard.append(f"{name} == {kind}({name})")
        if type(value) in (list, tuple):
            numbers += [f"{name}[{index}]" for index in range(len(value))]
            guard.append(f"len({name}) == {len(value)}")
        elif type(value) in (int, float):
            numbers.append(name)
        elif type(value) is bool:
            guard.append(name if value else f"not {name}")
        elif not isinstance(value, Spec):
            guard.append(f"{name} is None" if value is None else f"{name} == {value!r}")
    tape = traced.trace.tape
    texts = _Expressions(
        tape.replay.slots, {x.slot: name for x, name in zip(traced.numbers, numbers, strict=True)}
    )
    for step in tape.replay.steps:
        texts.add(step)
    arguments = [*traced.names, *(texts.of(slot) for slot, _ in tape.derived or ())]
    for slot, dtype in tape.derived or ():
        if dtype.kind in "iu" and dtype != np.int64:  # Or the kernel would wrap it around.
            low, high = np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)
            texts.guard.append(f"{low} <= ({texts.of(slot)}) <= {high}")
    dtypes = [*(call[x].dtype for x in traced.names), *[None] * len(tape.derived or ())]
    dtypes += [output.dtype for output in traced.outputs]
    unsigned = [
        number for number, dtype in enumerate(dtypes) if dtype is not None and dtype.kind == "u"
    ]
    example = {name: value for name, value in call.items() if not isinstance(value, Spec)}
    guard = list(dict.fromkeys([*guard, *texts.guard]))
    return Variant(traced.module, arguments, guard, (), example, unsigned), len(traced.outputs)


class _Expressions:
    """The slots of a tape, as Python text in the function's parameters."""

    def __init__(self, values: Sequence[Any], arguments: Mapping[int, str]) -> None:
        self._values, self._arguments = values, arguments
        self._texts: dict[int, str] = dict(arguments)
        self._sources = {slot: {slot} for slot in arguments}
        self.guard: list[str] = []

    def add(self, step: Step) -> None:
        sources = set[int]().union(*(self._sources.get(slot, ()) for slot in step.operands))
        self._sources[step.slot] = sources
        if step.function is expect:
            if sources:
                self._require(step.operands[0])
            return
        is_spelled = all(x in self._texts or not self._sources.get(x) for x in step.operands)
        is_plain = step.kind in (bool, int, float, np.float64)
        spelling = _SPELLINGS.get(step.function, "") if is_spelled and is_plain else ""
        text = spelling and spelling.format(*map(self.of, step.operands))
        if 0 < len(text) <= _LONGEST:
            self._texts[step.slot] = text

    def _require(self, slot: int) -> None:
        value, text = self._values[slot], self.of(slot)
        if slot in self._texts:
            is_nan = isinstance(value, float) and math.isnan(value)
            equal = f"isnan({text})" if is_nan else f"({text}) == {_literal(value)}"
            self.guard.append(
                equal if type(value) is not bool else text if value else f"not ({text})"
            )

    def of(self, slot: int) -> str:
        """What the tiling function cannot compute is a constant, for the numbers that gave it."""
        if slot not in self._texts:
            for source in sorted(self._sources.get(slot, ())):
                self._require(source)
        return self._texts.get(slot) or _literal(self._values[slot])


def _literal(value: Any) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)
