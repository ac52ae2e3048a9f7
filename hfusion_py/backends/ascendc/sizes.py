"""Prints a variant's host function: its size checks, result shapes and kernel arguments."""

import re
from itertools import chain, pairwise

import numpy as np
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.ascendc import scalar
from hfusion_py.backends.ascendc.program import ALLOCATIONS, KernelCall, Kind, Port, Program
from hfusion_py.backends.ascendc.text import (
    Lines,
    Names,
    c_string,
    field_type,
    harmless,
    integer,
    place,
)
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.layouts import strided_layout, strides_at
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import element_of, is_shaped, shape_of
from hfusion_py.dialect.upstream import arith, bufferization, cf, memref, tensor
from hfusion_py.numerics import casts
from hfusion_py.numerics.elements import F32, I64, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets.instructions import C_TYPES

_FAILS = {"equal": "{} != {}", "nonnegative": "{} < 0", "inside": "!IsInside({}, {}, {}, {})"}
_OUR_TERMS = re.compile(r"in '[\w.]+', | \(from argument .*\)$")
_ON_INDICES = {"arith.addi": "+", "arith.subi": "-"}

Value = tuple[str, Element]


def print_sizes(program: Program) -> list[str]:
    out = Lines()
    _SizePrinter(program, out).run()
    return out.lines


def _size(port: Port, axis: int) -> tuple[str, str]:
    """In C++ and in Python. If the rank varies, the last size has one spelling for all ranks."""
    if port.slot and port.slot.has_ranks and axis == len(port.shape) - 1:
        return f"ShapeOf({port.info})[-1]", f"{port.label}.shape[-1]"
    return f"{port.info}.shape[{axis}]", f"{port.label}.shape[{axis}]"


def _host_literal(value: Array, element: Element) -> str:
    if element.is_int:
        text = integer(int(value))
    elif np.isfinite(number := np.float32(value)):
        text = f"{number!s}f"
    else:
        text = (
            '__builtin_nanf("")' if np.isnan(number) else "-" * int(number < 0) + "__builtin_inff()"
        )
    return f"({text})" if text.startswith("-") else text


