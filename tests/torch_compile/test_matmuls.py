"""The matrix products that go to oneDNN, against eager torch in f64."""

import pytest

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from hfusion_py.torch import backend, matmuls  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@pytest.fixture
def taken(monkeypatch):
    """The shape of each product that oneDNN has made."""
    torch.compiler.reset()
    torch.manual_seed(0)
    seen, addmm = [], matmuls._addmm

    def noted(bias, left, right):
        seen.append((len(left), right.shape[1]))
        return addmm(bias, left, right)

    monkeypatch.setattr(matmuls, "prefers_onednn", lambda: True)
    monkeypatch.setattr(matmuls, "_addmm", noted)
    return seen


def close(got, wanted):
    assert_close(got, wanted.float(), rtol=1e-4, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_linear_layer_and_its_gradients(taken, dynamic):
    layer = torch.compile(torch.nn.functional.linear, backend=backend, dynamic=dynamic)
    for rows in 200, 3:
        given = [torch.randn(*shape) for shape in ((rows, 300), (140, 300), (280,))]
        ours = [one.requires_grad_() for one in given]
        theirs = [one.detach().double().requires_grad_() for one in given]
        got = layer(ours[0], ours[1], ours[2][::2])
        wanted = theirs[0] @ theirs[1].t() + theirs[2][::2]
        close(got, wanted)
        got.square().sum().div(100).backward()
        wanted.square().sum().div(100).backward()
        for one, other in zip(ours, theirs, strict=True):
            close(one.grad, other.grad)
    assert {(200, 140), (200, 300), (140, 300)} <= set(taken)


LAYOUTS = {
    "dense": lambda x: x[:260, :260].contiguous(),
    "transposed": lambda x: x[:260, :260].contiguous().t(),
    "offset": lambda x: x.flatten()[3 : 3 + 260 * 260].view(260, 260),
    "gaps": lambda x: x[::2, 1:261],
    "expanded": lambda x: x[0, :260].expand(260, 260),
}


@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_any_layout_with_infinities(taken, left, right):
    a, b = torch.randn(2, 520, 520)
    a[2, 5], b[4, 7] = torch.inf, torch.nan
    a, b = LAYOUTS[left](a), LAYOUTS[right](b)
    got = torch.compile(torch.mm, backend=backend)(a, b)
    close(got, a.double() @ b.double())
    assert got.is_contiguous() and bool(taken) == (right not in ("gaps", "expanded"))


def test_other_products_stay_as_they_are(taken):
    def products(a, c):
        small, wide = a[:8, :8], a.double()
        return small @ small, wide @ wide, c.addmm(a, a), a[0].addmm(a, a, beta=2)

    a, c = torch.randn(2, 256, 256)
    assert_close(torch.compile(products, backend=backend)(a, c), products(a, c), rtol=0, atol=1e-4)
    assert not taken
