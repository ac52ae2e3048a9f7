"""`tile`: loads, stores and atomics between tensors and memory that is reached through views.

An op has one *lane* for each element of its memref. With `indices` it has one for each index
instead, which counts elements from the start of the memref's underlying buffer. A tensor may be
larger than the lanes, which then are its leading corner; a scalar serves every lane.

A lane whose mask is off may have any address. Any other lane outside its buffer is an error, unless
the op is *speculative*: such a lane then reads 0 and writes nothing.
"""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import (
    IndexType,
    MemRefType,
    StringAttr,
    TensorType,
    UnitAttr,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_result_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, NoMemoryEffect

from hfusion_py.dialect.base.checks import verify_reducer
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.syntax import FormattedOp
from hfusion_py.dialect.types import (
    element_of,
    is_memref,
    is_shaped,
    scalar_type,
    shape_of,
    tensor_type,
)

EXCHANGE = "exchange"
"""The atomic function whose result is the new value."""
LANE_LOOP = "ExtractedLoadOrStore"
"""triton-ascend's mark on a loop over the lanes of an indirect access."""
BOUNDS_CHECK = "tile.bounds_check"
"""Marks an assertion that is part of an access's bounds check, so it need not undo a launch."""
_SPECULATIVE = "tile.speculative"

_LANES = "typed($memory) (`at` typed($indices^))? (`where` typed($mask^))?"
_WRITE = f"typed($value) `into` {_LANES}"


def is_speculative(op: Operation) -> bool:
    """Whether this access, or `memref.copy`, may have lanes that a lost mask would turn off."""
    return _SPECULATIVE in op.attributes


def set_speculative(op: Operation, is_on: bool = True) -> None:
    op.attributes.pop(_SPECULATIVE, None)
    if is_on:
        op.attributes[_SPECULATIVE] = UnitAttr()


class AccessOp(FormattedOp):
    # IRDL puts a subclass's operands first, so each declares these again.
    memory = operand_def(MemRefType)
    indices = opt_operand_def(TensorType)
    mask = opt_operand_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def verify_lanes(self, *values: SSAValue | None, holding: Attribute | None = None) -> None:
        if self.indices and scalar_type(self.indices.type) not in (i32, i64):
            raise Invalid(f"the indices must be i32 or i64, not {self.indices.type}")
        rank = len(shape_of((self.indices or self.memory).type))
        element = holding or scalar_type(self.memory.type)
        for type in (value.type for value in values if value):
            if is_memref(type) or scalar_type(type) != element:
                raise Invalid(f"expected {element} or a tensor of it, not {type}")
            if is_shaped(type) and len(shape_of(type)) != rank:
                raise Invalid(f"{type} must have rank {rank}")


@irdl_op_definition
class LoadOp(AccessOp):
    """Beyond the lanes the result is `padding`, or else undefined: we give 0.

    A lane whose mask is off is undefined too. A scalar result is that of the only lane.
    """

    name = "tile.load"
    FORMAT: ClassVar[str] = f"{_LANES} (`padded` typed($padding^))? attr-dict `->` type($result)"
    memory = operand_def(MemRefType)
    indices = opt_operand_def(TensorType)
    mask = opt_operand_def()
    padding = opt_operand_def()
    result = result_def()
    traits = traits_def(MemoryReadEffect())

    def __init__(
        self,
        memory: SSAValue,
        type: Attribute,
        indices: SSAValue | None = None,
        padding: SSAValue | None = None,
        mask: SSAValue | None = None,
    ) -> None:
        super().__init__(operands=[memory, indices, mask, padding], result_types=[type])

    def verify_(self) -> None:
        self.verify_lanes(self.result, self.padding)
        self.verify_lanes(self.mask, holding=i1)
        if self.padding and is_shaped(self.padding.type):
            raise Invalid("the padding must be a scalar")
        lanes = shape_of((self.indices or self.memory).type)
        if not is_shaped(self.result.type) and (self.indices or set(lanes) - {1}):
            raise Invalid("a scalar is loaded from a view of one element")


class WriteOp(AccessOp):
    value = operand_def()
    memory = operand_def(MemRefType)
    indices = opt_operand_def(TensorType)
    mask = opt_operand_def()
    traits = traits_def(MemoryWriteEffect())

    def verify_(self) -> None:
        self.verify_lanes(self.value)
        self.verify_lanes(self.mask, holding=i1)


@irdl_op_definition
class StoreOp(WriteOp):
    """A lane whose mask is off touches no memory. Of lanes with one address, the last wins."""

    name = "tile.store"
    FORMAT: ClassVar[str] = f"{_WRITE} attr-dict"

    def __init__(
        self,
        value: SSAValue,
        memory: SSAValue,
        indices: SSAValue | None = None,
        mask: SSAValue | None = None,
    ) -> None:
        super().__init__(operands=[value, memory, indices, mask])


@irdl_op_definition
class AtomicOp(WriteOp):
    """Lane by lane, and each at once: `old = f(old, value)`, if `old` equals `expected`.

    With `other` it gives each lane's old value, and `other` where no lane touched memory.
    """

    name = "tile.atomic"
    FORMAT: ClassVar[str] = (
        f"$fun {_WRITE} (`expecting` typed($expected^))? (`over` typed($other^))? attr-dict "
        "(`->` type($result)^)?"
    )
    value = operand_def()
    memory = operand_def(MemRefType)
    indices = opt_operand_def(TensorType)
    mask = opt_operand_def()
    expected = opt_operand_def()
    other = opt_operand_def(TensorType)
    fun = prop_def(StringAttr)
    result = opt_result_def(TensorType)

    def __init__(
        self,
        function: str,
        value: SSAValue,
        memory: SSAValue,
        indices: SSAValue | None = None,
        mask: SSAValue | None = None,
        expected: SSAValue | None = None,
        other: SSAValue | None = None,
    ) -> None:
        types: Sequence[Attribute] = [other.type] if other else []
        super().__init__(
            operands=[value, memory, indices, mask, expected, other],
            result_types=[types],
            properties={"fun": StringAttr(function)},
        )

    @property
    def function(self) -> str | None:
        """None for an exchange."""
        return None if self.fun.data == EXCHANGE else self.fun.data

    def verify_(self) -> None:
        super().verify_()
        self.verify_lanes(self.expected, self.other)
        if self.function:
            verify_reducer(self.function, element_of(self.memory.type))
        if list(self.result_types) != ([self.other.type] if self.other else []):
            raise Invalid("has a result if it has an 'over' operand, and of that type")


@irdl_op_definition
class LeadingOp(FormattedOp):
    """Up to `count` of a row of indices, from its start. An access by those has fewer lanes."""

    name = "tile.leading"
    FORMAT: ClassVar[str] = "$count `of` typed($source) attr-dict `->` type($result)"
    source = operand_def(TensorType)
    count = operand_def(IndexType)
    result = result_def(TensorType)
    traits = traits_def(NoMemoryEffect())

    def __init__(self, source: SSAValue, count: SSAValue) -> None:
        type = tensor_type([None], scalar_type(source.type))
        super().__init__(operands=[source, count], result_types=[type])

    def verify_(self) -> None:
        is_row = len(shape_of(self.source.type)) == 1
        if not is_row or self.result.type != tensor_type([None], scalar_type(self.source.type)):
            raise Invalid("takes a tensor of rank 1, and gives one of a dynamic size")


Tile = Dialect("tile", [AtomicOp, LeadingOp, LoadOp, StoreOp])
