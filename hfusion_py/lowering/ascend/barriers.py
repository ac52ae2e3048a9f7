"""Places every barrier and flag that a kernel's ops need between them, from their effects."""

from dataclasses import dataclass, field

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from hfusion_py.dialect import ascend
from hfusion_py.dialect.ascend import Effects, Pipe
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.launches import GroupLaunchesPass
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature

Slots = set[tuple[SSAValue, int]]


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


def _order_scalar_loops(kernel: ascend.KernelOp) -> None:
    """Puts flags around each scalar loop that uses UB, to order it with the vector unit."""
    accesses = (op for op in kernel.walk() if isinstance(op, ascend.GetOp | ascend.SetOp))
    for loop in dict.fromkeys(_outermost(op, ascend.LanesOp) for op in accesses):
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
