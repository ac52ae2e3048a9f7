"""Symbolic sizes: integers, or polynomials in values that the host knows only at the call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xdsl.ir import SSAValue

TYPICAL_SIZE = 1024


@dataclass(eq=False)
class Atom:
    """Dimension `dim` of `value`, or with no `dim` the integer `value` itself."""

    value: SSAValue
    dim: int | None
    number: int
    nonnegative: bool
    data_dependent: bool = False
    """Known only after some tensor has been computed."""
    name: str | None = None

    def __hash__(self) -> int:
        return self.number


Monomial = tuple[Atom, ...]


@dataclass(frozen=True, repr=False)
class Polynomial:
    """A polynomial in atoms. It is never constant: arithmetic returns a plain `int` then."""

    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(atom: Atom) -> Polynomial:
        return Polynomial((((atom,), 1),))

    def __add__(self, other: Size) -> Size:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        return _collect(
            (tuple(sorted(left + right, key=hash)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    def __repr__(self) -> str:
        def term(monomial: Monomial, factor: int) -> str:
            factors = [str(factor)] * (factor != 1 or not monomial)
            return "*".join(factors + [atom.name or "?" for atom in monomial])

        return "+".join(term(*one) for one in self.terms).replace("+-", "-")

    __radd__ = __add__
    __rmul__ = __mul__


Size = int | Polynomial


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return (((), size),) if isinstance(size, int) else size.terms


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = sorted(((m, f) for m, f in sums.items() if f), key=lambda term: _order(term[0]))
    if not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    return Polynomial(tuple(kept))


def _order(monomial: Monomial) -> tuple[int, list[int]]:
    """Highest degree first: the order that long division needs."""
    return -len(monomial), [atom.number for atom in monomial]


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def atoms_of(size: Size) -> list[Atom]:
    return [atom for monomial, _ in terms_of(size) for atom in monomial]


def divide(dividend: Size, divisor: Size) -> Size | None:
    """The quotient, if the division is exact whatever the atoms are and neither side is 0."""
    if dividend == 0 or divisor == 0:
        return None
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if dividend % divisor else dividend // divisor
    lead, lead_factor = terms_of(divisor)[0]
    quotient: Size = 0
    while dividend != 0:
        monomial, factor = terms_of(dividend)[0]
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if factor % lead_factor:
            return None
        step = _collect([(tuple(rest), factor // lead_factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def split_multiple(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Some (quotient, rest) with `size == quotient * divisor + rest`, and the rest small."""
    if (whole := divide(size, divisor)) is not None:
        return whole, 0
    quotient: Size = 0
    for term in terms_of(size):
        part = _collect([term])
        if isinstance(part, int) and isinstance(divisor, int):
            quotient = quotient + part // divisor
        else:
            quotient = quotient + (divide(part, divisor) or 0)
    return quotient, size - quotient * divisor


def is_nonnegative(size: Size) -> bool:
    """Whether `size` is provably not negative."""
    return all(f >= 0 and all(atom.nonnegative for atom in m) for m, f in terms_of(size))


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    if isinstance(size, int) or not any(atom in values for atom in atoms_of(size)):
        return size
    total: Size = 0
    for monomial, factor in size.terms:
        total = total + product(values.get(a, Polynomial.of(a)) for a in monomial) * factor
    return total


def value_at(size: Size, each: int) -> int:
    """The value if every atom is `each`."""
    return sum(factor * each ** len(monomial) for monomial, factor in terms_of(size))


def estimate(size: Size) -> int:
    """A guess at the value, for choices that affect only speed."""
    return size if isinstance(size, int) else max(1, abs(value_at(size, TYPICAL_SIZE)))
