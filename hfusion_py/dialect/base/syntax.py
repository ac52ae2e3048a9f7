"""Pieces of syntax that several ops share. They work with xDSL's stock parser and printer too."""

import re
import struct
import sys
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import Any, ClassVar, Protocol, Self, TypeVar, cast, runtime_checkable

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DenseArrayBase, IntegerAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.irdl.declarative_assembly_format import (
    AttributeVariable,
    CustomDirective,
    FormatProgram,
    ParsingState,
    PrintingState,
    TypeDirective,
    VariadicOperandVariable,
    irdl_custom_directive,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.interfaces import ByAncestry, Mixed
from hfusion_py.dialect.types import INDEX, Shape, scalar_type
from hfusion_py.errors import Location, warn_at

Op = TypeVar("Op", bound=Operation)
Piece = str | Mixed | Attribute | dict[str, Attribute] | Iterable[Mixed | Attribute]
_KEPT_ARRAYS = 1024


def declare(base: type[Op], class_name: str, name: str, **members: object) -> type[Op]:
    """An op that differs from its base only in some class variables."""
    module = sys._getframe(1).f_globals["__name__"]  # as for `namedtuple`, so that it pickles
    hints = dict.fromkeys(members, ClassVar[Any])
    namespace = {"name": name, "__module__": module, "__annotations__": hints, **members}
    return type(class_name, (base,), namespace)


@irdl_custom_directive
class MixedList(CustomDirective):
    """`[%i, 4]`. xDSL's `DynamicIndexList` is slower, and wraps a number past 63 bits."""

    dynamic_position: VariadicOperandVariable
    static_position: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        entries = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE,
            lambda: parser.parse_optional_unresolved_operand() or parse_int(parser),
        )
        self.dynamic_position.set(state, [e for e in entries if not isinstance(e, int)])
        static = tuple(e if isinstance(e, int) else None for e in entries)
        self.static_position.set(state, _packed(static))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        state.print_whitespace(printer)
        static: Any = self.static_position.get(op)
        write(printer, "[", mix(ints_in(static), self.dynamic_position.get(op)), "]")


@irdl_custom_directive
class IntLists(CustomDirective):
    """`[[0, 1], [2]]`. xDSL would print each number's type."""

    lists: AttributeVariable

    def parse(self, parser: Parser, state: ParsingState) -> None:
        square = parser.Delimiter.SQUARE
        lists = parser.parse_comma_separated_list(square, lambda: parse_ints(parser))
        self.lists.set(state, int_lists(lists))

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        state.print_whitespace(printer)
        lists: Any = self.lists.get(op)
        printer.print_string(str([[n.value.data for n in numbers] for numbers in lists]))


@irdl_custom_directive
class Holding(CustomDirective):
    """The type of a tensor or memref, which also gives that of the elements read or written."""

    shaped: TypeDirective
    elements: TypeDirective

    def parse(self, parser: Parser, state: ParsingState) -> None:
        type, inner = parser.parse_type(), self.elements.inner
        is_list = isinstance(inner, VariadicOperandVariable)
        count = len(state.operands[inner.index] or ()) if is_list else 1  # type: ignore[attr-defined]
        self.shaped.set(state, [type])
        self.elements.set(state, [scalar_type(type)] * count)

    def print(self, printer: Printer, state: PrintingState, op: IRDLOperation) -> None:
        self.shaped.print(printer, state, op)


class FormattedOp(IRDLOperation, metaclass=ByAncestry):
    """`FORMAT` is xDSL's `assembly_format`, compiled on first use so that importing stays quick.

    It has two shorthands for operands that are written with their types:

        `ins`($a, $b)         ins(%a, %b : type, type)
        typed($a, [$list])    %a : type, [%x, %y : type, type]
    """

    FORMAT: ClassVar[str]

    custom_directives = (MixedList, IntLists, Holding)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        try:
            return _format_of(cls).parse(parser, cls)
        except (ValueError, VerifyException) as error:  # By now the parser is on the next line.
            parser.raise_error(f"{cls.name}: {error}", start)

    def print(self, printer: Printer) -> None:
        _format_of(type(self)).print(printer, self)


@cache
def _format_of(op_class: type[FormattedOp]) -> FormatProgram:
    text = re.sub(r"(`\w+`)\((.*?)\)", _expand_clause, op_class.FORMAT)
    text = re.sub(r"typed\((.*?)\)", _expand_typed, text)
    return FormatProgram.from_str(text, op_class.get_irdl_definition())


def _with_types(*operands: str) -> str:
    types = (f"type({operand.removesuffix('^')})" for operand in operands)
    return f"{' `,` '.join(operands)} `:` {' `,` '.join(types)}"


def _expand_clause(match: re.Match[str]) -> str:
    return f"{match[1]} `(` {_with_types(*match[2].split(', '))} `)`"


def _expand_typed(match: re.Match[str]) -> str:
    return " `,` ".join(
        f"`[` {_with_types(entry[1:-1])} `]`" if entry.startswith("[") else _with_types(entry)
        for entry in match[1].split(", ")
    )


@runtime_checkable
class _Locating(Protocol):
    def note_warning(self) -> Location: ...


def warn(parser: Parser, message: str, hint: str | None = None) -> None:
    """Warn about the op being read."""
    place = parser.note_warning() if isinstance(parser, _Locating) else None
    warn_at(place, message, hint)


