"""The `hfusion` ops that rearrange, count or enumerate the elements of a tensor."""

from collections.abc import Sequence
from typing import ClassVar, Self

from xdsl.dialects.builtin import I64, IndexType, IntegerAttr, TensorType, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.checks import (
    results_for,
    verify_destinations,
    verify_indices,
    verify_like,
    verify_mask,
    verify_same_elements,
    verify_shape,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import DestinationOp
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import Pattern, TensorOp
from hfusion_py.dialect.types import Shape, is_signless, scalar_type, shape_of

_ALL_CHANNELS = -1


def _split_last(value: SSAValue) -> tuple[Shape, int | None]:
    if not (shape := shape_of(value.type)):
        raise Invalid(f"{value.type} has no last dimension")
    return shape[:-1], shape[-1]


@irdl_op_definition
class FlipOp(syntax.FormattedOp):
    name = "hfusion.flip"
    FORMAT: ClassVar[str] = (
        "$source attr-dict `:` type($source) `flip_axis` `=` $flip_axis `->` type($result)"
    )

    source = operand_def(TensorType)
    result = result_def(TensorType)
    flip_axis = prop_def(IntegerAttr[I64])

    traits = traits_def(NoMemoryEffect())

    @property
    def axis(self) -> int | None:
        """None if there is no such axis, as in some of the vendor's tests."""
        axis, rank = self.flip_axis.value.data, len(shape_of(self.source.type))
        return axis % rank if -rank <= axis < rank else None

    def verify_(self) -> None:
        verify_like(self.result, self.source)


@irdl_op_definition
class InterleaveOp(syntax.FormattedOp):
    """Along the last axis. The vendor marks it commutative, which it is not."""

    name = "hfusion.interleave"
    FORMAT: ClassVar[str] = (
        "$even `,` $odd attr-dict `:` type($even) `,` type($odd) `->` type($result)"
    )

    even = operand_def(TensorType)
    odd = operand_def(TensorType)
    result = result_def(TensorType)

    traits = traits_def(NoMemoryEffect())

    def verify_(self) -> None:
        verify_like(self.odd, self.even)
        for value in self.operands:
            outer, last = _split_last(value)
            verify_like(self.result, value, (*outer, last and 2 * last))


@irdl_op_definition
class DeinterleaveOp(IRDLOperation):
    name = "hfusion.deinterleave"

    source = operand_def(TensorType)
    res = var_result_def(TensorType)
    channel = prop_def(IntegerAttr[I64], prop_name="channelIndex")

    traits = traits_def(NoMemoryEffect())

    @property
    def channels(self) -> Sequence[int]:
        """For each result, 0 if it has the even elements of the last axis, and 1 if the odd."""
        channel = self.channel.value.data
        return range(len(self.results)) if channel == _ALL_CHANNELS else [channel]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        parser.parse_keyword("channel")
        with parser.in_angle_brackets():
            every = parser.parse_optional_keyword("all")
            channel = _ALL_CHANNELS if every else syntax.parse_int(parser)
        attributes = parser.parse_optional_attr_dict()
        source, *types = syntax.parse_two_types(parser, "->")
        while parser.parse_optional_punctuation(","):
            types.append(parser.parse_type())
        return cls.create(
            operands=[parser.resolve_operand(name, source)],
            result_types=types,
            properties={"channelIndex": IntegerAttr(channel, i64)},
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        channel = "all" if self.channel.value.data == _ALL_CHANNELS else self.channel.value.data
        syntax.write(printer, " ", self.source, f" channel<{channel}>", self.attributes)
        syntax.write(printer, " : ", self.source.type, " -> ", self.result_types)

    def verify_(self) -> None:
        channels = list(self.channels)
        if channels not in ([0], [1], [0, 1]) or len(channels) != len(self.results):
            raise Invalid("gives channel 0, channel 1, or with 'all' both")
        outer, last = _split_last(self.source)
        if last and last % 2:
            raise Invalid(f"the last size of {self.source.type} must be even")
        for result in self.results:
            verify_like(result, self.source, (*outer, last and last // 2))


@irdl_op_definition
class HistogramOp(syntax.FormattedOp):
    """Counts how often each value occurs where the mask is not 0. The values are unsigned."""

    name = "hfusion.histogram"
    FORMAT: ClassVar[str] = (
        "$source `,` $num_bins (`,` $mask^)? attr-dict `:` type($source) (`,` type($mask)^)? "
        "`->` type($result)"
    )

    source = operand_def(TensorType)
    mask = opt_operand_def(TensorType)
    result = result_def(TensorType)
    num_bins = prop_def(IntegerAttr[I64])

    traits = traits_def(NoMemoryEffect())

    @property
    def bins(self) -> int:
        return self.num_bins.value.data

    def verify_(self) -> None:
        verify_indices(self.source)
        verify_mask(self.mask, self.source)
        if self.bins < 0 or shape_of(self.result.type) != (self.bins,):
            raise Invalid(f"{self.bins} bins do not make a {self.result.type}")
        if scalar_type(self.result.type) not in (i32, i64):
            raise Invalid(f"the counts must be i32 or i64, not {self.result.type}")


@irdl_op_definition
class GatherMaskOp(TensorOp, syntax.FormattedOp):
    """Packs the elements whose mask is not 0 at the front of `init`, and counts them."""

    name = "hfusion.gather_mask"
    FORMAT: ClassVar[str] = (
        "attr-dict `ins`($source, $mask) `outs`($init, $count) (`->` `(` type($res)^ `)`)?"
    )

    source = operand_def()
    mask = operand_def()
    init = operand_def()
    count = operand_def()
    res = var_result_def()

    traits = traits_def(OperandEffects())

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return self.init, self.count

    def verify_(self) -> None:
        verify_destinations(self, [self.source, self.mask], self.destinations)
        verify_like(self.source, self.init)
        verify_mask(self.mask, self.source)
        verify_shape(self.count, (1,))
        verify_same_elements(i32, scalar_type(self.count.type))


@irdl_op_definition
class ArangeOp(DestinationOp):
    """Each element is `offset` plus the sum of its indices times `strides`."""

    name = "hfusion.arange"

    offset = opt_operand_def(IndexType)
    strides = var_operand_def(IndexType)
    init = operand_def()
    res = var_result_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @property
    def pattern(self) -> Pattern:
        return Pattern.VIEW

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return ()

    def __init__(
        self, strides: Sequence[SSAValue], init: SSAValue, offset: SSAValue | None = None
    ) -> None:
        super().__init__(operands=[offset, strides, init], result_types=[results_for([init])])

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        offset = None
        if parser.parse_optional_keyword("offset"):
            with parser.in_square_brackets():
                offset = parser.parse_operand(IndexType())
        parser.parse_keyword("strides")
        strides = syntax.parse_indices(parser, parser.Delimiter.SQUARE)
        attributes = parser.parse_optional_attr_dict()
        inits = syntax.parse_group(parser, "outs")
        if len(inits) != 1:
            parser.raise_error("expected one destination, as in outs(%init : type)")
        types = syntax.parse_arrow_types(parser) or results_for(inits)
        return cls.build(
            operands=[offset, strides, inits[0]], result_types=[types], attributes=attributes
        )

    def print(self, printer: Printer) -> None:
        if self.offset:
            syntax.write(printer, " offset[", self.offset, "]")
        syntax.write(printer, " strides[", self.strides, "]", self.attributes)
        syntax.print_group(printer, "outs", [self.init])
        syntax.print_arrow_types(printer, self.result_types)

    def verify_(self) -> None:
        verify_destinations(self, [], [self.init])
        if len(self.strides) != (rank := len(shape_of(self.init.type))):
            raise Invalid(f"needs one stride per dimension: {rank}, not {len(self.strides)}")
        if not is_signless(scalar := scalar_type(self.init.type)):
            raise Invalid(f"makes integers, not {scalar}", "make i32 or i64, then hfusion.cast")
