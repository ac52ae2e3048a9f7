"""Ops written `ins(...) outs(...)`, as hfusion's and linalg's are. `outs` is the destination."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, IntegerType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.attributes import FUNCTION_OPS, KeywordAttr, how_to_write, keyword
from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.checks import (
    results_for,
    verify_arithmetic_type,
    verify_condition,
    verify_conversion,
    verify_destinations,
    verify_function,
    verify_same_elements,
    verify_same_width,
)
from hfusion_py.dialect.base.elementwise import ElementwiseOp, V, convert
from hfusion_py.dialect.base.faults import Invalid, Unreadable
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import TensorOp
from hfusion_py.dialect.types import element_of, scalar_type, shape_of, shapes_agree
from hfusion_py.errors import did_you_mean
from hfusion_py.numerics.emitter import Emitter


class DestinationOp(TensorOp, IRDLOperation):
    """An op whose last operand is its one destination."""

    traits = traits_def(OperandEffects())

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return self.operands[-1:]


class StructuredOp(ElementwiseOp):
    """`name {attributes} ins(...) outs(...) -> type`. The scalar region is implied, not held."""

    traits = traits_def(OperandEffects())

    ALIASES: ClassVar[Mapping[str, str]] = {}
    """The keys that the vendor's guide uses for properties."""
    DEFAULTS: ClassVar[Mapping[str, str]] = {}
    """The word that each keyword property has when it is left out."""

    def __init__(
        self,
        ins: Sequence[SSAValue],
        init: SSAValue,
        properties: Mapping[str, Attribute] | None = None,
    ) -> None:
        super().__init__(
            operands=(*ins, init), result_types=results_for([init]), properties=properties or {}
        )

    @property
    def ins(self) -> Sequence[SSAValue]:
        return tuple(self._operands)[:-1]

    @property
    def init(self) -> SSAValue:
        return self._operands[-1]

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return (self.init,)

    def setting(self, key: str) -> str:
        return self.word(key, self.DEFAULTS[key])

    def converted(self, emit: Emitter[V], ins: Sequence[V]) -> list[V]:
        """The inputs in the element type of `outs`."""
        element, cast = self.element, self.word("cast", "cast_signed")
        if cast == "bitcast":
            return [emit.bitcast(value, element) for value in ins]
        unsigned = cast == "cast_unsigned"
        return [convert(emit, value, element, unsigned=unsigned) for value in ins]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_properties_dict() | parser.parse_optional_attr_dict()
        ins = syntax.parse_group(parser, "ins")
        start = parser.pos
        inits = syntax.parse_group(parser, "outs")
        if len(inits) != 1:
            parser.raise_error("expected one destination, as in outs(%init : type)", start)
        attributes |= parser.parse_optional_attr_dict()
        cls._parse_trailing(parser, attributes)
        types = syntax.parse_arrow_types(parser)
        cls._parse_trailing(parser, attributes)
        op = cls.create(
            operands=(*ins, *inits),
            result_types=results_for(inits) if types is None else types,
            attributes=attributes,
        )
        op.claim_properties(parser)
        return op

    @classmethod
    def _parse_trailing(cls, parser: Parser, attributes: dict[str, Attribute]) -> None:
        """The guide's `unary_fn = <sqrt> cast = <cast_signed>`."""
        while (token := parser._current_token).text.isidentifier():
            parser.parse_identifier()
            if not parser.parse_optional_punctuation("="):
                parser._resume_from(token.span.start)
                return
            key = cls.ALIASES.get(token.text, token.text)
            if (kind := cls.PROPERTIES.get(key)) is None:
                hint = did_you_mean(key, [*cls.PROPERTIES, *cls.ALIASES])
                raise Unreadable(token.span, f"{cls.name} has no attribute '{key}'", hint)
            if key in attributes:
                raise Unreadable(token.span, f"'{token.text}' is given twice")
            bracketed = parser.parse_optional_punctuation("<")
            if issubclass(kind, KeywordAttr) and not parser._current_token.text.startswith("#"):
                attributes[key] = kind(kind.parse_word(parser))
            else:
                attributes[key] = parser.parse_attribute()
            if bracketed:
                parser.parse_punctuation(">")
            parser.parse_optional_punctuation(",")

    def claim_properties(self, parser: Parser) -> None:
        for holder in (self.properties, self.attributes):
            sizes = holder.pop("operandSegmentSizes", None)
            if isinstance(sizes, DenseArrayBase) and sizes.get_values() != (len(self.ins), 1):
                parser.raise_error(f"operandSegmentSizes of {self.name} must be {self.ARITY}, 1")
        super().claim_properties(parser)
        for key, attr in list(self.attributes.items()):
            if (real := self.ALIASES.get(key)) and real not in self.properties:
                self.properties[real] = self.attributes.pop(key)
                message = f"'{key}' is read as '{real}', but the vendor's tools would ignore it"
                syntax.warn(parser, message, f"write {real} = {attr}")
            elif isinstance(attr, KeywordAttr) and attr.name.startswith(("hfusion.", "linalg.")):
                self._warn_ignored(parser, key, attr)

    def _warn_ignored(self, parser: Parser, key: str, attr: KeywordAttr) -> None:
        message, hint = f"{self.name} ignores the attribute '{key}'", None
        for real, kind in self.PROPERTIES.items():
            if isinstance(attr, kind):
                message += f": '{real}' is {self.setting(real)}"
                hint = f"write {real} = {attr}"
        syntax.warn(parser, message, hint)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes | self.properties)
        *ins, init = self._operands
        syntax.print_group(printer, "ins", ins)
        syntax.print_group(printer, "outs", [init])
        syntax.print_arrow_types(printer, self.result_types)

    def verify_(self) -> None:
        super().verify_()
        ins, init = self.ins, self.init
        verify_destinations(self, ins, [init])
        shapes = [(init.type, shape_of(init.type))]
        for value in ins:
            if value.type is init.type or not (shape := shape_of(value.type)):
                continue
            for other, other_shape in shapes:
                if not shapes_agree(shape, other_shape):
                    raise Invalid(
                        f"the shapes of {value.type} and {other} differ",
                        "only scalars and rank-0 tensors are broadcast: use linalg.broadcast",
                    )
            shapes.append((value.type, shape))
        for key, attr in self.properties.items():
            if isinstance(attr, IntegerAttr) and attr.type != IntegerType(1):
                raise Invalid(f"'{key}' must be true or false")
        self.verify_elements([scalar_type(value.type) for value in ins], scalar_type(init.type))

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        """Check the scalar types. Unless an op says otherwise, its inputs convert to `out`."""
        verify = verify_same_width if self.word("cast", "") == "bitcast" else verify_conversion
        for scalar in ins:
            verify(scalar, out)

    def fix_for(self, misplaced: Attribute) -> str | None:
        if isinstance(misplaced, KeywordAttr) and type(misplaced) in FUNCTION_OPS:
            return f"write {how_to_write(misplaced.data)}"
        return None


