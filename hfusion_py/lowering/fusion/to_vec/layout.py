"""Collapses and orders the axes of a kernel, and chooses the two that are tiled."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations

from hfusion_py.analysis.access import Affine, Axis, IndirectAxis, current_axes
from hfusion_py.analysis.sizes import Size, estimate, product

_USEFUL_TILE = 512
"""With fewer elements than this in two axes, looping over the others costs too much."""
_FAR_APART = 16
"""Windows with a longer stride are rows of their own, if their taps are adjacent."""
_GATHERED = 3
"""What a gather counts for in choosing the columns, since nothing transposes one cheaply."""
_CACHED = 16
"""So many loads from the cache count as one from memory."""


@dataclass(eq=False)
class Dimension:
    """Axes that every view walks as one. A unit dimension has none, and only pads the rank."""

    size: Size
    reduced: bool
    innermost: Axis | None
    outer: tuple[Axis | None, ...] = ()
    """Its other axes."""


class Layout:
    def __init__(
        self,
        axes: Sequence[Axis],
        views: Sequence[tuple[Affine, float]],
        sorts: bool,
        loops_taps: bool = False,
        rereads: bool = False,
    ) -> None:
        """Each view comes with a weight: what one of its elements costs to move.

        A kernel that `sorts` has its reduced axis as the columns, however memory lies. One that
        reduces windows has neighbouring windows as its columns; with `loops_taps` as its rows too.
        One that `rereads` loads a broadcast view again at each point of its reductions.
        """
        given = views
        plain = [(spread_windows(i), w * _rigidity(i, loops_taps)) for i, w in views]
        plain += [(part, 0.0) for index, _ in views if index.lookups for part in _parts(index)]
        views = [(_oriented(index), weight) for index, weight in plain]
        self._strides = [dict(index.terms) for index, _ in views]
        points = [_points(a, b.axes, axes) for (a, _), (b, _) in zip(plain, views, strict=True)]
        if rereads and any(axis.reduced for axis in axes):
            cached = estimate(product(axis.size for axis in axes)) // _CACHED
            are_reduced = (any(axis.reduced for axis in index.axes) for index, _ in views)
            points = [max(n, cached * is_in) for n, is_in in zip(points, are_reduced, strict=True)]
        self._traffic = [weight * count for (_, weight), count in zip(views, points, strict=True)]
        self.dimensions = [Dimension(axis.size, axis.reduced, axis) for axis in axes]
        while self._collapse_two():
            pass
        indexed = (index for index, _ in given if any(not one.window for one in index.lookups))
        self._indexed = [dict(_oriented(index).terms) for index in indexed]
        self._adjacent = list(map(self._contiguous, self._strides))
        self._order(sorts, loops_taps)

    def view(self, index: Affine, *, stored: bool = False) -> tuple[Size, list[Size]]:
        """The offset and the strides, leaving the lookups out."""
        index = _oriented(index)
        steps = dict(index.terms)
        strides = [steps.get(d.innermost, 0) if d.innermost else 0 for d in self.dimensions]
        rows, columns = self.dimensions[-2:]
        # A unit dimension follows its neighbour, so that a flat kernel has only full tiles.
        if columns.innermost is None and stored:
            strides[-1] = 1
        if rows.innermost is None:
            strides[-2] = strides[-1] * columns.size or strides[-1]
        return index.offset, strides

    @property
    def slides(self) -> list[int]:
        """If only loops are reduced: for each, the dimension that slides its window, or -1."""
        if any(d.reduced for d in self.dimensions[-2:]):
            return []
        sliders = (self._slider(d) for d in self.dimensions if d.reduced)
        return [self.dimensions.index(slider) if slider else -1 for slider in sliders]

    def outermost_first(self) -> list[Dimension]:
        """The dimensions that have axes, as they lie in the view that moves most."""
        return sorted((d for d in self.dimensions if d.innermost), key=self._spread, reverse=True)

    def _collapse_two(self) -> bool:
        for outer, inner in permutations(self.dimensions, 2):
            if outer.reduced == inner.reduced and all(
                _step(view, outer) == _step(view, inner) * inner.size for view in self._strides
            ):
                inner.size = outer.size * inner.size
                inner.outer += outer.innermost, *outer.outer
                self.dimensions.remove(outer)
                return True
        return False

    def _slider(self, tap: Dimension) -> Dimension | None:
        """The dimension that slides the windows, if `tap` walks their taps."""
        if tap.innermost is None or tap.innermost.slid_by is None:
            return None
        axis = current_axes([tap.innermost.slid_by])[-1]
        return next((d for d in self.dimensions if axis in (d.innermost, *d.outer)), None)

    def _contiguous(self, view: dict[Axis, Size]) -> list[Dimension]:
        """Where the view's elements are adjacent. Windows that lie close count, not their taps."""
        found = []
        for dimension in (d for d in self.dimensions if _step(view, d) in (1, -1)):
            step = _step(view, slider := self._slider(dimension) or dimension)
            is_close = step != 0 and not (isinstance(step, int) and abs(step) > _FAR_APART)
            found.append(slider if is_close else dimension)
        return found

    def _contiguous_traffic(self, dimension: Dimension) -> float:
        pairs = zip(self._adjacent, self._traffic, strict=True)
        return sum(traffic for adjacent, traffic in pairs if dimension in adjacent)

    def _stride(self, dimension: Dimension) -> Size:
        """Its stride in the view that moves most."""
        pairs = zip(self._traffic, self._strides, strict=True)
        steps = [(traffic, step) for traffic, view in pairs if (step := _step(view, dimension))]
        return max(steps, key=lambda pair: (pair[0], abs(estimate(pair[1]))), default=(0, 0))[1]

    def _spread(self, dimension: Dimension) -> float:
        """Orders dimensions from outermost to innermost."""
        return abs(estimate(self._stride(dimension)))

    def _taps(self, dimensions: list[Dimension]) -> list[Dimension]:
        """The reduced dimensions, if they are windows that are best reduced side by side."""
        taps, others = ([d for d in dimensions if d.reduced is kind] for kind in (True, False))
        if not others or any(d.innermost and d.innermost.direction for d in taps):
            return []
        columns = max(reversed(others), key=self._contiguous_traffic)
        pairs = zip(self._strides, self._traffic, strict=True)
        # A table of indices is the same for every plane, where the data is not.
        data = [v for v, n in pairs if n and all(_step(v, d) for d in others if d is not columns)]

        def is_tap(dimension: Dimension) -> bool:
            if self._slider(dimension):
                return self._contiguous_traffic(dimension) < self._contiguous_traffic(columns)
            return bool(self._indexed) and not any(_step(view, dimension) for view in data)

        return taps if all(map(is_tap, taps)) else []

    def _order(self, sorts: bool, loops_taps: bool) -> None:
        rest = sorted(self.dimensions, key=self._spread, reverse=True)
        taps = self._taps(rest)
        rest = [dimension for dimension in rest if dimension not in taps]
        columns = Dimension(1, False, None)
        if rest:
            columns = max(
                reversed(rest), key=lambda d: (sorts and d.reduced, self._contiguous_traffic(d))
            )
            rest.remove(columns)
        rows = Dimension(1, columns.reduced, None)
        if taps and not loops_taps:
            rows = taps.pop()
        elif rest:
            # Listed windows are at the same places in each plane, so one DMA serves many planes.
            planes = [d for d in rest if all(_step(view, d) for view in self._indexed)]
            rows = self._choose_rows((taps and planes) or rest, columns)
            rest.remove(rows)
        self.dimensions = [*sorted(rest, key=lambda d: d.reduced), *taps, rows, columns]

    def _choose_rows(self, rest: list[Dimension], columns: Dimension) -> Dimension:
        def is_useful(dimension: Dimension) -> bool:
            return estimate(dimension.size) * estimate(columns.size) >= _USEFUL_TILE

        # Gathered rows come one by one in any order, so a transposed store decides.
        tables = [view for view in self._indexed if _step(view, columns) == 1]
        turned = [view for view in self._strides if tables and _step(view, columns)]
        for dimension in (d for d in rest if not d.reduced):
            if any(_step(view, dimension) == 1 for view in turned):
                return dimension
        reduced = [dimension for dimension in rest if dimension.reduced]
        if reduced and (not columns.reduced or any(map(is_useful, reduced))):
            rest = reduced
        transposed = max(rest, key=self._contiguous_traffic)
        if 8 * self._contiguous_traffic(transposed) > self._contiguous_traffic(columns):
            return transposed
        useful = [dimension for dimension in rest if is_useful(dimension)]
        # The rows of a tile can then share the part of an array that their indices point into.
        useful = [d for d in useful if all(_step(view, d) == 0 for view in tables)] or useful
        return useful[-1] if useful else max(rest, key=lambda d: estimate(d.size))


