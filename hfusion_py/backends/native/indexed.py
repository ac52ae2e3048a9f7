"""Gathers, scatters and checks of indices. A lane that is off touches no memory."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, cast

from xdsl.ir import SSAValue

from hfusion_py.analysis.loop_nest import LoopNest, element_bytes
from hfusion_py.analysis.stages import colliding_axes
from hfusion_py.backends.native import maps, memory
from hfusion_py.backends.native.frame import CallFrame
from hfusion_py.backends.native.ir import BIT, INDEX, Type, Value, select
from hfusion_py.backends.native.walk import Carried, Walk
from hfusion_py.dialect import vec


class _Reach(NamedTuple):
    address: Value
    """The first lane's address or, if the indices differ between lanes, a vector of addresses."""
    step: Value
    is_whole: Value | None
    """A cheap proof that every lane is on."""
    mask: Callable[[], Value] | None
    """Builds the mask of the lanes in range. None if they are always all on or all off."""


def _is_inside(index: Value, extent: Value) -> Value:
    """Compares at the index's own width, if the extent is known to fit that."""
    if extent.known is not None and 0 <= extent.known < 1 << index.type.bits - 1:
        return index.below(extent.known)
    return index.resize(64).below(extent)


class Indexer:
    def __init__(
        self,
        frame: CallFrame,
        walk: Walk,
        nest: LoopNest,
        lanes: int,
        value: Callable[[SSAValue], Value],
    ) -> None:
        self._frame, self._walk, self._nest, self._lanes = frame, walk, nest, lanes
        self._code, self._value = frame.code, value

    def _reach(self, op: vec.MemoryOp, counts_up: bool) -> _Reach:
        """With `counts_up`, the index that differs between lanes is known to step by 1."""
        code, walk, frame, lanes = self._code, self._walk, self._frame, self._lanes
        position, step = walk.position(op), walk.step(op)
        is_whole: Value | None = code.constant(BIT, 1)
        masks: list[Callable[[], Value]] = []
        offsets: list[Value] = []
        for lookup in op.lookups:
            stride, extent = frame.index(lookup.stride), frame.index(lookup.extent)
            extent = extent if (extent.known or 0) > 0 else extent.intrinsic("smax", 0)
            number, owner = self._value(lookup.index), lookup.index.owner
            if lookup.index not in self._nest.by_column:
                first = number.lane(0).resize(64)
                inside = first.below(extent)
            elif counts_up or vec.window_of(lookup):
                first, along = number.lane(0).resize(64), code.index(1)
                if vec.window_of(lookup) and isinstance(owner, vec.IotaOp):
                    first, along = walk.position(owner), walk.step(owner)
                step += along * stride
                inside = first.below(extent) & (first + along * (lanes - 1)).below(extent)
            else:
                first, inside, is_whole = code.index(0), None, None
                offsets.append(number.resize(64) * stride.splat(lanes))
            position += first * stride
            is_whole = is_whole and inside and is_whole & inside
            masks.append(partial(_is_inside, number, extent.splat(lanes)))
        address = frame.buffers[op.buffer].offset(position, element_bytes(op))
        if offsets:
            address = address.offset(sum(offsets, memory.ramp(step, lanes)), element_bytes(op))
        if self._nest.by_column.isdisjoint(lookup.index for lookup in op.lookups):
            return _Reach(address, step, is_whole, None)
        everywhere = code.constant(BIT.times(lanes), 1)
        return _Reach(
            address, step, is_whole, lambda: reduce(lambda a, b: a & b(), masks, everywhere)
        )

    def _masked(
        self,
        op: vec.MemoryOp,
        access: Callable[[Value, Value, Value | None], Carried],
        nothing: Carried,
        counts_up: bool = False,
    ) -> Carried:
        """`access` takes an address, a step and a mask. It is left out if no lane is on."""
        code, (address, step, is_whole, own_mask) = self._code, self._reach(op, counts_up)

        def partly(in_box: Value | None) -> Carried:
            if own_mask is None:
                return nothing
            mask = own_mask() & in_box if in_box else own_mask()
            return code.choose(mask.any(), lambda: access(address, step, mask), lambda: nothing)

        def guarded(in_box: Value | None) -> Carried:
            if is_whole is None:
                return partly(in_box)
            return code.choose(
                is_whole, lambda: access(address, step, in_box), lambda: partly(in_box)
            )

        return self._walk.guarded(guarded)

    def gather(self, op: vec.GatherOp, type: Type, places: range = range(1)) -> list[Value]:
        """The elements at these distances from those that `op` gathers."""
        code = self._code
        if len(places) == 1 and self._is_byte_table(op, type):
            number, size = self._value(op.lookups[0].index), cast(int, op.lookups[0].extent)
            found = memory.look_up_bytes(self._walk.address(op), size, number.resize(8))
            return [select(number.below(size), found, 0)]

        def load(address: Value, step: Value, mask: Value | None) -> Carried:
            start = address.offset(places.start, element_bytes(op))
            values = memory.load_rows(start, type, len(places), step, mask)
            is_splat = step.known == 0 and not address.type.lanes  # That load ignores its mask.
            return [select(mask, one, 0) for one in values] if mask and is_splat else values

        read = partial(self._masked, op, load, [code.constant(type, 0)] * len(places))
        if (index := self._may_count_up(op, len(places))) is None:
            return read()
        one = code.constant(index.type.times(0), 1)
        run = index.lane(0).splat(self._lanes) + memory.ramp(one, self._lanes)
        return code.choose(~index.differs(run).any(), partial(read, counts_up=True), read)

    def _is_byte_table(self, op: vec.GatherOp, type: Type) -> bool:
        """Whether all lanes look into one table of bytes, which is small enough for shuffles."""
        match op.lookups:
            case [vec.Lookup(index, 1, int(extent))] if index in self._nest.by_column:
                is_fixed = op.view.strides[-1] == 0 and not vec.window_of(op.lookups[0])
                return is_fixed and memory.can_look_up(type, extent, self._code.cpu)
        return False

    def _may_count_up(self, op: vec.GatherOp, count: int) -> Value | None:
        """The one index by which the lanes differ, if every row shares it.

        Where it counts up, as a pad's does away from the edges, the gather is a plain load.
        """
        own = [one for one in op.lookups if one.index in self._nest.by_column]
        is_likely = (
            len(own) == 1
            and own[0].stride == count
            and not vec.window_of(own[0])
            and vec.tile_of(own[0].index).shape is vec.Shape.COLUMN
        )
        return self._value(own[0].index) if is_likely else None

    def scatter(self, op: vec.ScatterOp) -> None:
        value, element, lanes = self._value(op.value), vec.tile_of(op.value).element, self._lanes
        collides = len(self._nest.sizes) - 1 in colliding_axes(self._nest.kernel, op)

        def update(address: Value, step: Value, mask: Value | None, new: Value) -> Carried:
            if op.combiner is not None:
                new = maps.apply(
                    op.combiner, element, memory.load(address, new.type, step, mask), new
                )
            memory.store(address, new, step, mask)
            return []

        def store(address: Value, step: Value, mask: Value | None) -> Carried:
            if not collides:
                return update(address, step, mask, value)
            if not address.type.lanes:
                address = address.offset(memory.ramp(step, lanes), element_bytes(op))
            if op.combiner is None:  # LLVM stores the lanes in order.
                return update(address, step, mask, value)

            # Lanes may share an address, so they take turns. One that is off updates the stack.
            code, zero = self._code, self._code.index(0)
            memory.store(values := code.reserve(value.type.ints(64)), value, code.index(1), None)
            if mask:
                address = select(mask, address, code.reserve(INDEX).splat(lanes))

            def update_one(lane: Value, place: Value) -> None:
                source = values.offset(lane, element_bytes(op))
                update(place, zero, None, memory.load(source, value.type.times(1), zero, None))

            memory.in_turn(address, update_one)
            return []

        self._masked(op, store, [])

    def check(self, op: vec.IndexOp) -> Value:
        """Records a bad index for Python to raise afterwards. Meanwhile its lane is masked off."""
        code, given, extent = self._code, self._value(op.source), self._value(op.extent)
        index = (
            select(given < 0, given + extent.resize(given.type.bits), given) if op.wraps else given
        )
        is_bad = ~_is_inside(index, extent)

        def note(mask: Value | None) -> Carried:
            bad = is_bad & mask if mask else is_bad

            def write() -> None:
                each = select(bad, given.resize(64), -(1 << 63))
                worst = code.call(f"llvm.vector.reduce.smax.{each.type.suffix}", INDEX, each)
                self._frame.note_fault(self._nest.checks.index(op), worst, extent.lane(0))

            return code.choose(~bad.any(), list, write)

        self._walk.guarded(note)
        return index
