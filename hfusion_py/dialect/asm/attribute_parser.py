"""Reading attributes, types and locations: xDSL's parser, made exact, bounded and quick."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

from xdsl.context import Context
from xdsl.dialects.builtin import (
    UNKNOWN_LOC,
    AnyFloat,
    LocationAttr,
    TensorType,
    VectorType,
    f64,
    i64,
)
from xdsl.ir import Attribute, TypeAttribute
from xdsl.ir.affine import AffineMap
from xdsl.parser import AttrParser, Parser, ParserState
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from hfusion_py.dialect import constants, limits
from hfusion_py.dialect.asm.affine_parser import SemiAffineParser
from hfusion_py.dialect.asm.lexer import COMMENT, STRING, LazyToken, Lexer
from hfusion_py.dialect.base.faults import Unreadable
from hfusion_py.dialect.types import find_element, is_shaped
from hfusion_py.dialect.verify import verify_type_limits
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.numerics.elements import ELEMENTS

T = TypeVar("T")

# Programs repeat a few types and dictionaries endlessly. Those that match these patterns hold no
# alias, string or comment, so the same text always means the same, and is parsed once.
_PLAIN_TYPE = re.compile(r"(?:tensor|memref)<[\w?]++>|(?:[if][0-9]++|bf16|index)(?![\w$.])", re.A)
_PLAIN_DICTIONARY = re.compile(r"\{(?:[\w\s=,.:<>-]|#\w+\.)*+\}", re.A)

_DENSE_LITERAL = re.compile(rf"<((?:[^>/]++|{COMMENT})*+)>")
_LOCATION_ALIAS = re.compile(r"^[ \t]*(#[\w$.-]+)[ \t]*=[ \t]*(?=loc\b)", re.M)
_BRACKET = re.compile(rf"{STRING}|{COMMENT}|[()]")
_METADATA = re.compile(rf"{STRING}|{COMMENT}|\{{-#")
_TYPE_NAMES = (*ELEMENTS, "index", "tensor", "memref")
_OTHER_TYPE_NAMES = {"float": "f32", "half": "f16", "double": "f64", "bool": "i1", "int": "i32"}


class AttributeParser(Parser):
    def __init__(self, context: Context, text: str, filename: str) -> None:
        super().__init__(context, "", filename)
        AttrParser.__init__(self, ParserState(Lexer(Input(text, filename))), context)
        self._text = text
        self._depth = 0
        self._types: dict[str, TypeAttribute | None] = {}
        self._dictionaries: dict[str, dict[str, Attribute]] = {}
        self._locations: dict[str, LocationAttr] = {}
        # For each alias, the length and the depth that it has when written out.
        self._alias_costs: dict[str, tuple[int, int]] = {}
        self._growth = 0
        self._deepest = 0

    @property
    def token(self) -> LazyToken:
        return self._parser_state.current_token  # type: ignore[return-value]

    @property
    def pos(self) -> int:
        return self.token.start

    def parse_optional_characters(self, text: str) -> str | None:
        state = self._parser_state
        if state.current_token.text != text:
            return None
        state.current_token = state.lexer.lex()
        return text

    def parse_characters(self, text: str, context_msg: str = "") -> str:
        state = self._parser_state
        if state.current_token.text != text:
            raise self.expected(f"'{text}'")
        state.current_token = state.lexer.lex()
        return text

    # No two kinds of token share a spelling, so comparing the text is enough.
    parse_optional_punctuation = parse_optional_keyword = parse_optional_characters  # type: ignore[assignment]
    parse_punctuation = parse_keyword = parse_characters  # type: ignore[assignment]

    def expected(self, what: str, hint: str | None = None) -> Unreadable:
        found = f"'{self.token.text[:40]}'" if self.token.text else "the end of the file"
        return Unreadable(self.token.span, f"expected {what}, but found {found}", hint)

    def span_at(self, position: int) -> Span[str]:
        return Span(position, position, self.lexer.input)

    def nested(self, parse: Callable[[], T]) -> T:
        self._depth += 1
        self._reach(self._depth)
        result = parse()
        self._depth -= 1
        return result

    def _reach(self, depth: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > limits.MAX_NESTING:
            self.raise_error(f"nesting is deeper than the limit of {limits.MAX_NESTING}")

    def skip_parentheses(self) -> None:
        start, depth = self.pos, 0
        for match in _BRACKET.finditer(self._text, start):
            depth += (match[0] == "(") - (match[0] == ")")
            if depth == 0:
                self._resume_from(match.end())
                return
        self.raise_error("this '(' is never closed", start)

    def _once(self, pattern: re.Pattern[str], seen: dict[str, T], parse: Callable[[], T]) -> T:
        match = pattern.match(self._text, self.token.start)
        if match is None:
            return self.nested(parse)
        if match[0] in seen:
            state = self._parser_state
            state.lexer.pos = match.end()
            state.current_token = state.lexer.lex()
        else:
            seen[match[0]] = parse()
        return seen[match[0]]

    def parse_optional_type(self) -> TypeAttribute | None:
        return self._once(_PLAIN_TYPE, self._types, self._parse_new_type)

    def _parse_new_type(self) -> TypeAttribute | None:
        start = self.token
        type = super().parse_optional_type()
        if type is not None:
            self._located(start, lambda: verify_type_limits(type))
        return type

    def parse_type(self) -> TypeAttribute:
        if (type := self.parse_optional_type()) is None:
            raise self._expected_type()
        return type

    def parse_ranked_shape(self) -> tuple[list[int], Attribute]:
        sizes = self.parse_dimension_list()
        if sizes:
            self.parse_shape_delimiter()
        return sizes, self.parse_type()

    def _expected_type(self) -> Unreadable:
        word = self.token.text.lower()
        word = _OTHER_TYPE_NAMES.get(word) or re.sub("float|fp", "f", word).replace("int", "i")
        return self.expected("a type", did_you_mean(word, _TYPE_NAMES))

    def parse_optional_dictionary_attr_dict(self) -> dict[str, Attribute]:
        if self.token.text != "{":
            return {}
        parse = super().parse_optional_dictionary_attr_dict
        return dict(self._once(_PLAIN_DICTIONARY, self._dictionaries, parse))

    def parse_optional_attribute(self) -> Attribute | None:
        return self.nested(super().parse_optional_attribute)

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: bool) -> Any:
        name = "#!"[is_type] + attr_or_dialect_name
        start = self._text.rfind(name, 0, self.pos)
        if name in self._alias_costs and self.token.text != "<":
            self._use_alias(name)
        elif "." not in name and self.token.text != "<":
            hint = did_you_mean(name, self.attribute_aliases)
            raise Unreadable(self.span_at(start), f"the alias {name} is not defined", hint)
        elif "." in name and not is_type and not self.ctx.get_optional_attr(name[1:]):
            hint = did_you_mean(name, (f"#{attr.name}" for attr in self.ctx.loaded_attrs))
            raise Unreadable(self.span_at(start), f"unknown attribute {name}", hint)
        return super()._parse_extended_type_or_attribute(attr_or_dialect_name, cast(Any, is_type))

    def _parse_alias_def(self) -> None:
        name = self._consume_token()
        if name.text in self.attribute_aliases:
            self.raise_error(f"the alias {name.text} is defined twice", name.span)
        self.parse_punctuation("=")
        parse = self.parse_type if name.text.startswith("!") else self.parse_attribute
        self.attribute_aliases[name.text] = self._define_alias(name.text, parse)

    def _define_alias(self, name: str, parse: Callable[[], T]) -> T:
        start, growth, outer, self._deepest = self.pos, self._growth, self._deepest, self._depth
        value = parse()
        self._alias_costs[name] = (
            self.pos - start + self._growth - growth,
            self._deepest - self._depth,
        )
        self._growth, self._deepest = growth, outer
        return value

    def _use_alias(self, name: str) -> None:
        """Aliases of aliases can stand for more text than fits in memory."""
        length, depth = self._alias_costs[name]
        self._reach(self._depth + depth)
        self._growth += length
        if self._growth > limits.MAX_ALIAS_GROWTH:
            self.raise_error(
                f"aliases expand past the limit of {limits.MAX_ALIAS_GROWTH >> 20} MiB"
            )

    @cached_property
    def _location_definitions(self) -> dict[str, int]:
        return {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(self._text)}

    def _parse_location(self) -> LocationAttr:
        alias = self.token
        if alias.kind is Kind.HASH_IDENT and alias.text not in self.attribute_aliases:
            return self._parse_later_location(alias)
        if self.parse_optional_keyword("fused"):
            if self.token.text == "<":
                self._parse_dialect_symbol_body()
            parts = self.parse_comma_separated_list(
                self.Delimiter.SQUARE, lambda: self.nested(self._parse_location)
            )
            return parts[0] if parts else UNKNOWN_LOC
        return self.nested(super()._parse_location)

    def _parse_later_location(self, alias: LazyToken) -> LocationAttr:
        """MLIR prints the aliases of locations after the module that uses them."""
        if alias.text not in self._locations:
            if alias.text not in self._location_definitions:
                self.raise_error(f"the alias {alias.text} is not defined")
            self._resume_from(self._location_definitions[alias.text])
            location = self._define_alias(
                alias.text, lambda: self.nested(self.parse_optional_location)
            )
            self._locations[alias.text] = location or UNKNOWN_LOC
        self._use_alias(alias.text)
        self._resume_from(alias.span.end)
        return self._locations[alias.text]

    def _located(self, start: LazyToken, work: Callable[[], T]) -> T:
        try:
            return work()
        except HFusionError as error:
            raise Unreadable(start.span, error.message, error.hint) from None

    def parse_optional_builtin_int_or_float_attr(self) -> Any:
        start = self.token
        sign = self.parse_optional_punctuation("-") or ""
        if self.token.kind in (Kind.INTEGER_LIT, Kind.FLOAT_LIT):
            number = self._consume_token()
            if re.fullmatch("[eE][0-9]*", self.token.text) and self.pos == number.span.end:
                hint = f"write {number.text}.0e..."
                raise Unreadable(start.span, "a float needs a point before its exponent", hint)
            default = f64 if number.kind is Kind.FLOAT_LIT else i64
            type = self.parse_type() if self.parse_optional_punctuation(":") else default
            if isinstance(type, AnyFloat) or (find_element(type) and not is_shaped(type)):
                return self._located(start, lambda: constants.read_scalar(sign + number.text, type))
        if self.token is not start:
            self._resume_from(start.start)
        return super().parse_optional_builtin_int_or_float_attr()

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> Any:
        start = self.token
        match = _DENSE_LITERAL.match(self._text, start.start)
        if match is None:
            raise self.expected("a literal between '<' and '>'")
        self._resume_from(match.end())
        if type is None:
            self.parse_punctuation(":")
            type = self.parse_type()
        if isinstance(type, VectorType) and type.element_type == i64:  # As pooling's strides are.
            type = TensorType(i64, type.get_shape())
        if not is_shaped(type):
            self.raise_error(f"dense<...> needs a ranked tensor type, not {type}", start.span)
        literal = re.sub(COMMENT, "", match[1]).strip()
        return self._located(start, lambda: constants.read_dense(literal, type))

    def _parse_builtin_dense_resource_attr(self) -> Any:
        return self.parse_resource(None)

    def parse_resource(self, type: Attribute | None) -> Attribute:
        """`<name> : type`, as the constant that the file's metadata holds under that name."""
        with self.in_angle_brackets():
            start, name = self.token, self.parse_identifier_or_str_literal()
        if type is None:
            self.parse_punctuation(":")
            type = self.parse_type()
        if not is_shaped(type):
            self.raise_error(f"dense_resource needs a ranked tensor type, not {type}", start.span)
        if (blob := self._resources.get(("dialect_resources", "builtin", name))) is None:
            hint = "export the module again with its weights, and with none elided"
            raise Unreadable(start.span, f"the file holds no resource '{name[:100]}'", hint)
        return self._located(start, lambda: constants.read_blob(blob, type))

    @cached_property
    def _resources(self) -> dict[tuple[str, ...], str]:
        """MLIR prints them after the module that uses them."""
        here, found = self.pos, {}
        for match in _METADATA.finditer(self._text):
            if match[0] == "{-#":
                self._resume_from(match.start())
                found.update(self.parse_metadata())
        self._resume_from(here)
        return found

    def parse_metadata(self) -> dict[tuple[str, ...], str]:
        """`{-# group: { group: { name: value } } #-}`, as the text of each value."""
        entries: dict[tuple[str, ...], str] = {}

        def parse_entries(path: tuple[str, ...], end: str) -> None:
            while not self.parse_optional_punctuation(end):
                key = self.parse_identifier_or_str_literal()
                self.parse_punctuation(":")
                if len(path) < 2:
                    self.parse_punctuation("{")
                    parse_entries((*path, key), "}")
                else:
                    entries[*path, key] = self._consume_token().text
                self.parse_optional_punctuation(",")

        self.parse_punctuation("{-#")
        parse_entries((), "#-}")
        return entries

    def _parse_builtin_affine_set(self) -> Any:
        self.raise_error("affine_set is not supported")

    def parse_affine_map(self) -> AffineMap:
        return SemiAffineParser(self._parser_state).parse_affine_map()
