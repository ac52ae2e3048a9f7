"""A lowered function as the printers see it: its arguments, buffers and launches, all named."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NoReturn

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.ascendc.text import Names, camel, field_type, words_of
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.layouts import is_addressable, strided_layout
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of
from hfusion_py.dialect.upstream import arith, bufferization, memref, tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.numerics.elements import Element
from hfusion_py.runtime.arguments import Parameter
from hfusion_py.runtime.launches import variants_of
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import C_TYPES, Feature, type_hint

ALLOCATIONS = (vec.AllocOp, memref.AllocOp, tensor.EmptyOp)


class Kind(Enum):
    INPUT = auto()
    IN_PLACE = auto()
    """A memref argument that the program writes."""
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

    @property
    def element(self) -> Element:
        return element_of(self.value.type)

    @property
    def declared(self) -> str:
        """The element's name, with a `u` before it where the program says unsigned."""
        is_unsigned = Parameter.of(self.name, self.value.type).dtype.kind == "u"
        return "u" * is_unsigned + self.element.name

    @property
    def shape(self) -> tuple[int | None, ...]:
        return shape_of(self.value.type)

    @property
    def strides(self) -> list[str]:
        """The strides in elements, as C++ expressions. Empty for a dense array."""
        declared = strided_layout(self.value.type) or ()
        strides, reach = [], "1"
        for axis in reversed(range(len(declared))):
            strides.append(str(declared[axis] or reach))
            reach = f"{strides[-1]} * {self.name}Shape[{axis}]"
        return strides[::-1]

    @property
    def scalar_type(self) -> str:
        return field_type(self.element)


@dataclass(frozen=True, eq=False)
class KernelCall:
    """A `vec.launch` of the host function, with the names that the printers give its parts."""

    op: vec.LaunchOp
    forms: list[ascend.KernelOp]
    """The kernel, or its resident and streamed variants."""
    name: str
    """In CamelCase."""
    field: str
    """The name of its field in the program's tiling data."""
    names: list[str]
    """For each kernel argument, its field in the tiling data or the stem of its buffer's name."""
    buffers: list[Port]

    @property
    def has_phases(self) -> bool:
        return any(form.tiling.phases.data > 1 for form in self.forms)


