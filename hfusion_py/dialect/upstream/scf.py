"""xDSL's `scf` ops, with the forms and the checks that they lack there.

xDSL needs parentheses that MLIR lets the text leave out, as in `scf.if %c -> f32`. It has no custom
form for `parallel`, and no `forall`. Its verifiers miss some wrong types, or name no op.
"""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects import scf as stock
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IndexType, TensorType, i1
from xdsl.dialects.scf import ConditionOp, ExecuteRegionOp, ReduceOp, ReduceReturnOp, YieldOp
from xdsl.dialects.utils import parse_assignment, print_assignment
from xdsl.ir import Block, Dialect, Operation, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoMemoryEffect, NoTerminator

from hfusion_py.dialect import limits
from hfusion_py.dialect.base import bodies, syntax
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import INDEX


class ForOp(stock.ForOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        first, lower = parse_assignment(parser)
        arguments, names = [first], [lower]
        for keyword in ("to", "step"):
            parser.parse_keyword(keyword)
            names.append(parser.parse_unresolved_operand())
        if parser.parse_optional_keyword("iter_args"):
            for argument, init in parser.parse_comma_separated_list(
                parser.Delimiter.PAREN, lambda: parse_assignment(parser)
            ):
                arguments.append(argument)
                names.append(init)
        types = syntax.parse_arrow_types(parser) or []
        counter = parser.parse_type() if parser.parse_optional_punctuation(":") else INDEX
        operands = parser.resolve_operands(names, [counter] * 3 + list(types), start)
        body = parser.parse_region(
            [name.resolve(type) for name, type in zip(arguments, [counter, *types], strict=True)]
        )
        return cls.create(
            operands=operands,
            result_types=types,
            regions=[bodies.terminated(body, YieldOp)],
            attributes=parser.parse_optional_attr_dict(),
        )

    def verify_(self) -> None:
        self.get_irdl_definition().verify(self)
        counter, carried = self.lb.type, self.result_types
        if carried != self.iter_args.types:
            raise Invalid("the results must have the types of iter_args")
        bodies.verify_body(self.body, [counter, *carried], YieldOp, carried)


class IfOp(stock.IfOp):
    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parser.parse_operand(i1)
        types = syntax.parse_arrow_types(parser) or []
        then = bodies.terminated(parser.parse_region(), YieldOp)
        has_else = parser.parse_optional_keyword("else")
        return cls.create(
            operands=[condition],
            result_types=types,
            regions=[
                then,
                bodies.terminated(parser.parse_region(), YieldOp) if has_else else Region(),
            ],
            attributes=parser.parse_optional_attr_dict(),
        )

    def print(self, printer: Printer) -> None:
        """xDSL would leave no space before the attributes."""
        syntax.write(printer, " ", self.cond)
        syntax.print_arrow_types(printer, self.result_types, parens=True)
        for word, region in zip((" ", " else "), self.regions, strict=True):
            if region.blocks:
                printer.print_string(word)
                printer.print_region(region, print_block_terminators=bool(self.results))
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        self.get_irdl_definition().verify(self)
        if self.results and not self.false_region.blocks:
            raise Invalid("needs an else region to give results")
        for region in self.regions:
            if region.blocks:
                bodies.verify_body(region, [], YieldOp, self.result_types)


class WhileOp(stock.WhileOp):
    # With no effects stated, nothing drops it: a loop that only reads may wait for a writer.
    traits = traits_def()

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start = parser.pos
        pairs = (
            parser.parse_optional_comma_separated_list(
                parser.Delimiter.PAREN, lambda: parse_assignment(parser)
            )
            or []
        )
        parser.parse_punctuation(":")
        type = parser.parse_function_type()
        operands = parser.resolve_operands([name for _, name in pairs], type.inputs.data, start)
        before = parser.parse_region(
            [name.resolve(value.type) for (name, _), value in zip(pairs, operands, strict=True)]
        )
        parser.parse_keyword("do")
        after, attributes = parser.parse_region(), parser.parse_optional_attr_dict_with_keyword()
        return cls.create(
            operands=operands,
            result_types=type.outputs.data,
            regions=[before, after],
            attributes=dict(attributes.data) if attributes else {},
        )

    def verify_(self) -> None:
        self.get_irdl_definition().verify(self)
        bodies.verify_body(
            self.before_region, self.operand_types, ConditionOp, [i1, *self.result_types]
        )
        bodies.verify_body(self.after_region, self.result_types, YieldOp, self.operand_types)


Range = tuple[Mixed, Mixed, Mixed]
"""The lower bound, the upper bound and the step of one dimension."""

_BOUNDS = ("=", "to", "step")


def _parse_counters(parser: Parser) -> list[Parser.Argument]:
    return parser.parse_comma_separated_list(
        parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False).resolve(INDEX)
    )


