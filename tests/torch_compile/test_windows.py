"""Pooling, depthwise convolution, `unfold` and pads, with their gradients, against eager."""

import os

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from hfusion_py.torch.backends import run_program  # noqa: E402
from hfusion_py.torch.decompositions import decompositions  # noqa: E402
from hfusion_py.torch.graphs import compile_graph  # noqa: E402

BACKEND = os.environ.get("HFUSION_TORCH_BACKEND", "numpy")
TARGET = os.environ.get("HFUSION_TORCH_TARGET")
LINE, IMAGE, VOLUME = (2, 3, 23), (2, 3, 11, 14), (2, 3, 7, 6, 9)
CASES = {
    "max 1d": (lambda x: F.max_pool1d(x, 4, 3, 1, 2, return_indices=True), LINE),
    "max 2d": (lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), IMAGE),
    "max 3d": (lambda x: F.max_pool3d(x, (2, 3, 2), (2, 1, 3), (1, 0, 0)), VOLUME),
    "avg 1d": (lambda x: F.avg_pool1d(x, 5, 1, 2), LINE),
    "avg 2d": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, count_include_pad=False), IMAGE),
    "avg 3d": (lambda x: F.avg_pool3d(x, 2, (2, 1, 3), ceil_mode=True), VOLUME),
    "adaptive avg 2d": (lambda x: F.adaptive_avg_pool2d(x, (15, 7)), IMAGE),
    "adaptive avg 3d": (lambda x: F.adaptive_avg_pool3d(x, (3, 1, 4)), VOLUME),
    "adaptive max": (lambda x: F.adaptive_max_pool2d(x, (4, 7), return_indices=True), IMAGE),
    "unfold": (lambda x: x.unfold(2, 4, 3) * 2, IMAGE),
    "im2col": (lambda x: F.unfold(x, (3, 2), (1, 2), (1, 2), (1, 2)), IMAGE),
    "diagonal of a scan": (lambda x: x.cumsum(3).diagonal(1, 2, 3).detach() * x[..., 0], IMAGE),
    "reflect": (lambda x: F.pad(x, (3, 2, -1, 4), "reflect"), IMAGE),
    "replicate": (lambda x: F.pad(x, (3, 0, -1, 4), "replicate"), IMAGE),
    "depthwise": (
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, (1, 2), 3),
        IMAGE,
        (3, 1, 3, 4),
        (3,),
    ),
    "multiplier": (lambda x, w: F.conv1d(x, w, None, 3, 2, 2, 3), LINE, (6, 1, 4)),
    "transposed": (lambda x, w: F.conv_transpose1d(x, w, None, 2, 1, 1, 3), LINE, (3, 1, 4)),
}


def with_gradients(function):
    def both(*tensors):
        tensors = [one.detach().requires_grad_() for one in tensors]
        results = tree_leaves(function(*tensors))
        seed = results[0].detach() + 1
        return [*(r.detach() for r in results), *torch.autograd.grad(results[0], tensors, seed)]

    return both


def check(function, tensors, *later, mode="fake", target=TARGET):
    graph = make_fx(function, decompositions(), mode)(*tensors)
    graph.graph.eliminate_dead_code()
    fused = []

    def runner(region):
        run = run_program(region, backend=BACKEND, target=target)
        fused.extend(region.nodes)
        return run

    compiled = compile_graph(graph, runner, {"cpu"}, for_cpu=not target)
    for given in tensors, *later:
        got = compiled(list(given))
        torch.testing.assert_close(got, function(*given), equal_nan=True, rtol=1e-4, atol=1e-4)
    windowed = ("pool", "conv", "2col", "col2", "unfold_back", "_pad")
    left = [n for n in graph.graph.nodes if any(word in str(n.target) for word in windowed)]
    assert {n.name for n in left} <= {n.name for n in fused}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    function, *shapes = CASES[name]
    torch.manual_seed(0)
    check(with_gradients(function), [torch.randn(shape) for shape in shapes])


@pytest.mark.parametrize("name", ["max 2d", "avg 2d", "adaptive avg 3d", "im2col", "depthwise"])
def test_dynamic_sizes(name):
    function, first, *shapes = CASES[name]
    torch.manual_seed(0)
    others = [torch.randn(shape) for shape in shapes]
    larger = (*first[:2], *(size + 6 for size in first[2:]))
    calls = [[torch.randn(shape), *others] for shape in (first, larger)]
    check(with_gradients(function), *calls, mode="symbolic")


@pytest.mark.parametrize("name", ["max 2d", "adaptive max"])
def test_the_index_is_the_first_maximum_or_the_last_nan(name):
    torch.manual_seed(0)
    values = torch.tensor([-torch.inf] * 6 + [0, 1, 1, torch.inf, torch.nan])
    check(lambda x: list(CASES[name][0](x)), [values[torch.randint(len(values), IMAGE)]])


@pytest.mark.parametrize("name", ["max 2d", "adaptive max", "depthwise"])
def test_on_ascend(name):
    function, *shapes = CASES[name]
    torch.manual_seed(0)
    check(with_gradients(function), [torch.randn(shape) for shape in shapes], target="ascend910b")


def test_an_index_outside_its_window_is_refused():
    def backward(grad, x, indices):
        window = [2, 2], [2, 2], [0, 0], [1, 1], False
        return [torch.ops.aten.max_pool2d_with_indices_backward(grad, x, *window, indices)]

    tensors = [torch.ones(1, 2, 2), torch.ones(1, 4, 4), torch.zeros(1, 2, 2, dtype=torch.int64)]
    with pytest.raises(Exception, match="outside its window"):
        check(backward, tensors, target="ascend910b")