def write(printer: Printer, *pieces: Piece) -> None:
    """Prints each piece: text as it is, a list with commas, and a dict as an op's attributes."""
    for piece in pieces:
        if isinstance(piece, str | int):
            printer.print_string(str(piece))
        elif isinstance(piece, dict):
            printer.print_op_attributes(piece)
        elif isinstance(piece, SSAValue):
            printer.print_ssa_value(piece)
        elif isinstance(piece, Attribute):
            printer.print_attribute(piece)
        else:
            printer.print_list(piece, lambda entry: write(printer, entry))


def parse_typed_operands(parser: Parser) -> Sequence[SSAValue]:
    """`%a, %b : type, type`"""
    start = parser.pos
    names = [parser.parse_unresolved_operand()]
    while parser.parse_optional_punctuation(","):
        names.append(parser.parse_unresolved_operand())
    parser.parse_punctuation(":")
    types = [parser.parse_type()]
    while parser.parse_optional_punctuation(","):
        types.append(parser.parse_type())
    return parser.resolve_operands(names, types, start)


def print_typed_operands(printer: Printer, values: Sequence[SSAValue]) -> None:
    printer.print_list(values, printer.print_ssa_value)
    printer.print_string(" : ")
    printer.print_list([value.type for value in values], printer.print_attribute)


def parse_group(parser: Parser, keyword: str) -> Sequence[SSAValue]:
    """`ins(%a : type)`, which may be empty or left out."""
    if not parser.parse_optional_keyword(keyword):
        return ()
    parser.parse_punctuation("(")
    if parser.parse_optional_punctuation(")"):
        return ()
    values = parse_typed_operands(parser)
    parser.parse_punctuation(")")
    return values


def print_group(printer: Printer, keyword: str, values: Sequence[SSAValue]) -> None:
    if values:
        printer.print_string(f" {keyword}(")
        print_typed_operands(printer, values)
        printer.print_string(")")


def parse_arrow_types(parser: Parser) -> Sequence[Attribute] | None:
    """`-> type` or `-> (type, type)`, if it is there."""
    if not parser.parse_optional_punctuation("->"):
        return None
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [parser.parse_type()] if types is None else types


def print_arrow_types(printer: Printer, types: Sequence[Attribute], parens: bool = False) -> None:
    if types:
        parens = parens or len(types) > 1
        printer.print_string(" -> (" if parens else " -> ")
        printer.print_list(types, printer.print_attribute)
        printer.print_string(")" if parens else "")


def parse_two_types(parser: Parser, word: str) -> tuple[Attribute, Attribute]:
    """`: type to type`"""
    parser.parse_punctuation(":")
    first = parser.parse_type()
    parser.parse_characters(word)
    return first, parser.parse_type()


def parse_indices(parser: Parser, brackets: Parser.Delimiter) -> list[SSAValue]:
    """`[%i, %j]` or `(%i, %j)`"""
    return parser.parse_comma_separated_list(brackets, lambda: parser.parse_operand(INDEX))


def parse_int(parser: Parser) -> int:
    start = parser.pos
    value = parser.parse_integer(allow_boolean=False)
    if abs(value) >= 1 << 63:
        parser.raise_error("this integer does not fit in 64 bits", start)
    return value


def parse_ints(parser: Parser) -> list[int]:
    return parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_int(parser))


def parse_value_or_int(parser: Parser) -> Mixed:
    return parser.parse_optional_operand(INDEX) or parse_int(parser)


def parse_mixed(parser: Parser, brackets: Parser.Delimiter) -> list[Mixed]:
    """`(%i, 4)`"""
    return parser.parse_comma_separated_list(brackets, lambda: parse_value_or_int(parser))


def values_in(entries: Iterable[Mixed]) -> list[SSAValue]:
    return [e for e in entries if type(e) is not int and isinstance(e, SSAValue)]


def known(entries: Iterable[Mixed]) -> Shape:
    """The entries, with None for each that is known only at run time."""
    return tuple(e if type(e) is int or not isinstance(e, SSAValue) else None for e in entries)


def int_array(entries: Iterable[Mixed]) -> DenseArrayBase[Any]:
    """`array<i64: ...>`, with MLIR's marker in the place of each value."""
    return _packed(known(entries))


@lru_cache(_KEPT_ARRAYS)
def _packed(entries: Shape) -> DenseArrayBase[Any]:
    return DenseArrayBase.from_list(i64, [DYNAMIC_INDEX if e is None else e for e in entries])


def int_lists(lists: Iterable[Iterable[int]]) -> Attribute:
    return _nested(tuple(map(tuple, lists)))


@lru_cache(_KEPT_ARRAYS)
def _nested(lists: tuple[tuple[int, ...], ...]) -> Attribute:
    return ArrayAttr(ArrayAttr(IntegerAttr(n, i64) for n in numbers) for numbers in lists)


def ints_in(array: DenseArrayBase[Any]) -> tuple[int, ...]:
    if array.elt_type is not i64 and array.elt_type != i64:
        raise Invalid(f"expected an array<i64>, not {array}")
    packed = array.data.data
    return struct.unpack(f"<{len(packed) // 8}q", packed)


def mix(static: Sequence[int | None], values: Sequence[SSAValue]) -> tuple[Mixed, ...]:
    """`static` with one of `values` in the place of each dynamic entry."""
    holes = static.count(None) + static.count(DYNAMIC_INDEX)
    if holes != len(values):
        raise Invalid(
            f"needs one index operand per dynamic entry: {holes}, but it has {len(values)}"
        )
    if not holes:
        return cast(tuple[int, ...], tuple(static))
    rest = iter(values)
    return tuple([next(rest) if e is None or e == DYNAMIC_INDEX else e for e in static])
