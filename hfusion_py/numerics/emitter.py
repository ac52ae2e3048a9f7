"""The four primitive steps in which every element-wise op states its meaning.

An op is written once, against `Emitter`. The reference interpreter and the folder pass one that
computes with numpy, `convert` one that builds tensor ops, and the lowering one that builds `vec`.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol, TypeVar

from hfusion_py.numerics.elements import Element

Value = TypeVar("Value")


class RoundMode(StrEnum):
    RINT = "rint"
    ROUND = "round"
    FLOOR = "floor"
    CEIL = "ceil"
    TRUNC = "trunc"
    ODD = "odd"


@dataclass(frozen=True)
class CastRule:
    """How a cast treats values that its result type lacks.

    A float cast to its own type is rounded to a whole number. To i1 means "is not zero", and from
    i1 gives 0 or 1. An integer result out of range is clamped under `saturate`, and otherwise
    keeps its low bits; either way NaN gives 0 and an infinity is clamped.
    """

    mode: RoundMode = RoundMode.RINT
    saturate: bool = False
    from_unsigned: bool = False
    to_unsigned: bool = False


class Emitter(Protocol[Value]):
    def element(self, value: Value) -> Element: ...

    def constant(self, number: int | float, element: Element) -> Value:
        """A scalar. An integer keeps its low bits; a float is rounded to nearest."""
        ...

    def apply(self, function: str, *operands: Value) -> Value:
        """A row of the function table, on operands of one type (but for `select`'s condition)."""
        ...

    def cast(self, value: Value, to: Element, rule: CastRule) -> Value: ...

    def bitcast(self, value: Value, to: Element) -> Value: ...
