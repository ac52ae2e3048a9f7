"""The language of recipes: Python's operators on values that a compiler is building.

A recipe spells one function out in simpler ones, as in `select(x < 0, -x, x)`. The formulas of
`numerics`, the Ascend recipes, native's and the front end's all use the operators defined here, so
each symbol has one meaning. Only what `apply` does differs: it computes with numpy, builds a tensor
or `vec` op, or prints an LLVM instruction.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from hfusion_py.numerics.elements import INT_OF_WIDTH, Element
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode

T = TypeVar("T", bound="Operators")


def _operator(function: str) -> Callable[[T, T | float], T]:
    return lambda x, y: x.apply(function, y)


def _reflected(function: str) -> Callable[[T, float], T]:
    return lambda x, y: x.like(y).apply(function, x)


class Operators:
    """Each operator is a row of the function table.

    A Python number takes the type of the value beside it. Integers are signed, so `>>` copies the
    sign bit, and `/` and `%` round toward zero; for anything else, name the row:
    `x.apply("shrui", n)`.
    """

    __slots__ = ()

    @property
    @abstractmethod
    def is_float(self) -> bool: ...

    @abstractmethod
    def like(self, other: Self | float) -> Self:
        """A number as a constant of this value's type. A value is returned as it is."""

    @abstractmethod
    def apply(self, function: str, *others: Self | float) -> Self:
        """A row of the function table, with this value as its first operand."""

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__, __mod__ = _operator("div"), _reflected("div"), _operator("mod")
    __and__, __or__, __xor__ = _operator("vand"), _operator("vor"), _operator("vxor")
    __lshift__, __rlshift__, __rshift__ = _operator("shli"), _reflected("shli"), _operator("shrsi")
    __lt__, __le__, equals = _operator("vlt"), _operator("vle"), _operator("veq")
    __gt__, __ge__, differs = _operator("vgt"), _operator("vge"), _operator("vne")

    def __neg__(self) -> Self:
        return self.apply("negf") if self.is_float else self.like(0).apply("sub", self)

    def __abs__(self) -> Self:
        return self.apply("abs" if self.is_float else "absi")

    def __invert__(self) -> Self:
        return self.apply("vnot")

    def at_most(self, limit: Self | float) -> Self:
        """A NaN stays a NaN, here and in `at_least`."""
        return self.apply("minf" if self.is_float else "min_signed", limit)

    def at_least(self, limit: Self | float) -> Self:
        return self.apply("maxf" if self.is_float else "max_signed", limit)

    def unless(self, condition: Self, instead: Self | float) -> Self:
        """This value, with a special case: `(x / y).unless(y.equals(0), 0)`."""
        return select(condition, instead, self)

    def multiply_add(self, factor: Self | float, addend: Self | float) -> Self:
        """A target may round this once or twice."""
        return self.like(factor).apply("mul", self).apply("add", addend)

    def polynomial(self, coefficients: Sequence[Self | float]) -> Self:
        """`c[0] + c[1] * x + c[2] * x**2 + ...`, by Horner's rule."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.multiply_add(self, coefficient)
        return total


def select(condition: T, chosen: T | float, otherwise: T | float) -> T:
    """At least one of the two alternatives must be a value, to give the type."""
    typed: Any = chosen if isinstance(chosen, Operators) else otherwise
    return condition.apply("select", typed.like(chosen), typed.like(otherwise))


@dataclass(frozen=True, eq=False)
class Term(Operators):
    """A value of any `Emitter`."""

    emit: Emitter[Any]
    value: Any

    @property
    def element(self) -> Element:
        return self.emit.element(self.value)

    @property
    def is_float(self) -> bool:
        return self.element.is_float

    def _of(self, value: Any) -> Self:
        return type(self)(self.emit, value)

    def like(self, other: Self | float) -> Self:
        if isinstance(other, Term):
            return other
        return self._of(self.emit.constant(other, self.element))

    def apply(self, function: str, *others: Self | float) -> Self:
        operands = [self.like(other).value for other in others]
        return self._of(self.emit.apply(function, self.value, *operands))

    def cast(self, element: Element, rule: CastRule) -> Self:
        return self._of(self.emit.cast(self.value, element, rule))

    def to(
        self,
        element: Element,
        mode: RoundMode = RoundMode.RINT,
        *,
        saturate: bool = False,
        unsigned: bool = False,
    ) -> Self:
        """A cast, unless the value has that type already. `unsigned` describes the source."""
        if element == self.element:
            return self
        return self.cast(element, CastRule(mode, saturate, unsigned))

    def bits_as(self, element: Element) -> Self:
        return self._of(self.emit.bitcast(self.value, element))

    def as_ints(self) -> Self:
        return self.bits_as(INT_OF_WIDTH[self.element.bits])
