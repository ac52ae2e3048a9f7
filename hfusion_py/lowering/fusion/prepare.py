"""Normalises a block for the planner, which may then assume three things.

- No op uses a computed tensor only for its shape. Such uses become sizes or a `tensor.empty`.
- Each result has a buffer of its own, and so has each tensor that is updated in place by an
  `insert_slice` or a scatter. Where that is not so already, a copy (`hfusion.load`) is inserted.
- No kernel computes a tensor with a static size of 0.
"""

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.blas import is_blas_call
from hfusion_py.analysis.concats import chain_from, is_partition
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.builder import Op
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.interfaces import Pattern, data_operands, destinations, pattern_of
from hfusion_py.dialect.types import scalar_type
from hfusion_py.dialect.upstream import bufferization, linalg, tensor
from hfusion_py.dialect.walk import ops_of
from hfusion_py.passes.blocks import tail_of


def prepare(block: Block) -> Shapes:
    """Rewrites `block`, and gives the shapes of what it then holds."""
    erase_dead(block)
    preparer, tail = _Preparer(block), tail_of(block)
    for op in ops_of(block):
        preparer.before, preparer.location = tail[0] if op in tail else op, op.location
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
            operands, (first, *others) = [*op.operands], op.results
            start = max(len(operands) - len(destinations(op)), len(data_operands(op)))
            for number, value in enumerate(operands[start:], start):
                if _is_computed(value):  # The op takes only its shape.
                    op.operands[number] = self.empty_like(value)
            for result in others if first.first_use else ():
                if result.first_use:
                    self.replace(op, self.insert(op.clone()).results[result.index], result.index)

    def has_indices(self, op: Operation) -> bool:
        """Whether `op` is a scatter with indices. Into an empty tensor, it must stay and fail."""
        return isinstance(op, hfusion.ScatterOp) and 0 not in self.shapes.shape(op.indices)

    def replace(self, op: Operation, value: SSAValue, result: int = 0) -> None:
        op.results[result].replace_all_uses_with(value)
        self.changed = True

    def empty_like(self, value: SSAValue) -> SSAValue:
        sizes = self.sizes_for(value.type, self.shapes.shape(value))
        return self.insert(tensor.EmptyOp(sizes, scalar_type(value.type))).result

    def own(self, op: Operation, number: int) -> None:
        """Gives operand `number` a buffer of its own, by a copy unless a kernel just made it."""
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
            if not self.overwrites_all(op):
                self.copy(op, number)
        elif isinstance(dest.owner, linalg.FillOp) and self.overwrites_all(op):
            op.operands[number] = self.empty_like(dest)  # It is a concat, written as updates.
        elif not (_is_computed(dest) and dest.has_one_use()):
            self.copy(op, number)

    def overwrites_all(self, op: Operation) -> bool:
        return isinstance(op, tensor.InsertSliceOp) and is_partition(chain_from(op), self.shapes)


def _is_computed(value: SSAValue) -> bool:
    """Whether a kernel produces the value, and not the host or the caller."""
    op = value.owner
    return isinstance(op, Operation) and pattern_of(op) not in (Pattern.HOST, Pattern.SCALAR)


def is_atomic(op: Operation) -> bool:
    return isinstance(op, hfusion.StoreOp) and op.combiner is not None
