"""The function that a trace builds, op by op."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from itertools import count

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, UnitAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from hfusion_py.dialect import arith, tensor
from hfusion_py.dialect.arith_base import UniformOp
from hfusion_py.dialect.func import EXTENSIONS, FuncOp, ReturnOp
from hfusion_py.dialect.locations import location_attr
from hfusion_py.dialect.names import name_argument
from hfusion_py.dialect.types import INDEX
from hfusion_py.dialect.verify import verify_module
from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.sizes import Dynamic, Shape, Size, Unknown
from hfusion_py.numerics.elements import I1, Array, Element


class Builder:
    def __init__(self, locate: Callable[[], Location]) -> None:
        self.locate = locate
        self.is_open = True
        self.signs: dict[SSAValue, bool] = {}
        """For an integer argument that is not signless, whether it is signed."""
        self._block = Block()
        self._shared: dict[Hashable, SSAValue] = {}
        self._named: dict[str, Dynamic] = {}
        self._numbers = count()

    def argument(self, type: Attribute, name: str | None = None) -> SSAValue:
        argument = self._block.insert_arg(type, len(self._block.args))
        if name and name.isascii() and name.isidentifier():
            name_argument(argument, name)
        return argument

    def add(self, op: Operation) -> SSAValue:
        if not self.is_open:
            raise stray_value()
        place = location_attr(self.locate())
        for inner in op.walk() if op.regions else (op,):
            inner.location = place
        self._block.add_op(op)
        return op.results[0]

    def shared(self, key: Hashable, make: Callable[[], Operation]) -> SSAValue:
        """The result of an op that is added only the first time that `key` is asked for."""
        if key not in self._shared:
            self._shared[key] = self.add(make())
        return self._shared[key]

    def scalar(self, number: Array, element: Element) -> SSAValue:
        return self.shared(
            (element, number.tobytes()), lambda: arith.ConstantOp.of(number, element)
        )

    def empty(self, shape: Shape, element: Element) -> SSAValue:
        return self.shared((shape, element), lambda: tensor.EmptyOp(self.mixed(shape), element))

    def dimension(self, array: SSAValue, axis: int, name: str | None) -> Dynamic:
        if name in self._named:
            return self._named[name]
        size = self.unknown(self.add(tensor.DimOp(array, self.index(axis))), name)
        return size if name is None else self._named.setdefault(name, size)

    def unknown(self, index: SSAValue, name: str | None = None) -> Dynamic:
        return Dynamic(1, (Unknown(next(self._numbers), name, index),))

    def index(self, size: Size) -> SSAValue:
        if isinstance(size, int):
            return self.shared(size, lambda: arith.ConstantOp.of(size, INDEX))
        factors = [unknown.value for unknown in size.unknowns]
        if size.factor != 1:
            factors.append(self.index(size.factor))
        return reduce(lambda a, b: self.shared((a, b), lambda: arith.MuliOp(a, b)), factors)

    def compute(self, op: type[UniformOp], first: Size, second: Size) -> Dynamic:
        """A size that each call works out from two others."""
        return self.unknown(self.add(op(self.index(first), self.index(second))))

    def checked_zero(self, margin: Size) -> SSAValue:
        """An index of 0, which refuses the call if `margin` is negative. It must be used."""
        empty = self.empty((self.compute(arith.MinSIOp, margin, 0),), I1)
        return self.add(tensor.DimOp(empty, self.index(0)))

    def total(self, sizes: Sequence[Size]) -> Size:
        known = sum(size for size in sizes if isinstance(size, int))
        terms: list[Size] = [size for size in sizes if not isinstance(size, int)]
        if known or not terms:
            terms.append(known)
        return reduce(lambda a, b: self.compute(arith.AddiOp, a, b), terms)

    def mixed(self, sizes: Sequence[Size]) -> list[int | SSAValue]:
        return [size if isinstance(size, int) else self.index(size) for size in sizes]

    def finish(self, name: str, results: Sequence[SSAValue]) -> ModuleOp:
        block = self._block
        for op in reversed(list(block.ops)):
            if op.results[0].first_use is None and op.results[0] not in results:
                block.erase_op(op)
        block.add_op(end := ReturnOp(*results))
        symbol = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        symbol = symbol if symbol[:1].isalpha() and symbol != "lambda" else "function"
        function = FuncOp(symbol, (block.arg_types, end.operand_types), Region(block))
        if self.signs:
            marks = {arg: {EXTENSIONS[signed]: UnitAttr()} for arg, signed in self.signs.items()}
            function.arg_attrs = ArrayAttr(DictionaryAttr(marks.get(a, {})) for a in block.args)
        module = ModuleOp([function])
        module.location = function.location = end.location = location_attr(self.locate())
        verify_module(module)
        return module


def stray_value() -> HFusionError:
    hint = "return it from the function that made it, or pass it on as an argument"
    return HFusionError("this value belongs to another trace", hint=hint)
