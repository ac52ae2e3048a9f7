"""The symbolic shape of every value in a function, and what the ops require of those shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from math import gcd
from typing import Any, NamedTuple

from xdsl.dialects.builtin import IndexType, i64
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect import arith, bufferization, hfusion, linalg, memref, tensor
from hfusion_py.dialect.elementwise import ElementwiseOp
from hfusion_py.dialect.types import is_shaped, shape_of
from hfusion_py.dialect.vec.host import RELATIONS
from hfusion_py.lowering.sizes import (
    Atom,
    Polynomial,
    Size,
    atoms_of,
    divide,
    is_nonnegative,
    product,
    substitute,
    terms_of,
)

Mixed = int | SSAValue
Sizes = tuple[Size, ...]

_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.index_cast": lambda size: size,
}
_WITHOUT_DATA = (
    arith.ConstantOp,
    bufferization.ToTensorOp,
    memref.AllocOp,
    tensor.EmptyOp,
    tensor.FromElementsOp,
)


class Requirement(NamedTuple):
    """A `vec.check` to be made."""

    op: Operation
    relation: str
    sizes: Sizes
    what: str


def _is_wide(value: SSAValue) -> bool:
    return isinstance(value.type, IndexType) or value.type == i64


class Shapes:
    """Sizes come *as written*, which is what a call checks, or *solved*: with the equalities that
    those checks guarantee put in, so that sizes which must be equal compare equal."""

    def __init__(self, block: Block) -> None:
        self._shapes: dict[SSAValue, Sizes] = {}
        self._indices: dict[SSAValue, Size] = {}
        self._late: set[SSAValue] = set()
        self._atom_count = 0
        self._requirements: dict[tuple[str, Sizes], Requirement] = {}
        self._solved: dict[Atom, Size] = {}
        for argument in block.args:
            self.written(argument)
        for op in block.ops:
            self._visit(op)
        for requirement in self.requirements:
            if requirement.relation == "equal":
                self._solve(requirement.sizes[0] - requirement.sizes[1])

    @property
    def requirements(self) -> Iterable[Requirement]:
        return self._requirements.values()

    def of(self, value: SSAValue) -> Sizes:
        shape = self.written(value)
        return tuple(map(self._simplest, shape)) if self._solved else shape

    def count(self, value: SSAValue) -> Size:
        return product(self.of(value))

    def index(self, value: Mixed) -> Size:
        return self._simplest(self.written_index(value))

    def written(self, value: SSAValue) -> Sizes:
        shape = self._shapes.get(value)
        if shape is None:
            static = shape_of(value.type) if is_shaped(value.type) else ()
            shape = self._shapes[value] = tuple(
                self._atom(value, dim) if size is None else size for dim, size in enumerate(static)
            )
        return shape

    def written_index(self, value: Mixed) -> Size:
        if isinstance(value, int):
            return value
        if value not in self._indices:
            self._indices[value] = self._atom(value, None)
        return self._indices[value]

    def copy(self, value: SSAValue, twin: SSAValue) -> None:
        self._shapes[twin] = self.written(value)

    def is_traced(self, dim: tensor.DimOp) -> bool:
        """Whether this size follows from other values, with no need of the tensor itself."""
        atoms = atoms_of(self.written_index(dim.results[0]))
        return all(atom.value not in (dim.source, dim.results[0]) for atom in atoms)

    def _atom(self, value: SSAValue, dim: int | None) -> Size:
        self._atom_count += 1
        return Polynomial.of(
            Atom(value, dim, self._atom_count, value in self._late, nonnegative=dim is not None)
        )

    def _simplest(self, size: Size) -> Size:
        while (simpler := substitute(size, self._solved)) is not size:
            size = simpler
        return size

    def _solve(self, zero: Size) -> None:
        """Expresses one atom in the others, where `zero` is linear in it."""
        zero = self._simplest(zero)
        zero = divide(zero, gcd(*(factor for _, factor in terms_of(zero)))) or 0
        atoms = atoms_of(zero)
        solutions = [
            (monomial[0], Polynomial.of(monomial[0]) - zero * factor)
            for monomial, factor in terms_of(zero)
            if len(monomial) == 1 and abs(factor) == 1 and atoms.count(monomial[0]) == 1
        ]
        # A late atom may not exist yet when a kernel starts, and nothing divides by zero.
        usable = [
            (atom, size)
            for atom, size in solutions
            if (size > 0 if isinstance(size, int) else not any(a.late for a in atoms_of(size)))
        ]
        if usable:
            atom, size = max(usable, key=lambda pair: (is_nonnegative(pair[1]), pair[0].number))
            self._solved[atom] = size

    def _visit(self, op: Operation) -> None:
        rule = _RULES.get(type(op), Shapes._elementwise if isinstance(op, ElementwiseOp) else None)
        if op.results and not isinstance(op, tensor.DimOp):
            makes_data = is_shaped(op.results[0].type) and not isinstance(op, _WITHOUT_DATA)
            if makes_data or op.regions or not self._late.isdisjoint(op.operands):
                self._late.update(op.results)
        shape = rule(self, op) if rule else None
        if shape is not None and op.results:
            self._define(op, shape)

    def _define(self, op: Operation, shape: Sequence[Size]) -> None:
        static = shape_of(op.results[0].type)
        known = tuple(
            size if fixed is None else fixed for size, fixed in zip(shape, static, strict=True)
        )
        self._require_equal(op, shape, known, "the result and its type")
        # A negative size fails its check, so what is planned for it never runs.
        self._shapes[op.results[0]] = tuple(max(n, 0) if isinstance(n, int) else n for n in known)

    def _require(self, op: Operation, relation: str, sizes: Sizes, what: str) -> None:
        if not (all(isinstance(n, int) for n in sizes) and RELATIONS[relation].holds(*sizes)):
            self._requirements.setdefault((relation, sizes), Requirement(op, relation, sizes, what))

    def _require_equal(
        self, op: Operation, left: Sequence[Size], right: Sequence[Size], pair: str
    ) -> None:
        if left != right:
            for dim, sizes in enumerate(zip(left, right, strict=True)):
                if sizes[0] != sizes[1]:
                    self._require(op, "equal", sizes, f"{pair} differ in dimension {dim}")

    def _sizes(self, op: Operation, values: Sequence[Mixed]) -> Sizes:
        return self._nonnegative(op, tuple(map(self.written_index, values)))

    def _nonnegative(self, op: Operation, sizes: Sizes) -> Sizes:
        for dim, size in enumerate(sizes):
            if not is_nonnegative(size):
                self._require(op, "nonnegative", (size,), f"size {dim} must not be negative")
                if (atoms := atoms_of(size)) and size == Polynomial.of(atoms[0]):
                    atoms[0].nonnegative = True
        return sizes

    def _constant(self, op: arith.ConstantOp) -> None:
        if _is_wide(op.results[0]):
            self._indices[op.results[0]] = int(op.array)

    def _dim(self, op: tensor.DimOp | memref.DimOp) -> None:
        dim, shape = self.written_index(op.index), self.written(op.source)
        if isinstance(dim, int) and 0 <= dim < len(shape):
            size = self._indices[op.results[0]] = shape[dim]
            if any(atom.late for atom in atoms_of(size)):
                self._late.add(op.results[0])
        elif not self._late.isdisjoint(op.operands):
            self._late.add(op.results[0])

    def _elementwise(self, op: ElementwiseOp) -> Sizes | None:
        if op.name in _ARITHMETIC and all(map(_is_wide, (*op.operands, *op.results))):
            size = _ARITHMETIC[op.name](*map(self.written_index, op.operands))
            # Past this it is cheaper to let the host compute the value as it is written.
            if len(atoms_of(size)) <= 16 and all(abs(f) < 2**62 for _, f in terms_of(size)):
                self._indices[op.results[0]] = size
            return None
        shapes = [self.written(value) for value in op.ins]
        shape = max(shapes, key=len) if op.init is None else self.written(op.init)
        for number, other in enumerate(shapes):
            if other and other != shape:
                self._require_equal(op, other, shape, f"input {number} and the output")
        return shape

    def _broadcast(self, op: linalg.BroadcastOp) -> Sizes:
        shape = self.written(op.init)
        kept = [size for dim, size in enumerate(shape) if dim not in op.dimensions]
        self._require_equal(op, self.written(op.source), kept, "the input and the output")
        return shape

    def _transpose(self, op: linalg.TransposeOp) -> Sizes:
        source, shape = self.written(op.source), self.written(op.init)
        moved = [source[dim] for dim in op.permutation]
        self._require_equal(op, moved, shape, "the transposed input and the output")
        return shape

    def _reduce(self, op: linalg.ReduceOp) -> Sizes:
        shape = self.written(op.inits[0])
        kept = [n for dim, n in enumerate(self.written(op.ins[0])) if dim not in op.dimensions]
        self._require_equal(op, kept, shape, "the reduced input and the output")
        return shape

    def _collapse(self, op: tensor.CollapseShapeOp) -> list[Size]:
        source = self.written(op.source)
        if not op.groups:
            self._require_equal(op, source, [1] * len(source), "the input and a single element")
        return [product(source[dim] for dim in group) for group in op.groups]

    def _expand(self, op: tensor.ExpandShapeOp) -> Sizes:
        shape = self._sizes(op, op.sizes)
        joined = [product(shape[dim] for dim in group) for group in op.groups]
        self._require_equal(op, self.written(op.source), joined, "the input and its expansion")
        return shape

    def _reshape(self, op: tensor.ReshapeOp) -> Sizes | None:
        entries = reshape_sizes(op)
        if entries is None:
            return None
        shape = self._sizes(op, entries)
        counts = (product(self.written(op.source)), product(shape))
        if counts[0] != counts[1]:
            self._require(op, "equal", counts, "the number of elements must not change")
        return shape

    def _window(self, op: tensor.ExtractSliceOp | tensor.InsertSliceOp, whole: Sizes) -> Sizes:
        sizes = self._sizes(op, op.sizes)
        offsets, strides = map(self.written_index, op.offsets), map(self.written_index, op.strides)
        for dim, window in enumerate(zip(offsets, sizes, strides, whole, strict=True)):
            offset, size, stride, extent = window
            if stride != 1 or not all(map(is_nonnegative, (offset, size, extent - offset - size))):
                self._require(
                    op, "inside", window, f"the slice is out of bounds in dimension {dim}"
                )
        return tuple(size for dim, size in enumerate(sizes) if dim not in op.dropped_dims)

    def _insert_slice(self, op: tensor.InsertSliceOp) -> Sizes:
        window = self._window(op, self.written(op.dest))
        self._require_equal(op, self.written(op.source), window, "the input and the slice")
        return self.written(op.dest)

    def _extract(self, op: tensor.ExtractOp) -> None:
        for dim, (index, extent) in enumerate(
            zip(op.indices, self.written(op.source), strict=True)
        ):
            window = (self.written_index(index), 1, 1, extent)
            self._require(op, "inside", window, f"the index is out of bounds in dimension {dim}")

    def _materialize(self, op: bufferization.MaterializeInDestinationOp) -> None:
        shapes = self.written(op.source), self.written(op.dest)
        self._require_equal(op, *shapes, "the value and the memref that receives it")


def reshape_sizes(op: tensor.ReshapeOp) -> Sequence[Mixed] | None:
    """The entries of the shape operand, where the function spells them out."""
    listing = op.shape.owner
    if isinstance(listing, tensor.FromElementsOp):
        return list(listing.operands)
    if isinstance(listing, arith.ConstantOp):
        entries = [int(size) for size in listing.array.ravel()]
        return entries if listing.array.ndim else entries * len(shape_of(op.results[0].type))
    return None


_RULES: dict[type[Operation], Callable[[Shapes, Any], Sequence[Size] | None]] = {
    arith.ConstantOp: Shapes._constant,
    bufferization.MaterializeInDestinationOp: Shapes._materialize,
    bufferization.ToTensorOp: lambda shapes, op: shapes.written(op.source),
    hfusion.ArangeOp: lambda shapes, op: shapes.written(op.init),
    linalg.BroadcastOp: Shapes._broadcast,
    linalg.ReduceOp: Shapes._reduce,
    linalg.TransposeOp: Shapes._transpose,
    memref.AllocOp: lambda shapes, op: shapes._sizes(op, op.sizes),
    memref.DimOp: Shapes._dim,
    tensor.CastOp: lambda shapes, op: shapes.written(op.source),
    tensor.CollapseShapeOp: Shapes._collapse,
    tensor.DimOp: Shapes._dim,
    tensor.EmptyOp: lambda shapes, op: shapes._sizes(op, op.sizes),
    tensor.ExpandShapeOp: Shapes._expand,
    tensor.ExtractOp: Shapes._extract,
    tensor.ExtractSliceOp: lambda shapes, op: shapes._window(op, shapes.written(op.source)),
    tensor.InsertSliceOp: Shapes._insert_slice,
    tensor.ReshapeOp: Shapes._reshape,
}
