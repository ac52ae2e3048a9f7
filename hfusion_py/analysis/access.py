"""The access analysis: which element of a tensor each point of an iteration space touches.

An access is a number in mixed radix. Point (i, j) of a 4 x 6 space reads `6 * i + j`, whether the
tensor is [4, 6], [24] or [2, 12], so a reshape leaves an access unchanged. An op that needs
coordinates, such as a slice, regroups the digits to fit its shape. That may split an axis: to read
[2, 12], `i` becomes `2 * i0 + i1`. What cannot be regrouped raises `Unprovable`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from hfusion_py.analysis.sizes import Size, divide, is_nonnegative, product, split_multiple


class Unprovable(Exception):
    """The access is not an offset plus a stride for each axis."""


@dataclass(eq=False)
class Axis:
    size: Size
    reduced: bool = False
    parts: tuple[Axis, ...] = ()
    """The axes that replace this one: two after a split, outermost first, or one after a merge."""
    direction: int = 0
    """1 or -1 for an axis that an op walks whole and in order, so that it cannot be split."""
    collides: bool = False
    """Whether a write puts several of its points at one address. It cannot be reduced then."""
    slid_by: Axis | None = None
    """For an axis that walks the taps of a window, the one that moves the window."""

    def split(self, outer: Size, inner: Size) -> tuple[Axis, Axis]:
        if self.direction or isinstance(self, IndirectAxis):
            raise Unprovable
        slow, fast = self.parts = replace(self, size=outer), replace(self, size=inner)
        return slow, fast


@dataclass(eq=False)
class IndirectAxis(Axis):
    """A coordinate that is computed at each point, as a gather's is. No loop runs over it.

    A point at which the coordinate is outside `range(size)` touches no memory.
    """

    window: Affine | None = None
    """The coordinate, if it is affine, as for a pad. With None a tensor of indices gives it."""
    mode: str = "keep"
    """What an out-of-range point does, as for `hfusion.gather`; "never" if there can be none."""
    points: Size = 0
    """How many elements the tensor of indices has."""


Term = tuple[Axis, Size]
"""An axis and its stride."""


def _current(terms: Iterable[Term]) -> tuple[Term, ...]:
    done: list[Term] = []
    pending = list(terms)
    while pending:
        axis, stride = pending.pop()
        if not axis.parts:
            done.append((axis, stride))
        elif len(axis.parts) == 1:
            pending.append((axis.parts[0], stride))
        else:
            outer, inner = axis.parts
            pending += [(outer, stride * inner.size), (inner, stride)]
    return tuple(reversed(done))


def current_axes(axes: Iterable[Axis]) -> list[Axis]:
    return [axis for axis, _ in _current((axis, 1) for axis in axes)]


class Affine(NamedTuple):
    """`offset + sum(stride * axis)`, the outermost axis first."""

    offset: Size = 0
    terms: tuple[Term, ...] = ()

    def scaled(self, factor: Size, plus: Size = 0) -> Affine:
        terms = () if factor == 0 else tuple((axis, step * factor) for axis, step in self.terms)
        return Affine(self.offset * factor + plus, terms)

    def plus(self, other: Affine) -> Affine:
        return Affine(self.offset + other.offset, self.terms + other.terms)

    def current(self) -> Affine:
        """The same index in terms of axes that have not been replaced, each of them once."""
        if len({axis for axis, _ in self.terms if not axis.parts}) == len(self.terms):
            return self
        strides: dict[Axis, Size] = {}
        for axis, stride in _current(self.terms):
            strides[axis] = strides.get(axis, 0) + stride
        return Affine(self.offset, tuple(term for term in strides.items() if term[1] != 0))

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis, _ in self.terms]

    @property
    def walked(self) -> list[Axis]:
        """Its axes, and those that its masked coordinates move along."""
        windows = [lookup.window.current() for lookup in self.lookups if lookup.window]
        return [*self.axes, *(axis for window in windows for axis in window.walked)]

    @property
    def lookups(self) -> list[IndirectAxis]:
        return [axis for axis, _ in self.terms if isinstance(axis, IndirectAxis)]


class Digit(NamedTuple):
    """An index that is known to lie in `range(extent)`."""

    extent: Size
    at: Affine


Access = tuple[Digit, ...]


def over(axes: Iterable[Axis]) -> Access:
    """The access that visits a tensor of these axes' sizes in order."""
    return tuple(Digit(axis.size, Affine(0, ((axis, 1),))) for axis in axes)


