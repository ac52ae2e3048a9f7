"""Runs a function on tracers, and gives the module that it built."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend import user_code
from hfusion_py.frontend.builder.function import stray_value
from hfusion_py.frontend.builder.types import DType
from hfusion_py.frontend.builder.values import Value, argument
from hfusion_py.frontend.captures.session import Captures
from hfusion_py.frontend.numpy import creation, functions, ufuncs, windows  # noqa: F401  (HANDLERS)
from hfusion_py.frontend.numpy.refusals import depends_on_data, is_torchs
from hfusion_py.frontend.numpy.scalars import Number
from hfusion_py.frontend.numpy.selections import Selection
from hfusion_py.frontend.numpy.tracer import MAX_ARRAYS, Trace, Tracer, check_plain
from hfusion_py.frontend.specs import Spec, is_written_spec
from hfusion_py.frontend.trees import check_size, map_leaves
from hfusion_py.runtime.dlpack import from_dlpack

PLACE: ContextVar[Location | None] = ContextVar("place", default=None)
"""Where ops come from, when that is not the Python line that is running."""
ACTIVE: ContextVar[Trace | None] = ContextVar("trace", default=None)


@dataclass(frozen=True)
class Output:
    """Marks where a result of the program goes in what the function returned."""

    number: int
    dtype: DType
    is_scalar: bool
    axes: tuple[int, ...] | None = None
    """The transpose that gives it, if the program leaves it in another order."""


@dataclass(frozen=True)
class Slot:
    """Marks where a number from the tape goes."""

    number: int


@dataclass(frozen=True)
class Written:
    """Marks where an argument goes that the function both writes and returns."""

    number: int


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


def trace_module(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    max_arrays: int = MAX_ARRAYS,
) -> ModuleOp:
    """A module that stands alone. It takes arrays and numbers in the function's own order."""
    order = {name: place for place, name in enumerate(user_code.parameters_of(function))}
    kwargs = dict(sorted(kwargs.items(), key=lambda item: order.get(item[0], len(order))))
    first, choices = Tracing(function, args, kwargs, max_arrays, {}), dict[int, DType | None]()
    # Now that their uses are known, each number is left out, or given the one type it is used in.
    tape = first.trace.tape
    for place, number in enumerate(first.numbers):
        uses = tape.uses.get(number.slot, set())
        if number.slot in tape.fixed:
            choices[place] = None
        elif len(uses) == 1 and not any(use is None for use in uses):
            choices[place] = next(iter(uses))
    return (Tracing(function, args, kwargs, max_arrays, choices) if choices else first).module


