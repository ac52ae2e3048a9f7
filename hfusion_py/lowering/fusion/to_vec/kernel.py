"""Builds one planned kernel as `vec`: its loads, the ops fused into it, and its stores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from xdsl.dialects.builtin import IndexType, IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from hfusion_py.analysis import views
from hfusion_py.analysis.access import Affine, IndirectAxis, current_axes, flatten, over
from hfusion_py.analysis.sizes import Polynomial, Size, atoms_of, product, value_at
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.base.syntax import int_array, known
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.hfusion.indexing import GatherOp
from hfusion_py.dialect.hfusion.ordering import READ_COLUMNS
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.dialect.upstream import arith, linalg, tensor
from hfusion_py.dialect.vec.boxes import MOST_COUNTED
from hfusion_py.lowering.builder import VecBuilder, constant_of, value_where_off
from hfusion_py.lowering.fusion.graph import Instance, Kernel, Read, Write, result_of
from hfusion_py.lowering.fusion.plan import Plan
from hfusion_py.lowering.fusion.prepare import is_atomic
from hfusion_py.lowering.fusion.to_vec.layout import Dimension, Layout, spread_windows
from hfusion_py.lowering.fusion.to_vec.sweeps import online, rounds_of, streamed
from hfusion_py.numerics.elements import F32, I32, I64, Element
from hfusion_py.numerics.reductions import accumulator, identity, is_ordered, neutral

BOUNDARY = "hfusion.boundary"
"""The attribute, on a tensor op and then on its `vec.store`, that says why a kernel ends there."""


@dataclass
class Lowered:
    variants: list[vec.KernelOp]
    """The kernel, then its streamed form if it needs both. Empty if it would change nothing."""
    indices: list[Size]
    data: list[SSAValue]
    bounded: Sequence[Size] = ()
    """The sizes that must be from 0 to `MOST_COUNTED`."""


def _limits(index: Affine) -> list[Size]:
    """Sizes that, if each is from 0 to `MOST_COUNTED`, keep the index within an i32."""

    def magnitude(size: Size) -> Size:
        if isinstance(size, int):
            return abs(size)
        return Polynomial(tuple((atoms, abs(factor)) for atoms, factor in size.terms))

    offset, terms = spread_windows(index.current())
    steps = [(axis.size, by) for axis, by in terms if not isinstance(axis, IndirectAxis)]
    reach = sum((magnitude(size) * magnitude(by) for size, by in steps), magnitude(offset))
    products = [] if isinstance(reach, int) else [Polynomial((term,)) for term in reach.terms]
    signed = [one for one in products if not all(atom.nonnegative for atom in atoms_of(one))]
    return [reach - sum(signed), *(one * len(signed) + MOST_COUNTED // 2 for one in signed)]


def reach_of(index: Affine) -> Size:
    """A bound on the index and its negative. It is too large to count if a sign is unknown."""
    reach, *signed = _limits(index)
    return MOST_COUNTED + 1 if signed else reach


class KernelLowering:
    """Builds a kernel's `vec` form. `home` maps a tensor to the host value that owns its buffer."""

    def __init__(self, kernel: Kernel, plan: Plan, home: Callable[[SSAValue], SSAValue]):
        self.kernel, self.plan, self.shapes, self.home = kernel, plan, plan.shapes, home
        self.instances = kernel.instances()
        self.values: dict[Instance, SSAValue] = {}
        self.converted: dict[Instance, SSAValue] = {}
        """For an atomic store, its input in the type of its output."""
        self.counts = {
            instance: views.counted(instance.op, instance.access, self.shapes).current()
            for instance in self.instances
            if isinstance(instance.op, hfusion.ArangeOp)
        }
        self.given: dict[IndirectAxis, tuple[Read, Operation]] = {
            **{
                i.lookups[0]: (i.operands[0], i.op)
                for i in self.instances
                if isinstance(i.op, GatherOp)
            },
            **{w.indices[0]: (w.indices[1], w.op) for w in kernel.writes if w.indices},
        }
        """For each axis that a tensor indexes, the read of that tensor and its user."""
        self.numbers: dict[IndirectAxis, SSAValue] = {}
        self.bounded: dict[Size, None] = {}
        self.checks: dict[tuple[SSAValue, SSAValue, str], vec.IndexOp] = {}
        inputs = kernel.inputs(self.instances)
        self.loads = [*{(home(r.value), r.index): 0 for r in inputs if is_shaped(r.value.type)}]
        windows = [lookup.window for i in self.instances for lookup in i.lookups if lookup.window]
        reduced = current_axes(axis for instance in self.instances for axis in instance.reduced)
        windows += [
            axis.window for axis in reduced if isinstance(axis, IndirectAxis) and axis.window
        ]
        weighted = [
            *((index, float(element_of(value.type).bytes)) for value, index in self.loads),
            # A scattered store costs more than a scattered load.
            *((flatten(w.access), 1.5 * element_of(w.target.type).bytes) for w in kernel.writes),
            *((index.current(), 0.0) for index in (*self.counts.values(), *windows)),
            # Axes that are reduced separately must not collapse into one.
            *((flatten(over(i.reduced)), 0.0) for i in self.instances if kernel.is_block),
        ]
        sorts = any(isinstance(instance.op, hfusion.SortOp) for instance in self.instances)
        self.layout = Layout(
            kernel.axes, weighted, sorts, plan.target.halos, rereads=plan.target.registers
        )
        self.dimensions = self.arrange()
        self.block = Block()
        self.builder = VecBuilder(self.block)
        self.indices: list[Size] = []
        self.index_args: dict[Size, SSAValue] = {}
        self.data_args: dict[SSAValue, SSAValue] = {}
        for dimension in self.dimensions:
            if not isinstance(dimension.size, int):
                self.add_index(dimension.size)
        self.dynamic_sizes = len(self.indices)
        for value in (*(read.value for read in inputs), *(w.target for w in kernel.writes)):
            self.argument(value)

    def arrange(self) -> list[Dimension]:
        """The axes of the `vec` kernel."""
        return self.layout.dimensions

    def must_hold_rows(self) -> bool:
        """Whether the kernel is to have no streamed form."""
        return False

    def run(self, name: str) -> Lowered:
        for instance in self.instances:
            self.compute(instance)
        stored = [self.stored_values(write) for write in self.kernel.writes]
        for write, steps in zip(self.kernel.writes, stored, strict=True):
            self.store(write, steps, self.plan.boundaries.get(write.op))
        erase_dead(self.block)
        return self.finish(name)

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
        offset, strides = self.layout.view(index, stored=stored)
        return vec.View(self.index(offset), tuple(map(self.index, strides)))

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

    # Indices

    def size(self, size: Size) -> SSAValue:
        if isinstance(size, int):
            return self.builder.constant(size, I64)
        return self.builder.iota(I64, self.view(Affine(size)))

    def counted(self, index: Affine) -> SSAValue:
        """The value of the index at each point, as a tile."""
        builder, index = self.builder, index.current()
        total = builder.iota(I64, self.view(index))
        for axis, stride in index.terms:
            if isinstance(axis, IndirectAxis):
                number = builder.convert(self.number(axis), I64)
                total = builder.apply("add", total, builder.apply("mul", number, self.size(stride)))
        return total

    def number(self, lookup: IndirectAxis) -> SSAValue:
        if lookup not in self.numbers:
            self.numbers[lookup] = (
                self.counted(lookup.window) if lookup.window else self.given_number(lookup)
            )
        return self.numbers[lookup]

    def given_number(self, lookup: IndirectAxis) -> SSAValue:
        builder, (read, op) = self.builder, self.given[lookup]
        index = self.value(read)
        may_overflow = lookup.mode == "wrap" and not _fits_i32(lookup.size)
        is_wide = builder.element(index) == I64 or may_overflow
        index = builder.convert(index, I64 if is_wide else I32)
        if lookup.mode not in ("error", "wrap"):
            return index
        key = index, self.size(lookup.size), lookup.mode
        if key not in self.checks:
            self.checks[key] = builder.insert(vec.IndexOp(*key))
            self.checks[key].location = op.location
        return self.checks[key].result

    def lookups(self, index: Affine) -> list[vec.Lookup]:
        return [
            vec.Lookup(self.number(axis), self.index(stride), self.index(axis.size))
            for axis, stride in index.terms
            if isinstance(axis, IndirectAxis)
        ]

    def fits_i32(self, lookup: IndirectAxis, number: SSAValue) -> bool:
        """Whether a mask can be computed in i32. On Ascend the host checks that for a window."""
        if lookup.window and self.plan.target.scalar_addresses and not lookup.window.lookups:
            bounds = [*_limits(lookup.window), *_limits(Affine(lookup.size))]
            if all(value_at(bound, 1) <= MOST_COUNTED for bound in bounds):
                self.bounded.update({bound: None for bound in bounds if not isinstance(bound, int)})
                return True
        return self.builder.element(number) == I32 and _fits_i32(lookup.size)

    def where_on(
        self, lookups: Sequence[IndirectAxis], value: SSAValue, otherwise: SSAValue
    ) -> SSAValue:
        """`value` in the lanes where every one of these axes is in range; else `otherwise`."""
        builder, numbers = self.builder, [self.number(lookup) for lookup in lookups]
        wanted, given = constant_of(otherwise), value_where_off(value, numbers)
        if wanted is not None and given is not None and wanted.tobytes() == given.tobytes():
            return value
        masks = []
        for lookup, number in zip(lookups, numbers, strict=True):
            narrow = self.fits_i32(lookup, number)
            sides = (
                builder.convert(v, I32 if narrow else I64) for v in (number, self.size(lookup.size))
            )
            masks.append(builder.apply("vult", *sides))
        if not masks:
            return value
        return builder.apply(
            "select", reduce(partial(builder.apply, "vand"), masks), value, otherwise
        )

    # Values

    def value(self, read: Read) -> SSAValue:
        if read.source is not None:
            return self.values[read.source]
        argument, index = self.argument(read.value), read.index
        if not is_shaped(read.value.type):
            return argument
        if index.lookups:
            return self.builder.add(vec.GatherOp(argument, self.view(index), self.lookups(index)))
        return self.builder.load(argument, self.view(index))

    def compute(self, instance: Instance) -> None:
        self.builder.location = instance.op.location
        operands = [self.value(read) for read in instance.operands]
        rule = look_up(_RULES, instance.op)
        value = rule(self, instance.op, instance, *operands) if rule else operands[0]
        if (
            isinstance(value.owner, vec.MapOp | vec.CastOp | vec.ReductionOp)
            and not value.name_hint
        ):
            hint_name(value, instance.op.results[0].name_hint)
        self.values[instance] = value

    def elementwise(self, op: ElementwiseOp, instance: Instance, *operands: SSAValue) -> SSAValue:
        if isinstance(op, hfusion.StoreOp) and op.combiner is not None:
            self.converted[instance] = op.expand(self.builder, operands[:1])
            return self.builder.apply(op.combiner, operands[1], self.converted[instance])
        return op.expand(self.builder, operands)

    def arange(self, op: hfusion.ArangeOp, instance: Instance) -> SSAValue:
        return self.builder.convert(self.counted(self.counts[instance]), element_of(op.init.type))

    def gather(
        self, op: GatherOp, instance: Instance, _: SSAValue, value: SSAValue, *init: SSAValue
    ) -> SSAValue:
        (lookup,) = instance.lookups
        self.number(lookup)  # It is checked even if no element depends on it.
        return self.where_on([lookup], value, *init) if lookup.mode == "keep" else value

    def insert(
        self, op: tensor.InsertSliceOp, instance: Instance, part: SSAValue, rest: SSAValue
    ) -> SSAValue:
        is_first = isinstance(op.dest.owner, tensor.EmptyOp)
        return part if is_first else self.where_on(instance.lookups, part, rest)

    @property
    def reduced_shape(self) -> vec.Shape:
        rows, columns = self.dimensions[-2:]
        return vec.Shape.of(not rows.reduced, not columns.reduced)

    def is_trivial(self, op: Operation) -> bool:
        """Whether each row of the op is one element."""
        return all(self.shapes.of(op.operands[0])[dim] == 1 for dim in views.reduced_dims(op))

    def reduce(self, op: linalg.ReduceOp, instance: Instance, *operands: SSAValue) -> SSAValue:
        builder, function, element = self.builder, op.combiner, element_of(op.ins[0].type)
        assert function is not None
        wide = accumulator(function, element)
        *shares, init = (builder.convert(value, wide) for value in operands)
        windows = [
            axis for axis in current_axes(instance.reduced) if isinstance(axis, IndirectAxis)
        ]
        if is_ordered(function, wide) and not self.is_trivial(op):
            for share in shares:
                init = self.product(init, self.where_on(windows, share, builder.constant(1, wide)))
            return builder.convert(init, element)
        start, total = identity(function, wide), reduce(partial(builder.apply, function), shares)
        if not self.is_trivial(op):
            total = self.where_on(windows, total, builder.array(neutral(function, wide)))
            total = self.reduced(function, total, instance)
            known = constant_of(init)
            if known is not None and known.tobytes() == start.tobytes():
                return builder.convert(total, element)
        elif wide.is_float and function == "add":
            total = builder.apply(function, builder.array(start), total)
        return builder.convert(builder.apply(function, init, total), element)

    def reduced(self, function: str, terms: SSAValue, instance: Instance) -> SSAValue:
        return self.builder.reduce(function, terms, self.reduced_shape)

    def product(self, start: SSAValue, terms: SSAValue) -> SSAValue:
        """Multiplies `start` by the terms in order, by folding `start` into the first term."""
        builder, dimensions = self.builder, self.dimensions
        if constant_of(start) == 1:
            return builder.reduce("mul", terms, self.reduced_shape)

        def is_zero(offset: Size, strides: Sequence[int], element: Element) -> SSAValue:
            count = builder.iota(element, vec.View(self.index(offset), tuple(strides)))
            return builder.apply("veq", builder.convert(count, F32), builder.constant(0, F32))

        count = product(d.size for d in dimensions if d.reduced)
        element = I64 if self.plan.target.long_rows and not _fits_i32(count) else I32
        is_first = is_zero(0, [int(d.reduced) for d in dimensions], element)
        terms = builder.apply("select", is_first, builder.apply("mul", start, terms), terms)
        total = builder.reduce("mul", terms, self.reduced_shape)
        if isinstance(count, int):
            return total if count else builder.apply("mul", start, total)
        return builder.apply("select", is_zero(count, [0] * len(dimensions), element), start, total)

    def scan(self, op: hfusion.ScanOp, _: Instance, source: SSAValue) -> SSAValue:
        builder, element = self.builder, self.builder.element(source)
        if self.is_trivial(op):
            return source
        wide = builder.convert(source, accumulator(op.function, element))
        scanned = builder.add(vec.ScanOp(op.function, builder.broadcast(wide, vec.Shape.FULL)))
        return builder.convert(scanned, element)

    def choose(
        self, op: hfusion.SortOp | hfusion.ArgReduceOp, _: Instance, source: SSAValue
    ) -> SSAValue:
        builder, result = self.builder, result_of(op)
        position = element_of(result.type) if result.index else None
        if self.is_trivial(op):
            return builder.constant(0, position) if position else source
        source = builder.broadcast(source, vec.Shape.FULL)
        if isinstance(op, hfusion.SortOp):
            sort = vec.SortOp(source, op.descending, position, self.plan.sorted_counts.get(op))
            if READ_COLUMNS in op.attributes:
                sort.attributes[READ_COLUMNS] = op.attributes[READ_COLUMNS]
            return builder.add(sort)
        shape = self.reduced_shape
        return builder.add(vec.ArgReduceOp(op.function, op.keeps_first, source, shape, position))

    # Stores

    def stored_values(self, write: Write) -> list[tuple[SSAValue, Operation]]:
        """The values that `write` stores: a plain store's, then those of atomic stores on top."""
        steps: list[tuple[SSAValue, Operation]] = []
        read, is_plain = (
            write.read,
            not (
                write.combiner or write.collides or write.indices or flatten(write.access).lookups
            ),
        )
        while is_plain and read.source is not None and is_atomic(read.source.op):
            steps.append((self.converted[read.source], read.source.op))
            read = read.source.operands[1]
        self.builder.location = write.op.location
        if write.indices:
            self.number(write.indices[0])
        return [(self.value(read), write.op), *reversed(steps)]

    def store(
        self, write: Write, steps: list[tuple[SSAValue, Operation]], boundary: str | None
    ) -> None:
        for number, (value, op) in enumerate(steps):
            combiner = op.combiner if number and isinstance(op, hfusion.StoreOp) else None
            if (stored := self.store_op(write, value, combiner)) is None:
                continue
            self.builder.location = op.location
            self.builder.insert(stored)
            if write.partition is not None:
                stored.attributes[stored.PARTITION] = IntegerAttr(write.partition, i64)
            if boundary and number == len(steps) - 1:
                stored.attributes[BOUNDARY] = StringAttr(boundary)

    def store_op(self, write: Write, value: SSAValue, combiner: str | None) -> vec.WriteOp | None:
        """None if it would put each element back where it came from."""
        index, buffer = flatten(write.access), self.argument(write.target)
        view, lookups = self.view(index, stored=True), self.lookups(index)
        if lookups or write.combiner or write.collides:
            return vec.ScatterOp(value, buffer, view, lookups, write.combiner)
        is_same = not combiner and _is_load_of(value, buffer, self.view(index))
        return None if is_same else vec.StoreOp(value, buffer, view, combiner)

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

        dimensions = self.dimensions
        sizes = [d.size if isinstance(d.size, int) else None for d in dimensions]
        reduced = [axis for axis, dimension in enumerate(dimensions) if dimension.reduced]
        whole = vec.KernelOp(name, sizes, reduced, self.block)
        whole.location = self.kernel.writes[-1].op.location
        is_local = self.plan.target.is_local
        holds = self.must_hold_rows() or (is_local and min(reduced, default=0) >= len(sizes) - 2)
        variants = [whole] if holds else forms_of(whole, name, self.plan.target.held_row)
        for variant in variants * is_local:
            variant.attributes[vec.LOCAL] = UnitAttr()
        if dimensions is self.layout.dimensions and (slides := self.layout.slides):
            variants[0].attributes[vec.SLIDES] = int_array(slides)
        return Lowered(
            variants,
            [value for value in passed if not isinstance(value, SSAValue)],
            [value for value in passed if isinstance(value, SSAValue)],
            list(self.bounded),
        )


