"""Makes the data flow of a converted function plain, before its kernels are planned.

Afterwards no op depends on a computed tensor for its shape alone, and each result and each
destination of an `insert_slice` is a buffer of its own.
"""

from collections import defaultdict

from xdsl.dialects.builtin import LocationAttr, TensorType
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from hfusion_py.dialect import bufferization, hfusion, tensor, vec
from hfusion_py.dialect.types import shape_of
from hfusion_py.lowering.kinds import Kind, is_pure, kind_of, shape_only_init, tail_of
from hfusion_py.lowering.shapes import Requirement, Shapes
from hfusion_py.lowering.size_ops import SizeWriter
from hfusion_py.lowering.sizes import Size, atoms_of


def prepare(block: Block, *, add_checks: bool = False) -> Shapes:
    """With `add_checks`, what each op requires of its sizes becomes a `vec.check` before it."""
    erase_unused(block)
    preparer, tail = _Preparer(block), tail_of(block)
    required: dict[Operation, list[Requirement]] = defaultdict(list)
    for requirement in preparer.shapes.requirements if add_checks else ():
        required[requirement.op].append(requirement)
    for op in list(block.ops):
        preparer.before, preparer.location = tail[0] if op in tail else op, op.location
        for requirement in required.get(op, ()):
            preparer.check(requirement)
        preparer.visit(op)
    if not preparer.changed:
        return preparer.shapes
    erase_unused(block)
    return Shapes(block)


def erase_unused(block: Block) -> None:
    for op in reversed(list(block.ops)):
        if all(result.first_use is None for result in op.results) and is_pure(op):
            block.erase_op(op)


class _Preparer:
    def __init__(self, block: Block) -> None:
        self.block, self.shapes = block, Shapes(block)
        self.changed = False
        self.sizes = SizeWriter(self.insert)
        self.owned: set[SSAValue] = set()
        self.before: Operation
        self.location: LocationAttr

    def insert(self, op: Operation) -> None:
        op.location = self.location
        self.block.insert_op_before(op, self.before)
        self.changed = True

    def check(self, requirement: Requirement) -> None:
        op, relation, sizes, what = requirement
        values = {atom.value for size in sizes for atom in atoms_of(size)}
        numbers = sorted(value.index for value in values if isinstance(value, BlockArgument))
        message = f"in '{op.name}', {what}"
        if numbers:
            message += f" (from {' and '.join(f'argument {n}' for n in numbers)})"
        self.insert(vec.CheckOp(relation, [self.sizes.mixed(size) for size in sizes], message))

    def visit(self, op: Operation) -> None:
        if isinstance(op, tensor.DimOp):
            if isinstance(op.source.owner, Operation) and self.shapes.is_traced(op):
                self.replace(op, self.sizes.value(self.shapes.written_index(op.results[0])))
        elif op.next_op is None:
            for number in range(len(op.operands)):
                self.own(op, number)
        elif isinstance(op, bufferization.MaterializeInDestinationOp):
            self.own(op, 0)
        elif kind_of(op) in (Kind.HOST, Kind.SCALAR):
            return
        elif 0 in self.shapes.written(op.results[0]):
            self.replace(op, self.empty_like(op.results[0]))
        elif isinstance(op, tensor.InsertSliceOp):
            self.visit_insert(op)
        elif (init := shape_only_init(op)) is not None and _is_computed(init):
            last = max(n for n, operand in enumerate(op.operands) if operand is init)
            op.operands[last] = self.empty_like(init)

    def replace(self, op: Operation, value: SSAValue) -> None:
        op.results[0].replace_all_uses_with(value)
        self.changed = True

    def empty_like(self, value: SSAValue) -> SSAValue:
        assert isinstance(value.type, TensorType)
        sizes = [
            self.sizes.value(size) if static is None else static
            for size, static in zip(self.shapes.written(value), shape_of(value.type), strict=True)
        ]
        empty = tensor.EmptyOp(sizes, value.type.element_type)
        self.insert(empty)
        self.shapes.copy(value, empty.results[0])
        return empty.results[0]

    def own(self, op: Operation, number: int) -> None:
        """Copies operand `number` unless a kernel writes it for this use alone."""
        value = op.operands[number]
        if not isinstance(value.type, TensorType):
            return
        if isinstance(value.owner, tensor.EmptyOp) and 0 in self.shapes.written(value):
            if value in self.owned:
                op.operands[number] = self.empty_like(value)
        elif value in self.owned or not _is_computed(value):
            self.copy(op, number)
        self.owned.add(value)

    def copy(self, op: Operation, number: int) -> None:
        value = op.operands[number]
        copy = hfusion.LoadOp(value, self.empty_like(value))
        self.insert(copy)
        self.shapes.copy(value, copy.results[0])
        op.operands[number] = copy.results[0]

    def visit_insert(self, op: tensor.InsertSliceOp) -> None:
        dest = op.dest
        if 0 in self.shapes.written(op.source):
            self.replace(op, dest)
            op.operands[1] = self.empty_like(dest)
        elif isinstance(dest.owner, tensor.EmptyOp):
            if not self.is_partition(op):
                self.copy(op, 1)
        elif not (_is_computed(dest) and dest.has_one_use()):
            self.copy(op, 1)

    def is_partition(self, op: tensor.InsertSliceOp) -> bool:
        """Whether the chain of inserts from `op` on writes each element once, as a concat does."""
        whole, index = self.shapes.of(op.dest), self.shapes.index
        chain = [op]
        while (
            isinstance(user := chain[-1].results[0].get_user_of_unique_use(), tensor.InsertSliceOp)
            and user.dest is chain[-1].results[0]
        ):
            chain.append(user)
        uneven = 0
        for dim, extent in enumerate(whole):
            windows = [(index(o.offsets[dim]), index(o.sizes[dim])) for o in chain]
            if any(index(o.strides[dim]) != 1 for o in chain):
                return False
            if any(window != (0, extent) for window in windows):
                uneven += 1
                if not _are_adjacent(windows, extent):
                    return False
        return uneven == 1 or len(chain) == 1


def _are_adjacent(windows: list[tuple[Size, Size]], extent: Size) -> bool:
    end: Size = 0
    for offset, size in windows:
        if offset != end:
            return False
        end = end + size
    return end == extent


def _is_computed(value: SSAValue) -> bool:
    """Whether a kernel makes it."""
    op = value.owner
    return isinstance(op, Operation) and kind_of(op) not in (Kind.HOST, Kind.SCALAR)
