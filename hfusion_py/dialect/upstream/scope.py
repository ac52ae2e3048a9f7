"""The vendor's `scope` dialect. A scope groups ops for its scheduler, and changes no value."""

from typing import Self

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    region_def,
    traits_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.base import bodies
from hfusion_py.dialect.effects import OperandEffects


@irdl_op_definition
class ReturnOp(bodies.TerminatorOp):
    name = "scope.return"


@irdl_op_definition
class ScopeOp(IRDLOperation):
    """`%y = scope.scope : () -> f32 { ... scope.return %x : f32 }` runs its body once."""

    name = "scope.scope"

    res = var_result_def()
    body = region_def("single_block")
    no_inline = opt_prop_def(UnitAttr)

    traits = traits_def(OperandEffects())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        parser.parse_punctuation(":")
        op = cls.create(
            result_types=parser.parse_function_type().outputs.data,
            regions=[bodies.terminated(parser.parse_region(), ReturnOp)],
            attributes=parser.parse_optional_attr_dict(),
        )
        bodies.claim_properties(op, parser)
        return op

    def print(self, printer: Printer) -> None:
        printer.print_string(" : ")
        printer.print_function_type((), self.result_types)
        printer.print_string(" ")
        printer.print_region(self.body)
        printer.print_op_attributes(self.attributes | self.properties)

    def verify_(self) -> None:
        bodies.verify_body(self.body, [], ReturnOp, self.result_types)


Scope = Dialect("scope", [ScopeOp, ReturnOp])
