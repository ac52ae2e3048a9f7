"""xDSL's own `func` ops, with a syntax that keeps the argument attributes of a declaration."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.func import CallOp, Func, FuncOp, ReturnOp
from xdsl.ir import Attribute, Region
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.base import bodies

__all__ = [
    "ANY_RANK",
    "EXTENSIONS",
    "CallOp",
    "Func",
    "FuncOp",
    "ReturnOp",
    "parse_function",
    "print_function",
]

EXTENSIONS = {True: "llvm.signext", False: "llvm.zeroext"}
"""The attributes that say whether an integer argument is signed. With neither it may be either."""

ANY_RANK = "hfusion.any_rank"
"""On a flat argument that was written unranked. The caller may pass a dense array of any rank."""

_Entry = tuple[Attribute, dict[str, Attribute]]


def parse_function(parser: Parser) -> FuncOp:
    named: list[Parser.Argument] = []

    def parse_result() -> _Entry:
        return parser.parse_type(), parser.parse_optional_attr_dict()

    def parse_argument() -> _Entry:
        if argument := parser.parse_optional_argument():
            named.append(argument)
        entry = (argument.type, parser.parse_optional_attr_dict()) if argument else parse_result()
        parser.parse_optional_location()
        return entry

    visibility = parser.parse_optional_visibility_keyword()
    name = parser.parse_symbol_name().data
    start = parser.pos
    inputs = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
    if named and len(named) != len(inputs):
        parser.raise_error("either all arguments have names, or none", start)
    outputs: list[_Entry] | None = []
    if parser.parse_optional_punctuation("->"):
        outputs = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parse_result)
    if outputs is None:
        outputs = [(parser.parse_type(), {})]
    attributes = parser.parse_optional_attr_dict_with_keyword(("sym_name", "function_type"))
    body = parser.parse_optional_region(named if len(named) == len(inputs) else None)
    op = FuncOp(
        name,
        ([type for type, _ in inputs], [type for type, _ in outputs]),
        body or Region(),
        visibility,
        arg_attrs=_dictionaries(inputs),
        res_attrs=_dictionaries(outputs),
    )
    if attributes is not None:
        op.attributes = dict(attributes.data)
        bodies.claim_properties(op, parser)
    return op


def _dictionaries(entries: Sequence[_Entry]) -> ArrayAttr[DictionaryAttr] | None:
    if not any(attributes for _, attributes in entries):
        return None
    return ArrayAttr(DictionaryAttr(attributes) for _, attributes in entries)


def print_function(printer: Printer, op: FuncOp) -> None:
    inputs, outputs = op.function_type.inputs.data, op.function_type.outputs.data
    arguments = () if op.is_declaration else op.args

    def print_argument(index: int) -> None:
        if arguments:
            printer.print_ssa_value(arguments[index])
            printer.print_string(": ")
        printer.print_attribute(inputs[index])
        if op.arg_attrs:
            printer.print_op_attributes(op.arg_attrs.data[index].data)

    def print_result(index: int) -> None:
        printer.print_attribute(outputs[index])
        if op.res_attrs:
            printer.print_op_attributes(op.res_attrs.data[index].data)

    printer.print_string(f" {op.sym_visibility.data} " if op.sym_visibility else " ")
    printer.print_symbol_name(op.sym_name)
    with printer.in_parens():
        printer.print_list(range(len(inputs)), print_argument)
    if outputs:
        bare = len(outputs) == 1 and not op.res_attrs and outputs[0].name != "fun"
        with printer.delimited(" -> " if bare else " -> (", "" if bare else ")"):
            printer.print_list(range(len(outputs)), print_result)
    printer.print_op_attributes(op.attributes, print_keyword=True)
    if not op.is_declaration:
        printer.print_string(" ")
        printer.print_region(op.body, print_entry_block_args=False, print_empty_block=False)