def new_axes(shape: Iterable[Size], *, reduced: bool = False) -> list[Axis]:
    return [Axis(size, reduced) for size in shape if size != 1]


def flatten(access: Access) -> Affine:
    """The element's number in row-major order."""
    if len(access) == 1:
        return access[0].at.current()
    offset: Size = 0
    terms: list[Term] = []
    for extent, at in access:
        scaled = [] if extent == 0 else [(axis, step * extent) for axis, step in terms]
        offset, terms = offset * extent + at.offset, [*scaled, *at.terms]
    return Affine(offset, tuple(terms)).current()


def regroup(access: Access, shape: Sequence[Size]) -> list[Access]:
    """The digits of each coordinate in a tensor of this shape."""
    pending = [digit for digit in reversed(access) if digit.extent != 1]
    if [digit.extent for digit in reversed(pending)] == [size for size in shape if size != 1]:
        return [() if size == 1 else (pending.pop(),) for size in shape]  # Even if one is 0.
    groups: list[Access] = []
    for size in shape:
        group: list[Digit] = []
        while size != 1:
            if not pending:
                raise Unprovable
            digit = pending.pop()
            if (rest := divide(size, digit.extent)) is not None:
                group.append(digit)
                size = rest
            elif (inner := divide(digit.extent, size)) is not None:
                high, low = _split(digit, size, inner)
                group.append(high)
                pending.append(low)
                size = 1
            elif pending:
                pair = (digit, pending.pop())
                pending.append(Digit(product(d.extent for d in pair), flatten(pair)))
            else:
                raise Unprovable
        groups.append(tuple(group))
    if pending:
        raise Unprovable
    return groups


def _split(digit: Digit, outer: Size, inner: Size) -> tuple[Digit, Digit]:
    """The quotient and the remainder by `inner`."""
    index = digit.at.current()
    high: list[Term] = []
    low: list[Term] = []
    for axis, stride in index.terms:
        steps = divide(inner, stride) if is_nonnegative(stride) else None
        rounds = None if steps is None else divide(axis.size, steps)
        if (quotient := divide(stride, inner)) is not None:
            high.append((axis, quotient))
        elif steps is not None and rounds not in (None, 1):
            slow, fast = axis.split(rounds, steps)
            high.append((slow, 1))
            low.append((fast, stride))
        else:
            low.append((axis, stride))
    high_offset, low_offset = split_multiple(index.offset, inner)
    room = inner - 1 - low_offset
    for axis, stride in low:
        room = room - stride * (axis.size - 1)
    if not all(map(is_nonnegative, [room, low_offset, *(stride for _, stride in low)])):
        raise Unprovable
    return (
        Digit(outer, Affine(high_offset, tuple(high))),
        Digit(inner, Affine(low_offset, tuple(low))),
    )


def pair_axes(left: Affine, right: Affine) -> list[tuple[Axis, Axis]]:
    """Pairs the axes of two iteration spaces that must be merged to make these indices equal."""
    if left.offset != right.offset or left.current().lookups or right.current().lookups:
        raise Unprovable
    ours, theirs = list(left.current().terms), list(right.current().terms)
    pairs: list[tuple[Axis, Axis]] = []
    while ours and theirs:
        (a, stride), (b, other_stride) = ours.pop(), theirs.pop()
        if stride != other_stride:
            raise Unprovable
        if a.size != b.size:
            if (rest := divide(a.size, b.size)) is not None:
                outer, a = a.split(rest, b.size)
                ours.append((outer, stride * b.size))
            elif (rest := divide(b.size, a.size)) is not None:
                outer, b = b.split(rest, a.size)
                theirs.append((outer, stride * a.size))
            else:
                raise Unprovable
        pairs.append((a, b))
    if ours or theirs:
        raise Unprovable
    return pairs


def are_disjoint(left: Affine, right: Affine) -> bool:
    """Whether two indices provably never meet, as their residues modulo some stride differ."""
    for period in {stride for _, stride in (*left.terms, *right.terms) if isinstance(stride, int)}:
        ours, theirs = _residues(left, period), _residues(right, period)
        if ours and theirs and (ours.stop <= theirs.start or theirs.stop <= ours.start):
            return True
    return False


def _residues(index: Affine, period: int) -> range | None:
    if period <= 0 or not isinstance(index.offset, int):
        return None
    first = last = index.offset % period
    for axis, stride in index.terms:
        if divide(stride, period) is None:
            if not isinstance(span := stride * (axis.size - 1), int) or span < 0:
                return None
            last += span
    return range(first, last + 1) if last < period else None
