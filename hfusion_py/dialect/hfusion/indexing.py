"""`hfusion.gather`, and its mirror `hfusion.scatter`, which is our extension."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import I64, IntegerAttr, StringAttr, i64
from xdsl.ir import SSAValue
from xdsl.irdl import (
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    var_result_def,
)

from hfusion_py.dialect.attributes import AtomicKindAttr, atomic_function, atomic_kind_of
from hfusion_py.dialect.base.checks import (
    results_for,
    verify_atomic_kind,
    verify_axis,
    verify_destinations,
    verify_indices,
    verify_same_elements,
    verify_shape,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import DestinationOp
from hfusion_py.dialect.base.syntax import FormattedOp
from hfusion_py.dialect.interfaces import Pattern, SizeRules, Sizes
from hfusion_py.dialect.types import element_of, scalar_type, shape_of

OUT_OF_RANGE = "hfusion.out_of_range"
"""The attribute that says what becomes of an index outside its axis. The vendor ignores it."""

_MODES = ("keep", "error", "wrap")


class AlongAxisOp(DestinationOp, FormattedOp):
    """Moves elements between a tensor that `indices` point into and one that has their shape."""

    FORMAT: ClassVar[str] = (
        "attr-dict `ins`($source, $indices) `outs`($init) `axis` `=` $axis (`->` type($res)^)?"
    )
    DEFAULT_MODE: ClassVar[str]

    source = operand_def()
    indices = operand_def()
    init = operand_def()
    res = var_result_def()
    axis_attr = prop_def(IntegerAttr[I64], prop_name="axis")

    def __init__(
        self, source: SSAValue, indices: SSAValue, init: SSAValue, axis: int, out_of_range: str
    ) -> None:
        super().__init__(
            operands=[source, indices, init],
            result_types=[results_for([init])],
            properties={"axis": IntegerAttr(axis, i64)},
        )
        if out_of_range != self.DEFAULT_MODE:
            self.attributes[OUT_OF_RANGE] = StringAttr(out_of_range)

    @property
    def axis(self) -> int:
        return self.axis_attr.value.data

    @property
    def out_of_range(self) -> str:
        """Under "keep" a bad index leaves `init` as it is, and under "error" it refuses the call.

        Under "wrap" a negative index counts from the end, and one that is still outside refuses.
        """
        mode = self.attributes.get(OUT_OF_RANGE, StringAttr(self.DEFAULT_MODE))
        if not isinstance(mode, StringAttr) or mode.data not in _MODES:
            raise Invalid(f"{OUT_OF_RANGE} must be one of {', '.join(_MODES)}, not {mode}")
        return mode.data

    @property
    def sides(self) -> tuple[SSAValue, SSAValue]:
        """The operand that the indices point into, and the one that has their shape."""
        return self.source, self.init

    def result_shape(self, rules: SizeRules) -> Sizes:
        table, moved = map(rules.shape, self.sides)
        rules.require_equal(rules.shape(self.indices), moved, "the indices and their elements")
        off_axis = [moved[dim] if dim == self.axis else size for dim, size in enumerate(table)]
        rules.require_equal(off_axis, moved, "the input and the output")
        return rules.shape(self.init)

    def verify_(self) -> None:
        verify_destinations(self, [self.source, self.indices], [self.init])
        verify_same_elements(scalar_type(self.source.type), scalar_type(self.init.type))
        verify_indices(self.indices)
        table, moved = self.sides
        shape = shape_of(moved.type)
        verify_axis(self.axis, moved)
        verify_shape(self.indices, shape)
        verify_shape(table, tuple(None if d == self.axis else n for d, n in enumerate(shape)))
        _ = self.out_of_range


@irdl_op_definition
class GatherOp(AlongAxisOp):
    """numpy's `take_along_axis`."""

    name = "hfusion.gather"
    DEFAULT_MODE: ClassVar[str] = "keep"

    def __init__(
        self,
        source: SSAValue,
        indices: SSAValue,
        init: SSAValue,
        axis: int,
        out_of_range: str = "keep",
    ) -> None:
        super().__init__(source, indices, init, axis, out_of_range)

    @property
    def pattern(self) -> Pattern:
        return Pattern.MAP

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.operands if self.out_of_range == "keep" else self.operands[:2]


@irdl_op_definition
class ScatterOp(AlongAxisOp):
    """numpy's `put_along_axis`, into a copy of `init`, in ascending order along the axis."""

    name = "hfusion.scatter"
    DEFAULT_MODE: ClassVar[str] = "error"

    kind = opt_prop_def(AtomicKindAttr, prop_name="atomic_kind")

    irdl_options = (ParsePropInAttrDict(),)

    def __init__(
        self,
        source: SSAValue,
        indices: SSAValue,
        init: SSAValue,
        axis: int,
        combiner: str | None = None,
        out_of_range: str = "error",
    ) -> None:
        super().__init__(source, indices, init, axis, out_of_range)
        if combiner is not None:
            self.kind = AtomicKindAttr(atomic_kind_of(combiner))

    @property
    def pattern(self) -> Pattern:
        return Pattern.INSERT

    @property
    def combiner(self) -> str | None:
        """The `f` in `old = f(old, new)`, which rounds at each step. With None the last wins."""
        kind = self.kind
        return None if kind is None else atomic_function(kind.data, element_of(self.init.type))

    @property
    def sides(self) -> tuple[SSAValue, SSAValue]:
        return self.init, self.source

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.operands

    def verify_(self) -> None:
        super().verify_()
        if self.kind is not None:
            verify_atomic_kind(self.kind.data, scalar_type(self.init.type), in_scatter=True)
