"""Runs a function on tracers, and gives the module that it built."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, signature
from itertools import count
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect.types import mlir_type, tensor_type
from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend import functions, ufuncs  # noqa: F401  (they fill HANDLERS)
from hfusion_py.frontend.builder import stray_value
from hfusion_py.frontend.captures import unchanged
from hfusion_py.frontend.places import current_place, definition_of, errors_located
from hfusion_py.frontend.refusals import is_torchs
from hfusion_py.frontend.scalars import Number, Tape
from hfusion_py.frontend.specs import DType, Spec, as_dtype, element_for, is_written_spec
from hfusion_py.frontend.tracer import Trace, Tracer, check_plain
from hfusion_py.frontend.trees import leaves, map_leaves
from hfusion_py.frontend.values import Value
from hfusion_py.runtime.dlpack import from_dlpack

PLACE: ContextVar[Location | None] = ContextVar("place", default=None)
"""Where ops come from, when that is not the Python line that is running."""
ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Output:
    """Marks where a result of the program goes in what the function returned."""

    number: int
    dtype: DType
    is_scalar: bool


@dataclass(frozen=True)
class Slot:
    """Marks where a number from the tape goes."""

    number: int


@dataclass(frozen=True)
class Traced:
    module: ModuleOp
    tape: Tape
    returned: Any
    outputs: list[Output]
    errors: list[HFusionError]
    """One for each further result of the module, to raise if that is true."""


def as_array(given: object) -> Any:
    """An argument that holds data, as a numpy array or scalar. None for any other."""
    if type(given) is Tracer:
        raise stray_value()
    if isinstance(given, np.ndarray | np.generic):
        check_plain(given)
        return given
    if isinstance(given, type):
        return None
    if hasattr(given, "__dlpack__"):
        return from_dlpack(given)
    if hasattr(given, "__array__") or hasattr(given, "__array_ufunc__"):
        raise HFusionError(f"cannot trace a {type(given).__name__}", hint="pass np.asarray(x)")
    return None


def trace_call(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Traced:
    """The module takes the arrays in the order given, and then the tape's feeds."""
    return _Tracing(function, None).run(args, kwargs)


