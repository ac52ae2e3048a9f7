"""The `hfusion` ops that load or store a tile at addresses given by an index tensor, or by strides.

An address counts the elements of `base` in row-major order. One outside it refuses the call, unless
its element is skipped. Of several stores to one address the last wins.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

from xdsl.dialects.builtin import BoolAttr, MemRefType, TensorType, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    ParsePropInAttrDict,
    SameVariadicOperandSize,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    traits_def,
    var_operand_def,
)

from hfusion_py.dialect.attributes import CacheModifierAttr, EvictionPolicyAttr
from hfusion_py.dialect.base.checks import (
    results_for,
    verify_arithmetic_type,
    verify_indices,
    verify_like,
    verify_mask,
    verify_same_elements,
    verify_shape,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.syntax import FormattedOp
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import TensorOp
from hfusion_py.dialect.types import is_shaped, scalar_type, shape_of
from hfusion_py.numerics.elements import I1, I64
from hfusion_py.numerics.terms import Term


class Tile(Protocol):
    """Gives an op's operands as terms of the tile's shape: arrays, or values of the IR."""

    def position(self, axis: int) -> Term: ...

    def term(self, value: SSAValue, axes: Sequence[int] | None = None) -> Term:
        """A scalar, or a tensor that follows these axes of the tile; by default all of them."""

    def axis(self, value: SSAValue) -> int:
        """The axis of the tile that a scalar names."""


_RESULT = "attr-dict (`->` type($result)^)?"
_LATTICE = "`strides` `(` typed([$strides]) `)` `numels` `(` typed([$counts]) `)`"


class IndirectOp(TensorOp, FormattedOp):
    traits = traits_def(OperandEffects())

    IS_LOAD: ClassVar[bool] = False

    if TYPE_CHECKING:  # each op declares its operands, in its own order
        base: SSAValue
        tile: SSAValue
        """What is stored, or the `outs` of a load."""

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return (self.tile if self.IS_LOAD else self.base,)

    @property
    def fallback(self) -> SSAValue:
        """What a load gives where it skips."""
        return self.tile

    @abstractmethod
    def addresses(self, tile: Tile) -> tuple[Term, Term | None]:
        """Each element's address, and a mask of those to access; None if all are."""

    def verify_(self) -> None:
        for value in (self.base, self.tile):
            if not is_shaped(value.type):
                raise Invalid(f"expected a ranked tensor or memref, not {value.type}")
        verify_same_elements(scalar_type(self.base.type), scalar_type(self.tile.type))
        if list(self.result_types) != (expected := results_for(self.destinations)):
            raise Invalid(f"the result must be {expected[0]}" if expected else "has no result")

    def verify_lists(self, *lists: Sequence[SSAValue]) -> None:
        rank = len(shape_of(self.tile.type))
        if not rank or any(len(listed) != rank for listed in lists):
            raise Invalid(f"each list needs one entry for each axis of {self.tile.type}")


class _IndexedOp(IndirectOp):
    if TYPE_CHECKING:
        indices: SSAValue

    def verify_(self) -> None:
        super().verify_()
        verify_indices(self.indices)
        verify_arithmetic_type(self.indices.type)


class _MaskedOp(_IndexedOp):
    """The indices are the addresses."""

    if TYPE_CHECKING:
        mask: SSAValue | None

    def addresses(self, tile: Tile) -> tuple[Term, Term | None]:
        return tile.term(self.indices), tile.term(self.mask).to(I1) if self.mask else None

    def verify_(self) -> None:
        super().verify_()
        verify_shape(self.indices, shape_of(self.tile.type))
        verify_mask(self.mask, self.tile)
        verify_like(self.fallback, self.tile)


@irdl_op_definition
class GatherLoadOp(_MaskedOp):
    name = "hfusion.gather_load"
    FORMAT: ClassVar[str] = (
        "`ins` `(` typed($base, $indices, $burst) (`,` typed($mask^))? (`,` typed($other^))? `)` "
        f"`outs`($tile) {_RESULT}"
    )
    IS_LOAD: ClassVar[bool] = True

    base = operand_def(MemRefType)
    indices = operand_def(TensorType)
    burst = operand_def()
    mask = opt_operand_def(TensorType)
    other = opt_operand_def(TensorType)
    tile = operand_def()
    result = opt_result_def()
    cache = opt_prop_def(CacheModifierAttr)
    evict = opt_prop_def(EvictionPolicyAttr)
    is_volatile = opt_prop_def(BoolAttr, prop_name="isVolatile")

    irdl_options = (SameVariadicOperandSize(), ParsePropInAttrDict())

    @property
    def fallback(self) -> SSAValue:
        return self.other or self.tile


