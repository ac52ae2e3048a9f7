"""Turns symbolic sizes back into ops on `index`."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

from xdsl.ir import Attribute, Block, SSAValue

from hfusion_py.analysis.sizes import Atom, Size
from hfusion_py.dialect.builder import Builder
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.ops_by_function import SCALAR_OPS
from hfusion_py.dialect.types import INDEX, is_memref, shape_of
from hfusion_py.dialect.upstream import arith, memref, tensor
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.elements import I64
from hfusion_py.numerics.functions import evaluate

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1}


class SizeBuilder(Builder):
    def __init__(self, block: Block, holders: Mapping[Size, SSAValue] | None = None) -> None:
        """`holders` maps sizes to existing values that hold them, which are then reused."""
        super().__init__(block)
        self._holders = {} if holders is None else holders
        self._built: dict[Size, SSAValue] = {}

    def index(self, size: Size | SSAValue) -> SSAValue:
        if isinstance(size, SSAValue):
            return size
        if size not in self._built:
            if isinstance(size, int):
                self._built[size] = self.add(arith.ConstantOp.of(size, INDEX))
            else:
                terms = [
                    reduce(partial(self.compute, "mul"), [*map(self._atom, atoms), factor])
                    for atoms, factor in (() if size in self._holders else size.terms)
                ]
                total = reduce(partial(self.compute, "add"), terms or [self._holders[size]])
                self._built[size] = self.index(total)
        return self._built[size]

    def mixed(self, size: Size) -> Mixed:
        return size if isinstance(size, int) else self.index(size)

    def sizes_for(self, type: Attribute, shape: Sequence[Size]) -> list[Mixed]:
        """A number for each static size of the type, and an index for each dynamic one."""
        pairs = zip(shape_of(type), shape, strict=True)
        return [self.index(size) if static is None else static for static, size in pairs]

    def compute(self, function: str, a: Mixed, b: Mixed) -> Mixed:
        """Builds arithmetic on indices, folding constants and identities."""
        if isinstance(a, int) and isinstance(b, int):
            return int(evaluate(function, scalar(a, I64), scalar(b, I64)))
        if b == _NEUTRAL.get(function):
            return a
        if function != "sub" and a == _NEUTRAL.get(function):
            return b
        return self.add(SCALAR_OPS[function, False](self.index(a), self.index(b)))

    def _atom(self, atom: Atom) -> Mixed:
        value = atom.value
        if atom.dim is not None:
            dim_op = memref.DimOp if is_memref(value.type) else tensor.DimOp
            return self.add(dim_op(value, self.index(atom.dim)))
        return value if value.type == INDEX else self.add(arith.IndexCastOp(value, INDEX))
