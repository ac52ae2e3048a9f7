"""The one driver of rewrites. Every op that a rule makes takes the place of the op it replaces."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

from numpy.typing import ArrayLike
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from hfusion_py.dialect import arith, memref, shaped, tensor
from hfusion_py.dialect.arith_base import ArithOp
from hfusion_py.dialect.func import FuncOp
from hfusion_py.dialect.syntax import Mixed
from hfusion_py.dialect.types import INDEX, is_memref, is_shaped, scalar_type, shape_of, tensor_type
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.elements import I64
from hfusion_py.numerics.functions import evaluate
from hfusion_py.reference.meaning import destinations

Rule = Callable[[Operation, "Builder"], Sequence[SSAValue] | None]
"""Gives the values that replace an op's results, or None to leave the op."""

Origin = Mixed | tuple[SSAValue, int]
"""Where a size comes from: a number, an index, or a dimension that nothing else explains."""

Op = TypeVar("Op", bound=Operation)

_INDEX_OPS: dict[str, Callable[[SSAValue, SSAValue], Operation]] = {
    "add": arith.AddiOp,
    "sub": arith.SubiOp,
    "mul": arith.MuliOp,
    "floordivsi": arith.FloorDivSIOp,
    "ceildivsi": arith.CeilDivSIOp,
    "max_signed": arith.MaxSIOp,
    "min_signed": arith.MinSIOp,
}


def rewrite(block: Block, rule: Rule) -> bool:
    """Offers each op of `block` to `rule` once, in order. Tells whether new ops were left."""
    builder = Builder(block)
    for op in block.ops:
        builder.before = op
        values = rule(op, builder)
        if values is not None:
            casts = [builder.as_type(v, r.type) for v, r in zip(values, op.results, strict=True)]
            replace(op, casts)
    return builder.sweep()


def replace(op: Operation, values: Sequence[SSAValue]) -> None:
    for result, value in zip(op.results, values, strict=True):
        if isinstance(value, OpResult) and value.name_hint is None:
            value.name_hint = result.name_hint
        for use in tuple(result.uses):
            use.operation.operands[use.index] = value
    erase(op)


def erase(op: Operation) -> None:
    """For an op with no users. xDSL's own `erase_op` spends most of its time on making sure."""
    assert op.parent is not None
    op.parent.detach_op(op)
    op.drop_all_references()


def is_unused(op: Operation) -> bool:
    return all(result.first_use is None for result in op.results)


def functions_in(op: Operation) -> Iterator[FuncOp]:
    """The functions with a body in a module, and in the modules inside it."""
    for inner in op.regions[0].block.ops:
        if isinstance(inner, FuncOp) and not inner.is_declaration:
            yield inner
        elif inner.name == "builtin.module":
            yield from functions_in(inner)


def blocks_in(module: Operation) -> list[Block]:
    """The bodies of functions and of control flow, each before those inside it."""
    blocks = [func.body.block for func in functions_in(module)]
    for block in blocks:
        for op in block.ops:
            if op.regions and op.dialect_name() == "scf":
                blocks += [inner for region in op.regions for inner in region.blocks]
    return blocks


def constant_index(value: SSAValue) -> int | None:
    return int(value.owner.array) if isinstance(value.owner, arith.ConstantOp) else None


