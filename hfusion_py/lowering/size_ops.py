"""Turns symbolic sizes back into host ops."""

from collections.abc import Callable

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import arith, memref, tensor
from hfusion_py.lowering.sizes import Atom, Polynomial, Size


class SizeWriter:
    """Each size is computed once, so `insert` must place ops in the order that it gets them."""

    def __init__(self, insert: Callable[[Operation], None]) -> None:
        self._insert = insert
        self._values: dict[Size | Atom, SSAValue] = {}

    def mixed(self, size: Size) -> int | SSAValue:
        return size if isinstance(size, int) else self.value(size)

    def value(self, size: Size) -> SSAValue:
        if size not in self._values:
            if isinstance(size, int):
                wrapped = (size + 2**63) % 2**64 - 2**63
                self._values[size] = self._add(arith.ConstantOp.of(wrapped, IndexType()))
            else:
                self._values[size] = self._sum(size)
        return self._values[size]

    def _sum(self, size: Polynomial) -> SSAValue:
        terms = []
        for monomial, factor in size.terms:
            factors = [self._atom(atom) for atom in monomial]
            if factor != 1 or not factors:
                factors.append(self.value(factor))
            terms.append(self._fold(arith.MuliOp, factors))
        return self._fold(arith.AddiOp, terms)

    def _fold(
        self, combine: Callable[[SSAValue, SSAValue], Operation], values: list[SSAValue]
    ) -> SSAValue:
        result = values[0]
        for value in values[1:]:
            result = self._add(combine(result, value))
        return result

    def _atom(self, atom: Atom) -> SSAValue:
        if atom not in self._values:
            value = atom.value
            if atom.dim is not None:
                dim_op = memref.DimOp if isinstance(value.type, MemRefType) else tensor.DimOp
                value = self._add(dim_op(value, self.value(atom.dim)))
            elif not isinstance(value.type, IndexType):
                value = self._add(arith.IndexCastOp(value, IndexType()))
            self._values[atom] = value
        return self._values[atom]

    def _add(self, op: Operation) -> SSAValue:
        self._insert(op)
        return op.results[0]