def _print_ranges(printer: Printer, counters: Sequence[SSAValue], **lists: Sequence[Mixed]) -> None:
    syntax.write(printer, " (", counters, ")")
    for word, entries in lists.items():
        syntax.write(printer, f" {word} (", entries, ")")


def _verify_ranges(*lists: Sequence[Mixed]) -> None:
    if len(set(map(len, lists))) > 1:
        raise Invalid("needs as many lower bounds as upper bounds and steps")
    if len(lists[0]) > limits.MAX_RANK:
        raise Invalid(f"has more dimensions than the limit of {limits.MAX_RANK}")


class ParallelOp(stock.ParallelOp):
    """xDSL's op, which has no custom form there.

    %sum = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%zero) -> f32 { ... scf.reduce ... }
    """

    @property
    def ranges(self) -> list[Range]:
        return list(zip(self.lowerBound, self.upperBound, self.step, strict=True))

    @property
    def inits(self) -> Sequence[SSAValue]:
        return self.initVals

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, counters, lists = parser.pos, _parse_counters(parser), []
        for word in _BOUNDS:
            parser.parse_characters(word)
            lists.append(syntax.parse_indices(parser, parser.Delimiter.PAREN))
        names = parser.parse_op_args_list() if parser.parse_optional_keyword("init") else []
        types = syntax.parse_arrow_types(parser) or []
        return cls.build(
            operands=[*lists, parser.resolve_operands(names, types, start)],
            result_types=[types],
            regions=[bodies.terminated(parser.parse_region(counters), ReduceOp)],
            attributes=parser.parse_optional_attr_dict(),
        )

    def print(self, printer: Printer) -> None:
        lists = dict(zip(_BOUNDS, (self.lowerBound, self.upperBound, self.step), strict=True))
        inits = {"init": self.inits} if self.inits else {}
        _print_ranges(printer, self.body.block.args, **lists, **inits)
        syntax.print_arrow_types(printer, self.result_types)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        self.get_irdl_definition().verify(self)
        _verify_ranges(self.lowerBound, self.upperBound, self.step)
        bodies.verify_body(self.body, [INDEX] * len(self.step), ReduceOp, self.result_types)
        if tuple(self.result_types) != tuple(init.type for init in self.inits):
            raise Invalid("the results must have the types of init")


