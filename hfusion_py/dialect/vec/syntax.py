"""What the custom forms of `vec` ops share."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IndexType, i64
from xdsl.ir import Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from hfusion_py.dialect.base.syntax import int_array, ints_in, values_in
from hfusion_py.dialect.vec.types import Index


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def ints(array: DenseArrayBase) -> tuple[int, ...]:
    if array.elt_type is i64:
        return ints_in(array)
    return tuple(int(number) for number in array.elt_type.iter_unpack(array.data.data))


def split_indices(indices: Sequence[Index]) -> tuple[DenseArrayBase, list[SSAValue]]:
    """The static entries, with a marker in place of each dynamic one, and the dynamic ones."""
    return int_array(indices), values_in(indices)


def join_indices(static: DenseArrayBase, dynamic: Sequence[SSAValue]) -> tuple[Index, ...]:
    numbers = ints(static)
    require(numbers.count(DYNAMIC_INDEX) <= len(dynamic), "a dynamic index has no value")
    rest = iter(dynamic)
    return tuple(next(rest) if number == DYNAMIC_INDEX else number for number in numbers)


def parse_index(parser: Parser) -> Index:
    value = parser.parse_optional_operand(IndexType())
    if value is not None:
        return value
    number = parser.parse_integer(allow_boolean=False)
    if abs(number) >= 2**63:
        parser.raise_error("this index does not fit 64 bits")
    return number


def parse_indices(parser: Parser) -> list[Index]:
    return parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_index(parser))


def print_index(printer: Printer, index: Index) -> None:
    if isinstance(index, int):
        printer.print_string(str(index))
    else:
        printer.print_ssa_value(index)


def print_indices(printer: Printer, indices: Iterable[Index]) -> None:
    with printer.in_square_brackets():
        printer.print_list(indices, lambda index: print_index(printer, index))


def parse_value(parser: Parser) -> SSAValue:
    """An operand whose type is not written, since its definition came first."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"{operand.span.text} is not defined here", operand.span)
    return values[operand.index]


def parse_operands(parser: Parser) -> list[SSAValue]:
    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, lambda: parse_value(parser))


def print_operands(printer: Printer, operands: Iterable[SSAValue]) -> None:
    with printer.in_parens():
        printer.print_list(operands, printer.print_ssa_value)


def print_tail(printer: Printer, op: Operation) -> None:
    """The attribute dictionary and the result types."""
    printer.print_op_attributes(op.attributes)
    if op.results:
        printer.print_string(" : ")
        printer.print_list(op.result_types, printer.print_attribute)
