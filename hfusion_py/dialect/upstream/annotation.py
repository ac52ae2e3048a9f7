"""The vendor's `annotation` dialect."""

from collections.abc import Mapping, Sequence
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, opt_prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.base import bodies, syntax
from hfusion_py.dialect.base.faults import Invalid


@irdl_op_definition
class MarkOp(IRDLOperation):
    """Attaches attributes, or `values` under `keys`, to a value. `hfusion.CastOp` reads them."""

    name = "annotation.mark"

    source = operand_def()
    values = var_operand_def()
    keys = opt_prop_def(ArrayAttr[StringAttr])
    effects = opt_prop_def(ArrayAttr[StringAttr])

    def __init__(self, source: SSAValue, attributes: Mapping[str, Attribute]) -> None:
        super().__init__(operands=[source, []], attributes=attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, attributes = parser.parse_unresolved_operand(), parser.parse_optional_attr_dict()
        values: Sequence[SSAValue] = ()
        if parser.parse_optional_keyword("keys"):
            parser.parse_punctuation("=")
            attributes["keys"] = parser.parse_attribute()
        if parser.parse_optional_keyword("values"):
            parser.parse_punctuation("=")
            with parser.in_square_brackets():
                values = syntax.parse_typed_operands(parser)
        parser.parse_punctuation(":")
        source = parser.resolve_operand(name, parser.parse_type())
        op = cls.create(operands=[source, *values], attributes=attributes)
        bodies.claim_properties(op, parser)
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.source)
        printer.print_op_attributes(self.attributes | self.properties, reserved_attr_names=["keys"])
        if self.keys is not None:
            printer.print_string(" keys = ")
            printer.print_attribute(self.keys)
        if self.values:
            printer.print_string(" values = [")
            syntax.print_typed_operands(printer, self.values)
            printer.print_string("]")
        printer.print_string(" : ")
        printer.print_attribute(self.source.type)

    def verify_(self) -> None:
        if len(self.keys or ()) != len(self.values):
            raise Invalid("needs one key for each value")


Annotation = syntax.dialect_of("annotation", globals())
