"""Python's operators on the values of an emitter, so that a formula reads as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.emitter import CastRule, Emitter


def _operator(function: str, reflected: bool = False) -> Callable[[Term, Term | float], Term]:
    def method(self: Term, other: Term | float) -> Term:
        return self.like(other).apply(function, self) if reflected else self.apply(function, other)

    return method


@dataclass(frozen=True, eq=False)
class Term:
    """A number among the operands takes the term's type. `>>` fills with zeros."""

    emit: Emitter[Any]
    value: Any

    @property
    def element(self) -> Element:
        return self.emit.element(self.value)

    def like(self, other: Term | float) -> Term:
        if isinstance(other, Term):
            return other
        return Term(self.emit, self.emit.constant(other, self.element))

    def apply(self, function: str, *others: Term | float) -> Term:
        operands = [self.like(other).value for other in others]
        return Term(self.emit, self.emit.apply(function, self.value, *operands))

    def where(self, condition: Term, otherwise: Term | float) -> Term:
        """This term where the condition holds."""
        return condition.apply("select", self, self.like(otherwise))

    def unless(self, condition: Term, instead: Term | float) -> Term:
        return self.like(instead).where(condition, self)

    def to(self, element: Element, *, unsigned: bool = False) -> Term:
        if element == self.element:
            return self
        rule = CastRule(from_unsigned=unsigned and element.bits > self.element.bits)
        return Term(self.emit, self.emit.cast(self.value, element, rule))

    def bits_as(self, element: Element) -> Term:
        return Term(self.emit, self.emit.bitcast(self.value, element))

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """The highest power comes first."""
        total = self.like(coefficients[0])
        for coefficient in coefficients[1:]:
            total = total * self + coefficient
        return total

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __neg__(self) -> Term:
        return self.apply("negf")

    def __invert__(self) -> Term:
        return self.apply("vnot")

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("vand"), _operator("vor"), _operator("vxor")
    __lshift__, __rshift__ = _operator("shli"), _operator("shrui")
    __lt__, __le__ = _operator("vlt"), _operator("vle")
    __gt__, __ge__ = _operator("vgt"), _operator("vge")
    equals, differs = _operator("veq"), _operator("vne")
