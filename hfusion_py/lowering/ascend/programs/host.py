"""The host side of a program: it computes the kernel's arguments, and launches it once."""

from functools import reduce

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, Block, SSAValue

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.base.syntax import int_array
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.names import hint_name, name_argument
from hfusion_py.dialect.types import INDEX, element_of, is_shaped, mlir_type, static_sizes
from hfusion_py.dialect.upstream.arith_casts import IndexCastOp
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.lowering.ascend.convert.builder import scalar_type
from hfusion_py.numerics.elements import I64
from hfusion_py.passes.rewrite import Rewriter


class Host(Rewriter):
    """Builds the function's new body, and the kernel that it launches once for each program."""

    def __init__(self, function: FuncOp, name: str) -> None:
        old = function.body.block
        super().__init__(Block(arg_types=old.arg_types))
        self.location = function.location
        self.arguments: dict[SSAValue, SSAValue] = dict(zip(old.args, self.block.args, strict=True))
        for before, after in self.arguments.items():
            name_argument(after, before.name_hint)
        self.stub = vec.KernelOp(name, [None, 1], [], Block(arg_types=[INDEX]))
        self.kernel = ascend.KernelOp(
            arguments=[INDEX], sym_name=name, space=self.stub.static_sizes
        )
        self.stub.location = self.kernel.location = function.location
        self._passed: dict[SSAValue, SSAValue] = {}

    def passed(self, value: SSAValue) -> SSAValue:
        """The kernel's argument for a value of the host."""
        if value.type == INDEX:
            value = self.add(IndexCastOp(value, mlir_type(I64)))
        if value not in self._passed:
            element = element_of(value.type)
            type: Attribute = (
                vec.BufferType(element) if is_shaped(value.type) else scalar_type(element)
            )
            for kernel in self.stub, self.kernel:
                own = kernel.body.block.insert_arg(type, len(self._passed) + 1)
                hint_name(own, value.name_hint)
            self._passed[value] = own
        return self._passed[value]

    def product(self, factors: list[Mixed]) -> Mixed:
        return reduce(lambda a, b: self.compute("mul", a, b), [1, *factors])

    def launch(self, programs: Mixed, weight: int) -> vec.LaunchOp:
        """A program is a row of the kernel's space. Its `weight` columns stand for its work."""
        self.kernel.space = self.stub.static_sizes = int_array(static_sizes([None, weight]))
        written = [array.index for array in self.kernel.written()]
        self.stub.attributes.update({vec.ROUTINE: UnitAttr(), vec.STANDS_IN: int_array(written)})
        self.stub.progress, self.stub.slots = vec.Progress.LEGAL, []
        arguments = [self.index(programs), *self._passed]
        return self.insert(vec.LaunchOp([self.stub.sym_name.data], arguments))
