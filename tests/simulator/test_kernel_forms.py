"""The forms that shipped kernels have, and that the vendor's samples do not."""

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.cli import main

X = np.arange(1, 129, dtype=np.float32)
FORMS = {
    "b = a * a; a = b - a;": X[:64] ** 2 - X[:64],
    "int n = 64\nASSERT(n > 0 && undeclared);\nMuls(a, a, 3.0f, n);": 3 * X[:64],
    """AscendCUtils::SetMask<float>(5);
    WholeReduceSum<float, false>(a, a, MASK_PLACEHOLDER, 1, 1, 1, 8);""": [15],
    """
    #if ORIG_DTYPE_X == DT_FLOAT16
    a(0) = 16;
    #elif ORIG_DTYPE_X == DT_FLOAT
    a(0) = 32;
    #endif
    """: [32],
    """uint64_t kept; GatherMask(b, a, 2, false, 0, {1, 1, 8, 0}, kept);
    a(0) = AscendCUtils::GetRsvdCnt();""": [32],
    # The wait before the SetValue holds back the store as well.
    "Duplicate(a, 2.0f, 64); a(1) = 7; DataCopy(out, a, 64); return;": [2, 7, 2],
}
DOUBTS = {
    "Adds(a, a, float(in.GetSize()), 64);": "GetSize on core 0: it gives 0",
    """for (int i = 0; i < 2; ++i) SetFlag<HardEvent::V_S>(0);
    for (int i = 0; i < 2; ++i) WaitFlag<HardEvent::V_S>(0);""": "the flag is still set",
    """auto bits = b.ReinterpretCast<int8_t>(); Compare(bits, a, a, CMPMODE::EQ, 64);
    Select(a, bits, a, 0.0f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 64);""": "int8_t here, as a mask",
    """TPipe pipe; TBuf<> room; pipe.InitBuffer(room, 1024);
    auto few = room.GetWithOffset<float>(8, 512); DataCopy(a, in, 64); PipeBarrier<PIPE_ALL>();
    Abs(few, a, 64); Abs(a, few, 64);""": "bytes 0 to 256 reach outside a tensor of 32",
}
FAULTS = {
    'ASSERT(which < 0 && "negative");': "failed: which < 0 && 'negative'",
    "KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);": "only on the cube unit",
    """TPipe pipe; TBuf<> room; pipe.InitBuffer(room, 1024);
    Abs(room.GetWithOffset<float>(8, 800), a, 64);""": "reach outside a tensor of 32",
    "b = a + a[1];": r"div.cpp:\d+.*not aligned",
}
MIXED = """KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2);
    SyncAll(); Duplicate(a, float(100 * GetBlockNum() + 10 * block_idx + GetSubBlockIdx()), 8);
    PipeBarrier<PIPE_ALL>(); DataCopy(out[8 * GetBlockIdx()], a, 8); return;"""
CASES = [*FORMS, *DOUBTS, *FAULTS, MIXED]
KERNEL = """
#include "impl/dav_c220/kernel_operator_reg_others_impl.h"
#include "lib/matmul_intf.h"
using namespace AscendC;
extern "C" __global__ __aicore__ void div(GM_ADDR x, GM_ADDR y, int which) {
  GlobalTensor<DTYPE_X> in, out;
  in.SetGlobalBuffer((DTYPE_X*)x), out.SetGlobalBuffer((DTYPE_X*)y);
  LocalMemAllocator<> ub;
  auto a = ub.Alloc<float>(64), b = ub.Alloc<float>(64);
  DataCopy(a, in, 64), PipeBarrier<PIPE_ALL>();
  CASES
  PipeBarrier<PIPE_ALL>(), DataCopy(out, a, 64);
}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    file = tmp_path_factory.mktemp("forms") / "div.cpp"
    cases = "\n\n\n\n".join(f"if (which == {n}) {{ {body} }}" for n, body in enumerate(CASES))
    file.write_text(KERNEL.replace("CASES", cases))
    kernel = hf.load_kernel(file, defines={"DTYPE_X": "float"})

    def run(body, cores=1):
        y = np.zeros(64, np.float32)
        kernel[cores](X, y, CASES.index(body))
        return y

    return run


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("body", FORMS, ids=range(len(FORMS)))
def test_values(run, body):
    assert run(body)[: len(FORMS[body])].tolist() == list(FORMS[body])


@pytest.mark.parametrize("body", DOUBTS, ids=range(len(DOUBTS)))
def test_warnings(run, body):
    with pytest.warns(hf.HFusionWarning, match=DOUBTS[body]):
        assert run(body).tolist() == X[:64].tolist()


@pytest.mark.parametrize("body", FAULTS, ids=range(len(FAULTS)))
def test_faults(run, body):
    with pytest.raises(hf.HFusionError, match=FAULTS[body]):
        run(body)


def test_a_block_of_a_mixed_kernel_has_two_vector_cores(run):
    assert run(MIXED, 2)[:40:8].tolist() == [200, 201, 210, 211, 0]


@pytest.mark.parametrize(
    ("condition", "defines", "name"),
    [
        ("ORIG_DTYPE_X == DT_FLOAT", {}, "ORIG_DTYPE_X"),
        ("ORIG_DTYPE_X == DT_FLOAT32", {"DTYPE_X": "half"}, "DT_FLOAT32"),
        ("TILING_KEY_VAR == 0", {}, "TILING_KEY_VAR"),
    ],
)
def test_a_condition_on_an_unknown_type_is_an_error(tmp_path, condition, defines, name):
    (tmp_path / "k.cpp").write_text(f"\n#if {condition}\n#endif\n")
    with pytest.raises(hf.HFusionError, match=f"k.cpp:2:.* {name} is not defined"):
        hf.load_kernel(tmp_path / "k.cpp", defines=defines)


def test_a_launch_through_the_header_that_cmake_generates(tmp_path, capfd):
    (tmp_path / "main.cpp").write_text("""#include "aclrtlaunch_exp.h"
        struct { int n = 5; } tiling;
        int main() { ACLRT_LAUNCH_KERNEL(exp)(1, nullptr, 1.5, &tiling); }""")
    (tmp_path / "exp.cpp").write_text("""struct Tiling { int n; };
        extern "C" __global__ __mix__(1, 2) void exp(float x, Tiling tiling) {
          AscendC::printf("%g ", x * tiling.n + AscendC::GetSubBlockIdx());
        }""")
    assert main(["sim", str(tmp_path / "main.cpp"), str(tmp_path / "exp.cpp")]) == 0
    assert capfd.readouterr().out == "7.5 8.5 "


def test_an_error_among_chinese_is_readable_and_points_at_its_column(tmp_path, capsys):
    line = "/* 长度 */ int n = 长度;"
    (tmp_path / "u.h").write_text(f"{line}\n", encoding="utf-8")
    (tmp_path / "k.cpp").write_text('#include "u.h"\n')
    assert main(["sim", str(tmp_path / "k.cpp")]) == 1
    said = capsys.readouterr().err.split("\n")
    assert "'长度' was not declared" in said[0] and said[1:3] == [line, " " * 19 + "^"]
    (tmp_path / "k.cpp").write_text("int main() {}", encoding="utf-16")
    assert main(["sim", str(tmp_path / "k.cpp")]) == 1
    assert "is UTF-16" in capsys.readouterr().err