@irdl_op_definition
class IndirectLoadOp(_MaskedOp):
    name = "hfusion.indirect_load"
    FORMAT: ClassVar[str] = (
        f"`ins` `(` typed($base, $indices, $mask, $other) `)` `outs`($tile) {_RESULT}"
    )
    IS_LOAD: ClassVar[bool] = True

    base = operand_def(MemRefType)
    indices = operand_def(TensorType)
    tile = operand_def(TensorType)
    mask = operand_def(TensorType)
    other = operand_def(TensorType)
    result = opt_result_def()
    is_volatile = opt_prop_def(BoolAttr, prop_name="isVolatile")

    irdl_options = (ParsePropInAttrDict(),)

    @property
    def fallback(self) -> SSAValue:
        return self.other


@irdl_op_definition
class ScatterStoreOp(_MaskedOp):
    name = "hfusion.scatter_store"
    FORMAT: ClassVar[str] = (
        f"`ins` `(` typed($indices, $tile, $burst) (`,` typed($mask^))? `)` `outs`($base) {_RESULT}"
    )

    indices = operand_def(TensorType)
    tile = operand_def(TensorType)
    burst = operand_def()
    mask = opt_operand_def(TensorType)
    base = operand_def()
    result = opt_result_def()
    cache = opt_prop_def(CacheModifierAttr)
    evict = opt_prop_def(EvictionPolicyAttr)

    irdl_options = (ParsePropInAttrDict(),)


@irdl_op_definition
class IndirectStoreOp(_MaskedOp):
    name = "hfusion.indirect_store"
    FORMAT: ClassVar[str] = (
        "`ins` `(` typed($tile, $indices) (`,` typed($mask^))? `)` `outs`($base) attr-dict"
    )

    base = operand_def(MemRefType)
    indices = operand_def(TensorType)
    tile = operand_def(TensorType)
    mask = opt_operand_def(TensorType)


class _WindowedOp(_IndexedOp):
    """The tile is a window at `starts` in an index space of shape `ends`, and is clipped to it.

    A negative index counts back from `bound`, and one that is still outside is skipped too.
    """

    if TYPE_CHECKING:
        bound: SSAValue
        starts: Sequence[SSAValue]
        ends: Sequence[SSAValue]

    def index_axes(self, tile: Tile) -> Sequence[int] | None:
        return None

    @abstractmethod
    def address(self, tile: Tile, index: Term, place: list[Term]) -> Term: ...

    def addresses(self, tile: Tile) -> tuple[Term, Term | None]:
        index = tile.term(self.indices, self.index_axes(tile)).to(I64)
        bound = _wide(tile, self.bound)
        index = index.unless(index < 0, index + bound)
        counts = (index >= 0) & (index < bound)
        place = [tile.position(axis) + _wide(tile, n) for axis, n in enumerate(self.starts)]
        for coordinate, end in zip(place, self.ends, strict=True):
            counts = counts & (coordinate < _wide(tile, end))
        return self.address(tile, index, place), counts

    def verify_(self) -> None:
        super().verify_()
        _verify_scalars(self.operands[3:])
        self.verify_lists(self.starts, self.ends)


def _verify_scalars(values: Sequence[SSAValue]) -> None:
    for value in values:
        if value.type not in (i32, i64):
            raise Invalid(f"bounds, offsets and strides must be i32 or i64, not {value.type}")


def _wide(tile: Tile, scalar: SSAValue) -> Term:
    return tile.term(scalar).to(I64)


@irdl_op_definition
class EmbeddingGatherOp(_WindowedOp):
    """Each index picks a row, whose length is the last of `ends`."""

    name = "hfusion.embedding_gather"
    FORMAT: ClassVar[str] = (
        f"`ins` `(` typed($base, $indices, $bound, [$starts], [$ends]) `)` `outs`($tile) {_RESULT}"
    )
    IS_LOAD: ClassVar[bool] = True

    base = operand_def(MemRefType)
    indices = operand_def(TensorType)
    tile = operand_def(TensorType)
    bound = operand_def()
    starts = var_operand_def()
    ends = var_operand_def()
    result = opt_result_def()

    irdl_options = (SameVariadicOperandSize(),)

    def index_axes(self, tile: Tile) -> Sequence[int]:
        return range(len(self.starts) - 1)

    def address(self, tile: Tile, index: Term, place: list[Term]) -> Term:
        return index * _wide(tile, self.ends[-1]) + place[-1]

    def verify_(self) -> None:
        super().verify_()
        verify_shape(self.indices, shape_of(self.tile.type)[:-1])


