"""Maps a program's values to scalars and UB arrays of the kernel that is being written."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block, SSAValue

from hfusion_py.dialect import ascend
from hfusion_py.dialect.ascend import imperative
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import element_of, is_memref, is_tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.lowering.ascend.programs.arrays import Array, Arrays
from hfusion_py.lowering.ascend.programs.boxes import is_fixed
from hfusion_py.lowering.ascend.programs.builder import (
    ARENA,
    ProgramBuilder,
    array_type,
    local_name,
)
from hfusion_py.lowering.ascend.programs.host import Host
from hfusion_py.lowering.ascend.programs.memory import Plan
from hfusion_py.lowering.builder import VecBuilder, constant_of
from hfusion_py.numerics.elements import I64
from hfusion_py.targets.ascend import BLOCK_BYTES
from hfusion_py.targets.instructions import mnemonic


class Values:
    def __init__(
        self, function: FuncOp, host: Host, builder: ProgramBuilder, arrays: Arrays, plan: Plan
    ) -> None:
        self.function, self.host, self.builder = function, host, builder
        self.arrays, self.plan, self.target = arrays, plan, builder.target
        self.scalars: dict[SSAValue, SSAValue] = {}
        self.views: ChainMap[Array, SSAValue] = ChainMap()
        """The tensor that each array has in this scope."""
        self._emitters: dict[Block, VecBuilder] = {}
        self._numbers: dict[SSAValue, int] = {}

    @property
    def emit(self) -> VecBuilder:
        """Builds scalar ops at the builder's place."""
        block = self.builder.block
        emitter = self._emitters.setdefault(block, VecBuilder(block))
        emitter.location = self.builder.location
        return emitter

    def scalar(self, value: Mixed) -> SSAValue:
        """For a memref, it is the number of its buffer."""
        if not isinstance(value, int) and is_memref(value.type) and is_fixed(value):
            value = self._numbers.setdefault(value, len(self._numbers))
        if isinstance(value, int):
            return self.emit.constant(value, I64)
        return self.scalars.get(value) or self.host.passed(self.host.arguments[value])

    def wide(self, value: Mixed) -> SSAValue:
        return self.emit.convert(self.scalar(value), I64)

    def array(self, value: SSAValue) -> SSAValue:
        array = self.arrays.of[value]
        if array not in self.views:
            self._view(array, self.builder.reserved[ARENA], self.plan.offsets[array])
        return self.views[array]

    def _view(self, array: Array, source: SSAValue, offset: int) -> None:
        view = ascend.ViewOp(source, offset=offset or None, result=array_type(array.element))
        self.views[array] = self.builder.value(view, local_name(array.name))

    def _whole(self, step: str, value: SSAValue, source: SSAValue) -> None:
        """Copies into all of an array, or fills it."""
        array, builder = self.arrays.of[value], self.builder
        dest, sizes = self.array(value), [1, max(array.length, 1)]
        with builder.inside(imperative.ComputeOp(space=sizes, tile=[*sizes, BLOCK_BYTES])):
            builder.add(ascend.CallOp(dest, source, mnemonic=mnemonic(step, array.element.name)))

    def _require(self, holds: SSAValue, message: str, *numbers: SSAValue) -> None:
        if not constant_of(holds):
            self.builder.add(imperative.RequireOp(holds, *numbers, message=message))

    def _variables(self, values: Sequence[SSAValue]) -> list[SSAValue | None]:
        """One for each scalar. An array is its own variable."""

        def variable(value: SSAValue) -> SSAValue:
            zero = self.emit.constant(0, I64 if is_memref(value.type) else element_of(value.type))
            return self.builder.value(imperative.VariableOp(zero, result=zero.type))

        return [None if is_tensor(value.type) else variable(value) for value in values]

    def _assign(
        self,
        dests: Sequence[SSAValue],
        variables: Sequence[SSAValue | None],
        values: Sequence[SSAValue],
    ) -> None:
        for dest, variable, value in zip(dests, variables, values, strict=True):
            if variable:
                self.builder.add(imperative.AssignOp(variable, self.scalar(value)))
            elif self.arrays.of[dest] is not self.arrays.of[value]:
                self._whole("copy", dest, self.array(value))

    def _read(self, values: Sequence[SSAValue], variables: Sequence[SSAValue | None]) -> None:
        """Copies the variables, so that assigning one does not change what the next is given."""
        for value, variable in zip(values, variables, strict=True):
            if variable:
                copy = imperative.VariableOp(variable, result=variable.type)
                self.scalars[value] = self.builder.value(copy)

    @contextmanager
    def _inside(self, op: ascend.RegionOp) -> Iterator[None]:
        self.views = self.views.new_child()
        with self.builder.inside(op):
            yield
        self.views = self.views.parents
