"""Moves vectors to and from memory. A lane that its mask turns off touches nothing.

An address is that of the first lane, or a vector of each lane's own.
"""

from collections.abc import Callable, Sequence

from hfusion_py.backends.native.ir import BYTE, INDEX, INT32, POINTER, Type, Value, select
from hfusion_py.backends.native.shuffles import joined, split, woven
from hfusion_py.targets.cpu import CACHE_LINE, NEAR_STRIDE, Cpu

Guard = Callable[[Callable[[Value | None], list[Value]]], list[Value]]
"""Emits an access, to which it passes the mask of the lanes that are on, or None for all."""
_Part = tuple[Value, Value | None]
_IN_A_TURN = 8


def ramp(step: Value, lanes: int) -> Value:
    """0, step, 2 * step and so on."""
    return step.code.vector(step.type, range(lanes)) * step.splat(lanes)


def _as_bytes(value: Value) -> Value:
    return value.resize(8, unsigned=True) if value.type.bits == 1 else value


def _masked(kind: str, type: Type, address: Value) -> str:
    return f"llvm.masked.{kind}.{type.suffix}.{address.type.suffix}"


def _hidden(mask: Value) -> Value:
    bits = mask.convert("bitcast", Type("i", mask.type.lanes))
    word = mask.code.hidden(bits.resize(64, unsigned=True))
    return word.resize(bits.type.bits).convert("bitcast", mask.type)


def _span(address: Value, type: Type, count: int, mask: Value | None) -> list[_Part]:
    """The address and the mask of each vector in a span of `count` elements for each lane."""
    lanes, width = type.lanes, max(type.bits // 8, 1)
    flags = mask and mask.resize(8 * min(width, 4))  # LLVM would shuffle bits one at a time.
    parts = (range(at, at + lanes) for at in range(0, count * lanes, lanes))
    return [
        (address.offset(part[0], width), flags and flags.shuffle([n // count for n in part]) < 0)
        for part in parts
    ]


def load_interleaved(address: Value, type: Type, count: int, guarded: Guard) -> list[Value]:
    """Value j has the elements j, j + count, j + 2 * count and so on."""

    def read(mask: Value | None) -> list[Value]:
        parts = _span(address, type, count, mask)
        return [load(at, type, address.code.index(1), own) for at, own in parts]

    return split(guarded(read))


def store_interleaved(address: Value, values: Sequence[Value], guarded: Guard) -> None:
    """Lane 0 of each value, then lane 1 of each, and so on."""
    span = woven([_as_bytes(value) for value in values])

    def write(mask: Value | None) -> list[Value]:
        parts = _span(address, span[0].type, len(span), mask)
        for (at, own), vector in zip(parts, span, strict=True):
            store(at, vector, address.code.index(1), own)
        return []

    guarded(write)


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
        is_tail = mask is not None and not address.type.lanes  # LLVM's form compiles sooner.
        if not is_tail and (width < 4 or not code.cpu.has_quick_gather):
            return _lane_by_lane(each, width, mask).load(type)
        mask = mask or code.constant(type.ints(1), 1)
        value = code.call(_masked("gather", type, each), type, each, mask, zeros)
    return value


def load_rows(
    address: Value, type: Type, count: int, stride: Value, mask: Value | None
) -> list[Value]:
    """Each lane takes `count` neighbours from its own address. Value j has the jth of each."""
    if count == 1:
        return [load(address, type, stride, mask)]
    width = max(type.bits // 8, 1)
    if address.type.lanes or stride.known != count:
        each = address if address.type.lanes else address.offset(ramp(stride, type.lanes), width)
        address, mask = _lane_by_lane(each, count * width, mask), None
    return load_interleaved(address, type, count, lambda read: read(mask))


def _lane_by_lane(each: Value, size: int, mask: Value | None) -> Value:
    """Copies `size` bytes from each address to the stack, side by side, and with no branch."""
    code, lanes = each.code, each.type.lanes
    copies = code.reserve(BYTE.times(size * lanes))
    if mask:  # A lane that is off reads zeros.
        (zeros := code.reserve(BYTE.times(size))).store(code.constant(BYTE.times(size), 0))
        each = select(mask, each, zeros.splat(lanes))
    in_turn(each, lambda lane, source: copies.offset(lane * size).copy_from(source, size))
    return copies


def in_turn(each: Value, visit: Callable[[Value, Value], object]) -> None:
    """A loop over a vector of addresses. `visit` takes a lane's number and its address."""
    code, lanes = each.code, each.type.lanes
    (addresses := code.reserve(each.type)).store(each)

    def some_lanes(first: Value, _: list[Value]) -> list[Value]:
        for lane in (first + number for number in range(min(lanes, _IN_A_TURN))):
            visit(lane, addresses.offset(lane, 8).load(POINTER))
        return []

    code.loop(0, lanes, some_lanes, step=_IN_A_TURN)


def can_look_up(type: Type, size: int, cpu: Cpu) -> bool:
    is_whole = type.lanes >= 32 and size in range(16, 257, 16)
    return is_whole and type.times(0) == BYTE and "avx2" in cpu.features


def look_up_bytes(table: Value, size: int, indices: Value) -> Value:
    """`pshufb` looks into 16 bytes, and gives 0 for a negative index. So each 16 take a turn."""
    code, register, found = table.code, BYTE.times(32), []
    parts = [table.offset(start).load(BYTE.times(16)) for start in range(0, size, 16)]
    parts = [part.shuffle([*range(16)] * 2) for part in parts]
    for first in range(0, indices.type.lanes, 32):
        own, total = indices.shuffle(range(first, first + 32)), code.constant(register, 0)
        for number, part in enumerate(parts):
            picks = (own - 16 * number).intrinsic("uadd.sat", 0x70)
            total |= code.call("llvm.x86.avx2.pshuf.b", register, part, picks)
        found.append(total)
    return joined(found)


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
        # If LLVM 22 sees that one lane is on, it drops a truncation that it has folded into the
        # store, and so overwrites the next elements. Only AVX-512 has such stores.
        mask = _hidden(mask) if code.cpu.has_avx512 and not value.is_float else mask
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
