"""The patches that a kernel's taps share, and the UB that each takes."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.halos import LEAST_HALO_BYTES
from hfusion_py.dialect.vec.taps import Line
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.numerics.elements import Element
from hfusion_py.targets.ascend import BLOCK_BYTES, REPEAT_BYTES

PATTERN_BYTES = 6 << 10
"""What the `Picker` of `hfusion_halo.h` takes."""
_MOST_BYTES = 32 << 10
"""A patch that takes more even for a small tile gets this much, and is loaded in parts."""
_SMALL_TILE, _NARROW = 256, 32
_TYPICAL_TAPS, _TYPICAL_STRIDE = 5, 2


def halos_of(kernel: vec.KernelOp) -> list[list[vec.TapOp]]:
    """The kernel's taps, grouped by the patch that they share."""
    groups: dict[int, list[vec.TapOp]] = {}
    for op in kernel.body_ops():
        if isinstance(op, vec.TapOp):
            groups.setdefault(op.number("halo"), []).append(op)
    return list(groups.values())


def picks(along: Line, element: Element) -> bool:
    """Whether the columns of some tap are strided, or start inside a block."""
    distances = (one.dilation for one in along.shifts)
    is_aligned = all(isinstance(n, int) and n * element.bytes % BLOCK_BYTES == 0 for n in distances)
    return along.step != 1 or not is_aligned


class Patch:
    def __init__(self, op: vec.TapOp, sizes: Sequence[vec.Index]) -> None:
        self.lines, self.tile = op.lines(sizes), op.tile
        self.picks = picks(self.lines[-1], op.tile.element)
        each = self._length(1, 3) - self._length(1, 2)
        self.rows_below = max(ceil_div(self._length(1, 2), each) - 2, 0) if each else 0
        """For how many rows of a tile the next one loads what this one has loaded."""
        self._is_known = all(isinstance(n, int) for n in self._numbers(self.lines[-1]))

    @staticmethod
    def _numbers(line: Line) -> list[vec.Index]:
        return [line.step, *(n for one in line.shifts for n in (one.count, one.dilation))]

    def _length(self, number: int, lanes: int) -> int:
        """Run-time strides and counts are guessed. A patch that then does not fit goes in parts."""
        line = self.lines[number]
        guesses: dict[vec.Index, int] = {one.count: _TYPICAL_TAPS for one in line.shifts}
        guesses[line.step] = _TYPICAL_STRIDE

        def value(index: vec.Index) -> int:
            return guesses.get(index, 1) if isinstance(index, SSAValue) else index

        return line.length(lanes, value, is_row=number == 2)

    def _bytes(self, rows: int, columns: int) -> int:
        shape, width = self.tile.shape, self.tile.element.bytes
        along = columns if shape.has_columns else rows if shape.has_rows else 1
        lines = self._length(0, 1) * self._length(1, rows if shape is vec.Shape.FULL else 1)
        return lines * round_up(self._length(2, along) * width, BLOCK_BYTES)

    def bytes(self, elements: int, rows: int, columns: int) -> int:
        """For a tile within these limits, be it wide or narrow."""

        def most(elements: int) -> int:
            widths = min(columns, elements), min(columns, _NARROW)
            return max(self._bytes(min(rows, elements // n) or 1, n) for n in widths)

        size = most(elements) if most(_SMALL_TILE) <= _MOST_BYTES else _MOST_BYTES
        size += 0 if self._is_known else size // 4
        return max(round_up(size, REPEAT_BYTES) + REPEAT_BYTES, LEAST_HALO_BYTES)
