"""Element-wise ops written `name %a, %b : type`, as those of `arith` and `math` are."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import Pure

from hfusion_py.dialect.attributes import FastMathAttr, FlagsAttr, OverflowAttr
from hfusion_py.dialect.base.checks import FLOAT, INT, TypeFamily, verify_type
from hfusion_py.dialect.base.elementwise import ElementwiseOp, V, convert
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.types import scalar_type, with_element
from hfusion_py.numerics import formulas
from hfusion_py.numerics.elements import I1, I8
from hfusion_py.numerics.emitter import Emitter
from hfusion_py.numerics.terms import Term

FASTMATH: Mapping[str, type[Attribute]] = {"fastmath": FastMathAttr}
OVERFLOW: Mapping[str, type[Attribute]] = {"overflowFlags": OverflowAttr}
EXACT, NONNEGATIVE = {"exact": "isExact"}, {"nneg": "nonNeg"}

_FLAGS: dict[str, tuple[str, type[FlagsAttr]]] = {
    "fastmath": ("fastmath", FastMathAttr),
    "overflowFlags": ("overflow", OverflowAttr),
}


def parse_flags(parser: Parser, keys: Sequence[str]) -> dict[str, Attribute]:
    return {
        key: kind(kind.parse_parameter(parser))
        for key, (keyword, kind) in _FLAGS.items()
        if key in keys and parser.parse_optional_keyword(keyword)
    }


class ArithOp(ElementwiseOp):
    """`name operands flags {attributes} : types`, on scalars or tensors, with one result."""

    traits = traits_def(Pure())

    PROMISES: ClassVar[Mapping[str, str]] = {}
    """Flags of later MLIR, such as `exact`, and their property names. Parsing drops them."""

    def claim_properties(self, parser: Parser) -> None:
        for key in self.PROMISES.values():
            self.properties.pop(key, None)
            self.attributes.pop(key, None)
        super().claim_properties(parser)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        start = parser.pos
        names = cls.parse_operands(parser, properties)
        for word in cls.PROMISES.keys() - {"overflow"}:
            parser.parse_optional_keyword(word)
        properties |= parse_flags(parser, [*cls.PROPERTIES, *cls.PROMISES.values()])
        attributes = parser.parse_optional_attr_dict()
        *types, result = cls.parse_types(parser)
        op = cls.create(
            operands=parser.resolve_operands(names, types, start),
            result_types=[result],
            properties=properties,
            attributes=attributes,
        )
        op.claim_properties(parser)
        return op

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        names = [parser.parse_unresolved_operand()]
        for _ in range(1, cls.ARITY):
            parser.parse_punctuation(",")
            names.append(parser.parse_unresolved_operand())
        return names

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        """The types of the operands, then that of the result."""
        parser.parse_punctuation(":")
        return [parser.parse_type()] * (cls.ARITY + 1)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        self.print_operands(printer)
        for key, attr in self.properties.items():
            if isinstance(attr, FlagsAttr):
                printer.print_string(f" {_FLAGS[key][0]}<{attr.data}>")
        printer.print_op_attributes(self.attributes)
        self.print_types(printer)

    def print_operands(self, printer: Printer) -> None:
        printer.print_list(self.ins, printer.print_ssa_value)

    def print_types(self, printer: Printer) -> None:
        printer.print_string(" : ")
        printer.print_attribute(self.ins[0].type)

    def verify_(self) -> None:
        super().verify_()
        if len(self.results) != 1:
            raise Invalid("must have one result")
        self.verify_types(self.operand_types, self.results[0].type)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        for type in ins:
            verify_type(type, result)


class UniformOp(ArithOp):
    """Applies one row of the function table to operands that have the result's type."""

    KIND: ClassVar[TypeFamily]
    function: ClassVar[str]

    def __init__(self, *ins: SSAValue) -> None:
        super().__init__(operands=ins, result_types=[ins[0].type])

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.apply(self.function, *ins)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        super().verify_types(ins, result)
        self.KIND.verify(result)


class FloatOp(UniformOp):
    KIND, PROPERTIES = FLOAT, FASTMATH


_ON_BITS = {
    **dict.fromkeys(("add", "sub", "vxor"), "vxor"),
    **dict.fromkeys(("mul", "max_signed", "min_unsigned", "vand"), "vand"),
    **dict.fromkeys(("min_signed", "max_unsigned", "vor"), "vor"),
}
"""What a function is on i1, where a set bit is 1 or -1. Any other is computed in i8."""
_ON_REDUCED_BITS = _ON_BITS | {"add": "vor", "max_signed": "vor", "min_signed": "vand"}
"""The same in a linalg.reduce, where the vendor takes sum and max as `any`."""
_UNSIGNED = ("div_unsigned", "ceildivui", "modui", "shrui")


class IntOp(UniformOp):
    KIND = INT

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        if not self.element.is_bool:
            return emit.apply(self.function, *ins)
        parent = self.parent_op()
        is_reduced = parent is not None and parent.name == "linalg.reduce"
        if on_bits := (_ON_REDUCED_BITS if is_reduced else _ON_BITS).get(self.function):
            return emit.apply(on_bits, *ins)
        wide = [convert(emit, value, I8, unsigned=self.function in _UNSIGNED) for value in ins]
        return convert(emit, emit.apply(self.function, *wide), I1)


class FormulaOp(ArithOp):
    """Its meaning is one of `numerics.formulas`, which are built from the table's functions."""

    ARITY = 1
    KIND: ClassVar[TypeFamily] = FLOAT
    FORMULA: ClassVar[formulas.Formula]
    RESULTS: ClassVar[tuple[Attribute, ...]] = ()
    """The element types that the result may have, if not that of the operands."""

    @classmethod
    def usual_result(cls, operand: Attribute) -> Attribute:
        return with_element(operand, cls.RESULTS[0]) if cls.RESULTS else operand

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        term = type(self).FORMULA(*(Term(emit, value) for value in ins))
        result: V = term.to(self.element).value
        return result

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        *ins, result = super().parse_types(parser)
        return *ins, cls.usual_result(result)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        self.KIND.verify(ins[0])
        super().verify_types(ins, ins[0])
        if (scalar := scalar_type(result)) in self.RESULTS:
            verify_type(result, with_element(ins[0], scalar))
        else:
            verify_type(result, self.usual_result(ins[0]))