class Tracing:
    """With no `choices`, the module takes the arrays in the order given, then the tape's feeds.

    With `derives`, it takes the arrays and then the numbers of `Tape.derived`.

    With `keeps_order`, what is computed from transposed arrays is not transposed back in memory.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        max_arrays: int,
        choices: Mapping[int, DType | None] | None = None,
        derives: bool = False,
        keeps_order: bool = False,
    ) -> None:
        self.keeps_order, self.has_transposed_result = keeps_order, False
        self._choices, self._home = choices, user_code.definition_of(function)
        self._is_running, self._places = False, count()
        self._results, self.outputs, self.numbers = list[Value](), list[Output](), list[Number]()
        self._arguments: list[tuple[Tracer, Value, Spec]] = []
        self.names: list[str] = []
        """Of the arguments that are arrays."""
        self._arrays: list[Any] = []
        self.trace = trace = Trace(self._locate, choices is not None, max_arrays)
        trace.tape.derived = [] if derives else None
        self.captures = captures = Captures(self._is_traced)
        trace.tape.is_live = lambda array: captures.takes_by_reference(array, bool(trace.written))
        token = ACTIVE.set(trace)
        try:
            with user_code.errors_located(self._home):
                check_size([*args, *kwargs.values()])
                named = [
                    (name, map_leaves(partial(self._declare, name), given))
                    for name, given in user_code.by_name(function, args, kwargs)
                ]
                args, kwargs = [given for _, given in named[: len(args)]], dict(named[len(args) :])
                self._is_running = True
                with captures.watching(function, named, self._arrays if choices is None else None):
                    returned = function(*args, **kwargs)
                self._is_running = False
                check_size(returned)
                self.returned = map_leaves(self._output, returned)
                results = [value.tensor for value in self._results]
                self._write_back()
                name = getattr(function, "__name__", "")
                self.module = trace.builder.finish(name, results)
        finally:
            trace.builder.is_open = False
            self._arrays.clear()  # This object is cyclic garbage, and would keep them alive.
            ACTIVE.reset(token)

    def _write_back(self) -> None:
        trace = self.trace
        read_late = set(trace.read_late)
        for number in sorted(trace.written):
            tracer, given, spec = self._arguments[number]
            trace.builder.update(given.ssa, tracer.value.tensor, spec.strides)
        trace.read_late = read_late

    def _locate(self) -> Location:
        return (PLACE.get() or user_code.current_place()) if self._is_running else self._home

    def _is_traced(self, leaf: Any) -> bool:
        if type(leaf) is Number:
            return leaf.tape is self.trace.tape
        return type(leaf) is Tracer and leaf.owner is self.trace

    def _declare(self, name: str, given: Any) -> Any:
        if type(given) is int or type(given) is float:
            return self._number(name, given)
        if self._choices is not None and (isinstance(given, Spec) or is_written_spec(given)):
            spec = given if isinstance(given, Spec) else Spec(given)
        elif isinstance(given, Spec):
            raise HFusionError("a Spec has no data to run on", hint="give it to .trace(...)")
        elif (array := as_array(given)) is not None:
            self.trace.has_torch |= is_torchs(given)
            self._arrays.append(array)
            spec = Spec.of(array)
        else:
            return given
        value = argument(self.trace.builder, spec.dtype, spec.shape, name)
        tracer = Tracer(
            self.trace,
            value,
            is_scalar=spec.shape is None,
            is_dense=spec.strides is None,
            number=len(self.names),
        )
        self._arguments.append((tracer, value, spec))
        self.names.append(name)
        return tracer

    def _number(self, name: str, given: float) -> Any:
        value = None
        if self._choices is not None and self.trace.tape.derived is None:
            dtype = self._choices.get(next(self._places), np.dtype(type(given)))
            if dtype is None:
                return given
            signed = {"i": True, "u": False}.get(dtype.kind)
            value = argument(self.trace.builder, dtype, None, name, signed)
        self.numbers.append(self.trace.tape.argument(given, value))
        return self.numbers[-1]

    def _output(self, leaf: Any) -> Any:
        standalone = self._choices is not None
        if type(leaf) is Number and not standalone:
            return Slot(leaf.slot)
        if type(leaf) is Selection:
            raise depends_on_data()
        if type(leaf) is Tracer and leaf.number in self.trace.written and not standalone:
            return Written(leaf.number)
        kinds = Tracer | np.ndarray
        if isinstance(leaf, kinds | int | float | np.generic if standalone else kinds):
            array = self.trace.array(leaf)
            value, axes = self.trace.value(array, array.dtype), None
            self.has_transposed_result |= array.is_transposed_result
            if self.keeps_order and array.is_transposed_result:
                value = value.transpose(array.order)
                axes = tuple(map(array.order.index, range(array.ndim)))
            self._results.append(value)
            self.outputs.append(Output(len(self.outputs), value.dtype, array.is_scalar, axes))
            return self.outputs[-1]
        if leaf is None or isinstance(leaf, int | float | str | np.generic | np.dtype):
            return leaf
        hint = "return arrays and numbers, alone or in tuples, lists and dicts"
        raise HFusionError(f"a traced function cannot return a {type(leaf).__name__}", hint=hint)
