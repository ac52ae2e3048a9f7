"""Memrefs, and the accesses to them."""

from functools import reduce
from math import prod

from xdsl.ir import SSAValue

from hfusion_py.backends.native.host import accesses
from hfusion_py.backends.native.host.values import (
    Held,
    Scalar,
    Strided,
    same,
)
from hfusion_py.backends.native.host.writer import (
    LONGEST_MOVE,
    HostWriter,
    NotNative,
    Results,
    Rules,
)
from hfusion_py.backends.native.ir import BIT, INDEX, Value
from hfusion_py.dialect import tile, vec
from hfusion_py.dialect.types import is_shaped, shape_of
from hfusion_py.dialect.upstream import memref
from hfusion_py.numerics.elements import I64

_ATOMIC_WORK = 16


def _new_memref(host: HostWriter, op: memref.AllocOp) -> Results:
    own = host.slot_for(op.result)
    host.work += int(own.length.known or 0)
    host.mover.copy(own, host.emit.constant(0, own.element))
    return [own]


def _view(host: HostWriter, op: memref.ReinterpretCastOp) -> Results:
    """A negative size is an error, but in a Triton kernel it is a mask that is all off."""
    source, sizes, tests = host.strided(op.source), [], []
    for size, static in zip(host.indices(op.sizes), shape_of(op.result.type), strict=True):
        if size.known is None or size.known < 0:
            tests += [] if host.is_kernel else [size >= 0]
            size = size.intrinsic("smax", 0)
        if static is not None:
            tests.append(same(size, size.like(static)))
            size = size.like(static)
        sizes.append(size)
    offset, strides = source.origin + host.index(op.offsets[0]), host.indices(op.strides)
    view = source._replace(offset=offset, sizes=sizes, strides=strides)
    return host.checked(op, tests, lambda: [view])


def _layout(host: HostWriter, op: vec.LayoutOp) -> Results:
    view = host.strided(op.source)
    return [Scalar(number, I64) for number in (view.offset - view.origin, *view.strides)]


def _address(host: HostWriter, op: memref.AddressOp) -> Results:
    base = _base(host, op.source)
    return [Scalar(base.address(base.offset).convert("ptrtoint", INDEX), I64)]


def _base(host: HostWriter, memory: SSAValue) -> Strided:
    """The memref, moved to the element that indices count from."""
    view = host.strided(memory)
    return view._replace(offset=view.origin)


def _accessed(host: HostWriter, op: tile.AccessOp) -> Strided:
    return _base(host, op.memory) if op.indices else host.strided(op.memory)


def _tests(host: HostWriter, op: tile.AccessOp, *tiles: Held | None) -> list[Value]:
    """The bounds checks of an access. A speculative one has none: its stray lanes are skipped."""
    if op.indices and not host.is_kernel:
        raise NotNative
    view, (indices, mask) = _accessed(host, op), map(host.optional, (op.indices, op.mask))
    bounds = [held.sizes for held in tiles if isinstance(held, Strided) and not host.is_kernel]
    fits = [a <= b for sizes in bounds for a, b in zip(view.sizes, sizes, strict=True)]
    return (
        fits if tile.is_speculative(op) else [host.mover.stays_inside(view, indices, mask), *fits]
    )


def _is_brief(host: HostWriter, view: Strided) -> Value:
    """Whether a copy whose size no tile bounds is short enough to run natively."""
    if all(size.known is not None for size in view.sizes):
        count = prod(int(size.known or 0) for size in view.sizes)
        host.work += count
        return host.code.constant(BIT, count < LONGEST_MOVE)

    def grown(count: Value, size: Value) -> Value:
        bounded = size.intrinsic("smax", 1).intrinsic("smin", LONGEST_MOVE)
        return (count * bounded).intrinsic("smin", LONGEST_MOVE)

    total = reduce(grown, view.sizes, host.code.index(1))
    host.workspace.spend(total)
    return total < LONGEST_MOVE


def _load(host: HostWriter, op: tile.LoadOp) -> Results:
    view, mover = _accessed(host, op), host.mover
    if not is_shaped(op.result.type):
        return host.checked(op, _tests(host, op), lambda: [mover.read(view, [])])
    if op.indices and shape_of(op.indices.type) != shape_of(op.result.type):
        raise NotNative
    own = host.slot_for(op.result)
    tests = _tests(host, op, own)
    if not op.indices:
        host.prefetch(op.result, view, own)

    def load() -> Results:
        if op.indices:
            mover.gather(own, view, host.strided(op.indices))
            return [own]
        padding = host.optional(op.padding) or host.emit.constant(0, own.element)

        def copy() -> Results:
            mover.load(own, view, padding)
            return [own]

        if not host.placement.may_borrow(op):
            return copy()
        borrowed = [own._replace(pointer=view.address(view.offset))]
        return host.either(op, host.can_stand_for(op.memory, own), lambda: borrowed, copy)

    return host.checked(op, tests, load)


def _store(host: HostWriter, op: tile.StoreOp) -> Results:
    view, value = _accessed(host, op), host.values[op.value]
    indices, mask = host.optional(op.indices), host.optional(op.mask)
    tests = _tests(host, op, value, mask)
    if isinstance(value, Scalar) and not indices:
        tests.append(_is_brief(host, view))

    def store() -> Results:
        host.mover.store(view, value, indices, mask)
        return ()

    def unless_there() -> Results:
        assert isinstance(value, Strided)
        is_there = value.pointer.equals(view.address(view.offset))
        return host.either(op, is_there, tuple, store)

    is_direct = host.placement.stored_by(op.value.owner) is op
    return host.checked(op, tests, unless_there if is_direct else store)


def _atomic(host: HostWriter, op: tile.AtomicOp) -> Results:
    view, value = _accessed(host, op), host.values[op.value]
    indices, mask, expected = map(host.optional, (op.indices, op.mask, op.expected))
    olds = host.slot_for(op.result) if op.result else None
    tests = _tests(host, op, value, mask, expected, olds)
    if isinstance(value, Scalar) and not indices:
        tests.append(_is_brief(host, view))
    host.work += _ATOMIC_WORK * prod(n or 1 for n in shape_of((op.indices or op.value).type))

    def update() -> Results:
        if olds:
            host.mover.copy(olds, host.optional(op.other))
        host.mover.atomic(op.function, view, value, indices, mask, expected, olds)
        return [olds] if olds else []

    return host.checked(op, tests, update)


def _copy(host: HostWriter, op: memref.CopyOp) -> Results:
    source, dest = host.strided(op.source), host.strided(op.dest)
    tests = [*map(same, source.sizes, dest.sizes), _is_brief(host, dest)]
    if not tile.is_speculative(op):
        tests += map(accesses.is_inside, (source, dest))
    if host.placement.may_overlap(op.source, op.dest):
        tests.append(accesses.are_apart(source, dest))

    def copy() -> Results:
        host.mover.copy(dest, source)
        return ()

    return host.checked(op, tests, copy)


RULES: Rules = {
    memref.AddressOp: _address,
    memref.AllocOp: _new_memref,
    memref.CopyOp: _copy,
    memref.ReinterpretCastOp: _view,
    tile.AtomicOp: _atomic,
    tile.LoadOp: _load,
    tile.StoreOp: _store,
    vec.LayoutOp: _layout,
}
