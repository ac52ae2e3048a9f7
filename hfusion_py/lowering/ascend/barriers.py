"""Places every barrier and flag that a kernel's ops need between them, from their effects."""

from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import Effects, Pipe, imperative
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.launches import GroupLaunchesPass
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature

Slots = set[tuple[SSAValue, int]]
_IDLE = vec.TileOp, ascend.ViewOp, imperative.WindowOp, imperative.PeekOp, imperative.RequireOp
"""These touch no UB."""


@dataclass(frozen=True)
class PlaceBarriersPass(AscendPass):
    """Order the ops that touch the same memory, so that no kernel needs `--cce-auto-sync`.

    Queues order the DMA with the vector unit. What is left: a vector call that depends on an
    earlier one (but on the 950, whose hardware waits), the scalar unit's use of UB, stores that may
    overtake each other or a scalar read, and the reset of UB between two kernels.

        ascend.call "exp f32"(%e, %x)             ascend.call "exp f32"(%e, %x)
        ascend.call "abs f32"(%a, %y)       ==>   ascend.call "abs f32"(%a, %y)
        ascend.call "add f32"(%s, %e, %a)         ascend.barrier vector
                                                  ascend.call "add f32"(%s, %e, %a)
    """

    name = "ascend-place-barriers"
    NEEDS = (GroupLaunchesPass,)

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        for device in ascend.devices_of(module).values():
            for kernel in device.kernels.values():
                _order_arrays(kernel, target)
                _order_scalar_loops(kernel)
                _order_stores(kernel)
                if Feature.ORDERS_CALLS not in target.features:
                    _order_calls(kernel.body.block, _InFlight())
            for launch in device.launches:
                for reset in list(launch.find(ascend.ResetOp)):
                    _put(ascend.BarrierOp(pipe=Pipe.ALL), reset)


def _put(new: ascend.AscendOp, op: Operation, *, after: bool = False) -> None:
    """Inserts `new` before or after `op`, unless an equal barrier or flag is already there."""
    near = op.next_op if after else op.prev_op
    while isinstance(near, ascend.BarrierOp | ascend.FlagOp):
        if near.properties == new.properties:
            return
        near = near.next_op if after else near.prev_op
    new.location = op.location
    Rewriter.insert_op(new, InsertPoint.after(op) if after else InsertPoint.before(op))


def _outermost(op: ascend.AscendOp, kind: type[ascend.AscendOp]) -> ascend.AscendOp:
    while around := op.enclosing(kind):
        op = around
    return op


def _order_arrays(kernel: ascend.KernelOp, target: AscendTarget) -> None:
    """In a program, the vector pipe orders every access to an array that lies in no queue."""

    def is_unqueued(op: Operation | None) -> bool:
        roots = ascend.memory_behind(op.tensor) if isinstance(op, imperative.BoxOp) else ()
        return any(isinstance(root.type, ascend.BufferType) for root, _ in roots)

    def is_joined(first: Operation | None, second: Operation | None) -> bool:
        loads = [op for op in (first, second) if isinstance(op, imperative.LoadBoxOp)]
        return len(loads) == 2 and all(is_unqueued(op) and not op.picks for op in loads)

    for block in dict.fromkeys(op.parent for op in kernel.find(imperative.BoxOp)):
        ops = [op for op in (block.ops if block else ()) if not isinstance(op, _IDLE)]
        for before, op, after in zip([None, *ops], ops, [*ops[1:], None], strict=False):
            if is_unqueued(op):
                pipe = Pipe.LOAD if isinstance(op, imperative.LoadBoxOp) else Pipe.STORE
                if not is_joined(before, op):
                    _put(ascend.FlagOp(pipe=pipe, after=Pipe.VECTOR), op)
                if not is_joined(op, after):
                    _put(ascend.FlagOp(pipe=Pipe.VECTOR, after=pipe), op, after=True)
    # Arrays overlap at different offsets, so a kernel waits for all the calls before it.
    for op in (
        () if Feature.ORDERS_CALLS in target.features else [*kernel.find(imperative.ComputeOp)]
    ):
        _put(
            ascend.BarrierOp(pipe=Pipe.VECTOR),
            next(x for x in op.body.ops if not isinstance(x, _IDLE)),
        )


