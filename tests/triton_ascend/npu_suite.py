"""Tests as someone with an NPU writes them. `test_hook.py` runs them through the plugin."""

import copy
import os
from importlib import import_module
from unittest.mock import Mock

import pytest
import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl
from torch.nn import functional
from torch.testing import assert_close
from triton.language.extra.cann import libdevice

import hfusion_py as hf
from hfusion_py import api
from hfusion_py.triton import vendor

IS_SANITIZED = os.environ.get("HFUSION_TRITON") == "sanitize"
only_sanitized = pytest.mark.skipif(not IS_SANITIZED, reason="it is the sanitizer's to find")


def npu(values, dtype=torch.int32):
    return torch.tensor(values, dtype=dtype, device="npu")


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
        result.backward(torch.linspace(0.5, 2, result.numel(), device="npu").reshape(result.shape))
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


@pytest.mark.skipif(IS_SANITIZED, reason="the sanitizer holds a pointer to its tensor")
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
def smaller(a, b):
    return tl.minimum(a, b).to(tl.bfloat16)


@triton.jit
def trapped(x, ints, out, TRAP: tl.constexpr):
    at = tl.arange(0, 4)
    values, numbers = tl.load(x + at), tl.load(ints + at)
    if TRAP == "atomic_cas":
        result = tl.atomic_cas(ints + at, numbers, numbers + 1)
    elif TRAP == "umulhi":
        result = tl.umulhi(numbers, -numbers)
    elif TRAP == "rtz":
        result = (values * 1.0009).to(tl.float16, fp_downcast_rounding="rtz")
    elif TRAP == "combiner":
        result = tl.reduce(values.to(tl.bfloat16), 0, smaller)
    elif TRAP == "argmin":
        result = tl.argmin(numbers * 900, 0)
    elif TRAP == "one lane":
        one = tl.arange(0, 1)
        result = tl.load(x + tl.load(ints + one), mask=tl.load(x + one) < 0, other=-1.0)
    elif TRAP == "start of a tl.arange":
        result = tl.load(x + (numbers + tl.arange(2, 6)))
    else:
        block = tl.make_block_ptr(x, (1, 2), (1, 4), (0, 0), (2, 2), (0, 1))
        result = tl.reshape(tl.load(block, boundary_check=(0,), padding_option="zero"), (4,))
    tl.store(out + at, result)


