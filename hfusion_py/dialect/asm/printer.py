"""Printing a module as the vendor's tools do: xDSL's printer, made exact and quick."""

from collections.abc import Mapping
from io import StringIO

from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    ModuleOp,
    UnregisteredOp,
    i32,
)
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove

from hfusion_py.dialect.asm.implied_regions import IMPLIES_REGION, implied_region
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.constants import from_stock_dense
from hfusion_py.dialect.upstream.func import CallOp, FuncOp, ReturnOp, print_function
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.dialect.upstream.linalg_windows import WindowedOp


class ModulePrinter(Printer):
    def __init__(self, *, generic: bool, debuginfo: bool) -> None:
        self._out = StringIO()
        super().__init__(self._out, print_generic_format=generic, print_debuginfo=debuginfo)
        # By identity, as hashing an attribute costs as much as printing it. Holding the attribute
        # keeps its identity from being reused.
        self._texts: dict[int, tuple[Attribute, str]] = {}

    @property
    def text(self) -> str:
        return self._out.getvalue()

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text and indent != 0:
            text = text.replace("\n", "\n" + "  " * self._indent)
        self._out.write(text)

    def _print_new_line(self, indent: int | None = None, print_message: bool = True) -> None:
        self._out.write("\n" + "  " * self._indent)

    def print_string_literal(self, string: str) -> None:
        if string.isascii() and string.isprintable() and not {*'"\\'} & {*string}:
            self._out.write(f'"{string}"')
        else:
            self.print_bytes_literal(string.encode(errors="replace"))

    def print_attribute(self, attribute: Attribute) -> None:
        if self.printing_location:  # inside loc(...), a location prints differently
            super().print_attribute(attribute)
            return
        if id(attribute) not in self._texts:
            outer, self._out = self._out, StringIO()
            stock = isinstance(attribute, DenseIntOrFPElementsAttr)
            super().print_attribute(from_stock_dense(attribute) if stock else attribute)  # type: ignore[arg-type]
            self._texts[id(attribute)], self._out = (attribute, self.text), outer
        self._out.write(self._texts[id(attribute)][1])

    def print_attr_dict(self, attr_dict: Mapping[str, Attribute]) -> None:
        self._out.write("{")
        self.print_list(sorted(attr_dict.items()), self._print_attr_string)
        self._out.write("}")

    def print_ssa_value(self, value: SSAValue) -> str:
        name = self._ssa_values.get(value)
        if name is None:
            name = self._ssa_values[value] = self._new_name(value.name_hint)
        self._out.write(f"%{name}")
        return name

    def _new_name(self, hint: str | None) -> str:
        """The hint itself if it is free, and else the hint with the next free number."""
        if not (hint and hint.isascii()):
            return self._get_new_valid_name_id()
        name, taken = hint, self.ssa_names
        while name in taken:
            taken[hint] += 1
            name = f"{hint}_{taken[hint]}"
        taken[name] = 0
        return name

    def print_block_argument(self, arg: BlockArgument, print_type: bool = True) -> None:
        self.print_ssa_value(arg)
        if print_type:
            self._out.write(": ")
            self.print_attribute(arg.type)

    def print_operation_type(self, op: Operation) -> None:
        """Without the location, which xDSL puts here even if a region follows."""
        self.print_function_type(op.operand_types, op.result_types)

    def print_op(self, op: Operation) -> None:
        self._print_results(op)
        isolated = op.regions and op.has_trait(IsolatedFromAbove, value_if_unregistered=False)
        if isolated:
            self.enter_scope()
        if self.print_generic_format or type(op).print is Operation.print:
            self._print_generic(op)
        else:
            self._print_custom(op)
        if self.print_debuginfo:
            self._out.write(" ")
            self.print_attribute(op.location)
        if isolated:
            self.exit_scope()

    def _print_custom(self, op: Operation) -> None:
        kind = type(op)
        short = kind is ModuleOp or (kind in (CallOp, ReturnOp) and type(op.parent_op()) is FuncOp)
        self._out.write(op.name.partition(".")[2] if short else op.name)
        if kind is FuncOp:
            assert isinstance(op, FuncOp)
            print_function(self, op)
        else:
            op.print(self)

    def _print_generic(self, op: Operation) -> None:
        name, attributes, properties = op.name, dict(op.attributes), dict(op.properties)
        if isinstance(op, UnregisteredOp):
            name = op.op_name.data
            del attributes["op_name__"]
        if isinstance(op, StructuredOp | ContractionOp | WindowedOp):
            counts = [len(op.operands) - 1, 1]
            properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, counts)
        self.print_string_literal(name)
        self.print_operands(op.operands)
        self.print_successors(op.successors)
        self._print_op_properties(properties)
        self.print_regions([implied_region(op)] if isinstance(op, IMPLIES_REGION) else op.regions)
        self.print_op_attributes(attributes)
        self._out.write(" : ")
        self.print_operation_type(op)