def _is_load_of(value: SSAValue, buffer: SSAValue, view: vec.View) -> bool:
    load = value.owner
    return isinstance(load, vec.LoadOp) and load.buffer is buffer and load.view == view


def _fits_i32(size: Size) -> bool:
    return isinstance(size, int) and size < 1 << 31


_RULES: dict[type[Operation], Callable[..., SSAValue]] = {
    ElementwiseOp: KernelLowering.elementwise,
    GatherOp: KernelLowering.gather,
    arith.ConstantOp: lambda lowering, op, _: lowering.builder.array(op.array),
    hfusion.ArangeOp: KernelLowering.arange,
    linalg.ReduceOp: KernelLowering.reduce,
    hfusion.ArgReduceOp: KernelLowering.choose,
    hfusion.ScanOp: KernelLowering.scan,
    hfusion.SortOp: KernelLowering.choose,
    tensor.EmptyOp: lambda lowering, op, _: lowering.builder.constant(
        0, element_of(op.result.type)
    ),
    tensor.InsertSliceOp: KernelLowering.insert,
}
"""Any other op is a view, whose value is its operand's."""


def forms_of(whole: vec.KernelOp, name: str, held_row: int = 0) -> list[vec.KernelOp]:
    """The resident kernel, its streamed form, or both if only the sizes can say which is better."""
    if not whole.reduced or any(isinstance(op, vec.SortOp) for op in whole.body_ops()):
        return [whole]
    rounds, sizes = rounds_of(source := online(whole)), whole.sizes
    if len(rounds.sweeps) == 1 or min(whole.reduced) < len(sizes) - 2:
        return [streamed(source, name, rounds)]
    if whole.reduced == (len(sizes) - 1,) and 0 < (known(sizes)[-1] or 0) <= held_row:
        return [whole]
    return [whole, streamed(source, f"{name}_streamed", rounds)]
