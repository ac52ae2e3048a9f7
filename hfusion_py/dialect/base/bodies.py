"""The regions of ops: their terminators, their rules, and linalg's short form `{ arith.addf }`."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoMemoryEffect

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.arith_style import ArithOp
from hfusion_py.dialect.base.elementwise import ElementwiseOp, function_of
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.interfaces import OpClass
from hfusion_py.dialect.types import scalar_type
from hfusion_py.numerics.reductions import REDUCERS


class TerminatorOp(IRDLOperation, metaclass=OpClass):
    """`name %a, %b : type, type`"""

    arguments = var_operand_def()

    traits = traits_def(IsTerminator(), NoMemoryEffect())

    def __init__(self, *values: SSAValue) -> None:
        super().__init__(operands=[values])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        has_values = parser._current_token.text.startswith("%")
        values = syntax.parse_typed_operands(parser) if has_values else ()
        attributes |= parser.parse_optional_attr_dict()
        return cls.create(operands=values, attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        if self.operands:
            printer.print_string(" ")
            syntax.print_typed_operands(printer, self.operands)


def terminated(region: Region, terminator: type[Operation]) -> Region:
    """Adds the terminator that the text may leave out where it has no operands."""
    if not region.blocks:
        region.add_block(Block())
    block = region.blocks[-1]
    if not (block.last_op and block.last_op.has_trait(IsTerminator, value_if_unregistered=False)):
        block.add_op(terminator.create())
    return region


def verify_body(
    body: Region,
    arguments: Sequence[Attribute],
    terminator: type[Operation],
    yielded: Sequence[Attribute],
) -> None:
    block = body.block
    if list(block.arg_types) != list(arguments):
        raise Invalid(f"the body must take ({listed(arguments)}), not ({listed(block.arg_types)})")
    if not isinstance(last := block.last_op, terminator):
        raise Invalid(f"the body must end in {terminator.name}")
    if list(last.operand_types) != list(yielded):
        raise Invalid(f"the body must give ({listed(yielded)}), not ({listed(last.operand_types)})")


def combiner_of(block: Block) -> str | None:
    """The reducer, if all that the block yields is that function of its two arguments."""
    assert block.last_op is not None
    op = block.last_op.operands[0].owner
    if len(block.args) != 2 or not isinstance(op, ElementwiseOp) or set(op.ins) != set(block.args):
        return None
    function = function_of(op)
    return function if function in REDUCERS else None


def listed(types: Sequence[Attribute]) -> str:
    return ", ".join(map(str, types))


def claim_properties(op: Operation, parser: Parser) -> None:
    """Moves the properties that the text wrote in the attribute dictionary to where they belong."""
    if isinstance(op, ElementwiseOp):
        op.claim_properties(parser)
        return
    if isinstance(op, IRDLOperation):
        keys = list(op.get_irdl_definition().properties)
    else:
        keys = ["value"] if op.name == "arith.constant" else []
    if "operandSegmentSizes" not in keys and op.dialect_name() == "linalg":
        op.properties.pop("operandSegmentSizes", None)
        op.attributes.pop("linalg.memoized_indexing_maps", None)
    for key in keys:
        if key in op.attributes:
            op.properties.setdefault(key, op.attributes.pop(key))


def parse_body(parser: Parser) -> Region:
    """`(%in: f32, %init: f32) { ... }`"""
    arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
    return parser.parse_region(arguments)


def print_body(printer: Printer, body: Region) -> None:
    with printer.indented():
        printer.print_string("\n(")
        printer.print_list(body.block.args, printer.print_block_argument)
        printer.print_string(") ")
        printer.print_region(body, print_entry_block_args=False)


class Payload(NamedTuple):
    """The one op of a body in short form."""

    op_type: type[Operation]
    attributes: dict[str, Attribute]

    def body(
        self,
        parser: Parser,
        operands: Sequence[SSAValue],
        init: SSAValue,
        terminator: type[Operation],
        *,
        last_first: bool = False,
    ) -> Region:
        block = Block(arg_types=[scalar_type(value.type) for value in operands])
        op = self.op_type.create(
            operands=_payload_operands(block, last_first),
            result_types=[scalar_type(init.type)],
            attributes=self.attributes,
        )
        claim_properties(op, parser)
        block.add_ops([op, terminator.create(operands=op.results)])
        return Region(block)


def _payload_operands(block: Block, last_first: bool) -> Sequence[SSAValue]:
    """The short form of a reduction passes the accumulator first."""
    return (*block.args[-1:], *block.args[:-1]) if last_first else block.args


def parse_payload(parser: Parser) -> Payload | None:
    if not parser.parse_optional_punctuation("{"):
        return None
    payload = Payload(
        parser._get_op_by_name(parser.parse_identifier()), parser.parse_optional_attr_dict()
    )
    parser.parse_punctuation("}")
    return payload


def print_payload(printer: Printer, body: Region, *, last_first: bool = False) -> bool:
    """Print the short form, if the body has one."""
    op, last = body.block.first_op, body.block.last_op
    if not (
        op is not None
        and last is not None
        and (isinstance(op, ArithOp) or op.name == "func.call")
        and op.next_op is last
        and len(op.results) == 1
        and tuple(last.operands) == tuple(op.results)
        and tuple(op.operands) == tuple(_payload_operands(body.block, last_first))
        and not last.attributes
    ):
        return False
    syntax.write(printer, " { ", op.name, op.attributes | op.properties, " }")
    return True
