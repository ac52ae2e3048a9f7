"""The symbolic shape of every value in a function, and what the ops require of those shapes."""

import operator
from collections.abc import Callable, Iterable, Sequence
from math import gcd
from typing import NamedTuple, cast

from xdsl.dialects.builtin import IndexType, i64
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from hfusion_py.analysis.sizes import (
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
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.interfaces import Mixed, TensorOp
from hfusion_py.dialect.types import is_shaped, shape_of
from hfusion_py.dialect.upstream import arith, bufferization, tensor
from hfusion_py.dialect.upstream.linalg_loops import RearrangingOp
from hfusion_py.dialect.upstream.tensor_and_memref import AllocatingOp, RegroupingOp, SizeOp
from hfusion_py.dialect.vec.host import RELATIONS
from hfusion_py.dialect.walk import ops_of

Shape = tuple[Size, ...]

_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.index_cast": lambda size: size,
}
_WITHOUT_DATA = (
    arith.ConstantOp,
    bufferization.ToTensorOp,
    AllocatingOp,
    tensor.FromElementsOp,
)
_SIZED_BY_TYPES = StructuredOp, RearrangingOp, RegroupingOp, tensor.EmptyOp


class Requirement(NamedTuple):
    """A `vec.check` to be made."""

    op: Operation
    relation: str
    sizes: Shape
    what: str


def _is_wide(value: SSAValue) -> bool:
    return isinstance(value.type, IndexType) or value.type == i64


