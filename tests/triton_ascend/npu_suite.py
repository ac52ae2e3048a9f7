"""Tests as someone with an NPU writes them. `test_hook.py` runs them through the plugin."""

from importlib import import_module

import pytest
import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from torch.nn import functional
from torch.testing import assert_close

import hfusion_py as hf


@pytest.fixture(params=["liger_kernel.ops", "liger_kernel.ops.backends._ascend.ops"])
def liger(request):
    """Its kernels for GPUs, and those for Ascend."""
    pytest.importorskip("liger_kernel")
    return lambda name: import_module(f"{request.param}.{name}")


def assert_same_gradients(ours, theirs, *shapes):
    inputs, outcomes = [torch.randn(shape, device="npu") for shape in shapes], []
    for function in (ours, theirs):
        leaves = [x.clone().requires_grad_() for x in inputs]
        result = function(*(leaf.clone() for leaf in leaves))
        result.backward(torch.linspace(0.5, 2, result.numel()).reshape(result.shape))
        outcomes.append([result, *(leaf.grad for leaf in leaves)])
    assert_close(*outcomes, rtol=1e-4, atol=1e-5)


def test_liger_rms_norm(liger):
    function = liger("rms_norm").LigerRMSNormFunction
    assert_same_gradients(
        lambda x, w: function.apply(x, w, 1e-6),
        lambda x, w: functional.rms_norm(x, (300,), w, 1e-6),
        (4, 9, 300),
        (300,),
    )


def test_liger_swiglu(liger):
    function = liger("swiglu").LigerSiLUMulFunction
    assert_same_gradients(function.apply, lambda a, b: functional.silu(a) * b, (9, 300), (9, 300))


def test_liger_cross_entropy(liger):
    function = liger("cross_entropy").LigerCrossEntropyFunction
    labels = torch.randint(0, 1000, (37,)).index_fill(0, torch.tensor(3), -100).npu()
    assert_same_gradients(
        lambda x: function.apply(x, labels, None)[0],
        lambda x: functional.cross_entropy(x, labels),
        (37, 1000),
    )


@triton.jit
def backwards(x, y, unused, stride, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at * stride, tl.load(x - at) + tl.load(x - at * at % 5))


def test_a_pointer_reaches_its_whole_storage_and_some_arguments_are_compiled_in():
    x, y = torch.randn(16).npu(), torch.empty(16, device="npu:0")
    backwards[(1,)](x[15:], y, None, 1, BLOCK=16, an_option_of_a_later_version=True)
    assert_close(y, x.flip(0) + x[15 - torch.arange(16) ** 2 % 5])


@triton.jit
def own_pairs(y, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    mine = at % tl.num_programs(0) == tl.program_id(0)
    tl.store(y + 2 * at, at, mask=mine)
    tl.store(y + 2 * at + 1, -at, mask=mine)


def test_masked_stores_that_triton_interleaves():
    original, at = torch.zeros(1024, 2, dtype=torch.int32), torch.arange(1024, dtype=torch.int32)
    y = original.npu()
    own_pairs[(512,)](y, 1024)
    assert_close(y.cpu(), torch.stack([at, -at], 1))
    assert not original.any()


@triton.jit
def talks(x, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.device_print("values", values)
    tl.device_assert(values > 0, "they must be positive")


def test_print_and_assert(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_DUMP_DIR", str(tmp_path))
    with pytest.raises(hf.HFusionError, match=r"npu_suite.py.*they must be positive"):
        talks[(1,)](torch.tensor([3, 0], device="npu"), 2, debug=True)
    assert "values: [3 0]" in capsys.readouterr().out


@triton.jit
def swaps(lock, seen):
    tl.store(seen, tl.atomic_cas(lock, 0, 7) + (tl.rand(tl.load(seen), 0) > 2))


def test_the_traps_are_warned_of():
    lock, seen = (torch.zeros(1, dtype=torch.int32, device="npu") for _ in range(2))
    with pytest.warns(hf.HFusionWarning) as caught:
        swaps[(1,)](lock, seen)
    messages = " ".join(str(warning.message) for warning in caught)
    assert "atomic_cas give the new value" in messages and "tl.rand" in messages
    assert (lock.item(), seen.item()) == (7, 7)


def test_do_bench():
    assert triton.testing.do_bench(lambda: torch.ones(9).sum(), warmup=1, rep=1) > 0
