"""The numpy backend's sorts, which mend what numpy's unstable one does to ties."""

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.backends.numpy.routines import sorting

DTYPES = ["?", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
DTYPES += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]


def draw(dtype, shape, has_nan):
    """Many ties, both zeros, NaNs of several bit patterns, and neighbours in the last bit."""
    rng, dtype = np.random.default_rng(shape), np.dtype(dtype)
    if dtype.kind in "bi":
        wide = rng.choice([0, -(2**63), 2**63 - 4], shape) + rng.integers(0, 4, shape)
        return (wide if dtype.itemsize == 8 else rng.integers(-999, 999, shape)).astype(dtype)
    x = rng.choice([0.0, -0.0, 1.5, -2.0, *[np.nan, -np.nan] * has_nan], shape).astype(dtype)
    bits = x.view(f"i{dtype.itemsize}")
    if dtype.itemsize > 1:
        bits += rng.integers(0, 3, shape, bits.dtype)
    return x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "count", "threads"),
    [((5, 300), None, 1), ((2, 3, 200), 9, 1), ((4, 99), -7, 1), ((1, 270_001), None, 3)],
)
def test_the_stable_order_bit_for_bit(dtype, shape, count, threads):
    wanted = slice(None) if count is None else slice(count) if count > 0 else slice(count, None)
    for descending, has_nan in (False, False), (False, True), (True, shape[0] % 2):
        x = draw(dtype, shape, has_nan)
        with np.errstate(invalid="ignore"):
            keys = x if x.dtype.kind in "bi" else x.astype(np.float64)
            order = np.argsort(keys[..., ::-1] if descending else keys, stable=True)
            order = (shape[-1] - 1 - order[..., ::-1] if descending else order)[..., wanted]
            values, positions = np.empty_like(x), np.empty(shape, np.int64)
            sorting.sort_values(x, values, descending, count, threads)
            sorting.sort_positions(x, positions, descending, count, threads)
        np.testing.assert_array_equal(positions[..., wanted], order)
        assert values[..., wanted].tobytes() == np.take_along_axis(x, order, -1).tobytes()


def test_a_kernel_that_sorts_takes_empty_rows():
    module = hf.jit(lambda x: np.sort(x) - x).trace("f16[2, n]")
    assert hf.compile(module, backend="numpy")(np.ones((2, 0), np.float16)).shape == (2, 0)