class Shapes:
    """The size of every value as a polynomial, in two forms.

    `shape` and `index` give sizes as the program writes them, which is what a call checks. `of` and
    `solved` substitute the equalities that those checks guarantee: after `x + y` with `x: [n]` and
    `y: [m]`, both are `[n]`. Without a block, ops are visited on demand and nothing is solved.
    """

    def __init__(self, block: Block | None = None) -> None:
        self._shapes: dict[SSAValue, Shape] = {}
        self._indices: dict[SSAValue, Size] = {}
        self.holders: dict[Size, SSAValue] = {}
        """For a size that the function computes, the first `index` that holds it."""
        self._data_dependent: set[SSAValue] = set()
        self._atom_count = 0
        self._requirements: dict[tuple[str, Shape], Requirement] = {}
        self._solved: dict[Atom, Size] = {}
        self._visited: set[Operation] = set()
        self._static_types: dict[int, Attribute] = {}
        if block is None:
            return
        for argument in block.args:
            self.shape(argument)
        for op in ops_of(block):
            self._visit(op)
        for requirement in self.requirements:
            if requirement.relation == "equal":
                self._solve(requirement.sizes[0] - requirement.sizes[1])

    @property
    def requirements(self) -> Iterable[Requirement]:
        return self._requirements.values()

    def of(self, value: SSAValue) -> Shape:
        shape = self.shape(value)
        return tuple(map(self._simplest, shape)) if self._solved else shape

    def count(self, value: SSAValue) -> Size:
        return product(self.of(value))

    def solved(self, value: Mixed) -> Size:
        return self._simplest(self.index(value))

    def shape(self, value: SSAValue) -> Shape:
        if (found := self._shapes.get(value)) is not None:
            return found
        if None not in (static := shape_of(value.type)):
            return self._shapes.setdefault(value, cast(Shape, static))
        self._reach(value)
        if value not in self._shapes:
            self._shapes[value] = tuple(
                self._atom(value, dim) if n is None else n for dim, n in enumerate(static)
            )
        return self._shapes[value]

    def index(self, value: Mixed) -> Size:
        if isinstance(value, int):
            return value
        if value not in self._indices:
            self._reach(value)
        if value not in self._indices:
            self._indices[value] = self._atom(value, None)
        return self._indices[value]

    def is_traced(self, dim: SizeOp) -> bool:
        """Whether this `dim` can be computed from other values, without the tensor itself."""
        atoms = atoms_of(self.index(dim.result))
        return all(atom.value not in (dim.source, dim.result) for atom in atoms)

    # The interface that an op's `result_shape` calls

    def sizes(self, values: Sequence[Mixed]) -> Shape:
        sizes = tuple(map(self.index, values))
        for dim, size in enumerate(sizes):
            if not is_nonnegative(size):
                self.require("nonnegative", (size,), f"size {dim} must not be negative")
                if (atoms := atoms_of(size)) and size == Polynomial.of(atoms[0]):
                    atoms[0].nonnegative = True
        return sizes

    def require(self, relation: str, sizes: Sequence[Size], what: str) -> None:
        if relation == "equal" and sizes[0] == sizes[1]:
            return
        if not (all(isinstance(n, int) for n in sizes) and RELATIONS[relation].holds(*sizes)):
            key = relation, tuple(sizes)
            self._requirements.setdefault(key, Requirement(self._op, *key, what))

    def require_equal(self, left: Sequence[Size], right: Sequence[Size], pair: str) -> None:
        for dim, sizes in enumerate(zip(left, right, strict=True)):
            if sizes[0] != sizes[1]:
                self.require("equal", sizes, f"{pair} differ in dimension {dim}")

    def require_inside(self, window: Sequence[Size], what: str) -> None:
        offset, size, stride, extent = window
        if stride != 1 or not all(map(is_nonnegative, (offset, size, extent - offset - size))):
            self.require("inside", window, what)

    def _atom(self, value: SSAValue, dim: int | None) -> Size:
        self._atom_count += 1
        atom = Atom(value, dim, self._atom_count, dim is not None, value in self._data_dependent)
        return Polynomial.of(atom)

    def _simplest(self, size: Size) -> Size:
        while (simpler := substitute(size, self._solved)) is not size:
            size = simpler
        return size

    def _solve(self, zero: Size) -> None:
        """Solves the equation `zero == 0` for one atom in which it is linear, if there is one."""
        zero = self._simplest(zero)
        zero = divide(zero, gcd(*(factor for _, factor in terms_of(zero)))) or 0
        atoms = atoms_of(zero)
        solutions = [
            (monomial[0], Polynomial.of(monomial[0]) - zero * factor)
            for monomial, factor in terms_of(zero)
            if len(monomial) == 1 and abs(factor) == 1 and atoms.count(monomial[0]) == 1
        ]
        # What depends on data may not exist yet when a kernel starts, and nothing divides by zero.
        usable = [
            (atom, size)
            for atom, size in solutions
            if (size > 0 if isinstance(size, int) else not is_data_dependent(size))
        ]
        if usable:
            atom, size = max(usable, key=lambda pair: (is_nonnegative(pair[1]), pair[0].number))
            self._solved[atom] = size

    def _reach(self, value: SSAValue) -> None:
        """Visits the ops behind `value`, operands first. Chains are too long for recursion."""
        pending = [value]
        while pending:
            last = pending[-1]
            if not isinstance(last, OpResult) or last.op in self._visited:
                pending.pop()
            elif unseen := [
                operand
                for operand in last.op.operands
                if isinstance(operand, OpResult) and operand.op not in self._visited
            ]:
                pending += unseen
            else:
                self._visit(last.op)

    def _visit(self, op: Operation) -> None:
        self._visited.add(op)
        if isinstance(op, _SIZED_BY_TYPES) and self._are_static((*op._operands, *op.results)):
            self._data_dependent.update(op.results)
            return  # These are the bulk of a program, and their types say all.
        self._op, dependent = op, not self._data_dependent.isdisjoint(op._operands)
        if isinstance(op, SizeOp):
            dim, shape = self.index(op.index), self.shape(op.source)
            if isinstance(dim, int) and 0 <= dim < len(shape):
                self._indices[op.result] = shape[dim]
                dependent = is_data_dependent(shape[dim])
        elif op.results:
            makes_data = is_shaped(op.results[0].type) and not isinstance(op, _WITHOUT_DATA)
            dependent = dependent or makes_data or bool(op.regions)
        if dependent:
            self._data_dependent.update(op.results)
        if isinstance(op, arith.ConstantOp) and _is_wide(op.results[0]):
            self._indices[op.results[0]] = int(op.array)
        elif op.name in _ARITHMETIC and all(map(_is_wide, (*op.operands, *op.results))):
            self._compute(op.results[0], _ARITHMETIC[op.name](*map(self.index, op.operands)))
        elif isinstance(op, TensorOp) and (found := op.result_shape(self)) is not None:
            for result in op.results:
                self._define(result, found)

    def _are_static(self, values: Iterable[SSAValue]) -> bool:
        for value in values:
            if id(type := value.type) not in self._static_types:
                if None in shape_of(type) or isinstance(type, IndexType):
                    return False
                self._static_types[id(type)] = type
        return True

    def _compute(self, value: SSAValue, size: Size) -> None:
        # Past this it is cheaper to let the host compute the value as it is written.
        if len(atoms_of(size)) <= 16 and all(abs(f) < 2**62 for _, f in terms_of(size)):
            self._indices[value] = size
            if isinstance(value.type, IndexType):
                self.holders.setdefault(size, value)

    def _define(self, value: SSAValue, shape: Sequence[Size]) -> None:
        if len(static := shape_of(value.type)) == len(shape):
            known = [size if n is None else n for size, n in zip(shape, static, strict=True)]
            self.require_equal(shape, known, "the result and its type")
            # A negative size fails its check, so what is planned for it never runs.
            self._shapes[value] = tuple([max(n, 0) if isinstance(n, int) else n for n in known])


def is_data_dependent(size: Size) -> bool:
    return any(atom.data_dependent for atom in atoms_of(size))
