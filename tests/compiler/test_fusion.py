"""Where kernels begin and end, and what they cost."""

import itertools

import numpy as np
import pytest
from support.programs import Dim, Writer

import hfusion_py as hf


def plan(text):
    return hf.explain(text).to_dict()


def checked(writer, *results):
    """The plan, once the numpy backend has agreed with the reference."""
    text, random = writer.text(*results), np.random.default_rng(0)
    args = [random.uniform(0.5, 1.5, value.shape).astype(np.float32) for value in writer.args]
    got, want = (hf.compile(text, backend=backend)(*args) for backend in ("numpy", "reference"))
    for one, other in zip(got, want, strict=True) if len(results) > 1 else [(got, want)]:
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5, strict=True)
    return plan(text)


def reasons(report):
    return " | ".join(boundary["reason"] for boundary in report["boundaries"])


def spread(writer, value, like, axes):
    return writer.broadcast(value, writer.dims(like), axes)


def chain(length):
    writer = Writer()
    value, other = (writer.arg("f32", (1 << 20,)) for _ in "xy")
    for step in range(length):
        function = ("add", "mul", "maxf", "sub")[step % 4]
        value = writer.apply(function, value, other if step % 2 else value)
    return writer.text(value)


def test_a_long_chain_needs_no_more_scratch_than_a_short_one():
    (short,), (long,) = (
        hf.explain(chain(length), backend="numpy").to_dict()["kernels"] for length in (4, 40)
    )
    assert 0 < long["scratch_bytes"] <= short["scratch_bytes"]
    assert (long["bytes_read"], long["bytes_written"]) == (8 << 20, 4 << 20)


def test_thousands_of_ops_are_one_kernel():
    assert len(plan(chain(3000))["kernels"]) == 1


def test_siblings_share_their_input_and_an_intermediate_can_be_a_result():
    writer = Writer()
    x = writer.arg("f32", (64, 32))
    e = writer.apply("exp", x)
    (kernel,) = checked(writer, e, writer.apply("sqrt", e), writer.apply("abs", x))["kernels"]
    assert (kernel["bytes_read"], kernel["bytes_written"]) == (8192, 3 * 8192)


def test_sizes_that_must_agree_fuse_though_they_are_dynamic():
    writer = Writer()
    x, y = (writer.arg("f32", (6, 10), (True, True)) for _ in "xy")
    report = checked(writer, writer.apply("add", x, y), writer.apply("exp", y))
    assert [kernel["bytes_read"] for kernel in report["kernels"]] == [None]


def test_views_cost_nothing():
    writer = Writer()
    x, bias = writer.arg("f32", (8, 6, 20)), writer.arg("f32", (60,))
    half = writer.slice(x, [Dim(0), Dim(0), Dim(1)], [Dim(8), Dim(6), Dim(10)], [1, 1, 2])
    turned = writer.collapse(writer.transpose(half, [0, 2, 1]), [[0], [1, 2]])
    (kernel,) = checked(writer, writer.apply("add", turned, spread(writer, bias, turned, [0])))[
        "kernels"
    ]
    assert (kernel["bytes_read"], kernel["bytes_written"]) == (4 * (480 + 60), 4 * 480)


def test_an_access_that_cannot_be_proved_is_a_boundary():
    writer = Writer()
    flat = writer.collapse(writer.transpose(writer.arg("f32", (5, 6)), [1, 0]), [[0, 1]])
    report = checked(writer, writer.apply("exp", writer.slice(flat, [Dim(3)], [Dim(17)], [1])))
    assert len(report["kernels"]) == 2
    assert "reshape" in reasons(report)
    assert report["boundaries"][0]["location"].startswith("<string>:3:")


@pytest.mark.parametrize("axes", [[2], [1], [0], [1, 2], [0, 2], [0, 1, 2]])
def test_normalising_over_any_axes_is_one_kernel(axes):
    writer = Writer()
    x = writer.arg("f32", (5, 70, 33))
    e = writer.apply(
        "exp", writer.apply("sub", x, spread(writer, writer.reduce("maximumf", x, axes), x, axes))
    )
    y = writer.apply("div", e, spread(writer, writer.reduce("addf", e, axes), x, axes))
    assert len(checked(writer, y)["kernels"]) == 1


@pytest.mark.parametrize(("columns", "passes"), [(4096, 1), (1 << 21, 2)])
def test_a_row_that_fits_a_tile_is_read_once(columns, passes):
    writer = Writer()
    x = writer.arg("f32", (2, columns))
    y = writer.apply("div", x, spread(writer, writer.reduce("addf", x, [1]), x, [1]))
    (kernel,) = checked(writer, y)["kernels"]
    assert kernel["bytes_read"] == passes * 8 * columns


