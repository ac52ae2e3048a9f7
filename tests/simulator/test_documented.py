"""Hand-written kernels give the outputs that the pages on Sign, Power and SetAtomicType show."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from hfusion_py.errors import HFusionError
from hfusion_py.simulator.toolchain import build

TARGETS = ["ascend910b", "ascend910_93", "ascend950"]
POWER_TYPES = [(t, dtype) for t in TARGETS for dtype in (np.float16, np.float32, np.int32)]
POWER_TYPES += [("ascend950", dtype) for dtype in (bfloat16, np.uint8, np.int16)]
ATOMIC_TYPES = [np.int8, np.int16, np.int32, np.float16, bfloat16, np.float32]
POWERS = [
    [16, 27, 16, 5, 1296, 343, 64, 9],
    [16, 8, 4, 2, 16, 8, 4, 2],
    [16, 81, 256, 625, 1296, 2401, 4096, 6561],
]


@cache
def library(target):
    source = Path(__file__).with_name("documented.cpp")
    return build({source.name: source.read_text()}, source.name, target)


def stream(target, function, a, b, overload=0, form=0):
    y = np.zeros_like(a)
    library(target).call(f"{function}_{a.dtype.name}", [a, b, y], [a.size, overload, form])
    return y


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_sign(target, dtype):
    x = np.array([-np.inf, -2, -0.0, 0, np.nan, -np.nan, 2, np.inf], dtype)
    expected = np.array([-1, -1, 0, 0, 0, 0, 1, 1], dtype)
    for overload in range(4):
        assert stream(target, "sign", x, x, overload).tobytes() == expected.tobytes()


@pytest.mark.parametrize(("target", "dtype"), POWER_TYPES)
@pytest.mark.parametrize("form", range(3))
def test_power(target, dtype, form):
    base, exponent = np.arange(2, 10).astype(dtype), np.array([4, 3, 2, 1] * 2, dtype)
    expected = np.array(POWERS[form]).astype(dtype)
    # With no count a call takes the whole tile, and on A2 no exponent may be left undefined.
    base, exponent, expected = (np.tile(x, 128) for x in (base, exponent, expected))
    for overload in range(4):
        actual = stream(target, "power", base, exponent, overload, form)
        np.testing.assert_allclose(
            actual.astype(float), expected.astype(float), rtol=1e-6 * (dtype is np.float32)
        )


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ATOMIC_TYPES)
def test_atomic_minimum_after_a_plain_store(target, dtype):
    twos, ones, y = (np.full(256, value, dtype) for value in (2, 1, 0))
    library(target).call(f"store_then_fold_{y.dtype.name}", [twos, ones, y], [2])
    assert y.tolist() == [1] * 256


@pytest.mark.parametrize("dtype", ATOMIC_TYPES)
@pytest.mark.parametrize(("kind", "fold"), list(enumerate([np.sum, np.max, np.min])))
def test_cores_fold_atomically(dtype, kind, fold):
    rows = np.random.default_rng(2).integers(-20, 20, (5, 256))
    y = rows[0].astype(dtype)
    library(TARGETS[0]).call(f"fold_{y.dtype.name}", [rows[1:].astype(dtype), y], [kind])
    assert y.tolist() == fold(rows, axis=0).tolist()


def test_tiles_and_a_tail_move_each_byte_once():
    x = np.random.default_rng(3).standard_normal(1003).astype(np.float32)
    y = np.zeros_like(x)
    counters = library(TARGETS[0]).call("sign_float32", [x, x, y], [x.size, 0, 0])
    np.testing.assert_array_equal(y, np.sign(x))
    assert counters == (1, 2 * x.nbytes, x.nbytes, 0, 6 * 256 + 2048)


def test_an_output_must_be_wholly_written():
    x = np.ones(9, np.float32)
    with pytest.raises(HFusionError, match="byte 32 of 'y' is uninitialised"):
        library(TARGETS[0]).call("sign_float32", [x, x, x.copy()], [8, 0, 0])


def test_threads_share_no_state():
    inputs = np.random.default_rng(4).standard_normal((8, 50_000)).astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: stream(TARGETS[0], "sign", x, x), inputs))
    np.testing.assert_array_equal(outputs, np.sign(inputs))
