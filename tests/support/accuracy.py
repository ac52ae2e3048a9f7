"""Inputs that probe a function or a cast over its whole domain, and the accuracy it is held to."""

import math

import ml_dtypes
import numpy as np

from hfusion_py.numerics.casts import int_range, scalar
from hfusion_py.numerics.compare import same_bits, ulp_distance
from hfusion_py.numerics.elements import BY_DTYPE, ELEMENTS, I1
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS

FUNCTION_CASES = [
    (name, element)
    for name, function in FUNCTIONS.items()
    for element in ELEMENTS.values()
    if function.accepts(element)
]
TYPE_PAIRS = [(source, to) for source in ELEMENTS.values() for to in ELEMENTS.values()]

# Near a zero of lgamma, this absolute error passes too.
LGAMMA_SLACK = 2.0**-20


def cast_rules(source, to):
    """Every rule that can change a cast between these types."""
    modes = list(RoundMode)
    if to.is_int:
        modes = [m for m in modes if m is not RoundMode.ODD] if source.is_float else modes[:1]

    def flag(matters):
        return (False, True) if matters else (False,)

    return [
        CastRule(mode, saturate, from_unsigned, to_unsigned)
        for mode in modes
        for saturate in flag(to.is_int)
        for from_unsigned in flag(source.is_int)
        for to_unsigned in flag(to.is_int)
    ]


def special_values(element):
    """Zeros, infinities, NaNs, limits, ties and small whole numbers, with both signs."""
    if element.is_bool:
        return np.array([False, True])
    if element.is_int:
        low, high = int_range(element, unsigned=False)
        numbers = [0, 1, 2, 3, 7, element.bits - 1, element.bits, element.bits + 1, 100, high, low]
        return np.array([scalar(sign * n, element) for n in numbers for sign in (1, -1)])
    info = ml_dtypes.finfo(element.dtype)
    limits = [float(limit) for limit in (info.smallest_subnormal, info.tiny, info.max)]
    numbers = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 100.0, *limits, math.inf, math.nan]
    values = np.array([scalar(sign * n, element) for n in numbers for sign in (1, -1)])
    # Just past infinity lies a signalling NaN with the least payload.
    signalling = scalar(math.inf, element).view(element.unsigned_dtype).reshape(1) | 1
    return np.concatenate([values, signalling.view(element.dtype)])


def random_bits(element, count, rng):
    top = 2 if element.is_bool else 256
    return rng.integers(0, top, count * element.bytes, np.uint8).view(element.dtype)


def tame_values(element, count, rng):
    """Ordinary data, which stays on a routine's fast path: finite, and integers are not 0."""
    if element.is_bool:
        return random_bits(element, count, rng)
    if element.is_int:
        return (rng.integers(1, 70, count) * rng.choice([-1, 1], count)).astype(element.dtype)
    return (rng.standard_normal(count) * rng.choice([0.01, 1, 4, 30], count)).astype(element.dtype)


def domain(element, count, rng):
    """Every value of a type of up to 16 bits; else special, random and tame ones."""
    if element.bits <= 16:
        return np.arange(1 << element.bits, dtype=element.unsigned_dtype).view(element.dtype)
    parts = (
        special_values(element),
        random_bits(element, count, rng),
        tame_values(element, count, rng),
    )
    return np.concatenate(parts)


def operand_sets(name, element, count=2000):
    """Lists of 1-d operands for a function: special, tame, and from the whole domain."""
    rng = np.random.default_rng(0)
    values = min(FUNCTIONS[name].arity, 2)
    whole = domain(element, count, rng)

    def grid(axis):
        return [side.ravel() for side in np.meshgrid(*[axis] * values)]

    sets = [
        grid(special_values(element)),
        [tame_values(element, count, rng) for _ in range(values)],
        grid(whole) if element.bits <= 8 else [whole, rng.permutation(whole)][:values],
    ]
    if name == "fma":
        with np.errstate(all="ignore"):  # The third operand is any value, or cancels the product.
            thirds = [rng.permutation(sets[0][0]), -(sets[1][0] * sets[1][1]), sets[2][1][::-1]]
        return [[*operands, third.copy()] for operands, third in zip(sets, thirds, strict=True)]
    if name == "select":
        return [[random_bits(I1, len(operands[0]), rng), *operands] for operands in sets]
    return sets


def cast_inputs(source, count=2000):
    """1-d inputs for a cast: the whole domain, ties at every digit, and ranges of finite values."""
    rng = np.random.default_rng(0)
    sets = [domain(source, count, rng), tame_values(source, count, rng)]
    if source.bits <= 16:
        return sets
    # Bit patterns that end in 100...0, and their neighbours, which a second rounding gets wrong.
    bits = source.unsigned_dtype
    if source.is_int:
        seeds = random_bits(source, count, rng) >> rng.integers(0, source.bits, count, source.dtype)
    else:
        seeds = (rng.standard_normal(count) * 2.0 ** rng.integers(-30, 20, count)).astype(
            source.dtype
        )
    place = rng.integers(0, source.bits - 8, count, bits)
    ties = (seeds.view(bits) >> place | 1) << place
    near_ties = np.concatenate([ties - 1, ties, ties + 1]).view(source.dtype)
    if source.is_int:
        return [*sets, near_ties]
    powers = np.array([7, 8, 15, 16, 31, 32, 63, 64])[:, None]
    limits = np.append(2.0**powers + [-1, -0.5, 0, 0.5, 1], [0.5, 464, 61440, 65520])
    limits = np.concatenate([limits, -limits]).astype(source.dtype).view(bits)
    near_limits = np.concatenate([limits - 1, limits, limits + 1]).view(source.dtype)
    return [*sets, near_ties, near_ties[np.abs(near_ties) < 60000], near_limits]


def allowed_ulps(name, element):
    if FUNCTIONS[name].exact:
        return 0
    return 4 if element.bits >= 32 else 1


def assert_same(actual, expected, *operands):
    """Bit for bit, all NaNs alike. The operands are for the message."""
    if not same_bits(actual, expected):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        wrong = (ulp_distance(actual, expected) > 0) | _zero_signs_differ(actual, expected)
        raise AssertionError(_describe(wrong, actual, expected, operands))


def assert_accurate(name, actual, expected, *operands):
    """`actual` is as near to `expected`, the rounded true result, as the function promises."""
    ulps = allowed_ulps(name, BY_DTYPE[expected.dtype])
    if ulps == 0:
        assert_same(actual, expected, *operands)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    wrong = (ulp_distance(actual, expected) > ulps) | _zero_signs_differ(actual, expected)
    if name == "lgamma":
        with np.errstate(invalid="ignore"):
            got, want = actual.astype(np.float64), expected.astype(np.float64)
            wrong &= ~((np.abs(want) < 1) & (np.abs(got - want) <= LGAMMA_SLACK))
    assert not wrong.any(), _describe(wrong, actual, expected, operands)


def _zero_signs_differ(actual, expected):
    with np.errstate(invalid="ignore"):
        got, want = actual.astype(np.float64), expected.astype(np.float64)
    return (got == 0) & (want == 0) & (np.signbit(got) != np.signbit(want))


def _describe(wrong, actual, expected, operands):
    def first(array):
        return np.broadcast_to(array, wrong.shape)[wrong][0]

    inputs = ", ".join(repr(first(operand)) for operand in operands)
    return (
        f"{wrong.sum()} of {wrong.size} wrong; "
        f"({inputs}) gave {first(actual)!r}, not {first(expected)!r}"
    )