class _SizePrinter:
    """Prints the function's body. It is also the `Emitter` for the host's scalar ops."""

    def __init__(self, program: Program, out: Lines) -> None:
        self.program, self.out = program, out
        self.op: Operation = program.function
        self.values: dict[SSAValue, str] = {}
        self.shapes: dict[SSAValue, list[str]] = {}
        self.products: dict[SSAValue, list[str]] = {}
        """The factors of each product of sizes. It gets a variable only if something needs one."""
        self.launches = {launch.op: launch for launch in program.launches}
        self.count, self.names = 0, Names()

    def run(self) -> None:
        self.out.add("plan = {};")
        for port in self.program.arguments:
            self.argument(port)
        for op in self.program.ops:
            self.op = op
            self.translate(op)
        for slot in self.program.interface.results:
            ports = [port for port in self.program.results if port.slot is slot]
            if slot.is_list:
                self.out.add(f"{slot.held}.length = {len(ports)};")
            elif not slot.is_tensor:
                self.out.add(f"{slot.held} = {self.value(ports[0].value)};")
        self.out.add("return nullptr;")

    def argument(self, port: Port) -> None:
        if port.kind is Kind.SCALAR:
            self.scalar_argument(port)
            return
        self.shapes[port.value] = list(map(str, port.shape))
        firsts = {a: self.program.ties.first.get((port.value, a)) for a in range(len(port.shape))}
        tied = {a: (self.program.port(x[0]) or port, x[1]) for a, x in firsts.items() if x}
        for axis, (other, its) in tied.items():
            self.shapes[port.value][axis] = _size(other, its)[0]
        self.require_tied(port, {a: first for a, first in tied.items() if first != (port, a)})
        self.out.add(*(f"plan.{port.name}Strides[{n}] = {x};" for n, x in enumerate(port.strides)))
        if len(port.strides) > 1 and None in port.shape[1:]:
            self.require_apart(port)

    def require_tied(self, port: Port, tied: dict[int, tuple[Port, int]]) -> None:
        twin = self.shaped_as(self.shapes[port.value])
        if tied and twin and twin is not port:
            differ = f"!AreEqual(ShapeOf({twin.info}), ShapeOf({port.info}))"
            self.fail(differ, f"the shapes of {twin.label} and {port.label} differ")
            return
        for axis, (other, its) in tied.items():
            (a, first), (b, second) = _size(other, its), _size(port, axis)
            self.fail(f"{a} != {b}", f"{first} and {second} differ, and must be equal")

    def shaped_as(self, sizes: list[str]) -> Port | None:
        """An argument with these sizes. Code that names it, and not them, serves every rank."""
        ports = (port for port in self.program.tensors if self.shapes.get(port.value) == sizes)
        return next(ports, None) if not all(map(str.isdigit, sizes)) else None

    def value(self, value: SSAValue) -> str:
        if value not in self.values:
            self.values[value] = self.define(self.product(self.products[value]), I64)[0]
        return self.values[value]

    def factors(self, value: SSAValue) -> list[str]:
        return self.products.get(value) or [self.value(value)]

    def product(self, factors: list[str]) -> str:
        for port in (x for x in self.program.tensors if x.slot and x.slot.has_ranks):
            for left_out in range(len(sizes := self.shapes[port.value])):
                if sorted(sizes[: len(sizes) - left_out]) == sorted(factors):
                    return f"ElementsOf({port.info}{f', {left_out}' * bool(left_out)})"
        return " * ".join(factors)

    def scalar_argument(self, port: Port) -> None:
        term, element = self.program.scalars[port.value], port.element
        if not port.value.uses:
            return
        if element.is_int and 1 < element.bits < 64:
            whole = f"static_cast<int64_t>({term.text})" if term.type == "float" else term.text
            self.fail(f"!FitsBits({whole}, {element.bits})", f"{port.name} does not fit {element}")
        text = f"({term.text}) != 0" if element.is_bool and term.type != "bool" else term.text
        if not (term.type == "int" and element == I64):
            text = f"static_cast<{field_type(element)}>({text})"
        self.values[port.value] = name = self.names.new(port.name) + "Value"
        self.out.add(f"const {field_type(element)} {name} = {text};")

    def launch(self, launch: KernelCall) -> None:
        if guard := launch.op.guard:
            wanted = "!" * (not guard.expected) + self.values[guard.condition]
            self.out.add(f"plan.tiling.{launch.field}.isWanted = {wanted};")
        for parameter, value in zip(
            launch.forms[0].body.block.args, launch.op.arguments, strict=True
        ):
            if not isinstance(parameter.type, vec.BufferType):
                field = f"plan.tiling.{launch.field}.{launch.names[parameter.index]}"
                self.out.add(f"{field} = {self.product(self.factors(value))};")

    def require_apart(self, port: Port) -> None:
        """Prints a check that no dynamic size makes the rows of a strided argument overlap."""
        shape = [2 if size is None else size for size in port.shape]
        strides = strides_at(strided_layout(port.value.type) or (), shape)
        axes = sorted((a for a, size in enumerate(shape) if size > 1), key=strides.__getitem__)
        reach, faults = "1", []
        for inner, outer in pairwise(axes):
            reach += f" + ({port.info}.shape[{inner}] - 1) * {port.strides[inner]}"
            faults.append(f"({port.info}.shape[{outer}] > 1 && {reach} > {port.strides[outer]})")
        if faults:
            self.fail(" || ".join(faults), f"the elements of {port.name} would overlap")

    def fail(self, condition: str, message: str) -> None:
        if f"if ({condition}) {{" not in self.out.lines:
            # An op's name and the numbers of its operands mean nothing to who wrote Python.
            message = _OUR_TERMS.sub("", message) if ".py:" in message else message
            with self.out.block(f"if ({condition})"):
                self.out.add(f"return {c_string('?'.join(map(harmless, message.split('?'))))};")

    def index(self, index: vec.Index) -> str:
        return integer(index) if isinstance(index, int) else self.value(index)

    def define(self, text: str, element: Element) -> Value:
        name, self.count = f"v{self.count}", self.count + 1
        self.out.add(f"const {'bool' if element.is_bool else field_type(element)} {name} = {text};")
        return name, element

    def translate(self, op: Operation) -> None:
        types = (*op.operand_types, *op.result_types)
        if isinstance(op, vec.LaunchOp):
            self.launch(self.launches[op])
        elif isinstance(op, vec.CheckOp):
            if op not in self.program.ties.checks:
                condition = _FAILS[op.relation.data].format(*map(self.index, op.indices))
                self.fail(condition, place(location_of(op)) + op.message.data)
        elif isinstance(op, cf.AssertOp):
            self.fail(f"!{self.values[op.condition]}", place(location_of(op)) + op.msg.data)
        elif isinstance(op, ALLOCATIONS):
            self.allocate(op)
        elif isinstance(op, bufferization.ToTensorOp):
            self.shapes[op.results[0]] = self.shapes[op.source]
        elif isinstance(op, arith.ConstantOp) and is_shaped(op.results[0].type):
            self.shapes[op.results[0]] = list(map(str, shape_of(op.results[0].type)))
        elif isinstance(op, tensor.DimOp | memref.DimOp):
            self.values[op.result] = self.shapes[op.source][int(self.value(op.index))]
        elif (
            any(map(is_shaped, types))
            or not isinstance(op, arith.ConstantOp | ElementwiseOp)
            or any(element_of(type).name not in C_TYPES for type in types)
        ):
            self.program.refuse(op)
        elif isinstance(op, arith.ConstantOp):
            self.values[op.results[0]] = _host_literal(op.array, element_of(op.results[0].type))
        elif op.name == "arith.muli" and isinstance(op.results[0].type, IndexType):
            self.products[op.results[0]] = list(chain(*map(self.factors, op.operands)))
        elif op.name in _ON_INDICES and isinstance(op.results[0].type, IndexType):
            text = f" {_ON_INDICES[op.name]} ".join(self.value(value) for value in op.operands)
            self.values[op.results[0]] = self.define(text, I64)[0]
        else:
            ins = [(self.value(value), element_of(value.type)) for value in op.ins]
            self.values[op.results[0]] = op.expand(self, ins)[0]

    def allocate(self, op: Operation) -> None:
        (result,), dynamic = op.results, iter(op.operands)
        port = self.program.port(result)
        assert port is not None
        if isinstance(op, vec.AllocOp):
            indices = list(op.indices)
        else:
            indices = [next(dynamic) if size is None else size for size in port.shape]
        sizes = self.shapes[result] = list(map(self.index, indices))
        if faults := [f"{size} < 0" for size in sizes if not size.isdigit() and "[" not in size]:
            self.fail(" || ".join(faults), f"{place(location_of(op))}a size is negative")
        if port.kind is Kind.OUTPUT and (twin := self.shaped_as(sizes)):
            self.out.add(f"CopyShape({port.info}, {twin.info});")
        elif port.kind is Kind.OUTPUT:
            self.out.add(f"SetShape({port.info}, {{{', '.join(sizes)}}});")
        else:
            size = " * ".join([f"int64_t({port.element.bytes})", *sizes])
            self.out.add(
                f"plan.tiling.{port.name}Offset = Reserve(plan.tiling.workspaceBytes, {size});"
            )

    def element(self, value: Value) -> Element:
        return value[1]

    def constant(self, number: int | float, element: Element) -> Value:
        return _host_literal(casts.scalar(number, element), element), element

    def apply(self, function: str, *operands: Value) -> Value:
        element = operands[-1][1]
        text = scalar.expression(function, element, *(x for x, _ in operands), on_device=False)
        return self.define(
            text or self.program.refuse(self.op), FUNCTIONS[function].result(element)
        )

    def cast(self, value: Value, to: Element, rule: CastRule) -> Value:
        text, source = value
        if rule.from_unsigned and not source.is_bool:
            text = f"uint{source.bits}_t({text})"
        is_plain = source.is_int and to.is_int and not rule.saturate
        if to.is_bool:
            return self.define(f"{text} != 0", to)
        if not is_plain and not (to == F32 != source and rule.mode is RoundMode.RINT):
            self.program.refuse(self.op)
        return self.define(f"static_cast<{field_type(to)}>({text})", to)

    def bitcast(self, value: Value, to: Element) -> Value:
        self.program.refuse(self.op)