class Program:
    def __init__(self, module: ModuleOp, function: FuncOp, target: AscendTarget) -> None:
        self.function, self.target = function, target
        *self.ops, end = function.body.block.ops
        if matmul := next((op for op in self.ops if isinstance(op, ContractionOp)), None):
            message = f"'{matmul.name}' needs the cube unit, and only vector kernels are emitted"
            raise error_at(matmul, message, "the CPU backends run it; or emit the parts around it")
        words = words_of(function.sym_name.data, "op")
        # With a suffix, no name is a keyword or one of the vendor's own operators.
        full = [*words, "custom"]
        self.stem, self.op_type, self.name = "_".join(full), camel(full), camel(words)
        if set(words) in ({"plan"}, {"launch"}):
            self.name += "Op"  # Or `PlanPlan` would be both a type and a function.
        self.namespace = f"hfusion_{self.stem.removesuffix('_custom')}"
        self._names, self._ports = Names(), dict[SSAValue, Port]()

        self.device = ascend.devices_of(module)[function.sym_name.data]
        sources, kernels = vec.kernels_of(module), self.device.kernels
        forms = {
            op: [kernels[source.sym_name.data] for source in variants_of(op, sources)]
            for op in self.device.host_launches
        }
        written = {
            ascend.array_behind(launch.arguments[array.index])
            for launch, launched in forms.items()
            for kernel in launched
            for array in kernel.written()
        }
        self.arguments = []
        for argument in function.args:
            kind = Kind.IN_PLACE if argument in written else Kind.INPUT
            kind = kind if is_shaped(argument.type) else Kind.SCALAR
            self.arguments.append(
                self._add(argument.name_hint or f"arg{argument.index}", kind, argument)
            )
        self.results = [self._result(n, value, end) for n, value in enumerate(end.operands)]
        for op in self.ops:
            self._visit(op)
        self.launches = [self._launch(n, *pair, len(forms)) for n, pair in enumerate(forms.items())]
        self.rounds = [
            [self.launches[run.launch.data] for run in launch.find(ascend.RunOp)]
            for launch in self.device.launches
        ]
        """The kernels of each `ascend.launch`."""

    def _add(self, name: str, kind: Kind, value: SSAValue) -> Port:
        port = Port(self._names.new(name), kind, value)
        op = value.owner if isinstance(value.owner, Operation) else self.function
        if not is_addressable(value.type) or (port.strides and op is not self.function):
            message = f"Ascend C cannot address {name} in the layout of {value.type}"
            raise error_at(op, message, "an argument may have positive strides that do not overlap")
        if port.element.name not in C_TYPES:
            message = f"{self.target.name} cannot compute with {port.element}"
            raise error_at(op, message, type_hint(port.element))
        self._ports.setdefault(value, port)
        return port

    def _result(self, number: int, value: SSAValue, end: Operation) -> Port:
        if not is_shaped(value.type):
            return self._add(f"out{number}", Kind.SCALAR, value)
        if is_memref(value.type) and value in self._ports:
            return self._ports[value]
        if value in self._ports or not isinstance(value.owner, ALLOCATIONS):
            self.refuse(value.owner if isinstance(value.owner, Operation) else end)
        return self._add(value.name_hint or f"out{number}", Kind.OUTPUT, value)

    def _visit(self, op: Operation) -> None:
        if isinstance(op, bufferization.ToTensorOp):
            self._ports[op.results[0]] = self._ports[op.source]
        elif not op.results or not is_shaped(op.results[0].type) or op.results[0] in self._ports:
            return
        elif isinstance(op, ALLOCATIONS):
            self._add(f"temp{len(self.of_kind(Kind.WORKSPACE))}", Kind.WORKSPACE, op.results[0])
        elif isinstance(op, arith.ConstantOp):
            self._add(f"const{len(self.of_kind(Kind.CONSTANT))}", Kind.CONSTANT, op.results[0])
        else:
            self.refuse(op)

    def _launch(
        self, number: int, op: vec.LaunchOp, forms: list[ascend.KernelOp], count: int
    ) -> KernelCall:
        names, buffers, local = [], [], Names()
        sizes = {size: axis for axis, size in enumerate(forms[0].sizes)}
        for index, (parameter, value) in enumerate(
            zip(forms[0].body.block.args, op.arguments, strict=True)
        ):
            if isinstance(parameter.type, vec.BufferType):
                buffers.append(self._ports[value])
                names.append(local.new(self._ports[value].name))
            elif isinstance(parameter.type, vec.TileType):
                port = self._ports.get(value)
                names.append(local.new(port.name if port else f"scalar{index}") + "Value")
            else:
                names.append(f"size{sizes[parameter]}" if parameter in sizes else f"index{index}")
        name = self.name if count == 1 else f"{self.name}Part{number}"
        return KernelCall(op, forms, name, f"launch{number}", names, buffers)

    def refuse(self, op: Operation) -> NoReturn:
        raise error_at(
            op,
            f"'{op.name}' is outside every kernel here, and the host side of Ascend C cannot do it",
            "the numpy backend runs it; `hfusion explain` lists such ops",
        )

    def port(self, value: SSAValue) -> Port | None:
        return self._ports.get(value)

    def of_kind(self, *kinds: Kind) -> list[Port]:
        return [port for port in dict.fromkeys(self._ports.values()) if port.kind in kinds]

    def planning_call(self, cores: str) -> str:
        """The C++ call of the tiling function. `plan` and the arguments must be in scope."""
        given = [p.name + ("Value" if p.kind is Kind.SCALAR else "Shape") for p in self.arguments]
        return f"{self.namespace}::Plan{self.name}({', '.join(['plan', cores, *given])})"

    @property
    def addresses(self) -> list[Port]:
        """The arrays that a caller passes, in the order that it does."""
        inputs = self.of_kind(Kind.INPUT, Kind.IN_PLACE)
        return [*inputs, *self.of_kind(Kind.CONSTANT), *self.of_kind(Kind.OUTPUT)]

    @property
    def has_phases(self) -> bool:
        """Whether the cores may have to wait for each other."""
        return len(self.rounds) > 1 or any(launch.has_phases for launch in self.launches)

    @property
    def has_vector_cores(self) -> bool:
        return Feature.VECTOR_CORES in self.target.features

    @property
    def scalar_results(self) -> list[Port]:
        return [port for port in self.results if port.kind is Kind.SCALAR]
