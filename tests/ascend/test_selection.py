"""The forms that save work: each gives numpy's result, at a count worked out by hand."""

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.numerics.compare import same_bits

pytestmark = pytest.mark.filterwarnings("error::hfusion_py.errors.HFusionWarning")
A2, A5 = "ascend910b", "ascend950"
BF16 = ml_dtypes.bfloat16


def draw(dtype, *shape, high=4):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(1 - high, high, shape).astype(dtype)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


class Held:
    """A traced function on the model, held to numpy at each call."""

    def __init__(self, function, *specs, target=A2, close=False):
        self.function, self.close, self.target = function, close, target
        self.module = hf.jit(function).trace(*specs)
        self.program = hf.compile(self.module, backend="ascendc-sim", target=target)

    def __call__(self, *args):
        with np.errstate(all="ignore"):
            wanted = as_tuple(self.function(*args))
        pairs = zip(as_tuple(self.program(*args)), wanted, strict=True)
        for number, (got, want) in enumerate(pairs):
            if self.close:
                np.testing.assert_allclose(got, want, rtol=2e-5)
            else:
                assert same_bits(got, np.asarray(want)), f"result {number}: {got} != {want}"
        return self.program._executable.counters


def counts(function, *args):
    return hf.profile(hf.jit(function).trace(*args), *args).to_dict()


def test_broadcasts_and_reductions_at_every_shape_of_tile():
    def f(x, row, column):
        y = (x * row - column[:, None]) / 4
        return y, y.sum(1), (y - 9).max(1), y.min(0), (x * 0).sum(0), (-abs(x) * 0).sum(1)

    held = Held(f, "f32[R, C]", "f32[C]", "f32[R]")
    for rows, columns in (1, 5), (900, 7), (700, 24), (300, 64), (200, 100), (99, 200), (3, 2500):
        held.program._executable.cores = 1 + rows % 2
        held(draw("f4", rows, columns), draw("f4", columns), draw("f4", rows))


def test_a_norm_takes_six_passes_and_keeps_a_long_row_resident():
    def norm(x, w):
        x = x.astype(np.float32)
        return (x * (1 / np.sqrt((x * x).sum(-1, keepdims=True))) * w).astype(BF16)

    x, w = draw(BF16, 48, 10240), draw(BF16, 10240)
    found = counts(norm, x, w)
    assert found["bytes_read"] == x.nbytes + 48 * w.nbytes
    # Two casts, three products and the sum; each core casts w; and a few calls on one lane.
    assert 7 * 160 <= found["repeats"] / 48 <= 7 * 160 + 8


def test_rounding_and_clipping_are_one_saturating_cast():
    def f(x):
        return (
            np.clip(np.round(x), -128, 127).astype(np.int8),
            np.floor(np.clip(x, -127.5, 100.5)).astype(np.int8),
            np.clip(np.ceil(x), -0.5, 40000).astype(np.int32),
        )

    x = np.float32([-np.inf, -1e30, -128.5, -127.6, -127.5, -0.6, -0.0, 0.5, 1.5, 126.5, 128, 1e9])
    Held(f, x)(x)
    # To i16, to f16 and to i8.
    assert counts(lambda x: f(x)[0], draw("f4", 128))["repeats"] == 2 + 1 + 1


@pytest.mark.parametrize("target", [A2, A5])
def test_bit_fields(target):
    def f(packed):
        counts = np.arange(8, dtype=np.int32) * 4
        fields = (packed[:, None] >> counts) & 15, (packed[:, None] >> counts) & 31
        return fields[0].astype(np.float16), fields[1]

    packed = draw("i4", 300, high=2**31)
    Held(f, packed, target=target)(packed)


def test_positions_take_no_scalar_loop():
    def f(x, lengths):
        at = np.arange(x.shape[1], like=x)
        keep = (at < lengths[:, None]) & (at + 3 >= np.arange(x.shape[0], like=x)[:, None])
        return np.where(keep, x, -1), keep.sum(1), np.clip(lengths, 0, 9) * 3

    lengths = np.int64([-(2**40), 0, 3, 2**32 + 1, 2**62, 70])
    assert Held(f, "f32[R, C]", "i64[R]")(draw("f4", 6, 90), lengths).scalar_accesses < 16


@pytest.mark.parametrize("target", [A2, A5])
def test_interleaved_elements_move_as_whole_rows(target):
    def f(pairs, colours, fours):
        a, b = pairs[:, ::2], pairs[:, 1::2]
        red, green, blue = (colours[:, n::3] for n in range(3))
        return (
            np.stack([a - b, a], -1),
            np.stack([blue - red, red * green, red + 1], -1),
            fours[:, 1::4] + fours[:, 3::4],
        )

    args = draw("f2", 70, 44), draw("i4", 9, 999), draw("f4", 5, 83)[:, :80].copy()
    Held(f, *args, target=target)(*args)
    if target == A2:
        found = counts(f, *args)
        assert found["bursts"] < 100 and found["bytes_read"] <= sum(arg.nbytes for arg in args)


def test_tiles_shrink_to_fill_the_cores_that_the_work_pays_for():
    assert counts(lambda x: x[:, :768] * x[:, 768:], draw("f4", 32, 1536))["cores"] == 16
    assert counts(np.tanh, draw("f4", 1 << 21))["cores"] == 48
    assert counts(np.abs, draw("f4", 512))["cores"] == 1


def test_l2_is_bypassed_only_for_what_is_read_once():
    files = hf.emit_ascendc(
        hf.jit(lambda x, y, w: (x + y[1:] * y[:-1]) * w).trace(
            "f32[999999, 64]", "f32[1000000, 64]", "f32[64]"
        )
    )
    kernel = next(text for name, text in files.items() if name.endswith("_kernel.h"))
    assert kernel.count("SetL2CacheHint") == kernel.count("xGm.SetL2CacheHint") == 1


