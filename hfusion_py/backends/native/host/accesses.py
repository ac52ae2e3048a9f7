"""Moves elements between views. Every address is checked against the length of its buffer."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

from hfusion_py.backends.native import memory
from hfusion_py.backends.native.host.values import (
    Held,
    Scalar,
    ScalarEmitter,
    Strided,
    every,
    same,
)
from hfusion_py.backends.native.host.workspace import Word, Workspace
from hfusion_py.backends.native.ir import BIT, INDEX, POINTER, Function, Module, Type, Value, select
from hfusion_py.backends.native.jit import MachineCode
from hfusion_py.targets.cpu import CACHE_LINE, Cpu

Point = list[Value]
_GATHERED_LANES = 16


def _holds_run(length: Value, first: Value, count: Value) -> Value:
    return first.apply("vule", length) & count.apply("vule", length - first)


def _ends(view: Strided) -> list[Value]:
    """The lowest and the highest position. They may overflow, so each access is still checked."""
    spans = [(size - 1) * stride for size, stride in zip(view.sizes, view.strides, strict=True)]
    return [
        sum((span.intrinsic(extreme, 0) for span in spans), view.offset)
        for extreme in ("smin", "smax")
    ]


def is_inside(view: Strided) -> Value:
    code = view.pointer.code
    tests = [end.below(view.length) for end in _ends(view)]
    for size, stride in zip(view.sizes, view.strides, strict=True):
        if stride.known not in (0, 1):  # A longer step leaves the buffer, even if the ends wrap.
            tests.append((size <= 1) | (stride + view.length).below(2 * view.length))
    return ~every(code, [n > 0 for n in view.sizes]) | every(code, tests)


def are_apart(first: Strided, second: Strided) -> Value:
    (a, b), (c, d) = (
        [view.address(end).convert("ptrtoint", INDEX) for end in _ends(view)]
        for view in (first, second)
    )
    return b.below(c) | d.below(a)


def is_like(view: Strided, tile: Strided) -> Value:
    """Whether the view can be used in place as the tile: same sizes, dense and in bounds."""
    tests = list(map(same, view.sizes, tile.sizes))
    for size, ours, theirs in zip(tile.sizes, view.strides, tile.strides, strict=True):
        tests += [same(ours, theirs)] * (size.known != 1)
    return every(view.pointer.code, [*tests, _holds_run(view.length, view.offset, tile.length)])


@cache
def _row_mover(width: int, cpu: Cpu) -> MachineCode:
    """Compiles a row copy. It takes (pointer, length, position, step) twice, and a count.

    Its last argument is how many elements ahead to prefetch, on both sides.
    """
    side = [POINTER, INDEX, INDEX, INDEX]
    code = Function(Module(cpu), "move", [*side, *side, INDEX, INDEX])
    dest, dest_length, at, dest_step, source, length, start, step, count, ahead = code.arguments
    type, lanes = Type("i", 8 * width), CACHE_LINE // width
    (spare := code.emit(POINTER, "alloca i64")).store(code.index(0))
    sink = code.emit(POINTER, "alloca i64")

    def run(stride: int, prefetches: bool = False) -> None:
        """Copies by vectors, since `memcpy` is slow on some CPUs for unaligned ends."""

        def vector(lane: Value, mask: Value | None) -> list[Value]:
            address = source.offset(start + lane * stride, width)
            line = memory.load(address, type.times(lanes), code.index(stride), mask)
            memory.store(to := dest.offset(at + lane, width), line, code.index(1), mask)
            for side in (address, to) if prefetches else ():
                memory.prefetch(side.offset(ahead, width), 1, level=2)
            return []

        whole = count & -lanes
        code.loop(0, whole, lambda lane, _: vector(lane, None), step=lanes)
        rest = count - whole
        code.choose(rest.equals(0), list, lambda: vector(whole, memory.first_lanes(rest, lanes)))

    def move(lane: Value, _: list[Value]) -> list[Value]:
        here, there = start + lane * step, at + lane * dest_step
        value = select(here.below(length), source.offset(here, width), spare).load(type)
        select(there.below(dest_length), dest.offset(there, width), sink).store(value)
        return []

    is_run = dest_step.equals(1) & _holds_run(dest_length, at, count)
    code.choose(
        is_run & step.equals(1) & _holds_run(length, start, count),
        lambda: code.choose(ahead.equals(0), partial(run, 1), partial(run, 1, True)),
        lambda: code.choose(
            is_run & step.equals(0) & start.below(length),
            partial(run, 0),
            lambda: code.loop(0, count, move),
        ),
    )
    return MachineCode(code.module, code.name)


class Mover:
    def __init__(self, code: Function, workspace: Workspace) -> None:
        self._code, self._workspace = code, workspace

    def _nest(self, sizes: Sequence[Value], body: Callable[[Point], object], *point: Value) -> None:
        def step(index: Value, _: list[Value]) -> list[Value]:
            self._nest(sizes[1:], body, *point, index)
            return []

        if sizes:
            self._code.loop(0, sizes[0], step)
        else:
            body(list(point))

    def _everywhere(self, held: Held, rank: int) -> Strided:
        if isinstance(held, Strided):
            return held
        cell, zero, one = self._workspace.slot(8), self._code.index(0), self._code.index(1)
        cell.store(held.bits)
        return Strided(cell, one, zero, zero, [one] * rank, [zero] * rank, held.element)

    def _address(self, view: Strided, position: Value, otherwise: Word, on: Value | None) -> Value:
        inside = position.below(view.length)
        spare = self._workspace.word(otherwise)
        return select(inside & on if on else inside, view.address(position), spare)

    def read(self, held: Held, point: Point) -> Scalar:
        if isinstance(held, Scalar):
            return held
        address = self._address(held, held.position(point), Word.ZERO, None)
        return Scalar.from_bits(address.load(held.bits_type), held.element)

    def _move_row(self, dest: Strided, source: Strided, point: Point, count: Value) -> None:
        sides = [
            word
            for view in (dest, source)
            for word in (view.pointer, view.length, view.position(point), view.strides[-1])
        ]
        # The CPU's prefetcher misses rows that lie far apart. The next tile often continues them.
        ahead = self._code.index(0)
        for pitch in (*dest.strides[-2:-1], *source.strides[-2:-1]):
            ahead = select(pitch > 2 * count, count, ahead)
        mover = _row_mover(dest.element.bytes, self._code.cpu)
        self._code.call_void(mover.address, *sides, count, ahead)

    def copy(self, dest: Strided, source: Held) -> None:
        """Copies as many elements as `dest` has. A scalar fills it."""
        if all(size.known == 1 for size in dest.sizes):
            self._address(dest, dest.offset, Word.SINK, None).store(self.read(source, []).bits)
            return
        dest, rows = _merged(dest, self._everywhere(source, len(dest.sizes)))
        self._nest(dest.sizes[:-1], lambda point: self._move_row(dest, rows, point, dest.sizes[-1]))

    def load(self, tile: Strided, view: Strided, padding: Scalar) -> None:
        sizes = within(view.sizes, tile)
        short = [
            size.known is None or size.known < (n.known or 0)
            for size, n in zip(sizes, tile.sizes, strict=True)
        ]
        if not any(short) or all(a is b for a, b in zip(sizes, tile.sizes, strict=True)):
            self.copy(tile, view)
            return
        splat = self._everywhere(padding, len(sizes))

        def row(point: Point) -> None:
            is_on = every(self._code, [n < size for n, size in zip(point, sizes, strict=False)])
            count = select(is_on, sizes[-1], 0)
            self._move_row(tile, view, point, count)
            self._move_row(tile, splat, [*point, count], tile.sizes[-1] - count)

        self._nest(tile.sizes[:-1], row)

    def _each_vector(
        self,
        base: Strided,
        indices: Strided,
        act: Callable[[Value, Value, Value, Value | None], object],
    ) -> None:
        """`act` takes the first lane's number, its indices, and which are inside, and exist."""
        code, lanes, bits = self._code, _GATHERED_LANES, indices.element.bits
        most = (1 << bits - 1) - 1
        lowest, end = (
            bound.intrinsic("smin", most).intrinsic("smax", ~most).resize(bits).splat(lanes)
            for bound in (-base.offset, base.length - base.offset)
        )

        def step(first: Value, _: list[Value]) -> list[Value]:
            on = None
            if indices.length.known is None or indices.length.known % lanes:
                on = memory.first_lanes(indices.length - first, lanes)
            type = indices.bits_type.times(lanes)
            at = memory.load(indices.address(first), type, code.index(1), on)
            act(first, at, (at >= lowest) & (at < end), on)
            return []

        code.loop(0, indices.length, step, step=lanes)

    def gather(self, tile: Strided, base: Strided, indices: Strided) -> None:
        origin, one = base.address(base.offset), self._code.index(1)

        def act(first: Value, at: Value, inside: Value, on: Value | None) -> None:
            each, mask = origin.offset(at, base.element.bytes), inside & on if on else inside
            values = memory.load(each, base.bits_type.times(_GATHERED_LANES), one, mask)
            memory.store(tile.address(first), values, one, on)

        self._each_vector(base, indices, act)

    def stays_inside(self, view: Strided, indices: Strided | None, mask: Held | None) -> Value:
        """Whether every lane that is on is in bounds. The mask is read only if some lane is not."""
        if not (indices or mask):
            return is_inside(view)
        code, verdict = self._code, self._workspace.slot(8)

        def fail_if(condition: Value) -> None:
            code.choose(condition, lambda: verdict.store(code.index(0)))

        def vector(first: Value, at: Value, inside: Value, on: Value | None) -> None:
            fail_if((~inside & on if on else ~inside).any())

        def lane(point: Point, position: Value, on: Value | None) -> None:
            fail_if(every(code, [~position.below(view.length), *([on] if on else [])]))

        def look_at_mask() -> None:
            verdict.store(code.index(1))
            self._each_lane(view, indices, mask, [], lane)

        verdict.store(code.index(1))
        if indices:
            self._each_vector(view, indices, vector)
        else:
            fail_if(~is_inside(view))
        if mask:
            code.choose(verdict.load(INDEX).equals(0), look_at_mask)
        return verdict.load(INDEX).differs(0)

    def _each_lane(
        self,
        view: Strided,
        indices: Strided | None,
        mask: Held | None,
        tiles: Sequence[Held | None],
        act: Callable[[Point, Value, Value | None], object],
    ) -> None:
        """`act` takes a lane, its position in the buffer, and its mask."""

        def lane(point: Point) -> None:
            index = indices and self.read(indices, point).value.resize(64)
            position = view.offset + index if index else view.position(point)
            act(point, position, mask and self.read(mask, point).value)

        self._nest(reduce(within, (mask, *tiles), (indices or view).sizes), lane)

    def store(self, view: Strided, value: Held, indices: Strided | None, mask: Held | None) -> None:
        def act(point: Point, position: Value, on: Value | None) -> None:
            self._address(view, position, Word.SINK, on).store(self.read(value, point).bits)

        if indices or mask:
            self._each_lane(view, indices, mask, [value], act)
        else:
            self.copy(view._replace(sizes=within(view.sizes, value)), value)

    def atomic(
        self,
        function: str | None,
        view: Strided,
        value: Held,
        indices: Strided | None,
        mask: Held | None,
        expected: Held | None,
        olds: Strided | None,
    ) -> None:
        emit = ScalarEmitter(self._code)

        def updated(point: Point, old: Scalar) -> Scalar:
            new = self.read(value, point)
            new = emit.apply(function, old, new) if function else new
            if expected is None:
                return new
            return emit.apply(
                "select", emit.apply("veq", old, self.read(expected, point)), new, old
            )

        def update(point: Point, position: Value) -> None:
            old = self._swap(view, position, partial(updated, point))
            if olds:
                olds.address(olds.position(point)).store(old)

        def act(point: Point, position: Value, on: Value | None) -> None:
            is_on = every(self._code, [position.below(view.length), *([on] if on else [])])
            self._code.choose(is_on, partial(update, point, position))

        self._each_lane(view, indices, mask, [value, expected, olds], act)

    def _swap(self, view: Strided, position: Value, updated: Callable[[Scalar], Scalar]) -> Value:
        """Compares and swaps until no other thread has come between. It gives the old bits."""
        code, type, address = self._code, view.bits_type, view.address(position)

        def attempt(state: list[Value]) -> list[Value]:
            new = updated(Scalar.from_bits(state[0], view.element)).bits
            pair = code.emit(type, f"cmpxchg {address}, {state[0]}, {new} seq_cst seq_cst")
            seen = code.emit(type, f"extractvalue {{{type}, i1}} {pair.name}, 0")
            return [seen, seen.differs(state[0])]

        first = code.emit(type, f"load atomic {type}, {address} monotonic, align {type.bits // 8}")
        return code.repeat([first, code.constant(BIT, 1)], lambda state: state[1], attempt)[0]


def within(sizes: Sequence[Value], tile: Held | None) -> Sequence[Value]:
    if not isinstance(tile, Strided):
        return sizes
    return [
        a.like(min(a.known, b.known))
        if a.known is not None and b.known is not None
        else (a if a is b else a.intrinsic("smin", b))
        for a, b in zip(sizes, tile.sizes, strict=True)
    ]


def _merged(dest: Strided, source: Strided) -> tuple[Strided, Strided]:
    """Merges the axes that are contiguous in both views, so that rows get longer."""
    sizes, strides = list(dest.sizes), [list(dest.strides), list(source.strides)]
    for axis in reversed(range(1, len(sizes))):
        if sizes[axis].known == 1:
            dropped = axis
        elif all(same(own[axis - 1], own[axis] * sizes[axis]).known for own in strides):
            sizes[axis], dropped = sizes[axis - 1] * sizes[axis], axis - 1
        else:
            continue
        for entries in (sizes, *strides):
            del entries[dropped]
    return dest._replace(sizes=sizes, strides=strides[0]), source._replace(strides=strides[1])
