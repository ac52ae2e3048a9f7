"""`jit`: traces a numpy function on its first call with each signature, and compiles it."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Hashable
from functools import cached_property, reduce, update_wrapper
from hashlib import sha256
from types import FunctionType, MethodType
from typing import Any, NamedTuple, overload
from weakref import WeakValueDictionary

from xdsl.dialects.builtin import ModuleOp

from hfusion_py import api
from hfusion_py.backends.registry import check_backend
from hfusion_py.dialect.asm import collector_paused, print_module
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.captures.walk import OWN_PACKAGES
from hfusion_py.frontend.numpy.refusals import TO_TORCH, is_torchs
from hfusion_py.frontend.numpy.scalars import Number
from hfusion_py.frontend.numpy.tracer import MAX_ARRAYS, Tracer, deliver
from hfusion_py.frontend.numpy.tracing import (
    ACTIVE,
    Output,
    Slot,
    Tracing,
    Written,
    as_array,
    trace_module,
)
from hfusion_py.frontend.reachability import only_held_by
from hfusion_py.frontend.signatures import describe, identities
from hfusion_py.frontend.trees import check_size, leaves, map_leaves
from hfusion_py.frontend.user_code import current_package, definition_of, parameters_of
from hfusion_py.passes.modules import find_entry
from hfusion_py.runtime.program import Program, overlap

MAX_SIGNATURES = 256
"""How many signatures one function keeps traces for. Past this, the oldest is forgotten."""
_MAX_VARIANTS = 32
_MAX_PROGRAMS = 128

# The caches take no lock, which a fork could leave held: at worst two threads compile one program.
_programs: dict[Hashable, Program] = {}
_signatures: dict[Hashable, None] = {}


def _remember(cache: dict[Any, Any], key: Hashable, value: Any, limit: int) -> None:
    cache[key] = value
    for oldest in list(cache)[:-limit]:
        cache.pop(oldest, None)


class Options(NamedTuple):
    """What `jit` passes on to `compile`."""

    backend: str
    threads: int | None
    target: str | None
    fast_math: bool


def _compile(module: ModuleOp, options: Options) -> Program:
    """Compiles through a cache that all functions share, keyed by the module's text.

    A function that is unpickled anew for every task of a pool then compiles only twice. Printing
    takes time, so a module is looked up only if an earlier one had the same name and types.
    """
    function = find_entry(module, None)
    signature = function.sym_name, function.function_type, options
    if signature not in _signatures:
        _remember(_signatures, signature, None, MAX_SIGNATURES)
        return api.compile_own(module, **options._asdict())
    key = sha256(print_module(module, debuginfo=True).encode(errors="replace")).digest()
    program = _programs.get((key, options))
    if program is None:
        program = api.compile_own(module, **options._asdict())
        _remember(_programs, (key, options), program, _MAX_PROGRAMS)
    return program


_holding_objects: WeakValueDictionary[int, Jitted] = WeakValueDictionary()
"""The functions that have been traced for an argument which is matched by identity."""


def _forget_dropped_arguments() -> None:
    """A trace for an object such as `self` holds on to it, and is useless once nobody else does."""
    entries = [
        (function, key, variants, objects)
        for function in filter(None, [ref() for ref in _holding_objects.valuerefs()])
        for key, variants in function._variants.copy().items()
        if (objects := set(identities(key)))
    ]
    roots: list[object] = [key for _, key, _, _ in entries]
    roots += [variant.guards for _, _, variants, _ in entries for variant in variants]
    dropped = only_held_by(roots)
    for function, key, _, objects in entries:
        if objects & dropped:
            function._variants.pop(key, None)


def _on_collection(phase: str, info: dict[str, int]) -> None:
    if info["generation"] == 2:  # Both before a full collection, and after it.
        _forget_dropped_arguments()


class _Variant:
    """One trace of a function: its program, and the conditions under which a call may use it."""

    def __init__(self, traced: Tracing, program: Program) -> None:
        self.program = program
        self.guards = [(guard.read, guard.seen) for guard in traced.captures.guards]
        """Plain pairs, which Python unpacks twice as fast as a named tuple."""
        tape = traced.trace.tape
        self.replay, self._feeds = tape.replay, tape.feeds[:]
        tape.feeds.clear()  # The tape is cyclic garbage, and would hold on to the arrays.
        self._returned, self._outputs = traced.returned, traced.outputs
        self._names, self._written = traced.names, sorted(traced.trace.written)
        self._read_late, self._dense = traced.trace.read_late, traced.trace.taken_as_dense
        self.captured = traced.captures.read_late if self._written else []
        """The captured arrays that a written argument must not overlap."""
        traced.captures.guards, traced.captures.read_late = [], []  # As for the feeds.
        self.needs_out = not traced.keeps_order if traced.has_transposed_result else None
        """Whether a call must give `out=`, or must not. It matters to a transposed result alone."""
        as_program = self._outputs[0] if len(self._outputs) == 1 else tuple(self._outputs)
        self.is_plain = (
            bool(self._outputs)
            and type(self._returned) is type(as_program)
            and self._returned == as_program
            and not (self._feeds or self._written)
            and not any(x.is_scalar or x.axes or x.dtype.kind == "u" for x in self._outputs)
        )
        """Whether a call can hand its arrays to the program, and return the results as they are."""

    def run(self, arrays: list[Any], slots: list[Any], out: Any) -> Any:
        for number in self._written:
            self._check_written(number, arrays)
        arrays += [slots[feed] if type(feed) is int else feed for feed in self._feeds]
        given = None if out is None else self._outs(out)
        results = self.program(*arrays, out=given)
        results = results if type(results) is tuple else (results,)

        def fill(leaf: Any) -> Any:
            if type(leaf) is Written:
                return arrays[leaf.number]
            if type(leaf) is not Output:
                return slots[leaf.number] if type(leaf) is Slot else leaf
            array = results[leaf.number]
            if given:
                return array
            array = array if array.dtype is leaf.dtype else array.view(leaf.dtype)
            array = array.transpose(leaf.axes) if leaf.axes else array
            return array[()] if leaf.is_scalar else array

        return map_leaves(fill, self._returned)

    def aliased_capture(self, arrays: list[Any]) -> str | None:
        """The fault, if a write to an argument would change a captured array that is read."""
        for number in self._written:
            for one in self.captured:
                if overlap(arrays[number], one.data):
                    return f"'{self._names[number]}' is written, and overlaps '{one.path}'"
        return None

    def _check_written(self, number: int, arrays: list[Any]) -> None:
        """Refuses a layout or an overlap with which numpy would write other elements than we do."""
        array, name = arrays[number], self._names[number]
        if number in self._dense and not array.flags.c_contiguous:
            message = f"'{name}' is written and reshaped, and numpy may copy it for that"
            raise HFusionError(message, hint="pass a contiguous array")
        for other in self._read_late - {number}:
            if overlap(array, arrays[other]):
                message = f"'{name}' is written, and overlaps '{self._names[other]}'"
                raise HFusionError(message, hint="pass a copy of one of them")

    def _outs(self, out: Any) -> list[Any]:
        check_size(out)
        given = leaves(out)
        if len(given) != len(self._outputs):
            raise HFusionError(
                f"there are {len(self._outputs)} result(s), but out= has {len(given)}"
            )
        for output, array in zip(self._outputs, map(as_array, given), strict=True):
            if array is not None and array.dtype.newbyteorder("=") != output.dtype:
                found = f"out[{output.number}] has dtype {array.dtype}"
                raise HFusionError(f"{found}, but the result is {output.dtype}")
        return given


class Jitted:
    """A numpy function that runs compiled. It may be called from several threads, and pickled."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        backend: str = "auto",
        threads: int | None = None,
        target: str | None = None,
        fast_math: bool = False,
        max_arrays: int = MAX_ARRAYS,
    ) -> None:
        if not callable(function):
            hint = "options go by name, as in @jit(backend='native')"
            raise HFusionError(f"jit takes a function, not a {type(function).__name__}", hint=hint)
        if is_torchs(function):
            hint = TO_TORCH
            raise HFusionError("jit traces numpy code, and this is torch's", hint=hint)
        if not isinstance(max_arrays, int) or max_arrays < 1:
            raise HFusionError(f"max_arrays is a whole number from 1 up, not {max_arrays!r}")
        check_backend(backend)
        OWN_PACKAGES.add(current_package())
        update_wrapper(self, function, updated=())
        self._options = Options(backend, threads, target, fast_math)
        self._max_arrays = max_arrays
        self._has_own_out = "out" in parameters_of(function)
        self._variants: dict[Hashable, list[_Variant]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """`out=` takes arrays for the results, unless the function has such a parameter itself."""
        out = None if not kwargs or self._has_own_out else kwargs.pop("out", None)
        if ACTIVE.get() is not None and any(
            type(leaf) in (Tracer, Number) for leaf in leaves((args, kwargs))
        ):
            return deliver(self.__wrapped__(*args, **kwargs), out)
        arrays: list[Any] = []
        numbers: list[Any] = []
        parts: list[Any] = []
        describe(args, parts, arrays, numbers)
        if kwargs:
            parts.append(None)
            describe([kwargs], parts, arrays, numbers)
        key = tuple(parts)
        slots: list[Any] | None = numbers
        for variant in self._variants.get(key, ()):
            for read, seen in variant.guards:
                if read() is not seen:
                    break
            else:
                if variant.needs_out is (out is None):
                    continue
                if variant.captured and variant.aliased_capture(arrays):
                    continue  # A new trace finds out whether it is read only before the write.
                if not numbers or (slots := variant.replay.run(numbers)) is not None:
                    break
        else:
            with collector_paused():  # The first run builds the machine code.
                variant = self._add_variant(key, args, kwargs, arrays, out is None)
                return variant.run(arrays, variant.replay.slots, out)
        if variant.is_plain and out is None:
            return variant.program.run(arrays)
        return variant.run(arrays, slots or [], out)

    def _add_variant(
        self, key: Hashable, args: Any, kwargs: dict[str, Any], arrays: list[Any], allocates: bool
    ) -> _Variant:
        function = self.__wrapped__
        if any(identities(key)):
            _holding_objects[id(self)] = self
            if _on_collection not in gc.callbacks:
                gc.callbacks.append(_on_collection)
            _forget_dropped_arguments()
        traced = Tracing(function, args, kwargs, self._max_arrays, keeps_order=allocates)
        variant = _Variant(traced, _compile(traced.module, self._options))
        if fault := variant.aliased_capture(arrays):
            hint = "read it through the argument, or pass a copy"
            message = f"{fault}, which the function reads from outside"
            raise HFusionError(message, definition_of(function), hint)
        others = [
            other
            for other in self._variants.get(key, ())
            if all(read() is seen for read, seen in other.guards)
        ]
        _remember(self._variants, key, [variant, *others][:_MAX_VARIANTS], MAX_SIGNATURES)
        return variant

    def trace(self, /, *args: Any, **kwargs: Any) -> ModuleOp:
        """The function as a module, for arguments that are arrays, numbers or `Spec`s."""
        return trace_module(self.__wrapped__, args, kwargs, self._max_arrays)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<jit of {self.__wrapped__!r}>"

    def __reduce__(self) -> Any:
        function = self.__wrapped__
        if isinstance(function, FunctionType) and _resolve(function) is self:
            if function.__module__ != "__main__":
                return function.__qualname__
            function = self._alias
        return Jitted, (function, *self._options, self._max_arrays)

    @cached_property
    def _alias(self) -> FunctionType:
        """A copy of the plain function, named `f._alias`, since `f` now names the decorator.

        pickle looks a function up by its name. cloudpickle sends the code of a script's functions.
        """
        old: Any = self.__wrapped__
        new = FunctionType(
            old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__
        )
        new.__kwdefaults__, new.__qualname__ = old.__kwdefaults__, f"{old.__qualname__}._alias"
        return new


def _resolve(function: FunctionType) -> object:
    module: object = sys.modules.get(function.__module__)
    path = function.__qualname__.split(".")
    return reduce(lambda owner, name: getattr(owner, name, None), path, module)


@overload
def jit(
    function: Callable[..., Any],
    *,
    backend: str = ...,
    threads: int | None = ...,
    target: str | None = ...,
    fast_math: bool = ...,
    max_arrays: int = ...,
) -> Jitted: ...
@overload
def jit(
    *,
    backend: str = ...,
    threads: int | None = ...,
    target: str | None = ...,
    fast_math: bool = ...,
    max_arrays: int = ...,
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    *,
    backend: str = "auto",
    threads: int | None = None,
    target: str | None = None,
    fast_math: bool = False,
    max_arrays: int = MAX_ARRAYS,
) -> Any:
    """Decorates a numpy function, so that it is traced and compiled for each dtype and shape."""

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, backend, threads, target, fast_math, max_arrays)

    return decorate if function is None else decorate(function)
