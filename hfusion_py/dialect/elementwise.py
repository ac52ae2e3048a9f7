"""What all element-wise ops have in common: one way to state their meaning."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, TypeVar

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.parser import Parser

from hfusion_py.dialect.attributes import FlagsAttr, KeywordAttr
from hfusion_py.dialect.faults import Invalid
from hfusion_py.dialect.types import element_of
from hfusion_py.errors import did_you_mean
from hfusion_py.numerics.elements import I1, I8, Element
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode

V = TypeVar("V")


class ElementwiseOp(Operation):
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

    def verify_(self) -> None:
        if len(self.ins) != self.ARITY:
            raise Invalid(f"takes {self.ARITY} input{'s' * (self.ARITY > 1)}, not {len(self.ins)}")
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
