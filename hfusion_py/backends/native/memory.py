"""Moves vectors to and from memory. A lane that its mask turns off touches nothing.

An address is that of the first lane, or a vector of each lane's own.
"""

from collections.abc import Sequence

from hfusion_py.backends.native.ir import INDEX, INT32, Type, Value
from hfusion_py.targets.cpu import CACHE_LINE, NEAR_STRIDE


def ramp(step: Value, lanes: int) -> Value:
    """0, step, 2 * step and so on."""
    return step.code.vector(step.type, range(lanes)) * step.splat(lanes)


def _as_bytes(value: Value) -> Value:
    return value.resize(8, unsigned=True) if value.type.bits == 1 else value


def _masked(kind: str, type: Type, address: Value) -> str:
    return f"llvm.masked.{kind}.{type.suffix}.{address.type.suffix}"


def joined(parts: Sequence[Value]) -> Value:
    """Concatenates vectors. The result may have extra lanes at its end."""
    while len(parts) > 1:
        pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
        parts = [low.shuffle(range(2 * low.type.lanes), high) for low, high in pairs]
    return parts[0]


def store_interleaved(address: Value, values: Sequence[Value], mask: Value | None) -> None:
    """Lane 0 of each value, then lane 1 of each, and so on."""
    count, lanes = len(values), values[0].type.lanes
    whole = joined(values).shuffle([n % count * lanes + n // count for n in range(count * lanes)])
    spread = mask and mask.shuffle([n // count for n in range(count * lanes)])
    store(address, whole, address.code.index(1), spread)


def load(address: Value, type: Type, stride: Value, mask: Value | None) -> Value:
    if type.bits == 1:
        return load(address, type.ints(8), stride, mask).differs(0)
    code, step, lanes, width = address.code, stride.known, type.lanes, type.bits // 8
    zeros = code.constant(type, 0)
    if address.type.lanes:
        step = None
    if step == 0:
        value = address.load(type.times(0)).splat(lanes)
    elif step == 1 and mask is None:
        value = address.load(type)
    elif step == 1 and mask is not None:
        value = code.call(_masked("load", type, address), type, address, mask, zeros)
    elif isinstance(step, int) and abs(step) <= NEAR_STRIDE and mask is None:
        # The last vector overlaps the one before, so that nothing past the last lane is read.
        first, slack = min(0, step * (lanes - 1)), abs(step) - 1
        starts = [*range(0, slack * lanes, lanes), slack * (lanes - 1)]
        span = joined([address.offset(first + start, width).load(type) for start in starts])
        places = (lane * step - first for lane in range(lanes))
        value = span.shuffle([at + slack * (at >= slack * lanes) for at in places])
    else:
        each = address if address.type.lanes else address.offset(ramp(stride, lanes), width)
        mask = mask or code.constant(type.ints(1), 1)
        value = code.call(_masked("gather", type, each), type, each, mask, zeros)
    return value


def store(address: Value, value: Value, stride: Value, mask: Value | None) -> None:
    value = _as_bytes(value)
    code, type, step = address.code, value.type, stride.known
    lanes, width = type.lanes, type.bits // 8
    if address.type.lanes:
        step = None
    if step == 0:
        address.store(value.lane(0))
    elif step == 1 and mask is None:
        address.store(value)
    elif step == 1 and mask is not None:
        code.call_void(_masked("store", type, address), value, address, mask)
    elif step == -1 and mask is None:
        address.offset(1 - lanes, width).store(value.shuffle(range(lanes)[::-1]))
    else:
        each = address if address.type.lanes else address.offset(ramp(stride, lanes), width)
        mask = mask or code.constant(type.ints(1), 1)
        code.call_void(_masked("scatter", type, each), value, each, mask)


def prefetch(address: Value, count: int, *, level: int = 1) -> None:
    """Prefetches `count` bytes into that level of cache. A bad address does not fault."""
    read, locality, data = (address.code.constant(INT32, n) for n in (0, 4 - level, 1))
    for line in range(0, count, CACHE_LINE):
        address.code.call_void("llvm.prefetch.p0", address.offset(line), read, locality, data)


def store_past_cache(address: Value, value: Value, upcoming: Value) -> None:
    """A non-temporal store if `address` is aligned; else a plain one that prefetches `upcoming`."""
    code, value = address.code, _as_bytes(value)

    def ordinary() -> None:
        prefetch(upcoming, value.type.lanes * value.type.bits // 8)
        address.store(value)

    is_aligned = (address.convert("ptrtoint", INDEX) & CACHE_LINE - 1).equals(0)
    direct = f"store {value}, {address}, align {CACHE_LINE}, !nontemporal !{{i32 1}}"
    code.choose(is_aligned, lambda: code.do(direct), ordinary)


def first_lanes(count: Value, lanes: int) -> Value:
    """The mask of the first `count` lanes."""
    code = count.code
    if count.known is not None:
        return code.vector(Type("i", 1), [int(lane < count.known) for lane in range(lanes)])
    bits = 8 if code.cpu.has_avx512 and lanes > 16 else 32
    bounded = count.intrinsic("smin", lanes).intrinsic("smax", 0).resize(bits)
    return code.vector(bounded.type, range(lanes)) < bounded.splat(lanes)
