"""Python numbers that change from call to call: arguments, dynamic sizes, and sums on them.

Arithmetic on them is recorded on a tape, which each call replays in Python, so it means exactly
what it does without tracing. A number that meets an array is fed to the program as a scalar.
Where the function needs the value itself, as in an `if`, the tape checks that later calls agree.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.dialect import arith
from hfusion_py.dialect.types import INDEX, mlir_type, tensor_type
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder import Builder, stray_value
from hfusion_py.frontend.probes import snapshot
from hfusion_py.frontend.sizes import Dynamic, Size, product, quotient
from hfusion_py.frontend.specs import DType, as_dtype, element_for
from hfusion_py.frontend.trees import leaves, map_leaves
from hfusion_py.frontend.values import Value
from hfusion_py.numerics.elements import I64, Array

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


def _expect(value: Any, written: str) -> None:
    if repr(value) != written:  # As text, NaN is itself and -0.0 is not 0.0.
        raise ValueError


class Tape:
    """With `standalone`, the module will run with no tape, so arithmetic becomes ops instead."""

    def __init__(self, builder: Builder, lift: Callable[[Value], Any], standalone: bool) -> None:
        self.builder, self.lift, self.standalone = builder, lift, standalone
        self.replay = Replay([], [])
        self.feeds: list[Any] = []
        """What the program takes after its arrays: the numbers of slots, and constant arrays."""
        self.fixed: set[int] = set()
        """The arguments whose values decided something."""
        self.uses: dict[int, set[DType | None]] = {}
        """The dtypes that each slot was converted to; None for arithmetic."""
        self._steps: dict[int, Step] = {}
        self._values: dict[int, Value] = {}
        self._fed: dict[tuple[int, DType], Value] = {}
        self._sizes: dict[Dynamic, Number] = {}

    def argument(self, number: float, value: Value | None = None) -> Number:
        slot = self._store(number)
        if value is not None:
            self._values[slot] = value
        return Number(self, slot, frozenset([slot]))

    def size(self, size: Size) -> Any:
        """A size as the traced function sees it."""
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            slot = self._store(_SOME_SIZE)
            count = self.builder.add(arith.IndexCastOp(self.builder.index(size), mlir_type(I64)))
            self._values[slot] = Value(self.builder, count, I64.dtype, ())
            self._sizes[size] = Number(self, slot, frozenset([_SIZE]), size)
        return self._sizes[size]

    def _store(self, value: Any) -> int:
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
            hint = "trace with a static size, or keep to arithmetic and np.where on it"
            raise HFusionError("this needs the value of a dynamic size", hint=hint)
        self.fixed |= number.sources
        self.record(_expect, number, repr(number.example))
        return number.example

    def value(self, number: Number, dtype: DType) -> Value:
        """The number as a scalar of the program."""
        key = number.slot, dtype
        if key not in self._fed:
            if self.standalone:
                if _SIZE not in number.sources:
                    np.array(number.example, dtype)  # Refuses an integer that does not fit.
                self.uses.setdefault(number.slot, set()).add(dtype)
                self._fed[key] = _fitted(self._computed(number.slot), dtype).astype(dtype)
            else:
                self.feeds.append(self.record(np.array, number, dtype).slot)
                argument = self.builder.argument(mlir_type(element_for(dtype)))
                self._fed[key] = Value(self.builder, argument, dtype, ())
        return self._fed[key]

    def constant(self, array: Array) -> Value:
        """A large one is fed to the program, which then holds no copy and outlives a change."""
        if self.standalone or array.size <= _LARGEST_INLINED:
            return Value.constant(self.builder, array)
        dtype = as_dtype(array.dtype)
        copy = snapshot(np.asarray(array, dtype))
        if (key := (id(copy), dtype)) not in self._fed:
            self.feeds.append(copy)
            argument = self.builder.argument(tensor_type(copy.shape, element_for(dtype)))
            self._fed[key] = Value(self.builder, argument, dtype, copy.shape)
        return self._fed[key]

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
                if value is not None and type(example) in (int, float, bool):
                    # A Python number takes the type of the result, unless that is a comparison's.
                    value = value if dtype.kind == "b" else value.astype(dtype)
                operands.append(example if value is None else self.lift(value))
            self._values[step.slot] = step.function(*operands).value.astype(dtype)
        return self._values[wanted]

    def as_size(self, number: Number) -> Size:
        if _SIZE not in number.sources:
            return operator.index(number)
        if number.dynamic is None:
            number.dynamic = self._index(number.slot)
        return number.dynamic

    def _index(self, slot: int) -> Dynamic:
        """A size that the function worked out from others, such as `n // 2`."""
        operator.index(self.replay.slots[slot])
        count = self._computed(slot).astype(I64.dtype).scalar
        return self.builder.unknown(self.builder.add(arith.IndexCastOp(count, INDEX)))


def _fitted(number: Value, dtype: DType) -> Value:
    """Refuses a call in which a whole number does not fit `dtype`, as numpy does."""
    if number.element != I64 or dtype.kind not in "iu" or dtype == number.dtype:
        return number
    builder, limits = number.builder, np.iinfo(dtype)
    margin = size = builder.unknown(builder.add(arith.IndexCastOp(number.scalar, INDEX)))
    if limits.bits < 64:
        above = builder.compute(arith.SubiOp, size, limits.min)
        margin = builder.compute(
            arith.MinSIOp, above, builder.compute(arith.SubiOp, limits.max, size)
        )
    checked = builder.add(arith.AddiOp(builder.index(size), builder.checked_zero(margin)))
    return number.with_shape(builder.add(arith.IndexCastOp(checked, mlir_type(I64))), ())


def _arithmetic(function: Any, reflected: bool = False) -> Any:
    def method(self: Number, *others: Any) -> Any:
        if not all(issubclass(type(one), Number | int | float | np.generic) for one in others):
            return NotImplemented
        operands = (*others, self) if reflected else (self, *others)
        if _SIZE in self.sources and (size := _on_sizes(function, operands)) is not None:
            return self.tape.size(size)
        return self.tape.record(function, *operands)

    return method


def _on_sizes(function: Callable[..., Any], operands: Sequence[Any]) -> Size | None:
    """The result, where it follows from the sizes' names alone."""
    sizes: list[Any] = [n.dynamic if type(n) is Number else n for n in operands]
    if not all(isinstance(size, Dynamic) or (type(size) is int and size > 0) for size in sizes):
        return None
    if function in (operator.eq, operator.ne) and sizes[0] == sizes[1]:
        return function is operator.eq
    if function is operator.floordiv:
        return quotient(*sizes)
    return product(sizes) if function is operator.mul else None


def _both_ways(function: Callable[..., Any]) -> tuple[Any, Any]:
    return _arithmetic(function), _arithmetic(function, reflected=True)


def _on_value(function: Any) -> Any:
    return lambda self, *args: function(self.tape.fix(self), *fixed(args))


class Number:
    """Stands for an int, a float, or the numpy scalar that a ufunc made of one."""

    __slots__ = ("dynamic", "slot", "sources", "tape")

    def __init__(
        self, tape: Tape, slot: int, sources: frozenset[int], dynamic: Dynamic | None = None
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

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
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
