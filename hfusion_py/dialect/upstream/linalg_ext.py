"""The scan, sort and scatter that torch-mlir and IREE each add to linalg."""

from collections.abc import Hashable, Sequence
from typing import ClassVar, NamedTuple

from xdsl.dialects.builtin import I64, BoolAttr, DenseArrayBase, IntegerAttr, TensorType
from xdsl.ir import Dialect, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)

from hfusion_py.dialect.attributes import atomic_kind_of
from hfusion_py.dialect.base import bodies, syntax
from hfusion_py.dialect.base.checks import (
    verify_axis,
    verify_destinations,
    verify_indices,
    verify_like,
    verify_same_elements,
    verify_shape,
    verify_signless,
)
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.effects import OperandEffects, live_ops, value_number
from hfusion_py.dialect.interfaces import TensorOp
from hfusion_py.dialect.types import element_of, scalar_type, shape_of
from hfusion_py.dialect.upstream import arith

_SCANNED = ("add", "mul", "maxf", "minf", "maxnumf", "minnumf", "max_signed", "min_signed")
_DIMENSION = "attr-dict `dimension` `(` $dimension `)`"
_END = "$body `->` type(results)"


class _ExtensionOp(TensorOp, syntax.FormattedOp):
    """The verifiers accept only the forms that `hfusion-convert` can rewrite."""

    body = region_def("single_block")

    traits = traits_def(OperandEffects())

    @property
    def yielded(self) -> SSAValue:
        assert self.body.block.last_op is not None
        return self.body.block.last_op.operands[0]

    @property
    def combiner(self) -> str | None:
        return bodies.combiner_of(self.body.block)

    def verify_body(self, values: Sequence[SSAValue]) -> None:
        """It takes two elements of each value, and gives one scalar."""
        block = self.body.block
        if list(block.arg_types) != [scalar_type(value.type) for value in values for _ in "ab"]:
            raise Invalid("the body must take two elements of each tensor")
        if not isinstance(block.last_op, bodies.TerminatorOp) or len(block.last_op.operands) != 1:
            raise Invalid("the body must yield one value")
        verify_destinations(self, self.operands, self.destinations)


class ScanOp(_ExtensionOp):
    FORMAT: ClassVar[str] = (
        f"{_DIMENSION} `inclusive` `(` $inclusive `)` `ins`($source) `outs`($init, $start) {_END}"
    )

    source = operand_def(TensorType)
    init = operand_def(TensorType)
    start = operand_def(TensorType)
    res = var_result_def()
    dimension = prop_def(IntegerAttr[I64])
    inclusive = prop_def(BoolAttr)

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return self.init, self.start

    @property
    def dim(self) -> int:
        return self.dimension.value.data

    def verify_(self) -> None:
        self.verify_body([self.source])
        verify_like(self.source, self.init)
        verify_axis(self.dim, self.source)
        if self.combiner not in _SCANNED or element_of(self.source.type).is_bool:
            raise Invalid("is supported only as a running sum, product, maximum or minimum")
        if not self.inclusive.value.data or self.results[1].first_use:
            raise Invalid("is supported only if it is inclusive, and its second result unused")


class Key(NamedTuple):
    """A sort key: `value` is computed in the body from `argument` alone."""

    argument: SSAValue
    value: SSAValue
    descending: bool


