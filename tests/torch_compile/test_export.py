"""`export_operator`, against eager torch.

Tests of tracing run each variant on numpy. Those of the printed operator build it for the model.
"""

import math
import shutil
import sys
from math import sqrt
from typing import NamedTuple

import numpy as np
import pytest

import hfusion_py as hf

torch = pytest.importorskip("torch")

import driver  # noqa: E402
import torch_operators  # noqa: E402
from support.variants_on_numpy import export_on_numpy  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from hfusion_py import progress  # noqa: E402
from hfusion_py.torch import capture, export_operator, write_package  # noqa: E402

F, nn = torch.nn.functional, torch.nn
builds = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def agrees(operator, function, *args, **kwargs):
    """In the results, and in what is left in the arguments."""
    theirs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    got, wanted = operator(*args, **kwargs), function(*theirs[0], **theirs[1])
    assert type(got) is type(wanted)
    tensors = [tree_map_only(str | torch.dtype, len_of_text, x) for x in ((args, kwargs), theirs)]
    assert_close([got, tensors[0]], [wanted, tensors[1]], equal_nan=True)


def len_of_text(value):
    return len(str(value))


def refuses(operator, *args, **kwargs):
    with pytest.raises(hf.HFusionError):
        operator(*args, **kwargs)


def test_random_operators():
    failures = driver.soak(torch_operators.draw, torch_operators.check, range(12))
    assert not [*map(str, failures)]


# The printed operator


def norm(x, gamma, bias=None, epsilon: float = 1e-6, *, mode="plain", groups: int = 2):
    y = F.rms_norm(x, gamma.shape, gamma, epsilon)
    y = y if bias is None else y + bias
    return y.unflatten(-1, (groups, -1)).amax(-1) if mode == "pooled" else y


@builds
def test_one_operator_takes_dtypes_ranks_and_attributes(tmp_path):
    half = meta(8, dtype=torch.bfloat16)
    examples = [(meta(8, 8), meta(8)), (meta(1, 64), meta(64), None, 1), (meta(2, 3, 8), meta(8))]
    examples += [{"x": half.expand(4, 8), "gamma": half, "bias": half, "mode": "pooled"}]
    operator = export_operator(norm, examples)
    facts = operator.to_dict()
    assert facts["schema"] == (
        "norm(Tensor x, Tensor gamma, Tensor? bias=None, float epsilon=1e-06, *,"
        ' str mode="plain", int groups=2) -> Tensor'
    )
    assert facts["variants"] == 3
    for shape in [(5, 33), (1, 7), (0, 7), (3, 1), (2, 1, 9)]:
        agrees(operator, norm, torch.randn(shape), torch.randn(shape[-1]), epsilon=0.5)
    agrees(operator, norm, torch.randn(9, 6).T, torch.randn(18)[::2])
    x, gamma = torch.randn(5, 12).bfloat16(), torch.randn(12).bfloat16()
    agrees(operator, norm, x, gamma, gamma, mode="pooled", groups=3)
    refuses(operator, x, gamma, gamma, mode="pooled", groups=5)
    refuses(operator, x, gamma, gamma)
    refuses(operator, x.half(), gamma.half())
    refuses(operator, x.float(), gamma.float()[:5])
    refuses(operator, x.float().to("meta"), gamma.float())
    assert operator.profile(x.float(), gamma.float()).to_dict()["time_us"] > 0

    operator.write(tmp_path)
    assert {name: (tmp_path / name).read_text() for name in operator.files()} == operator.files()
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(hf.HFusionError, match="README"):
        operator.write(tmp_path)


class Stepped(NamedTuple):
    sizes: list
    mask: torch.Tensor
    again: torch.Tensor
    total: torch.Tensor


def step(params, grads, total, counts, lr: float, beta: float, count: int):
    for param, grad in zip(params, grads, strict=True):
        param.sub_(grad, alpha=lr / (1 - beta**count))
    mask = counts + 200
    return Stepped([grad.abs() for grad in grads], mask, mask, total.add_(1))


