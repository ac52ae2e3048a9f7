"""`hfusion.view`, which is our extension."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any, Self

from xdsl.dialects.builtin import DenseArrayBase, IndexType, TensorType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.checks import verify_same_elements
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.interfaces import Mixed, Pattern, SizeRules, Sizes, TensorOp
from hfusion_py.dialect.types import scalar_type, shape_of, shape_text, tensor_type


@irdl_op_definition
class ViewOp(TensorOp, IRDLOperation):
    """Each coordinate in the source is an offset plus a stride for each dimension of the result.

    Unlike a slice it may overlap itself. These are five windows of 3, each 2 after the last:

        hfusion.view %x offsets [0] sizes [5, 3] strides [[2, 1]] : tensor<11xf32> to ...

    With `strides [[1], [1]]` it is a diagonal.
    """

    name = "hfusion.view"

    source = operand_def(TensorType)
    dynamic_indices = var_operand_def(IndexType)
    static_indices = prop_def(DenseArrayBase)
    result = result_def(TensorType)

    traits = traits_def(NoMemoryEffect())

    def __init__(
        self,
        source: SSAValue,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Sequence[Mixed]],
    ) -> None:
        indices = [*offsets, *sizes, *(stride for row in strides for stride in row)]
        super().__init__(
            operands=[source, syntax.values_in(indices)],
            result_types=[tensor_type(syntax.known(sizes), scalar_type(source.type))],
            properties={"static_indices": syntax.int_array(indices)},
        )

    @property
    def pattern(self) -> Pattern:
        return Pattern.VIEW

    @property
    def _ranks(self) -> tuple[int, int]:
        return len(shape_of(self.source.type)), len(shape_of(self.result.type))

    @property
    def _indices(self) -> tuple[Mixed, ...]:
        return syntax.mix(syntax.ints_in(self.static_indices), self.dynamic_indices)

    @property
    def offsets(self) -> tuple[Mixed, ...]:
        return self._indices[: self._ranks[0]]

    @property
    def sizes(self) -> tuple[Mixed, ...]:
        return self._indices[self._ranks[0] : sum(self._ranks)]

    @property
    def strides(self) -> list[tuple[Mixed, ...]]:
        """A row for each dimension of the source."""
        (rows, columns), flat = self._ranks, self._indices[sum(self._ranks) :]
        return [flat[row * columns : (row + 1) * columns] for row in range(rows)]

    def result_shape(self, rules: SizeRules) -> Sizes:
        sizes = rules.sizes(self.sizes)
        for dim, extent in enumerate(rules.shape(self.source)):
            offset, strides = rules.index(self.offsets[dim]), map(rules.index, self.strides[dim])
            for window in bounds_of(offset, sizes, list(strides)):
                rules.require_inside(
                    (*window, extent), f"the view is out of bounds in dimension {dim}"
                )
        return sizes

    def verify_(self) -> None:
        rows, columns = self._ranks
        if len(self._indices) != rows + columns + rows * columns:
            raise Invalid(f"needs {rows} offsets, {columns} sizes and {rows} x {columns} strides")
        verify_same_elements(scalar_type(self.source.type), scalar_type(self.result.type))
        if (sizes := syntax.known(self.sizes)) != shape_of(self.result.type):
            raise Invalid(f"a view of sizes {shape_text(sizes)} cannot be a {self.result.type}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def row() -> list[Mixed]:
            return syntax.parse_mixed(parser, parser.Delimiter.SQUARE)

        start, source = parser.pos, parser.parse_unresolved_operand()
        parser.parse_keyword("offsets")
        offsets = row()
        parser.parse_keyword("sizes")
        sizes = row()
        parser.parse_keyword("strides")
        strides = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, row)
        attributes = parser.parse_optional_attr_dict()
        whole, part = syntax.parse_two_types(parser, "to")
        if [len(one) for one in strides] != [len(sizes)] * len(offsets):
            parser.raise_error("each offset takes a list of strides, one for each size", start)
        indices = [*offsets, *sizes, *(stride for one in strides for stride in one)]
        return cls.create(
            operands=[parser.resolve_operand(source, whole), *syntax.values_in(indices)],
            result_types=[part],
            properties={"static_indices": syntax.int_array(indices)},
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        syntax.write(printer, " ", self.source, " offsets [", self.offsets, "] sizes [")
        syntax.write(printer, self.sizes, "] strides [")
        printer.print_list(self.strides, lambda row: syntax.write(printer, "[", row, "]"))
        syntax.write(printer, "]", self.attributes, " : ", self.source.type, " to ")
        printer.print_attribute(self.result.type)


def bounds_of(offset: Any, sizes: Sizes, strides: Sizes) -> Iterator[Sizes]:
    """Slices, each an offset, a size and a stride, that fit a dimension just if a view does.

    They are its corners. A coordinate that moves along an empty dimension is never out of bounds.
    """
    terms = [(size, stride) for size, stride in zip(sizes, strides, strict=True) if stride != 0]
    if len(terms) < 2:
        yield offset, *(terms[0] if terms else (1, 1))
        return
    spans: dict[object, Any] = {}
    for dim, (size, stride) in enumerate(terms):
        way = f"{stride > 0}" if isinstance(stride, int) else dim
        spans[way] = spans.get(way, 0) + (size - 1) * stride
    for corner in product(*((0, span) for span in spans.values())):
        yield offset + sum(corner), prod(size for size, _ in terms), 0
