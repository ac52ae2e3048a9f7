"""The `hfusion` ops in which the order along an axis counts: scans, sort and arg-reductions."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import (
    I64,
    BoolAttr,
    DenseArrayBase,
    IntegerAttr,
    TensorType,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)

from hfusion_py.dialect.attributes import ArgKindAttr
from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.checks import (
    results_for,
    verify_arithmetic_type,
    verify_axis,
    verify_destinations,
    verify_reducer,
    verify_same_elements,
    verify_shape,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import Pattern, SizeRules, Sizes, TensorOp
from hfusion_py.dialect.types import element_of, is_shaped, scalar_type, shape_of, with_element
from hfusion_py.numerics.reductions import LOG_ADD

READ_COLUMNS = "hfusion.read_columns"
"""On a sort, the start and the stop of the only columns that are read. The rest may be unsorted."""
MAY_BE_EMPTY = "hfusion.may_be_empty"
"""On an arg-reduction whose results are not used where the dimension is empty."""


def _is_true(flag: BoolAttr | None, default: bool) -> bool:
    return default if flag is None else bool(flag.value.data)


def _one_dimension(dims: DenseArrayBase[I64]) -> int:
    if len(listed := syntax.ints_in(dims)) != 1:
        raise Invalid(f"works along one dimension, not along {list(listed)}")
    return listed[0]


class ScanOp(TensorOp, syntax.FormattedOp):
    """Element k combines those up to k; with `reverse`, those from k to the end.

    Sums and products of 16- and 8-bit floats run in f32, and each element is rounded once.
    """

    FORMAT: ClassVar[str] = (
        "$source attr-dict `:` type($source) `cum_dims` `=` $cum_dims `reverse` `=` $reverse "
        "`->` type($result)"
    )
    FUNCTIONS: ClassVar[tuple[str, str]]
    """The reducer on integers, and on floats."""

    source = operand_def(TensorType)
    result = result_def(TensorType)
    cum_dims = prop_def(DenseArrayBase[I64])
    reverse_attr = prop_def(BoolAttr, prop_name="reverse")

    traits = traits_def(OperandEffects())

    def __init__(self, source: SSAValue, dim: int, reverse: bool = False) -> None:
        properties = {"cum_dims": syntax.int_array([dim]), "reverse": BoolAttr.from_bool(reverse)}
        super().__init__(operands=[source], result_types=[source.type], properties=properties)

    @property
    def pattern(self) -> Pattern:
        return Pattern.SCAN

    @property
    def dim(self) -> int:
        return _one_dimension(self.cum_dims)

    @property
    def reverse(self) -> bool:
        return _is_true(self.reverse_attr, False)

    @property
    def function(self) -> str:
        return self.FUNCTIONS[element_of(self.result.type).is_float]

    def result_shape(self, rules: SizeRules) -> Sizes:
        return rules.shape(self.source)

    def verify_(self) -> None:
        """The sizes may differ, as in some of the vendor's tests. Such a scan does not compile."""
        verify_arithmetic_type(self.source.type)
        verify_arithmetic_type(self.result.type)
        verify_axis(self.dim, self.source)
        verify_shape(self.result, (None,) * len(shape_of(self.source.type)))
        before, after = element_of(self.source.type), element_of(self.result.type)
        if before != after and (before.is_int != after.is_int or before.bits >= after.bits):
            raise Invalid(f"may only widen its elements, not turn {before} into {after}")


@irdl_op_definition
class CumsumOp(ScanOp):
    name = "hfusion.cumsum"
    FUNCTIONS: ClassVar[tuple[str, str]] = ("add", "add")


@irdl_op_definition
class CumprodOp(ScanOp):
    name = "hfusion.cumprod"
    FUNCTIONS: ClassVar[tuple[str, str]] = ("mul", "mul")


@irdl_op_definition
class LogCumSumExpOp(ScanOp):
    """`log(cumsum(exp(x)))`, with no overflow or underflow on the way. It is our extension."""

    name = "hfusion.logcumsumexp"
    FUNCTIONS: ClassVar[tuple[str, str]] = (LOG_ADD, LOG_ADD)

    def verify_(self) -> None:
        super().verify_()
        verify_reducer(LOG_ADD, element_of(self.source.type), scans=True)


class _ExtremeScanOp(ScanOp):
    SKIPPING_NAN: ClassVar[str]

    propagate_nan = opt_prop_def(BoolAttr)

    irdl_options = (ParsePropInAttrDict(),)

    @property
    def function(self) -> str:
        skips = element_of(self.result.type).is_float and not _is_true(self.propagate_nan, True)
        return self.SKIPPING_NAN if skips else super().function


@irdl_op_definition
class CummaxOp(_ExtremeScanOp):
    name = "hfusion.cummax"
    FUNCTIONS: ClassVar[tuple[str, str]] = ("max_signed", "maxf")
    SKIPPING_NAN: ClassVar[str] = "maxnumf"


@irdl_op_definition
class CumminOp(_ExtremeScanOp):
    name = "hfusion.cummin"
    FUNCTIONS: ClassVar[tuple[str, str]] = ("min_signed", "minf")
    SKIPPING_NAN: ClassVar[str] = "minnumf"


