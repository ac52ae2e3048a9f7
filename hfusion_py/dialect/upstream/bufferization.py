"""The `bufferization` dialect: between tensors and memrefs.

xDSL's follows a later MLIR than the vendor's 19: it has no `to_memref`, wants two types on
`to_tensor`, and has no `memory_space` on `alloc_tensor`.
"""

from typing import ClassVar, Self

from xdsl.dialects.builtin import IndexType, MemRefType, TensorType, UnitAttr
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, NoMemoryEffect

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.checks import results_for, verify_type
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import DestinationOp
from hfusion_py.dialect.interfaces import Mixed, Pattern, SizeRules, Sizes, TensorOp
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.types import (
    is_memref,
    is_shaped,
    scalar_type,
    shape_of,
    shapes_agree,
    tensor_type,
)


def _as_tensor(type: Attribute) -> Attribute:
    return tensor_type(shape_of(type), scalar_type(type))


def _flags(**flags: bool) -> dict[str, Attribute]:
    return {name: UnitAttr() for name, is_set in flags.items() if is_set}


class _BridgeOp(TensorOp, IRDLOperation):
    """`name %source flags : memref-type`"""

    FLAGS: ClassVar[tuple[str, ...]]
    FROM_MEMREF: ClassVar[bool]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_unresolved_operand()
        flags = {flag: UnitAttr() for flag in cls.FLAGS if parser.parse_optional_keyword(flag)}
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        first: Attribute = parser.parse_type()
        after: Attribute
        if parser.parse_optional_keyword("to"):  # later versions of MLIR give both types
            before, after = first, parser.parse_type()
        else:
            before, after = (first, _as_tensor(first))[:: 1 if cls.FROM_MEMREF else -1]
        return cls.create(
            operands=[parser.resolve_operand(name, before)],
            result_types=[after],
            properties=flags,
            attributes=attributes,
        )

    @property
    def _sides(self) -> tuple[Attribute, Attribute]:
        """The memref's type and the tensor's."""
        before, after = self.operands[0].type, self.results[0].type
        return (before, after) if self.FROM_MEMREF else (after, before)

    def result_shape(self, rules: SizeRules) -> Sizes:
        return rules.shape(self.operands[0])

    def print(self, printer: Printer) -> None:
        flags = "".join(f" {flag}" for flag in self.FLAGS if flag in self.properties)
        syntax.write(printer, " ", self.operands[0], flags, self.attributes, " : ", self._sides[0])

    def verify_(self) -> None:
        memref, tensor = self._sides
        verify_type(tensor, _as_tensor(memref))


@irdl_op_definition
class ToTensorOp(_BridgeOp):
    name = "bufferization.to_tensor"
    FLAGS: ClassVar[tuple[str, ...]] = ("restrict", "writable")
    FROM_MEMREF: ClassVar[bool] = True

    source = operand_def(MemRefType)
    result = result_def(TensorType)
    restrict = opt_prop_def(UnitAttr)
    writable = opt_prop_def(UnitAttr)

    traits = traits_def(MemoryReadEffect())

    def __init__(self, source: SSAValue, *, restrict: bool = False, writable: bool = False) -> None:
        super().__init__(
            operands=[source],
            result_types=[_as_tensor(source.type)],
            properties=_flags(restrict=restrict, writable=writable),
        )

    @property
    def pattern(self) -> Pattern:
        """Kernels read a dense memref as the tensor itself."""
        return Pattern.VIEW if strided_layout(self.source.type) else Pattern.HOST


@irdl_op_definition
class ToMemrefOp(_BridgeOp):
    name = "bufferization.to_memref"
    FLAGS: ClassVar[tuple[str, ...]] = ("read_only",)
    FROM_MEMREF: ClassVar[bool] = False

    source = operand_def(TensorType)
    result = result_def(MemRefType)
    read_only = opt_prop_def(UnitAttr)


@irdl_op_definition
class MaterializeInDestinationOp(DestinationOp, syntax.FormattedOp):
    """Writes a tensor into a memref; into a tensor, it gives the value of `source`."""

    name = "bufferization.materialize_in_destination"
    FORMAT: ClassVar[str] = (
        "$source `in` (`restrict` $restrict^)? (`writable` $writable^)? $dest attr-dict "
        "`:` functional-type(operands, results)"
    )

    source = operand_def(TensorType)
    dest = operand_def()
    result = opt_result_def(TensorType)
    restrict = opt_prop_def(UnitAttr)
    writable = opt_prop_def(UnitAttr)

    def __init__(self, source: SSAValue, dest: SSAValue) -> None:
        super().__init__(
            operands=[source, dest],
            result_types=[results_for([dest])],
            properties=_flags(writable=is_memref(dest.type)),
        )

    def result_shape(self, rules: SizeRules) -> Sizes:
        shape, pair = rules.shape(self.dest), "the value and the memref that receives it"
        rules.require_equal(rules.shape(self.source), shape, pair)
        return shape

    def verify_(self) -> None:
        source, dest = self.source.type, self.dest.type
        if not (
            is_shaped(dest)
            and scalar_type(source) == scalar_type(dest)
            and shapes_agree(shape_of(source), shape_of(dest))
        ):
            raise Invalid(f"{source} does not fit {dest}")
        if list(self.result_types) != results_for([self.dest]):
            raise Invalid("has the result type of a tensor destination, and none for a memref")
        if is_memref(dest) != ("writable" in self.properties):
            raise Invalid("'writable' must be given for a memref destination, and only for one")


@irdl_op_definition
class AllocTensorOp(syntax.FormattedOp):
    """A new tensor: a copy of `copy`, or else as undefined as `tensor.empty`."""

    name = "bufferization.alloc_tensor"
    FORMAT: ClassVar[str] = (
        "`` `(` $dynamic_sizes `)` (`copy` `(` $copy^ `)`)? (`size_hint` `=` $size_hint^)? "
        "attr-dict `:` type($result)"
    )
    T: ClassVar = VarConstraint("the result's type", base(TensorType))

    dynamic_sizes = var_operand_def(IndexType)
    copy = opt_operand_def(T)
    size_hint = opt_operand_def(IndexType)
    memory_space = opt_prop_def(Attribute)
    result = result_def(T)

    traits = traits_def(NoMemoryEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())

    @property
    def sizes(self) -> tuple[Mixed, ...]:
        """The result's sizes. An op with `copy` does not state them."""
        return syntax.mix(shape_of(self.result.type), self.dynamic_sizes)

    def verify_(self) -> None:
        if self.copy is None:
            _ = self.sizes
        elif self.dynamic_sizes:
            raise Invalid("takes sizes or a tensor to copy, not both")


Bufferization = Dialect(
    "bufferization", [AllocTensorOp, MaterializeInDestinationOp, ToMemrefOp, ToTensorOp]
)
