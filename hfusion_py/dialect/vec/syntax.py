"""What the custom forms of `vec` ops share."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase
from xdsl.ir import Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from hfusion_py.dialect.base.syntax import int_array, ints_in, parse_mixed, values_in, write
from hfusion_py.dialect.vec.types import Index


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def split_indices(indices: Sequence[Index]) -> tuple[DenseArrayBase, list[SSAValue]]:
    """The static entries, with a marker in place of each dynamic one, and the dynamic ones."""
    return int_array(indices), values_in(indices)


def join_indices(static: DenseArrayBase, dynamic: Sequence[SSAValue]) -> tuple[Index, ...]:
    numbers = ints_in(static)
    require(numbers.count(DYNAMIC_INDEX) <= len(dynamic), "a dynamic index has no value")
    rest = iter(dynamic)
    return tuple(next(rest) if number == DYNAMIC_INDEX else number for number in numbers)


def parse_indices(parser: Parser) -> list[Index]:
    return parse_mixed(parser, parser.Delimiter.SQUARE)


def parse_value(parser: Parser) -> SSAValue:
    """An operand whose type is not written, since its definition came first."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"{operand.span.text} is not defined here", operand.span)
    return values[operand.index]


def parse_operands(parser: Parser) -> list[SSAValue]:
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))


def print_tail(printer: Printer, op: Operation) -> None:
    """The attribute dictionary and the result types."""
    printer.print_op_attributes(op.attributes)
    if op.results:
        write(printer, " : ", op.result_types)