class _StridedOp(_WindowedOp):
    """The index takes the place of the coordinate along `dim`."""

    if TYPE_CHECKING:
        dim: SSAValue
        strides: Sequence[SSAValue]

    def address(self, tile: Tile, index: Term, place: list[Term]) -> Term:
        place[tile.axis(self.dim)] = index
        first, *rest = (a * _wide(tile, b) for a, b in zip(place, self.strides, strict=True))
        return sum(rest, first)

    @property
    def index_shape(self) -> tuple[int | None, ...]:
        return shape_of(self.tile.type)

    def verify_(self) -> None:
        super().verify_()
        self.verify_lists(self.strides)
        verify_shape(self.indices, self.index_shape)


@irdl_op_definition
class GatherTOp(_StridedOp):
    name = "hfusion.gatherT"
    FORMAT: ClassVar[str] = (
        "`ins` `(` typed($base, $indices, $bound, $dim, [$strides], [$ends], [$starts]) `)` "
        f"`outs`($tile) {_RESULT}"
    )
    IS_LOAD: ClassVar[bool] = True

    base = operand_def(MemRefType)
    indices = operand_def(TensorType)
    tile = operand_def(TensorType)
    bound = operand_def()
    dim = operand_def()
    strides = var_operand_def()
    ends = var_operand_def()
    starts = var_operand_def()
    result = opt_result_def()

    irdl_options = (SameVariadicOperandSize(),)


@irdl_op_definition
class ScatterTOp(_StridedOp):
    name = "hfusion.scatterT"
    FORMAT: ClassVar[str] = (
        "`ins` `(` typed($base, $tile, $indices, $bound, $dim, [$strides], [$ends], [$starts]) `)` "
        "attr-dict"
    )

    base = operand_def(MemRefType)
    tile = operand_def(TensorType)
    indices = operand_def(TensorType)
    bound = operand_def()
    dim = operand_def()
    strides = var_operand_def()
    ends = var_operand_def()
    starts = var_operand_def()

    irdl_options = (AttrSizedOperandSegments(as_property=True),)


@irdl_op_definition
class IndexPutOp(_StridedOp):
    """One index for each slice along `dim`."""

    name = "hfusion.index_put"
    FORMAT: ClassVar[str] = (
        "`ins` `(` typed($base, $indices, $tile, $dim, $bound, [$ends], [$starts], [$strides]) `)` "
        "attr-dict"
    )

    base = operand_def(MemRefType)
    indices = operand_def(TensorType)
    tile = operand_def(TensorType)
    dim = operand_def()
    bound = operand_def()
    ends = var_operand_def()
    starts = var_operand_def()
    strides = var_operand_def()

    irdl_options = (SameVariadicOperandSize(),)

    def index_axes(self, tile: Tile) -> Sequence[int]:
        return [tile.axis(self.dim)]

    @property
    def index_shape(self) -> tuple[int | None, ...]:
        return (None,)


class _LatticeOp(IndirectOp):
    """Element `[i, j]` is at `offset + i * strides[0] + j * strides[1]`, if inside `counts`."""

    if TYPE_CHECKING:
        offset: SSAValue
        strides: Sequence[SSAValue]
        counts: Sequence[SSAValue]

    def addresses(self, tile: Tile) -> tuple[Term, Term | None]:
        address, inside = _wide(tile, self.offset), None
        for axis, (stride, count) in enumerate(zip(self.strides, self.counts, strict=True)):
            address = tile.position(axis) * _wide(tile, stride) + address
            below = tile.position(axis) < _wide(tile, count)
            inside = below if inside is None else inside & below
        return address, inside

    def verify_(self) -> None:
        super().verify_()
        _verify_scalars([self.offset, *self.strides, *self.counts])
        self.verify_lists(self.strides, self.counts)


@irdl_op_definition
class StrideLoadOp(_LatticeOp):
    """An element outside `counts` is the scalar `other`."""

    name = "hfusion.stride_load"
    FORMAT: ClassVar[str] = (
        f"`ins`($base) `outs`($tile) `offset`($offset) `other`($other) {_LATTICE} {_RESULT}"
    )
    IS_LOAD: ClassVar[bool] = True

    base = operand_def(MemRefType)
    tile = operand_def(TensorType)
    offset = operand_def()
    other = operand_def()
    strides = var_operand_def()
    counts = var_operand_def()
    result = opt_result_def()

    irdl_options = (SameVariadicOperandSize(),)

    @property
    def fallback(self) -> SSAValue:
        return self.other

    def verify_(self) -> None:
        super().verify_()
        verify_same_elements(scalar_type(self.base.type), self.other.type)


@irdl_op_definition
class StrideStoreOp(_LatticeOp):
    name = "hfusion.stride_store"
    FORMAT: ClassVar[str] = f"`ins`($tile) `outs`($base) `offset`($offset) {_LATTICE} attr-dict"

    base = operand_def(MemRefType)
    tile = operand_def(TensorType)
    offset = operand_def()
    strides = var_operand_def()
    counts = var_operand_def()

    irdl_options = (SameVariadicOperandSize(),)
