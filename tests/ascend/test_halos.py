"""Windows on the CPU model: each is loaded once, whatever its sizes and strides turn out to be."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.like_numpy import sample

import hfusion_py as hf

pytestmark = pytest.mark.filterwarnings("error")

POOL = """func.func @pool(%x: tensor<?x?x?xT>, %w: tensor<?x?xT>, %rows: index, %columns: index,
    %top: index, %left: index, %sh: index, %sw: index, %dh: index, %dw: index) -> tensor<?x?x?xT> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %low = arith.constant LOWEST : T
  %c = tensor.dim %x, %cCHANNEL : tensor<?x?x?xT>
  %kh = tensor.dim %w, %c0 : tensor<?x?xT>
  %kw = tensor.dim %w, %c1 : tensor<?x?xT>
  %padded = tensor.pad %x low[PADS] high[PADS] {
  ^bb0(%i: index, %j: index, %k: index):
    tensor.yield %low : T
  } : tensor<?x?x?xT> to tensor<?x?x?xT>
  %taps = hfusion.view %padded offsets [0, 0, 0] sizes [SIZES, %kh, %kw] strides [STRIDES]
      : tensor<?x?x?xT> to tensor<?x?x?x?x?xT>
  %all = tensor.empty(SIZES, %kh, %kw) : tensor<?x?x?x?x?xT>
  %ws = linalg.broadcast ins(%w : tensor<?x?xT>) outs(%all : tensor<?x?x?x?x?xT>)
      dimensions = [0, 1, 2]
  %sums = linalg.add ins(%taps, %ws : tensor<?x?x?x?x?xT>, tensor<?x?x?x?x?xT>)
      outs(%all : tensor<?x?x?x?x?xT>) -> tensor<?x?x?x?x?xT>
  %empty = tensor.empty(SIZES) : tensor<?x?x?xT>
  %start = linalg.fill ins(%low : T) outs(%empty : tensor<?x?x?xT>) -> tensor<?x?x?xT>
  %y = linalg.reduce { arith.maximumf } ins(%sums : tensor<?x?x?x?x?xT>)
      outs(%start : tensor<?x?x?xT>) dimensions = [3, 4]
  return %y : tensor<?x?x?xT>
}"""
FIRST = "0", "0, %top, %left", "%c, %rows, %columns"
FIRST += ("[1, 0, 0, 0, 0], [0, %sh, 0, %dh, 0], [0, 0, %sw, 0, %dw]",)
LAST = "2", "%top, %left, 0", "%rows, %columns, %c"
LAST += ("[%sh, 0, 0, %dh, 0], [0, %sw, 0, 0, %dw], [0, 0, 1, 0, 0]",)

CALLS = [  # The plane, the window, and then the padding, stride and dilation of each axis.
    ((37, 70), (3, 3), (1, 1), (1, 1), (1, 1)),
    ((40, 131), (3, 2), (4, 37), (2, 3), (2, 5)),
    ((1, 1), (3, 3), (1, 1), (1, 1), (1, 1)),
    ((3, 2500), (1, 4), (0, 2), (1, 2), (1, 1)),  # Rows longer than a pattern.
    ((300, 400), (2, 2), (3, 3), (1, 1), (290, 7)),  # The taps of one row fit a patch.
    ((2, 40000), (2, 2), (0, 5), (1, 3), (1, 39000)),  # Only one tap does.
    ((9, 9000), (2, 2), (1, 200), (2, 300), (1, 1)),  # A DMA for each element.
    ((60, 3000), (1, 2), (0, 0), (1, 25), (1, 1)),  # One tap takes several loads.
]


def pooled(x, w, padding, strides, dilations):
    padded = np.pad(x, [(0, 0), *((n, n) for n in padding)], constant_values=-np.inf)
    spans = [(size - 1) * step + 1 for size, step in zip(w.shape, dilations, strict=True)]
    steps = (slice(None, None, step) for step in (*strides, *dilations))
    return (sliding_window_view(padded, spans, (1, 2))[:, *steps] + w).max((-1, -2))


@pytest.mark.parametrize(
    ("target", "dtype", "layout"),
    [("ascend910b", "f2", FIRST), ("ascend950", "f4", LAST), ("ascend310p", "f4", FIRST)],
)
def test_run_time_windows(target, dtype, layout):
    text = POOL
    for word, own in zip(("CHANNEL", "PADS", "SIZES", "STRIDES"), layout, strict=True):
        text = text.replace(word, own)
    text = text.replace("LOWEST", {"f2": "0xFC00", "f4": "0xFF800000"}[dtype])
    text = text.replace("T", f"f{8 * int(dtype[1])}")
    program = hf.compile(text, backend="ascendc-sim", target=target)
    order = (0, 1, 2) if layout is FIRST else (1, 2, 0)
    for plane, window, *steps in CALLS:
        x, w = sample(dtype, (2, *plane)), sample(dtype, window, 1)
        expected = pooled(x, w, *steps)
        numbers = *expected.shape[1:], *(n for pair in steps for n in pair)
        got = program(np.ascontiguousarray(x.transpose(order)), w, *numbers)
        np.testing.assert_array_equal(got, expected.transpose(order))


SLICE = """func.func @f(%x: tensor<?x?xT>, %at: index, %n: index, %s: index, %m: index, %t: index)
    -> tensor<?x?xT> {
  %0 = tensor.extract_slice %x[%at, %at] [%n, %m] [%s, %t] : tensor<?x?xT> to tensor<?x?xT>
  return %0 : tensor<?x?xT>
}"""


@pytest.mark.parametrize(("target", "element"), [("ascend910b", "i64"), ("ascend950", "i8")])
def test_run_time_strides_of_any_sign(target, element):
    program = hf.compile(SLICE.replace("T", element), backend="ascendc-sim", target=target)
    x = np.random.default_rng(0).integers(-(2**62), 2**62, (90, 1500)).astype(f"int{element[1:]}")
    for at, n, s, m, t in [
        (0, 90, 1, 1500, 1),
        (3, 29, 3, 499, 3),
        (80, 9, -7, 20, 70),
        (80, 5, 0, 27, -3),
        (7, 3, 2, 40, 0),
    ]:
        expected = x[np.ix_(at + s * np.arange(n), at + t * np.arange(m))]
        np.testing.assert_array_equal(program(x, at, n, s, m, t), expected)


def stencil(x):
    return x[1:-1, 1:-1] * 4 - x[:-2, 1:-1] - x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]


def depthwise(x):
    taps = sliding_window_view(np.pad(x, 2), (5, 5))[::2, ::2]
    return (taps * x[:5, :5]).sum((-1, -2))


@pytest.mark.parametrize("function", [stencil, depthwise])
def test_a_halo_is_loaded_once(function):
    x = sample("f4", (1024, 250))
    module = hf.jit(function).trace(x)
    np.testing.assert_array_equal(hf.compile(module, backend="ascendc-sim")(x), function(x))
    profile = hf.profile(module, x).to_dict()
    assert profile["bytes_read"] < 1.3 * x.nbytes
    assert not profile["warnings"] and not profile["scalar_accesses"]
