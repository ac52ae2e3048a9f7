"""Sizes that depend on data, where torch gives them a symbol."""

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from hfusion_py import HFusionWarning  # noqa: E402
from hfusion_py.torch import capture  # noqa: E402


def written_through_an_expansion(x, mask):
    rows = x[mask]
    twice = rows.expand(2, *rows.shape)
    twice[1:] = twice[:-1].clone()
    return rows


COUNTS = 6, 4, 2, 1, 0
FUSED = {
    "rows": lambda x, mask: (x[mask] * 2 + 1).softmax(-1),
    "columns": lambda x, mask: x[:, mask].T.tanh().sum(0),
    "mean": lambda x, mask: (v := x[mask]) - v.mean(),
    "an expert's tokens": lambda x, mask: F.silu(x[mask.nonzero().squeeze(1)]) * 2,
    "a count": lambda x, mask: torch.arange(mask.sum().item()).float().sin() * x[0, 0],
    "two counts": lambda x, mask: torch.cat([x[mask].exp(), x[~mask].cos()]) * 2,
}
LEFT = {
    "max": lambda x, mask: x[mask].max() * 2,
    "argmax": lambda x, mask: x[mask].max(0)[1] + 1,
    "squeeze": lambda x, mask: x[mask].squeeze(0) * 2,
    "a broadcast": lambda x, mask: (x[mask] * 2 - x).relu(),
    "written": written_through_an_expansion,
    "expanded": lambda x, mask: (v := x.T[: mask.sum().item()]).expand(2, *v.shape).tanh(),
}


@pytest.fixture(autouse=True)
def unbacked():
    torch.compiler.reset()
    options = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(**options):
        yield


def arguments(count):
    return torch.randn(6, 6), torch.arange(6) < count


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", [*FUSED, *LEFT])
def test_every_count_gives_eagers_result_or_error(name, dynamic):
    function = (FUSED | LEFT)[name]
    ours = torch.compile(function, backend="hfusion", dynamic=dynamic, fullgraph=True)
    for given in map(arguments, COUNTS):
        try:
            wanted = function(*given)
        except (RuntimeError, IndexError) as error:
            with pytest.raises(type(error)):
                ours(*given)
        else:
            assert_close(ours(*given), wanted, equal_nan=True)


@pytest.mark.parametrize("name", FUSED)
def test_only_the_op_that_finds_the_size_stays(name):
    left = capture(FUSED[name], arguments(4)).to_dict()["left"]
    finders = {"index", "nonzero", "_local_scalar_dense", "sym_size"}
    assert {op.split(".")[1] for op in left if op.startswith("aten.")} <= finders


def test_a_graph_that_must_know_the_size_stays_with_torch():
    def function(x, mask):
        return F.dropout(x[mask][1:, :-1], training=False).view(-1) * 2

    given = arguments(2)
    with pytest.warns(HFusionWarning, match="a graph stays with torch"):
        assert_close(torch.compile(function, backend="hfusion")(*given), function(*given))


def test_gradients():
    ours = torch.compile(FUSED["mean"], backend="hfusion", fullgraph=True)
    for x, mask in map(arguments, COUNTS):
        x.requires_grad_()
        got, wanted = (f(x, mask).square().sum() for f in (ours, FUSED["mean"]))
        assert_close(torch.autograd.grad(got, x), torch.autograd.grad(wanted, x))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [lambda x, mask: x[mask] * 2 + x[mask | mask.roll(1)], lambda x, mask: x[mask] * 2 + x],
)
def test_what_torch_assumed_of_a_size_is_checked(function, dynamic):
    ours = torch.compile(function, backend="hfusion", dynamic=dynamic, fullgraph=True)
    given = arguments(6)
    assert_close(ours(*given), function(*given))
    with pytest.raises(RuntimeError):
        ours(*arguments(3))
