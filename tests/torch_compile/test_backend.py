"""`torch.compile` with the backend: layouts, writes, sizes, what is left, and the way to Ascend."""

import importlib.util
import re
import shutil
from importlib.metadata import entry_points

import pytest
from support import manual

import hfusion_py as hf
from hfusion_py import api
from hfusion_py.dialect.locations import location_of

torch = pytest.importorskip("torch")

from torch.testing import assert_close  # noqa: E402

from hfusion_py.torch import backend, calls, capture  # noqa: E402


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def compiles(monkeypatch):
    """The modules that get compiled."""
    seen, compile = [], api.compile_own
    monkeypatch.setattr(
        api, "compile_own", lambda m, **options: seen.append(m) or compile(m, **options)
    )
    return seen


@pytest.fixture
def no_copies(monkeypatch):
    conform = calls._Slot.conform

    def checked(slot, tensor):
        assert conform(slot, tensor) is tensor
        return tensor

    monkeypatch.setattr(calls._Slot, "conform", checked)


def check(function, *args, compiled=None, **options):
    """Values, strides, and what becomes of the arguments."""
    theirs = [
        a.new_empty_strided(a.shape, a.stride()).copy_(a) if 0 not in a.stride() else a
        for a in args
    ]
    torch.manual_seed(1)
    got = (compiled or torch.compile(function, backend=backend, **options))(*args)
    torch.manual_seed(1)
    assert_close(got, function(*theirs), check_stride=True)
    assert_close(list(args), theirs)


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up = torch.nn.RMSNorm(16, 1e-6), torch.nn.Linear(16, 32)

    def forward(self, x):
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        return x + torch.nn.functional.silu(gate) * value


def blocks(count):
    return torch.nn.Sequential(*(Block() for _ in range(count)))


def test_torch_finds_the_backend_by_name():
    assert entry_points(group="torch_dynamo_backends")["hfusion"].load() is backend
    assert_close(
        torch.compile(lambda x: x + 1, backend="hfusion")(torch.ones(2)), torch.ones(2) * 2
    )


LAYOUTS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "rows apart": lambda x: x[..., 2:6],
    "every other": lambda x: x[1:, ::2, ::2],
    "expanded": lambda x: x[:, :1].expand(4, 5, 8),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_are_read_where_they_lie(layout, no_copies):
    x = LAYOUTS[layout](torch.randn(4, 6, 8))
    check(lambda x: (x * 2 + 1, x.sum(1), x.transpose(0, 1).exp()), x)
    x.untyped_storage().resize_(x.untyped_storage().nbytes() * 2)


def test_overlapping_windows_are_copied():
    check(lambda x: x.sum(1), torch.randn(12).unfold(0, 4, 2))


def swap(a, b):
    old = a.clone()
    a.copy_(b)
    b.copy_(old)


def read_by_torch(a, b):
    before = a @ b
    a.add_(1)
    return before, a @ b


def shifted(a, b):
    a[1:] += a[:-1].clone()
    b.copy_(b.T.clone())
    return a + b


def cached(a, b):
    a.index_copy_(0, torch.tensor([2, 0]), b[:2] * 2)
    return a @ b


def by_address(a, b):
    diagonal = a.diagonal() * 2
    a.mul_(b).diagonal().add_(1)
    return diagonal, a.as_strided((2, 2), (1, 1)) + 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [swap, read_by_torch, shifted, cached, by_address])
def test_writes_into_inputs(function, dynamic):
    check(function, torch.randn(4, 4), torch.randn(4, 9)[:, 2:6], dynamic=dynamic)


