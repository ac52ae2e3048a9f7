"""The values in which recipes are written. Each operator on them builds legal `vec`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from hfusion_py.dialect import vec
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.elements import INT_OF_WIDTH, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode

if TYPE_CHECKING:
    from hfusion_py.lowering.ascend.legal_builder import LegalBuilder


@dataclass(frozen=True)
class Lanes:
    """A tile value; an i1 is a mask or a constant. A number beside one takes its type."""

    builder: LegalBuilder
    value: SSAValue

    @property
    def element(self) -> Element:
        return vec.tile_of(self.value).element

    @property
    def shape(self) -> vec.Shape:
        return vec.tile_of(self.value).shape

    @property
    def constant(self) -> Array | None:
        return constant_of(self.value)

    def like(self, other: Operand) -> Lanes:
        return other if isinstance(other, Lanes) else self.builder.constant(other, self.element)

    def apply(self, function: str, *others: Operand) -> Lanes:
        return self.builder.apply(function, self, *map(self.like, others))

    def call(self, function: str, *others: Operand) -> Lanes:
        """The chip's own call, with whatever limits it has."""
        return self.builder.call(function, self, *map(self.like, others))

    def to(
        self,
        element: Element,
        mode: RoundMode = RoundMode.RINT,
        *,
        saturate: bool = False,
        unsigned: bool = False,
    ) -> Lanes:
        """In another type; or as it is, if it has that type. `unsigned` is for the source."""
        if element == self.element:
            return self
        return self.builder.cast(self, element, CastRule(mode, saturate, unsigned))

    def whole(self, mode: RoundMode) -> Lanes:
        """An f32 rounded to a whole number. A zero may lose its sign."""
        return self.builder.chip_cast(self, self.element, CastRule(mode))

    def view(self, element: Element) -> Lanes:
        return self.builder.bitcast(self, element)

    @property
    def bits(self) -> Lanes:
        return self.view(INT_OF_WIDTH[self.element.bits])

    def eq(self, other: Operand) -> Lanes:
        return self.apply("veq", other)

    @property
    def is_number(self) -> Lanes:
        return self.eq(self)

    def at_most(self, other: Operand) -> Lanes:
        return self.apply("minf" if self.element.is_float else "min_signed", other)

    def at_least(self, other: Operand) -> Lanes:
        return self.apply("maxf" if self.element.is_float else "max_signed", other)

    def __abs__(self) -> Lanes:
        return self.apply("abs" if self.element.is_float else "absi")

    def __neg__(self) -> Lanes:
        return self * -1

    def __add__(self, other: Operand) -> Lanes:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Lanes:
        return self.apply("sub", other)

    def __mul__(self, other: Operand) -> Lanes:
        return self.apply("mul", other)

    def __truediv__(self, other: Operand) -> Lanes:
        return self.apply("div", other)

    def __lt__(self, other: Operand) -> Lanes:
        return self.apply("vlt", other)

    def __le__(self, other: Operand) -> Lanes:
        return self.apply("vle", other)

    def __gt__(self, other: Operand) -> Lanes:
        return self.apply("vgt", other)

    def __ge__(self, other: Operand) -> Lanes:
        return self.apply("vge", other)

    def __invert__(self) -> Lanes:
        return self.apply("vnot")

    def __and__(self, other: Operand) -> Lanes:
        return self.apply("vand", other)

    def __or__(self, other: Operand) -> Lanes:
        return self.apply("vor", other)

    def __xor__(self, other: Operand) -> Lanes:
        return self.apply("vxor", other)

    def __lshift__(self, count: int) -> Lanes:
        return self.apply("shli", count)

    def __rshift__(self, count: int) -> Lanes:
        """Fills with the sign."""
        return self.apply("shrsi", count)


Operand = Lanes | int | float


def where(condition: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    """One of the two values must be `Lanes`, to give the type."""
    typed = chosen if isinstance(chosen, Lanes) else otherwise
    assert isinstance(typed, Lanes)
    return condition.builder.apply("select", condition, typed.like(chosen), typed.like(otherwise))
