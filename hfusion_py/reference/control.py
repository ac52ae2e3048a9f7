"""The handlers of `scf`."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from hfusion_py.dialect.upstream import gpu, llvm, scf
from hfusion_py.errors import HFusionError
from hfusion_py.reference.frame import Frame, Handler, Held


def _for(op: scf.ForOp, frame: Frame) -> Sequence[Held]:
    lower, upper, step = frame.ints((op.lb, op.ub, op.step))
    if step <= 0 and lower < upper:
        raise HFusionError(f"the step must be positive, not {step}")
    carried, dtype = [frame.held(value) for value in op.iter_args], frame[op.lb].dtype
    for counter in range(lower, upper, max(step, 1)):
        carried = frame.enter(op.body.block, [np.array(counter, dtype), *carried])
    return carried


def _if(op: scf.IfOp, frame: Frame) -> Sequence[Held]:
    region = op.true_region if frame[op.cond] else op.false_region
    return frame.enter(region.block, []) if region.blocks else []


def _while(op: scf.WhileOp, frame: Frame) -> Sequence[Held]:
    carried = [frame.held(value) for value in op.arguments]
    while True:
        goes_on, *passed = frame.enter(op.before_region.block, carried)
        if not goes_on:
            return passed
        carried = frame.enter(op.after_region.block, passed)


HANDLERS: dict[type[Operation], Handler] = {
    gpu.BarrierOp: lambda op, frame: [],
    llvm.AssumeOp: lambda op, frame: [],
    scf.ForOp: _for,
    scf.IfOp: _if,
    scf.WhileOp: _while,
}
