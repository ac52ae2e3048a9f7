"""Holds traced functions to what numpy gives."""

from importlib.util import find_spec

import ml_dtypes
import numpy as np

import hfusion_py as hf
from hfusion_py.frontend.trees import leaves

BACKENDS = ["reference", "numpy", *(["native"] if find_spec("llvmlite") else [])]
BF16 = np.dtype(ml_dtypes.bfloat16)
INTS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(np.float16), BF16, np.dtype(np.float32), np.dtype(np.float64)]
DTYPES = [np.dtype(bool), *INTS, *FLOATS]


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        near = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, -1, -2, -7, info.min, info.min + 1]
        return np.array([n for n in near if n >= info.min] + [info.max // 2 + 1, info.max], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7.3, 100, np.inf, info.max, info.smallest_subnormal]
    return np.array([sign * float(size) for size in sizes for sign in (1, -1)] + [np.nan], dtype)


def sample(dtype, shape, seed=0):
    """Small numbers, whose sums are exact in every type."""
    dtype = np.dtype(dtype)
    whole = np.random.default_rng(seed).integers(0 if dtype.kind in "bu" else -4, 5, shape)
    return np.asarray(whole % 2 if dtype.kind == "b" else whole).astype(dtype)


def assert_same(got, expected, ulps=0, signed_zeros=False):
    """In type, dtype, shape and value."""
    assert type(got) is type(expected)
    assert len(leaves(got)) == len(leaves(expected))
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind in "biuOU":
            np.testing.assert_array_equal(ours, theirs)
            continue
        info = ml_dtypes.finfo(ours.dtype)
        with np.errstate(all="ignore"):
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
            relative, least = ulps * float(info.eps), ulps * float(info.smallest_subnormal)
            np.testing.assert_allclose(ours, theirs, rtol=relative, atol=least)
        if signed_zeros:
            zero = theirs == 0
            np.testing.assert_array_equal(np.signbit(ours[zero]), np.signbit(theirs[zero]))


def check(function, *args, backend="numpy", ulps=0, signed_zeros=False, **kwargs):
    with np.errstate(all="ignore"):
        expected = function(*args, **kwargs)
    got = hf.jit(function, backend=backend)(*args, **kwargs)
    assert_same(got, expected, ulps, signed_zeros)
