"""The sizes of traced arrays, and numpy's rule for broadcasting them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest
from typing import NamedTuple

from xdsl.ir import SSAValue

from hfusion_py.errors import HFusionError


class Unknown(NamedTuple):
    """An index that only a call gives."""

    number: int
    name: str | None
    value: SSAValue


@dataclass(frozen=True)
class Dynamic:
    """A number times some unknowns, which is enough to follow a size through reshapes."""

    factor: int
    unknowns: tuple[Unknown, ...]

    @property
    def is_named(self) -> bool:
        return all(unknown.name for unknown in self.unknowns)

    def __repr__(self) -> str:
        names = [unknown.name or "?" for unknown in self.unknowns]
        return "*".join([str(self.factor)] * (self.factor != 1) + names)


Size = int | Dynamic
Shape = tuple[Size, ...]


def _parts(size: Size) -> tuple[int, tuple[Unknown, ...]]:
    return (size.factor, size.unknowns) if isinstance(size, Dynamic) else (size, ())


def _size(factor: int, unknowns: Iterable[Unknown]) -> Size:
    ordered = tuple(sorted(unknowns, key=lambda unknown: unknown.number))
    return Dynamic(factor, ordered) if factor and ordered else factor


def product(sizes: Iterable[Size]) -> Size:
    factor, unknowns = 1, list[Unknown]()
    for number, others in map(_parts, sizes):
        factor *= number
        unknowns += others
    return _size(factor, unknowns)


def quotient(whole: Size, part: Size) -> Size | None:
    """None unless `part` divides `whole` in every call."""
    (top, above), (bottom, below) = _parts(whole), _parts(part)
    if bottom == 0 or top % bottom or Counter(below) - Counter(above):
        return None
    return _size(top // bottom, (Counter(above) - Counter(below)).elements())


def static(shape: Shape) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


def unify(first: Size, second: Size) -> Size | None:
    """The one size that both are, if they can be. Each call checks what tracing cannot."""
    if first == second:
        return first
    for one, other in ((second, first), (first, second)):
        if isinstance(one, Dynamic) and not one.is_named:
            return other
    return None


def broadcast_shapes(shapes: Iterable[Shape]) -> Shape:
    return reduce(_broadcast, shapes, ())


def _broadcast(first: Shape, second: Shape) -> Shape:
    sizes = []
    for a, b in zip_longest(reversed(first), reversed(second), fillvalue=1):
        size = b if a == 1 else a if b == 1 else unify(a, b)
        if size is None:
            dynamic = None in static((a, b))
            hint = "give sizes that are equal one name, or write ?" if dynamic else None
            raise HFusionError(f"the shapes {first} and {second} do not broadcast", hint=hint)
        sizes.append(size)
    return tuple(reversed(sizes))
