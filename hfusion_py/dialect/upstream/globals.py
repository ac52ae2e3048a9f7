"""Globals, of the `ml_program` and `memref` dialects. Only a constant one can be read.

xDSL lacks `ml_program.global_load`, and the custom form of `memref.global`.
"""

from typing import Any, ClassVar, Self, cast

from xdsl.dialects.builtin import StringAttr, SymbolRefAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryAllocEffect

from hfusion_py.dialect.base import bodies
from hfusion_py.dialect.base.syntax import FormattedOp, write
from hfusion_py.dialect.constants import DenseAttr
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import scalar_type, shape_of, tensor_type
from hfusion_py.numerics.elements import Array


class GlobalOp(IRDLOperation):
    sym_name = prop_def(StringAttr)
    sym_visibility = opt_prop_def(StringAttr)
    type = prop_def(Attribute)

    @property
    def constant_value(self) -> Attribute | None:
        """None if the global may change."""
        raise NotImplementedError


@irdl_op_definition
class ProgramGlobalOp(GlobalOp):
    """`ml_program.global private mutable @name(value) : type`"""

    name = "ml_program.global"

    is_mutable = opt_prop_def(UnitAttr)
    value = opt_prop_def(Attribute)

    @property
    def constant_value(self) -> Attribute | None:
        return None if self.is_mutable else self.value

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {"sym_visibility": parser.parse_visibility_keyword()}
        if parser.parse_optional_keyword("mutable"):
            properties["is_mutable"] = UnitAttr()
        properties["sym_name"] = parser.parse_symbol_name()
        if parser.parse_optional_punctuation("("):
            properties["value"] = parser.parse_attribute()
            parser.parse_punctuation(")")
        parser.parse_punctuation(":")
        properties["type"] = parser.parse_type()
        return cls.create(properties=properties, attributes=parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        write(printer, " ", self.sym_visibility.data if self.sym_visibility else "public")
        write(printer, " mutable " if self.is_mutable else " ", SymbolRefAttr(self.sym_name))
        if self.value is not None:
            write(printer, "(", self.value, ")")
        write(printer, " : ", self.type, self.attributes)


@irdl_op_definition
class MemRefGlobalOp(GlobalOp):
    """`memref.global "private" constant @name : type = dense<...>`"""

    name = "memref.global"

    constant = opt_prop_def(UnitAttr)
    initial_value = opt_prop_def(Attribute)
    alignment = opt_prop_def(Attribute)

    @property
    def constant_value(self) -> Attribute | None:
        return self.initial_value if self.constant else None

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        if (visibility := parser.parse_optional_str_literal()) is not None:
            properties["sym_visibility"] = StringAttr(visibility)
        if parser.parse_optional_keyword("constant"):
            properties["constant"] = UnitAttr()
        properties["sym_name"] = parser.parse_symbol_name()
        parser.parse_punctuation(":")
        properties["type"] = type = parser.parse_type()
        if parser.parse_optional_punctuation("="):
            contents = tensor_type(shape_of(type), scalar_type(type))
            if parser.parse_optional_keyword("uninitialized"):
                properties["initial_value"] = UnitAttr()
            else:
                properties["initial_value"] = _parse_elements(parser, contents)
        op = cls.create(properties=properties, attributes=parser.parse_optional_attr_dict())
        bodies.claim_properties(op, parser)
        return op

    def print(self, printer: Printer) -> None:
        if self.sym_visibility:
            write(printer, " ", self.sym_visibility)
        write(printer, " constant " if self.constant else " ", SymbolRefAttr(self.sym_name))
        write(printer, " : ", self.type)
        if isinstance(value := self.initial_value, DenseAttr):
            printer.print_string(f" = dense<{value.literal}>")
        elif value is not None:
            printer.print_string(" = uninitialized")
        alignment = {"alignment": self.alignment} if self.alignment is not None else {}
        printer.print_op_attributes(self.attributes | alignment)


def _parse_elements(parser: Parser, type: TensorType[Any]) -> Attribute:
    """`dense<...>` or `dense_resource<...>`, with no type after it."""
    if parser.parse_optional_keyword("dense_resource"):
        return cast(Any, parser).parse_resource(type)  # type: ignore[no-any-return]
    parser.parse_keyword("dense")
    return parser.parse_dense_int_or_fp_elements_attr(type)


class ReadGlobalOp(FormattedOp):
    """Reads the global that `reference` names."""

    FORMAT: ClassVar[str] = "$global `:` type($result) attr-dict"

    result = result_def()

    # As for a constant memref, what is written to the result reaches no other read.
    traits = traits_def(MemoryAllocEffect())

    @property
    def symbol(self) -> str:
        (reference,) = self.properties.values()
        assert isinstance(reference, SymbolRefAttr)
        return reference.root_reference.data

    @property
    def array(self) -> Array:
        """0-d for a splat. Only a constant has one."""
        scope: Operation = self
        while scope.name != "builtin.module" and (parent := scope.parent_op()):
            scope = parent
        found = (op for op in scope.regions[0].ops if isinstance(op, GlobalOp))
        if (own := next((op for op in found if op.sym_name.data == self.symbol), None)) is None:
            raise error_at(self, f"there is no global @{self.symbol}")
        if not isinstance(value := own.constant_value, DenseAttr):
            hint = "pass it as an argument"
            raise error_at(self, f"@{self.symbol} is no constant, so it cannot be read", hint)
        if len({(shape_of(t), scalar_type(t)) for t in (value.type, self.result.type)}) > 1:
            raise error_at(self, f"@{self.symbol} holds a {value.type}, not {self.result.type}")
        return value.array


@irdl_op_definition
class GlobalLoadOp(ReadGlobalOp):
    name = "ml_program.global_load"

    reference = prop_def(SymbolRefAttr, prop_name="global")


@irdl_op_definition
class GlobalLoadConstOp(ReadGlobalOp):
    name = "ml_program.global_load_const"

    reference = prop_def(SymbolRefAttr, prop_name="global")


@irdl_op_definition
class GetGlobalOp(ReadGlobalOp):
    name = "memref.get_global"
    FORMAT: ClassVar[str] = "$name `:` type($result) attr-dict"

    reference = prop_def(SymbolRefAttr, prop_name="name")


MLProgram = Dialect("ml_program", [ProgramGlobalOp, GlobalLoadOp, GlobalLoadConstOp])
