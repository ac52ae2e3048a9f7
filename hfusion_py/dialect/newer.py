"""`linalg.elementwise`, of MLIR after 19."""

from typing import Self

from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser

from hfusion_py.dialect import syntax
from hfusion_py.dialect.attributes import ElementwiseKindAttr
from hfusion_py.dialect.structured import results_for


class ElementwiseOp(Operation):
    """The parser replaces it at once, with an op that the vendor's tools know."""

    name = "linalg.elementwise"

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        if parser.parse_optional_keyword("kind"):
            parser.parse_punctuation("=")
        if parser._current_token.text == "<":
            properties["kind"] = ElementwiseKindAttr(ElementwiseKindAttr.parse_parameter(parser))
        else:
            properties["kind"] = parser.parse_attribute()
        if parser.parse_optional_keyword("indexing_maps"):
            parser.parse_punctuation("=")
            properties["indexing_maps"] = parser.parse_attribute()
        attributes = parser.parse_optional_attr_dict()
        ins, inits = syntax.parse_group(parser, "ins"), syntax.parse_group(parser, "outs")
        attributes |= parser.parse_optional_attr_dict()
        types = syntax.parse_arrow_types(parser) or results_for(inits)
        return cls.create(
            operands=(*ins, *inits),
            result_types=types,
            properties=properties,
            attributes=attributes,
        )
