"""Kernels that are being edited or built, together with what the host is to pass them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import chain, count

from xdsl.dialects.builtin import IndexType, StringAttr, UnitAttr
from xdsl.ir import Attribute, Block, BlockArgument, SSAValue

from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import int_array, known
from hfusion_py.dialect.effects import erase, erase_dead
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import element_of, static_sizes, tensor_type
from hfusion_py.lowering.ascend.tables import LONGEST_AXIS, TOO_LONG
from hfusion_py.lowering.builder import VecBuilder
from hfusion_py.lowering.cpu.slots import assign_cpu_slots
from hfusion_py.lowering.cpu.tiles import SMALLEST_TILE
from hfusion_py.numerics.elements import Element


class Host(SizeBuilder):
    """Builds in the host function ahead of a launch. `guard` goes on each launch that it adds."""

    def __init__(self, launch: vec.LaunchOp) -> None:
        assert launch.parent is not None
        super().__init__(launch.parent)
        self.before, self.location, self.guard = launch, launch.location, launch.guard

    def product(self, sizes: Sequence[Mixed]) -> Mixed:
        return reduce(partial(self.compute, "mul"), sizes) if sizes else 1

    def dense_strides(self, sizes: Sequence[Mixed]) -> list[Mixed]:
        return [self.product(sizes[axis + 1 :]) for axis in range(len(sizes))]

    def array(self, length: Mixed, element: Element) -> SSAValue:
        return self.insert(vec.AllocOp([length], tensor_type(known([length]), element))).result

    def require_short(self, size: Mixed) -> None:
        if not isinstance(size, int) or size > LONGEST_AXIS:
            self.insert(vec.CheckOp("inside", [0, size, 1, LONGEST_AXIS], TOO_LONG))


class Draft:
    def __init__(self, kernel: vec.KernelOp, passed: Sequence[SSAValue], host: Host) -> None:
        self.kernel, self.block, self.host = kernel, kernel.body.block, host
        self.passed = dict[SSAValue, SSAValue](zip(self.block.args, passed, strict=True))
        checks = (op for op in kernel.body_ops() if isinstance(op, vec.IndexOp))
        self._checks = [op for op in checks if op.result.first_use]

    def prune(self) -> None:
        """Erases what is dead. So is the check of an index whose users another kernel has taken."""
        erase_dead(self.block)
        for check in reversed(self._checks):
            if check.parent and not check.result.first_use:
                erase(check)
                erase_dead(self.block)

    def copy(self) -> Draft:
        return Draft(self.kernel.clone(), [self.passed[x] for x in self.block.args], self.host)

    def routine(self, sizes: Sequence[Mixed], reduced: Sequence[int]) -> tuple[Draft, VecBuilder]:
        """A new, empty routine, and the builder of its body."""
        dynamic = [size for size in sizes if not isinstance(size, int)]
        block = Block(arg_types=[IndexType()] * len(dynamic))
        kernel = vec.KernelOp(self.kernel.sym_name.data, known(sizes), reduced, block)
        builder = VecBuilder(block)
        kernel.location = builder.location = self.host.location
        kernel.attributes[vec.ROUTINE], kernel.progress = UnitAttr(), vec.Progress.LEGAL
        return Draft(kernel, dynamic, self.host), builder

    def outside(self, index: vec.Index) -> Mixed:
        """What the host has for a size or a stride of the kernel."""
        return index if isinstance(index, int) else self.passed[index]

    def inside(self, index: Mixed) -> vec.Index:
        if isinstance(index, int):
            return index
        return self._argument(index, IndexType(), len(self.kernel.index_args))

    def view(self, offset: Mixed, strides: Sequence[Mixed]) -> vec.View:
        return vec.View(self.inside(offset), tuple(map(self.inside, strides)))

    def buffer(self, array: SSAValue) -> SSAValue:
        return self._argument(array, vec.BufferType(element_of(array.type)), len(self.block.args))

    def _argument(self, value: SSAValue, type: Attribute, place: int) -> SSAValue:
        for argument, passed in self.passed.items():
            if passed is value and argument.type == type:
                return argument
        self.passed[argument := self.block.insert_arg(type, place)] = value
        return argument

    def set_columns(self, columns: Mixed) -> None:
        sizes = known(self.kernel.sizes[:-1])
        if not isinstance(columns, int):
            self.passed[self.block.insert_arg(IndexType(), sizes.count(None))] = columns
        self.kernel.static_sizes = int_array(static_sizes([*sizes, *known([columns])]))


def launch(
    forms: Sequence[Draft], beside: vec.KernelOp, suffix: str | None = None
) -> vec.LaunchOp | None:
    """Launches a kernel, or its two forms, without what they no longer use, if they do anything.

    With a `suffix` they are new to the module, and go before `beside`.
    """
    for form in forms:
        form.prune()
    first, module = forms[0], beside.parent
    if not any(isinstance(op, vec.WriteOp | vec.IndexOp) for op in first.kernel.body_ops()):
        return None
    sizes = known(first.kernel.sizes).count(None)
    for arguments in list(zip(*(form.block.args for form in forms), strict=True))[sizes:]:
        for argument in () if any(x.first_use for x in arguments) else arguments:
            assert isinstance(argument, BlockArgument)
            argument.block.erase_arg(argument)
    for form, ending in zip(forms, ("", "_streamed"), strict=False) if suffix else ():
        assert module is not None
        taken = {str(getattr(op, "sym_name", "")) for op in module.ops}
        stem = f"{beside.sym_name.data}_{suffix}"
        names = (StringAttr(f"{stem}{n}{ending}") for n in chain([""], count(2)))
        form.kernel.sym_name = next(name for name in names if str(name) not in taken)
        module.insert_op_before(form.kernel, beside)
    if vec.ROUTINE in first.kernel.attributes:
        assign_cpu_slots(first.kernel)
        first.kernel.tile_elements = SMALLEST_TILE
    passed = [first.passed[argument] for argument in first.block.args]
    called = [form.kernel.sym_name.data for form in forms]
    return first.host.insert(vec.LaunchOp(called, passed, first.host.guard))
