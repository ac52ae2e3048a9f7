"""The reference's handlers, each with the checks that go around it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import root_of, written_operands
from hfusion_py.dialect import tile
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.upstream import memref, scf, tensor
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.reductions import identity
from hfusion_py.reference.accesses import MASK_HINT, corner, extent, lanes_of, mask_of, padded
from hfusion_py.reference.frame import Frame, Handler, Held
from hfusion_py.reference.handlers import HANDLERS
from hfusion_py.reference.views import Lanes, MemRefView
from hfusion_py.sanitizer.history import SEVERAL, History, Record, address_of
from hfusion_py.sanitizer.taints import CLEAN, Cause, Taints

_OTHER = "give the load a value for its masked lanes, or keep them out of the result"
_RACE = "programs run in any order: give each its own elements, or use an atomic"


class Pointer(NamedTuple):
    label: str
    view: MemRefView
    history: History | None

    def element(self, address: int) -> str:
        return f"element {address - self.view.offset} of {self.label}"

    def outside(self, address: int) -> str:
        count = self.view.buffer.size
        if 0 <= address < count:
            return (
                f"{self.element(address)}, which is in the tensor's storage but not in the tensor"
            )
        return f"{self.element(address)}, {extent(self.view.offset, count)}"

    def holds(self, lanes: Lanes) -> Array:
        is_own = self.view.is_own
        return lanes.inside if is_own is None else Lanes(is_own, lanes.addresses).read()


class Watch:
    """Over one launch, whose programs run one after another."""

    def __init__(self, pointers: Mapping[SSAValue, Pointer], name_of: Callable[[int], str]) -> None:
        self._pointers, self._name_of = pointers, name_of
        self._writes: dict[Operation, int] = {}
        self._steering: dict[Operation, bool] = {}
        self.has_late_change = False
        """Whether a program changed what an earlier one read. A second pass taints that read."""
        own: dict[type[Operation], Callable[..., Sequence[Held]]] = {
            memref.AllocOp: self._alloc,
            memref.CopyOp: self._copy,
            scf.ForOp: self._control,
            scf.IfOp: self._control,
            scf.WhileOp: self._control,
            tile.AtomicOp: self._atomic,
            tile.LoadOp: self._load,
            tile.StoreOp: self._store,
        }
        self.handlers: dict[type[Operation], Handler] = {
            kind: partial(own.get(kind, self._compute), handler)
            for kind, handler in HANDLERS.items()
        }

    def start(self, program: int) -> None:
        self._program, self._taints = program, Taints()
        self._locals: dict[int, Array] = {}
        """The taints of each buffer that the program has allocated, by its address."""
        self._has_waited = False
        """Whether an atomic's old value has steered it. It then follows what others released."""
        self._unreleased: list[tuple[Record, Array]] = []
        """What it has done since its last atomic."""

    def finish(self, end: Operation, results: Sequence[Held]) -> None:
        for held in results:
            self._refuse(
                self._taints.of(held), end, lambda lane: f"reaches element {lane} of a result"
            )
        for record, cells in self._unreleased:
            record.is_unreleased[cells] = True

    def _note(self, record: Record, cells: Array, op: int = 0) -> None:
        record.note(cells, self._program, op)
        self._unreleased.append((record, cells))

    # Values

    def _taint(self, value: SSAValue | None, frame: Frame) -> Array:
        return CLEAN if value is None else self._taints.of(frame.held(value))

    def _compute(self, handler: Handler, op: Operation, frame: Frame) -> Sequence[Held]:
        results = self._taints.spread(op, frame, handler(op, frame))
        self._check_conditions(op, results)
        for memory in written_operands(op):  # Of any other op, we trust what it writes.
            lanes = frame.view(memory).lanes
            if (local := self._locals.get(address_of(lanes.buffer))) is not None:
                Lanes(local, lanes.addresses).write(CLEAN)
        return results

    def _check_conditions(self, op: Operation, results: Sequence[Held]) -> None:
        for result, held in zip(op.results, results, strict=False):
            if (taint := self._taints.of(held)) is not CLEAN:
                for use in result.uses:
                    if isinstance(use.operation, scf.ConditionOp) and not use.index:
                        self._refuse(taint, use.operation, lambda _: "decides a loop")

    def _control(self, handler: Handler, op: Operation, frame: Frame) -> Sequence[Held]:
        for value in op.operands[: len(op.operands) - len(getattr(op, "inits", ()))]:
            kind = "branch" if isinstance(op, scf.IfOp) else "loop"
            self._refuse(self._taint(value, frame), op, lambda _: f"decides a {kind}")  # noqa: B023
        return handler(op, frame)

    def _refuse(self, taint: Array, user: Operation, use: Callable[[int], str]) -> None:
        """`use` says what becomes of a lane."""
        if taint.any():
            lane = int(np.flatnonzero(taint)[0])
            cause, origin = self._taints.cause_of(int(taint.flat[lane]))
            what = f"{cause.describe(origin)}, and that {use(lane)} at {location_of(user)}"
            raise self._error(cause.op, what, cause.hint)

    def _error(self, op: Operation, what: str, hint: str) -> HFusionError:
        return error_at(op, f"{self._name_of(self._program)} {what}", hint)

    # Memory

    def _pointer(self, memory: SSAValue, lanes: Lanes) -> Pointer | None:
        same = (
            p
            for p in self._pointers.values()
            if address_of(p.view.buffer) == address_of(lanes.buffer)
        )
        return self._pointers.get(root_of(memory)) or next(same, None)

    def _rival(self, record: Record, cell: int) -> str:
        program, op = record.program[cell], list(self._writes)[record.op[cell]]
        who = "another program" if program == SEVERAL else self._name_of(program)
        return f"which {who} writes at {location_of(op)}"

    def _read(
        self, op: Operation, memory: SSAValue, lanes: Lanes, on: Array | bool = True
    ) -> Array:
        """The taints of what the lanes that are on hold."""
        pointer, addresses = self._pointer(memory, lanes), lanes.addresses
        if pointer is None:
            local = self._locals.get(address_of(lanes.buffer))
            return CLEAN if local is None else Lanes(local, addresses).read()

        def strayed(lane: int) -> str:
            return f"reads out of bounds, {pointer.outside(addresses.flat[lane])}"

        inside = pointer.holds(lanes) & on
        if (strays := on & ~inside).any() and not tile.is_speculative(op):
            raise self._error(op, strayed(int(np.flatnonzero(strays)[0])), MASK_HINT)
        taint = self._taints.new(strays, Cause(op, strayed, MASK_HINT))
        if (history := pointer.history) is None or not inside.any():
            return taint
        cells = history.cells(lanes.buffer, np.where(inside, addresses, 0))
        self._note(history.reads, cells[inside])
        is_raced = history.changes.has_other(cells, self._program, self._has_waited)
        is_raced &= history.last_storer[cells] != self._program

        def raced(lane: int) -> str:
            cell = cells.reshape(addresses.size, -1)[lane][
                is_raced.reshape(addresses.size, -1)[lane]
            ][0]
            rival = self._rival(history.changes, cell)
            return f"races: it reads {pointer.element(addresses.flat[lane])}, {rival}"

        return np.maximum(
            taint, self._taints.new(is_raced.any(-1) & inside, Cause(op, raced, _RACE))
        )

    def _write(
        self,
        op: Operation,
        memory: SSAValue,
        lanes: Lanes,
        on: Array,
        taint: Array,
        run: Callable[[], Any],
    ) -> Any:
        """Checks the lanes that are on, and has `run` write them."""
        pointer, buffer, addresses = self._pointer(memory, lanes), lanes.buffer, lanes.addresses[on]
        taint = np.broadcast_to(taint, on.shape)[on]
        if pointer is None:
            if (local := self._locals.get(address_of(buffer))) is not None:
                Lanes(local, addresses).write(taint)
            return run()
        if (outside := addresses[~pointer.holds(lanes)[on]]).size:
            raise self._error(op, f"writes out of bounds, {pointer.outside(outside[0])}", MASK_HINT)
        self._refuse(taint, op, lambda lane: f"reaches {pointer.element(addresses[lane])}")
        bits = buffer.view(BY_DTYPE[buffer.dtype].unsigned_dtype)
        before, results = bits[addresses], run()
        if pointer.history:
            self._note_write(op, pointer, pointer.history, addresses, bits[addresses] != before)
        return results

    def _note_write(
        self, op: Operation, pointer: Pointer, history: History, addresses: Array, changes: Array
    ) -> None:
        """Programs may store the same value or an atomic's old one, and may all use atomics."""
        program, number = self._program, self._writes.setdefault(op, len(self._writes))
        cells = history.cells(pointer.view.buffer, addresses)
        is_atomic, changed = isinstance(op, tile.AtomicOp), cells[changes]
        rivals = [] if is_atomic else [history.atomics]
        if not (isinstance(op, tile.StoreOp) and _is_old_value(op.value)):
            rivals.insert(0, history.stores)
        for record in rivals:
            if (
                clashes := record.has_other(cells, program, self._has_waited) & changes[:, None]
            ).any():
                element = pointer.element(addresses[np.nonzero(clashes)[0][0]])
                rival = self._rival(record, cells[clashes][0])
                raise self._error(op, f"races: it writes {element}, {rival}", _RACE)
        self.has_late_change |= bool(history.reads.has_other(changed, program).any())
        self._note(history.changes, changed, number)
        self._note(history.atomics if is_atomic else history.stores, cells, number)
        if not is_atomic:
            history.last_storer[cells] = program

    def _alloc(self, handler: Handler, op: memref.AllocOp, frame: Frame) -> Sequence[Held]:
        results = handler(op, frame)
        buffer = MemRefView.of(results[0]).buffer
        cause = Cause(op, lambda lane: f"leaves lane {lane} of a tile undefined", _OTHER)
        taint = self._taints.new(np.ones(buffer.shape, bool), cause)
        self._locals[address_of(buffer)] = np.broadcast_to(taint, buffer.shape).copy()
        return results

    def _address_taint(self, op: tile.AccessOp, frame: Frame) -> Array:
        return np.asarray(np.maximum(self._taint(op.memory, frame), self._taint(op.indices, frame)))

    def _load(self, handler: Handler, op: tile.LoadOp, frame: Frame) -> Sequence[Held]:
        lanes, on = lanes_of(op, frame), mask_of(op, frame)
        shape, pointer = lanes.addresses.shape, self._pointer(op.memory, lanes)
        taint = np.maximum(self._read(op, op.memory, lanes, on), self._address_taint(op, frame))
        taint = padded(np.broadcast_to(taint, shape), op, self._taint(op.padding, frame))
        (result,), is_off = handler(op, frame), padded(~on, op, op.padding is None)
        if is_off.any():
            source = f" from {pointer.label}" if pointer else ""

            def unpadded(lane: int) -> str:
                return f"loads a tile{source} whose lane {lane} is masked off, and so undefined"

            taint = np.maximum(taint, self._taints.new(is_off, Cause(op, unpadded, _OTHER)))
        self._check_conditions(op, results := [self._taints.put(result, taint)])
        return results

    def _copy(self, handler: Handler, op: memref.CopyOp, frame: Frame) -> Sequence[Held]:
        taint = self._read(op, op.source, frame.view(op.source).lanes)
        (values,), dest = handler(op, frame), frame.view(op.dest)
        assert isinstance(values, np.ndarray)
        taint = np.maximum(taint, np.maximum(*(self._taint(value, frame) for value in op.operands)))
        self._write(
            op, op.dest, dest.lanes, np.ones(dest.shape, bool), taint, partial(dest.write, values)
        )
        return ()

    def _stored(self, handler: Handler, op: tile.WriteOp, frame: Frame, on: Array) -> Any:
        def of_lanes(value: SSAValue | None) -> Array:
            return corner(self._taint(value, frame), on.shape)

        self._refuse(of_lanes(op.mask), op, lambda _: "decides the mask of a store")
        self._refuse(
            np.where(on, self._address_taint(op, frame), 0), op, lambda _: "decides an address"
        )
        taint = np.maximum(of_lanes(op.value), of_lanes(getattr(op, "expected", None)))
        return self._write(
            op, op.memory, lanes_of(op, frame), on, taint, partial(handler, op, frame)
        )

    def _store(self, handler: Handler, op: tile.StoreOp, frame: Frame) -> Sequence[Held]:
        self._stored(handler, op, frame, mask_of(op, frame))
        return ()

    def _atomic(self, handler: Handler, op: tile.AtomicOp, frame: Frame) -> Sequence[Held]:
        on = mask = mask_of(op, frame)
        if op.function and tile.is_speculative(op):
            # triton-ascend masks an atomic by giving it a value that changes nothing.
            value = corner(frame[op.value], mask.shape)
            is_idle = value == identity(op.function, BY_DTYPE[value.dtype])
            on = mask & ~(is_idle & (corner(self._taint(op.value, frame), mask.shape) == 0))
        results: Sequence[Held] = self._stored(handler, op, frame, np.asarray(on))
        self._unreleased.clear()
        if op not in self._steering:
            self._steering[op] = bool(op.result and _steers(op.result))
        self._has_waited |= self._steering[op]
        if op.other is None:
            return results
        taint = np.broadcast_to(self._taint(op.other, frame), results[0].shape).copy()
        corner(taint, mask.shape)[mask & lanes_of(op, frame).inside] = 0
        return [self._taints.put(results[0], taint)]


def _is_old_value(value: SSAValue) -> bool:
    """An atomic's result depends on the order of programs anyway, whichever of them stores last."""
    while isinstance(value.owner, tensor.ExtractOp | tensor.ExtractSliceOp):
        value = value.owner.source
    return isinstance(value.owner, tile.AtomicOp)


def _steers(value: SSAValue) -> bool:
    """Whether the value can decide a branch, a loop or a mask, as when a program waits on it."""
    values = [value]
    for each in values:
        for use in each.uses:
            op, parent = use.operation, use.operation.parent_op()
            if isinstance(op, scf.IfOp | scf.ConditionOp | scf.ForOp):
                if use.index < (3 if isinstance(op, scf.ForOp) else 1):
                    return True
            elif isinstance(op, tile.AccessOp) and each in (op.mask, op.memory):
                view = op.memory.owner
                if each is op.mask or not set(getattr(view, "sizes", ())).isdisjoint(values):
                    return True
            around = parent if parent and op.next_op is None else op
            passed = [v for region in around.regions for block in region.blocks for v in block.args]
            values += [v for v in (*around.results, *passed) if v not in values]
    return False
