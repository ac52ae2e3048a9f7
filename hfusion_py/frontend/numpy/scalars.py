"""Python numbers that change from call to call: arguments, dynamic sizes, and sums on them.

Arithmetic on them is recorded on a tape, which each call replays in Python, so it means exactly
what it does without tracing. A number that meets an array is fed to the program as a scalar.
Where the function needs the value itself, as in an `if`, the tape checks that later calls agree.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.analysis.sizes import Polynomial, Size
from hfusion_py.dialect.limits import MAX_OPS
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.function import FunctionBuilder, stray_value
from hfusion_py.frontend.builder.types import SUPPORTED, DType
from hfusion_py.frontend.builder.values import Value, argument, constant, size_value
from hfusion_py.frontend.captures.guards import in_memory_order, snapshot
from hfusion_py.frontend.numpy.recipes import astype
from hfusion_py.frontend.specs import as_dtype
from hfusion_py.frontend.trees import leaves, map_leaves
from hfusion_py.numerics.elements import Array

_SIZE = -1
"""Among the sources of a number, stands for any dynamic size."""
_LARGEST_INLINED = 1024
_SOME_SIZE = 101
"""Arithmetic on a dynamic size is tried on this, to learn the type of its result."""


class Step(NamedTuple):
    slot: int
    function: Callable[..., Any]
    operands: tuple[int, ...]
    kind: type


class Replay(NamedTuple):
    """What a compiled program keeps of a tape."""

    slots: list[Any]
    steps: list[Step]

    def run(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Every slot's value; or None, if the function would take another course on these."""
        slots = [*arguments, *self.slots[len(arguments) :]]
        try:
            for slot, function, operands, kind in self.steps:
                slots[slot] = function(*[slots[operand] for operand in operands])
                if type(slots[slot]) is not kind:
                    return None
        except (ArithmeticError, ValueError):
            return None
        return slots


def expect(value: Any, written: str) -> None:
    if repr(value) != written:  # As text, NaN is itself and -0.0 is not 0.0.
        raise ValueError


