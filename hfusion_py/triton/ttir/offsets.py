"""Follows which integer tiles are affine in their lanes, and which masks are boxes.

`start + tl.arange(0, 64)` is affine, so an access with those offsets is a strided view and no
gather. Its comparison with `n` is a box, so that mask becomes the view's length. Both are facts
*about* a tile, which is still computed: whatever has no such form uses the tile itself.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from xdsl.dialects.builtin import i1, i32
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect.base.arith_style import ArithOp
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import INDEX, element_of, is_shaped, shape_of
from hfusion_py.dialect.upstream import arith
from hfusion_py.passes.rewrite import Rewriter, constant_index

_I32 = range(-(2**31), 2**31)
_KEEP_UNIT_STEP = [("arith.addi", [0, 1]), ("arith.addi", [1, 0]), ("arith.extsi", [1])]
Guards = tuple[SSAValue, ...]
"""The conditions under which a fact holds: that no lane's 32-bit arithmetic has wrapped."""


class Affine(NamedTuple):
    """Lane `i` is `offset + sum(i * strides)`, modulo 2 to the width of the tile's type."""

    offset: Mixed
    strides: tuple[Mixed, ...]
    guards: Guards = ()

    @property
    def is_uniform(self) -> bool:
        return all(stride == 0 for stride in self.strides)


class Box(NamedTuple):
    """Every lane outside the leading corner of these lengths is off."""

    lengths: tuple[Mixed, ...]
    is_exact: bool = True
    """Whether every lane inside it is on."""
    guards: Guards = ()


def sizes_of(value: SSAValue) -> tuple[int, ...]:
    """Triton's tiles have static sizes."""
    return cast(tuple[int, ...], shape_of(value.type))


def as_index(scalar: SSAValue, builder: Rewriter) -> Mixed:
    if (known := constant_index(scalar)) is not None:
        return known
    if isinstance(scalar.owner, arith.ExtSIOp):
        return as_index(scalar.owner.operands[0], builder)
    return scalar if scalar.type == INDEX else builder.add(arith.IndexCastOp(scalar, INDEX))


