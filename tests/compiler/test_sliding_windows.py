"""Windows as views: numpy's, `linalg`'s named ops, and `hfusion.view` itself."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.like_numpy import BACKENDS, check, sample

import hfusion_py as hf
from hfusion_py.dialect.upstream.linalg_windows import WINDOWED_OPS


def pooled(x):
    padded = np.pad(x, ((0, 0), (1, 1), (2, 1)), constant_values=-3)
    return sliding_window_view(padded, (3, 4), (1, 2))[:, ::2, ::3].max((-1, -2))


def filtered(x):
    taps = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (4, 4)), "reflect"), 5, -1)[..., ::-2]
    return (taps * x[0, 0, :3]).sum(-1)


FUNCTIONS = [
    pooled,
    filtered,
    lambda x: sliding_window_view(x.ravel(), 7).argmax(-1),
    lambda x: sliding_window_view(x.sum(-1), (2, 2), (1, 1)) * 2,
    lambda x: np.cumsum(x[..., :9], -1).diagonal(0, 1, 2) + 1,
    lambda x: np.diagonal(x, -2, 2, 1) * 2,
    lambda x: [np.pad(x, (3, 20), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_like_numpy(function, backend):
    check(function, sample("f4", (2, 9, 14)), backend=backend)


def test_a_pool_is_one_kernel_with_no_checked_index():
    module = hf.jit(pooled).trace(sample("f4", (2, 9, 14)))
    text = hf.to_text(hf.run_passes(module, "lower-to-cpu"))
    assert text.count("vec.launch") == 1 and "vec.index" not in text


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_window_and_the_padding_may_be_sizes(backend):
    def convolved(x, w):
        return (sliding_window_view(np.pad(x, (w.size - 1, 0)), w.size) * w[::-1]).sum(-1)

    program = hf.compile(hf.jit(convolved).trace("f32[?]", "f32[?]"), backend=backend)
    for n, k in (50, 7), (3, 9), (1, 1):
        x, w = sample("f4", n), sample("f4", k, 1)
        np.testing.assert_array_equal(program(x, w), np.convolve(x, w)[:n])


def test_a_window_cannot_be_written():
    def write(x):
        sliding_window_view(x, 2)[0] = 1

    with pytest.raises(hf.HFusionError, match="cannot write through this view"):
        hf.jit(write)(np.zeros(4))


def tensor(shape, element):
    return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"


@pytest.mark.parametrize("op", WINDOWED_OPS, ids=lambda op: op.name)
def test_linalgs_named_ops(op):
    """The oracle reads the layouts from the op's name, and loops over the taps."""
    words = op.name.removeprefix("linalg.").split("_")
    pools = words[0] == "pooling"
    layout = words[1] if pools else words[3] if len(words) > 2 else "dhw"[-int(words[1][0]) :]
    space = "".join(letter for letter in layout if letter in "dhw")
    weights = words[4] if words[0] == "depthwise" else space
    result = layout + "m" * weights.endswith("m")
    steps = {a: (2, 1) if a == "w" else (1, 2) for a in space} if len(words) > 2 else {}
    taps, counts = {"d": 2, "h": 3, "w": 4}, {"n": 2, "c": 3, "m": 2, "d": 2, "h": 4, "w": 5}
    x = sample("i1", [13 if a in space else counts[a] for a in layout])
    w = sample("i1", [(counts | taps)[a] for a in weights], 1)
    expected = sample("i4", [counts[a] for a in result], 2)
    types = tensor(x.shape, "i8"), tensor(w.shape, "i8"), tensor(expected.shape, "i32")
    attributes = ", ".join(
        f"{name} = dense<{[pair[n] for pair in steps.values()]}> : vector<{len(space)}xi64>"
        for n, name in enumerate(["strides", "dilations"] * bool(steps))
    )
    text = f"""func.func @f(%x: {types[0]}, %w: {types[1]}, %y: {types[2]}) -> {types[2]} {{
      %0 = {op.name} {{{attributes}}} ins(%x, %w : {types[0]}, {types[1]})
          outs(%y : {types[2]}) -> {types[2]}
      return %0 : {types[2]}
    }}"""
    for generic in False, True:
        text = hf.to_text(hf.parse(text), generic=generic)
    got = hf.compile(text, backend="numpy")(x, w, expected)
    wide = (x.view("u1") if words[-1] == "unsigned" else x).astype("i4")
    for tap in np.ndindex(*(taps[a] for a in space)):
        at, part = dict(zip(space, tap, strict=True)), wide
        for a in space:
            stride, dilation = steps.get(a, (1, 1))
            part = part.take(np.arange(counts[a]) * stride + at[a] * dilation, layout.index(a))
        if not pools:
            weight = w[tuple(at.get(a, slice(None)) for a in weights)].astype("i4")
            kept = "".join(a for a in weights if a not in space)
            part = np.einsum(f"{layout},{kept}->{result}", part, weight)
        combine = {"max": np.maximum, "min": np.minimum}.get(words[2] if pools else "", np.add)
        held = "u4" if words[-1] == "unsigned" else "i4"
        expected = combine(expected.view(held), part.view(held)).view("i4")
    np.testing.assert_array_equal(got, expected)


VIEW = """func.func @f(%x: tensor<?xf32>, %at: index, %n: index, %k: index, %s: index, %d: index)
    -> tensor<?x?xf32> {
  %0 = hfusion.view %x offsets [%at] sizes [%n, %k] strides [[%s, %d]]
      : tensor<?xf32> to tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}"""


def test_the_vendors_form_of_a_view_has_the_same_values():
    text = hf.to_text(hf.run_passes(hf.parse(VIEW), "hfusion-expand-extensions"))
    got = hf.compile(text, backend="numpy")(np.arange(9, dtype="f4"), 1, 2, 2, 4, 3)
    assert "hfusion.view" not in text and got.tolist() == [[1, 4], [5, 8]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_view_with_run_time_strides_is_checked(backend):
    program, x = hf.compile(VIEW, backend=backend), np.arange(20, dtype="f4")
    for at, n, k, s, d in (0, 6, 3, 3, 2), (19, 4, 2, -5, -4), (9, 3, 4, 5, -3), (99, 0, 3, 1, 1):
        expected = x[at + s * np.arange(n)[:, None] + d * np.arange(k)]
        np.testing.assert_array_equal(program(x, at, n, k, s, d), expected)
    for numbers in (1, 6, 3, 3, 2), (8, 3, 4, 5, -3), (10, 3, 4, 5, -3):
        with pytest.raises(hf.HFusionError, match="out of bounds"):
            program(x, *numbers)
