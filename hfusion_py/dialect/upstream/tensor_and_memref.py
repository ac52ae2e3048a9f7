"""The bases of the ops that `tensor` and `memref` both have: allocation, sizes, casts, views."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import count
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IndexType, IntegerAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import NoMemoryEffect

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.interfaces import Coordinate, Mixed, Pattern, SizeRules, Sizes, TensorOp
from hfusion_py.dialect.types import (
    INDEX,
    Shape,
    is_memref,
    is_shaped,
    is_tensor,
    scalar_type,
    shape_of,
    shape_text,
    shapes_agree,
)

Groups = Sequence[Sequence[int]]

OFFSETS, SIZES, STRIDES = (
    f"custom<MixedList>($dynamic_{name}, $static_{name})"
    for name in ("offsets", "sizes", "strides")
)
TO = "attr-dict `:` type($source) `to` type($result)"
_INTO = "attr-dict `:` type($source) `into` type($result)"


class ShapedOp(TensorOp, syntax.FormattedOp):
    """An op of `tensor`, which takes only tensors; or of `memref`, which takes only memrefs."""

    def verify_kind(self, *values: SSAValue, ranked: bool = True) -> None:
        kind = self.dialect_name()
        is_kind = is_memref if kind == "memref" else is_tensor
        for value in values:
            if not is_kind(value.type) or (ranked and not is_shaped(value.type)):
                raise Invalid(f"expected a {'ranked ' * ranked}{kind}, not {value.type}")

    def verify_alike(self, first: SSAValue, *others: SSAValue) -> None:
        """Checks that the values are ranked, and of one element type."""
        self.verify_kind(first, *others)
        for other in others:
            if scalar_type(first.type) != scalar_type(other.type):
                raise Invalid(f"the elements of {first.type} and {other.type} differ")

    def verify_access(
        self, shaped: SSAValue, indices: Sequence[SSAValue], scalar: SSAValue
    ) -> None:
        self.verify_kind(shaped)
        if len(indices) != (rank := len(shape_of(shaped.type))):
            raise Invalid(f"{shaped.type} takes {rank} indices, not {len(indices)}")
        verify_holds(shaped, scalar)

    def verify_cast(self, source: SSAValue, result: SSAValue) -> None:
        self.verify_kind(source, result, ranked=False)
        if is_shaped(source.type) and is_shaped(result.type):
            self.verify_alike(source, result)
            if not shapes_agree(shape_of(source.type), shape_of(result.type)):
                raise Invalid(f"the shapes of {source.type} and {result.type} differ")


class AliasingOp(ShapedOp):
    """An op whose result is some or all of the elements of its first operand."""

    traits = traits_def(NoMemoryEffect())

    @property
    def pattern(self) -> Pattern:
        return Pattern.VIEW if is_tensor(self.results[0].type) else Pattern.HOST


def verify_holds(shaped: SSAValue, scalar: SSAValue) -> None:
    if scalar.type != scalar_type(shaped.type):
        raise Invalid(f"{shaped.type} does not hold elements of {scalar.type}")


class AllocatingOp(ShapedOp):
    """`name(%size) : type`, with one operand for each `?` of the type."""

    dynamic_sizes = var_operand_def(IndexType)
    result = result_def()

    @property
    def sizes(self) -> tuple[Mixed, ...]:
        return syntax.mix(shape_of(self.results[0].type), self.dynamic_sizes)

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return ()

    def result_shape(self, rules: SizeRules) -> Sizes:
        return rules.sizes(self.sizes)

    def verify_(self) -> None:
        self.verify_kind(self.results[0])
        _ = self.sizes


class SizeOp(ShapedOp):
    """The size of dimension `index` of `source`."""

    FORMAT: ClassVar[str] = "attr-dict $source `,` $index `:` type($source)"

    source = operand_def()
    index = operand_def(IndexType)
    result = result_def(IndexType)

    traits = traits_def(NoMemoryEffect())

    def __init__(self, source: SSAValue, index: SSAValue) -> None:
        super().__init__(operands=[source, index], result_types=[INDEX])

    def verify_(self) -> None:
        self.verify_kind(self.source, ranked=False)
        if is_shaped(self.source.type) and not shape_of(self.source.type):
            raise Invalid(f"{self.source.type} has no dimensions")


class CastingOp(AliasingOp):
    """The same elements, under a type that knows more or less of their shape."""

    source = operand_def()
    result = result_def()

    FORMAT: ClassVar[str] = f"$source {TO}"

    def __init__(self, source: SSAValue, type: Attribute) -> None:
        super().__init__(operands=[source], result_types=[type])

    def result_shape(self, rules: SizeRules) -> Sizes | None:
        return rules.shape(self.source) if is_shaped(self.source.type) else None

    def verify_(self) -> None:
        self.verify_cast(self.source, self.result)


class ReadingOp(ShapedOp):
    """The element of `source` at `indices`."""

    FORMAT: ClassVar[str] = (
        "$source `[` $indices `]` attr-dict `:` custom<Holding>(type($source), type($result))"
    )

    source = operand_def()
    indices = var_operand_def(IndexType)
    result = result_def()

    def __init__(self, source: SSAValue, indices: Sequence[SSAValue]) -> None:
        super().__init__(operands=[source, indices], result_types=[scalar_type(source.type)])

    @property
    def coordinates(self) -> Sequence[Coordinate]:
        return [Coordinate(None, index) for index in self.indices]

    def result_shape(self, rules: SizeRules) -> Sizes:
        for dim, (index, n) in enumerate(zip(self.indices, rules.shape(self.source), strict=True)):
            what = f"the index is out of bounds in dimension {dim}"
            rules.require_inside((rules.index(index), 1, 1, n), what)
        return ()

    def verify_(self) -> None:
        self.verify_access(self.source, self.indices, self.result)


def collapsed_shape(shape: Shape, groups: Groups) -> Shape:
    members = [[shape[axis] for axis in group] for group in groups]
    return tuple(None if None in sizes else prod(s or 0 for s in sizes) for sizes in members)


class RegroupingOp(AliasingOp):
    """A reshape in which each dimension of one side is a group of adjacent ones of the other."""

    source = operand_def()
    result = result_def()
    reassociation = prop_def(ArrayAttr[ArrayAttr[IntegerAttr]])

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(axis.value.data for axis in group) for group in self.reassociation)

    def joined(self, expanded: Sizes) -> Sizes:
        return [prod(expanded[dim] for dim in group) for group in self.groups]

    def verify_groups(self, expanded: SSAValue, collapsed: SSAValue) -> None:
        self.verify_alike(expanded, collapsed)
        shape, groups = shape_of(expanded.type), self.groups
        if not groups:
            if any(size != 1 for size in shape):
                raise Invalid(f"only sizes of 1 can be left out of every group: {expanded.type}")
        elif not all(groups) or [a for group in groups for a in group] != list(range(len(shape))):
            raise Invalid(
                f"the groups must list the {len(shape)} dimensions of {expanded.type} in order"
            )
        if (expected := collapsed_shape(shape, groups)) != shape_of(collapsed.type):
            raise Invalid(
                f"the groups of {expanded.type} make {shape_text(expected)}, not {collapsed.type}"
            )


class CollapsingOp(RegroupingOp):
    FORMAT: ClassVar[str] = f"$source custom<IntLists>($reassociation) {_INTO}"

    def __init__(self, source: SSAValue, groups: Groups, type: Attribute) -> None:
        super().__init__(
            operands=[source],
            result_types=[type],
            properties={"reassociation": syntax.int_lists(groups)},
        )

    def result_shape(self, rules: SizeRules) -> Sizes:
        source = rules.shape(self.source)
        if not self.groups:
            rules.require_equal(source, [1] * len(source), "the input and a single element")
        return self.joined(source)

    def verify_(self) -> None:
        self.verify_groups(self.source, self.result)


class ExpandingOp(RegroupingOp):
    FORMAT: ClassVar[str] = (
        "$source custom<IntLists>($reassociation) `output_shape` "
        f"custom<MixedList>($dynamic_sizes, $static_output_shape) {_INTO}"
    )

    # IRDL puts a subclass's operands first, so `source` is declared again.
    source = operand_def()
    dynamic_sizes = var_operand_def(IndexType)
    static_output_shape = prop_def(DenseArrayBase)

    def __init__(
        self, source: SSAValue, groups: Groups, sizes: Sequence[Mixed], type: Attribute
    ) -> None:
        super().__init__(
            operands=[source, syntax.values_in(sizes)],
            result_types=[type],
            properties={
                "reassociation": syntax.int_lists(groups),
                "static_output_shape": syntax.int_array(sizes),
            },
        )

    @property
    def sizes(self) -> tuple[Mixed, ...]:
        return syntax.mix(syntax.ints_in(self.static_output_shape), self.dynamic_sizes)

    def result_shape(self, rules: SizeRules) -> Sizes:
        shape, pair = rules.sizes(self.sizes), "the input and its expansion"
        rules.require_equal(rules.shape(self.source), self.joined(shape), pair)
        return shape

    def verify_(self) -> None:
        self.verify_groups(self.result, self.source)
        sizes = syntax.known(self.sizes)
        verify_sizes(sizes)
        if not shapes_agree(sizes, shape_of(self.result.type)):
            raise Invalid(f"output_shape {shape_text(sizes)} is not that of {self.result.type}")


def verify_sizes(sizes: Shape) -> None:
    if any(size is not None and size < 0 for size in sizes):
        raise Invalid(f"{shape_text(sizes)} must not be negative")


class WindowOp(ShapedOp):
    """An op with offsets, sizes and strides. Subclasses declare the operands that come first."""

    dynamic_offsets = var_operand_def(IndexType)
    dynamic_sizes = var_operand_def(IndexType)
    dynamic_strides = var_operand_def(IndexType)
    static_offsets = prop_def(DenseArrayBase)
    static_sizes = prop_def(DenseArrayBase)
    static_strides = prop_def(DenseArrayBase)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(NoMemoryEffect())

    def __init__(
        self, values: Sequence[SSAValue], window: Sequence[Sequence[Mixed]], *types: Attribute
    ) -> None:
        keys = ("static_offsets", "static_sizes", "static_strides")
        super().__init__(
            operands=[*values, *map(syntax.values_in, window)],
            result_types=types,
            properties=dict(zip(keys, map(syntax.int_array, window), strict=True)),
        )

    @property
    def offsets(self) -> tuple[Mixed, ...]:
        return self._mixed("offsets")

    @property
    def sizes(self) -> tuple[Mixed, ...]:
        return self._mixed("sizes")

    @property
    def strides(self) -> tuple[Mixed, ...]:
        return self._mixed("strides")

    def _mixed(self, name: str) -> tuple[Mixed, ...]:
        """Most windows are static, and IRDL is slow to find that a group of operands is empty."""
        static = syntax.ints_in(getattr(self, f"static_{name}"))
        has_indices = IndexType in [type(value.type) for value in self._operands]
        return syntax.mix(static, getattr(self, f"dynamic_{name}") if has_indices else ())

    @property
    @abstractmethod
    def dropped_dims(self) -> tuple[int, ...]: ...

    @property
    def coordinates(self) -> Sequence[Coordinate]:
        dropped, dims = self.dropped_dims, count()
        return [
            Coordinate(None if axis in dropped else next(dims), offset, stride)
            for axis, (offset, stride) in enumerate(zip(self.offsets, self.strides, strict=True))
        ]

    def part_shape(self, rules: SizeRules, whole: SSAValue) -> Sizes:
        sizes, dropped = rules.sizes(self.sizes), self.dropped_dims
        offsets, strides = map(rules.index, self.offsets), map(rules.index, self.strides)
        for dim, window in enumerate(zip(offsets, sizes, strides, rules.shape(whole), strict=True)):
            rules.require_inside(window, f"the slice is out of bounds in dimension {dim}")
        return [size for dim, size in enumerate(sizes) if dim not in dropped]

    def verify_slice(self, whole: SSAValue, part: SSAValue) -> None:
        self.verify_alike(whole, part)
        rank = len(shape_of(whole.type))
        if not len(self.offsets) == len(self.sizes) == len(self.strides) == rank:
            raise Invalid(f"{whole.type} takes {rank} offsets, {rank} sizes and {rank} strides")
        verify_sizes(syntax.known(self.offsets))
        verify_sizes(syntax.known(self.sizes))
        self.dims_missing_from(part)

    def dims_missing_from(self, part: SSAValue) -> tuple[int, ...]:
        """The dimensions of size 1 that the slice's type leaves out."""
        sizes, left = syntax.known(self.sizes), list(shape_of(part.type))
        dropped = []
        for axis, size in enumerate(sizes):
            if left and left[0] == size:
                del left[0]
            else:
                dropped.append(axis)
        if left or any(sizes[axis] != 1 for axis in dropped):
            raise Invalid(f"a slice of sizes {shape_text(sizes)} cannot be a {part.type}")
        return tuple(dropped)


class ViewingOp(WindowOp, AliasingOp):
    """The window of `source` that the offsets, sizes and strides pick."""

    FORMAT: ClassVar[str] = f"$source `` {OFFSETS} {SIZES} {STRIDES} {TO}"

    source = operand_def()
    result = result_def()

    def __init__(
        self,
        source: SSAValue,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed],
        type: Attribute,
    ) -> None:
        super().__init__([source], (offsets, sizes, strides), type)

    @property
    def dropped_dims(self) -> tuple[int, ...]:
        return self.dims_missing_from(self.result)

    def result_shape(self, rules: SizeRules) -> Sizes:
        return self.part_shape(rules, self.source)

    def verify_(self) -> None:
        self.verify_slice(self.source, self.result)
