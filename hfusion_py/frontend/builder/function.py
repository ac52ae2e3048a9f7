"""The function being built: its arguments, its symbolic sizes and the places of its ops."""

import re
from collections.abc import Callable, Hashable, Sequence

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    MemRefType,
    ModuleOp,
    NoneAttr,
    StridedLayoutAttr,
    UnitAttr,
)
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue

from hfusion_py.analysis.shapes import Shape, Shapes
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.analysis.sizes import Atom, Polynomial, Size, divide, is_nonnegative
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.builder import Op
from hfusion_py.dialect.effects import erase, erase_dead, value_number
from hfusion_py.dialect.locations import location_attr
from hfusion_py.dialect.names import name_argument
from hfusion_py.dialect.types import INDEX, scalar_type, shape_of, static_sizes
from hfusion_py.dialect.upstream import arith, cf
from hfusion_py.dialect.upstream.bufferization import MaterializeInDestinationOp, ToTensorOp
from hfusion_py.dialect.upstream.func import EXTENSIONS, FuncOp, ReturnOp
from hfusion_py.dialect.upstream.tensor import EmptyOp
from hfusion_py.dialect.verify import verify_body
from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.builder.types import DType, element_for

Strides = Sequence[int | None] | None


class FunctionBuilder(SizeBuilder):
    """`locate` is asked for the place of each op. Sizes add and multiply as they are."""

    def __init__(self, locate: Callable[[], Location]) -> None:
        super().__init__(Block())
        self.locate, self.is_open = locate, True
        self._place: Location | None = None
        self._symbols: dict[Hashable, Size] = {}
        self._empties: dict[Hashable, SSAValue] = {}
        self._marks: list[dict[str, Attribute]] = []
        self._updates: list[tuple[SSAValue, SSAValue | None, Strides]] = []
        self._assumed: dict[tuple[Size, Size], cf.AssertOp] = {}
        self._classes: dict[SSAValue, Hashable] = {}
        self._class_of: dict[Hashable, SSAValue] = {}

    def add(self, op: Operation) -> SSAValue:
        if not self.is_open:
            raise stray_value()
        return super().add(op)

    def may_merge(self, op: Operation) -> bool:
        """Comparing the element-wise ops too would double the time, and `simplify` does it."""
        return not isinstance(op, StructuredOp)

    def insert(self, op: Op) -> Op:
        if (place := self.locate()) != self._place:
            self._place, self.location = place, location_attr(place)
        return super().insert(op)

    def are_equal(self, first: SSAValue, second: SSAValue) -> bool:
        """Whether the same ops make both from the same arguments."""
        unseen, op = [], self.block.last_op
        while op is not None and not (op.results and op.results[0] in self._classes):
            unseen.append(op)
            op = op.prev_op
        for op in reversed(unseen):
            number = value_number(op, self._classes)
            for result in op.results:
                self._classes[result] = self._class_of.setdefault((number, result.index), result)
        return self._classes.get(first, first) is self._classes.get(second, second)

    def argument(self, type: Attribute, name: str | None, signed: bool | None = None) -> SSAValue:
        """`signed` holds an integer scalar to the one range or the other."""
        argument = self.block.insert_arg(type, len(self.block.args))
        if name and name.isascii() and name.isidentifier():
            name_argument(argument, name)
        self._marks.append({} if signed is None else {EXTENSIONS[signed]: UnitAttr()})
        return argument

    def size_argument(self, name: str, *, signed: bool = False, declared: bool = True) -> Size:
        """One that is `declared` is taken to differ from other such sizes, and from any number."""
        argument = self.argument(INDEX, name)
        if signed:
            return self.symbol(argument)
        self.require(0, self.symbol(argument), f"{name} is negative")
        atom = Atom(argument, None, len(self._symbols), True, name=name if declared else None)
        return self._symbols.setdefault(name, Polynomial.of(atom))

    def symbol(
        self,
        of: SSAValue,
        dim: int | None = None,
        name: str | None = None,
        nonnegative: bool = False,
    ) -> Size:
        """A dimension of a tensor, or an integer. A name stands for the first that had it."""
        atom = Atom(of, dim, len(self._symbols), nonnegative or dim is not None, name=name)
        return self._symbols.setdefault(name or (of, dim), Polynomial.of(atom))

    def minimum(self, a: Size, b: Size) -> Size:
        return self._derived("min_signed", a, b) if (pair := _ordered(a, b)) is None else pair[0]

    def maximum(self, a: Size, b: Size) -> Size:
        return self._derived("max_signed", a, b) if (pair := _ordered(a, b)) is None else pair[1]

    def floor_divide(self, a: Size, b: Size) -> Size:
        exact = 0 if a == 0 else divide(a, b)
        return self._derived("floordivsi", a, b) if exact is None else exact

    def _derived(self, function: str, a: Size, b: Size) -> Size:
        result = self.compute(function, self.mixed(a), self.mixed(b))
        nonnegative = (any if function == "max_signed" else all)(map(is_nonnegative, (a, b)))
        return result if isinstance(result, int) else self.symbol(result, nonnegative=nonnegative)

    def empty(self, shape: Shape, dtype: DType) -> SSAValue:
        if (key := (shape, dtype)) not in self._empties:
            self._empties[key] = self.add(EmptyOp([*map(self.mixed, shape)], element_for(dtype)))
        return self._empties[key]

    def require(self, low: Size, high: Size, message: str) -> None:
        """Refuses a call unless `low <= high`."""
        if not is_nonnegative(high - low):
            holds = self.add(arith.CmpiOp(self.index(low), self.index(high), "sle"))
            self.insert(cf.AssertOp(holds, message))

    def require_equal(self, first: Shape, second: Shape) -> None:
        """Refuses a call unless the shapes, which the builder now takes for one, are equal.

        An op that combines two tensors checks that itself. But there is none when a `?` is
        broadcast to another size, and none is left when only the shape of its result is used.
        """
        for a, b in zip(first, second, strict=True):
            if a != b and (a, b) not in self._assumed:
                holds = self.add(arith.CmpiOp(self.index(a), self.index(b), "eq"))
                message = (
                    f"the shapes {first} and {second} must be equal here: no dynamic size stretches"
                )
                self._assumed[a, b] = self.insert(cf.AssertOp(holds, message))

    def _drop_implied_assertions(self) -> None:
        """Where a live op at the same place checks those sizes, its message says more."""
        shapes = Shapes(self.block)
        places = {requirement.op.location for requirement in shapes.requirements}
        for pair, assertion in self._assumed.items():
            is_implied = len({shapes.solved(self.index(size)) for size in pair}) == 1
            if is_implied and assertion.location in places:
                erase(assertion)
        erase_dead(self.block)

    def update(self, argument: SSAValue, value: SSAValue | None, strides: Strides = None) -> None:
        """Makes a tensor argument a memref, which holds `value`, if any, when the function ends."""
        self._updates.append((argument, value, strides))

    def _as_memref(
        self, argument: SSAValue, strides: Strides, moved: dict[SSAValue, SSAValue]
    ) -> SSAValue:
        assert isinstance(argument, BlockArgument) and self.block.first_op is not None
        layout = NoneAttr() if strides is None else StridedLayoutAttr(strides)
        type = MemRefType(scalar_type(argument.type), static_sizes(shape_of(argument.type)), layout)
        memory = self.block.insert_arg(type, argument.index)
        if argument.name_hint:
            name_argument(memory, argument.name_hint)
        contents = ToTensorOp(memory, restrict=True, writable=True)
        contents.location = location_attr(self.locate())
        self.block.insert_op_before(contents, self.block.first_op)
        argument.replace_all_uses_with(contents.result)
        self.block.erase_arg(argument)
        moved[argument] = contents.result
        return memory

    def finish(self, name: str, results: Sequence[SSAValue]) -> ModuleOp:
        end = self.before = self.insert(ReturnOp(*results))
        contents = dict[SSAValue, SSAValue]()
        memories = [self._as_memref(old, strides, contents) for old, _, strides in self._updates]
        for memory, (_, value, _) in zip(memories, self._updates, strict=True):
            if value is not None:
                self.insert(MaterializeInDestinationOp(contents.get(value, value), memory))
        erase_dead(self.block)
        if self._assumed:
            self._drop_implied_assertions()
        symbol = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        symbol = symbol if symbol[:1].isalpha() and symbol != "lambda" else "function"
        marks = ArrayAttr(map(DictionaryAttr, self._marks)) if any(self._marks) else None
        types = self.block.arg_types, end.operand_types
        module = ModuleOp([function := FuncOp(symbol, types, Region(self.block), arg_attrs=marks)])
        module.location = function.location = end.location
        verify_body(function)
        return module


def _ordered(a: Size, b: Size) -> tuple[Size, Size] | None:
    return (a, b) if is_nonnegative(b - a) else (b, a) if is_nonnegative(a - b) else None


def stray_value() -> HFusionError:
    hint = "return it from the function that made it, or pass it on as an argument"
    return HFusionError("this value belongs to another trace", hint=hint)