TRAPS = {
    "atomic_cas": [3, 2, 1, 2],
    "umulhi": [2, 1, 0, 1],
    "rtz": [2, 4, 8, 16],
    "combiner": [2] * 4,
    "argmin": [2] * 4,
    "one lane": [-1] * 4,
    "start of a tl.arange": [64, 64, 64, 256],
    "wrong axes": [2, 32, 0, 0],
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_trap_gives_tritons_value_and_a_warning(trap):
    x, out = 2 ** torch.arange(1.0, 9).npu(), torch.zeros(4, device="npu")
    with pytest.warns(hf.HFusionWarning) as caught:
        kernel = trapped[(1,)](x, npu([3, 2, 1, 2]), out, trap)
    assert out.tolist() == TRAPS[trap]
    assert any(trap in w.message.message and __file__ in w.message.location for w in caught)
    if trap in ("atomic_cas", "umulhi", "rtz", "combiner"):  # The linalg IR still shows these.
        with pytest.warns(hf.HFusionWarning, match=trap):
            launch = hf.compile(kernel.asm["ttadapter"])[1]
        launch(x.cpu(), torch.tensor([3, 2, 1, 2], dtype=torch.int32), out := torch.zeros(4))
        assert out.tolist() == TRAPS[trap]


@triton.jit
def philox(out):
    zero = tl.zeros((1,), tl.uint32)
    tl.store(out + tl.arange(0, 1), tl.philox(0, zero, zero, zero, zero)[0])


@pytest.mark.filterwarnings("ignore::hfusion_py.HFusionWarning")
def test_random_numbers_are_philox():
    philox[(1,)](out := npu([0]))
    assert out.item() == 0x6627E8D5  # Its authors' known answer for a zero counter and key.


@triton.jit
def shifted(x, out, start):
    block = tl.make_block_ptr(x, (8,), (1,), (start,), (4,), (0,))
    tl.store(out + tl.arange(0, 4), tl.load(block, boundary_check=(0,), padding_option="zero"))


def test_a_block_that_starts_below_zero_is_refused():
    x, out = torch.arange(1, 9, dtype=torch.int32).npu(), npu([9] * 4)
    shifted[(1,)](x, out, 6)
    assert out.tolist() == [7, 8, 0, 0]
    with pytest.raises(hf.HFusionError, match=r"npu_suite.py.*starts below 0"):
        shifted[(1,)](x, out, -2)


@only_sanitized
def test_the_sanitizer_runs_the_lowered_kernel_too():
    x, out = 2 ** torch.arange(1.0, 9).npu(), torch.zeros(4, device="npu")
    fresh, trap = triton.jit(trapped.fn), "start of a tl.arange"
    with pytest.warns(hf.HFusionWarning) as caught:
        fresh[(1,)](x, npu([3, 2, 1, 2]), out, trap)
    assert "lowers trapped to IR that gives other values in out" in caught[-1].message.message
    assert out.tolist() == TRAPS[trap]


@triton.jit
def doubles(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


def test_an_access_outside_its_tensor_is_an_error():
    x = torch.ones(100, device="npu")
    with pytest.raises(hf.HFusionError, match=r"npu_suite.py.*reads out of bounds, element 100"):
        doubles[(4,)](x, torch.ones(128, device="npu"), 101, 32)
    with pytest.raises(hf.HFusionError, match=r"writes out of bounds, element 99 .*%out"):
        doubles[(4,)](x, torch.ones(99, device="npu"), 100, 32)


@triton.jit
def wraps(x, start):
    at = start + tl.arange(0, 4)
    tl.store(x + tl.arange(0, 4), 1, mask=at < 0)


def test_a_mask_whose_offsets_wrap_is_refused():
    wraps[(1,)](x := npu([0] * 4), -2)
    assert x.tolist() == [1, 1, 0, 0]
    with pytest.raises(hf.HFusionError, match="32-bit offsets of this tile overflow"):
        wraps[(1,)](x, 2**31 - 2)


@only_sanitized
def test_the_gaps_of_a_view_are_outside_it():
    x = torch.ones(4, 8, device="npu")
    doubles[(1,)](x[:, :6], x[1], 6, 32)
    with pytest.raises(hf.HFusionError, match=r"element 6 .* storage but not in the tensor"):
        doubles[(1,)](x[:, :6], x[1], 7, 32)


@triton.jit
def takes_turns(word, parts, total, HOW: tl.constexpr):
    me = tl.program_id(0)
    if HOW == "lock":
        while tl.atomic_xchg(word, 1) == 1:
            pass
        tl.store(total, tl.load(total) + me)
        tl.atomic_xchg(word, 0)
    else:
        tl.store(parts + me, me)
        ticket = tl.atomic_add(word, 1)
        if HOW == "last":
            if ticket == 3:
                tl.store(total, tl.sum(tl.load(parts + tl.arange(0, 4))))
                tl.store(word, 0)
        elif HOW == "branch":
            if ticket > 0:
                tl.store(total, tl.load(total) + me)
        else:
            tl.store(total, tl.load(total) + ticket)
            tl.atomic_add(word, 0)


@only_sanitized
@pytest.mark.parametrize("how", ["lock", "last", "branch", "ticket"])
def test_only_waiting_on_an_atomic_orders_programs(how):
    args = npu([0]), npu([9] * 4), (total := npu([0])), how
    if how in ("lock", "last"):
        takes_turns[(4,)](*args)
        assert total.item() == 6
    else:
        with pytest.raises(hf.HFusionError, match="races"):
            takes_turns[(4,)](*args)


def test_a_ub_overflow_names_the_bytes_and_the_blocks():
    x, out = torch.ones(9, device="npu"), torch.ones(9, device="npu")
    told = pytest.raises if IS_SANITIZED else pytest.warns
    words = r"UB overflow: doubles with BLOCK=65536 needs [\d,]+ bytes, and a chip has 196,608"
    with told((hf.HFusionError if IS_SANITIZED else hf.HFusionWarning), match=words):
        doubles[(1,)](x, out, 9, 65536)
    assert out.tolist() == [1 if IS_SANITIZED else 2] * 9


def test_autotune_passes_over_a_config_that_overflows():
    def prefers_the_first(call, quantiles, times=iter(range(9))):  # noqa: B008
        call()
        return [next(times)] * 3

    configs = [triton.Config({"BLOCK": size}) for size in (65536, 32, 64)]
    tuned = triton.runtime.Autotuner(
        doubles, doubles.arg_names, configs, [], None, None, do_bench=prefers_the_first
    )
    tuned[(1,)](x := torch.ones(9, device="npu"), torch.empty_like(x), 9)
    assert tuned.best_config is configs[1]


def test_configs_that_give_the_same_ir_are_compiled_once(monkeypatch):
    calls = []
    for module, name in (vendor, "overflow"), (api, "compile_own"):
        monkeypatch.setattr(module, name, Mock(wraps=getattr(module, name)))
        calls.append(getattr(module, name))
    monkeypatch.setenv("HFUSION_TRITON", "numpy")
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    configs = [triton.Config({"BLOCK": n}, num_warps=warps) for n in (8, 16) for warps in (2, 4)]
    x, out = torch.ones(8, device="npu"), torch.ones(8, device="npu")
    triton.autotune(configs, [])(triton.jit(doubles.fn))[(1,)](x, out, 8)
    assert out.tolist() == [2] * 8
    assert [call.call_count for call in calls] == [2, 2]


@triton.jit
def rarer_ops(x, out, n):
    at = tl.arange(0, 4)
    square = at[:, None] * 4 + at[None, :]
    descriptor = tl.make_tensor_descriptor(x, [3, 4], [4, 1], [4, 4])
    tl.store(out + tl.arange(0, 16), tl.reshape(descriptor.load([n, 0]), (16,)))
    rows = libdevice.index_select_simd(x, 0, 3 - at, [4, 4], [-1, 0], [-1, 4])
    tl.store(out + 16 + square, rows)
    halves = tl.load(x.to(tl.pointer_type(tl.int16)) + 2 * at + 1)
    even, odd = tl.split(tl.join(halves.to(tl.float32), tl.sort(-tl.load(x + at), 0)))
    tl.store(out + 32 + at, even)
    tl.store(out + 36 + at, tl.gather(tl.flip(odd, 0), at // 2, 0))
    tl.store(out + 40 + at, tl.clamp(libdevice.pow(odd, odd * 0 + 2), 1.0, 5.0) % 3)
    tl.store(
        out + 44 + at,
        tl.histogram(at // 2, 4) + tl.cast(at * 99, tl.int8, overflow_mode="saturate"),
    )


@pytest.mark.skipif(IS_SANITIZED, reason="triton-ascend cannot compile it")
@pytest.mark.filterwarnings("ignore::hfusion_py.HFusionWarning")
def test_the_rarer_ops():
    x, out = torch.arange(16.0).reshape(4, 4), torch.zeros(12, 4, device="npu")
    rarer_ops[(1,)](x.npu(), out, 2)
    halves = x[0].view(torch.int16)[1::2].tolist()
    assert out[:8].tolist() == [x[2].tolist(), *[[0] * 4] * 3, *x.flip(0).tolist()]
    assert out[8:].tolist() == [halves, [0, 0, -1, -1], [2, 1, 1, 1], [2, 101, 127, 127]]


@triton.jit
def too_new(x):
    tl.store(x, libdevice.fast_expf(tl.load(x)))


def test_what_this_version_lacks_is_refused_by_name():
    with pytest.raises(triton.CompilationError) as caught:
        too_new[(1,)](torch.ones(1, device="npu"))
    assert "triton-ascend 3.2.0 has no libdevice.fast_expf" in str(caught.value)


def test_a_kernel_for_the_dispatch_key_is_launched():
    def neg(x):
        doubles[(1,)](x, out := torch.empty_like(x), x.numel(), 32)
        return out

    x = torch.ones(3, device="npu")
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("neg", neg, "PrivateUse1")
        assert ((-x).tolist(), (-x.cpu()).tolist()) == ([2] * 3, [-1] * 3)
    assert (-x).tolist() == [-1] * 3


def test_tensors_on_the_device_behave_as_the_cpus():
    def steps(x):
        row, out = x[1], x.new_empty(0)
        x.resize_(100)[4] = 55
        torch.add(row % 4, 1, out=out)
        leaf = row.reshape(1, 1, 4).clone().requires_grad_()
        functional.conv1d(leaf, row[None, None, :2], row[:1]).sum().backward()
        return row, out, leaf.grad, torch.complex(row, row).conj().clone(), copy.deepcopy(row)

    x = torch.arange(12.0).reshape(3, 4)
    results = steps(x.npu())
    assert {result.device.type for result in results} == {"npu"}
    assert_close([result.to("cpu", non_blocking=True) for result in results], steps(x))


def test_autocast_and_generators():
    x = torch.ones(2, 2, device="npu")
    with torch.autocast("npu", torch.bfloat16):
        assert ((x @ x).dtype, (x @ x).softmax(0).dtype) == (torch.bfloat16, torch.float32)
    torch.manual_seed(7)
    (generator,) = torch.npu.default_generators
    generator.set_state(
        (generator.get_state().view(torch.int64) + torch.tensor([0, 4])).view(torch.uint8)
    )
    assert generator.get_state().view(torch.int64).tolist() == [7, 4]
    own = [torch.Generator("npu").manual_seed(1) for _ in range(2)]
    assert_close(*(torch.rand(3, device="npu", generator=each) for each in own))


def test_do_bench():
    assert triton.testing.do_bench(lambda: torch.ones(9).sum(), warmup=1, rep=1) > 0
