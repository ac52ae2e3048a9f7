"""Short rows, small blocks and other layouts: each gives numpy's result, in long bursts."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.numerics.compare import same_bits

pytestmark = pytest.mark.filterwarnings("error::hfusion_py.errors.HFusionWarning")
A2, A5, P310 = "ascend910b", "ascend950", "ascend310p"
DTYPES = {"f32": "f4", "f16": "f2", "bf16": ml_dtypes.bfloat16, "i1": "?"}
DTYPES |= {f"i{8 * n}": f"i{n}" for n in (1, 2, 4, 8)}


def draw(spec, shape):
    """Small whole numbers, whose sums are exact in any order."""
    numbers = np.random.default_rng(sum(shape)).integers(-9, 10, shape)
    return numbers.astype(DTYPES[spec.partition("[")[0]])


class Held:
    """A traced function on the model and on the numpy backend, held to numpy at each call."""

    def __init__(self, function, *specs, target=A2, close=False):
        self.function, self.specs, self.close = function, specs, close
        self.module = hf.jit(function).trace(*specs)
        self.text = hf.to_text(hf.run_passes(hf.to_text(self.module), f"lower-to-{target}"))
        self.programs = [hf.compile(self.text, backend=b) for b in ("ascendc-sim", "numpy")]

    def __call__(self, *shapes):
        shapes = shapes * (len(self.specs) // len(shapes))
        args = list(map(draw, self.specs, shapes))
        wanted = self.function(*map(np.copy, args))
        for program in self.programs:
            for number, (got, want) in enumerate(zip(program(*args), wanted, strict=True)):
                if self.close:
                    np.testing.assert_allclose(got, want, rtol=2e-5, atol=1e-30)
                else:
                    assert same_bits(got, want), f"result {number} at {shapes}"
        return self.programs[0]._executable.counters


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def profile(function, spec, shape):
    return hf.profile(hf.jit(function).trace(spec), draw(spec, shape)).to_dict()


@pytest.mark.parametrize("target", [A2, A5])
def test_short_rows_are_reduced_and_scanned_side_by_side(target):
    def f(x, w):
        y = x * w - x.max(1, keepdims=True)
        return y, y.sum(1), y.argmin(1), np.cumsum(y[:, ::-1], 1)[:, ::-1]

    held = Held(f, "f32[R, C]", "f32[C]", target=target)
    assert "_boxed" in held.text and hf.to_text(hf.run_passes(held.text, "vec-tile")) == held.text
    for rows, columns in (3001, 2), (700, 7), (2500, 1), (150, 17), (30, 100), (0, 2):
        held((rows, columns), (columns,))


def test_a_middle_axis_is_held_or_swept_and_shared_among_the_cores():
    held = Held(lambda x: (x - x.max(1, keepdims=True), x.sum(1)), "f32[B, K, C]")
    for shape in (500, 5, 3), (30, 100, 2), (2, 900, 3), (3, 9, 200):
        assert held(shape).launches == 1
    assert held((1, 30_011, 3)).launches == 2


def test_the_order_of_a_sum_does_not_depend_on_the_cores():
    module = hf.jit(lambda x: x.sum(0)).trace("f32[N, C]")
    program, x = hf.compile(module, backend="ascendc-sim"), draw("f32", (20_011, 3)) / 7
    first = program(x)
    program._executable.cores = 5
    assert same_bits(program(x), first)


def test_small_transposes_in_every_width():
    def f(*arrays):
        return [x.transpose(0, 2, 1).copy() for x in arrays]

    held = Held(f, "i1[B, M, N]", "bf16[B, M, N]", "i64[B, M, N]")
    for shape in (300, 3, 5), (1, 3, 2001), (2, 1001, 3), (1, 70, 133):
        held(shape)


def test_a_last_axis_of_whole_blocks_moves_a_block_at_a_time():
    def f(x, y):
        return (x[:, ::-1] * y[:, None]).transpose(1, 0, 2).copy(), x + y[:, None]

    held = Held(f, "f16[B, N, D]", "f16[B, D]")
    for batch, count, width in (131, 3, 32), (70, 2, 16), (131, 3, 17):
        held((batch, count, width), (batch, width))


def test_the_extremes_of_long_rows_with_ties_and_nan():
    x = draw("f32", (6, 2500))
    x[1, [700, 2499]], x[2], x[3, -1], x[4] = np.nan, -np.inf, 10, 0
    x[4, :70] = -0.0
    found = hf.jit(lambda x: (x.argmax(1), x.argmin(1)), backend="ascendc-sim")(x)
    assert same_bits(found[0], x.argmax(1)) and same_bits(found[1], x.argmin(1))


def test_short_sides_of_broadcasts_slices_and_pads():
    def f(x, y):
        place = np.arange(3, dtype="f4")
        padded = np.pad(x[:, ::-1], ((0, 0), (1, 2), (2, 1)), constant_values=3)
        return np.maximum(x, y[:, None]) + place, x[..., :1] * x[..., 2:], (padded * 2).sum(1)

    held = Held(f, "f32[B, N, 3]", "f32[N]")
    assert "within" in held.text
    for batch in 7, 901:
        held((batch, 5, 3), (5,))


def test_an_update_in_place_leaves_the_gaps_alone():
    def f(x):
        x[:, :2] += x[:, 2:4] * x[:, 4:]

    x = draw("i32", (3000, 5))
    f(wanted := x.copy())
    hf.jit(f, backend="ascendc-sim")(x)
    assert same_bits(x, wanted)


def sinkhorn(x):
    x = softmax(x)
    for axis in -2, -1, -2:
        x = x / (x.sum(axis, keepdims=True) + 1e-6)
    return x, x.max(-1)


def test_blocks_take_one_launch_where_they_fit_a_tile():
    held = Held(sinkhorn, "f32[B, M, N]", close=True)
    for shape in (1, 4, 4), (700, 3, 5), (9, 16, 16), (5, 1, 2):
        assert held(shape).launches == 1
    assert held((2, 40, 50)).launches > 2
    held((0, 2, 2))


@pytest.mark.parametrize(("size", "is_boxed"), [(4, True), (32, False), (100, False)])
def test_static_sizes_keep_only_the_plan_that_runs(size, is_boxed):
    module = hf.jit(sinkhorn).trace(f"f32[64, {size}, {size}]")
    text = hf.to_text(hf.run_passes(module, "lower-to-ascend910b"))
    assert (text.count("vec.launch") == 1) == ("all_reduce" in text) == is_boxed
    assert " unless " not in text


def test_a_reduction_on_the_scalar_unit_joins_no_block():
    def f(x):
        x = x - x.min(1, keepdims=True)
        x = x - x.max(0, keepdims=True)
        return x - x.sum(1, keepdims=True)  # numpy sums in i64.

    x = draw("i32", (5, 12))
    with pytest.warns(hf.HFusionWarning, match="scalar loop"):
        assert same_bits(hf.jit(f, backend="ascendc-sim")(x), f(x))


def test_a_sum_of_negative_zeros_in_a_block_is_zero():
    def f(x):
        for axis in 1, 2, 1:
            x = x.sum(axis, keepdims=True) * x
        return x

    x = np.full((3, 2, 2), -0.0, "f4")
    assert same_bits(hf.jit(f, backend="ascendc-sim")(x), f(x))


def test_short_rows_move_in_long_bursts_and_explain_knows_their_time():
    found = profile(softmax, "f32[20000, 2]", (20_000, 2))
    assert found["bytes_read"] == 160_000 and found["bursts"] < 100
    (kernel,) = hf.explain(hf.jit(softmax).trace("f32[20000, 2]"), target=A2).to_dict()["kernels"]
    assert kernel["estimated_microseconds"] == pytest.approx(found["time_us"], rel=0.25)


@pytest.mark.parametrize("target", [A2, A5, P310])
def test_long_rows_are_transposed_reversed_and_scanned_in_ub(target):
    def f(a, b, c):
        scans = np.cumsum(a[:, ::-1], 1), np.maximum.accumulate(a, 0)
        flips = b[::-1, ::-1].copy(), c[:, ::-1] + c[0, ::-1]
        return a.T.copy(), b.T.copy(), c.T.copy(), *flips, *scans

    held = Held(f, "f32[R, C]", "f16[R, C]", "i8[R, C]", target=target)
    for shape in (3, 5), (70, 133), (1, 9001):
        held(shape)


@pytest.mark.parametrize(("target", "element"), [(A2, "i32"), (A5, "i64")])
def test_a_scanned_row_that_is_padded_by_most_of_a_repeat_is_also_reduced(target, element):
    def f(x):
        sums = np.cumsum(x, 1, dtype=x.dtype)
        return sums, sums.max(1), sums.sum(1, dtype=x.dtype), sums.argmin(1)

    with pytest.warns(match="scalar loop") if element == "i64" else nullcontext():
        Held(f, f"{element}[3, 257]", target=target)((3, 257))
