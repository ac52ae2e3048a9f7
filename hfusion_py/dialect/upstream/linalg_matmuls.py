"""`linalg.matmul` and its kin: `outs` plus a sum of products."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap
from xdsl.irdl import operand_def, opt_prop_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.attributes import LinalgTypeFnAttr
from hfusion_py.dialect.base import bodies, syntax
from hfusion_py.dialect.base.checks import (
    results_for,
    verify_arithmetic_type,
    verify_conversion,
    verify_destinations,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import DestinationOp
from hfusion_py.dialect.builder import Op
from hfusion_py.dialect.interfaces import SizeRules, Sizes
from hfusion_py.dialect.types import is_shaped, scalar_type, shape_of

Loops = tuple[int, ...]
"""The loop that each axis of an operand follows."""


class ContractionOp(DestinationOp):
    """Converts `lhs` and `rhs` to the element type of `init`, and adds their products to it.

    The sum is in any order. That of a 16- or 8-bit float is in f32, and is rounded once.
    """

    SUBSCRIPTS: ClassVar[str | None] = None
    """As for `einsum`, where `indexing_maps` is left out."""

    lhs = operand_def()
    rhs = operand_def()
    init = operand_def()
    res = var_result_def()
    cast = opt_prop_def(LinalgTypeFnAttr)
    indexing_maps = opt_prop_def(ArrayAttr[AffineMapAttr])

    def __init__(
        self, lhs: SSAValue, rhs: SSAValue, init: SSAValue, loops: Sequence[Loops] | None = None
    ) -> None:
        super().__init__(operands=[lhs, rhs, init], result_types=[results_for([init])])
        if loops is not None and list(loops) != self._usual_loops():
            count = len(set().union(*loops))
            self.indexing_maps = ArrayAttr(
                AffineMapAttr(AffineMap(count, 0, tuple(map(AffineExpr.dimension, own))))
                for own in loops
            )

    def _usual_loops(self) -> list[Loops] | None:
        if self.SUBSCRIPTS is None:
            return None
        *ins, out = self.SUBSCRIPTS.replace("->", ",").split(",")
        letters = list(dict.fromkeys(out + "".join(ins)))
        return [tuple(map(letters.index, own)) for own in (*ins, out)]

    @property
    def loops(self) -> list[Loops]:
        """Of `lhs`, `rhs` and `init`."""
        if self.indexing_maps is None:
            if (usual := self._usual_loops()) is None:
                raise Invalid("needs indexing_maps")
            return usual
        maps = [attr.data.results for attr in self.indexing_maps]
        loops = [tuple(e.position for e in map if isinstance(e, AffineDimExpr)) for map in maps]
        if len(maps) != 3 or [len(set(own)) for own in loops] != list(map(len, maps)):
            raise Invalid("needs three indexing maps, each a choice of distinct loops")
        return loops

    @property
    def is_unsigned(self) -> bool:
        return self.cast is not None and self.cast.data == "cast_unsigned"

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.operands

    def result_shape(self, rules: SizeRules) -> Sizes:
        first: dict[int, tuple[str, object]] = {}
        for name, value, loops in zip(_NAMES, self.operands, self.loops, strict=True):
            for dim, (loop, size) in enumerate(zip(loops, rules.shape(value), strict=True)):
                here = f"dimension {dim} of {name}"
                there, other = first.setdefault(loop, (here, size))
                rules.require("equal", (other, size), f"{there} and {here} differ")
        return rules.shape(self.init)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        if parser.parse_optional_keyword("indexing_maps"):
            parser.parse_punctuation("=")
            attributes["indexing_maps"] = parser.parse_attribute()
        return parse_two_inputs(cls, parser, attributes)

    def print(self, printer: Printer) -> None:
        rest: dict[str, Attribute] = self.attributes | self.properties
        if (maps := rest.pop("indexing_maps", None)) is not None:
            syntax.write(printer, " indexing_maps = ", maps)
        printer.print_op_attributes(rest)
        syntax.print_group(printer, "ins", [self.lhs, self.rhs])
        syntax.print_group(printer, "outs", [self.init])
        syntax.print_arrow_types(printer, self.result_types)

    def verify_(self) -> None:
        verify_destinations(self, [self.lhs, self.rhs], [self.init])
        verify_arithmetic_type(self.init.type)
        first: dict[int, tuple[str, int]] = {}
        for name, value, loops in zip(_NAMES, self.operands, self.loops, strict=True):
            if not is_shaped(value.type) or len(shape := shape_of(value.type)) != len(loops):
                raise Invalid(f"{name} must have rank {len(loops)}, not be {value.type}")
            verify_conversion(scalar_type(value.type), scalar_type(self.init.type))
            for dim, (loop, size) in enumerate(zip(loops, shape, strict=True)):
                if size is not None:
                    here = f"dimension {dim} of {name} is {size}"
                    there, other = first.setdefault(loop, (here, size))
                    if other != size:
                        raise Invalid(f"{there}, but {here}")


_NAMES = ("the left input", "the right input", "outs")


def parse_two_inputs(cls: type[Op], parser: Parser, attributes: dict[str, Attribute]) -> Op:
    """`{attributes} ins(%a, %b) outs(%init) -> type`, with the `attributes` read before it."""
    start, attributes = parser.pos, attributes | parser.parse_optional_attr_dict()
    ins, inits = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
    if len(ins) != 2 or len(inits) != 1:
        parser.raise_error(f"{cls.name} takes two values in ins and one in outs", start)
    attributes |= parser.parse_optional_attr_dict()
    types = syntax.parse_arrow_types(parser) or results_for(inits)
    op = cls.create(operands=(*ins, *inits), result_types=types, attributes=attributes)
    bodies.claim_properties(op, parser)
    return op