@irdl_op_definition
class SortOp(TensorOp, syntax.FormattedOp):
    """Sorts the last axis, stably in both directions. -0.0 equals +0.0, and NaN is the largest.

    A second result holds where in `source` each element was, as i32.
    """

    name = "hfusion.sort"
    FORMAT: ClassVar[str] = (
        "attr-dict `ins`($source) `descending` `=` $descending `sort_axis` `=` $sort_axis "
        "(`->` type($res)^)?"
    )

    source = operand_def()
    res = var_result_def(TensorType)
    descending_attr = prop_def(BoolAttr, prop_name="descending")
    sort_axis = prop_def(IntegerAttr[I64])

    traits = traits_def(OperandEffects())

    def __init__(
        self, source: SSAValue, descending: bool = False, with_indices: bool = False
    ) -> None:
        types = [source.type, with_element(source.type, i32)][: 1 + with_indices]
        properties = {
            "descending": BoolAttr.from_bool(descending),
            "sort_axis": IntegerAttr(len(shape_of(source.type)) - 1, i64),
        }
        super().__init__(operands=[source], result_types=[types], properties=properties)

    @property
    def pattern(self) -> Pattern:
        return Pattern.SCAN

    @property
    def descending(self) -> bool:
        return _is_true(self.descending_attr, False)

    @property
    def with_indices(self) -> bool:
        return len(self.results) == 2

    def result_shape(self, rules: SizeRules) -> Sizes:
        return rules.shape(self.source)

    def verify_(self) -> None:
        shape = shape_of(self.source.type)
        if not shape or self.sort_axis.value.data not in (-1, len(shape) - 1):
            raise Invalid("sorts only along the last axis", "move it there with linalg.transpose")
        if len(self.results) not in (1, 2):
            raise Invalid("gives the sorted values, and perhaps their indices")
        verify_arithmetic_type(self.source.type)
        for result, element in zip(self.results, (self.source.type, i32), strict=False):
            verify_shape(result, shape)
            verify_same_elements(scalar_type(element), scalar_type(result.type))


@irdl_op_definition
class ArgReduceOp(TensorOp, syntax.FormattedOp):
    """The extreme element along `dim`, to the bit, and its position. `inits` are not read.

    NaN beats every number, for a minimum too. NaNs tie, and so do -0.0 and +0.0.
    """

    name = "hfusion.reduce_with_index"
    FORMAT: ClassVar[str] = (
        "attr-dict $reduce_kind `ins`($ins) `outs`($inits) `dimensions` `=` $dimensions "
        "(`->` type($res)^)?"
    )

    ins = var_operand_def()
    inits = var_operand_def()
    res = var_result_def()
    reduce_kind = prop_def(ArgKindAttr)
    dimensions = prop_def(DenseArrayBase[I64])
    tie_break_left = opt_prop_def(BoolAttr)
    unsigned_src = opt_prop_def(BoolAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())
    traits = traits_def(OperandEffects())

    def __init__(
        self,
        function: str,
        source: SSAValue,
        inits: Sequence[SSAValue],
        dim: int,
        keeps_first: bool = True,
        *,
        may_be_empty: bool = False,
    ) -> None:
        """`inits` give the types of the value and of the position, which is i32 or i64."""
        super().__init__(
            operands=[[source], inits],
            result_types=[results_for(inits)],
            properties={
                "reduce_kind": ArgKindAttr(function[:3]),
                "dimensions": syntax.int_array([dim]),
                "tie_break_left": BoolAttr.from_bool(keeps_first),
                "unsigned_src": BoolAttr.from_bool(function.endswith("unsigned")),
            },
            attributes={MAY_BE_EMPTY: UnitAttr()} if may_be_empty else {},
        )

    @property
    def pattern(self) -> Pattern:
        return Pattern.REDUCE

    @property
    def source(self) -> SSAValue:
        return self.ins[0]

    @property
    def given_indices(self) -> SSAValue | None:
        """With these, the second result is their element at the position. Convert removes them."""
        return self.ins[1] if len(self.ins) > 1 else None

    @property
    def dim(self) -> int:
        return _one_dimension(self.dimensions)

    @property
    def function(self) -> str:
        """maxf or minf; max_signed, min_signed, max_unsigned or min_unsigned."""
        kind = self.reduce_kind.data
        if element_of(self.source.type).is_float:
            return f"{kind[:3]}f"
        unsigned = kind.endswith("ui") or _is_true(self.unsigned_src, False)
        return f"{kind[:3]}_{'unsigned' if unsigned else 'signed'}"

    @property
    def keeps_first(self) -> bool:
        return _is_true(self.tie_break_left, True)

    @property
    def may_be_empty(self) -> bool:
        """Otherwise an empty dimension refuses the call. The results are then unspecified."""
        return MAY_BE_EMPTY in self.attributes

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return self.inits

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return self.ins

    def result_shape(self, rules: SizeRules) -> Sizes:
        source, shape = rules.shape(self.source), rules.shape(self.inits[0])
        kept = [size for dim, size in enumerate(source) if dim != self.dim]
        rules.require_equal(kept, shape, "the reduced input and the output")
        rules.require_equal(rules.shape(self.inits[1]), shape, "the two outputs")
        rules.require_equal(rules.shape(self.ins[-1]), source, "the indices and the input")
        if not self.may_be_empty:
            what = f"dimension {self.dim} is empty, so it has no last position"
            rules.require("nonnegative", (source[self.dim] - 1,), what)
        return shape

    def verify_(self) -> None:
        if len(self.ins) not in (1, 2) or len(self.inits) != 2:
            raise Invalid("takes values and perhaps their indices in ins, and both in outs")
        verify_destinations(self, self.ins, self.inits)
        verify_axis(self.dim, self.source)
        verify_arithmetic_type(self.source.type)
        shape = shape_of(self.source.type)
        for value, init in zip(self.ins, self.inits, strict=False):
            verify_shape(value, shape)
            verify_same_elements(scalar_type(value.type), scalar_type(init.type))
        for init in self.inits:
            verify_shape(init, shape[: self.dim] + shape[self.dim + 1 :])
        if not is_shaped(index := self.inits[1].type) or scalar_type(index) not in (i32, i64):
            raise Invalid(f"the indices must be i32 or i64, not {index}")
