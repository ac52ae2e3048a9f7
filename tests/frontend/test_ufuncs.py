"""Every ufunc and conversion, on every dtype's edge values."""

import operator
from itertools import product

import numpy as np
import pytest
from support.like_numpy import BF16, DTYPES, FLOATS, INTS, assert_same, check, edge_values, sample

import hfusion_py as hf
from hfusion_py.frontend.numpy.recipes import RECIPES

INEXACT = ("exp", "log", "sin", "cos", "tan", "arc", "power", "float_power", "cbrt", "hypot")
# numpy's own choice between -0.0 and +0.0 depends on the CPU.
EITHER_ZERO = ("maximum", "minimum", "fmax", "fmin")


def operands_for(ufunc, dtypes):
    grids = np.meshgrid(*map(edge_values, dtypes))
    operands = [grid.ravel() for grid in grids]
    if ufunc is np.power and dtypes[1].kind == "i":
        operands[1] = np.maximum(operands[1], 0)
    if ufunc is np.reciprocal and dtypes[0].kind in "biu":
        operands[0] = operands[0][operands[0] != 0]  # Undefined in numpy.
    return operands


def check_each(ufunc, cases, **options):
    """All the cases that numpy takes, as one program."""
    taken = []
    for operands in cases:
        try:
            with np.errstate(all="ignore"):
                ufunc(*operands)
        except (TypeError, OverflowError):
            with pytest.raises(hf.HFusionError):
                hf.jit(ufunc)(*operands)
        else:
            taken.append(operands)
    check(lambda *all: [ufunc(*one) for one in all], *taken, backend="reference", **options)


@pytest.mark.parametrize("name", RECIPES)
def test_ufunc(name):
    ufunc = getattr(np, name)
    pairs = [(t, np.dtype("i4") if ufunc is np.ldexp else t)[: ufunc.nin] for t in DTYPES]
    check_each(
        ufunc,
        [operands_for(ufunc, dtypes) for dtypes in pairs],
        ulps=4 * name.startswith(INEXACT),
        signed_zeros=name not in EITHER_ZERO,
    )


@pytest.mark.parametrize("ufunc", [np.add, np.less, np.not_equal, np.greater_equal])
def test_mixed_dtypes(ufunc):
    check_each(ufunc, [operands_for(ufunc, pair) for pair in product(DTYPES, repeat=2)])


@pytest.mark.parametrize("function", [operator.mul, operator.floordiv, operator.lt, operator.eq])
def test_python_numbers_are_weak(function):
    numbers = [True, 3, -3, 300, 2**63, 0.1, np.float32(0.1), np.int16(3)]
    check_each(function, [(edge_values(t), n) for t, n in product(DTYPES, numbers)])


@pytest.mark.parametrize("dtype", INTS)
def test_comparison_with_an_int_of_any_size(dtype):
    check(lambda x: (x < 2**70, x >= -(2**70), x == -1, 256 > x), edge_values(dtype))  # noqa: SIM300


@pytest.mark.parametrize("spelling", [operator.pow, np.power])
@pytest.mark.parametrize("exponent", [2, 0.5, -1.0, 0, 1, 3, np.float32(0.5), np.array(0.5)])
def test_powers_take_numpys_short_cuts(spelling, exponent):
    bases = [edge_values(t) for t in (*FLOATS, np.dtype(bool), np.dtype("i1"))]
    options = {"ulps": 2, "signed_zeros": True, "backend": "reference"}
    check(lambda xs: [spelling(x, exponent) for x in xs], bases, **options)
    check(lambda xs, p: [spelling(x, p) for x in xs], bases, exponent, **options)


@pytest.mark.parametrize("dtype", INTS)
def test_powers_of_two(dtype):
    check(lambda n: 2**n, np.maximum(edge_values(dtype), 0))


def test_negative_integer_powers_are_refused():
    x, power = np.arange(3), hf.jit(lambda x, y: x**y)
    assert_same(power(x, x), x**x)
    assert_same(power(x, 3), x**3)
    for exponent in (-x, -3, np.int64(-1)):
        with pytest.raises(hf.HFusionError, match="no negative power"):
            power(x, exponent)


