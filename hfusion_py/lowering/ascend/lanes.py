"""The emitter of Ascend's recipes: each step becomes a call of the chip, or another recipe."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import LocationAttr, StringAttr, UnitAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.ranges import Range, Ranges
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import place_in
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.builder import FoldingEmitter, constant_of
from hfusion_py.numerics.elements import BY_DTYPE, F16, F32, I1, I8, I32, I64, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.terms import Term, select
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Form


@dataclass(frozen=True)
class Lanes(Term):
    """A term that can also ask about the chip. An i1 is a mask or a constant."""

    emit: LanesBuilder
    value: SSAValue

    @property
    def builder(self) -> LanesBuilder:
        return self.emit

    @property
    def shape(self) -> vec.Shape:
        return vec.tile_of(self.value).shape

    @property
    def constant(self) -> Array | None:
        return constant_of(self.value)

    @property
    def range(self) -> Range:
        return self.builder.ranges.of(self.value)

    @property
    def is_number(self) -> Lanes:
        """The mask of lanes that are not NaN. It takes one call, and its negation takes two."""
        return self.equals(self)

    @property
    def is_magnitude(self) -> bool:
        """Whether it comes from `abs`, and so is not negative, nor even -0."""
        op = self.value.owner
        while isinstance(op, vec.CastOp) and op.tile.element.is_float:
            op = op.source.owner
        return isinstance(op, vec.MapOp) and op.function == "abs"

    def call(self, function: str, *others: Lanes | float) -> Lanes:
        """Emits the chip's bare instruction, with its inaccuracies. `apply` corrects for those."""
        return self.builder.call(function, self, *map(self.like, others))

    def whole(self, mode: RoundMode) -> Lanes:
        """An f32 rounded to a whole number. A zero may lose its sign."""
        if self.constant is not None or self.builder.has_cast(F32, F32, CastRule(mode)):
            return self.builder.chip_cast(self, F32, CastRule(mode))
        return select(abs(self) < 2.0**23, self.to(I32, mode, saturate=True).to(F32), self)


