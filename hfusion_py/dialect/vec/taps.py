"""`vec.tap`: a load that Ascend serves from a patch in UB, which overlapping loads share."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from math import gcd
from typing import Any, NamedTuple

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr
from xdsl.irdl import irdl_op_definition

from hfusion_py.dialect.base.syntax import ints_in
from hfusion_py.dialect.vec.body import ViewOp
from hfusion_py.dialect.vec.indexed import LookUpOp, window_of
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import Index, Lookup, View


class Way(IntEnum):
    """The dimension of a patch that an axis of the kernel moves along."""

    NONE = 0
    ACROSS = 1  # its planes
    DOWN = 2
    ALONG = 3


class Shift(NamedTuple):
    """Tap `number` of `count`. With an `axis`, that loop's counter is the number."""

    axis: int | None
    number: int
    count: Index  # type: ignore[assignment]
    dilation: Index


class Line(NamedTuple):
    """One dimension of a patch. With a lookup, that gives its coordinate, and it has padding."""

    lookup: Lookup | None
    step: Index
    """From lane to lane; 0 if no tiled axis moves along it."""
    shifts: list[Shift]

    def length(self, lanes: int, value: Callable[[Index], int], *, is_row: bool) -> int:
        """How many of its coordinates a patch holds. Of a row it holds all, read or not."""
        step = abs(value(self.step)) * (lanes > 1)
        spans = [(value(one.count) - 1, abs(value(one.dilation))) for one in self.shifts]
        unit = 1 if is_row else gcd(step, *(apart for _, apart in spans)) or 1
        return ((lanes - 1) * step + sum(count * apart for count, apart in spans)) // unit + 1


def coordinate_of(lookup: Lookup) -> View:
    """The lookup's index, which is a `vec.iota` or an `ascend.position`."""
    assert isinstance(lookup.index.owner, ViewOp)
    return lookup.index.owner.view


def lines_of(op: ViewOp, sizes: Sequence[Index], ways: Any, place: Any) -> list[Line]:
    """The planes, rows and columns of a tap's patch, from its `ways` and its `place`."""
    lines, rank, places = [], len(sizes), ints_in(place) if place else (0, 1, 0, 1)
    for way, (number, count) in zip(list(Way)[1:], ((0, 1), places[:2], places[2:]), strict=True):
        axes = [axis for axis, own in enumerate(ints_in(ways)) if own == way]
        moved = (x for x in op.lookups if any(coordinate_of(x).strides[a] != 0 for a in axes))
        lookup = next(moved, None)
        strides = coordinate_of(lookup).strides if lookup else op.view.strides
        step = next((strides[axis] for axis in axes if axis >= rank - 2), int(way is Way.ALONG))
        shifts = [Shift(axis, 0, sizes[axis], strides[axis]) for axis in axes if axis < rank - 2]
        apart = step if way is Way.DOWN and not lookup else 1
        lines.append(Line(lookup, step, shifts + [Shift(None, number, count, apart)] * (count > 1)))
    return lines


def verify_tap(op: ViewOp, ways: Any, place: Any) -> None:
    listed = ints_in(ways) if isinstance(ways, DenseArrayBase) else ()
    is_listed = len(listed) == len(op.view.strides) and {*listed} <= {*Way}
    require(is_listed, "ways has 0, 1, 2 or 3 for each axis")
    require(not place or len(ints_in(place)) == 4, "place is a row, its count, a column, its count")
    require(all(isinstance(one.index.owner, ViewOp) for one in op.lookups), "its indices count")


@irdl_op_definition
class TapOp(LookUpOp):
    """A gather whose indices only count. A lane that is off has the bits `fill`.

    Taps with one `halo` number share a patch, which covers them all at every step of a sweep.
    `ways` has a `Way` for each axis. Loads at fixed distances from each other also have a `place`:
    their row among so many, and their column among so many.
    """

    name = "vec.tap"

    def number(self, name: str) -> int:
        given = self.attributes.get(name)
        return given.value.data if isinstance(given, IntegerAttr) else 0

    def lines(self, sizes: Sequence[Index]) -> list[Line]:
        return lines_of(self, sizes, self.attributes["ways"], self.attributes.get("place"))

    def verify_(self) -> None:
        super().verify_()
        verify_tap(self, self.attributes.get("ways"), self.attributes.get("place"))
        require(all(map(window_of, self.lookups)), "its indices are iotas of i64")
