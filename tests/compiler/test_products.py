"""A product of floats is finite wherever every prefix of numpy's is."""

import numpy as np
import pytest

import hfusion_py as hf


def rows(dtype, length):
    """Each row has a partial product that overflows or underflows, though no prefix overflows."""
    big = float(np.finfo(dtype).max) ** 0.8
    x = np.empty((6, length))
    x[0] = np.arange(length) % 1000 + (np.arange(length) > 0)
    x[1] = np.resize([big, 1 / big], length)
    x[2], x[2, :3] = big, 1 / big
    x[3], x[3, length // 2], x[3, length // 2 + 1 :] = 1, -0.0, big
    x[4] = np.resize([big, 1 / big, 1 / big, big], length)
    x[5] = np.random.default_rng(length).uniform(0.999, 1.001, length)
    return x.astype(dtype)


def products(x, t):
    return x.prod(1), t.prod(0), np.cumprod(x, 1), np.cumprod(t, 0), x[2].prod(), x[:2].prod()


@pytest.mark.parametrize("backend", ["reference", "numpy", "native"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_along_rows_and_columns_are_numpys(backend, dtype):
    program = hf.compile(
        hf.jit(products).trace(*[f"f{8 * int(dtype[1])}[{s}]" for s in ("6, N", "N, 6")]),
        backend=backend,
    )
    for length in 5, 100, 300_001:
        x = rows(dtype, length)
        for got, want in zip(program(x, x.T.copy()), products(x, x.T.copy()), strict=True):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("target", ["ascend910b", "ascend950", "ascend310p"])
def test_products_on_ascend_are_finite(target):
    module = hf.jit(products).trace("f32[6, N]", "f32[N, 6]")
    program = hf.compile(module, backend="ascendc-sim", target=target)
    for length in 5, 100, 20_001:
        tame = np.random.default_rng(0).uniform(0.999, 1.001, (6, length)).astype("f4")
        for x in rows("f4", length), tame, tame - np.float32(0.4):
            for got, want in zip(program(x, x.T.copy()), products(x, x.T.copy()), strict=True):
                np.testing.assert_allclose(got, want, 1e-4, 1e-37)


@pytest.mark.parametrize("backend", ["reference", "numpy", "native", "ascendc-sim"])
def test_products_that_fuse_with_other_work_keep_their_order(backend):
    def function(x, h):
        halves = x[:, :50] * x.prod(1, keepdims=True)
        started = x[:, 1:].prod(initial=0), x[2, 3:].prod(initial=-0.0)
        return halves, *started, x[:, :0].prod(1, initial=3), h.prod(), np.cumprod(h)

    x, h = rows("f4", 100), np.arange(500, dtype="f2")
    with np.errstate(all="ignore"):
        wanted = function(x, h)
    for got, want in zip(hf.jit(function, backend=backend)(x, h), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-5)
