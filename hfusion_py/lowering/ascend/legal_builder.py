"""Builds only what the chip can do, by applying recipes until that is so."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import LocationAttr, StringAttr, UnitAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend import casts, floats, integers, masks, steps
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.elements import F16, I1, I8, I32, I64, Array, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.calls import Form

_FOLDER = ArrayEmitter()
_FOR_FLOATS = floats.through_wider, floats.RECIPES
_FOR_INTEGERS = integers.through_wider, integers.RECIPES
_MIRRORED = {"vlt": "vgt", "vgt": "vlt", "vle": "vge", "vge": "vle"}


class LegalBuilder:
    """New ops go to the end of `block`, and get `location` and `origin`."""

    def __init__(self, block: Block, target: AscendTarget) -> None:
        self.block, self.target = block, target
        self.location: LocationAttr = UnknownLoc()
        self.origin = ""
        self._built: dict[Hashable, Lanes] = {}

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Builds in `block`, whose values are not used again afterwards."""
        outer = self.block, self._built
        self.block, self._built = block, dict(self._built)
        yield
        self.block, self._built = outer

    def add(self, op: Operation) -> None:
        op.location = self.location
        if isinstance(op, vec.TileOp) and not isinstance(op, vec.ConstantOp | vec.LoadOp):
            op.attributes[steps.ORIGIN] = StringAttr(self.origin)
        self.block.add_op(op)

    def build(self, op: vec.TileOp, *, scalar_loop: bool = False) -> Lanes:
        """Adds an op that is legal as it stands, or is a move that the scalar unit can make."""
        step = steps.step_of(op, self.target)
        if scalar_loop or (step and not self.target.call(*step)):
            op.attributes[steps.SCALAR_LOOP] = UnitAttr()
        self.add(op)
        return Lanes(self, op.results[0])

    def has(self, function: str, element: Element, form: Form | None = None) -> bool:
        return self.target.call(function, element.name, form) is not None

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
        key = function, operands
        if key not in self._built:
            self._built[key] = self._apply(function, operands)
        return self._built[key]

    def _apply(self, function: str, operands: Sequence[Lanes]) -> Lanes:
        element = operands[-1].element
        if function == "select":
            return masks.select(*operands)
        if element.is_bool:
            return masks.logic(function, *operands)
        if (kept := _unchanged(function, operands)) is not None:
            return kept
        call = self.target.call(function, element.name)
        if call and not call.partial:
            return self.call(function, *operands)
        if element == I64 and not self.has("add", I64):
            return self.scalar_loop(function, *operands)
        through_wider, recipes = _FOR_FLOATS if element.is_float else _FOR_INTEGERS
        if not call and (wider := through_wider(function, *operands)):
            return wider
        # A recipe may use an operand many times, and it should be broadcast only once.
        shape = Shape.covering(x.shape for x in operands)
        spread = [x if x.shape is Shape.SCALAR else self.broadcast(x, shape) for x in operands]
        return recipes[function](*spread)

    def call(self, function: str, *operands: Lanes) -> Lanes:
        """One call, in a scalar form if the chip has one."""
        shape = Shape.covering(x.shape for x in operands)
        row, element = FUNCTIONS[function], operands[-1].element

        def takes_scalar(x: Lanes, called: str, form: Form) -> bool:
            is_scalar = x.shape is Shape.SCALAR and row.arity > 1 and not element.is_bool
            return is_scalar and self.has(called, element, form)

        first, last = operands[0], operands[-1]
        if function == "sub" and takes_scalar(last, "add", Form.SCALAR_LAST):
            return self.call("add", first, -last)
        kept = None
        if takes_scalar(last, function, Form.SCALAR_LAST):
            kept = len(operands) - 1
        elif takes_scalar(first, function, Form.SCALAR_FIRST):
            kept = 0
        elif (row.commutative or function in _MIRRORED) and takes_scalar(
            first, function, Form.SCALAR_LAST
        ):
            return self.call(_MIRRORED.get(function, function), last, first)
        ins = [x if n == kept else self.in_ub(x, shape) for n, x in enumerate(operands)]
        packing = Packing.MASK if row.result(element).is_bool else Packing.DENSE
        return self.build(vec.MapOp(function, [x.value for x in ins], packing))

    def scalar_loop(self, function: str, *operands: Lanes) -> Lanes:
        shape = Shape.covering(x.shape for x in operands)
        plain = [self.to_bytes(x) if x.element.is_bool else x for x in operands]
        ins = [x if x.shape is Shape.SCALAR else self.broadcast(x, shape) for x in plain]
        result = self.build(vec.MapOp(function, [x.value for x in ins]), scalar_loop=True)
        return self.to_mask(result) if result.element.is_bool else result

    def cast(self, value: Lanes, to: Element, rule: CastRule) -> Lanes:
        if (array := value.constant) is not None:
            return self.array(_FOLDER.cast(array, to, rule))
        key = value, to.name, rule
        if key not in self._built:
            self._built[key] = casts.convert(value, to, rule)
        return self._built[key]

    def chip_cast(self, value: Lanes, to: Element, rule: CastRule) -> Lanes:
        if (array := value.constant) is not None:
            return self.array(_FOLDER.cast(array, to, rule))
        return self.build(vec.CastOp(self.in_ub(value, value.shape).value, to, rule))

    def bitcast(self, value: Lanes, to: Element) -> Lanes:
        if isinstance(value.value.owner, vec.ReinterpretOp):
            value = Lanes(self, value.value.owner.source)
        if value.element == to:
            return value
        if (array := value.constant) is not None:
            return self.array(_FOLDER.bitcast(array, to))
        key = value, to.name
        if key not in self._built:
            source = self.in_ub(value, value.shape)
            self._built[key] = self.build(vec.ReinterpretOp(source.value, to))
        return self._built[key]

    def in_ub(self, value: Lanes, shape: Shape) -> Lanes:
        if shape is Shape.SCALAR and steps.is_register(value.value):
            return self.build(vec.CopyOp(value.value))
        return self.broadcast(value, shape)

    def broadcast(self, value: Lanes, shape: Shape) -> Lanes:
        """Made anew each time, since keeping one would hold a slot."""
        if value.shape is shape:
            return value
        if tile_of(value.value).packing is Packing.MASK:
            return self.broadcast(value.to(F16), shape) > 0
        if value.element.is_bool:
            return self.broadcast(value.view(I8), shape).view(I1)
        if value.element == I8 and value.shape is Shape.ROW and not self.has("repeat column", I8):
            return self.broadcast(value.to(F16), shape).to(I8, saturate=True)
        if value.element == I64 and value.shape is Shape.ROW and self.has("shli", I64):
            low, high = (self.broadcast(word.to(I32), shape) for word in (value, value >> 32))
            return high.to(I64) << 32 | low.to(I64, unsigned=True)
        return self.build(vec.BroadcastOp(value.value, shape))

    def to_mask(self, held: Lanes) -> Lanes:
        """From an i1 in each byte."""
        mask = held.view(I8).to(F16) > 0
        self._built.setdefault(("bytes", mask), held)
        return mask

    def to_bytes(self, mask: Lanes) -> Lanes:
        key = "bytes", mask
        if key not in self._built:
            self._built[key] = mask.to(F16).to(I8, saturate=True).view(I1)
        return self._built[key]

    def wrap(self, value: SSAValue) -> Lanes:
        """A value from outside the recipes: an argument, or what a load gave."""
        lanes = Lanes(self, value)
        return self.to_mask(lanes) if lanes.element.is_bool else lanes


def _unchanged(function: str, operands: Sequence[Lanes]) -> Lanes | None:
    """The operand that is the result, where recipes multiply by 1 or add an integer 0."""
    if function == "mul" or (function == "add" and operands[0].element.is_int):
        for kept, other in (operands, operands[::-1]):
            if other.constant is not None and other.constant == (function == "mul"):
                return kept
    return None
