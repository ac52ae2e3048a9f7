"""The values in which recipes are written, and the ops that a recipe may end in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects.builtin import LocationAttr, StringAttr, UnitAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import place_in
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.elements import F16, F32, I1, I8, I32, I64, INT_OF_WIDTH, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Form

_FOLDER = ArrayEmitter()


def _operator(function: str) -> Callable[[Lanes, Operand], Lanes]:
    return lambda x, y: x.apply(function, y)


@dataclass(frozen=True)
class Lanes:
    """A tile value; an i1 is a mask or a constant. A number beside one takes its type."""

    builder: LanesBuilder
    value: SSAValue

    @property
    def element(self) -> Element:
        return vec.tile_of(self.value).element

    @property
    def shape(self) -> vec.Shape:
        return vec.tile_of(self.value).shape

    @property
    def constant(self) -> Array | None:
        return constant_of(self.value)

    def like(self, other: Operand) -> Lanes:
        return other if isinstance(other, Lanes) else self.builder.constant(other, self.element)

    def apply(self, function: str, *others: Operand) -> Lanes:
        return self.builder.apply(function, self, *map(self.like, others))

    def call(self, function: str, *others: Operand) -> Lanes:
        """The chip's own call, with whatever limits it has."""
        return self.builder.call(function, self, *map(self.like, others))

    def to(
        self,
        element: Element,
        mode: RoundMode = RoundMode.RINT,
        *,
        saturate: bool = False,
        unsigned: bool = False,
    ) -> Lanes:
        """In another type; or as it is, if it has that type. `unsigned` is for the source."""
        if element == self.element:
            return self
        return self.builder.cast(self, element, CastRule(mode, saturate, unsigned))

    def whole(self, mode: RoundMode) -> Lanes:
        """An f32 rounded to a whole number. A zero may lose its sign."""
        if self.constant is not None or self.builder.has_cast(F32, F32, CastRule(mode)):
            return self.builder.chip_cast(self, F32, CastRule(mode))
        return where(abs(self) < 2.0**23, self.to(I32, mode, saturate=True).to(F32), self)

    def view(self, element: Element) -> Lanes:
        return self.builder.bitcast(self, element)

    @property
    def bits(self) -> Lanes:
        return self.view(INT_OF_WIDTH[self.element.bits])

    def eq(self, other: Operand) -> Lanes:
        return self.apply("veq", other)

    @property
    def is_number(self) -> Lanes:
        return self.eq(self)

    def at_most(self, other: Operand) -> Lanes:
        return self.apply("minf" if self.element.is_float else "min_signed", other)

    def at_least(self, other: Operand) -> Lanes:
        return self.apply("maxf" if self.element.is_float else "max_signed", other)

    def __abs__(self) -> Lanes:
        return self.apply("abs" if self.element.is_float else "absi")

    def __neg__(self) -> Lanes:
        return self * -1

    def __invert__(self) -> Lanes:
        return self.apply("vnot")

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("vlt", "vle", "vgt", "vge"))
    __and__, __or__, __xor__ = map(_operator, ("vand", "vor", "vxor"))
    __lshift__, __rshift__ = map(_operator, ("shli", "shrsi"))


Operand = Lanes | int | float


def where(condition: Lanes, chosen: Operand, otherwise: Operand) -> Lanes:
    """One of the two values must be `Lanes`, to give the type."""
    typed = chosen if isinstance(chosen, Lanes) else otherwise
    assert isinstance(typed, Lanes)
    return condition.builder.apply("select", condition, typed.like(chosen), typed.like(otherwise))


