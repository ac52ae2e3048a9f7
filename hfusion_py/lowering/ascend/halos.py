"""Finds the loads that overlap, and has them share one transfer for each tile."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, ModuleOp, i64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size, is_nonnegative, split_multiple
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import int_array, ints_in
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.vec import Shape
from hfusion_py.dialect.vec.taps import Line, Way, coordinate_of, lines_of
from hfusion_py.lowering.ascend.addresses import operands_first
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.patches import picks
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.casts import cast
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES

_MOST_HALOS = 3
"""Each takes two of the chip's eight queue buffers."""
_TALLEST, _WIDEST, _WIDEST_FLAT = 8, 32, 256
"""How far apart loads may be and still share a patch, in rows and in columns."""
_FAR_APART = 256
"""A DMA for each element is quicker than loading what lies between, from so many bytes on."""

Load = vec.LoadOp | vec.GatherOp


@dataclass(frozen=True)
class MergeHalosPass(AscendPass):
    """Load the windows of one array that overlap once, as a patch a little larger than the tile.

    Each load becomes a `vec.tap`, which reads the patch in UB. That serves the taps of a window
    that a sweep walks, loads at fixed distances as in a stencil, and columns with a stride that no
    DMA has. The patch gets the padding too, so a `select` for it goes.

        %a = vec.load(%x) at 0 strides [64, 1]    ==>  vec.tap ... {halo = 0, place = [0, 3, 0, 2]}
        %b = vec.load(%x) at 129 strides [64, 1]  ==>  vec.tap ... {halo = 0, place = [2, 3, 1, 2]}
    """

    name = "vec-merge-halos"

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        launches = [op for op in module.walk() if isinstance(op, vec.LaunchOp)]
        for name, kernel in vec.kernels_of(module).items():
            is_left = kernel.progress or vec.LOCAL in kernel.attributes
            if not (is_left or any(isinstance(op, vec.TapOp) for op in kernel.body_ops())):
                _Merger(kernel, [op for op in launches if name in op.kernel_names], target).run()


@dataclass(eq=False)
class _Tap:
    op: Load
    ways: DenseArrayBase
    lines: list[Line]
    fill: int = 0
    masks: Sequence[vec.MapOp] = ()
    """The selects that `fill` makes needless."""
    row: int = 0
    column: int = 0
    """Where it lies among the loads that have the same `key`."""
    key: list[Hashable] = field(default_factory=list)


