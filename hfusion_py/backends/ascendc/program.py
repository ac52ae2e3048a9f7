"""A lowered variant as the printers see it: its guard, buffers and launches, all named."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NoReturn

from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.ascendc.expressions import Term, Translator, parse
from hfusion_py.backends.ascendc.interface import MOST_RANK, Interface, Slot
from hfusion_py.backends.ascendc.signature import UNBOUND, Variant, returned_by
from hfusion_py.backends.ascendc.text import Names, field_type
from hfusion_py.backends.ascendc.ties import Ties
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.layouts import is_addressable, strided_layout
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import element_of, is_shaped, shape_of
from hfusion_py.dialect.upstream import arith, bufferization, memref, tensor
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.numerics.elements import Element
from hfusion_py.passes.modules import find_entry
from hfusion_py.runtime.arguments import Parameter
from hfusion_py.runtime.launches import variants_of
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import C_TYPES, type_hint

ALLOCATIONS = (vec.AllocOp, memref.AllocOp, tensor.EmptyOp)


class Kind(Enum):
    INPUT = auto()
    CONSTANT = auto()
    OUTPUT = auto()
    WORKSPACE = auto()
    SCALAR = auto()


@dataclass(frozen=True, eq=False)
class Port:
    """An array in global memory, or a scalar argument or result."""

    name: str
    kind: Kind
    value: SSAValue
    slot: Slot | None = None
    index: int | None = None
    """Its place in the slot, if that is a list."""
    is_unsigned: bool = False

    @property
    def element(self) -> Element:
        return element_of(self.value.type)

    @property
    def declared(self) -> str:
        """The element's name, with a `u` before it where the program says unsigned."""
        is_unsigned = self.is_unsigned or Parameter.of(self.name, self.value.type).dtype.kind == "u"
        return "u" * is_unsigned + self.element.name

    @property
    def shape(self) -> tuple[int | None, ...]:
        return shape_of(self.value.type)

    @property
    def label(self) -> str:
        """How the caller would write it."""
        assert self.slot is not None
        return self.slot.label + f"[{self.index}]" * (self.index is not None)

    def name_among(self, ports: Iterable["Port"]) -> str:
        """`xs1` for `xs[1]` beside others of its list. Alone, its kernel may serve them all."""
        has_others = any(port.slot is self.slot and port.index != self.index for port in ports)
        return self.name + str(self.index) * has_others

    @property
    def info(self) -> str:
        """The C++ for its `TensorInfo`, in the tiling function."""
        assert self.slot is not None
        return self.slot.item(self.index)

    @property
    def match(self) -> str:
        """The C++ for whether a call's tensor has this type."""
        sizes = ", ".join("ANY" if size is None else str(size) for size in self.shape)
        return f"Matches({self.info}, DType::{self.declared.upper()}, {{{sizes}}})"

    @property
    def strides(self) -> list[str]:
        """The strides in elements, as C++ expressions. Empty for a dense array."""
        declared = strided_layout(self.value.type) or ()
        strides, reach = [], "1"
        for axis in reversed(range(len(declared))):
            strides.append(str(declared[axis] or reach))
            reach = f"{strides[-1]} * {self.info}.shape[{axis}]"
        return strides[::-1]


@dataclass(frozen=True, eq=False)
class KernelCall:
    """A `vec.launch` of the host function, with the names that the printers give its parts."""

    op: vec.LaunchOp
    forms: list[ascend.KernelOp]
    """The kernel, or its resident and streamed forms."""
    field: str
    """The name of its field in the operator's tiling data."""
    names: list[str]
    """For each kernel argument, its field in the tiling data or the stem of its buffer's name."""
    is_program: bool
    """Whether the kernel is a whole function, with its own loops."""
    buffers: dict[int, Port]
    """By the number of the kernel's argument. They are in the operator's order for every dtype."""

    @property
    def struct(self) -> str:
        """The type of its tiling data, after the operator's name."""
        return "BoxedLaunch" if self.forms[0].box_views else "Launch"

    @property
    def has_phases(self) -> bool:
        return any(form.tiling.phases.data > 1 for form in self.forms)


