"""Turns one planned kernel into `vec`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import IndexType, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from hfusion_py.analysis import views
from hfusion_py.analysis.access import Affine, flatten
from hfusion_py.analysis.combiners import combiner_of
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect import arith, hfusion, linalg, tensor, vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.elementwise import ElementwiseOp
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.lowering.builder import VecBuilder, constant_of
from hfusion_py.lowering.fusion.graph import Instance, Kernel, Read, Write
from hfusion_py.lowering.fusion.prepare import is_atomic
from hfusion_py.lowering.to_vec.layout import Layout
from hfusion_py.lowering.to_vec.sweeps import streamed
from hfusion_py.numerics.elements import I64, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.reductions import accumulator, identity

BOUNDARY = "hfusion.boundary"
"""The attribute, on a tensor op and then on its `vec.store`, that says why a kernel ends there."""


@dataclass
class Lowered:
    variants: list[vec.KernelOp]
    """As `vec.launch` names them; none if the kernel would change nothing."""
    indices: list[Size]
    data: list[SSAValue]


def lower_kernel(
    name: str,
    kernel: Kernel,
    shapes: Shapes,
    home: Callable[[SSAValue], SSAValue],
    boundaries: Mapping[Operation, str],
) -> Lowered:
    """`home` gives the host value whose buffer holds a tensor."""
    lowering = _KernelLowering(kernel, shapes, home)
    for instance in lowering.instances:
        lowering.compute(instance)
    stored = [lowering.stored_values(write) for write in kernel.writes]
    for write, steps in zip(kernel.writes, stored, strict=True):
        lowering.store(write, steps, boundaries.get(write.op))
    erase_dead(lowering.block)
    return lowering.finish(name)


class _KernelLowering:
    def __init__(self, kernel: Kernel, shapes: Shapes, home: Callable[[SSAValue], SSAValue]):
        self.kernel, self.shapes, self.home = kernel, shapes, home
        self.instances = kernel.instances()
        self.values: dict[Instance, SSAValue] = {}
        self.converted: dict[Instance, SSAValue] = {}
        """For an atomic store, its input in the type of its output."""
        self.counts = {
            instance: views.counted(instance.op, instance.access, shapes).current()
            for instance in self.instances
            if isinstance(instance.op, hfusion.ArangeOp)
        }
        inputs = kernel.inputs(self.instances)
        loads = {(home(r.value), r.index) for r in inputs if is_shaped(r.value.type)}
        weighted = [
            *((index, float(element_of(value.type).bytes)) for value, index in loads),
            # A scattered store costs more than a scattered load.
            *((flatten(w.access), 1.5 * element_of(w.target.type).bytes) for w in kernel.writes),
            *((index, 0.0) for index in self.counts.values()),
        ]
        self.layout = Layout(kernel.axes, weighted)

        self.block = Block()
        self.builder = VecBuilder(self.block)
        self.indices: list[Size] = []
        self.index_args: dict[Size, SSAValue] = {}
        self.data_args: dict[SSAValue, SSAValue] = {}
        for dimension in self.layout.dimensions:
            if not isinstance(dimension.size, int):
                self.add_index(dimension.size)
        self.dynamic_sizes = len(self.indices)
        for value in (*(read.value for read in inputs), *(w.target for w in kernel.writes)):
            self.argument(value)

    def add_index(self, size: Size) -> None:
        argument = self.block.insert_arg(IndexType(), len(self.indices))
        self.index_args.setdefault(size, argument)
        self.indices.append(size)

    def index(self, size: Size) -> vec.Index:
        if isinstance(size, int):
            # Only a view that fails its check, or an iota that wraps anyway, is this far out.
            return (size + 2**63) % 2**64 - 2**63 if abs(size) >= 2**63 else size
        if size not in self.index_args:
            self.add_index(size)
        return self.index_args[size]

    def view(self, index: Affine, *, stored: bool = False) -> vec.View:
        strides = self.layout.strides(index, stored=stored)
        return vec.View(self.index(index.offset), tuple(map(self.index, strides)))

    def argument(self, value: SSAValue) -> SSAValue:
        value = self.home(value)
        if value not in self.data_args:
            element = element_of(value.type)
            type: Attribute = vec.TileType.of(element, vec.Shape.SCALAR)
            if is_shaped(value.type):
                type = vec.BufferType(element)
            self.data_args[value] = self.block.insert_arg(type, len(self.block.args))
            hint_name(self.data_args[value], value.name_hint)
        return self.data_args[value]

    def value(self, read: Read) -> SSAValue:
        if read.source is not None:
            return self.values[read.source]
        argument = self.argument(read.value)
        if not is_shaped(read.value.type):
            return argument
        return self.builder.load(argument, self.view(read.index))

    def compute(self, instance: Instance) -> None:
        op, builder = instance.op, self.builder
        builder.location = op.location
        operands = [self.value(read) for read in instance.operands]
        element = element_of(op.results[0].type)
        if isinstance(op, hfusion.StoreOp) and op.combiner is not None:
            self.converted[instance] = op.expand(builder, operands[:1])
            value = builder.apply(op.combiner, operands[1], self.converted[instance])
        elif isinstance(op, ElementwiseOp):
            value = op.expand(builder, operands)
        elif isinstance(op, arith.ConstantOp):
            value = builder.array(op.array)
        elif isinstance(op, tensor.EmptyOp):
            value = builder.constant(0, element)
        elif isinstance(op, hfusion.ArangeOp):
            value = builder.cast(
                builder.iota(I64, self.view(self.counts[instance])), element, CastRule()
            )
        elif isinstance(op, linalg.ReduceOp):
            value = self.reduce(op, operands[0], operands[1], element)
        else:
            (value,) = operands
        self.values[instance] = value

    def reduce(
        self, op: linalg.ReduceOp, source: SSAValue, init: SSAValue, element: Element
    ) -> SSAValue:
        builder, function = self.builder, combiner_of(op)
        assert function is not None
        wide = accumulator(function, element)

        def convert(value: SSAValue, to: Element) -> SSAValue:
            return value if builder.element(value) == to else builder.cast(value, to, CastRule())

        start, total, init = identity(function, wide), convert(source, wide), convert(init, wide)
        if any(self.shapes.of(op.ins[0])[dim] != 1 for dim in op.dimensions):
            rows, columns = self.layout.dimensions[-2:]
            total = builder.reduce(
                function, total, vec.Shape.of(not rows.reduced, not columns.reduced)
            )
            known = constant_of(init)
            if known is not None and known.tobytes() == start.tobytes():
                return convert(total, element)
        elif wide.is_float and function == "add":
            total = builder.apply(function, builder.array(start), total)
        return convert(builder.apply(function, init, total), element)

    def stored_values(self, write: Write) -> list[tuple[SSAValue, Operation]]:
        """A plain store, and then each atomic store that was made on top of it."""
        steps: list[tuple[SSAValue, Operation]] = []
        read = write.read
        while read.source is not None and is_atomic(read.source.op):
            steps.append((self.converted[read.source], read.source.op))
            read = read.source.operands[1]
        self.builder.location = write.op.location
        return [(self.value(read), write.op), *reversed(steps)]

    def store(
        self, write: Write, steps: list[tuple[SSAValue, Operation]], boundary: str | None
    ) -> None:
        buffer, view = self.argument(write.target), self.view(flatten(write.access), stored=True)
        for number, (value, op) in enumerate(steps):
            combiner = op.combiner if number and isinstance(op, hfusion.StoreOp) else None
            load = value.owner
            if not combiner and isinstance(load, vec.LoadOp) and load.buffer is buffer:
                continue
            store = vec.StoreOp(value, buffer, view, combiner)
            if boundary and number == len(steps) - 1:
                store.attributes[BOUNDARY] = StringAttr(boundary)
            self.builder.location = op.location
            self.builder.insert(store)

    def finish(self, name: str) -> Lowered:
        if self.block.first_op is None:
            return Lowered([], [], [])
        passed = [*self.indices, *self.data_args]
        arguments = list(zip(self.block.args, passed, strict=True))
        for argument, _ in arguments[self.dynamic_sizes :]:
            if argument.first_use is None:
                self.block.erase_arg(argument)
        kept = set(self.block.args)
        passed = [value for argument, value in arguments if argument in kept]

        dimensions = self.layout.dimensions
        sizes = [d.size if isinstance(d.size, int) else None for d in dimensions]
        reduced = [axis for axis, dimension in enumerate(dimensions) if dimension.reduced]
        whole = vec.KernelOp(name, sizes, reduced, self.block)
        whole.location = self.kernel.writes[-1].op.location
        return Lowered(
            _variants(whole, name),
            [value for value in passed if not isinstance(value, SSAValue)],
            [value for value in passed if isinstance(value, SSAValue)],
        )


def _variants(whole: vec.KernelOp, name: str) -> list[vec.KernelOp]:
    if not whole.reduced:
        return [whole]
    swept = streamed(whole, name)
    sweeps = sum(isinstance(op, vec.SweepOp) for op in swept.body.block.ops)
    if sweeps == 1 or min(whole.reduced) < len(whole.sizes) - 2:
        return [swept]
    swept.sym_name = StringAttr(f"{name}_streamed")
    return [whole, swept]
