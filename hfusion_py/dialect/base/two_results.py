"""Element-wise ops that have two results."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.ir import Attribute
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from hfusion_py.dialect.base.arith_style import parse_flags
from hfusion_py.dialect.base.checks import INT, TypeFamily, verify_type
from hfusion_py.dialect.base.elementwise import V
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.syntax import write
from hfusion_py.dialect.interfaces import SizeRules, Sizes, TensorOp
from hfusion_py.dialect.types import with_element
from hfusion_py.numerics import formulas
from hfusion_py.numerics.emitter import Emitter
from hfusion_py.numerics.terms import Term


class TwoResultOp(TensorOp):
    """`name %a, %b : type`, on scalars or tensors."""

    ARITY: ClassVar[int] = 2
    KIND: ClassVar[TypeFamily] = INT
    SECOND: ClassVar[Attribute | None] = None
    """The element type of the second result, if it is not that of the operands."""

    traits = traits_def(Pure())

    @abstractmethod
    def formula(self, *ins: Term) -> tuple[Term, Term]: ...

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> list[V]:
        return [term.value for term in self.formula(*(Term(emit, value) for value in ins))]

    def result_shape(self, rules: SizeRules) -> Sizes:
        shape = rules.shape(self.operands[0])
        rules.require_equal(rules.shape(self.operands[-1]), shape, "the inputs")
        return shape

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        names = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, parser.parse_unresolved_operand
        )
        parse_flags(parser, ["fastmath"])  # they only permit, so they may go
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        first = second = parser.parse_type()
        if cls.SECOND is not None:
            parser.parse_punctuation(",")
            second = parser.parse_type()
        operands = parser.resolve_operands(names, [first] * len(names), start)
        return cls.create(operands=operands, result_types=[first, second], attributes=attributes)

    def print(self, printer: Printer) -> None:
        shown = self.result_types[: 1 if self.SECOND is None else 2]
        write(printer, " ", self.operands, self.attributes, " : ", shown)

    def verify_(self) -> None:
        if len(self.operands) != self.ARITY or len(self.results) != 2 or self.regions:
            raise Invalid(f"takes {self.ARITY} input{'s' * (self.ARITY > 1)} and has two results")
        first, second = self.result_types
        self.KIND.verify(first)
        for type in self.operand_types:
            verify_type(type, first)
        verify_type(second, first if self.SECOND is None else with_element(first, self.SECOND))


class WideProductOp(TwoResultOp):
    """The low and the high half of the exact product."""

    UNSIGNED: ClassVar[bool]

    def formula(self, *ins: Term) -> tuple[Term, Term]:
        return ins[0] * ins[1], formulas.high_product(*ins, unsigned=self.UNSIGNED)
