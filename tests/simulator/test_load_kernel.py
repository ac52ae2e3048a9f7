"""`hf.load_kernel`, and through it the calls that only users' kernels have."""

from pathlib import Path

import numpy as np
import pytest

import hfusion_py as hf

SCALE = """
#include "kernel_operator.h"
struct Bias { float value; };
namespace outer {
#define DECLARE(T) extern "C" __global__ __aicore__ void scale_##T( \\
    __gm__ T* x, GM_ADDR y, uint8_t rows, float by, Bias bias, GM_ADDR tiling) { \\
  GET_TILING_DATA(data, tiling); \\
  AscendC::LocalMemAllocator<AscendC::Hardware::UB> ub; \\
  auto tile = ub.Alloc<T, 64>(); \\
  AscendC::GlobalTensor<T> in, out; \\
  in.SetGlobalBuffer(x + block_idx * 8 * rows); \\
  out.SetGlobalBuffer((T*)y + block_idx * 8 * rows); \\
  DataCopy(tile, in, 8 * rows); \\
  pipe_barrier(PIPE_ALL); \\
  Muls<T>(tile, tile, by, 8 * rows); \\
  if (TILING_KEY_IS(7)) Adds(tile, tile, T(bias.value + data.terms[1]), 8 * rows); \\
  pipe_barrier(PIPE_ALL); \\
  DataCopy(out, tile, 8 * rows); \\
}
DECLARE(float)
DECLARE(half)
}
int main() { return 9; }
"""
TILING = np.array((1, [10, 20]), np.dtype([("flag", "u1"), ("terms", "i4", 2)], align=True))
BIAS = np.float32(100).tobytes()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    file = tmp_path_factory.mktemp("kernels") / "scale.cpp"
    file.write_text(SCALE)
    return file


@pytest.fixture(scope="module")
def scale(path):
    return hf.load_kernel(path, entry="scale_float")


def test_a_kernel_takes_arrays_numbers_and_structs(scale):
    x, y = np.arange(32, dtype=np.float32), np.zeros(32, np.float32)
    assert scale[2](x, y, 2, 0.5, BIAS, TILING) is None
    assert y.tolist() == (x / 2 + 120).tolist()


def test_one_array_may_be_passed_twice_and_the_call_profiled(scale):
    x = np.arange(32, dtype=np.float32)
    profile = scale[4].profile(x, x, 1, 2, BIAS, TILING[()]).to_dict()
    assert x.tolist() == list(range(120, 184, 2))
    assert (profile["cores"], profile["bytes_read"], profile["repeats"]) == (4, 128, 8)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({0: np.zeros(8, np.float32), 2: 3}, r"scale.cpp:\d+.*bytes 0 to 96 reach outside 'x'"),
        ({0: np.zeros(16, np.float16)}, "'x' takes elements of 4 bytes, not 2"),
        ({0: np.zeros(32, np.float32)[::2]}, "'x' is not an array of plain numbers in C order"),
        ({0: [1.0]}, "'x' is a list"),
        ({1: bytes(64)}, "writes to the input 'y'"),
        ({1: 5}, "'y' takes an array, not a number"),
        ({2: 256}, "'rows' takes an integer from 0 to 255"),
        ({2: 1.5}, "'rows' takes an integer"),
        ({4: bytes(3)}, "'bias' takes a struct of 4 bytes"),
        ({5: bytes(12)}, "pass the tiling as a numpy record"),
        ({6: 1}, "takes 6 arguments, not 7"),
    ],
)
def test_a_bad_call_is_an_error_and_writes_nothing(scale, changes, says):
    y = np.zeros(16, np.float32)
    args = dict(enumerate([np.ones(16, np.float32), y, 1, 1.0, BIAS, TILING])) | changes
    with pytest.raises(hf.HFusionError, match=says):
        scale[2](*args.values())
    assert not y.any()


def test_an_array_has_the_padding_that_aclrtmalloc_adds(scale):
    x, y = np.arange(12, dtype=np.float32), np.zeros(16, np.float32)
    with pytest.warns(hf.HFusionWarning, match="bytes 32 to 64 reach into the padding") as warned:
        scale[2](x, y[:12], 1, 1.0, BIAS, TILING)
    assert "after 'x'" in str(warned[0].message)
    assert y.tolist() == [*(x + 120), 0, 0, 0, 0]


def test_a_template_needs_its_arguments():
    with pytest.raises(hf.HFusionError, match="'twice' is a template"):
        hf.load_kernel(Path(__file__).with_name("program.asc"), entry="twice")


def test_the_entry_must_be_named_among_several(path):
    with pytest.raises(hf.HFusionError, match="it has outer::scale_float, outer::scale_half"):
        hf.load_kernel(path)


