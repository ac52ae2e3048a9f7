"""The numpy backend's sorts, which mend what numpy's unstable one does to ties."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.backends.numpy.routines import sorting
from hfusion_py.backends.numpy.routines.sifting import best_sample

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
    ("shape", "wanted", "threads"),
    [
        *(((5, 300), np.s_[:], 1), ((1, 270_001), np.s_[:], 3)),
        *(((2, 3, 200), np.s_[:9], 1), ((4, 99), np.s_[-7:], 1)),
        *(((3, 201), np.s_[100:101], 1), ((3, 200), np.s_[120:130], 1)),
    ],
)
def test_the_stable_order_bit_for_bit(dtype, shape, wanted, threads):
    columns = range(shape[-1])[wanted]
    for descending, has_nan in (False, False), (False, True), (True, shape[0] % 2):
        x = draw(dtype, shape, has_nan)
        with np.errstate(invalid="ignore"):
            keys = x if x.dtype.kind in "bi" else x.astype(np.float64)
            order = np.argsort(keys[..., ::-1] if descending else keys, stable=True)
            order = (shape[-1] - 1 - order[..., ::-1] if descending else order)[..., wanted]
            values, positions = np.empty_like(x), np.empty(shape, np.int64)
            sorting.sort_values(x, values, descending, columns, threads)
            sorting.sort_positions(x, positions, descending, columns, threads)
        np.testing.assert_array_equal(positions[..., wanted], order)
        assert values[..., wanted].tobytes() == np.take_along_axis(x, order, -1).tobytes()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mean", [-1, -0.1, 0, 1])
@pytest.mark.parametrize("flaw", [None, "negative nan", "positive sample"])
def test_threads_share_a_long_row_whatever_its_signs(dtype, mean, flaw):
    x = np.random.default_rng(0).normal(mean, 1, 300_001).astype(dtype)
    if flaw == "negative nan":
        x[5] = -np.nan
    elif flaw:
        x[:: len(x) // sorting._SAMPLE] = 1
    sorting.sort_values(x, out := np.empty_like(x), False, range(len(x)), 4)
    assert out.tobytes() == np.sort(x, stable=True).tobytes()


@pytest.mark.parametrize(
    ("dtype", "shape"), [("i1", (2, 600_001)), ("i2", (3, 65_536)), ("i2", (3, 65_537))]
)
@pytest.mark.parametrize("layout", ["C", "F"])
def test_keys_of_32_bits_lie_in_the_positions_own_memory(dtype, shape, layout):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    for descending in False, True:
        positions = np.empty(shape, np.int64, layout)
        sorting.sort_positions(x, positions, descending, range(shape[-1]), 2)
        np.testing.assert_array_equal(positions, np.argsort(~x if descending else x, stable=True))


def test_a_sort_between_two_maps_holds_one_copy():
    x = np.random.default_rng(0).standard_normal(2_000_000, np.float32)
    program = hf.compile(hf.jit(lambda x: -np.sort(-x)).trace(x), backend="numpy")
    tracemalloc.start()
    program(x, out=(out := np.empty_like(x)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak - out.nbytes < 1.5 * x.nbytes
    np.testing.assert_array_equal(out, np.sort(x)[::-1])


def test_a_kernel_that_sorts_takes_empty_rows():
    module = hf.jit(lambda x: np.sort(x) - x).trace("f16[2, n]")
    assert hf.compile(module, backend="numpy")(np.ones((2, 0), np.float16)).shape == (2, 0)


def assert_selects(x, descending, wanted):
    keys = np.nan_to_num(x.astype(np.float64), nan=1e30)
    order = np.argsort(-keys if descending else keys, stable=True)[..., wanted]
    values, positions = np.empty_like(x), np.empty(x.shape, np.int64)
    sorting.sort_values(x, values, descending, range(x.shape[-1])[wanted], 2)
    sorting.sort_positions(x, positions, descending, range(x.shape[-1])[wanted], 2)
    np.testing.assert_array_equal(positions[..., wanted], order)
    assert values[..., wanted].tobytes() == np.take_along_axis(x, order, -1).tobytes()


@pytest.fixture
def sifts(monkeypatch):
    """Whether each sift so far has held its band."""
    outcomes, sift = [], sorting.sift

    def recorded(*arguments):
        outcomes.append((found := sift(*arguments)) is not None)
        return found

    monkeypatch.setattr(sorting, "sift", recorded)
    return outcomes


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("band", ["first", "near the start", "middle", "near the end", "last"])
@pytest.mark.parametrize(
    ("dtype", "shape"), [("f8", (2, 3, 5000)), ("f4", (2, 1_500_000)), ("i8", (300_001,))]
)
def test_a_sifted_selection_keeps_ties_and_nan_in_order(sifts, descending, band, dtype, shape):
    rng, half = np.random.default_rng(0), shape[-1] // 2
    x = rng.integers(-half // 8, half // 8, shape).astype(dtype)
    if x.dtype.kind == "f":
        x *= rng.choice([-1, 1], shape)  # The middle then has zeros of both signs.
        x[0, ..., 7::half] = np.nan, -np.nan
    bands = {"first": np.s_[:5], "near the start": np.s_[3:9], "middle": np.s_[half - 9 : half + 9]}
    bands |= {"near the end": np.s_[-9:-8], "last": np.s_[-4:]}
    assert_selects(x, descending, bands[band])
    assert sifts
    assert all(sifts)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("flaw", ["ties", "nan", "low sample", "high sample"])
def test_a_sift_that_fails_changes_no_result(sifts, descending, flaw):
    x = np.random.default_rng(0).standard_normal(2_000_001).astype(np.float32)
    step = best_sample(len(x), range(1_000_000, 1_000_001)).step
    if flaw == "ties":
        x = np.round(x)
    elif flaw == "nan":
        x[x > -1] = np.nan
    else:
        x[::step] += 5 if flaw == "high sample" else -5
    assert_selects(x, descending, np.s_[1_000_000:1_000_001])
    assert sifts == [False, False]


ENDS = {
    "first": lambda x: np.argsort(-x, stable=True)[..., :70],
    "last": lambda x: np.argsort(x, stable=True)[..., -70:],
    "reversed": lambda x: np.argsort(x, stable=True)[..., ::-1][..., 5:100:3],
    "down": lambda x: np.argsort(x.T, 0, stable=True)[66],
    "values": lambda x: np.take_along_axis(x, np.argsort(x, stable=True)[..., :70], -1),
}


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("name", ENDS)
@pytest.mark.parametrize("shape", [(300_007,), (2, 1 << 18)])
def test_an_end_of_a_very_long_argsort_takes_two_rounds(backend, name, shape):
    x = np.random.default_rng(0).integers(-3000, 3000, shape).astype(np.float32)
    x[..., 1000::60_000] = np.nan
    jitted = hf.jit(ENDS[name], backend=backend)
    expanded = hf.run_passes(jitted.trace(x), "hfusion-expand-sorts,cse")
    assert str(expanded).count("hfusion.sort") == 3
    np.testing.assert_array_equal(jitted(x), ENDS[name](x))


@pytest.mark.parametrize("dtype", ["f2", "f4", "i8"])
def test_a_top_k_holds_no_more_than_a_copy_of_its_row(dtype):
    x = np.random.default_rng(0).permutation(1 << 23).astype(np.float32) / 256
    x, jitted = x.astype(dtype), hf.jit(lambda x: np.argsort(-x, stable=True)[:1000], threads=2)
    jitted(x)
    tracemalloc.start()
    found = jitted(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= x.nbytes + (8 << 20)
    np.testing.assert_array_equal(x[found], np.sort(x, stable=True)[::-1][:1000])


def test_a_median_selects_unless_more_is_read():
    x = np.random.default_rng(0).standard_normal((3, 1001))
    median = hf.jit(lambda x: np.sort(x)[:, 500])
    both = hf.jit(lambda x: ((ordered := np.sort(x))[:, 500], ordered.cumsum(1)))
    mark = "hfusion.read_columns = array<i64: 500, 501>"
    assert mark in str(hf.run_passes(median.trace(x), "lower-to-cpu"))
    np.testing.assert_array_equal(median(x), np.median(x, 1))
    np.testing.assert_allclose(both(x)[1], np.sort(x).cumsum(1))


@pytest.mark.parametrize("spec", ["f64[1001]", "f64[n]"])
def test_a_stale_mark_on_a_sort_is_dropped(spec):
    x = np.random.default_rng(0).standard_normal(1001)
    text = str(hf.jit(lambda x: np.sort(x)).trace(spec))
    text = text.replace("sort ins(", "sort {hfusion.read_columns = array<i64: 0, 1>} ins(")
    assert "read_columns" in text
    np.testing.assert_array_equal(hf.compile(text)(x), np.sort(x))
