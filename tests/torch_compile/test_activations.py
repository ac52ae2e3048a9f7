"""Activations, norms and their gradients in f32, against eager torch in f64."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from hfusion_py.torch import backend, capture  # noqa: E402

F = torch.nn.functional
INF = float("inf")
EPS = torch.finfo(torch.float32).eps
ACTIVATIONS = {
    "gelu": F.gelu,
    "tanh gelu": partial(F.gelu, approximate="tanh"),
    "mish": F.mish,
    "softplus": F.softplus,
    "steep softplus": partial(F.softplus, beta=4, threshold=9),
    "leaky_relu": partial(F.leaky_relu, negative_slope=1.5),
}


def with_gradient(function, x):
    y = function(x := x.clone().requires_grad_())
    return y.detach(), torch.autograd.grad(y.sum(), x)[0]


def compiled(function, **options):
    torch.compiler.reset()
    options = {"backend": "numpy", **options}
    return torch.compile(lambda *args: function(*args), backend=partial(backend, options=options))


@pytest.mark.parametrize("target", [None, "ascend910b"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_values_and_gradients(name, target):
    sizes = torch.cat([torch.linspace(0, 12, 4000), torch.logspace(-30, 18, 300)])
    x = torch.cat([sizes, -sizes, torch.tensor([INF, -INF, float("nan")])])
    y, slope = with_gradient(compiled(ACTIVATIONS[name], target=target), x)
    exact, exact_slope = with_gradient(ACTIVATIONS[name], x.double())
    close = partial(torch.testing.assert_close, equal_nan=True)
    close(slope.double(), exact_slope, rtol=0, atol=4 * EPS)
    assert torch.equal(y.signbit()[~y.isnan()], exact.signbit()[~y.isnan()])
    # Below -1 the exponent's own rounding counts, and then the error of exact GELU's fit.
    close(y[x > -1].double(), exact[x > -1], rtol=4 * EPS, atol=0)
    if name == "gelu":
        # On the CPU it keeps eager's `1 + erf`, whose rounding is multiplied by x.
        close(y.double(), exact, rtol=4 * EPS, atol=(2 if target else 3) * EPS)
        close(y[x > -4.2].double(), exact[x > -4.2], rtol=1e-3 if target else 4e-3, atol=0)
    else:
        close(y.double(), exact, rtol=64 * EPS, atol=1e-14)


NORMS = {
    "group": lambda x, w: F.group_norm(x, 2, w, w * 2),
    "instance": lambda x, w: F.instance_norm(x, weight=w, bias=w * 2),
    "batch": lambda x, w: F.batch_norm(x, None, None, w, w * 2, training=True),
    "var_mean": lambda x, w: sum(torch.var_mean(x, (0, 2))) * w,
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_are_fused_with_their_gradients(name):
    torch.manual_seed(0)
    x, w = torch.randn(3, 4, 5, requires_grad=True), torch.randn(4, requires_grad=True)
    assert capture(NORMS[name], (x, w), backward=True).to_dict()["left"] == {}
    ours, theirs = (
        [y := function(x, w), *torch.autograd.grad(y.sin().sum(), (x, w))]
        for function in (compiled(NORMS[name]), NORMS[name])
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