def trace_module(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ModuleOp:
    """A module that stands alone. It takes arrays and numbers in the function's own order."""
    order = {name: place for place, name in enumerate(parameters_of(function))}
    kwargs = dict(sorted(kwargs.items(), key=lambda item: order.get(item[0], len(order))))
    first = _Tracing(function, {})
    module = first.run(args, kwargs).module
    # Now that their uses are known, each number is left out, or given the one type it is used in.
    tape, choices = first.trace.tape, dict[int, DType | None]()
    for place, number in enumerate(first.numbers):
        uses = tape.uses.get(number.slot, set())
        if number.slot in tape.fixed:
            choices[place] = None
        elif len(uses) == 1 and not any(use is None for use in uses):
            choices[place] = next(iter(uses))
    return _Tracing(function, choices).run(args, kwargs).module if choices else module


def parameters_of(function: Callable[..., Any]) -> Mapping[str, Parameter]:
    try:
        return signature(function).parameters
    except ValueError:  # Some functions written in C have no signature.
        return {}


def _positional_names(function: Callable[..., Any]) -> list[str]:
    return [p.name for p in parameters_of(function).values() if p.kind in _POSITIONAL]


def by_name(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    named = dict(zip(_positional_names(function), args, strict=False))
    return {**named, "*args": tuple(args[len(named) :]), **kwargs}


class _Tracing:
    def __init__(
        self, function: Callable[..., Any], choices: Mapping[int, DType | None] | None
    ) -> None:
        self._function, self._choices = function, choices
        self._home = definition_of(function)
        self._is_running = False
        self._places = count()
        self._results: list[Value] = []
        self._outputs: list[Output] = []
        self.numbers: list[Number] = []
        self.trace = Trace(self._locate, standalone=choices is not None)

    def _locate(self) -> Location:
        return (PLACE.get() or current_place()) if self._is_running else self._home

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Traced:
        names = iter(_positional_names(self._function))
        trace, token = self.trace, ACTIVE.set(self.trace)
        try:
            with errors_located(self._home):
                args = [map_leaves(partial(self._declare, next(names, None)), a) for a in args]
                kwargs = {k: map_leaves(partial(self._declare, k), a) for k, a in kwargs.items()}
            self._is_running = True
            with errors_located(self._home):
                with unchanged(self._function, by_name(self._function, args, kwargs), self._holds):
                    returned = self._function(*args, **kwargs)
                self._is_running = False
                returned = map_leaves(self._output, returned)
                results = [*self._results, *(failed for failed, _ in trace.checks)]
                name = getattr(self._function, "__name__", "")
                module = trace.builder.finish(name, [value.tensor for value in results])
        finally:
            trace.builder.is_open = False
            ACTIVE.reset(token)
        return Traced(module, trace.tape, returned, self._outputs, [e for _, e in trace.checks])

    def _holds(self, tree: Any) -> bool:
        """Whether a value of this trace is among the leaves."""
        return any(
            (type(leaf) is Tracer and leaf.owner is self.trace)
            or (type(leaf) is Number and leaf.tape is self.trace.tape)
            for leaf in leaves(tree)
        )

    def _declare(self, name: str | None, given: Any) -> Any:
        if type(given) is int or type(given) is float:
            return self._number(name, given)
        if self._choices is not None and (isinstance(given, Spec) or is_written_spec(given)):
            spec = given if isinstance(given, Spec) else Spec(given)
        elif isinstance(given, Spec):
            raise HFusionError("a Spec has no data to run on", hint="give it to .trace(...)")
        elif (array := as_array(given)) is not None:
            self.trace.has_torch |= is_torchs(given)
            spec = Spec(array.dtype, None if isinstance(array, np.generic) else array.shape)
        else:
            return given
        value = self._argument(name, spec)
        return Tracer(self.trace, value, is_scalar=spec.shape is None, is_argument=True)

    def _number(self, name: str | None, given: float) -> Any:
        value = None
        if self._choices is not None:
            dtype = self._choices.get(next(self._places), np.dtype(type(given)))
            if dtype is None:
                return given
            value = self._argument(name, Spec(dtype))
            if dtype.kind in "iu":
                self.trace.builder.signs[value.ssa] = dtype.kind == "i"
        self.numbers.append(self.trace.tape.argument(given, value))
        return self.numbers[-1]

    def _argument(self, name: str | None, spec: Spec) -> Value:
        builder, element = self.trace.builder, element_for(spec.dtype)
        if spec.shape is None:
            return Value(builder, builder.argument(mlir_type(element), name), spec.dtype, ())
        sizes = [size if isinstance(size, int) else None for size in spec.shape]
        ssa = builder.argument(tensor_type(sizes, element), name)
        shape = tuple(
            size if isinstance(size, int) else builder.dimension(ssa, axis, size)
            for axis, size in enumerate(spec.shape)
        )
        return Value(builder, ssa, spec.dtype, shape)

    def _output(self, leaf: Any) -> Any:
        standalone = self._choices is not None
        if type(leaf) is Number and not standalone:
            return Slot(leaf.slot)
        if (
            type(leaf) is Tracer
            or isinstance(leaf, np.ndarray)
            or (standalone and isinstance(leaf, int | float | np.generic))
        ):
            array = self.trace.array(leaf)
            self._results.append(self.trace.value(array, array.dtype))
            self._outputs.append(Output(len(self._outputs), as_dtype(array.dtype), array.is_scalar))
            return self._outputs[-1]
        if leaf is None or isinstance(leaf, int | float | str | np.generic | np.dtype):
            return leaf
        hint = "return arrays and numbers, alone or in tuples, lists and dicts"
        raise HFusionError(f"a traced function cannot return a {type(leaf).__name__}", hint=hint)
