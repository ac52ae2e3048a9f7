"""Which functions have control flow or views of memory, and what a Triton kernel looks like."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.producers import aliased_memref
from hfusion_py.dialect import tile, vec
from hfusion_py.dialect.hfusion.debugging import DebuggingOp
from hfusion_py.dialect.interfaces import TensorOp
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream import memref
from hfusion_py.dialect.upstream.annotation import MarkOp
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.dialect.walk import ops_of

GRID_ARGUMENTS = 6
"""A kernel's last arguments: the size of the grid along x, y and z, and then the program's id."""

PROGRAM = "ascend.program"
"""The attribute of a function that an Ascend core runs whole, with its tensors in UB."""

MEMORY_VIEWS = (
    *(memref.CastOp, memref.MemorySpaceCastOp, memref.CollapseShapeOp, memref.ExpandShapeOp),
    *(memref.ReinterpretCastOp, memref.SubviewOp),
)
_IMPERATIVE_OPS = frozenset((*MEMORY_VIEWS, memref.AddressOp))
_IMPERATIVE_DIALECTS = ("scf", "tile", "gpu", "llvm")


def is_imperative_op(op_class: type[Operation]) -> bool:
    """Whether the op is control flow, a view or an access."""
    is_access = not _IMPERATIVE_OPS.isdisjoint(op_class.__mro__)
    return is_access or op_class.dialect_name() in _IMPERATIVE_DIALECTS


def is_kernel(op: Operation) -> bool:
    """Whether the op is a Triton kernel, or stands in one."""
    while not isinstance(op, FuncOp) and (parent := op.parent_op()):
        op = parent
    return "global_kernel" in op.attributes


def is_imperative(function: FuncOp) -> bool:
    classes = {type(op) for op in ops_of(function.body.block)}
    return is_kernel(function) or any(map(is_imperative_op, classes))


def inner_blocks(op: Operation) -> list[Block]:
    """The blocks of an `scf` op. The scalar bodies of other ops do not count."""
    if not op.regions or op.dialect_name() != "scf":
        return []
    return [block for region in op.regions for block in region.blocks]


def blocks_under(block: Block) -> list[Block]:
    """`block` and those of the control flow in it, each before those inside it."""
    blocks = [block]
    for found in blocks:
        blocks += [inner for op in ops_of(found) for inner in inner_blocks(op)]
    return blocks


def ops_under(block: Block) -> Iterator[Operation]:
    return (op for inner in blocks_under(block) for op in ops_of(inner))


def root_of(memory: SSAValue) -> SSAValue:
    """What a memref is a view of, as far as view ops tell."""
    while isinstance(op := memory.owner, Operation):
        if (
            source := op.operands[0] if isinstance(op, MEMORY_VIEWS) else aliased_memref(op)
        ) is None:
            break
        memory = source
    return memory


def roots_of(memory: SSAValue) -> set[SSAValue]:
    """Every argument and allocation that a memref may be a view of."""
    roots, seen = set[SSAValue](), set[SSAValue]()
    pending = [memory]
    while pending:
        if (value := root_of(pending.pop())) in seen:
            continue
        seen.add(value)
        owner = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
        if owner is None or isinstance(owner, FuncOp):
            roots.add(value)
        elif sources := [v for op in owner.walk() for v in op.operands if is_memref(v.type)]:
            pending += sources
        else:
            roots.add(value)
    return roots


def written_operands(op: Operation) -> list[SSAValue]:
    """The memrefs that the op itself may write."""
    if isinstance(op, _READING) or op.dialect_name() == "scf":
        return []
    values = op.destinations if isinstance(op, TensorOp) else op.operands
    return [value for value in values if is_memref(value.type)]


def written_roots(
    ops: Iterable[Operation],
    written_by: Callable[[Operation], Sequence[SSAValue]] = written_operands,
) -> set[SSAValue]:
    """The arguments and allocations that the ops may write."""
    written = (value for op in ops for value in written_by(op))
    return set().union(*map(roots_of, written))


_READING = (tile.LoadOp, vec.LayoutOp, ReturnOp, DebuggingOp, MarkOp)