def test_a_cache_is_updated_and_not_copied():
    (region,) = capture(cached, (torch.randn(64, 4), torch.randn(4, 4))).regions
    assert not region.ops.first.function_type.outputs.data
    assert "vec.alloc" not in hf.to_text(hf.run_passes(region, "lower-hfusion-pipeline"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizer_step(dtype, dynamic, foreach, compiles):
    def optimizer():
        weights = [torch.nn.Parameter(one.clone()) for one in start]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        return weights, torch.optim.AdamW(weights, 0.1, foreach=foreach)

    start, gradients = (torch.randn(3, 4, 5, dtype=dtype).unbind() for _ in range(2))
    (ours, compiled), (theirs, eager) = optimizer(), optimizer()
    step = torch.compile(compiled.step, backend=backend, dynamic=dynamic)
    for _ in range(3):
        step(), eager.step()
    assert_close(ours, theirs, **({"rtol": 0.02, "atol": 0.02} if dtype.itemsize == 2 else {}))
    assert len(compiles) <= 1
    found = capture(eager.step, dynamic=dynamic)
    assert not found.to_dict()["left"]
    (region,) = found.regions
    assert not region.ops.first.function_type.outputs.data
    assert hf.emit_ascendc(region)


def test_equal_layers_compile_once(compiles):
    with torch.no_grad():
        check(blocks(5), torch.randn(3, 16))
    assert len(compiles) == 3


@pytest.mark.parametrize(("count", "programs"), [(3, 1), (9, 3)])
def test_a_few_unrelated_parts_are_one_call_and_many_compile_once(count, programs, compiles):
    tensors = [torch.randn(11 + number % 3, count) for number in range(count)]
    check(lambda *tensors: [one.sin() * 3 for one in tensors], *tensors)
    assert len(compiles) == programs


SIZES = {
    "products": lambda x, y: (x.flatten() * 2).reshape(x.shape[1], -1).softmax(0),
    "sums": lambda x, y: torch.cat([x, y, x[1:]]).cumsum(0) / (x.shape[0] + y.shape[0]),
    "halves": lambda x, y: x[: x.shape[0] // 2].sum(0) + x[-2:].mean(0) * x.shape[1] ** -0.5,
    "made": lambda x, y: torch.ones(x.shape[0], y.shape[0]).tril() * torch.arange(y.shape[0]),
    "padded": lambda x, y: torch.nn.functional.pad(x, (1, y.shape[0], 0, -1)).flip(1) + 1,
    "around torch": lambda x, y: ((x + 1).T @ (x * 2)).reshape(-1).var() * (x + 1).shape[0],
}


@pytest.mark.parametrize("name", SIZES)
def test_a_new_size_compiles_nothing(name, compiles):
    compiled = torch.compile(SIZES[name], backend=backend, dynamic=True)
    for n, m, k in ((6, 5, 7), (9, 4, 3), (40, 33, 8)):
        with torch.compiler.set_stance("fail_on_recompile" if n > 6 else "default"):
            check(SIZES[name], torch.randn(n, m), torch.randn(k, m), compiled=compiled)
        assert bool(compiles) == (n == 6)
        compiles.clear()


def test_python_floats_need_no_f64():
    def function(x, by):
        return x * by + 1

    compiled = torch.compile(function, backend=backend, dynamic=True)
    for by in (0.5, 0.1):
        assert_close(compiled(torch.ones(3), by), function(torch.ones(3), by))
    (region,) = capture(function, (torch.ones(3), 0.5), dynamic=True).regions
    assert "f64" not in hf.to_text(region)


def test_a_repeated_call_goes_straight_to_native_code(monkeypatch):
    def lookup(table, ids, total):
        rows = table[ids].softmax(-1)
        total += rows.sum(0)
        return rows - rows.mean(0), rows.argmax(-1)

    def given(count=300):
        return torch.randn(50, 200), torch.randint(50, (count,)), torch.randn(200)

    compiled = torch.compile(lookup, backend=backend, dynamic=True)
    for count in 300, 7, 300, 7:
        check(lookup, *given(count), compiled=compiled)
    table, ids, total = given()
    before, ids[5] = total.clone(), 50
    with pytest.raises(IndexError):
        compiled(table, ids, total)
    assert torch.equal(total, before)

    def pure(table, ids, bias):
        rows = (table[ids] + bias).softmax(-1)
        return rows - rows.mean(0)

    compiled = torch.compile(pure, backend=backend)
    check(pure, *given(), compiled=compiled)
    with pytest.raises(IndexError):
        compiled(table, ids, total)
    monkeypatch.setattr(calls._Slot, "conform", None)  # The checked path would call it.
    check(pure, *given(), compiled=compiled)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("turn", [False, True])
def test_dropout_draws_eagers_numbers_and_fuses(dtype, turn):
    def block(x):
        return torch.nn.functional.dropout(x.t().abs() if turn else x.abs(), 0.3) * 2

    x = torch.randn(33, 70, dtype=dtype, requires_grad=True)
    found = []
    for function in block, torch.compile(block, backend=backend):
        torch.manual_seed(1)
        y = function(x)
        found.append([y, *torch.autograd.grad(y.sum(), x), torch.rand(3)])
    assert_close(*found)


def mixed(x, w):
    y = torch.nn.functional.dropout(x.exp(), 0.5) @ w + torch.rand(4)
    z = torch.fft.rfft(y).abs()
    return torch.digamma(z).sum() + y[y > 1].sin().sum()


@pytest.mark.parametrize("whole", [False, True])
def test_what_stays_with_torch_is_run_and_reported(whole):
    args = torch.randn(3, 4), torch.randn(4, 4)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=whole):
        check(mixed, *args)
        found = capture(mixed, args)
    reasons = found.to_dict()["reasons"]
    assert reasons["aten.mm.default"] == ["matmul"]
    assert reasons["aten.rand.default"] == ["random numbers"]
    assert "complex64" in reasons["aten.abs.default"][0]
    assert re.search(r"1x aten.digamma.default: there is no rule.*\n +test_backend.py:", str(found))


def test_another_device_stays_with_torch(compiles):
    result = torch.compile(lambda x: x * 2, backend=backend)(torch.ones(3, device="meta"))
    assert result.is_meta and not compiles


def test_a_region_that_the_target_refuses_stays_with_torch():
    with pytest.warns(hf.HFusionWarning, match="stays with torch"):
        options = {"backend": "numpy", "target": "ascend910b"}
        check(lambda x: x.exp(), torch.ones(3, dtype=torch.float64), options=options)


@pytest.mark.parametrize("options", [{"backnd": "numpy"}, {"backend": "nmpy"}, {"target": "cpuu"}])
def test_bad_options(options):
    with pytest.raises(Exception, match="did you mean"):
        torch.compile(lambda x: x + 1, backend=backend, options=options)(torch.ones(2))


def test_a_bad_index_is_reported_at_its_line():
    def function(table, ids):
        return torch.nn.functional.embedding(ids, table) * 2

    with pytest.raises(hf.HFusionError, match="index -1 is out of bounds") as caught:
        torch.compile(function, backend=backend)(torch.ones(3, 2), torch.tensor([0, -1]))
    assert caught.value.location[:2] == (__file__, function.__code__.co_firstlineno + 1)


def test_convolutions_and_batch_norm_train():
    def run(wrap):
        torch.manual_seed(0)
        layers = (
            torch.nn.Conv2d(2, 4, 3),
            torch.nn.BatchNorm2d(4),
            torch.nn.ELU(),
            torch.nn.GroupNorm(2, 4),
        )
        model = torch.nn.Sequential(*layers).to(memory_format=torch.channels_last)
        y = wrap(model)(torch.randn(3, 2, 6, 6))
        (y * torch.randn(y.shape)).sum().backward()
        return y, [p.grad for p in model.parameters()], list(model.buffers())

    assert_close(run(torch.compile(backend=backend)), run(lambda m: m), rtol=1e-3, atol=1e-4)


def test_large_regions_run_on_torchs_threads():
    x, results, threads = torch.randn(512, 2048), [], torch.get_num_threads()
    compiled = torch.compile(lambda x: x.softmax(-1).sum(0), backend=backend)
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(compiled(x))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*results)
    assert_close(results[0], x.softmax(-1).sum(0))


def test_capture_gives_modules_at_the_models_lines():
    model = blocks(2)
    for _ in range(10):  # Past torch's limit on recompiling.
        assert capture(lambda x: x + 1, (torch.ones(2),)).to_dict()["fused"] == 1
    found = capture(model, (torch.randn(3, 16),), backward=True)
    assert found.to_dict()["left"] == {"aten.addmm.default": 2, "aten.mm.default": 4}
    assert any("backward" in region["calls"] for region in found.to_dict()["regions"])
    assert all(parameter.grad is None for parameter in model.parameters())
    place = __file__, Block.forward.__code__.co_firstlineno + 2, 1
    assert any(location_of(op) == place for region in found.regions for op in region.walk())


def test_the_extension_swaps_its_operators_into_a_model(tmp_path):
    model = blocks(2).bfloat16()
    capture(model, (torch.randn(3, 16).bfloat16(),), backward=True, dynamic=True).write_extension(
        tmp_path, name="two_blocks"
    )
    assert "CANN has not built" in (tmp_path / "README.md").read_text()
    build = (tmp_path / "CMakeLists.txt").read_text()
    sources, kernels = (re.findall(rf"\S+\.{suffix}", build) for suffix in ("cpp", "asc"))
    assert len(sources) == len(kernels) > 3
    assert all((tmp_path / kernel).exists() for kernel in kernels)
    assert all("Meta" in (tmp_path / source).read_text() for source in sources)

    spec = importlib.util.spec_from_file_location("two_blocks", tmp_path / "two_blocks.py")
    spec.loader.exec_module(extension := importlib.util.module_from_spec(spec))
    extension.load_stand_ins()
    x, results = torch.randn(7, 16).bfloat16(), []
    for function in (model, extension.swap(model, "cpu")):
        with torch.profiler.profile() as profile:
            y = function(x)
            results.append([y, *torch.autograd.grad(y.sum(), list(model.parameters()))])
    assert_close(*results, rtol=0.05, atol=0.1)
    called = {event.name for event in profile.events() if event.name.startswith("two_blocks")}
    assert len(called) == len(sources)

    with pytest.warns(hf.HFusionWarning, match="no operator"), torch.no_grad():
        assert_close(extension.swap(model.float(), "cpu")(x.float()), model(x.float()))


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("page", manual.pages_needing("torch"), ids=manual.name)
def test_the_manual(page, tmp_path, monkeypatch):
    manual.run_page(page, tmp_path, monkeypatch)


@pytest.mark.parametrize("viewed", [lambda y: y, lambda y: y[1:]], ids=["whole", "slice"])
def test_a_detached_result_of_an_op_that_stays_with_torch_needs_no_gradient(viewed):
    def function(x):
        y = torch.kthvalue(x, 2, 0)[0]
        return y[2:], viewed(y.detach()), viewed(y).detach()

    x = torch.randn(4, 6, requires_grad=True)
    results = torch.compile(function, backend=backend)(x)
    assert [one.requires_grad for one in results] == [True, False, False]
    assert_close(*(torch.autograd.grad(one[0].sum(), x) for one in (results, function(x))))