class LanesBuilder(FoldingEmitter):
    """New ops go to the end of `block`, and get `location` and `origin`."""

    def __init__(self, block: Block, target: AscendTarget, ranges: Ranges) -> None:
        self.block, self.target, self.ranges = block, target, ranges
        self.location: LocationAttr = UnknownLoc()
        self.origin, self.fast_math = "", False
        self.words: dict[Lanes, tuple[Lanes, Lanes]] = {}
        """For an i64 that was put together from two i32, those two."""
        self._built: dict[Hashable, Lanes] = {}
        self._open: set[Hashable] = set()

    @abstractmethod
    def function_recipe(self, function: str, operands: Sequence[Lanes]) -> Lanes: ...

    @abstractmethod
    def cast_recipe(self, value: Lanes, to: Element, rule: CastRule) -> Lanes: ...

    def require(self, condition: object, what: str) -> None:
        """Refuses the op at its line unless `condition` holds. `what` names what the chip lacks."""
        if not condition:
            message = f"{self.target.name} cannot do this '{self.origin}': it has no {what}"
            raise HFusionError(message, place_in(self.location))

    def _once(self, what: str, operands: Sequence[Lanes], recipe: Callable[[], Lanes]) -> SSAValue:
        """Builds each step once. A recipe that recurses into itself needs what the chip lacks."""
        key, problem = (
            (what, *operands),
            (what, *((x.value.type, x.constant is None) for x in operands)),
        )
        if key not in self._built:
            lacked = f"{what.split(' by ')[0]} on {operands[-1].element}"
            self.require(problem not in self._open, lacked)
            self._open.add(problem)
            self._built[key] = recipe()
            self._open.remove(problem)
        return self._built[key].value

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Builds in `block`, whose values are not used again afterwards."""
        outer = self.block, self._built, self.words
        self.block, self._built, self.words = block, dict(self._built), dict(self.words)
        yield
        self.block, self._built, self.words = outer

    def add(self, op: Operation) -> None:
        op.location = self.location
        if isinstance(op, vec.TileOp) and not isinstance(op, vec.ConstantOp | vec.MemoryOp):
            op.attributes[steps.ORIGIN] = StringAttr(self.origin)
        self.block.add_op(op)

    def build(self, op: vec.TileOp, *, scalar_loop: bool = False) -> Lanes:
        if scalar_loop:
            op.attributes[steps.SCALAR_LOOP] = UnitAttr()
        self.add(op)
        return Lanes(self, op.results[0])

    def has(self, function: str, element: Element, form: Form | None = None) -> bool:
        return self.target.call(function, element.name, form) is not None

    def has_cast(self, source: Element, to: Element, rule: CastRule) -> bool:
        return self.target.call(*steps.cast_step(source, to, rule)) is not None

    def number(self, number: int | float, element: Element) -> Lanes:
        return Lanes(self, self.constant(number, element))

    def array(self, value: Array) -> SSAValue:
        element = BY_DTYPE[value.dtype]
        key = element.name, value.tobytes()
        if key not in self._built:
            self._built[key] = self.build(vec.ConstantOp(value, element))
        return self._built[key].value

    def _apply(self, function: str, operands: Sequence[SSAValue]) -> SSAValue:
        ins = [Lanes(self, value) for value in operands]
        return self._once(function, ins, lambda: self.function_recipe(function, ins))

    def _cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue:
        x = Lanes(self, value)
        return self._once(f"cast to {to} by {rule}", [x], lambda: self.cast_recipe(x, to, rule))

    def _bitcast(self, value: SSAValue, to: Element) -> SSAValue:
        if isinstance(value.owner, vec.ReinterpretOp):
            return self.bitcast(value.owner.source, to)
        x = Lanes(self, value)
        return self._once(f"view as {to}", [x], lambda: self.build(vec.ReinterpretOp(value, to)))

    def call(self, function: str, *operands: Lanes) -> Lanes:
        first, last, element = operands[0], operands[-1], operands[-1].element
        is_offset = function == "sub" and last.shape is Shape.SCALAR
        if is_offset and self.has("add", element, Form.SCALAR_LAST):
            return self.call("add", first, -last if element.is_float else last * -1)
        shape = Shape.covering(x.shape for x in operands)
        packing = Packing.MASK if FUNCTIONS[function].result(element).is_bool else Packing.DENSE
        return self.build(
            vec.MapOp(function, [self.fit(x, shape).value for x in operands], packing)
        )

    def scalar_loop(self, function: str, *operands: Lanes) -> Lanes:
        shape = Shape.covering(x.shape for x in operands)
        plain = [self.to_bytes(x) if x.element.is_bool else x for x in operands]
        ins = [x if x.shape is Shape.SCALAR else self.fit(x, shape) for x in plain]
        result = self.build(vec.MapOp(function, [x.value for x in ins]), scalar_loop=True)
        return self.to_mask(result) if result.element.is_bool else result

    def chip_cast(self, value: Lanes, to: Element, rule: CastRule) -> Lanes:
        if value.constant is not None:
            return value.cast(to, rule)
        return self.build(vec.CastOp(value.value, to, rule))

    def broadcast(self, value: Lanes, shape: Shape) -> Lanes:
        value = self.fit(value, shape)
        return value if value.shape is shape else self.build(vec.BroadcastOp(value.value, shape))

    def fit(self, value: Lanes, shape: Shape) -> Lanes:
        """Broadcasts types that need a recipe for it. `vec-place-operands` does the others."""
        if value.shape is shape:
            return value
        if tile_of(value.value).packing is Packing.MASK:
            return self.broadcast(value.to(F16), shape) > 0
        if value.element.is_bool:
            return self.broadcast(value.bits_as(I8), shape).bits_as(I1)
        if value.element == I8 and value.shape is Shape.ROW and not self.has("repeat column", I8):
            return self.broadcast(value.to(F16), shape).to(I8, RoundMode.TRUNC, saturate=True)
        if value.element == I64 and value.shape is Shape.ROW and self.has("shli", I64):
            low, high = (self.broadcast(word.to(I32), shape) for word in (value, value >> 32))
            return high.to(I64) << 32 | low.to(I64, unsigned=True)
        return value

    def to_mask(self, held: Lanes) -> Lanes:
        """Converts an i1 that is held in bytes to a mask, which has one bit for each lane."""
        mask = held.bits_as(I8).to(F16) > 0
        self._built.setdefault(("bytes", mask), held)
        return mask

    def to_bytes(self, mask: Lanes) -> Lanes:
        key = "bytes", mask
        if key not in self._built:
            self._built[key] = mask.to(F16).to(I8, RoundMode.TRUNC, saturate=True).bits_as(I1)
        return self._built[key]

    def wrap(self, value: SSAValue) -> Lanes:
        """Wraps an argument or a loaded value as `Lanes`. An i1 becomes a mask."""
        lanes = Lanes(self, value)
        return self.to_mask(lanes) if lanes.element.is_bool else lanes
