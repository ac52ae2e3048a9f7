"""A kernel as stages: each sweep, and the ops before, between and after them."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.lowering.sweeps import streamed
from hfusion_py.numerics.functions import FUNCTIONS


@dataclass
class Stage:
    sweep: vec.SweepOp | None
    ops: list[Operation] = field(default_factory=list)


def cost(op: Operation) -> int:
    return FUNCTIONS[op.function].cost if isinstance(op, vec.MapOp) else 1


class Stages:
    """Sweeps have the odd places in `all`."""

    def __init__(self, kernel: vec.KernelOp) -> None:
        if kernel.is_resident:
            kernel = streamed(kernel, kernel.sym_name.data)
        self.kernel, self.reduced, self.sizes = kernel, kernel.reduced, kernel.sizes
        self.all = [Stage(None)]
        for op in kernel.body.block.ops:
            if isinstance(op, vec.SweepOp):
                *body, _ = op.body.block.ops
                self.all += [Stage(op, body), Stage(None)]
            else:
                self.all[-1].ops.append(op)
        ops = [op for stage in self.all for op in stage.ops]
        self.views = {op: op.view for op in ops if isinstance(op, vec.ViewOp)}
        self.cost = sum(map(cost, ops))

        self.along_columns: set[Operation] = set()
        """The ops that change from one column to the next, or that every column counts in."""
        for op in ops:
            if (
                isinstance(op, vec.ReduceOp)
                or (op in self.views and self.views[op].strides[-1] != 0)
                or any(self._is_along_columns(value) for value in op.operands)
            ):
                self.along_columns.add(op)
        self.shared = self._shared()
        """The values from outside the sweeps that a later stage uses."""
        self.repeats = self._repeats()
        """For a costly value in a sweep, the equal one that an earlier sweep computes."""

    @property
    def reduces_columns(self) -> bool:
        return len(self.sizes) - 1 in self.reduced

    def _is_along_columns(self, value: SSAValue) -> bool:
        if isinstance(value.owner, vec.SweepOp):
            return not self.reduces_columns
        return value.owner in self.along_columns

    def _shared(self) -> list[SSAValue]:
        home: dict[SSAValue, int] = {}
        shared: dict[SSAValue, None] = {}
        for number, stage in enumerate(self.all):
            for op in stage.ops:
                shared.update((v, None) for v in op.operands if home.get(v, number) != number)
                if not isinstance(op, vec.ConstantOp):
                    home.update(dict.fromkeys(op.results, number))
            if stage.sweep:
                home.update(dict.fromkeys(stage.sweep.results, number + 1))
        return list(shared)

    def _repeats(self) -> dict[SSAValue, SSAValue]:
        first: dict[Hashable, SSAValue] = {}
        original: dict[SSAValue, SSAValue] = {}
        costly: set[SSAValue] = set()
        repeats: dict[SSAValue, SSAValue] = {}
        for stage in self.all[1::2] if len(self.all) > 3 else ():
            for op in stage.ops:
                if not op.results or isinstance(op, vec.ReduceOp):
                    continue
                (value,) = op.results
                operands = tuple(original.get(operand, operand) for operand in op.operands)
                key = op.name, operands, value.type, *op.properties.values()
                original[value] = first.setdefault(key, value)
                if op in self.along_columns and (cost(op) > 1 or costly.intersection(op.operands)):
                    costly.add(value)
                    earlier = original[value].owner
                    if isinstance(earlier, Operation) and earlier.parent is not op.parent:
                        repeats[value] = original[value]
        needed = {op for stage in self.all[1::2] for op in needed_ops(stage.ops, repeats)}
        return {value: earlier for value, earlier in repeats.items() if value.owner in needed}


def needed_ops(ops: Iterable[Operation], given: dict[SSAValue, SSAValue]) -> list[Operation]:
    """What a sweep's stores and reductions need, if the `given` values need no operands."""
    wanted: set[SSAValue] = set()
    needed = []
    for op in reversed(list(ops)):
        if isinstance(op, vec.StoreOp | vec.ReduceOp) or op.results[0] in wanted:
            needed.append(op)
            if not any(result in given for result in op.results):
                wanted.update(op.operands)
    return needed[::-1]