class Tape:
    """With `standalone`, the module will run with no tape, so arithmetic becomes ops instead."""

    def __init__(
        self, builder: FunctionBuilder, lift: Callable[[Value], Any], standalone: bool
    ) -> None:
        self.builder, self.lift, self.standalone = builder, lift, standalone
        self.replay = Replay([], [])
        self.feeds: list[Any] = []
        """What the program takes after its arrays: the numbers of slots, and constant arrays."""
        self.is_live: Callable[[Array], bool] = lambda array: False
        """Whether calls may read a captured array where it lies, in place of a copy of it."""
        self.fixed: set[int] = set()
        """The arguments whose values decided something."""
        self.uses: dict[int, set[DType | None]] = {}
        """The dtypes that each slot was converted to; None for arithmetic."""
        self.derived: list[tuple[int, DType]] | None = None
        """If a list, the caller does the arithmetic on arguments, and passes these slots."""
        self._arguments: set[int] = set()
        self._steps: dict[int, Step] = {}
        self._values: dict[int, Value] = {}
        self._fed: dict[tuple[Hashable, DType], Value] = {}
        self._sizes: dict[Size, Number] = {}

    def argument(self, number: float, value: Value | None = None) -> Number:
        self._arguments.add(slot := self._store(number))
        if value is not None:
            self._values[slot] = value
        return Number(self, slot, frozenset([slot]))

    def size(self, size: Size) -> Any:
        """A size as the traced function sees it."""
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            slot = self._store(_SOME_SIZE)
            self._values[slot] = size_value(self.builder, size)
            self._sizes[size] = Number(self, slot, frozenset([_SIZE]), size)
        return self._sizes[size]

    def _store(self, value: Any) -> int:
        if len(self.replay.slots) >= MAX_OPS:
            hint = "work the number out before the call, and pass it in"
            raise HFusionError("this does more arithmetic than one trace may hold", hint=hint)
        self.replay.slots.append(value)
        return len(self.replay.slots) - 1

    def record(self, function: Callable[..., Any], *operands: Any) -> Number:
        numbers = [operand for operand in operands if type(operand) is Number]
        if not self.builder.is_open or any(number.tape is not self for number in numbers):
            raise stray_value()
        slots = tuple(n.slot if type(n) is Number else self._store(n) for n in operands)
        result = function(*(self.replay.slots[slot] for slot in slots))
        step = Step(self._store(result), function, slots, type(result))
        self.replay.steps.append(step)
        self._steps[step.slot] = step
        return Number(self, step.slot, frozenset().union(*(n.sources for n in numbers)))

    def fix(self, number: Number) -> Any:
        """The number's value, which the trace then holds for."""
        if _SIZE in number.sources:
            hint = (
                "trace with a static size, or keep to arithmetic and np.where on it; make arrays "
                "with np.zeros_like(x, shape=...) and np.arange(n, like=x)"
            )
            raise HFusionError("this needs the value of a dynamic size", hint=hint)
        self.fixed |= number.sources
        self.record(expect, number, repr(number.example))
        return number.example

    def value(self, number: Number, dtype: DType) -> Value:
        """The number as a scalar of the program."""
        key = number.slot, dtype
        if key in self._fed:
            return self._fed[key]
        if not self.standalone:
            return self._feed(key, self.record(np.array, number, dtype).slot, None)
        if _SIZE not in number.sources:
            np.array(number.example, dtype)  # Refuses an integer that does not fit.
            if self.derived is not None:
                return self._derive(number.slot, dtype)
        self.uses.setdefault(number.slot, set()).add(dtype)
        value = self._computed(number.slot)
        if value.dtype == np.int64 != dtype and dtype.kind in "iu":
            size, limits = number.dynamic or value.as_size(), np.iinfo(dtype)
            for low, high in ((limits.min, size), (size, min(limits.max, 2**63 - 1))):
                self.builder.require(low, high, f"a Python integer is out of bounds for {dtype}")
        return self._fed.setdefault(key, astype(value, dtype))

    def constant(self, given: Any, dtype: DType | None = None) -> Value:
        """A plain array or number. A large array becomes an argument, and stays out of the IR."""
        dtype = as_dtype(given.dtype) if dtype is None else dtype
        if isinstance(given, np.ndarray) and given.dtype in SUPPORTED and self.is_live(given):
            return astype(self._reference(np.asarray(given)), dtype)
        with np.errstate(all="ignore"):
            array = np.asarray(given, dtype)
        if not array.ndim:  # An unrolled loop asks for the same number in every iteration.
            if (bits := (array.tobytes(), array.dtype)) not in self._fed:
                self._fed[bits] = constant(self.builder, array)
            return self._fed[bits]
        if self.standalone or array.size <= _LARGEST_INLINED:
            return constant(self.builder, array)
        key = id(copy := snapshot(array)), array.dtype
        return self._fed.get(key) or self._feed(key, copy, array.shape)

    def _reference(self, array: Array) -> Value:
        """Feeds the array's own memory, and leaves a transpose or broadcast to the program."""
        dense, order = in_memory_order(array)
        key = (dense.ctypes.data, dense.shape, dense.strides), dense.dtype
        value = self._fed.get(key) or self._feed(key, dense, dense.shape)
        return value.untranspose(order).broadcast_to(array.shape)

    def _feed(self, key: tuple[Hashable, DType], feed: Any, shape: Any) -> Value:
        self.feeds.append(feed)
        return self._fed.setdefault(key, argument(self.builder, key[1], shape))

    def _derive(self, slot: int, dtype: DType) -> Value:
        if self.derived is not None and (slot, dtype) not in self._fed:
            self.derived.append((slot, dtype))
            signed = {"i": True, "u": False}.get(dtype.kind)
            self._fed[slot, dtype] = argument(self.builder, dtype, None, None, signed)
        return self._fed[slot, dtype]

    def _computed(self, wanted: int) -> Value:
        needed, pending = set(), [wanted]
        while pending:
            slot = pending.pop()
            if slot in self._steps and slot not in self._values and slot not in needed:
                needed.add(slot)
                pending += self._steps[slot].operands
        for step in (self._steps[slot] for slot in sorted(needed)):
            dtype = as_dtype(step.kind)
            operands = []
            for slot in step.operands:
                self.uses.setdefault(slot, set()).add(None)
                value, example = self._values.get(slot), self.replay.slots[slot]
                if self.derived is not None and slot in self._arguments:
                    value = self._derive(slot, as_dtype(type(example)))
                if value is not None and type(example) in (int, float, bool):
                    # A Python number takes the type of the result, unless that is a comparison's.
                    value = value if dtype.kind == "b" else astype(value, dtype)
                operands.append(example if value is None else self.lift(value))
            self._values[step.slot] = astype(step.function(*operands).value, dtype)
        return self._values[wanted]

    def as_size(self, number: Number) -> Size:
        if _SIZE not in number.sources:
            return operator.index(number)
        operator.index(number.example)
        return number.dynamic or self._computed(number.slot).as_size()

    def on_sizes(self, function: Callable[..., Any], operands: Sequence[Any]) -> Size | None:
        """The result, where it is a size too or follows from the sizes' names."""
        sizes: list[Any] = [n.dynamic if type(n) is Number else n for n in operands]
        if not all(type(size) in (int, Polynomial) for size in sizes):
            return None
        if function in (operator.eq, operator.ne) and sizes[0] == sizes[1]:
            return function is operator.eq
        if function is operator.floordiv and sizes[1] != 0:
            return self.builder.floor_divide(*sizes)
        return function(*sizes) if function in (operator.add, operator.sub, operator.mul) else None