class _Merger:
    def __init__(
        self, kernel: vec.KernelOp, launches: list[vec.LaunchOp], target: AscendTarget
    ) -> None:
        self.kernel, self.launches, self.target = kernel, launches, target
        self.sizes, self.rank = kernel.sizes, len(kernel.sizes)
        slides = kernel.attributes.get(vec.SLIDES)
        self.slides: dict[int, int] = {}
        """For each loop that walks the taps of windows, the axis that slides them."""
        if isinstance(slides, DenseArrayBase):
            self.slides = dict(zip(kernel.reduced, ints_in(slides), strict=False))

    def run(self) -> None:
        ops, written = list(self.kernel.body_ops()), self.kernel.written()
        indices = [x for op in ops if isinstance(op, vec.ViewOp) for x in op.index_tiles]
        indices += [op.result for op in ops if isinstance(op, vec.IndexOp)]
        addressing = {value for index in indices for value in operands_first(index, {})}
        by_array: dict[SSAValue, list[_Tap]] = defaultdict(list)
        for op in ops:
            is_data = isinstance(op, Load) and op.result not in addressing
            if is_data and isinstance(op, Load) and op.buffer not in written:
                by_array[op.buffer] += filter(None, [self.tap_for(op)])
        groups = [group for taps in by_array.values() for group in self.groups(taps)]
        groups = [group for group in groups if self.pays(group)]
        groups.sort(key=lambda group: group[0].op.tile.shape is not Shape.FULL)
        for number, group in enumerate(groups[:_MOST_HALOS]):
            for tap in group:
                self.replace(tap, number, group)
        if groups:
            erase_dead(self.kernel.body.block)

    # One load.

    def tap_for(self, op: Load) -> _Tap | None:
        if not all(map(vec.window_of, op.lookups)) or (ways := self.ways_of(op)) is None:
            return None
        tap = _Tap(op, listed := int_array(ways), lines_of(op, self.sizes, listed, None))
        along = tap.lines[-1]
        if (along.lookup and along.lookup.stride != 1) or not _may_be_positive(along.step):
            return None
        tap.fill, tap.masks = _padding_of(op)
        return tap

    def ways_of(self, op: Load) -> list[Way] | None:
        """The tile's axes go down and along the patch, each with the taps that it slides."""
        shape, rank, strides = op.tile.shape, self.rank, op.view.strides
        windows = [coordinate_of(lookup).strides for lookup in op.lookups]
        owners = {
            axis: [n for n, steps in enumerate(windows) if steps[axis] != 0]
            for axis, size in enumerate(self.sizes)
            if size != 1
        }
        tiled = [rank - 2] * shape.has_rows + [rank - 1] * shape.has_columns
        ways = [Way.NONE] * rank
        taken: dict[Way, int | None] = {}
        """The lookup that each way of the patch follows, if any."""
        for axis, way in zip(tiled[::-1], (Way.ALONG, Way.DOWN), strict=False):
            if axis in owners:
                owner = owners[axis][0] if owners[axis] else None
                is_shared = owner is not None and owner in taken.values()
                if is_shared or len(owners[axis]) + (strides[axis] != 0) != 1:
                    return None
                ways[axis], taken[way] = way, owner
        for axis, slider in reversed(self.slides.items()):
            if axis not in owners or not (len(owners[axis]) == 1 or strides[axis] != 0):
                continue
            if len(owners[axis]) > 1:
                continue
            owner = owners[axis][0] if owners[axis] else None
            if owner is not None:
                way = next((way for way in taken if taken[way] == owner), Way.NONE)
            else:
                way = ways[slider] if slider >= rank - 2 else Way.NONE
                # Weights that lie channel by channel have their taps between the channels.
                is_between = not shape.has_rows and strides[-1] != 1
                way = way if shape.has_columns and not is_between else Way.ALONG
                way = way if taken.get(way) is None else Way.NONE
            free = (way for way in (Way.DOWN, Way.ACROSS) if way not in taken)
            ways[axis] = way or next(free, Way.NONE)
            taken[ways[axis]] = owner if ways[axis] else None
        return ways

    # Loads at fixed distances.

    def groups(self, taps: list[_Tap]) -> Iterator[list[_Tap]]:
        """Those of one array that can share a patch. The same load in two sweeps can."""
        alike: dict[Hashable, list[_Tap]] = defaultdict(list)
        for tap in taps:
            if len(taps) > 1:
                self.locate(tap)
            alike[*tap.key, tap.op.view.strides, tap.ways, tap.fill].append(tap)
        columns = self.sizes[-1]
        widest = _WIDEST if self.sizes[-2] != 1 else _WIDEST_FLAT
        widest = min(widest, columns // 2) if isinstance(columns, int) else widest
        for rest in alike.values():
            while rest:
                left = min(tap.column for tap in rest)
                group = [tap for tap in rest if tap.column <= left + widest]
                if not (self.can_pick(group[0]) and self.holds_corner(group)):
                    group = [tap for tap in rest if tap.column == left]
                top = min(tap.row for tap in group)
                yield (group := [tap for tap in group if tap.row <= top + _TALLEST])
                rest = [tap for tap in rest if tap not in group]

    def locate(self, tap: _Tap) -> None:
        """Splits where a load starts into a row, a column, and a key for what is left."""
        op, (_, down, along) = tap.op, tap.lines
        offset, moved = self.size(op.view.offset), {}
        if op.tile.shape is Shape.FULL:
            if not down.lookup and down.step != 0:
                rows, rest = split_multiple(offset, self.size(down.step))
                tap.row, offset = (rows, rest) if isinstance(rows, int) else (0, offset)
            if not along.lookup and along.step == 1 and isinstance(offset, int):
                tap.column, offset = offset, 0
            moved = {down.lookup: "row", along.lookup: "column"}
        tap.key = [offset]
        for lookup in op.lookups:
            start, strides = coordinate_of(lookup)
            if lookup in moved and isinstance(start, int):
                setattr(tap, moved[lookup], start)
                start = 0
            tap.key += [start, strides, lookup.stride, lookup.extent]

    def holds_corner(self, group: list[_Tap]) -> bool:
        """Whether the array has the patch's last element, which none of the loads may read."""
        op, (_, down, along) = group[0].op, group[0].lines
        corner = max(tap.row for tap in group), max(tap.column for tap in group)
        first = min(tap.row for tap in group), min(tap.column for tap in group)
        if down.lookup or along.lookup or {first, corner} <= {(x.row, x.column) for x in group}:
            return True
        if len({tap.row for tap in group}) == 1 or op.lookups or len(self.launches) != 1:
            return len({tap.row for tap in group}) == 1
        array, strides = self.passed[op.buffer], list(map(self.size, op.view.strides))
        last = self.size(down.step) * corner[0] + corner[1]
        last += sum((self.size(n) - 1) * step for n, step in zip(self.sizes, strides, strict=True))
        room = self.shapes.count(array) - 1 - last
        is_dense = group[0].key == [0] and strided_layout(array.type) is None
        return is_dense and all(map(is_nonnegative, [room, *first, *strides]))

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(self.launches[0].parent if len(self.launches) == 1 else None)

    @cached_property
    def passed(self) -> dict[SSAValue, SSAValue]:
        given = self.launches[0].arguments if len(self.launches) == 1 else ()
        return dict(zip(self.kernel.body.block.args, given, strict=False))

    def size(self, index: vec.Index) -> Size:
        return (
            index if isinstance(index, int) else self.shapes.solved(self.passed.get(index, index))
        )

    # The choice.

    def can_pick(self, tap: _Tap) -> bool:
        return self.target.call("picked tap", tap.op.tile.element.name) is not None

    def pays(self, group: list[_Tap]) -> bool:
        """If loads overlap, or if a DMA alone would move their columns one at a time."""
        tap = group[0]
        (_, down, along), element = tap.lines, tap.op.tile.element
        if picks(along, element) and not self.can_pick(tap):
            return False
        if any(line.shifts for line in tap.lines) or len({(x.row, x.column) for x in group}) > 1:
            return True
        if (
            along.step == 1
            or not tap.op.tile.shape.has_columns
            or (down.step == 1 and not down.lookup)
        ):
            return False
        if not isinstance(along.step, int) or tap.op.lookups:
            return True
        return BLOCK_BYTES < along.step * element.bytes < _FAR_APART

    def replace(self, tap: _Tap, number: int, group: list[_Tap]) -> None:
        old, place = tap.op, list[int]()
        for own, all in (tap.row, [x.row for x in group]), (tap.column, [x.column for x in group]):
            place += own - min(all), max(all) - min(all) + 1
        new = vec.TapOp(old.buffer, old.view, old.lookups)
        new.location, new.attributes = old.location, {"halo": IntegerAttr(number, i64)}
        new.attributes["ways"] = tap.ways
        if place != [0, 1, 0, 1]:
            new.attributes["place"] = int_array(place)
        if tap.fill:
            new.attributes["fill"] = IntegerAttr(tap.fill, i64)
        Rewriter.replace_op(old, new)
        for select in tap.masks:
            select.result.replace_all_uses_with(select.ins[1])


def _may_be_positive(step: vec.Index) -> bool:
    return not isinstance(step, int) or step > 0


def _padding_of(op: Load) -> tuple[int, list[vec.MapOp]]:
    """The bits of the constant that replaces the lanes that are off, and the selects that do it."""
    element, value, uncovered = op.tile.element, op.result, set(op.lookups)
    casts, selects, fills = list[vec.CastOp](), list[vec.MapOp](), set[int]()
    while uncovered and element.bytes < 8:  # The DMA pads 64 bits only with 0.
        user = value.get_user_of_unique_use()
        if isinstance(user, vec.CastOp):
            casts.append(user)
        elif isinstance(user, vec.MapOp) and user.function == "select" and user.ins[1] is value:
            masked, wanted = _masked_by(user.ins[0].owner, op.lookups), constant_of(user.ins[2])
            if masked is None or wanted is None:
                break
            fill = result = cast(wanted, element, CastRule()) if casts else wanted
            for one in casts:
                result = cast(result, one.tile.element, one.rule)
            fills.add(int.from_bytes(fill.tobytes(), "little"))
            if result.tobytes() != wanted.tobytes() or len(fills) > 1:
                break
            uncovered -= masked
            selects.append(user)
        else:
            break
        value = user.result
    return (fills.pop(), selects) if selects and not uncovered else (0, [])


def _masked_by(mask: object, lookups: Sequence[vec.Lookup]) -> set[vec.Lookup] | None:
    """The lookups that `mask` says are in range, if that is all that it says."""
    if not isinstance(mask, vec.MapOp):
        return None
    if mask.function == "vand":
        first, second = (_masked_by(value.owner, lookups) for value in mask.ins)
        return None if first is None or second is None else first | second
    if mask.function != "vult":
        return None
    index, bound = mask.ins
    size: Operation | object = bound.owner
    is_size = isinstance(size, vec.IotaOp) and all(step == 0 for step in size.view.strides)
    extent = size.view.offset if is_size and isinstance(size, vec.IotaOp) else constant_of(bound)
    counted = index.owner.view if isinstance(index.owner, vec.IotaOp) else None  # In any width.
    same = (one for one in lookups if counted and vec.window_of(one) == counted)
    return {one for one in same if one.extent == extent} or None
