"""The `tensor` dialect.

These are not xDSL's classes, because each also states its sizes and how it fuses (`TensorOp`), in
code that it shares with `memref`. xDSL also lacks `parallel_insert_slice`.
"""

from collections.abc import Sequence
from math import prod
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import I64, DenseArrayBase, IndexType, IntegerAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, SSAValue
from xdsl.irdl import (
    AnyAttr,
    AttrSizedOperandSegments,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import NoMemoryEffect

from hfusion_py.dialect.base import bodies, syntax
from hfusion_py.dialect.base.checks import INT, verify_type
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.interfaces import Mixed as Mixed
from hfusion_py.dialect.interfaces import Pattern, SizeRules, Sizes
from hfusion_py.dialect.types import (
    INDEX,
    Shape,
    scalar_type,
    shape_of,
    shape_text,
    shapes_agree,
    tensor_type,
)
from hfusion_py.dialect.upstream import arith
from hfusion_py.dialect.upstream.tensor_and_memref import (
    OFFSETS,
    SIZES,
    STRIDES,
    TO,
    AliasingOp,
    AllocatingOp,
    CastingOp,
    CollapsingOp,
    ExpandingOp,
    Groups,
    ReadingOp,
    ShapedOp,
    SizeOp,
    ViewingOp,
    WindowOp,
    collapsed_shape,
    verify_holds,
)
from hfusion_py.numerics.elements import Element

_DEST = VarConstraint("the destination's type", AnyAttr())


def _like(source: SSAValue, shape: Shape) -> Attribute:
    return tensor_type(shape, scalar_type(source.type))


class _ValueOp(ShapedOp):
    result = result_def()

    traits = traits_def(NoMemoryEffect())

    def verify_result_shape(self, expected: Shape) -> None:
        if not shapes_agree(shape_of(self.result.type), expected):
            raise Invalid(
                f"the result has the shape {shape_text(expected)}, not {self.result.type}"
            )


@irdl_op_definition
class EmptyOp(AllocatingOp):
    name = "tensor.empty"

    traits = traits_def(NoMemoryEffect())

    def __init__(self, sizes: Sequence[Mixed], element: Element | Attribute) -> None:
        # Nearly every element-wise op has one of these, so it skips IRDL's slower constructor.
        Operation.__init__(
            self,
            operands=syntax.values_in(sizes),
            result_types=[tensor_type(syntax.known(sizes), element)],
        )

    @property
    def pattern(self) -> Pattern:
        return Pattern.SCALAR

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes = syntax.parse_indices(parser, parser.Delimiter.PAREN)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(operands=sizes, result_types=[parser.parse_type()], attributes=attributes)

    def print(self, printer: Printer) -> None:
        syntax.write(printer, "(", self.operands, ")", self.attributes, " : ", self.results[0].type)


@irdl_op_definition
class SplatOp(AllocatingOp):
    name = "tensor.splat"
    FORMAT: ClassVar[str] = (
        "$scalar (`` `[` $dynamic_sizes^ `]`)? attr-dict `:` "
        "custom<Holding>(type($result), type($scalar))"
    )

    scalar = operand_def()

    traits = traits_def(NoMemoryEffect())

    def verify_(self) -> None:
        super().verify_()
        verify_holds(self.result, self.scalar)


@irdl_op_definition
class DimOp(SizeOp):
    name = "tensor.dim"


@irdl_op_definition
class CastOp(CastingOp):
    name = "tensor.cast"


@irdl_op_definition
class CollapseShapeOp(CollapsingOp):
    name = "tensor.collapse_shape"

    def __init__(self, source: SSAValue, groups: Groups, type: Attribute | None = None) -> None:
        type = type or _like(source, collapsed_shape(shape_of(source.type), groups))
        super().__init__(source, groups, type)


@irdl_op_definition
class ExpandShapeOp(ExpandingOp):
    name = "tensor.expand_shape"

    def __init__(
        self,
        source: SSAValue,
        groups: Groups,
        sizes: Sequence[Mixed],
        type: Attribute | None = None,
    ) -> None:
        super().__init__(source, groups, sizes, type or _like(source, syntax.known(sizes)))


@irdl_op_definition
class ReshapeOp(_ValueOp, AliasingOp):
    """`shape` is a tensor that holds the sizes of the result."""

    name = "tensor.reshape"
    FORMAT: ClassVar[str] = (
        "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"
    )

    source = operand_def()
    shape = operand_def()

    def __init__(self, source: SSAValue, shape: SSAValue, type: Attribute) -> None:
        super().__init__(operands=[source, shape], result_types=[type])

    @property
    def sizes(self) -> Sequence[Mixed] | None:
        """The entries of `shape`, where the function spells them out."""
        listing = self.shape.owner
        if isinstance(listing, arith.ConstantOp):
            rank = len(shape_of(self.result.type))
            return [int(size) for size in np.broadcast_to(listing.array, rank)]
        return listing.elements if isinstance(listing, FromElementsOp) else None

    @property
    def pattern(self) -> Pattern:
        return Pattern.HOST if self.sizes is None else Pattern.VIEW

    def result_shape(self, rules: SizeRules) -> Sizes | None:
        if (sizes := self.sizes) is None:
            return None
        shape = rules.sizes(sizes)
        counts = prod(rules.shape(self.source)), prod(shape)
        rules.require("equal", counts, "the number of elements must not change")
        return shape

    def verify_(self) -> None:
        self.verify_alike(self.source, self.result)
        before, after = shape_of(self.source.type), shape_of(self.result.type)
        INT.verify(self.shape.type)
        verify_type(self.shape.type, _like(self.shape, (len(after),)))
        counts = {prod(size or 0 for size in shape) for shape in (before, after)}
        if None not in before + after and len(counts) > 1:
            raise Invalid(f"{self.source.type} and {self.result.type} differ in element count")


@irdl_op_definition
class ExtractSliceOp(ViewingOp):
    name = "tensor.extract_slice"

    def __init__(
        self,
        source: SSAValue,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
        type: Attribute | None = None,
    ) -> None:
        """A `type` may leave out dimensions of size 1."""
        super().__init__(
            source, offsets, sizes, strides, type or _like(source, syntax.known(sizes))
        )


class _InsertingOp(WindowOp):
    """Puts `source` in the place of a window of `dest`."""

    FORMAT: ClassVar[str] = (
        f"$source `into` $dest `` {OFFSETS} {SIZES} {STRIDES} attr-dict "
        "`:` type($source) `into` type($dest)"
    )

    source = operand_def()
    dest = operand_def(_DEST)

    def __init__(
        self,
        source: SSAValue,
        dest: SSAValue,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
    ) -> None:
        types = [dest.type] * len(self.get_irdl_definition().results)
        super().__init__([source, dest], (offsets, sizes, strides), *types)

    @property
    def dropped_dims(self) -> tuple[int, ...]:
        return self.dims_missing_from(self.source)


@irdl_op_definition
class InsertSliceOp(_InsertingOp):
    name = "tensor.insert_slice"

    result = result_def(_DEST)

    @property
    def pattern(self) -> Pattern:
        return Pattern.INSERT

    def result_shape(self, rules: SizeRules) -> Sizes:
        window = self.part_shape(rules, self.dest)
        rules.require_equal(rules.shape(self.source), window, "the input and the slice")
        return rules.shape(self.dest)

    def verify_(self) -> None:
        self.verify_slice(self.dest, self.source)


@irdl_op_definition
class ParallelInsertSliceOp(_InsertingOp):
    """One iteration's part of a result of `scf.forall`."""

    name = "tensor.parallel_insert_slice"

    def verify_(self) -> None:
        self.verify_slice(self.dest, self.source)
        if (parent := self.parent_op()) is None or parent.name != "scf.forall.in_parallel":
            raise Invalid("must be inside scf.forall.in_parallel")


@irdl_op_definition
class ExtractOp(ReadingOp):
    name = "tensor.extract"

    @property
    def pattern(self) -> Pattern:
        return Pattern.HOST if self.result.type == INDEX else Pattern.SCALAR

    traits = traits_def(NoMemoryEffect())


@irdl_op_definition
class InsertOp(_ValueOp):
    name = "tensor.insert"
    FORMAT: ClassVar[str] = (
        "$scalar `into` $dest `[` $indices `]` attr-dict `:` "
        "custom<Holding>(type($dest), type($scalar))"
    )

    scalar = operand_def()
    dest = operand_def(_DEST)
    indices = var_operand_def(IndexType)
    result = result_def(_DEST)

    def __init__(self, scalar: SSAValue, dest: SSAValue, indices: Sequence[SSAValue]) -> None:
        super().__init__(operands=[scalar, dest, indices], result_types=[dest.type])

    def verify_(self) -> None:
        self.verify_access(self.dest, self.indices, self.scalar)


@irdl_op_definition
class FromElementsOp(_ValueOp):
    name = "tensor.from_elements"
    FORMAT: ClassVar[str] = (
        "$elements attr-dict `:` custom<Holding>(type($result), type($elements))"
    )

    elements = var_operand_def()

    def __init__(self, elements: Sequence[SSAValue], type: Attribute | None = None) -> None:
        type = type or _like(elements[0], (len(elements),))
        super().__init__(operands=[elements], result_types=[type])

    def verify_(self) -> None:
        self.verify_kind(self.result)
        shape = shape_of(self.result.type)
        if None in shape or prod(size or 0 for size in shape) != len(self.elements):
            raise Invalid(f"{len(self.elements)} elements do not make a {self.result.type}")
        for element in self.elements:
            verify_holds(self.result, element)


def _total(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)


def _joined_shape(inputs: Sequence[SSAValue], dim: int) -> Shape:
    shapes = [shape_of(value.type) for value in inputs]
    if not shapes or len(set(map(len, shapes))) > 1 or not 0 <= dim < len(shapes[0]):
        raise Invalid(f"needs inputs of one rank that have a dimension {dim}")
    joined = []
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        static = set(sizes) - {None}
        if axis != dim and len(static) > 1:
            raise Invalid(f"the inputs differ in the size of dimension {axis}")
        joined.append(_total(sizes) if axis == dim else next(iter(static), None))
    return tuple(joined)


@irdl_op_definition
class ConcatOp(_ValueOp):
    name = "tensor.concat"
    FORMAT: ClassVar[str] = (
        "`dim` `(` $dim `)` $inputs attr-dict `:` functional-type(operands, results)"
    )

    inputs = var_operand_def()
    axis = prop_def(IntegerAttr[I64], prop_name="dim")

    def __init__(self, inputs: Sequence[SSAValue], dim: int, type: Attribute | None = None) -> None:
        super().__init__(
            operands=[inputs],
            result_types=[type or _like(inputs[0], _joined_shape(inputs, dim))],
            properties={"dim": IntegerAttr(dim, i64)},
        )

    @property
    def dim(self) -> int:
        return self.axis.value.data

    def verify_(self) -> None:
        self.verify_alike(self.result, *self.inputs)
        self.verify_result_shape(_joined_shape(self.inputs, self.dim))


@irdl_op_definition
class YieldOp(bodies.TerminatorOp):
    name = "tensor.yield"


def _padded_shape(source: SSAValue, low: Sequence[Mixed], high: Sequence[Mixed]) -> Shape:
    shape = shape_of(source.type)
    if not len(low) == len(high) == len(shape):
        raise Invalid(f"{source.type} takes {len(shape)} entries in low and in high")
    return tuple(map(_total, zip(syntax.known(low), shape, syntax.known(high), strict=True)))


@irdl_op_definition
class PadOp(_ValueOp):
    """The body takes the indices of an element of the padding and gives its value."""

    name = "tensor.pad"
    FORMAT: ClassVar[str] = (
        "$source (`nofold` $nofold^)? `low` `` custom<MixedList>($dynamic_low, $static_low) "
        f"`high` `` custom<MixedList>($dynamic_high, $static_high) $body {TO}"
    )

    source = operand_def()
    dynamic_low = var_operand_def(IndexType)
    dynamic_high = var_operand_def(IndexType)
    static_low = prop_def(DenseArrayBase)
    static_high = prop_def(DenseArrayBase)
    nofold = opt_prop_def(UnitAttr)
    body = region_def("single_block")

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def __init__(
        self,
        source: SSAValue,
        low: Sequence[Mixed],
        high: Sequence[Mixed],
        padding: SSAValue | Region,
        type: Attribute | None = None,
    ) -> None:
        """`padding` is the body, or one scalar for the whole padding."""
        if isinstance(padding, SSAValue):
            padding = Region(Block([YieldOp(padding)], arg_types=[INDEX] * len(low)))
        super().__init__(
            operands=[source, syntax.values_in(low), syntax.values_in(high)],
            result_types=[type or _like(source, _padded_shape(source, low, high))],
            properties={"static_low": syntax.int_array(low), "static_high": syntax.int_array(high)},
            regions=[padding],
        )

    @property
    def low(self) -> tuple[Mixed, ...]:
        return syntax.mix(syntax.ints_in(self.static_low), self.dynamic_low)

    @property
    def high(self) -> tuple[Mixed, ...]:
        return syntax.mix(syntax.ints_in(self.static_high), self.dynamic_high)

    def verify_(self) -> None:
        self.verify_alike(self.source, self.result)
        padded = _padded_shape(self.source, self.low, self.high)
        self.verify_result_shape(padded)
        bodies.verify_body(
            self.body, [INDEX] * len(padded), YieldOp, [scalar_type(self.source.type)]
        )


Tensor = Dialect(
    "tensor",
    [
        *(CastOp, CollapseShapeOp, ConcatOp, DimOp, EmptyOp, ExpandShapeOp, ExtractOp),
        *(ExtractSliceOp, FromElementsOp, InsertOp, InsertSliceOp, PadOp, ParallelInsertSliceOp),
        *(ReshapeOp, SplatOp, YieldOp),
    ],
)