def _points(index: Affine, own: Iterable[Axis], axes: Sequence[Axis]) -> int:
    """About how many elements a view moves. A gather moves one for each of its indices."""
    given = [estimate(lookup.points) for lookup in index.lookups if not lookup.window]
    walked = axes if given else own
    return min([estimate(product(axis.size for axis in walked)), *given])


def _rigidity(index: Affine, is_on_chip: bool) -> int:
    """A CPU reads under a window's mask in any order, but a DMA does not."""
    return _GATHERED if any(is_on_chip or not one.window for one in index.lookups) else 1


def _step(view: dict[Axis, Size], dimension: Dimension) -> Size:
    return 0 if dimension.innermost is None else view.get(dimension.innermost, 0)


def _oriented(index: Affine) -> Affine:
    """The index without its lookups, and with the stride of each reversed axis negated."""
    offset, steps = index.offset, dict[Axis, Size]()
    for axis, stride in index.terms:
        if axis.direction < 0:
            offset, stride = offset + stride * (axis.size - 1), stride * -1
        if not isinstance(axis, IndirectAxis):
            steps[axis] = steps.get(axis, 0) + stride
    return Affine(offset, tuple(steps.items()))


def spread_windows(index: Affine) -> Affine:
    """Adds each window's own strides to the index, since such a lookup only masks lanes."""
    for axis, stride in index.terms:
        if isinstance(axis, IndirectAxis) and axis.window:
            index = index.plus(spread_windows(axis.window.current()).scaled(stride))
    return index


def _parts(index: Affine) -> list[Affine]:
    """Every index that becomes a view of its own, and so must stay affine."""
    windows = [lookup.window.current() for lookup in index.lookups if lookup.window]
    return [index, *(part for window in windows for part in _parts(window))]
