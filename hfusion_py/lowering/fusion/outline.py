"""`hfusion-fuse-ops`: the vendor's form of fusion, in which each kernel is outlined as a function.

It uses the plan of `hfusion-fuse`, but leaves tensor IR that the vendor's tools can take on.

    func.func @f(%x) {                   func.func private @f_0(%x) attributes {hacc.entry} {
      %0 = elemwise_unary ins(%x)          ...the two ops...
      %1 = elemwise_binary ins(%0)  ==>  }
      return %1                          func.func @f(%x) { %1 = call @f_0(%x); return %1 }
    }
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.upstream import tensor
from hfusion_py.dialect.upstream.func import CallOp, FuncOp, ReturnOp
from hfusion_py.dialect.upstream.hacc import FunctionKindAttr
from hfusion_py.lowering.fusion.graph import HostOp, Kernel
from hfusion_py.lowering.fusion.plan import Plan, make_plan
from hfusion_py.lowering.fusion.prepare import prepare
from hfusion_py.lowering.fusion.to_vec.kernel import BOUNDARY
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.modules import functions_of, symbol_names, target_of

FUSED = "hfusion.fused"
"""The attribute of a function that holds one kernel."""


@dataclass(frozen=True)
class OutlinePass(Pass):
    """Outline each kernel as a function, for the vendor's tools."""

    name = "hfusion-fuse-ops"
    LEVEL, NEEDS = Level.TENSOR, (ConvertPass,)
    UNDOES_NEEDS = True

    def run(self, module: ModuleOp) -> None:
        target, taken = target_of(module), symbol_names(module)
        for function in functions_of(module):
            block = function.body.block
            plan = make_plan(block, prepare(block), target, whole_ops=True)
            names = (f"{function.sym_name.data}_{number}" for number in count())
            kernels = _outline(block, plan, (name for name in names if name not in taken))
            taken.update(kernel.sym_name.data for kernel in kernels)
            module.body.block.insert_ops_before(kernels, function)
            if kernels and _KIND in function.attributes:
                function.attributes[_KIND] = FunctionKindAttr("HOST")
                function.attributes.pop("hacc.entry", None)


_KIND = "hacc.function_kind"


def _outline(block: Block, plan: Plan, names: Iterator[str]) -> list[FuncOp]:
    position = {op: number for number, op in enumerate(block.ops)}
    members = {
        unit: sorted(
            {*(instance.op for instance in unit.instances()), *(w.op for w in unit.writes)},
            key=position.__getitem__,
        )
        for unit in plan.units
        if isinstance(unit, Kernel)
    }
    host = [*(unit.op for unit in plan.units if isinstance(unit, HostOp)), *plan.tail]
    places = Counter([*host, *(op for ops in members.values() for op in ops)])
    for op in position:
        block.detach_op(op)
        op.attributes.pop(BOUNDARY, None)

    outliner = _Outliner(plan, places)
    for unit in plan.units:
        if isinstance(unit, Kernel):
            block.add_op(outliner.outline(next(names), unit, members[unit]))
        elif isinstance(unit, HostOp):
            block.add_op(outliner.rewired(unit.op))
    block.add_ops(map(outliner.rewired, plan.tail))
    for op in position:
        if op.parent is None:
            op.drop_all_references()
    return outliner.functions


class _Outliner:
    def __init__(self, plan: Plan, places: Counter[Operation]) -> None:
        self.boundaries, self.places = plan.boundaries, places
        self.functions: list[FuncOp] = []
        self.in_host: dict[SSAValue, SSAValue] = {}
        """For each value that a kernel stores, the call's result."""

    def rewired(self, op: Operation) -> Operation:
        _rewire(op, self.in_host)
        return op

    def outline(self, name: str, kernel: Kernel, ops: list[Operation]) -> CallOp:
        inside = {result for op in ops for result in op.results}
        needs = {op: captured(op) for op in ops}
        inputs = list(dict.fromkeys(v for op in ops for v in needs[op] if v not in inside))
        # A window that the kernel goes on to write beside is not a result.
        covered = {op.dest for op in ops if isinstance(op, tensor.InsertSliceOp)}
        stored = {write.target for write in kernel.writes} - covered
        outputs = [result for op in ops for result in op.results if result in stored]

        body = Block(arg_types=[value.type for value in inputs])
        values: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args, strict=True))
        for value, argument in values.items():
            hint_name(argument, value.name_hint)
        for op in ops:
            if self.places[op] == 1:
                _rewire(placed := op, values)
            else:
                placed = op.clone(values)
            if op in self.boundaries and not stored.isdisjoint(op.results):
                placed.attributes[BOUNDARY] = StringAttr(self.boundaries[op])
            body.add_op(placed)
        end = ReturnOp(*(values.get(value, value) for value in outputs))
        body.add_op(end)

        types = [value.type for value in outputs]
        function = FuncOp(name, (body.arg_types, types), Region(body), "private")
        function.attributes.update(
            {"hacc.entry": UnitAttr(), _KIND: FunctionKindAttr("DEVICE"), FUSED: UnitAttr()}
        )
        self.functions.append(function)
        call = CallOp(name, [self.in_host.get(value, value) for value in inputs], types)
        function.location = end.location = call.location = ops[-1].location
        for value, result in zip(outputs, call.results, strict=True):
            hint_name(result, value.name_hint)
            self.in_host[value] = result
        return call


def _rewire(op: Operation, values: dict[SSAValue, SSAValue]) -> None:
    for user in op.walk() if op.regions else (op,):
        for number, value in enumerate(user.operands):
            if value in values:
                user.operands[number] = values[value]