@builds
def test_lists_writes_and_arithmetic_on_the_host(tmp_path):
    def arguments(*sizes, beta=0.9):
        params, grads = ([torch.randn(size) for size in sizes] for _ in range(2))
        return params, grads, torch.zeros(2), torch.tensor([3, 100]).byte(), 1e-9, beta, 3

    operator = export_operator(step, [arguments(4), arguments(4, 4)])
    write_package(tmp_path, [operator], name="stepping")
    packaged = (tmp_path / "stepping/__init__.py").read_text()
    assert "def step(params, grads, total," in packaged
    assert "sizes, mask, again = _torch" in packaged
    assert "return sizes, mask, again, total" in packaged
    agrees(operator, step, *arguments(7))
    agrees(operator, step, *arguments(3, 50, beta=1 - 1e-10))  # In f32, this beta is 1.
    params, grads, total, *rest = arguments(5)
    assert operator(params, grads, total, *rest).total is total and total._version == 1
    refuses(operator, params, params, total, *rest)
    refuses(operator, *arguments(3, 3, 3))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.stats = nn.LayerNorm(6), nn.BatchNorm1d(6)

    def forward(self, hidden, scale=2.0):
        self.cached = torch.tensor([1.0, 2, 3, 4, 5, 6])
        return self.stats(self.norm(hidden)) * self.cached * scale


@builds
def test_a_modules_parameters_are_inputs():
    model = Block().eval()
    operator = export_operator(model, [(meta(4, 6),)])
    assert operator.schema.startswith(
        "Block(Tensor hidden, float scale=2.0, *, Tensor norm_weight,"
    )
    assert "num_batches_tracked" not in operator.schema and not hasattr(model, "cached")
    with torch.no_grad():
        model.norm.weight.normal_()
        agrees(operator, model, torch.randn(3, 6), 0.5)


# What is dynamic


def test_a_module_updates_its_buffers():
    ours, theirs, x = Block(), Block(), torch.randn(5, 6)
    assert_close(export_on_numpy(ours, [(meta(4, 6),)])(x), theirs(x))
    assert_close(ours.state_dict(), theirs.state_dict())


ANY_SIZE = {
    "outer": lambda x, y: x[:, :, None, None] * y,
    "reshape": lambda x, y: x.T.reshape(-1) + y.T.contiguous().sum(),
    "math": lambda x, y: x * math.log1p(len(y)) / sqrt(max(x.shape[1], 2)) * float(y.numel()),
    "numpy": lambda x, y: x / np.sqrt(x.shape[1] + 1) + y.sum(),
    "isinstance": lambda x, y: x + isinstance(x.shape[0], int) + y.sum(),
    "assigned": lambda x, y: x.__setitem__(slice(None), x + y.sum()),
    "joined": lambda x, y: torch.cat([x.flatten(), y.flatten()]).cumsum(0),
    "rolled": lambda x, y: (x.roll((1, -3), (0, 1)), y.roll(2), *x.cummin(1)),
}


@pytest.mark.parametrize("example", [(3, 3), (1, 1), (0, 1)])
@pytest.mark.parametrize("name", ANY_SIZE)
def test_no_size_is_fixed_or_tied_by_chance(name, example):
    operator = export_on_numpy(ANY_SIZE[name], [(meta(*example), meta(*example))])
    for first, second in [((2, 5), (4, 3)), ((1, 4), (2, 1)), ((0, 2), (1, 0))]:
        agrees(operator, ANY_SIZE[name], torch.randn(first), torch.randn(second))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_soft_targets_may_be_empty(reduction):
    def loss(x, target, weight, smoothing):
        return F.cross_entropy(x, target, weight, reduction=reduction, label_smoothing=smoothing)

    examples = [(meta(3, 4, 2), meta(3, 4, 2), meta(4), smoothing) for smoothing in (0.0, 0.5)]
    operator = export_on_numpy(loss, examples)
    for batch, classes, smoothing in (0, 6, 0.0), (2, 0, 0.0), (5, 6, 0.0), (2, 6, 0.1):
        agrees(operator, loss, *torch.rand(2, batch, classes, 3), torch.rand(classes), smoothing)


