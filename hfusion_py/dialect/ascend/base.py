"""What every `ascend` op shares: one syntax, one constructor, and a statement of its effects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    IndexType,
    IntAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import BaseAttr, IRDLOperation, region_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.types import Pipe
from hfusion_py.dialect.base.syntax import int_array, ints_in, parse_int, write
from hfusion_py.dialect.interfaces import ByAncestry
from hfusion_py.dialect.vec import syntax
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.walk import walk

Op = TypeVar("Op", bound=Operation)


class Effects(NamedTuple):
    """What an op does to memory, and on which pipe. Barriers and launches are placed by these."""

    pipe: Pipe
    reads: Sequence[SSAValue] = ()
    writes: Sequence[SSAValue] = ()
    waits: bool = False
    """Whether its own C++ starts by waiting for the earlier calls on its pipe."""


class AscendOp(IRDLOperation, metaclass=ByAncestry):
    """Written `ascend.op label(operands) property value ... : type { body }`.

    Every setting is a declared, typed property. An attribute of any other name does not verify.
    """

    LABEL: ClassVar[str] = ""
    """The property that is written without its name."""

    def __init__(
        self,
        *operands: SSAValue,
        result: Attribute | None = None,
        arguments: Sequence[Attribute] = (),
        **properties: object,
    ) -> None:
        """Properties are plain Python values. One that is None or False is left out."""
        kinds = _properties(type(self))
        Operation.__init__(
            self,
            operands=operands,
            result_types=[] if result is None else [result],
            properties={
                name: _attribute(kinds[name], value)
                for name, value in properties.items()
                if value is not None and value is not False
            },
            regions=[Region(Block(arg_types=arguments))] if isinstance(self, RegionOp) else [],
        )

    @property
    def effects(self) -> Effects | None:
        return None

    def enclosing(self, kind: type[Op]) -> Op | None:
        around = self.parent_op()
        while around is not None and not isinstance(around, kind):
            around = around.parent_op()
        return around

    def check(self) -> None:
        """The op's own rules."""

    def verify_(self) -> None:
        require(not self.attributes, f"{self.name} has no '{min(self.attributes, default='')}'")
        for name, value in self.properties.items():
            require(not isinstance(value, IntAttr) or value.data >= 0, f"{name} is negative")
        self.check()

    def print(self, printer: Printer) -> None:
        if self.LABEL:
            _print_value(printer, self.LABEL, self.properties[self.LABEL])
        if self.operands or isinstance(self, vec.ViewOp):
            data = [value for value in self.operands if not isinstance(value.type, IndexType)]
            write(printer, "(", data, ")")
        if isinstance(self, vec.ViewOp):
            self.print_view(printer)
        for name in _properties(type(self)):
            if name in self.properties and name not in (self.LABEL, "layout"):
                printer.print_string(f" {name}")
                _print_value(printer, name, self.properties[name])
        syntax.print_tail(printer, self)
        for region in self.regions:
            printer.print_string(" ")
            if region.block.args:
                printer.print_string("with")
                with printer.in_parens():
                    printer.print_list(region.block.args, printer.print_block_argument)
                printer.print_string(" ")
            printer.print_region(region, print_entry_block_args=False, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        kinds, properties, parens = _properties(cls), {}, parser.Delimiter.PAREN
        if cls.LABEL:
            properties[cls.LABEL] = _parse_value(parser, cls.LABEL, kinds[cls.LABEL])
        listed = parser.parse_optional_comma_separated_list(
            parens, lambda: syntax.parse_value(parser)
        )
        operands = listed or []
        if issubclass(cls, vec.ViewOp):
            properties["layout"], dynamic = cls.parse_view(parser)
            operands += dynamic
        while name := parser.parse_optional_keyword_in(kinds.keys() - properties.keys()):
            properties[name] = _parse_value(parser, name, kinds[name])
        attributes = {} if issubclass(cls, RegionOp) else parser.parse_optional_attr_dict()
        types = [parser.parse_type()] if parser.parse_optional_punctuation(":") else []
        regions = []
        if issubclass(cls, RegionOp):
            arguments = []
            if parser.parse_optional_keyword("with"):
                arguments = parser.parse_comma_separated_list(parens, parser.parse_argument)
            regions.append(parser.parse_region(arguments))
        return cls.create(
            operands=operands,
            result_types=types,
            properties=properties,
            attributes=attributes,
            regions=regions,
        )


class RegionOp(AscendOp):
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def find(self, kind: type[Op]) -> Iterator[Op]:
        """The ops of that class inside this one, at any depth."""
        return (op for op in walk(self.body.block) if isinstance(op, kind))


def number(attribute: IntAttr | None) -> int:
    """Of an optional property."""
    return 0 if attribute is None else attribute.data


def numbers(attribute: DenseArrayBase | None) -> tuple[int, ...]:
    return () if attribute is None else ints_in(attribute)


@cache
def _properties(op_class: type[AscendOp]) -> dict[str, type[Any]]:
    """The attribute class of each."""
    declared = op_class.get_irdl_definition().properties
    return {
        name: one.constr.attr if isinstance(one.constr, BaseAttr) else DenseArrayBase
        for name, one in declared.items()
    }


def _attribute(kind: type[Any], value: Any) -> Attribute:
    if isinstance(value, Attribute):
        return value
    if kind is DenseArrayBase:
        return int_array(value)
    attribute: Attribute = kind() if kind is UnitAttr else kind(value)
    return attribute


def _print_value(printer: Printer, name: str, value: Attribute) -> None:
    printer.print_string(" " * (not isinstance(value, UnitAttr)))
    if isinstance(value, DenseArrayBase):
        entries = ("?" if n == DYNAMIC_INDEX else str(n) for n in numbers(value))
        printer.print_string(f"[{', '.join(entries)}]")
    elif isinstance(value, IntAttr | EnumAttribute):
        printer.print_string(str(value.data))
    elif isinstance(value, StringAttr) and name == "sym_name":
        printer.print_symbol_name(value.data)
    elif not isinstance(value, UnitAttr):
        printer.print_attribute(value)


def _parse_value(parser: Parser, name: str, kind: type[Any]) -> Attribute:
    def entry() -> int | None:
        return None if parser.parse_optional_punctuation("?") else parse_int(parser)

    value: object = None
    if kind is DenseArrayBase:
        value = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, entry)
    elif kind is IntAttr:
        value = parse_int(parser)
    elif issubclass(kind, EnumAttribute):
        value = parser.parse_str_enum(kind.enum_type)
    elif kind is SymbolRefAttr or name == "sym_name":
        value = parser.parse_symbol_name().data
    elif kind is StringAttr:
        value = parser.parse_str_literal()
    return _attribute(kind, value)