class Program:
    def __init__(
        self, variant: Variant, interface: Interface, target: AscendTarget, fields: dict[str, str]
    ) -> None:
        """`fields` has the C type of each field of a launch's tiling data, and gains this one's."""
        self.variant, self.interface, self.target, self._fields = variant, interface, target, fields
        self.function = function = find_entry(variant.module, variant.entry)
        self.device = ascend.devices_of(variant.module)[function.sym_name.data]
        *self.ops, end = function.body.block.ops
        if matmul := next((op for op in self.ops if isinstance(op, ContractionOp)), None):
            message = f"'{matmul.name}' needs the cube unit, and only vector kernels are emitted"
            raise error_at(matmul, message, "the CPU backends run it; or emit the parts around it")
        self._ports = dict[SSAValue, Port]()
        self._unsigned = {(*function.args, *end.operands)[n] for n in variant.unsigned}
        sources, kernels = vec.kernels_of(variant.module), self.device.kernels
        forms = {
            op: [kernels[source.sym_name.data] for source in variants_of(op, sources)]
            for op in self.device.host_launches
        }
        if len(variant.arguments) != len(function.args):
            raise error_at(function, "a variant needs one expression for each argument")
        pairs = zip(function.args, variant.arguments, strict=True)
        bound = {value: parse(text) for value, text in pairs if text != UNBOUND or value.first_use}
        self.arguments = [self._argument(value, node) for value, node in bound.items()]
        self.tensors = [port for port in self.arguments if port.kind is Kind.INPUT]
        named = [(ast.unparse(bound[x]), x) for x in bound if is_shaped(x.type)]
        self.ties = Ties(named, self.ops, variant.guard)
        self.guard = [ast.unparse(parse(clause)) for clause in self.ties.other_clauses]
        """In Python. With `ties` and the types of `tensors`, it says what the variant takes."""
        translator = self._translate_guard()
        self.scalars: dict[SSAValue, Term] = {
            value: translator.number(node)
            for value, node in bound.items()
            if not is_shaped(value.type)
        }
        self.conditions = translator.conditions
        """The whole guard, in C++."""
        self.results = self._results(end)
        for op in self.ops:
            self._visit(op)
        self.launches = [self._launch(n, *pair) for n, pair in enumerate(forms.items())]
        self.rounds = [
            [self.launches[run.launch.data] for run in launch.find(ascend.RunOp)]
            for launch in self.device.launches
        ]
        """The kernels of each `ascend.launch`."""
        for op, launched in forms.items():
            for array in (array for kernel in launched for array in kernel.written()):
                port = self._ports[ascend.array_behind(op.arguments[array.index])]
                if port.slot and port.kind is Kind.INPUT:
                    port.slot.is_written = True

    def _argument(self, value: SSAValue, node: ast.expr) -> Port:
        slots = self.interface.by_name
        match node:
            case ast.Name(name):
                slot, index = slots.get(name), None
            case ast.Subscript(ast.Name(name), ast.Constant(int(index))):
                slot = slots.get(name)
            case _:
                slot, index = None, None
        if not is_shaped(value.type):
            name = slot.name if slot else value.name_hint or "derived"
            return self._add(Port(name, Kind.SCALAR, value))
        if slot is None or not slot.is_tensor or slot.is_list != (index is not None):
            raise error_at(self.function, f"'{ast.unparse(node)}' is no tensor of the operator")
        return self._add(Port(slot.name, Kind.INPUT, value, slot, index, value in self._unsigned))

    def _translate_guard(self) -> Translator:
        """Adds to `guard` the clauses that the bindings imply, and translates it."""
        translator, implied = Translator(self.interface.by_name), []
        nodes = [node for clause in self.guard for node in ast.walk(parse(clause))]
        named = {ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Call)}
        for name, slot in self.interface.by_name.items():
            indices = [port.index or 0 for port in self.tensors if port.slot is slot]
            if slot.is_tensor and slot.is_optional and not indices:
                implied += [f"{name} is None"] * (name not in named)
            elif slot.is_tensor and slot.is_list and f"len({name})" not in named:
                translator.lengths[slot.held] = max(indices, default=-1) + 1
                implied.append(f"len({name}) == {translator.lengths[slot.held]}")
        for clause in implied:
            translator.guard(parse(clause))
        for port in self.tensors:
            assert port.slot is not None
            if port.slot.is_optional:
                translator.require(f"call.{port.slot.name}.isGiven")
            translator.require(port.match)
            translator.ranks[port.info] = len(port.shape)
        for clause in self.guard:
            translator.guard(parse(clause))
        self.guard = implied + self.guard
        return translator

    def _add(self, port: Port) -> Port:
        value = port.value
        op = value.owner if isinstance(value.owner, Operation) else self.function
        if not is_addressable(value.type) or (
            strided_layout(value.type) and op is not self.function
        ):
            message = f"Ascend C cannot address {port.name} in the layout of {value.type}"
            raise error_at(op, message, "an argument may have positive strides that do not overlap")
        if port.element.name not in C_TYPES:
            message = f"{self.target.name} cannot compute with {port.element}"
            raise error_at(op, message, type_hint(port.element))
        if port.slot and len(port.shape) > MOST_RANK:
            raise error_at(op, f"{port.label} has more axes than the {MOST_RANK} that CANN allows")
        self._ports.setdefault(value, port)
        return port

    def _results(self, end: Operation) -> list[Port]:
        lengths, places = iter(self.variant.lengths), list[tuple[Slot, int | None]]()
        for slot in self.interface.results:
            places += (
                [(slot, n) for n in range(next(lengths, 0))] if slot.is_list else [(slot, None)]
            )
        values, ports = returned_by(self.function), []
        if [slot.is_tensor for slot, _ in places] != [is_shaped(value.type) for value in values]:
            raise error_at(end, "the function's results are not those of the operator's signature")
        for value, (slot, index) in zip(values, places, strict=True):
            if slot.is_tensor and (
                value in self._ports or not isinstance(value.owner, ALLOCATIONS)
            ):
                self.refuse(value.owner if isinstance(value.owner, Operation) else end)
            kind = Kind.OUTPUT if slot.is_tensor else Kind.SCALAR
            ports.append(
                self._add(Port(slot.name, kind, value, slot, index, value in self._unsigned))
            )
        return ports

    def _visit(self, op: Operation) -> None:
        if isinstance(op, bufferization.ToTensorOp):
            self._ports[op.results[0]] = self._ports[op.source]
        elif not op.results or not is_shaped(op.results[0].type) or op.results[0] in self._ports:
            return
        elif isinstance(op, ALLOCATIONS):
            name = f"temp{len(self.of_kind(Kind.WORKSPACE))}"
            self._add(Port(name, Kind.WORKSPACE, op.results[0]))
        elif isinstance(op, arith.ConstantOp):
            self._add(
                Port(f"const{len(self.of_kind(Kind.CONSTANT))}", Kind.CONSTANT, op.results[0])
            )
        else:
            self.refuse(op)

    def _launch(self, number: int, op: vec.LaunchOp, forms: list[ascend.KernelOp]) -> KernelCall:
        names, buffers, local = [], {}, Names()
        sizes = {size: axis for axis, size in enumerate(forms[0].sizes)}
        arrays = [self._ports[value] for value in op.arguments if is_shaped(value.type)]
        for index, (parameter, value) in enumerate(
            zip(forms[0].body.block.args, op.arguments, strict=True)
        ):
            if isinstance(parameter.type, vec.BufferType):
                buffers[index] = self._ports[value]
                names.append(local.new(self._ports[value].name_among(arrays)))
            elif isinstance(parameter.type, vec.TileType):
                port = self._ports.get(value)
                name = local.new(port.name if port else f"scalar{index}") + "Value"
                names.append(self._field(name, field_type(parameter.type.element)))
            else:
                name = f"size{sizes[parameter]}" if parameter in sizes else f"index{index}"
                names.append(self._field(name, "int64_t"))
        if op.guard:
            self._field("isWanted", "int64_t")
        if len(forms) > 1:
            self._field("isResident", "int64_t")
        field = f"{'boxed' if forms[0].box_views else 'launch'}{number}"
        own = [*self.of_kind(Kind.CONSTANT), *self.of_kind(Kind.WORKSPACE)]
        order = [*self.arguments, *own, *self.results]
        ordered = dict(sorted(buffers.items(), key=lambda pair: order.index(pair[1])))
        source = vec.kernels_of(self.variant.module)[op.kernel_names[0]]
        return KernelCall(op, forms, field, names, vec.STANDS_IN in source.attributes, ordered)

    def _field(self, name: str, type: str) -> str:
        if self._fields.setdefault(name, type) != type:
            name += f"As{type.removesuffix('_t').title()}"
            self._fields[name] = type
        return name

    def refuse(self, op: Operation) -> NoReturn:
        raise error_at(
            op,
            f"'{op.name}' is outside every kernel here, and the host side of Ascend C cannot do it",
            "the numpy backend runs it; `hfusion explain` lists such ops",
        )

    def port(self, value: SSAValue) -> Port | None:
        return self._ports.get(value)

    def of_kind(self, kind: Kind) -> list[Port]:
        return [port for port in dict.fromkeys(self._ports.values()) if port.kind is kind]

    @property
    def has_phases(self) -> bool:
        """Whether the cores may have to wait for each other."""
        return len(self.rounds) > 1 or any(launch.has_phases for launch in self.launches)