class FunctionOp(StructuredOp):
    """Converts its inputs to the element type of `outs`, then applies the function `fun`."""

    def __init__(
        self, fun: str, ins: Sequence[SSAValue], init: SSAValue, *, unsigned: bool = False
    ) -> None:
        words = {"fun": fun, "cast": "cast_unsigned"} if unsigned else {"fun": fun}
        super().__init__(ins, init, self.keywords(words))

    @classmethod
    def keywords(cls, words: Mapping[str, str]) -> dict[str, Attribute]:
        kinds = {key: k for key, k in cls.PROPERTIES.items() if issubclass(k, KeywordAttr)}
        return {key: keyword(kinds[key], word) for key, word in words.items()}

    @property
    def fun(self) -> str:
        """The function as it is written."""
        return self.setting("fun")

    @property
    def function(self) -> str:
        """The row of the function table that `fun` stands for on this element type."""
        return self.fun

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.apply(self.function, *self.converted(emit, ins))

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_arithmetic_type(out)
        super().verify_elements(ins, out)
        verify_function(self.function, element_of(out), self.fun)


class SelectingOp(StructuredOp):
    """`ins(%condition, %if_true, %if_false)`"""

    ARITY = 3

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.apply("select", *ins)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        verify_condition(ins[0])
        verify_same_elements(out, *ins[1:])


class CopyingOp(StructuredOp):
    """Converts its one input to the element type of `outs`."""

    ARITY = 1

    def __init__(self, source: SSAValue, init: SSAValue) -> None:
        super().__init__([source], init)

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return self.converted(emit, ins)[0]
