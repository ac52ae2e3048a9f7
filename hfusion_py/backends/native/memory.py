"""Moves vectors to and from memory. A lane that its mask turns off touches nothing."""

from hfusion_py.backends.native.ir import INT32, Type, Value

_DENSE_ENOUGH = 4
"""Up to this stride, reading every element and dropping some beats a gather."""


def ramp(step: Value, lanes: int) -> Value:
    """0, step, 2 * step and so on."""
    return step.code.vector(step.type, range(lanes)) * step.splat(lanes)


def _masked(kind: str, type: Type, address: Value) -> str:
    return f"llvm.masked.{kind}.{type.suffix}.{address.type.suffix}"


def load(address: Value, type: Type, stride: Value, mask: Value | None) -> Value:
    if type.bits == 1:
        return load(address, type.ints(8), stride, mask).differs(0)
    code, step, lanes, width = address.code, stride.known, type.lanes, type.bits // 8
    zeros = code.constant(type, 0)
    if step == 0:
        value = address.load(type.times(0)).splat(lanes)
    elif step == 1 and mask is None:
        value = address.load(type)
    elif step == 1 and mask is not None:
        value = code.call(_masked("load", type, address), type, address, mask, zeros)
    elif isinstance(step, int) and abs(step) <= _DENSE_ENOUGH and mask is None:
        first = min(0, step * (lanes - 1))
        span = address.offset(first, width).load(type.times(abs(step) * (lanes - 1) + 1))
        value = span.shuffle([lane * step - first for lane in range(lanes)])
    else:
        each = address.offset(ramp(stride, lanes), width)
        mask = mask or code.constant(type.ints(1), 1)
        value = code.call(_masked("gather", type, each), type, each, mask, zeros)
    return value


def store(address: Value, value: Value, stride: Value, mask: Value | None) -> None:
    if value.type.bits == 1:
        value = value.resize(8, unsigned=True)
    code, type, step = address.code, value.type, stride.known
    lanes, width = type.lanes, type.bits // 8
    if step == 0:
        address.store(value.lane(0))
    elif step == 1 and mask is None:
        address.store(value)
    elif step == 1 and mask is not None:
        code.call_void(_masked("store", type, address), value, address, mask)
    elif step == -1 and mask is None:
        address.offset(1 - lanes, width).store(value.shuffle(range(lanes)[::-1]))
    else:
        each = address.offset(ramp(stride, lanes), width)
        mask = mask or code.constant(type.ints(1), 1)
        code.call_void(_masked("scatter", type, each), value, each, mask)


def first_lanes(count: Value, lanes: int) -> Value:
    """The mask of the first `count` lanes."""
    code = count.code
    if count.known is not None:
        return code.vector(Type("i", 1), [int(lane < count.known) for lane in range(lanes)])
    bounded = count.intrinsic("smin", lanes).resize(32)
    return code.vector(INT32, range(lanes)) < bounded.splat(lanes)
