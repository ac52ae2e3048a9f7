"""The ops of a lowered host function. Tensors there are dense buffers, which launches write.

After `vec-lower-host`, this is all that a backend has to translate:

    scalars       `arith` and `math` ops, `dim` of a constant axis, `tensor.extract`, `vec.layout`
    control flow  `scf.for`, `scf.if`, `scf.while`
    allocations   `vec.alloc`; `tensor.empty`, `memref.alloc` and constants, which have contents
    checks        `vec.check`, `cf.assert`
    launches      `vec.launch`, and matmuls with the reshapes around them
    memory        `memref.reinterpret_cast`, `memref.copy` and the `tile` ops

Any other op is one that no kernel could take, such as a print. Python runs it on the reference,
native code calls Python for it, and Ascend C refuses it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    IndexType,
    MemRefType,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    i1,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryAllocEffect, NoMemoryEffect

from hfusion_py.dialect.base.syntax import write
from hfusion_py.dialect.interfaces import ByAncestry, SizeRules, TensorOp
from hfusion_py.dialect.types import shape_of
from hfusion_py.dialect.vec import syntax
from hfusion_py.dialect.vec.kernel import TARGET
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import Index


class Relation(NamedTuple):
    arity: int
    holds: Callable[..., bool]
    failure: str
    """Formatted with the operands."""


def _inside(offset: int, size: int, stride: int, extent: int) -> bool:
    last = offset + (size - 1) * stride
    return size == 0 or (size > 0 and 0 <= offset < extent and 0 <= last < extent)


RELATIONS = {
    "equal": Relation(2, lambda a, b: a == b, "{0} against {1}"),
    "nonnegative": Relation(1, lambda n: n >= 0, "it is {0}"),
    "inside": Relation(4, _inside, "offset {0}, size {1} and stride {2} in a dimension of {3}"),
}


class _IndexedOp(IRDLOperation, metaclass=ByAncestry):
    static_indices = prop_def(DenseArrayBase)
    dynamic_indices = var_operand_def()

    @property
    def indices(self) -> tuple[Index, ...]:
        return syntax.join_indices(self.static_indices, self.dynamic_indices)


@irdl_op_definition
class AllocOp(_IndexedOp):
    """A new buffer, which launches fill before anything reads it."""

    name = "vec.alloc"
    result = result_def(TensorType)

    traits = traits_def(MemoryAllocEffect())

    def __init__(self, sizes: Sequence[Index], type: Attribute) -> None:
        static, dynamic = syntax.split_indices(sizes)
        super().__init__(
            operands=[dynamic], result_types=[type], properties={"static_indices": static}
        )

    def verify_(self) -> None:
        require(len(self.indices) == self.result.type.get_num_dims(), "one size for each dimension")

    def print(self, printer: Printer) -> None:
        write(printer, " [", self.indices, "]")
        syntax.print_tail(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        sizes = syntax.parse_indices(parser)
        parser.parse_punctuation(":")
        return cls(sizes, parser.parse_type())


@irdl_op_definition
class CheckOp(TensorOp, _IndexedOp):
    """Refuses the call with `message` unless the sizes stand in the relation."""

    name = "vec.check"
    relation = prop_def(StringAttr)
    message = prop_def(StringAttr)

    def __init__(self, relation: str, indices: Sequence[Index], message: str) -> None:
        static, dynamic = syntax.split_indices(indices)
        properties = {
            "static_indices": static,
            "relation": StringAttr(relation),
            "message": StringAttr(message),
        }
        super().__init__(operands=[dynamic], properties=properties)

    def result_shape(self, rules: SizeRules) -> None:
        rules.require(self.relation.data, list(map(rules.index, self.indices)), self.message.data)

    def fault(self, numbers: Sequence[int]) -> str | None:
        """What to tell the user if the indices have these values."""
        relation = RELATIONS[self.relation.data]
        if relation.holds(*numbers):
            return None
        return f"{self.message.data}: {relation.failure.format(*numbers)}"

    def verify_(self) -> None:
        relation = RELATIONS.get(self.relation.data)
        require(relation and relation.arity == len(self.indices), "not a relation of these indices")

    def print(self, printer: Printer) -> None:
        write(printer, f" {self.relation.data} [", self.indices, "] ")
        printer.print_string_literal(self.message.data)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        relation = parser.parse_identifier()
        return cls(relation, syntax.parse_indices(parser), parser.parse_str_literal())


@irdl_op_definition
class LayoutOp(IRDLOperation, metaclass=ByAncestry):
    """The offset and the strides of a memref, as `memref.reinterpret_cast` would take them."""

    name = "vec.layout"
    source = operand_def(MemRefType)
    numbers = var_result_def(IndexType)

    traits = traits_def(NoMemoryEffect())
    assembly_format = "$source attr-dict `:` type($source) `->` type($numbers)"

    def __init__(self, source: SSAValue) -> None:
        count = 1 + len(shape_of(source.type))
        super().__init__(operands=[source], result_types=[[IndexType()] * count])

    def verify_(self) -> None:
        count = 1 + len(shape_of(self.source.type))
        require(len(self.numbers) == count, "it gives an offset, and a stride for each dimension")


class Guard(NamedTuple):
    """A launch runs only if `condition`, an i1 of the host, has the `expected` value."""

    condition: SSAValue
    expected: bool = True

    @property
    def opposite(self) -> Guard:
        return Guard(self.condition, not self.expected)


@irdl_op_definition
class LaunchOp(IRDLOperation, metaclass=ByAncestry):
    """Runs one kernel. Of two, the first is resident and the second is for when it does not fit.

    With `if %c` or `unless %c` after the arguments, it runs only at some sizes. That lets the host
    choose between two ways to compute the same arrays, with no branch.
    """

    name = "vec.launch"
    kernels = prop_def(ArrayAttr[SymbolRefAttr])
    passed = var_operand_def()
    runs_if = opt_prop_def(BoolAttr)
    """The value that the last operand must have, if that is a guard."""

    def __init__(
        self, kernels: Sequence[str], arguments: Sequence[SSAValue], guard: Guard | None = None
    ) -> None:
        references = ArrayAttr([SymbolRefAttr(name) for name in kernels])
        super().__init__(operands=[arguments], properties={"kernels": references})
        self.guard = guard

    @property
    def arguments(self) -> Sequence[SSAValue]:
        return self.passed if self.runs_if is None else self.passed[:-1]

    @property
    def guard(self) -> Guard | None:
        return None if self.runs_if is None else Guard(self.passed[-1], bool(self.runs_if))

    @guard.setter
    def guard(self, guard: Guard | None) -> None:
        self.operands = [*self.arguments, *(guard[:1] if guard else ())]
        self.runs_if = BoolAttr.from_bool(guard.expected) if guard else None

    @property
    def kernel_names(self) -> list[str]:
        return [reference.root_reference.data for reference in self.kernels]

    @kernel_names.setter
    def kernel_names(self, names: Sequence[str]) -> None:
        self.kernels = ArrayAttr([SymbolRefAttr(name) for name in names])

    def verify_(self) -> None:
        require(len(self.kernels) in (1, 2), "a launch names one kernel, or two variants of one")
        is_guarded = bool(self.passed) and self.passed[-1].type == i1
        require(self.runs_if is None or is_guarded, "a launch's guard is an i1")
        target = getattr(self.get_toplevel_object(), "attributes", {}).get(TARGET)
        require(self.runs_if is None or target != StringAttr("cpu"), "only Ascend has guards")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.kernels, printer.print_attribute, " or ")
        write(printer, "(", self.arguments, ")")
        if guard := self.guard:
            write(printer, " if " if guard.expected else " unless ", guard.condition)
        syntax.print_tail(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names = [parser.parse_symbol_name().data]
        if parser.parse_optional_keyword("or"):
            names.append(parser.parse_symbol_name().data)
        launch = cls(names, syntax.parse_operands(parser))
        if word := parser.parse_optional_keyword_in(("if", "unless")):
            launch.guard = Guard(syntax.parse_value(parser), word == "if")
        launch.attributes.update(parser.parse_optional_attr_dict())
        return launch
