"""Marks the vector calls that must wait for earlier ones, so no kernel needs `--cce-auto-sync`.

Queues order the calls with the DMA, and whatever uses the scalar unit sets its own flags.
"""

from xdsl.dialects.builtin import UnitAttr

from hfusion_py.dialect import vec
from hfusion_py.lowering.ascend.slots import slot_of
from hfusion_py.lowering.ascend.stages import stages_of
from hfusion_py.lowering.ascend.steps import SCALAR_LOOP, call_of, is_register
from hfusion_py.targets import AscendTarget

BARRIER = "barrier"
"""The attribute of a call that starts only when all the calls before it have ended."""
_SCRATCH = -1
"""Stands for the slot of the scratch buffer."""


def mark_barriers(kernel: vec.KernelOp, target: AscendTarget) -> None:
    unqueued = {n for n, slot in enumerate(kernel.slots or ()) if slot.role is vec.Role.TEMP}
    for stage in stages_of(kernel):
        # Whichever stage ran last may still be using any slot outside the queues.
        read, written = set[int](), {_SCRATCH, *unqueued}
        for op in stage.ops:
            if SCALAR_LOOP in op.attributes:
                read, written = set(), set()
            if not (call := call_of(op, target)):
                continue
            reads = {
                slot_of(value)
                for value in op.operands
                if isinstance(value.type, vec.TileType) and not is_register(value)
            }
            writes = {slot_of(op.results[0]), *[_SCRATCH] * bool(call.temp or call.joins)}
            if call.spoils:
                writes |= reads
            if written & (reads | writes) or read & writes:
                op.attributes[BARRIER] = UnitAttr()
                read, written = set(), set()
            read |= reads
            written |= writes