def test_a_loop_that_bounds_its_memory_takes_small_calls():
    def chunked(x):
        chunk = max(1, 4096 // x.shape[1])
        return torch.cat([x[at : at + chunk] + at for at in range(0, len(x), chunk)])

    operator = export_on_numpy(chunked, [(meta(20, 512),)])
    for shape in (17, 512), (3, 512), (40, 7):
        agrees(operator, chunked, torch.randn(shape))
    refuses(operator, torch.randn(9, 512))


def test_results_have_the_functions_names():
    def norm(x):
        rstd = x.float().square().mean(-1, keepdim=True).rsqrt()
        y = x * rstd
        return y.to(x.dtype), rstd

    files = export_operator(norm, [(meta(3, 40),)]).files()
    assert [x in files["op_host/norm_custom.cpp"] for x in ('("y")', '("rstd")')] == [True, True]


def test_a_size_that_broadcasts_is_a_variant():
    def function(x, y):
        return x + y

    examples = [(meta(4, 3), meta(1, 3)), (meta(1, 3), meta(1, 3)), (meta(9, 2), meta(1, 2))]
    operator = export_on_numpy(function, examples)
    assert operator.to_dict()["variants"] == 1
    agrees(operator, function, torch.randn(7, 5), torch.randn(1, 5))
    refuses(operator, torch.randn(7, 5), torch.randn(7, 5))


ON_NUMBERS = {
    "layer_norm": lambda x, s, n: F.layer_norm(x, x.shape[1:], x[0], x[1], s),
    "group_norm": lambda x, s, n: F.group_norm(x, n, x[0], x[1], s),
    "instance_norm": lambda x, s, n: F.instance_norm(x[None], weight=x[:, 0], eps=s),
    "similarity": lambda x, s, n: F.cosine_similarity(x, x + 1, eps=s * 9),
    "huber": lambda x, s, n: F.huber_loss(x, -x, delta=s) + F.smooth_l1_loss(x, -x, beta=s),
    "smoothed": lambda x, s, n: F.cross_entropy(
        x, x.argmin(1), x[0].abs(), ignore_index=n, label_smoothing=s
    ),
    "one_hot": lambda x, s, n: F.one_hot(x.argmax(1) % n, n) * torch.tensor(s),
    "along": lambda x, s, n: x.take_along_dim(x[:1].argsort(1), 1).logsumexp(0),
    "sizes": lambda x, s, n: F.pad(x.topk(n)[0], (n, 0), value=s)[: n * n].repeat(n, 1),
    "resize": lambda x, s, n: F.interpolate(x[None, None], (5 * n, n), mode="bilinear"),
    "stretch": lambda x, s, n: F.interpolate(x[None], 7 * n, mode="linear", align_corners=True),
    "python": lambda x, s, n: x * (7 // s + int(s * n * 9) + ((1e16 + s) - 1e16)),
    "order": lambda x, s, n: x.norm(s * 4, dim=0) + x.norm(n),
    "groups": lambda x, s, n: x.view(len(x), n, x.shape[1] // n).mean(-1),
    "blocks": lambda x, s, n: torch.cat([x[at : at + 64] * s for at in range(0, len(x), 64)]),
}


@pytest.mark.parametrize("name", ON_NUMBERS)
def test_numbers_are_attributes(name):
    operator = export_on_numpy(ON_NUMBERS[name], [(meta(4, 8), 0.5, 2)])
    agrees(operator, ON_NUMBERS[name], torch.randn(7, 12), 0.1, 3)


def test_an_unfolded_image_may_have_just_one_window():
    def function(x):
        return F.unfold(x, 3, stride=2).amax(1)

    operator = export_on_numpy(function, [(meta(2, 4, 9, 11),)])
    for shape in ((2, 3, 3, 8), (1, 1, 4, 3)):
        agrees(operator, function, torch.randn(shape))
    refuses(operator, torch.randn(2, 3, 2, 8))


def test_each_branch_on_a_float_is_a_variant():
    def function(x, p):
        if p != p:
            return x * 0
        return x + 1 if p == math.inf else x * p if p > 0 else -x

    examples = [(meta(2), p) for p in (2.0, 3.0, math.nan, math.inf)]
    operator = export_on_numpy(function, examples)
    assert operator.to_dict()["variants"] == 3
    for p in (0.25, math.nan, math.inf):
        agrees(operator, function, torch.randn(5), p)
    refuses(operator, torch.randn(5), -1.0)


def test_a_usual_order_of_a_norm_gets_a_quicker_variant_too():
    def function(x, p):
        return x.norm(p, dim=-1)

    for orders in ((2.0, 3.0), (3.0, 2.0, 2.0)):
        operator = export_on_numpy(function, [(meta(3, 4), p) for p in orders])
        assert ["p == 2.0" in guard for guard in operator.to_dict()["takes"]] == [True, False]
        for p in (2.0, 1.0, 4.0, -1.5):
            agrees(operator, function, torch.randn(2, 5), p)


def test_even_pools_and_full_scatters_get_quicker_variants_too():
    def function(x, at, size):
        return F.adaptive_avg_pool2d(x.scatter(0, at, x), size)

    at = meta(2, 4, 6, dtype=torch.int64)
    operator = export_on_numpy(function, [(meta(2, 4, 6), at, [2, 3])])
    assert operator.to_dict()["variants"] == 2
    for width, size in ((6, [2, 3]), (5, [2, 3]), (6, [3, 4])):
        agrees(operator, function, torch.randn(2, 4, 6), torch.rand(2, 4, width).argsort(0), size)


@builds
def test_points_of_all_channels_are_gathered_as_rows():
    def function(x, b, y, at):
        channels = torch.arange(x.shape[1])[:, None, None]
        return x[b[:, None, None, None], channels, y[:, None, :, None], at[:, None, None]]

    x, b = torch.randn(2, 130, 9, 11), torch.randint(2, (40,))
    args = x, b, torch.randint(-9, 9, (40, 5)), torch.randint(11, (40, 7))
    operator = export_operator(function, [args])
    agrees(operator, function, *args)
    assert operator.profile(*args).to_dict()["scalar_accesses"] < 4 * 40 * 5 * 7
    refuses(operator, x, b + 2**32, *args[2:])


def written_reshape(x, n):
    flat = x.T.reshape(-1)
    flat += n
    return x * 1


ASSUMED = {
    "squeeze": (lambda x, n: x.squeeze(0), (1, 4), 2),
    "branch on a size": (lambda x, n: x + 1 if x.shape[0] == 1 else x, (1, 4), 2),
    "branch on equal sizes": (lambda x, n: x + 1 if len(x) == x.shape[1] else x, (4, 4), 2),
    "loop": (lambda x, n: sum(x[row] for row in range(n)), (3, 4), 3),
    "axis": (lambda x, n: x[None].sum(n), (3, 4), 1),
    "type": (lambda x, n: x * n if type(n) is int else x, (3, 4), 5),
    "hash": (lambda x, n: x * {2: 5, 3: 7}[n], (3, 4), 3),
    "order of a norm": (lambda x, n: torch.linalg.vector_norm(x, n), (3, 4), 0),
    "sign of an index": (lambda x, n: x[n:], (3, 4), -1),
    "view or copy": (written_reshape, (1, 4), 2),
}


@pytest.mark.parametrize("name", ASSUMED)
def test_what_tracing_assumed_is_checked(name):
    function, shape, n = ASSUMED[name]
    operator = export_on_numpy(function, [(meta(3, 4), 2)])
    agrees(operator, function, torch.randn(3, 4), 2)
    refuses(operator, torch.randn(shape), n)
    both = export_on_numpy(function, [(meta(3, 4), 2), (meta(*shape), n)])
    agrees(both, function, torch.randn(shape), n)


def test_strides_are_checked_only_where_they_matter():
    def copies(x):
        return (x if x.is_contiguous() else x.contiguous()) * 2

    x = torch.randn(4, 3).T
    agrees(export_on_numpy(copies, [(meta(3, 4),)]), copies, x)
    refuses(export_on_numpy(lambda x: x + x.is_contiguous(), [(meta(3, 4),)]), x)
    refuses(export_on_numpy(lambda x: (x if x.is_contiguous() else x.clone()).add_(1), [(x,)]), x)
    refuses(export_on_numpy(written_reshape, [(meta(3, 4), 2)]), x, 2)


def test_a_number_must_fit_the_integers():
    operator = export_on_numpy(lambda x, n: x.clamp(min=n), [(meta(3, dtype=torch.uint8), 2)])
    assert operator(torch.tensor([1, 250]).byte(), 200).tolist() == [200, 250]
    refuses(operator, torch.tensor([1, 250]).byte(), -1)


def test_an_infinite_weight_gives_eagers_nans():
    def function(x, weight):
        return F.group_norm(x, 2, weight, weight)

    operator = export_on_numpy(function, [(meta(2, 4, 3), meta(4))])
    agrees(operator, function, torch.randn(3, 4, 5), torch.tensor([math.inf, 1, -math.inf, 2]))


def test_the_mean_of_a_wide_row_is_not_made_worse():
    x = (torch.rand(16, 4000) * 131000 - 65500).half().float()
    _, mean = export_on_numpy(lambda x: torch.var_mean(x, 1), [(x,)])(x)
    assert_close(mean.double(), x.double().mean(1), rtol=0, atol=3e-4)


def test_the_callers_modes_do_not_matter():
    compiled = torch.compile(lambda x: x.add_(1).softmax(0), backend=lambda *_: 1 / 0)
    with torch.inference_mode():
        operator = export_on_numpy(compiled, [(meta(3),)])
        agrees(operator, compiled.__wrapped__, torch.randn(4))


def test_results_keep_their_structure():
    def pieces(x, count):
        return x.chunk(count)

    operator = export_on_numpy(pieces, [(meta(6), 2), (meta(6), 3)])
    agrees(operator, pieces, torch.randn(11), 3)
    for function in (lambda x: x.max(0), lambda x: {"y": x, "z": (x + 1,)}, lambda x: x.relu_()):
        agrees(export_on_numpy(function, [(meta(3),)]), function, torch.randn(5))


def test_a_dtype_selects_a_variant():
    def cast(x, dtype=torch.float16):
        return x.to(dtype)

    operator = export_on_numpy(cast, [(meta(3),), (meta(3), torch.int32)])
    agrees(operator, cast, torch.randn(5), torch.int32)
    refuses(operator, torch.randn(5), torch.bfloat16)


# Errors

OUTSIDE = torch.zeros(3)
LEFT = {
    "Tensor.matmul .* would be left to torch": lambda x: x @ x,
    "torch.rand_like .* random numbers": lambda x: torch.rand_like(x),
    "Tensor.item .* graph break": lambda x: x * x.sum().item(),
    "Tensor.__bool__ .* graph break": lambda x: x if x.sum() > 0 else -x,
    "Tensor.__repr__ .* graph break": lambda x: print(x) or x,
    "print is a graph break": lambda x: print("here") or x,
    "graph_break is a graph break": lambda x: torch._dynamo.graph_break() or x,
    "shape that torch.nonzero gives depends": lambda x: torch.nonzero(x),
    "Tensor.stride depends": lambda x: x * x.stride(0),
    "Tensor.double.* torch.float64": lambda x: x.double().sin(),
    "elements may overlap": lambda x: x.expand(2, 3, 3)[0].add_(1),
    "changes the shape or strides of x": lambda x: x.t_(),
    "not an argument": lambda x: x + OUTSIDE.add_(1),
    "returns 3, and an operator": lambda x: len(x),
    "raises RuntimeError": lambda x: x.view(2),
    "not called alike": lambda x, draws=iter(range(9)): x * next(draws),  # noqa: B008
}


@pytest.mark.parametrize("says", LEFT)
def test_what_torch_would_keep_is_an_error_at_its_line(says):
    with pytest.raises(hf.HFusionError, match=says) as caught:
        export_operator(LEFT[says], [(meta(3, 3),)])
    assert caught.value.location[:2] == (__file__, LEFT[says].__code__.co_firstlineno)
    assert "hfusion" not in caught.value.message and not OUTSIDE.any()
    assert not {"float", "int", "len"} & globals().keys() and math.sqrt is sqrt


def test_the_function_cannot_catch_a_refusal():
    def function(x):
        try:
            return x * x.sum().item()
        except Exception:
            return x

    with pytest.raises(hf.HFusionError, match="graph break") as caught:
        export_operator(function, [(meta(3),)])
    assert caught.value.location.line == function.__code__.co_firstlineno + 2


@pytest.mark.parametrize(
    ("examples", "says"),
    [
        ([], "no list of examples"),
        ((meta(2), 1), "example 0 is a Tensor"),
        ([(meta(2),)], "missing a required argument: 'y'"),
        ([(meta(2), 1), (meta(2), meta(2))], "y is given as Tensor and as int"),
        ([(meta(2), {"a": 1})], "y holds a dict"),
        ([(meta(2, dtype=torch.complex64), 1)], "x is a torch.complex64 tensor"),
    ],
)
def test_bad_examples(examples, says):
    with pytest.raises(hf.HFusionError, match=says):
        export_operator(lambda x, y: x + y, examples)


def test_a_terminal_shows_progress(monkeypatch, capsys):
    shown = []

    def waits(x):
        while not shown:
            shown.extend(filter(None, [capsys.readouterr().err]))
        return -x

    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    export_operator(waits, [(meta(2),)])
    assert "tracing example 1 of 1" in shown[0]


def test_captured_regions_keep_the_models_names_and_order():
    def function(x, eps, weight, residual):
        return (residual + weight) * (x + eps)

    def names(function, *args):
        torch.compiler.reset()
        (region,) = capture(function, args, dynamic=True).regions
        return [argument.name_hint for argument in next(iter(region.ops)).args]

    x = torch.randn(3, 6)
    assert names(function, x, 0.1, x[0] + 1, x + 1) == ["x", "eps", "weight", "residual"]
    assert names(nn.Sequential(nn.LayerNorm(6)), x)[:3] == ["input", "layer0_weight", "layer0_bias"]