class Builder:
    """Inserts ops ahead of `before`, at its location. Since that only moves on, it reuses them."""

    before: Operation

    def __init__(self, block: Block) -> None:
        self._block = block
        self._made: list[Operation] = []
        self._shared: dict[Hashable, SSAValue] = {}
        self._origins: dict[tuple[SSAValue, int], Origin] = {}

    def insert(self, op: Op) -> Op:
        op.location = self.before.location
        for region in op.regions:
            for inner in region.walk():
                if inner.location.name == "unknown_loc":
                    inner.location = op.location
        self._block.insert_op_before(op, self.before)
        self._made.append(op)
        return op

    def add(self, op: Operation) -> SSAValue:
        return self.insert(op).results[0]

    def sweep(self) -> bool:
        """Erases what was made in vain, and tells whether anything is left."""
        for op in reversed(self._made):
            if op.results and is_unused(op):
                erase(op)
        return any(op.parent is not None for op in self._made)

    def _share(self, key: Hashable, make: Callable[[], Operation]) -> SSAValue:
        if key not in self._shared:
            self._shared[key] = self.add(make())
        return self._shared[key]

    def constant(self, value: ArrayLike, type: Attribute) -> SSAValue:
        op = arith.ConstantOp.of(value, type)
        return self._share((type, op.array.tobytes()), lambda: op)

    def index(self, value: Mixed) -> SSAValue:
        if not isinstance(value, int):
            return value
        return self._share(value, lambda: arith.ConstantOp.of(value, INDEX))

    def compute(self, function: str, a: Mixed, b: Mixed) -> Mixed:
        """Arithmetic on indices, done at once where it can be."""
        if isinstance(a, int) and isinstance(b, int):
            return int(evaluate(function, scalar(a, I64), scalar(b, I64)))
        if function in ("add", "sub") and b == 0:
            return a
        if function == "add" and a == 0:
            return b
        x, y = self.index(a), self.index(b)
        return self._share((function, x, y), lambda: _INDEX_OPS[function](x, y))

    def empty(self, sizes: Sequence[Mixed], element: Attribute) -> SSAValue:
        return self._share((tuple(sizes), element), lambda: tensor.EmptyOp(sizes, element))

    def as_type(self, value: SSAValue, type: Attribute) -> SSAValue:
        """Casts a tensor to a type that knows more of its sizes, or fewer."""
        if value.type is type or value.type == type:
            return value
        return self.add(tensor.CastOp(value, type))

    def with_sizes(self, value: SSAValue, sizes: Sequence[Mixed | None]) -> SSAValue:
        """Casts a tensor so that it is static just where `sizes` are."""
        shape = [size if isinstance(size, int) else None for size in sizes]
        if tuple(shape) == shape_of(value.type):
            return value
        return self.as_type(value, tensor_type(shape, scalar_type(value.type)))

    def sizes(self, value: SSAValue) -> list[Mixed]:
        """A number for each static size of the type, and an index for each dynamic one."""
        shape = shape_of(value.type)
        return [self._size(value, n) if size is None else size for n, size in enumerate(shape)]

    def _size(self, value: SSAValue, axis: int) -> SSAValue:
        origin = self.origin(value, axis)
        if not isinstance(origin, tuple):
            return self.index(origin)
        source, index = origin[0], self.index(origin[1])
        dim_op = memref.DimOp if is_memref(source.type) else tensor.DimOp
        return self._share(("dim", source, index), lambda: dim_op(source, index))

    def origins(self, value: SSAValue) -> list[Origin]:
        """Two values with equal origins have equal shapes in every call."""
        return [self.origin(value, axis) for axis in range(len(shape_of(value.type)))]

    def origin(self, value: SSAValue, axis: int) -> Origin:
        passed = []
        origin: Origin = (value, axis)
        while isinstance(origin, tuple):
            if origin in self._origins:
                origin = self._origins[origin]
                break
            passed.append(origin)
            if (earlier := _earlier_size(*origin)) is None:
                break
            origin = earlier
        self._origins.update(dict.fromkeys(passed, origin))
        return origin


def _earlier_size(value: SSAValue, axis: int) -> Origin | None:
    """One step back toward the origin of a size."""
    if (size := shape_of(value.type)[axis]) is not None:
        return size
    if not isinstance(value, OpResult):
        return None
    op = value.op
    if isinstance(op, shaped.AllocatingOp):
        return _index_origin(op.sizes[axis])
    if isinstance(op, ArithOp | tensor.CastOp):
        return (op.operands[-1], axis) if is_shaped(op.operands[-1].type) else None
    if isinstance(op, tensor.InsertSliceOp):
        return op.dest, axis
    inits = destinations(op)
    return (inits[value.index], axis) if inits else None


def _index_origin(index: Mixed) -> Origin:
    if isinstance(index, SSAValue) and isinstance(op := index.owner, shaped.SizeOp):
        axis = constant_index(op.index)
        if axis is not None and 0 <= axis < len(shape_of(op.source.type)):
            return op.source, axis
    return index
