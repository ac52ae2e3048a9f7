"""Recipes whose number of steps rests on a worst case, and i64 in two words, against numpy."""

import numpy as np
import pytest
from support.like_numpy import BACKENDS, INTS, edge_values

import hfusion_py as hf

pytestmark = pytest.mark.filterwarnings("error:.*scalar loop")
A2 = {"backend": "numpy", "target": "ascend910b"}


def hard_pairs(dtype, count=3000):
    """Runs Euclid's algorithm backwards from a gcd, with runs of the quotients that are slowest."""
    rng, limits, pairs = np.random.default_rng(0), np.iinfo(dtype), []
    for _ in range(count):
        a, b = 1 + int(rng.integers(1 << 62)) % 2 ** int(rng.choice([0, 0, limits.bits - 2])), 0
        a, usual, rate = (
            (a >> int(rng.integers(limits.bits))) or 1,
            int(rng.choice([1, 2, 2])),
            0.06,
        )
        for quotient in np.where(rng.random(99) < rate * rng.random(), 0, usual).tolist():
            quotient = quotient or int(2 ** rng.uniform(1, limits.bits))
            if quotient * a + b <= limits.max:
                a, b = quotient * a + b, a
        signs = rng.choice([1, -1 if limits.min else 1], 2).tolist()
        pairs.append((a * signs[0], b * signs[1])[:: rng.choice([1, -1])])
    edges = np.stack(np.meshgrid(*[edge_values(dtype)] * 2), -1).reshape(-1, 2)
    drawn = rng.integers(limits.min, limits.max, (count, 2), dtype, endpoint=True)
    drawn >>= rng.integers(0, limits.bits, drawn.shape, dtype)
    return np.concatenate([np.array(pairs, dtype), edges, drawn]).T.copy()


@pytest.mark.parametrize("dtype", INTS, ids=str)
def test_gcd_and_lcm(dtype):
    x, y = hard_pairs(dtype)
    ways = [A2, *({"backend": backend} for backend in BACKENDS[1:])]
    for options in ways + [A2 | {"target": "ascend950"}] * (dtype == np.int64):
        found = hf.jit(lambda x, y: (np.gcd(x, y), np.lcm(x, y)), **options)(x, y)
        np.testing.assert_array_equal(found, (np.gcd(x, y), np.lcm(x, y)), str(options))


def test_gcd_takes_the_steps_that_its_operands_ranges_need(monkeypatch):
    monkeypatch.setattr("hfusion_py.backends.ascendc.kernel.rerolled", list)

    def divisions(function, type):
        module = hf.jit(function).trace(f"{type}[N]", f"{type}[N]")
        return "".join(hf.emit_ascendc(module).values()).count(" Div(")

    widened = divisions(lambda x, y: np.gcd(x.astype(np.int64), y.astype(np.int64)), "i16")
    assert widened == divisions(np.gcd, "i16") == divisions(np.gcd, "i32") - 13


def test_i64_arithmetic_on_a2():
    def function(x, y):
        count = y & 63
        return x + y, x - y, x * y, x * -3, x // y, np.maximum(x, y), x << count, x >> count

    x, y = hard_pairs(np.dtype(np.int64))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(hf.jit(function, **A2)(x, y), function(x, y))


def test_a_constant_less_a_value_that_all_lanes_share():
    def function(x, y):
        return x + (3 - x.max()), y >> y[0], np.gcd(x.max(), 12)

    x, y = np.int32([6, -7, 30]), np.int64([35, -(1 << 62), 1 << 40])
    for found, wanted in zip(hf.jit(function, **A2)(x, y), function(x, y), strict=True):
        np.testing.assert_array_equal(found, wanted)
