"""The loops and branches of Triton-style kernels. They are read and printed, not run."""

from typing import Self

from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from hfusion_py.dialect import bodies, syntax
from hfusion_py.dialect.arith_base import INT, verify_type
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.faults import Invalid
from hfusion_py.dialect.types import INDEX


@irdl_op_definition
class YieldOp(bodies.TerminatorOp):
    name = "scf.yield"


def _terminated(region: Region) -> Region:
    """A yield of nothing may be left out of the text."""
    if not region.blocks:
        region.add_block(Block())
    if not isinstance(region.block.last_op, YieldOp):
        region.block.add_op(YieldOp())
    return region


def _print_region(printer: Printer, region: Region) -> None:
    last = region.block.last_op
    printer.print_string(" ")
    printer.print_region(
        region,
        print_entry_block_args=False,
        print_block_terminators=last is not None and bool(last.operands or last.attributes),
    )


@irdl_op_definition
class ForOp(IRDLOperation):
    name = "scf.for"

    lower = operand_def()
    upper = operand_def()
    step = operand_def()
    inits = var_operand_def()
    res = var_result_def()
    body = region_def("single_block")

    traits = traits_def(OperandEffects())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        arguments: list[Parser.UnresolvedArgument] = []
        names: list[UnresolvedOperand] = []

        def parse_assignment() -> None:
            arguments.append(parser.parse_argument(expect_type=False))
            parser.parse_punctuation("=")
            names.append(parser.parse_unresolved_operand())

        parse_assignment()
        for keyword in ("to", "step"):
            parser.parse_keyword(keyword)
            names.append(parser.parse_unresolved_operand())
        if parser.parse_optional_keyword("iter_args"):
            parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_assignment)
        types = syntax.parse_arrow_types(parser) or []
        counter = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        operands = parser.resolve_operands(names, [counter] * 3 + list(types), start)
        body = parser.parse_region(
            [name.resolve(type) for name, type in zip(arguments, [counter, *types], strict=True)]
        )
        return cls.create(
            operands=operands,
            result_types=types,
            regions=[_terminated(body)],
            attributes=parser.parse_optional_attr_dict(),
        )

    def print(self, printer: Printer) -> None:
        def print_assignment(pair: tuple[SSAValue, SSAValue]) -> None:
            printer.print_list(pair, printer.print_ssa_value, " = ")

        counter, *carried = self.body.block.args
        printer.print_string(" ")
        print_assignment((counter, self.lower))
        for keyword, value in (("to", self.upper), ("step", self.step)):
            printer.print_string(f" {keyword} ")
            printer.print_ssa_value(value)
        if carried:
            with printer.delimited(" iter_args(", ")"):
                printer.print_list(zip(carried, self.inits, strict=True), print_assignment)
            syntax.print_arrow_types(printer, self.result_types, parens=True)
        if counter.type != INDEX:
            printer.print_string(" : ")
            printer.print_attribute(counter.type)
        _print_region(printer, self.body)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        counter, carried = self.lower.type, self.result_types
        INT.verify(counter)
        for bound in (self.upper, self.step):
            verify_type(bound.type, counter)
        if tuple(carried) != tuple(init.type for init in self.inits):
            raise Invalid("the results must have the types of iter_args")
        bodies.verify_body(self.body, [counter, *carried], YieldOp, carried)


@irdl_op_definition
class IfOp(IRDLOperation):
    name = "scf.if"

    condition = operand_def(i1)
    res = var_result_def()
    then_region = region_def("single_block")
    else_region = region_def()

    traits = traits_def(OperandEffects())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.parse_operand(i1)
        types = syntax.parse_arrow_types(parser) or []
        then = _terminated(parser.parse_region())
        has_else = parser.parse_optional_keyword("else")
        return cls.create(
            operands=[condition],
            result_types=types,
            regions=[then, _terminated(parser.parse_region()) if has_else else Region()],
            attributes=parser.parse_optional_attr_dict(),
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.condition)
        syntax.print_arrow_types(printer, self.result_types, parens=True)
        _print_region(printer, self.then_region)
        if self.else_region.blocks:
            printer.print_string(" else")
            _print_region(printer, self.else_region)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        if self.results and not self.else_region.blocks:
            raise Invalid("needs an else region to give results")
        for region in self.regions:
            if region.blocks:
                bodies.verify_body(region, [], YieldOp, self.result_types)


Scf = syntax.dialect_of("scf", globals())