def _arithmetic(function: Any, reflected: bool = False) -> Any:
    def method(self: Number, *others: Any) -> Any:
        if not all(issubclass(type(one), Number | int | float | np.generic) for one in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        if _SIZE in self.sources and (size := self.tape.on_sizes(function, operands)) is not None:
            return self.tape.size(size)
        return self.tape.record(function, *operands)

    return method


def _both_ways(*functions: Any) -> list[Any]:
    return [_arithmetic(one, reflected) for one in functions for reflected in (False, True)]


def _on_value(function: Any) -> Any:
    return lambda self, *args: function(self.tape.fix(self), *fixed(args))


class Number:
    """Stands for an int, a float, or the numpy scalar that a ufunc made of one."""

    __slots__ = ("dynamic", "slot", "sources", "tape")

    def __init__(
        self, tape: Tape, slot: int, sources: frozenset[int], dynamic: Size | None = None
    ) -> None:
        self.tape, self.slot, self.sources, self.dynamic = tape, slot, sources, dynamic

    @property
    def example(self) -> Any:
        """Its value in the call being traced. Only its type may decide anything."""
        return self.tape.replay.slots[self.slot]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(p, float)` takes the branch that it takes without tracing."""
        return type(self.example)

    __add__, __radd__, __sub__, __rsub__ = _both_ways(operator.add, operator.sub)
    __mul__, __rmul__, __truediv__, __rtruediv__ = _both_ways(operator.mul, operator.truediv)
    __floordiv__, __rfloordiv__, __mod__, __rmod__ = _both_ways(operator.floordiv, operator.mod)
    __lshift__, __rlshift__, __rshift__, __rrshift__ = _both_ways(operator.lshift, operator.rshift)
    __and__, __rand__, __or__, __ror__ = _both_ways(operator.and_, operator.or_)
    __xor__, __rxor__, __pow__, __rpow__ = _both_ways(operator.xor, operator.pow)
    __lt__, __gt__, __le__, __ge__ = _both_ways(operator.lt, operator.le)
    __eq__, __ne__ = map(_arithmetic, (operator.eq, operator.ne))
    __neg__, __pos__ = map(_arithmetic, (operator.neg, operator.pos))
    __abs__, __invert__ = map(_arithmetic, (operator.abs, operator.invert))
    __int__, __float__, __index__ = map(_on_value, (int, float, operator.index))
    __hash__, __round__, __format__ = map(_on_value, (hash, round, format))
    __floor__, __ceil__, __trunc__ = map(_on_value, (math.floor, math.ceil, math.trunc))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __bool__(self) -> bool:
        return bool(self.tape.fix(self.tape.record(bool, self)))

    def __repr__(self) -> str:
        return repr(self.dynamic or "?") if _SIZE in self.sources else repr(self.tape.fix(self))

    def __str__(self) -> str:
        return repr(self) if _SIZE in self.sources else str(self.tape.fix(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.example, name)
        return found if name in ("dtype", "shape", "ndim") else getattr(self.tape.fix(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.tape.fix(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(_is_foreign, leaves((inputs, options)))):
            return NotImplemented
        if method != "__call__" or options or ufunc.nout > 1:
            return getattr(ufunc, method)(*fixed(inputs), **fixed(options))
        if all(type(operand) is Number or np.ndim(operand) == 0 for operand in inputs):
            return self.tape.record(ufunc, *inputs)
        lift, constant = self.tape.lift, self.tape.constant
        return ufunc(*(n if type(n) is Number else lift(constant(np.asarray(n))) for n in inputs))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if not all(kind is Number or issubclass(kind, np.ndarray) for kind in types):
            return NotImplemented
        return function(*fixed(args), **fixed(options))


def _is_foreign(operand: object) -> bool:
    return hasattr(operand, "__array_ufunc__") and not issubclass(
        type(operand), Number | np.ndarray
    )


def fixed(tree: Any) -> Any:
    """`tree`, with plain values in place of the numbers."""
    return map_leaves(lambda leaf: leaf.tape.fix(leaf) if type(leaf) is Number else leaf, tree)


def as_size(given: Any) -> Size:
    return given.tape.as_size(given) if type(given) is Number else operator.index(given)