def with_specials(x):
    x = x.astype(np.float32)
    x.flat[:: max(x.size // 3, 1) + 1] = np.nan
    return x


@pytest.mark.parametrize("target", [A2, A5])
def test_arg_reductions_keep_the_first_of_a_tie_and_a_nan(target):
    def f(x, n):
        return x.argmax(1), (x * 0).argmin(1), x.argmin(0), n.argmax(1), n.astype(np.int8).argmin(1)

    held = Held(f, "f32[R, C]", "i32[R, C]", target=target)
    for shape in (1, 1), (70, 13), (5, 2100), (2, 40_001), (3000, 3):
        n = draw("i4", *shape, high=max(shape) // 2 + 2)
        held(with_specials(n) if shape[0] != 2 else n.astype("f4"), n)


@pytest.mark.parametrize("target", [A2, A5])
def test_scans_along_either_axis(target):
    def f(x, n):
        return x.cumsum(1), x.cumsum(0), n.cumsum(1, dtype=np.int16)

    held = Held(f, "f32[R, C]", "i16[R, C]", target=target)
    for shape in (1, 1), (300, 13), (3, 2100), (2, 40_001), (3000, 3):
        held(draw("f4", *shape) * -1, draw("i2", *shape, high=30000))


def test_i64_is_chosen_and_scanned_on_the_scalar_unit():
    with pytest.warns(hf.HFusionWarning, match="scalar loop"):
        held = Held(lambda n: (n.argmax(1), n.argmin(0), n.cumsum(1), n.cumsum(0)), "i64[R, C]")
    for shape in (7, 5), (2, 9000):
        held(draw("i8", *shape, high=40) << 35)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_few_long_rows_are_shared_among_the_cores():
    held = Held(softmax, "f32[R, C]", close=True)
    x = draw("f4", 2, 50_257)
    x[0, :30_000] = -np.inf
    counters = held(x)
    assert counters.launches == 2 and counters.bytes_read < 2.05 * x.nbytes
    assert held(draw("f4", 17, 13_000)).launches == 1
    assert counts(softmax, x[:1])["cores"] >= 16
    # The parts do not depend on the number of cores.
    first = held.program(x / 3)
    held.program._executable.cores = 5
    assert same_bits(held.program(x / 3), first)


def test_rows_that_overlap_are_loaded_once():
    def f(x, w):
        padded = np.pad(x, ((2, 0), (0, 0)))
        return padded[:-2] * w[0] + padded[1:-1] * w[1] + padded[2:] * w[2]

    def g(x, w):
        return (x[3:] * w[0] - x[:-3]).max(1), x[1:-2]

    x, w = draw("f4", 400, 1000), draw("f4", 3, 1000)
    held = Held(f, "f32[R, 1000]", w)
    held.program._executable.cores = 2
    assert held(x, w).bytes_read < 1.25 * x.nbytes
    held(x[:1], w)
    Held(g, x, w)(x, w)
    assert same_bits(hf.compile(held.module, backend="numpy", target=A2)(x, w), f(x, w))


@pytest.mark.parametrize("target", [A2, A5])
def test_fast_math_adds_products_in_one_call_and_takes_tanh_as_it_is(target):
    def f(x, y):
        return np.tanh(x * 0.25 + y * 3 - x * y * 0.5 + x * x) + x * y

    x, y = np.random.default_rng(0).uniform(-2, 2, (2, 999)).astype("f4")
    x[:3], module = [np.nan, np.inf, -np.inf], hf.jit(f).trace(x, y)
    calls = {}
    for fast_math in False, True:
        files = hf.emit_ascendc(module, target=target, fast_math=fast_math)
        kernel = files["op_kernel/f_custom_kernel.h"]
        calls[fast_math] = [kernel.count(f" {name}(") for name in ("Axpy", "MulAddDst", "Select")]
    assert calls == {False: [0, 0, 1], True: [2, 1, 0]}
    for backend in "ascendc-sim", "numpy":
        program = hf.compile(module, backend=backend, target=target, fast_math=True)
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(program(x, y), f(x, y), atol=3e-6)


def test_tiles_are_named_after_the_programs_values():
    files = hf.emit_ascendc("""
    func.func @f(%gate: tensor<64xf16>) -> tensor<64xf16> {
      %wide = arith.extf %gate : tensor<64xf16> to tensor<64xf32>
      %grown = math.exp %wide : tensor<64xf32>
      %answer = arith.truncf %grown : tensor<64xf32> to tensor<64xf16>
      return %answer : tensor<64xf16>
    }""")
    for line in "Exp(grownLocal, wideLocal,", "Cast(answerLocal, grownLocal,", "gateQueue.DeQue":
        assert line in files["op_kernel/f_custom_kernel.h"]


@pytest.mark.parametrize("columns", [100, 8000])
def test_columns_are_summed_beside_the_rows(columns):
    def f(dy, x):
        centred = x - x.max(1, keepdims=True)
        return centred * dy, (centred * dy).sum(0), dy.sum(0)

    held = Held(f, f"f32[R, {columns}]", f"f32[R, {columns}]")
    for rows in 0, 1, 60_000 // columns, 600_000 // columns:
        dy, x = draw("f4", rows, columns), draw("f4", rows, columns, high=3)
        counters = held(dy, x)
    assert counters.launches == 2
    assert columns > 100 or counters.bytes_read < 1.01 * 2 * x.nbytes
