"""`cummax`, `cummin` and `logcumsumexp` against eager, with dynamic sizes, on each backend."""

from functools import partial

import pytest

torch = pytest.importorskip("torch")

from hfusion_py.torch import backend  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:.*scalar loop", "error:.*stays with torch")
INF, NAN = float("inf"), float("nan")
WAYS = [
    {"backend": "reference"},
    {"backend": "numpy"},
    {"backend": "native"},
    {"backend": "ascendc-sim", "target": "ascend910b"},
    {"backend": "ascendc-sim", "target": "ascend950"},
]
SHAPES = [(37, 130), (2, 40_001), (2500, 3)]


def compiled(function, options):
    torch.compiler.reset()
    torch.manual_seed(0)
    return torch.compile(function, backend=partial(backend, options=options), dynamic=True)


def sprinkled(x, *numbers):
    x.view(-1)[torch.randint(x.numel(), (len(numbers),))] = torch.tensor(numbers, dtype=x.dtype)
    return x


@pytest.mark.parametrize("options", WAYS, ids=lambda options: "-".join(options.values()))
def test_running_extremes_take_the_last_of_equals_and_each_nan(options):
    def function(x, n):
        return *x.cummax(1), *n.cummin(0)

    ours = compiled(function, options)
    for shape in SHAPES:
        x = sprinkled(torch.randint(-60, 60, shape).half(), INF, -INF, NAN, NAN, NAN)
        n = torch.randint(-60, 60, shape, dtype=torch.int32) << 25
        torch.testing.assert_close(ours(x, n), function(x, n), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("options", WAYS, ids=lambda options: "-".join(options.values()))
def test_logcumsumexp_neither_overflows_nor_underflows(options):
    def function(x, y):
        return x.logcumsumexp(1), y.logcumsumexp(0)

    ours = compiled(function, options)
    for shape in SHAPES:
        x = sprinkled(torch.randn(shape) * 3, INF, INF, NAN, 200)
        x[0], x[1, :2], x[:2, 0] = torch.linspace(-1e5, 1e5, shape[1]), -INF, -INF
        expected = [one.float() for one in function(x.double(), x.double())]
        torch.testing.assert_close(ours(x, x + 0), expected, rtol=1e-6, atol=1e-6, equal_nan=True)