class SortOp(_ExtensionOp):
    """Puts all its tensors in the order of `hfusion.sort` on a key of the first."""

    FORMAT: ClassVar[str] = f"{_DIMENSION} `outs`($inits) {_END}"

    inits = var_operand_def(TensorType)
    res = var_result_def()
    dimension = prop_def(IntegerAttr[I64])

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return self.inits

    @property
    def dim(self) -> int:
        return self.dimension.value.data

    def ops_for(self, value: SSAValue) -> list[Operation]:
        return live_ops(list(self.body.ops)[:-1], [value])

    def _formula(self, value: SSAValue, argument: SSAValue) -> Hashable:
        """Equal for two values that are the same function of their arguments."""
        names: dict[SSAValue, Hashable] = {argument: "x"}
        steps = []
        for op in self.ops_for(value):
            steps.append(value_number(op, names))
            names.update({result: (len(steps), result.index) for result in op.results})
        return tuple(steps), names.get(value, value)

    @property
    def key(self) -> Key:
        test, (first, second, *others) = self.yielded.owner, self.body.block.args
        if isinstance(test, arith.CmpfOp | arith.CmpiOp) and all(
            v.first_use is None for v in others
        ):
            is_signed = isinstance(test, arith.CmpfOp) or test.predicate.startswith("s")
            is_order = is_signed and test.predicate[1:] in ("lt", "le", "gt", "ge")
            left, right = test.ins
            for a, b in ((first, second), (second, first)) if is_order else ():
                if (
                    self._formula(left, a) == self._formula(right, b)
                    and not element_of(left.type).is_bool
                ):
                    return Key(a, left, ("g" in test.predicate) == (a is first))
        raise Invalid("is supported only if it compares one key of its first tensor's elements")

    def verify_(self) -> None:
        if not self.inits:
            raise Invalid("needs a tensor to sort")
        self.verify_body(self.inits)
        verify_axis(self.dim, self.inits[0])
        for init in self.inits:
            verify_shape(init, shape_of(self.inits[0].type))
        _ = self.key


class ScatterOp(_ExtensionOp):
    """Each row of `indices` gives the first indices of a slice of `init`, which an update fills."""

    OPERANDS: ClassVar[str] = (
        f"`unique_indices` `(` $unique_indices `)` `ins`($updates, $indices) `outs`($init) {_END}"
    )

    updates = operand_def(TensorType)
    indices = operand_def(TensorType)
    init = operand_def(TensorType)
    result = result_def()
    dimension_map = prop_def(DenseArrayBase[I64])
    unique_indices = prop_def(BoolAttr)

    irdl_options = (ParsePropInAttrDict(),)

    @property
    def destinations(self) -> Sequence[SSAValue]:
        return (self.init,)

    @property
    def depth(self) -> int:
        return len(self.dimension_map)

    def verify_(self) -> None:
        self.verify_body([self.init])
        verify_indices(self.indices)
        verify_signless(scalar_type(self.indices.type))
        verify_same_elements(scalar_type(self.init.type), scalar_type(self.updates.type))
        shape, depth, rank = shape_of(self.init.type), self.depth, len(shape_of(self.updates.type))
        if not 0 < depth <= len(shape) or syntax.ints_in(self.dimension_map) != tuple(range(depth)):
            raise Invalid("is supported only if it indexes the first dimensions, in order")
        verify_shape(self.indices, (None, depth))
        count, ones = shape_of(self.indices.type)[0], [1] * (rank - 1 - len(shape[depth:]))
        verify_shape(self.updates, (count, *ones, *shape[depth:]))
        if self.combiner is not None:
            atomic_kind_of(self.combiner)
        elif self.yielded is not self.body.block.args[0]:
            raise Invalid("is supported only if it replaces, or applies one reducer")


def extension_dialect(name: str, dimension_map: str) -> Dialect:
    """The two differ only in how a scatter's `dimension_map` is written."""
    scatter = f"attr-dict {dimension_map} {ScatterOp.OPERANDS}"
    ops: list[type[IRDLOperation]] = [
        syntax.declare(ScanOp, "ScanOp", f"{name}.scan"),
        syntax.declare(SortOp, "SortOp", f"{name}.sort"),
        syntax.declare(ScatterOp, "ScatterOp", f"{name}.scatter", FORMAT=scatter),
        syntax.declare(bodies.TerminatorOp, "YieldOp", f"{name}.yield"),
    ]
    return Dialect(name, [irdl_op_definition(op) for op in ops])


TMTensor = extension_dialect("tm_tensor", "")
LinalgExt = extension_dialect("iree_linalg_ext", "`dimension_map` `=` $dimension_map")
