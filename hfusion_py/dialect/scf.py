"""The `scf` dialect: loops and branches."""

from collections.abc import Sequence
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
from xdsl.traits import IsTerminator, NoMemoryEffect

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


def _parse_assignment(parser: Parser) -> tuple[Parser.UnresolvedArgument, UnresolvedOperand]:
    argument = parser.parse_argument(expect_type=False)
    parser.parse_punctuation("=")
    return argument, parser.parse_unresolved_operand()


def _print_assignments(
    printer: Printer, arguments: Sequence[SSAValue], values: Sequence[SSAValue]
) -> None:
    printer.print_list(
        zip(arguments, values, strict=True),
        lambda pair: printer.print_list(pair, printer.print_ssa_value, " = "),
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
        first, lower = _parse_assignment(parser)
        arguments, names = [first], [lower]
        for keyword in ("to", "step"):
            parser.parse_keyword(keyword)
            names.append(parser.parse_unresolved_operand())
        if parser.parse_optional_keyword("iter_args"):
            for argument, init in parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: _parse_assignment(parser)
            ):
                arguments.append(argument)
                names.append(init)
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
        counter, *carried = self.body.block.args
        printer.print_string(" ")
        _print_assignments(printer, [counter], [self.lower])
        for keyword, value in (("to", self.upper), ("step", self.step)):
            printer.print_string(f" {keyword} ")
            printer.print_ssa_value(value)
        if carried:
            with printer.delimited(" iter_args(", ")"):
                _print_assignments(printer, carried, self.inits)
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


@irdl_op_definition
class ConditionOp(IRDLOperation):
    name = "scf.condition"
    condition = operand_def(i1)
    arguments = var_operand_def()
    traits = traits_def(IsTerminator(), NoMemoryEffect())
    assembly_format = "`` `(` $condition `)` attr-dict ($arguments^ `:` type($arguments))?"


@irdl_op_definition
class WhileOp(IRDLOperation):
    """`before` decides whether to go on, and gives its values to `after` or as the results.

    It states no effects, so nothing drops it: a loop that only reads may wait for another program.
    """

    name = "scf.while"
    inits = var_operand_def()
    res = var_result_def()
    before = region_def("single_block")
    after = region_def("single_block")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        pairs = (
            parser.parse_optional_comma_separated_list(
                parser.Delimiter.PAREN, lambda: _parse_assignment(parser)
            )
            or []
        )
        parser.parse_punctuation(":")
        type = parser.parse_function_type()
        operands = parser.resolve_operands([name for _, name in pairs], type.inputs.data, start)
        before = parser.parse_region(
            [name.resolve(value.type) for (name, _), value in zip(pairs, operands, strict=True)]
        )
        parser.parse_keyword("do")
        after, attributes = parser.parse_region(), parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            operands=operands,
            result_types=type.outputs.data,
            regions=[before, after],
            attributes=dict(attributes.data) if attributes else {},
        )

    def print(self, printer: Printer) -> None:
        if self.inits:
            with printer.delimited(" (", ")"):
                _print_assignments(printer, self.before.block.args, self.inits)
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)
        printer.print_string(" ")
        printer.print_region(self.before, print_entry_block_args=False)
        printer.print_string(" do ")
        printer.print_region(self.after)
        printer.print_op_attributes(self.attributes, print_keyword=True)

    def verify_(self) -> None:
        bodies.verify_body(self.before, self.operand_types, ConditionOp, [i1, *self.result_types])
        bodies.verify_body(self.after, self.result_types, YieldOp, self.operand_types)


Scf = syntax.dialect_of("scf", globals())
