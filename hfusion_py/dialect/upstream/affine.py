"""The `affine` ops that compute an index. xDSL lacks `max`, and the three share one class."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import AffineMapAttr, IndexType
from xdsl.ir import Dialect, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.interfaces import ByAncestry
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import INDEX


class AffineOp(IRDLOperation, metaclass=ByAncestry):
    """`name map(dimensions)[symbols]`"""

    arguments = var_operand_def(IndexType)
    map_attr = prop_def(AffineMapAttr, prop_name="map")
    result = result_def(IndexType)

    traits = traits_def(Pure())

    def __init__(self, map: AffineMap, arguments: Sequence[SSAValue]) -> None:
        super().__init__(
            operands=[arguments], result_types=[INDEX], properties={"map": AffineMapAttr(map)}
        )

    @property
    def map(self) -> AffineMap:
        return self.map_attr.data

    def evaluate(self, arguments: Sequence[int]) -> int:
        """The result, given the dimensions and then the symbols."""
        split = self.map.num_dims
        try:
            return self.choose(self.map.eval(arguments[:split], arguments[split:]))
        except ZeroDivisionError:
            raise error_at(self, f"{self.name} divides by zero") from None

    def choose(self, results: Sequence[int]) -> int:
        return results[0]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, map = parser.pos, parser.parse_attribute()
        if not isinstance(map, AffineMapAttr):
            parser.raise_error("expected an affine_map", start)
        arguments = syntax.parse_indices(parser, parser.Delimiter.PAREN)
        if len(arguments) != map.data.num_dims:
            parser.raise_error(f"the map takes {map.data.num_dims} dimensions", start)
        if parser._current_token.text == "[":
            arguments += syntax.parse_indices(parser, parser.Delimiter.SQUARE)
        op = cls(map.data, arguments)
        op.attributes = parser.parse_optional_attr_dict()
        return op

    def print(self, printer: Printer) -> None:
        dimensions = self.map.num_dims
        syntax.write(printer, " ", self.map_attr, "(", self.arguments[:dimensions], ")")
        if self.map.num_symbols:
            syntax.write(printer, "[", self.arguments[dimensions:], "]")
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        if len(self.arguments) != (count := self.map.num_dims + self.map.num_symbols):
            raise Invalid(f"the map takes {count} operands, not {len(self.arguments)}")
        if not self.map.results:
            raise Invalid("the map must have a result")


@irdl_op_definition
class ApplyOp(AffineOp):
    name = "affine.apply"

    def verify_(self) -> None:
        super().verify_()
        if len(self.map.results) > 1:
            raise Invalid("the map must have one result")


@irdl_op_definition
class MinOp(AffineOp):
    name = "affine.min"

    def choose(self, results: Sequence[int]) -> int:
        return min(results)


@irdl_op_definition
class MaxOp(AffineOp):
    name = "affine.max"

    def choose(self, results: Sequence[int]) -> int:
        return max(results)


Affine = Dialect("affine", [ApplyOp, MaxOp, MinOp])
