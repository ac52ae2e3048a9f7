"""The integer functions that an instruction alone leaves undefined for some operands."""

from hfusion_py.backends.native.ir import Value, select


def _divide(x: Value, y: Value, unsigned: bool) -> tuple[Value, Value]:
    """The quotient toward zero, and the remainder. Neither traps, whatever `y` is."""
    if y.known not in (None, 0, -1):
        quotient = x.op("udiv" if unsigned else "sdiv", y)
    elif x.type.bits <= 32:
        # No CPU divides vectors of integers, and a float with enough digits truncates the same.
        wide = x.type.floats(64 if x.type.bits == 32 else 32)
        divisor = select(y.equals(0), 1, y)
        a, b = (v.convert("uitofp" if unsigned else "sitofp", wide) for v in (x, divisor))
        quotient = (a / b).convert("fptosi", wide.ints()).resize(x.type.bits)
    elif unsigned:
        quotient = x.op("udiv", select(y.equals(0), 1, y))
    else:
        quotient = select(y.equals(-1), -x, x / select(y.equals(0) | y.equals(-1), 1, y))
    return quotient, x - quotient * y


def divide(x: Value, y: Value, *, unsigned: bool = False) -> Value:
    return select(y.equals(0), -1, _divide(x, y, unsigned)[0])


def remainder(x: Value, y: Value, *, unsigned: bool = False) -> Value:
    return select(y.equals(0), -1, _divide(x, y, unsigned)[1])


def floor_divide(x: Value, y: Value) -> Value:
    quotient, rest = _divide(x, y, unsigned=False)
    return select(y.equals(0), -1, select(rest.differs(0) & ((x ^ y) < 0), quotient - 1, quotient))


def ceil_divide(x: Value, y: Value, *, unsigned: bool = False) -> Value:
    quotient, rest = _divide(x, y, unsigned)
    is_short = rest.differs(0) if unsigned else rest.differs(0) & ((x ^ y) >= 0)
    return select(y.equals(0), -1, select(is_short, quotient + 1, quotient))


def power(x: Value, y: Value) -> Value:
    def square_and_multiply(state: list[Value]) -> list[Value]:
        total, base, exponent = state
        return [select((exponent & 1).equals(0), total, total * base), base * base, exponent >> 1]

    # 1 and -1 are their own inverses, so only the parity of a negative exponent counts.
    start = [x.like(1), x, select(y < 0, y & 1, y)]
    total, *_ = x.code.repeat(start, lambda state: state[2].differs(0).any(), square_and_multiply)
    return select((y < 0) & abs(x).differs(1), 0, total)


def gcd(x: Value, y: Value) -> Value:
    """Stein's algorithm, which needs no division, on unsigned magnitudes."""

    def twos(value: Value) -> Value:
        """The trailing zeros. Zero counts as the top bit, so that it is a count to shift by."""
        nonzero = value | 1 << value.type.bits - 1
        return (~nonzero & nonzero - 1).intrinsic("ctpop")

    def odd(value: Value) -> Value:
        return value.op("lshr", twos(value))

    def subtract(state: list[Value]) -> list[Value]:
        a, b = state[0], odd(state[1])
        least, is_done = a.intrinsic("umin", b), b.equals(0)
        return [select(is_done, a, least), select(is_done, 0, a.intrinsic("umax", b) - least)]

    x, y = abs(x), abs(y)
    start = [odd(x.intrinsic("umax", y)), x.intrinsic("umin", y)]
    common, _ = x.code.repeat(start, lambda state: state[1].differs(0).any(), subtract)
    return common << twos(x | y)


def shift(opcode: str, x: Value, count: Value) -> Value:
    bits = x.type.bits
    if opcode == "ashr":
        return x >> count.intrinsic("umin", bits - 1)
    return select(count.below(bits), x.op(opcode, count), 0)