class Offsets:
    def __init__(self) -> None:
        self._affine: dict[SSAValue, Affine] = {}
        self._boxes: dict[SSAValue, Box] = {}
        self._row_steps: dict[SSAValue, Mixed | None] = {}

    def row_step(self, tile: SSAValue) -> Mixed | None:
        """The step along the last axis, which `rows[:, None] * n + columns` has for any `rows`.

        It holds unless 32-bit arithmetic has wrapped within the row.
        """
        return self._affine[tile].strides[-1] if tile in self._affine else self._row_steps.get(tile)

    def affine(self, value: SSAValue, builder: Rewriter) -> Affine | None:
        return (
            self._affine.get(value)
            if is_shaped(value.type)
            else Affine(as_index(value, builder), ())
        )

    def box(self, mask: SSAValue) -> Box:
        return self._boxes.get(mask) or Box(sizes_of(mask), False)

    def note_range(self, tile: SSAValue, start: int) -> None:
        self._affine[tile] = Affine(start, (int(sizes_of(tile) != (1,)),))

    def note_splat(self, tile: SSAValue, scalar: SSAValue, builder: Rewriter) -> None:
        element, (first, *rest) = element_of(tile.type), sizes_of(tile)
        if element.is_bool:
            known = constant_index(scalar)
            if known is None:
                length = builder.add(arith.SelectOp(scalar, builder.index(first), builder.index(0)))
            self._boxes[tile] = Box((length if known is None else first * bool(known), *rest))
        elif element.is_int and element.bits >= 32:
            self._affine[tile] = Affine(as_index(scalar, builder), (0,) * (1 + len(rest)))

    def note_view(
        self, tile: SSAValue, source: SSAValue, axes: Sequence[int | None], builder: Rewriter
    ) -> None:
        """Axis `n` of the tile is `axes[n]` of the source, perhaps stretched from 1, or is new."""
        sizes, before = sizes_of(tile), sizes_of(source)
        if (last := axes[-1]) is None or before[last] == 1:
            self._row_steps[tile] = 0
        elif last == len(before) - 1:
            self._row_steps[tile] = self.row_step(source)
        if affine := self._affine.get(source):
            strides = [0 if a is None or before[a] == 1 else affine.strides[a] for a in axes]
            self._affine[tile] = affine._replace(strides=tuple(strides))
        if box := self._boxes.get(source):
            lengths = [
                size if a is None else builder.compute("mul", box.lengths[a], size // before[a])
                for a, size in zip(axes, sizes, strict=True)
            ]
            self._boxes[tile] = box._replace(lengths=tuple(lengths))

    def note_result(self, tile: SSAValue, builder: Rewriter) -> None:
        """Notes what the element-wise op that made the tile keeps of its operands' facts."""
        op = tile.owner
        if not isinstance(op, Operation) or not is_shaped(tile.type):
            return
        known = [fact for value in op.operands if (fact := self._affine.get(value))]
        affine, steps = None, list(map(self.row_step, op.operands))
        if isinstance(op, ArithOp) and set(steps) == {0}:
            self._row_steps[tile] = 0
        elif (op.name, steps) in _KEEP_UNIT_STEP and element_of(op.operands[0].type).bits >= 32:
            self._row_steps[tile] = 1
        if op.name == "arith.andi" and element_of(tile.type).is_bool:
            a, b = map(self.box, op.operands)
            lengths = [
                n if m == size else m if n == size else builder.compute("min_signed", m, n)
                for m, n, size in zip(a.lengths, b.lengths, sizes_of(tile), strict=True)
            ]
            self._boxes[tile] = Box(tuple(lengths), a.is_exact and b.is_exact, a.guards + b.guards)
        elif len(known) < len(op.operands):
            pass
        elif op.name in ("arith.addi", "arith.subi"):
            affine = _combined(lambda a, b: builder.compute(op.name[6:9], a, b), *known)
        elif op.name == "arith.muli":
            affine = _scaled(known[0], known[1], builder) or _scaled(known[1], known[0], builder)
        elif op.name == "arith.extsi":
            affine = _unwrapped(known[0], op.operands[0], builder)
        elif op.name == "arith.trunci" and element_of(tile.type).bits == 32:
            affine = known[0]
        elif isinstance(op, arith.CmpiOp) and op.predicate in ("slt", "sle", "sgt", "sge"):
            low, high = op.operands if op.predicate[1] == "l" else op.operands[::-1]
            if box := self._below(low, high, op.predicate[2] == "e", builder):
                self._boxes[tile] = box
        if affine:
            self._affine[tile] = affine

    def _below(
        self, low: SSAValue, high: SSAValue, or_equal: bool, builder: Rewriter
    ) -> Box | None:
        """The lanes where `low < high`, if one counts up along an axis and the other is uniform."""
        moving = [(axis, s) for axis, s in enumerate(self._affine[low].strides) if s != 0]
        if [stride for _, stride in moving] not in ([], [1]) or not self._affine[high].is_uniform:
            return None
        counter, bound = (_unwrapped(self._affine[v], v, builder) for v in (low, high))
        if counter is None or bound is None:
            return None
        lengths: list[Mixed] = list(sizes_of(low))
        axis, compute = moving[0][0] if moving else 0, builder.compute
        size = sizes_of(low)[axis]
        steps = size if moving else 1
        first = compute("sub", counter.offset, int(or_equal))
        end = compute("max_signed", bound.offset, first)
        # The difference of two i64 may not fit a signed one.
        count = compute("min_unsigned", compute("sub", end, first), steps)
        lengths[axis] = compute("mul", count, size // steps)
        return Box(tuple(lengths), True, counter.guards + bound.guards)


def _combined(function: Callable[[Mixed, Mixed], Mixed], a: Affine, b: Affine) -> Affine:
    strides = tuple(map(function, a.strides, b.strides))
    return Affine(function(a.offset, b.offset), strides, a.guards + b.guards)


def _scaled(affine: Affine, factor: Affine, builder: Rewriter) -> Affine | None:
    def times(number: Mixed, _: Mixed) -> Mixed:
        return 0 if number == 0 else builder.compute("mul", number, factor.offset)

    return _combined(times, affine, factor) if factor.is_uniform else None


def _unwrapped(affine: Affine, tile: SSAValue, builder: Rewriter) -> Affine | None:
    """The form of the tile's values as whole numbers, or None if some lane is known to wrap."""
    if element_of(tile.type).bits == 64:
        return affine
    offset, *strides = (_as_i32(n, builder) for n in (affine.offset, *affine.strides))
    compute, guards = builder.compute, affine.guards
    spans = [compute("mul", s, n - 1) for s, n in zip(strides, sizes_of(tile), strict=True)]
    for extreme, test, limit in ("min_signed", "sge", _I32[0]), ("max_signed", "sle", _I32[-1]):
        reach: Mixed = 0
        for span in spans:
            reach = compute("add", reach, compute(extreme, span, 0))
        if isinstance(end := compute("add", offset, reach), int):
            if end not in _I32:
                return None
        elif reach != 0:
            guards += (builder.add(arith.CmpiOp(end, builder.index(limit), test)),)
    return Affine(offset, tuple(strides), guards)


def _as_i32(number: Mixed, builder: Rewriter) -> Mixed:
    if isinstance(number, int):
        return _I32[(number - _I32[0]) % len(_I32)]
    if isinstance(number.owner, arith.IndexCastOp) and number.owner.operands[0].type in (i1, i32):
        return number
    return as_index(builder.add(arith.IndexCastOp(number, i32)), builder)
