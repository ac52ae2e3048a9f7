"""Makes the data flow of a converted function plain, before its kernels are planned.

Afterwards no op depends on a computed tensor for its shape alone, and each result and each
destination of an `insert_slice` is a buffer of its own.
"""

from collections import defaultdict

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from hfusion_py.analysis.blas import is_blas_call
from hfusion_py.analysis.concats import chain_from, is_partition
from hfusion_py.analysis.shapes import Requirement, Shapes
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.analysis.sizes import atoms_of
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.builder import Op
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.interfaces import Pattern, data_operands, destinations, pattern_of
from hfusion_py.dialect.types import scalar_type
from hfusion_py.dialect.upstream import bufferization, tensor


def prepare(block: Block, *, add_checks: bool = False) -> Shapes:
    """With `add_checks`, what each op requires of its sizes becomes a `vec.check` before it."""
    erase_dead(block)
    preparer, tail = _Preparer(block), tail_of(block)
    required: dict[Operation, list[Requirement]] = defaultdict(list)
    for requirement in preparer.shapes.requirements if add_checks else ():
        if not isinstance(requirement.op, vec.CheckOp):
            required[requirement.op].append(requirement)
    for op in list(block.ops):
        preparer.before, preparer.location = tail[0] if op in tail else op, op.location
        for requirement in required.get(op, ()):
            preparer.check(requirement)
        preparer.visit(op)
    if not preparer.changed:
        return preparer.shapes
    erase_dead(block)
    return Shapes(block)


class _Preparer(SizeBuilder):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.shapes = Shapes(block)
        self.changed = False
        self.owned: set[SSAValue] = set()

    def insert(self, op: Op) -> Op:
        self.changed = True
        return super().insert(op)

    def check(self, requirement: Requirement) -> None:
        op, relation, sizes, what = requirement
        values = {atom.value for size in sizes for atom in atoms_of(size)}
        numbers = sorted(value.index for value in values if isinstance(value, BlockArgument))
        message = f"in '{op.name}', {what}"
        if numbers:
            message += f" (from {' and '.join(f'argument {n}' for n in numbers)})"
        self.insert(vec.CheckOp(relation, [self.mixed(size) for size in sizes], message))

    def visit(self, op: Operation) -> None:
        if isinstance(op, tensor.DimOp):
            if isinstance(op.source.owner, Operation) and self.shapes.is_traced(op):
                self.replace(op, self.index(self.shapes.index(op.results[0])))
        elif op.next_op is None:
            for number in range(len(op.operands)):
                self.own(op, number)
        elif isinstance(op, bufferization.MaterializeInDestinationOp):
            self.own(op, 0)
        elif pattern_of(op) in (Pattern.HOST, Pattern.SCALAR):
            return
        elif 0 in self.shapes.shape(op.results[0]) and not self.has_indices(op):
            for result in op.results:
                self.replace(op, self.empty_like(result), result.index)
        elif isinstance(op, tensor.InsertSliceOp | hfusion.ScatterOp):
            self.visit_insert(op)
        else:
            inits = destinations(op)
            read = len(data_operands(op))
            for number in range(max(len(op.operands) - len(inits), read), len(op.operands)):
                if _is_computed(op.operands[number]):  # The op takes only its shape.
                    op.operands[number] = self.empty_like(op.operands[number])
            for result in op.results[1:] if op.results[0].first_use else ():
                if result.first_use:
                    self.replace(op, self.insert(op.clone()).results[result.index], result.index)

    def has_indices(self, op: Operation) -> bool:
        """Every index into an empty axis is out of bounds, which may refuse the call."""
        return isinstance(op, hfusion.ScatterOp) and 0 not in self.shapes.shape(op.indices)

    def replace(self, op: Operation, value: SSAValue, result: int = 0) -> None:
        op.results[result].replace_all_uses_with(value)
        self.changed = True

    def empty_like(self, value: SSAValue) -> SSAValue:
        sizes = self.sizes_for(value.type, self.shapes.shape(value))
        return self.insert(tensor.EmptyOp(sizes, scalar_type(value.type))).result

    def own(self, op: Operation, number: int) -> None:
        """Copies operand `number` unless a kernel writes it for this use alone."""
        value = op.operands[number]
        if not isinstance(value.type, TensorType):
            return
        if isinstance(value.owner, tensor.EmptyOp) and 0 in self.shapes.shape(value):
            if value in self.owned:
                op.operands[number] = self.empty_like(value)
        elif value in self.owned or not (_is_computed(value) or is_blas_call(value.owner)):
            self.copy(op, number)
        self.owned.add(value)

    def copy(self, op: Operation, number: int) -> None:
        value = op.operands[number]
        op.operands[number] = self.insert(hfusion.LoadOp(value, self.empty_like(value))).results[0]

    def visit_insert(self, op: tensor.InsertSliceOp | hfusion.ScatterOp) -> None:
        number = 1 if isinstance(op, tensor.InsertSliceOp) else 2
        dest = op.operands[number]
        if 0 in self.shapes.shape(op.source):
            self.replace(op, dest)
            op.operands[number] = self.empty_like(dest)
        elif isinstance(dest.owner, tensor.EmptyOp) and isinstance(op, tensor.InsertSliceOp):
            if not is_partition(chain_from(op), self.shapes):
                self.copy(op, number)
        elif not (_is_computed(dest) and dest.has_one_use()):
            self.copy(op, number)


def _is_computed(value: SSAValue) -> bool:
    """Whether a kernel makes it."""
    op = value.owner
    return isinstance(op, Operation) and pattern_of(op) not in (Pattern.HOST, Pattern.SCALAR)


def is_atomic(op: Operation) -> bool:
    return isinstance(op, hfusion.StoreOp) and op.combiner is not None


def tail_of(block: Block) -> list[Operation]:
    """The final writes of memrefs, and the return."""
    assert block.last_op is not None
    tail = [block.last_op]
    while isinstance(op := tail[-1].prev_op, bufferization.MaterializeInDestinationOp):
        tail.append(op)
    return tail[::-1]