@irdl_op_definition
class InParallelOp(IRDLOperation):
    """Ends an `scf.forall`, and holds its `tensor.parallel_insert_slice` ops."""

    name = "scf.forall.in_parallel"

    body = region_def("single_block")

    traits = traits_def(IsTerminator(), NoTerminator(), NoMemoryEffect())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        body = parser.parse_region([])
        return cls.create(regions=[body], attributes=parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_region(self.body, print_empty_block=False)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        if not isinstance(loop := self.parent_op(), ForallOp):
            raise Invalid("must end the body of an scf.forall")
        shared = loop.body.block.args[len(loop.ranges) :]
        for op in self.body.ops:
            is_insert = op.name == "tensor.parallel_insert_slice" and len(op.operands) > 1
            if not is_insert or op.operands[1] not in shared:
                raise Invalid("may hold only tensor.parallel_insert_slice into shared_outs")


@irdl_op_definition
class ForallOp(IRDLOperation):
    """Independent iterations, each of which may insert slices into the shared tensors.

    %r = scf.forall (%i, %j) in (4, %n) shared_outs(%o = %t) -> (tensor<4x?xf32>) { ... }
    """

    name = "scf.forall"

    dynamic_lower = var_operand_def(IndexType)
    dynamic_upper = var_operand_def(IndexType)
    dynamic_step = var_operand_def(IndexType)
    inits = var_operand_def(TensorType)
    res = var_result_def()
    static_lower = prop_def(DenseArrayBase, prop_name="staticLowerBound")
    static_upper = prop_def(DenseArrayBase, prop_name="staticUpperBound")
    static_step = prop_def(DenseArrayBase, prop_name="staticStep")
    mapping = opt_prop_def(ArrayAttr)
    body = region_def("single_block")

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(OperandEffects())

    @property
    def _lists(self) -> list[Sequence[Mixed]]:
        return [
            syntax.mix(syntax.ints_in(self.static_lower), self.dynamic_lower),
            syntax.mix(syntax.ints_in(self.static_upper), self.dynamic_upper),
            syntax.mix(syntax.ints_in(self.static_step), self.dynamic_step),
        ]

    @property
    def ranges(self) -> list[Range]:
        return list(zip(*self._lists, strict=True))

    @property
    def inserts(self) -> list[Operation]:
        assert self.body.block.last_op is not None
        return list(self.body.block.last_op.regions[0].ops)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, counters, round = parser.pos, _parse_counters(parser), parser.Delimiter.PAREN
        lists: list[list[Mixed]] = [[0] * len(counters), [], [1] * len(counters)]
        if parser.parse_optional_keyword("in"):
            lists[1] = syntax.parse_mixed(parser, round)
        else:
            for n, word in enumerate(_BOUNDS):
                parser.parse_characters(word)
                lists[n] = syntax.parse_mixed(parser, round)
        shared = []
        if parser.parse_optional_keyword("shared_outs"):
            shared = parser.parse_comma_separated_list(round, lambda: parse_assignment(parser))
        types = syntax.parse_arrow_types(parser) or []
        inits = parser.resolve_operands([name for _, name in shared], types, start)
        outs = [name.resolve(type) for (name, _), type in zip(shared, types, strict=True)]
        body = parser.parse_region([*counters, *outs])
        if not isinstance(body.blocks[-1].last_op, InParallelOp):
            body.blocks[-1].add_op(InParallelOp.create(regions=[Region(Block())]))
        keys = ("staticLowerBound", "staticUpperBound", "staticStep")
        op = cls.build(
            operands=[*map(syntax.values_in, lists), inits],
            result_types=[types],
            properties=dict(zip(keys, map(syntax.int_array, lists), strict=True)),
            regions=[body],
            attributes=parser.parse_optional_attr_dict(),
        )
        bodies.claim_properties(op, parser)
        return op

    def print(self, printer: Printer) -> None:
        arguments, rank = self.body.block.args, len(self.ranges)
        is_normalized = all((lower, step) == (0, 1) for lower, _, step in self.ranges)
        lists = (
            {"in": self._lists[1]}
            if is_normalized
            else dict(zip(_BOUNDS, self._lists, strict=True))
        )
        _print_ranges(printer, arguments[:rank], **lists)
        if self.inits:
            with printer.delimited(" shared_outs(", ")"):
                pairs = zip(arguments[rank:], self.inits, strict=True)
                printer.print_list(pairs, lambda pair: print_assignment(printer, *pair))
        syntax.print_arrow_types(printer, self.result_types, parens=True)
        printer.print_string(" ")
        printer.print_region(
            self.body, print_entry_block_args=False, print_block_terminators=bool(self.inits)
        )
        printer.print_op_attributes(
            self.attributes | ({"mapping": self.mapping} if self.mapping else {})
        )

    def verify_(self) -> None:
        _verify_ranges(*self._lists)
        if tuple(self.result_types) != tuple(init.type for init in self.inits):
            raise Invalid("the results must have the types of shared_outs")
        arguments = [*[INDEX] * len(self.ranges), *self.result_types]
        bodies.verify_body(self.body, arguments, InParallelOp, [])


Scf = Dialect(
    "scf",
    [
        *(ConditionOp, ExecuteRegionOp, ForOp, ForallOp, IfOp, InParallelOp, ParallelOp),
        *(ReduceOp, ReduceReturnOp, WhileOp, YieldOp),
    ],
)
