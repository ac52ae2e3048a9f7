"""The part that each op of converted tensor IR can play in a kernel."""

from enum import Enum, auto
from typing import Any

from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect import arith, bufferization, hfusion, linalg, tensor
from hfusion_py.dialect.elementwise import ElementwiseOp
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.types import is_shaped
from hfusion_py.lowering.shapes import reshape_sizes
from hfusion_py.reference import combiner_of


class Kind(Enum):
    HOST = auto()
    """No kernel holds it."""
    SCALAR = auto()
    """One value. Each kernel computes it for itself, and so does the host if it needs it."""
    VIEW = auto()
    """Moves no data. Each kernel that reads it changes its own access instead."""
    MAP = auto()
    REDUCE = auto()
    INSERT = auto()
    """Writes a window of its destination's buffer."""


RESHAPES = (tensor.CastOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ReshapeOp)

_KINDS: dict[type[Operation], Kind] = {
    hfusion.ArangeOp: Kind.VIEW,
    linalg.BroadcastOp: Kind.VIEW,
    linalg.FillOp: Kind.VIEW,
    linalg.ReduceOp: Kind.REDUCE,
    linalg.TransposeOp: Kind.VIEW,
    tensor.EmptyOp: Kind.SCALAR,
    tensor.ExtractOp: Kind.SCALAR,
    tensor.ExtractSliceOp: Kind.VIEW,
    tensor.InsertSliceOp: Kind.INSERT,
    **dict.fromkeys(RESHAPES, Kind.VIEW),
}


def kind_of(op: Operation) -> Kind:
    if len(op.results) != 1:
        return Kind.HOST
    result = op.results[0].type
    if isinstance(op, arith.ConstantOp):
        return Kind.HOST if op.array.ndim else Kind.SCALAR
    if isinstance(result, IndexType):
        return Kind.HOST
    if isinstance(op, linalg.ReduceOp) and combiner_of(op) is None:
        return Kind.HOST
    if isinstance(op, tensor.ReshapeOp) and reshape_sizes(op) is None:
        return Kind.HOST
    if isinstance(op, bufferization.ToTensorOp) and strided_layout(op.source.type):
        return Kind.VIEW
    if (kind := _KINDS.get(type(op))) is not None:
        return kind
    if isinstance(op, ElementwiseOp):
        return Kind.MAP if isinstance(result, TensorType) else Kind.SCALAR
    return Kind.HOST


def is_atomic(op: Operation) -> bool:
    return isinstance(op, hfusion.StoreOp) and op.combiner is not None


def data_operands(op: Operation) -> list[SSAValue]:
    """The operands whose elements the op reads; the others give only sizes and positions."""
    typed: Any = op
    if isinstance(op, ElementwiseOp):
        return [*op.ins, typed.init] if is_atomic(op) else list(op.ins)
    if isinstance(op, linalg.ReduceOp):
        return [op.ins[0], op.inits[0]]
    if isinstance(op, arith.ConstantOp | tensor.EmptyOp | hfusion.ArangeOp):
        return []
    return [typed.source]


def shape_only_init(op: Operation) -> SSAValue | None:
    """The `outs` operand, if the op takes nothing from it but its shape."""
    if isinstance(op, ElementwiseOp | linalg.BroadcastOp | linalg.TransposeOp | hfusion.ArangeOp):
        return None if is_atomic(op) or not op.results else op.init
    return None


def captured(op: Operation) -> list[SSAValue]:
    """The operands, and the values of the op's own block that its regions use."""
    if not op.regions:
        return list(op.operands)
    inner = list(op.walk())
    blocks = (block for other in inner for region in other.regions for block in region.blocks)
    defined = {*(v for other in inner for v in other.results), *(v for b in blocks for v in b.args)}
    return [value for other in inner for value in other.operands if value not in defined]


def is_pure(op: Operation) -> bool:
    """Whether the op may be dropped when unused, and moved as far as its operands allow."""
    if not op.results:
        return False
    if isinstance(op, ElementwiseOp):
        return True
    gives_memref = is_shaped(op.results[0].type) and not isinstance(op.results[0].type, TensorType)
    return not gives_memref and (
        op.name.partition(".")[0] in ("arith", "tensor", "linalg", "hfusion", "affine")
        or op.name == "memref.dim"
    )


def tail_of(block: Block) -> list[Operation]:
    """The final writes of memrefs, and the return."""
    assert block.last_op is not None
    tail = [block.last_op]
    while isinstance(op := tail[-1].prev_op, bufferization.MaterializeInDestinationOp):
        tail.append(op)
    return tail[::-1]