def _order_scalar_loops(kernel: ascend.KernelOp) -> None:
    """Puts flags around each scalar loop that uses UB, to order it with the vector unit."""
    accesses = (op for op in kernel.walk() if isinstance(op, ascend.GetOp | ascend.SetOp))
    reads = (op for op in kernel.find(ascend.ReadOp) if op.enclosing(imperative.ComputeOp))
    for loop in dict.fromkeys(_outermost(op, ascend.LanesOp) for op in (*accesses, *reads)):
        _put(ascend.FlagOp(pipe=Pipe.SCALAR, after=Pipe.VECTOR), loop)
        _put(ascend.FlagOp(pipe=Pipe.VECTOR, after=Pipe.SCALAR), loop, after=True)


def _order_stores(kernel: ascend.KernelOp) -> None:
    """Plain stores of one kernel never overlap, so only atomic and colliding ones must wait."""
    read = {op.array for op in kernel.find(ascend.ReadOp)}
    stored: set[tuple[Operation | None, SSAValue]] = set()
    for store in list(kernel.find(ascend.StoreOp)):
        place, atomic = (
            (store.enclosing(ascend.StageOp), store.array),
            store.enclosing(ascend.AtomicOp),
        )
        if store.array in read:
            _put(ascend.FlagOp(pipe=Pipe.STORE, after=Pipe.SCALAR), store)
        if atomic and place in stored:
            _put(ascend.BarrierOp(pipe=Pipe.STORE), atomic)
        if store.collides:
            _put(ascend.BarrierOp(pipe=Pipe.STORE), store)
            for load in [op for op in kernel.find(ascend.LoadOp) if op.array is store.array]:
                _put(ascend.FlagOp(pipe=Pipe.LOAD, after=Pipe.STORE), load)
        stored.add(place)


@dataclass
class _InFlight:
    """The slots that vector calls since the last barrier may still be reading or writing."""

    reads: Slots = field(default_factory=set)
    writes: Slots = field(default_factory=set)
    any_buffer: bool = False
    """Any stage may have run before this one, so at first every plain buffer counts as written."""

    def clear(self) -> None:
        self.reads, self.writes, self.any_buffer = set(), set(), False

    def admit(self, op: Operation, effects: Effects) -> None:
        if effects.pipe is not Pipe.VECTOR:
            return
        reads, writes = (
            Slots().union(*map(ascend.memory_behind, values))
            for values in (effects.reads, effects.writes)
        )
        touched = reads | writes
        is_plain = any(isinstance(root.type, ascend.BufferType) for root, _ in touched)
        conflicts = touched & self.writes or writes & self.reads or (self.any_buffer and is_plain)
        if conflicts and not effects.waits:
            _put(ascend.BarrierOp(pipe=Pipe.VECTOR), op)
            self.clear()
        self.reads |= reads
        self.writes |= writes


def _order_calls(block: Block, running: _InFlight) -> None:
    for op in list(block.ops):
        if isinstance(op, ascend.BarrierOp) and op.pipe.data in (Pipe.VECTOR, Pipe.ALL):
            running.clear()
        elif isinstance(op, ascend.FlagOp) and op.after.data is Pipe.VECTOR:
            if op.pipe.data is Pipe.SCALAR:  # The scalar unit issues every later call.
                running.clear()
        elif isinstance(op, ascend.StageOp):
            _order_calls(op.body.block, _InFlight(any_buffer=True))
            running.any_buffer = True
        elif isinstance(op, ascend.RegionOp):
            # The body may be skipped. A loop's body is visited twice, to find loop-carried hazards;
            # its stages already assume the worst.
            is_loop = isinstance(op, ascend.LanesOp | ascend.EachPartOp)
            for _ in range(1 + is_loop):
                inner = _InFlight({*running.reads}, {*running.writes}, running.any_buffer)
                _order_calls(op.body.block, inner)
                running.reads |= inner.reads
                running.writes |= inner.writes
        elif isinstance(op, ascend.AscendOp) and (effects := op.effects):
            running.admit(op, effects)
