"""The base of all element-wise ops. Each states its meaning once, in `expand`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser

from hfusion_py.dialect.attributes import FlagsAttr, KeywordAttr
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.interfaces import Pattern, SizeRules, Sizes, TensorOp
from hfusion_py.dialect.types import INDEX, element_of, is_shaped
from hfusion_py.errors import did_you_mean
from hfusion_py.numerics.elements import I1, I8, Element
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS

V = TypeVar("V")


class ElementwiseOp(TensorOp):
    """An op that computes each element of its result from the same element of its inputs.

    Programs are mostly made of these, so they are declared by class variables and not through
    IRDL, which is several times slower to import, build and verify.
    """

    ARITY: ClassVar[int]
    PROPERTIES: ClassVar[Mapping[str, type[Attribute]]] = {}

    @property
    def ins(self) -> Sequence[SSAValue]:
        return tuple(self.operands)

    @property
    def init(self) -> SSAValue | None:
        """The `outs` operand; None for an op in the style of arith."""
        return None

    @property
    def element(self) -> Element:
        """The element type of what the op computes."""
        return element_of((self.init or self.results[0]).type)

    @property
    def pattern(self) -> Pattern:
        type = self.results[0].type
        return Pattern.MAP if is_shaped(type) else Pattern.HOST if type == INDEX else Pattern.SCALAR

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.ins

    def result_shape(self, rules: SizeRules) -> Sizes:
        shapes = [rules.shape(value) for value in self.ins]
        shape = max(shapes, key=len) if self.init is None else rules.shape(self.init)
        for number, other in enumerate(shapes):
            if other and other != shape:
                rules.require_equal(other, shape, f"input {number} and the output")
        return shape

    @abstractmethod
    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        """The op's whole meaning in primitive steps, given a value for each of `self.ins`."""

    def word(self, key: str, default: str) -> str:
        """The word that the keyword property `key` holds."""
        attr = self.properties.get(key)
        return attr.data if isinstance(attr, KeywordAttr) else default

    def claim_properties(self, parser: Parser) -> None:
        """After parsing: move the op's own attributes into its properties."""
        for key in self.PROPERTIES:
            if key in self.attributes and key not in self.properties:
                self.properties[key] = self.attributes.pop(key)
            if isinstance(flags := self.properties.get(key), FlagsAttr) and flags.data == "none":
                del self.properties[key]

    def verify_arity(self) -> None:
        if len(self.ins) != self.ARITY:
            raise Invalid(f"takes {self.ARITY} input{'s' * (self.ARITY > 1)}, not {len(self.ins)}")

    def verify_(self) -> None:
        self.verify_arity()
        if self.regions:
            raise Invalid("takes no region")
        for key, attr in self.properties.items():
            if (expected := self.PROPERTIES.get(key)) is None:
                raise Invalid(f"has no property '{key}'", did_you_mean(key, self.PROPERTIES))
            if not isinstance(attr, expected):
                raise Invalid(f"'{key}' must be a #{expected.name}, not {attr}", self.fix_for(attr))

    def fix_for(self, misplaced: Attribute) -> str | None:
        """The hint for a property of the wrong kind."""
        return None


def convert(emit: Emitter[V], value: V, to: Element, *, unsigned: bool = False) -> V:
    """The conversion that arith's casts make, and linalg's and hfusion's ops imply.

    Unlike `hfusion.cast` it truncates toward zero, takes a signed i1 as -1 or 0, and narrows to i1
    by keeping the lowest bit.
    """
    source = emit.element(value)
    if source is to or source == to:
        return value
    if source.is_bool:
        if unsigned:
            return emit.cast(value, to, CastRule())
        return emit.apply("select", value, emit.constant(-1, to), emit.constant(0, to))
    if to.is_bool:
        whole = value if source.is_int else convert(emit, value, I8, unsigned=unsigned)
        lowest = emit.apply("vand", whole, emit.constant(1, emit.element(whole)))
        return emit.cast(lowest, I1, CastRule())
    if source.is_float and to.is_int:
        return emit.cast(value, to, CastRule(RoundMode.TRUNC, to_unsigned=unsigned))
    widens = source.is_int and (to.is_float or to.bits > source.bits)
    return emit.cast(value, to, CastRule(from_unsigned=unsigned and widens))


class _Traced(NamedTuple):
    element: Element
    function: str | None = None
    operands: tuple["_Traced", ...] = ()
    input: int | None = None


class _Tracer(Emitter[_Traced]):
    def element(self, value: _Traced) -> Element:
        return value.element

    def constant(self, number: int | float, element: Element) -> _Traced:
        return _Traced(element)

    def apply(self, function: str, *operands: _Traced) -> _Traced:
        return _Traced(FUNCTIONS[function].result(operands[-1].element), function, operands)

    def cast(self, value: _Traced, to: Element, rule: CastRule) -> _Traced:
        return _Traced(to)

    def bitcast(self, value: _Traced, to: Element) -> _Traced:
        return _Traced(to)


def function_of(op: ElementwiseOp) -> str | None:
    """The function, if all that `op` does is to apply one to its inputs as they are."""
    ins = tuple(_Traced(element_of(value.type), input=n) for n, value in enumerate(op.ins))
    last = op.expand(_Tracer(), ins)
    return last.function if last.operands == ins else None
