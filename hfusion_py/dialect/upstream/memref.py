"""The `memref` dialect.

xDSL has no custom form for `cast`, `copy`, `global`, `rank`, `memory_space_cast` or
`extract_aligned_pointer_as_index`, and its `reinterpret_cast` refuses an unranked memref. The other
ops derive from the same classes as `tensor`'s, so that one rule or handler serves both.
"""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryAllocEffect, MemoryFreeEffect, MemoryReadEffect, NoMemoryEffect

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import Coordinate, Mixed, SizeRules, Sizes
from hfusion_py.dialect.types import as_type, shape_of, shape_text, shapes_agree, static_sizes
from hfusion_py.dialect.upstream.globals import GetGlobalOp, MemRefGlobalOp
from hfusion_py.dialect.upstream.tensor_and_memref import (
    OFFSETS,
    SIZES,
    STRIDES,
    TO,
    AllocatingOp,
    CastingOp,
    CollapsingOp,
    ExpandingOp,
    ReadingOp,
    ShapedOp,
    SizeOp,
    ViewingOp,
)
from hfusion_py.numerics.elements import Element


@irdl_op_definition
class AllocOp(AllocatingOp):
    name = "memref.alloc"
    FORMAT: ClassVar[str] = (
        "`` `(` $dynamic_sizes `)` (`` `[` $symbols^ `]`)? attr-dict `:` type($result)"
    )

    dynamic_sizes = var_operand_def(IndexType)
    symbols = var_operand_def(IndexType)
    alignment = opt_prop_def(IntegerAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())
    traits = traits_def(MemoryAllocEffect())

    def __init__(self, sizes: Sequence[Mixed], element: Element | Attribute) -> None:
        type = MemRefType(as_type(element), static_sizes(syntax.known(sizes)))
        super().__init__(operands=[syntax.values_in(sizes), []], result_types=[type])


class AllocaOp(AllocOp):
    name = "memref.alloca"


@irdl_op_definition
class DeallocOp(ShapedOp):
    name = "memref.dealloc"
    FORMAT: ClassVar[str] = "$source attr-dict `:` type($source)"

    source = operand_def(MemRefType)

    traits = traits_def(MemoryFreeEffect())


@irdl_op_definition
class DimOp(SizeOp):
    name = "memref.dim"


@irdl_op_definition
class RankOp(ShapedOp):
    name = "memref.rank"
    FORMAT: ClassVar[str] = "$source attr-dict `:` type($source)"

    source = operand_def()
    result = result_def(IndexType)

    traits = traits_def(NoMemoryEffect())

    def verify_(self) -> None:
        self.verify_kind(self.source, ranked=False)


@irdl_op_definition
class CastOp(CastingOp):
    name = "memref.cast"


@irdl_op_definition
class MemorySpaceCastOp(CastingOp):
    name = "memref.memory_space_cast"


@irdl_op_definition
class AddressOp(ShapedOp):
    """Where the underlying buffer starts."""

    name = "memref.extract_aligned_pointer_as_index"
    FORMAT: ClassVar[str] = "$source `:` type($source) `->` type($result) attr-dict"
    source = operand_def(MemRefType)
    result = result_def(IndexType)
    traits = traits_def(NoMemoryEffect())


@irdl_op_definition
class CopyOp(ShapedOp):
    name = "memref.copy"
    FORMAT: ClassVar[str] = "$source `,` $dest attr-dict `:` type($source) `to` type($dest)"

    source = operand_def()
    dest = operand_def()

    traits = traits_def(OperandEffects())

    def __init__(self, source: SSAValue, dest: SSAValue) -> None:
        super().__init__(operands=[source, dest])

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return (self.dest,)

    def verify_(self) -> None:
        self.verify_cast(self.source, self.dest)


@irdl_op_definition
class CollapseShapeOp(CollapsingOp):
    name = "memref.collapse_shape"


@irdl_op_definition
class ExpandShapeOp(ExpandingOp):
    name = "memref.expand_shape"


@irdl_op_definition
class SubviewOp(ViewingOp):
    name = "memref.subview"

    def result_shape(self, rules: SizeRules) -> Sizes:
        """It requires nothing ahead of time: a view is checked when it is made, if at all."""
        return [rules.index(n) for dim, n in enumerate(self.sizes) if dim not in self.dropped_dims]


@irdl_op_definition
class ReinterpretCastOp(ViewingOp):
    """The same memory under one new offset, and new sizes and strides, counted in elements."""

    name = "memref.reinterpret_cast"
    FORMAT: ClassVar[str] = (
        f"$source `to` `offset` `` `:` {OFFSETS} `,` `sizes` `` `:` {SIZES} `,` "
        f"`strides` `` `:` {STRIDES} {TO}"
    )

    @property
    def coordinates(self) -> Sequence[Coordinate]:
        """None of its axes follows one of its source's."""
        return ()

    def result_shape(self, rules: SizeRules) -> Sizes:
        return [rules.index(size) for size in self.sizes]

    def verify_(self) -> None:
        self.verify_kind(self.source, ranked=False)
        self.verify_kind(self.result)
        sizes = syntax.known(self.sizes)
        if len(self.offsets) != 1 or len(self.strides) != len(sizes):
            raise Invalid("takes one offset, and as many strides as sizes")
        if not shapes_agree(sizes, shape_of(self.result.type)):
            raise Invalid(f"the sizes {shape_text(sizes)} are not those of {self.result.type}")


@irdl_op_definition
class LoadOp(ReadingOp):
    name = "memref.load"

    nontemporal = opt_prop_def(IntegerAttr)

    irdl_options = (ParsePropInAttrDict(),)
    traits = traits_def(MemoryReadEffect())


@irdl_op_definition
class StoreOp(ShapedOp):
    name = "memref.store"
    FORMAT: ClassVar[str] = (
        "$scalar `,` $dest `[` $indices `]` attr-dict `:` "
        "custom<Holding>(type($dest), type($scalar))"
    )

    scalar = operand_def()
    dest = operand_def()
    indices = var_operand_def(IndexType)
    nontemporal = opt_prop_def(IntegerAttr)

    irdl_options = (ParsePropInAttrDict(),)
    traits = traits_def(OperandEffects())

    def __init__(self, scalar: SSAValue, dest: SSAValue, indices: Sequence[SSAValue]) -> None:
        super().__init__(operands=[scalar, dest, indices])

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return (self.dest,)

    def verify_(self) -> None:
        self.verify_access(self.dest, self.indices, self.scalar)


MemRef = Dialect(
    "memref",
    [
        *(AddressOp, AllocOp, AllocaOp, CastOp, CollapseShapeOp, CopyOp, DeallocOp, DimOp),
        *(ExpandShapeOp, GetGlobalOp, LoadOp, MemRefGlobalOp, MemorySpaceCastOp, RankOp),
        *(ReinterpretCastOp, StoreOp, SubviewOp),
    ],
)
