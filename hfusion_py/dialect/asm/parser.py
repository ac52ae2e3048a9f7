"""Reading ops and regions. Every op leaves here with a location."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects.builtin import UNKNOWN_LOC, ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import ForwardDeclaredValue, Parser, UnresolvedOperand
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from hfusion_py.dialect import limits
from hfusion_py.dialect.asm.attribute_parser import AttributeParser
from hfusion_py.dialect.asm.implied_regions import IMPLIES_REGION
from hfusion_py.dialect.asm.lexer import SUFFIX
from hfusion_py.dialect.asm.spellings import OTHER_NAMES, in_mlir_19
from hfusion_py.dialect.attributes import how_to_write
from hfusion_py.dialect.base import bodies
from hfusion_py.dialect.base.faults import Invalid, Unreadable
from hfusion_py.dialect.context import DIALECTS
from hfusion_py.dialect.locations import location_attr, place_in
from hfusion_py.dialect.names import hint_name, name_argument
from hfusion_py.dialect.upstream.func import FuncOp, parse_function
from hfusion_py.dialect.upstream.linalg import ElementwiseKindOp
from hfusion_py.errors import HFusionError, Location, did_you_mean

# A line with no string or comment, and another result after it: nothing else can change its sense.
_ONE_LINE_OP = re.compile(rf'%(?P<result>{SUFFIX}) = (?P<op>[a-z][^\n"/]{{0,1000}}+)\n[ \t]*+(?=%)')
_VALUE_NAME = re.compile(f"%({SUFFIX})")

_SHORT_NAMES = {
    "module": "builtin.module",
    "return": "func.return",
    "call": "func.call",
    **OTHER_NAMES,
}
_SCOPE = "only the ops that docs/reference/dialect.md lists are"


class ModuleParser(AttributeParser):
    def __init__(self, context: Context, text: str, filename: str, lines: "LineIndex") -> None:
        super().__init__(context, text, filename)
        self._lines = lines
        self._op_count = 0
        self._op_place = lines.locate(0)
        self._in_function = False
        """Whether the region to come is a function's."""
        self._warnings = 0
        self._templates: dict[tuple[str, ...], Operation] = {}
        self._labels: dict[str, tuple[Block, Span[str]]] = {}
        """The blocks that the current region has named so far, each with its first mention."""
        self._undefined: dict[str, list[tuple[UnresolvedOperand, SSAValue]]] | None = None
        """Stand-ins for values used ahead of their definition, as they may be in later blocks."""

    def note_warning(self) -> Location:
        """Returns where the op being read has its name."""
        self._warnings += 1
        return self._op_place

    def parse_module(self, allow_implicit_module: bool = True) -> ModuleOp:
        start, ops = self._op_place, []
        while self.token.kind is not Kind.EOF:
            if self.token.kind in (Kind.HASH_IDENT, Kind.EXCLAMATION_IDENT):
                self._parse_alias_def()
            elif self.token.text == "{-#":
                self.parse_metadata()
            else:
                ops.append(self.parse_operation())
        if len(ops) == 1 and isinstance(ops[0], ModuleOp):
            return ops[0]
        module = ModuleOp(ops)
        module.location = location_attr(start)
        return module

    def parse_operation(self) -> Operation:
        """Long programs repeat a few lines with other names: each is parsed once, then copied."""
        self._op_count += 1
        if self._op_count > limits.MAX_OPS:
            self.raise_error(f"the file has more ops than the limit of {limits.MAX_OPS:,}")
        line = _ONE_LINE_OP.match(self._text, self.token.start)
        if line is None:
            return self._parse_afresh()
        pieces = _VALUE_NAME.split(line["op"])
        key = tuple(pieces[::2])
        operands = [values[0] for name in pieces[1::2] if (values := self.ssa_values.get(name))]
        all_defined = len(operands) == len(key) - 1
        if all_defined and (op := self._copy(self._templates.get(key), operands, line)):
            return op
        before = self._warnings, self._growth
        op = self._parse_afresh()
        if (
            all_defined
            and self.token.start == line.end()
            and (self._warnings, self._growth) == before
            and not op.regions
            and list(op.operands) == operands
            and len(set(operands)) == len(operands)  # or their order would be in doubt
        ):
            self._templates[key] = op
        return op

    def _copy(
        self, template: Operation | None, operands: Sequence[SSAValue], line: re.Match[str]
    ) -> Operation | None:
        """None if anything is amiss, which a proper reading will then report."""
        if template is None or (name := line["result"]) in self.ssa_values:
            return None
        for operand, model in zip(operands, template._operands, strict=True):
            if operand.type is not model.type and operand.type != model.type:
                return None
        op = template.create(
            operands=operands,
            result_types=[result.type for result in template.results],
            properties=template.properties,
            attributes=template.attributes,
            location=location_attr(self._lines.locate(line.start("op"))),
        )
        self._define(name, op.results)
        self._resume_from(line.end())
        return op

    def _parse_afresh(self) -> Operation:
        names = self._parse_op_result_list()
        token, outer = self.token, self._op_place
        self._op_place = place = self._lines.locate(token.start)
        self._in_function = token.text.strip('"') == FuncOp.name
        if token.kind is Kind.BARE_IDENT:
            op = self._parse_custom(self._get_op_by_name(self.parse_identifier()), token.span)
        elif token.kind is Kind.STRING_LIT:
            op = self._parse_generic(self._get_op_by_name(self.parse_str_literal()))
        else:
            raise self.expected("an operation")
        try:
            op = in_mlir_19(op)
        except (Invalid, HFusionError) as error:
            raise Unreadable(
                token.span, getattr(error, "message", str(error)), error.hint
            ) from None
        written = self.parse_optional_location()
        op.location = written if written and place_in(written) else location_attr(place)
        for region in op.regions:  # the ops that a short form implies
            for inner in region.first_block.ops if region.first_block else ():
                if inner.location is UNKNOWN_LOC:
                    inner.location = op.location
        self._bind(names, op)
        self._op_place = outer
        return op

    def _parse_custom(self, op_type: type[Operation], name: Span[str]) -> Operation:
        if op_type is FuncOp:
            return parse_function(self)
        if op_type.name == "builtin.unregistered":
            hint = f'only the generic form of an unknown op can be read: "{name.text}"(...)'
            raise Unreadable(name, f"unknown op '{name.text}'", hint)
        return op_type.parse(self)

    def _parse_generic(self, op_type: type[Operation]) -> Operation:
        names = self.parse_op_args_list()
        if self.token.text == "[" and op_type.dialect_name() != "cf":
            self.raise_error("only cf.br and cf.cond_br may branch")
        successors = self.parse_optional_successors() or ()
        properties = self.parse_optional_properties_dict()
        if issubclass(op_type, (*IMPLIES_REGION, ElementwiseKindOp)) and self.token.text == "(":
            self.skip_parentheses()  # the attributes give the meaning; the vendor's regions can err
        regions = self.parse_region_list()
        attributes = self.parse_optional_attr_dict()
        self.parse_punctuation(":")
        start, signature = self.pos, self.parse_function_type()
        op = op_type.create(
            operands=self.resolve_operands(names, signature.inputs.data, start),
            result_types=signature.outputs.data,
            properties=properties,
            attributes=attributes,
            successors=successors,
            regions=regions,
        )
        bodies.claim_properties(op, self)
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if op_type := self.ctx.get_optional_op(_SHORT_NAMES.get(name, name)):
            return op_type
        span = self.span_at(max(self._text.rfind(name, 0, self.pos), 0))
        dialect, _, short = name.rpartition(".")
        searched = [dialect] if dialect in DIALECTS else DIALECTS
        for other in searched:
            self.ctx.get_optional_dialect(other)
        known = [op.name for op in self.ctx.loaded_ops]
        if dialect in ("hfusion", "linalg") and (written := how_to_write(short)):
            hint = f"write {written}"
        else:
            hint = _nearest_op(name, known) or f"{_SCOPE} supported"
        raise Unreadable(span, f"unknown or unsupported op '{name[:100]}'", hint)

    def _bind(self, names: Sequence[tuple[Span[str], int]], op: Operation) -> None:
        results = tuple(op.results)
        if names and (count := sum(size for _, size in names)) != len(results):
            raise Unreadable(
                names[0][0],
                f"{op.name} has {len(results)} results here, but {count} are named",
                None if results else "remove the name and its '='",
            )
        for span, size in names:
            self._register_ssa_definition(span.text[1:], results[:size], span)
            results = results[size:]

    def _register_ssa_definition(self, name: str, values: Sequence[SSAValue], span: Span) -> None:
        if name in self.ssa_values:
            raise Unreadable(span, f"%{name} is already defined", "give each value its own name")
        self._define(name, values)

    def _define(self, name: str, values: Sequence[SSAValue]) -> None:
        self.ssa_values[name] = tuple(values)
        for operand, stand_in in self._undefined.pop(name, ()) if self._undefined else ():
            stand_in.replace_all_uses_with(self.resolve_operand(operand, stand_in.type))
        if not name[0].isdigit():
            for value in values:
                hint_name(value, name)

    def resolve_operand(self, operand: UnresolvedOperand, type: Any) -> SSAValue[Any]:
        name = operand.span.text
        values = self.ssa_values.get(name[1:])
        if values is None and self._undefined is not None:
            stand_in = ForwardDeclaredValue(type)
            self._undefined.setdefault(name[1:], []).append((operand, stand_in))
            return stand_in
        if values is None:
            nearby = [f"%{known}" for known in list(self.ssa_values)[-1000:]]
            raise Unreadable(
                operand.span, f"{name} is not defined here", did_you_mean(name, nearby)
            )
        if operand.index >= len(values):
            raise Unreadable(operand.span, f"{name} has only {len(values)} results")
        value = values[operand.index]
        if value.type is not type and value.type != type:
            raise Unreadable(operand.span, f"{name} has the type {value.type}, not {type}")
        return value

    def resolve_operands(
        self, args: Sequence[UnresolvedOperand], input_types: Sequence[Attribute], error_pos: int
    ) -> Sequence[SSAValue]:
        """A format resolves its operands last, when `error_pos` is already on the next line."""
        if args and not input_types and self.token.kind is Kind.BARE_IDENT:
            raise self._expected_type()
        if len(args) != len(input_types):
            message = f"expected a type for each of {len(args)} values, not {len(input_types)}"
            self.raise_error(message, args[0].span if args else error_pos)
        return [self.resolve_operand(*pair) for pair in zip(args, input_types, strict=True)]

    def parse_optional_argument(self, expect_type: bool = True) -> Any:
        argument = super().parse_optional_argument(cast(Any, expect_type))
        if argument and expect_type:
            self.parse_optional_location()
        return argument

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        """Unlike xDSL's, it does not copy the table of names."""
        if not self.parse_optional_punctuation("{"):
            return None
        if arguments is None and self.parse_optional_punctuation("}"):
            return Region()
        outer_names, outer_labels, self._labels = len(self.ssa_values), self._labels, {}
        region = Region()
        self._parse_block_into(region, arguments)
        if self.token.kind is Kind.CARET_IDENT:
            self._parse_later_blocks(region)
        if not self.parse_optional_punctuation("}"):
            raise self.expected("an operation or '}'")
        for block, mention in self._labels.values():
            if block.parent is None:
                raise Unreadable(mention, f"this region has no block {mention.text}")
        while len(self.ssa_values) > outer_names:
            self.ssa_values.popitem()
        self._labels = outer_labels
        return region

    def _parse_block_into(
        self, region: Region, arguments: Sequence[Parser.Argument] | None = None
    ) -> None:
        label, is_entry = self.token, not region.first_block
        if arguments is None and (block := self.parse_optional_successor()):
            if block.parent is not None:
                raise Unreadable(label.span, f"the block {label.text} is defined twice")
            arguments = self.parse_optional_comma_separated_list(
                self.Delimiter.PAREN, self.parse_argument
            )
            self.parse_punctuation(":")
        else:
            block = Block()
        region.add_block(block)
        for number, argument in enumerate(arguments or ()):
            value, name = block.insert_arg(argument.type, number), argument.name.text[1:]
            self._register_ssa_definition(name, [value], argument.name)
            if is_entry and self._in_function and not name[0].isdigit():
                name_argument(value, name)
        self.nested(lambda: self._parse_block_body(block))

    def _parse_later_blocks(self, region: Region) -> None:
        outer = self._undefined
        self._undefined = undefined = {} if outer is None else outer
        while self.token.kind is Kind.CARET_IDENT:
            self._parse_block_into(region)
        self._undefined = outer
        for (operand, stand_in), *_ in undefined.values() if outer is None else ():
            self.resolve_operand(operand, stand_in.type)  # reports that it is not defined

    def parse_optional_successor(self) -> Block | None:
        if (label := self._parse_optional_token(Kind.CARET_IDENT)) is None:
            return None
        return self._labels.setdefault(label.text, (Block(), label.span))[0]


def _nearest_op(name: str, known: Sequence[str]) -> str | None:
    """Compares without the dialect, or `linalg.matmul` would pass for a misspelt `linalg.mul`."""
    dialect, _, short = name.rpartition(".")
    if dialect in DIALECTS:
        known = [other for other in known if other.startswith(f"{dialect}.")]
    close = get_close_matches(short[:100], [other.partition(".")[2] for other in known], 1, 0.7)
    nearest = [f"'{other}'" for other in known if other.partition(".")[2] in close]
    return f"did you mean {' or '.join(nearest)}?" if nearest else None


class LineIndex:
    """From positions in a text to lines and columns; quick for positions close to the last one."""

    def __init__(self, text: str, filename: str, first_line: int) -> None:
        self._text, self._filename = text, filename
        self._position, self._line, self._line_start = 0, first_line, 0

    def locate(self, position: int) -> Location:
        text, last = self._text, self._position
        position = min(position, len(text))
        crossed = text.count("\n", last, position) - text.count("\n", position, last)
        if crossed:
            self._line += crossed
            self._line_start = text.rfind("\n", 0, position) + 1
        self._position = position
        return Location(self._filename, self._line, position - self._line_start + 1)