class LanesBuilder(ABC):
    """New ops go to the end of `block`, and get `location` and `origin`."""

    def __init__(self, block: Block, target: AscendTarget) -> None:
        self.block, self.target = block, target
        self.location: LocationAttr = UnknownLoc()
        self.origin = ""
        self._built: dict[Hashable, Lanes] = {}
        self._open: set[Hashable] = set()

    @abstractmethod
    def function_recipe(self, function: str, operands: Sequence[Lanes]) -> Lanes: ...

    @abstractmethod
    def cast_recipe(self, value: Lanes, to: Element, rule: CastRule) -> Lanes: ...

    def require(self, condition: object, what: str) -> None:
        """How a recipe states what it needs of the chip."""
        if not condition:
            message = f"{self.target.name} cannot do this '{self.origin}': it has no {what}"
            raise HFusionError(message, place_in(self.location))

    def _once(self, what: str, operands: Sequence[Lanes], recipe: Callable[[], Lanes]) -> Lanes:
        """A recipe that needs its own result shows that the chip lacks something."""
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
        return self._built[key]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Builds in `block`, whose values are not used again afterwards."""
        outer = self.block, self._built
        self.block, self._built = block, dict(self._built)
        yield
        self.block, self._built = outer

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

    def constant(self, number: int | float, element: Element) -> Lanes:
        return self.array(_FOLDER.constant(number, element))

    def array(self, value: Array) -> Lanes:
        element = _FOLDER.element(value)
        key = element.name, value.tobytes()
        if key not in self._built:
            self._built[key] = self.build(vec.ConstantOp(value, element))
        return self._built[key]

    def apply(self, function: str, *operands: Lanes) -> Lanes:
        arrays = [array for x in operands if (array := x.constant) is not None]
        if len(arrays) == len(operands):
            return self.array(_FOLDER.apply(function, *arrays))
        return self._once(function, operands, lambda: self.function_recipe(function, operands))

    def call(self, function: str, *operands: Lanes) -> Lanes:
        first, last, element = operands[0], operands[-1], operands[-1].element
        is_offset = function == "sub" and last.shape is Shape.SCALAR
        if is_offset and self.has("add", element, Form.SCALAR_LAST):
            return self.call("add", first, -last)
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

    def cast(self, value: Lanes, to: Element, rule: CastRule) -> Lanes:
        if (array := value.constant) is not None:
            return self.array(_FOLDER.cast(array, to, rule))
        return self._once(
            f"cast to {to} by {rule}", [value], lambda: self.cast_recipe(value, to, rule)
        )

    def chip_cast(self, value: Lanes, to: Element, rule: CastRule) -> Lanes:
        if (array := value.constant) is not None:
            return self.array(_FOLDER.cast(array, to, rule))
        return self.build(vec.CastOp(value.value, to, rule))

    def bitcast(self, value: Lanes, to: Element) -> Lanes:
        if isinstance(value.value.owner, vec.ReinterpretOp):
            value = Lanes(self, value.value.owner.source)
        if value.element == to:
            return value
        if (array := value.constant) is not None:
            return self.array(_FOLDER.bitcast(array, to))
        op = vec.ReinterpretOp
        return self._once(f"view as {to}", [value], lambda: self.build(op(value.value, to)))

    def broadcast(self, value: Lanes, shape: Shape) -> Lanes:
        value = self.fit(value, shape)
        return value if value.shape is shape else self.build(vec.BroadcastOp(value.value, shape))

    def fit(self, value: Lanes, shape: Shape) -> Lanes:
        """Broadcast if that takes a recipe. Otherwise `vec-select` finds the cheapest way."""
        if value.shape is shape:
            return value
        if tile_of(value.value).packing is Packing.MASK:
            return self.broadcast(value.to(F16), shape) > 0
        if value.element.is_bool:
            return self.broadcast(value.view(I8), shape).view(I1)
        if value.element == I8 and value.shape is Shape.ROW and not self.has("repeat column", I8):
            return self.broadcast(value.to(F16), shape).to(I8, RoundMode.TRUNC, saturate=True)
        if value.element == I64 and value.shape is Shape.ROW and self.has("shli", I64):
            low, high = (self.broadcast(word.to(I32), shape) for word in (value, value >> 32))
            return high.to(I64) << 32 | low.to(I64, unsigned=True)
        return value

    def to_mask(self, held: Lanes) -> Lanes:
        """From an i1 in each byte."""
        mask = held.view(I8).to(F16) > 0
        self._built.setdefault(("bytes", mask), held)
        return mask

    def to_bytes(self, mask: Lanes) -> Lanes:
        key = "bytes", mask
        if key not in self._built:
            self._built[key] = mask.to(F16).to(I8, RoundMode.TRUNC, saturate=True).view(I1)
        return self._built[key]

    def wrap(self, value: SSAValue) -> Lanes:
        """A value from outside the recipes: an argument, or what a load gave."""
        lanes = Lanes(self, value)
        return self.to_mask(lanes) if lanes.element.is_bool else lanes