@pytest.mark.parametrize("source", DTYPES)
def test_astype(source):
    def defined_for(to):
        x = edge_values(source)
        if source in FLOATS and to in INTS:
            with np.errstate(invalid="ignore"):
                return x[(x > (-101 if to.kind == "i" else -1)) & (x < 101)]
        return x

    arrays = [defined_for(to) for to in DTYPES]
    check(lambda xs: [x.astype(to) for x, to in zip(xs, DTYPES, strict=True)], arrays)


def test_astype_to_bf16_rounds_as_ml_dtypes_does():
    check(lambda x: x.astype(BF16), np.array([1 + 2**-8 + 2**-40]))
    check(lambda x: x.astype(BF16), np.array([2**30 + 2**22 + 1]))
    check(lambda x: x.astype(BF16), np.uint32([2**30 + 2**22 + 1]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_where_clip_and_round(dtype):
    x = edge_values(dtype)
    check(lambda x: (np.where(x, x, 0.5), np.where(x > 1, 1, x), np.where(x > 1, 1, 2.0)), x)
    check(lambda x: (x.clip(1, 3), np.clip(x, None, 2.5), x.clip(3, 1), x.clip(-999, 999)), x)
    check(lambda x: (np.clip(x, x[::-1], np.nan), np.nan_to_num(x), np.round(x)), x)
    if dtype.kind != "b":
        x = (np.arange(90) * 1.3456).astype(dtype)
        check(lambda x: [x.round(decimals) for decimals in (1, 2, -1)], x)


def test_python_ints_outside_ufuncs():
    check(lambda x, n: (np.where(x, x, -1), np.where(x, n, x)), np.uint8([0, 1]), 300)
    check(lambda x: (np.isclose(x, 0), np.isclose(x, np.int8(0))), np.int8([-128, 0]))


def test_ufunc_options():
    x, n = sample("f4", 6), sample("i1", 6)
    check(lambda n: np.multiply(n, 100, dtype=np.int32), n)
    check(lambda x, n: np.divide(x, n, out=np.zeros_like(x), where=n != 0), x, n)
    check(lambda x, n: np.subtract.outer(x, n), x, n)
    check(lambda x, n: np.select([x > 1, n < 0], [x, 2], -1), x, n)
    check(lambda x, n: (np.isclose(x, n), divmod(x, 3), np.isposinf(x / n), np.fix(x / 3)), x, n)


def test_scipys_functions():
    special = pytest.importorskip("scipy.special")
    check(lambda x: (special.erf(x), special.expit(x)), sample("f4", 9) / 3, ulps=4)
    check(
        lambda x: (special.erfc(x), special.erfinv(x), special.i0(x)), sample("f4", 9) / 4, ulps=8
    )


def test_what_numpy_lacks():
    x = np.array([-300.5, -2.5, 0.5, 1.5, 300.0, np.nan], np.float32)
    assert hf.cast(x, np.int8, saturate=True).tolist() == [-128, -2, 0, 2, 127, 0]
    assert hf.cast(x, "u8", "ceil", saturate=True).tolist() == [0, 0, 1, 2, 255, 0]
    assert hf.cast(x, "i8", "round").tolist() == [-45, -3, 1, 2, 44, 0]
    assert hf.cast(np.int16([-5, 300]), np.uint8, saturate=True).tolist() == [0, 255]
    assert hf.cast(np.uint8([5, 200]), np.int8, saturate=True).tolist() == [5, 127]
    assert hf.cast(np.float16([1.001]), BF16, "ceil").tolist() == [1 + 2**-7]
    assert_same(hf.cast(x, np.float32), x)
    assert_same(hf.bitcast(x, np.uint32), x.view(np.uint32))
    assert_same(hf.erf(np.int16([0, 1])), np.float32([0, 0.8427007929]), ulps=4)
    assert_same(hf.rsqrt(4.0), np.float64(0.5), ulps=4)
    assert_same(hf.lgamma(np.float32([4])), np.log(np.float32([6])), ulps=4)