def test_row_and_column_sums_are_apart_and_make_no_cycle():
    writer = Writer()
    e = writer.apply("exp", writer.apply("tanh", writer.arg("f32", (40, 40))))
    rows = writer.apply("div", e, spread(writer, writer.reduce("addf", e, [1]), e, [1]))
    both = writer.apply("add", rows, spread(writer, writer.reduce("addf", rows, [0]), e, [0]))
    report = checked(writer, writer.apply("mul", both, e))
    assert len(report["kernels"]) == 2
    assert "reduces over other axes" in reasons(report)


@pytest.mark.parametrize(("functions", "kernels"), [(["abs"], 1), (["exp", "tanh", "erf"], 2)])
def test_only_cheap_values_are_computed_twice(functions, kernels):
    writer = Writer()
    value = writer.arg("f32", (32, 32))
    for function in functions:
        value = writer.apply(function, value)
    report = checked(writer, writer.apply("add", value, writer.transpose(value, [1, 0])))
    assert len(report["kernels"]) == kernels
    assert ("costs more than storing" in reasons(report)) == (kernels == 2)


def test_disjoint_slices_of_a_costly_value_repeat_nothing():
    writer = Writer()
    value = writer.apply("erf", writer.apply("tanh", writer.arg("f32", (8, 64))))
    low, high = (writer.slice(value, [0, n], [Dim(8), Dim(32)], [1, 1]) for n in (0, 32))
    (kernel,) = checked(writer, writer.apply("mul", low, high))["kernels"]
    assert kernel["bytes_read"] == 4 * 8 * 64


def test_repeated_halving_does_not_grow_exponentially():
    writer = Writer()
    value = writer.arg("f32", (1 << 14,))
    for power in reversed(range(14)):
        halves = (writer.slice(value, [n], [Dim(1 << power)], [1]) for n in (0, 1 << power))
        value = writer.apply("add", *halves)
    assert sum(len(kernel["ops"]) for kernel in checked(writer, value)["kernels"]) < 300


def test_a_costly_bias_is_not_computed_again_for_every_row():
    writer = Writer()
    x, bias = writer.arg("f32", (64, 32)), writer.arg("f32", (32,))
    costly = writer.apply("erf", writer.apply("tanh", bias))
    assert "every row" in reasons(
        checked(writer, writer.apply("add", x, spread(writer, costly, x, [0])))
    )


def test_too_many_inputs_are_split():
    writer = Writer()
    total = writer.arg("f32", (16,))
    for _ in range(120):
        total = writer.apply("add", total, writer.arg("f32", (16,)))
    report = checked(writer, total)
    assert len(report["kernels"]) == 3
    assert "more arrays" in reasons(report)


def test_a_concat_writes_each_element_once():
    writer = Writer()
    x, y = writer.arg("f32", (4, 6)), writer.arg("f32", (4, 3))
    joined = writer.concat([writer.apply("exp", x), y], 1)
    report = checked(writer, writer.collapse(joined, [[0, 1]]))
    assert sum(kernel["bytes_written"] for kernel in report["kernels"]) == 4 * 36
    assert report["host_ops"] == []


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("rows", ["5", "n"])
def test_a_concat_that_is_transposed_last_is_still_computed_in_pieces(order, rows):
    def rotate(x, y):
        joined = np.concatenate([-x[..., 4:], x[..., :4]], -1) * y
        return joined.transpose(order)

    module = hf.jit(rotate).trace(f"f32[{rows},3,8]", "f32[8]")
    assert "vec.gather" not in hf.to_text(hf.run_passes(module, "hfusion-to-vec"))
    x, y = np.arange(120, dtype="f4").reshape(5, 3, 8), np.arange(8, dtype="f4")
    for backend in "native", "numpy":
        np.testing.assert_array_equal(hf.compile(module, backend=backend)(x, y), rotate(x, y))


def test_an_atomic_store_with_two_users_counts_once():
    writer = Writer()
    x, y = (writer.arg("f32", (8, 8)) for _ in "xy")
    stored = writer.store(x, y, "add")
    result = writer.apply("add", stored, writer.transpose(stored, [1, 0]))
    checked(writer, result)
    fused = hf.to_text(hf.run_passes(hf.parse(writer.text(result)), "hfusion-fuse-ops"))
    assert fused.count("atomic_kind<add>") == 1


@pytest.mark.parametrize("axes", [[0], [0, 1]])
def test_long_sums_are_accurate_and_the_same_on_any_number_of_threads(axes):
    writer = Writer()
    text = writer.text(writer.reduce("addf", writer.arg("f32", (300_007, 13)), axes))
    x = np.random.default_rng(0).random((300_007, 13), np.float32)
    alone, *shared = (
        hf.compile(text, backend="numpy", threads=threads)(x) for threads in (1, 2, 5)
    )
    np.testing.assert_allclose(alone, x.sum(tuple(axes), np.float64), rtol=1e-6)
    assert all(np.array_equal(alone, other) for other in shared)


def test_f16_sums_accumulate_in_f32():
    writer = Writer()
    text = writer.text(writer.reduce("addf", writer.arg("f16", (5000, 3)), [0]))
    assert hf.compile(text, backend="numpy")(np.ones((5000, 3), np.float16)).tolist() == [5000] * 3