X, Y = np.random.default_rng(3).uniform(-3, 3, (2, 4, 32)).astype(np.float32)
GROWN = np.exp(X - X.max(1, keepdims=True))
SOFTMAX = GROWN / GROWN.sum(1, keepdims=True)
ROWS = "SoftMaxTiling{}, {4, 32, 4, 32}"
WIDEN = "Cast(h, q, RoundMode::CAST_NONE, 128); Cast(z, h, RoundMode::CAST_NONE, 128);"
BYTES = "auto m = q.ReinterpretCast<uint8_t>(); for (int i = 0; i < 128; ++i) m(i) = i % 3 == 0;"
THIRDS = np.arange(128).reshape(4, 32) % 3 == 0


def swish(x, beta=1):
    return x / (1 + np.exp(-beta * x))


LIBRARY = {
    "Frac(z, x);": np.modf(X)[0],
    "Rint(z, x, 128);": np.rint(X),
    "Fma(z, x, y, x, tmp, 128);": X * Y + X,
    "Exp<float, 10>(z, x, tmp, 128);": np.exp(X),
    "Axpy(x, y, 2.0f, tmp, 128); z = x;": X + 2 * Y,
    "Clamp(z, x, -1.0f, y, 128);": np.minimum(np.maximum(X, -1), Y),
    "ClampMax(z, x, tmp, 0.5f, 128);": np.minimum(X, 0.5),
    "x(1) = INFINITY; IsFinite(z, x, 3);": [1, 0, 1],
    "x(1) = 0; LogicalAnd(z, x, y, 3);": [1, 0, 1],
    "Silu(z, x, 128);": swish(X),
    "Swish(z, x, 128, 0.5f);": swish(X, 0.5),
    "FasterGelu(z, x, 128);": swish(X, 1.702),
    "SwiGLU(z, x, y, 2.0f);": X * swish(Y, 2),
    "GeGLU(z, x, y);": X * Y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (Y + 0.044715 * Y**3))),
    f"SoftMax(z, x, {ROWS});": SOFTMAX,
    f"SoftMax(x, z, y, x, {ROWS});": GROWN.sum(1).repeat(8),
    f"LogSoftMax(z, y, y, x, tmp, {ROWS});": np.log10(SOFTMAX),
    f"""SoftmaxFlashV2(x, z, z[32], x, z[64], z, z[32], tmp, {ROWS});
    SoftmaxFlashV2<float, true>(y, z, z[32], y, z[64], z, z[32], tmp, {ROWS});""": (
        np.exp(np.hstack([X, Y]) - np.maximum(X, Y).max(1, keepdims=True)).sum(1).repeat(8)
    ),
    "SoftmaxGrad(z, y, x, tmp, {}, false, {4, 32, 4, 32});": (Y - (X * Y).sum(1)[:, None]) * X,
    "SoftmaxGradFront(z, y, x, tmp, {}, {4, 32, 4, 32});": (X * Y).sum(1).repeat(8),
    """Duplicate(y, 0.0f, 32); Duplicate(y[8], 1.0f, 8); z = x;
    AdjustSoftMaxRes(z, y, 0x3F800000, 9.0f, {4, 32, 4, 32});""": [X[0], [9] * 32, X[2], X[3]],
    """for (int i = 0; i < 128; ++i) q(i) = i - 64; auto terms = ints.ReinterpretCast<half>();
    Duplicate(terms, half(3), 32); Duplicate(terms[32], half(0.5), 32); terms.SetSize(64);
    auto offset = terms, scale = terms[32]; offset.SetSize(32);
    AscendAntiQuant<int8_t, half, false>(h, q, offset, scale, tmp, 4);
    Cast(z, h, RoundMode::CAST_NONE, 128);""": (np.arange(-64, 64) + 3) / 2,
    "RmsNorm(z, x, y, 0.5f, {1, 4, 32, 32, 1 / 32.0f});": (
        X * Y[0] / np.sqrt((X * X).mean(1, keepdims=True) + 0.5)
    ),
    "Sum(z, x, {4, 32, 30});": X[:, :30].sum(1),
    "CumSum(z, y, x, {4, 32});": X.cumsum(1),
    f"AscendQuant(q, x, 64.0f, 0.0f, 128); {WIDEN}": np.rint(64 * X.astype("f2")).clip(-128, 127),
    "CreateVecIndex(ints, 0, 128); AscendDequant(z, ints, y, {4, 32, 32});": (
        np.arange(128).reshape(4, 32) * Y[0]
    ),
    BYTES + "Select(z, x, 9.0f, m, tmp, {4, 32, 32});": np.where(THIRDS, 9, X),
    BYTES + "DropOut(z, x, m, 0.5f, {4, 32, 32});": 2 * X * THIRDS,
    "Pad(z, x, {0, 1, 7}, {2, 7, 7});": np.insert(X[0, :14], [7, 14], 7),
    "UnPad(z, x, {0, 2}, {4, 32, 32});": X[:, :30],
    "TopK(z, ints, x, ints, {}, 8, {}, {4, 32, 32});": -np.sort(-X)[:, :8],
    "Interleave(z, z[64], x, y, 64);": np.stack([X[:2], Y[:2]], -1),
    "DeInterleave(z, z[64], x, x[64], 64);": X.reshape(-1, 2).T,
    """SliceInfo from[] = {{8, 15, 0, 1, 32}, {0, 3, 1, 1, 4}};
    SliceInfo to[] = {{0, 7, 0, 1, 8}, {0, 1, 0, 1, 2}};
    DataCopy(z, in, to, from, 2);""": X[::2, 8:16],
    """Fill(in, 48, 5.0f); Fill(in[48], 52, 5.0f);
    PipeBarrier<PIPE_ALL>(); DataCopy(z, in, 104);""": [5] * 100 + [*X.ravel()[100:104]],
    """TPipe pipe; TBufPool<TPosition::VECCALC> first, second;
    TBuf<> a, b; TQue<TPosition::VECIN, 0> c;
    pipe.InitBufPool(first, 96); pipe.InitBufPool(second, 96, first);
    first.InitBuffer(a, 1); first.InitBuffer(b, 32); second.InitBuffer(c, 2, 32);
    LocalTensor<float> t; c.AllocTensor(t);
    z(0) = b.Get<float>().GetPhyAddr(); z(1) = t.GetPhyAddr(); c.FreeTensor(t);""": [32, 0],
    """auto id = AllocMutexID();
    Mutex::Lock<PIPE_MTE2>(id); DataCopy(y, in, 128); Mutex::Unlock<PIPE_MTE2>(id);
    Mutex::Lock<PIPE_V>(id); Abs(z, y, 128); Mutex::Unlock<PIPE_V>(id);""": np.abs(X),
    """SetCtrlSpr<48, 48>(1); Duplicate(x, 1e9f, 8); Cast(h, x, RoundMode::CAST_NONE, 8);
    z(0) = h.GetValue(0); ResetCtrlSpr<48, 48>(); z(1) = GetCtrlSpr<48, 48>();""": [np.inf, 0],
}
LIBRARY_KERNEL = """
using namespace AscendC;
__global__ void call(float* inputs, float* output, int which, uint32_t count) {
  GlobalTensor<float> in, out;
  in.SetGlobalBuffer(inputs);
  out.SetGlobalBuffer(output);
  LocalMemAllocator<> ub;
  auto tmp = ub.Alloc<uint8_t>(1024);
  auto x = ub.Alloc<float>(128), y = ub.Alloc<float>(128), z = ub.Alloc<float>(128);
  auto h = ub.Alloc<half>(128); auto q = ub.Alloc<int8_t>(128); auto ints = ub.Alloc<int32_t>(128);
  if (which == -2) return void(output[count] = 0);
  if (which < 0 && block_idx == 1) return WriteGmByPassDCache(output, 1.0f);
  while (which < 0) if (ReadGmByPassDCache(output)) return;
  DataCopy(x, in, 128); DataCopy(y, in[128], 128); PipeBarrier<PIPE_ALL>();
  CASES
  PipeBarrier<PIPE_ALL>();
  DataCopyPad(out, z, DataCopyExtParams(1, 4 * count, 0, 0, 0));
}
"""


@pytest.fixture(scope="module")
def library(path):
    cases = "\n".join(f"if (which == {n}) {{ {body} }}" for n, body in enumerate(LIBRARY))
    file = path.with_name("library.cpp")
    file.write_text(LIBRARY_KERNEL.replace("CASES", cases))
    return hf.load_kernel(file, target="ascend950", strict=True)


@pytest.mark.parametrize(("which", "body"), [*enumerate(LIBRARY)], ids=lambda part: str(part)[:12])
def test_library_calls(library, which, body):
    expected = np.ravel(LIBRARY[body])
    found = np.zeros(expected.size, np.float32)
    library[1](np.stack([X, Y]), found, which, expected.size)
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    ("index", "says"), [(2, "4 bytes past the end of 'output'"), (20000, "SIGSEGV")]
)
def test_a_raw_pointer_cannot_write_past_an_array_unseen(library, index, says):
    with pytest.raises(hf.HFusionError, match=says):
        library[1](X, np.zeros(1, np.float32), -2, index)


def test_a_core_may_poll_for_one_that_runs_later(library):
    flag = np.zeros(1, np.float32)
    library[2](X, flag, -1, 0)
    assert flag[0] == 1
