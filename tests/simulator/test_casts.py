"""Every cast and round mode against numpy and exact arithmetic, and the scalar 16-bit floats."""

import math
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from hfusion_py.errors import HFusionError

TYPES = {"half": np.float16, "bfloat16_t": bfloat16, "float": np.float32}
TYPES |= {f"{name}_t": np.dtype(name).type for name in ("int8", "uint8", "int16", "uint16")}
TYPES |= {f"{name}_t": np.dtype(name).type for name in ("int32", "uint32", "int64")}
FLOATS = (np.float16, bfloat16, np.float32)
ROUNDINGS = {
    "NONE": round,
    "RINT": round,
    "FLOOR": math.floor,
    "CEIL": math.ceil,
    "ROUND": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
    "TRUNC": math.trunc,
    "ODD": lambda x: math.floor(x) | (x.denominator > 1),
}
# The number of (source, destination, mode) triples that the vendor lists for each chip.
LISTED = {"ascend910b": 84, "ascend950": 104}
PAIRS = [(source, result) for source in TYPES for result in TYPES]


def cast_body(source, result):
    return (
        f"AscendCUtils::SetOverflow(1); auto y = b.New<{result}>(b.n);"
        f"auto mode = RoundMode(b.Global<int32_t>(b.inputs[1]).GetValue(0));"
        f"Cast(y, b.In<{source}>(), mode, b.n); b.Out(y);"
    )


def scalar_body(source, result):
    return (
        f"auto x = b.In<{source}>(); auto y = b.New<{result}>(b.n);"
        f"for (uint32_t i = 0; i < b.n; ++i) y.SetValue(i, {result}(x.GetValue(i))); b.Out(y);"
    )


SCALAR_PAIRS = [p for name in ("half", "bfloat16_t") for p in ((name, "float"), ("float", name))]


@pytest.fixture(scope="module", params=LISTED)
def chip(request, make_bench):
    bodies = [cast_body(*pair) for pair in PAIRS] + [scalar_body(*pair) for pair in SCALAR_PAIRS]
    return request.param, make_bench(bodies, request.param)


def samples(dtype):
    rng = np.random.default_rng(1)
    patterns = np.frombuffer(rng.bytes(80 * np.dtype(dtype).itemsize), dtype)
    if dtype in FLOATS:
        ties = [2049, -2051, 257, 259, 65520, 65519, 2**-25, 3 * 2**-25, 2**31, -(2**63), 2**63]
        chosen = [*np.arange(-12, 12) / 4, *ties, -0.0, np.inf, -np.inf, np.nan, 3.4e38]
    else:
        ties = [2049, -2051, 2**24 + 1, 2**60 + 2**36 + 1, -(2**60) - 1]
        chosen = [0, 1, -1, 200, np.iinfo(dtype).min, np.iinfo(dtype).max, *ties]
    with np.errstate(over="ignore"):
        return np.concatenate([patterns, np.array(chosen).astype(dtype)])


def exact_cast(value, dtype, mode, to_integral):
    rounding = ROUNDINGS[mode]
    if dtype not in FLOATS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        whole = rounding(Fraction(value)) if math.isfinite(value) else value
        return 0 if math.isnan(value) else min(max(whole, low), high)
    if not math.isfinite(value):
        return value
    if to_integral:
        return math.copysign(rounding(Fraction(value)), value) if value else 0.0
    info = finfo(dtype)
    exponent = abs(value).bit_length() if isinstance(value, int) else math.frexp(value)[1]
    step = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
    magnitude = float(abs(rounding(Fraction(value) / step) * step))
    if magnitude > float(info.max):
        inwards = mode in ("TRUNC", "ODD", "FLOOR" if value > 0 else "CEIL")
        magnitude = float(info.max) if inwards else math.inf
    return math.copysign(magnitude, value)


def assert_same(actual, expected, what):
    with np.errstate(invalid="ignore"):
        nans = (actual != actual) & (expected != expected)
    assert actual[~nans].tobytes() == expected[~nans].tobytes(), what


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_listed_cast_is_exact_and_no_other_exists(chip):
    target, bench = chip
    found = 0
    for source, result in PAIRS:
        x, dtype = samples(TYPES[source]), TYPES[result]
        values = (x.astype(float) if TYPES[source] in FLOATS else x).tolist()
        for number, mode in enumerate(ROUNDINGS):
            actual = np.zeros(x.size, dtype)
            try:
                bench.run(cast_body(source, result), [x, np.int32([number])], actual)
            except HFusionError as error:
                assert "has no" in error.message or "call SetDeqScale" in error.message
                continue
            found += 1
            expected = [exact_cast(value, dtype, mode, source == result) for value in values]
            assert_same(actual, np.array(expected, dtype), (source, result, mode))
            if dtype in FLOATS and source != result and mode in ("NONE", "RINT"):
                assert_same(actual, x.astype(dtype), (source, result, "numpy"))
    assert found == LISTED[target]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("source", "result"), SCALAR_PAIRS)
def test_scalars_convert_as_numpy_does(chip, source, result):
    x = samples(TYPES[source])
    actual = chip[1].run(scalar_body(source, result), [x], np.zeros(x.size, TYPES[result]))
    assert_same(actual, x.astype(TYPES[result]), (source, result))
