"""`hf.load_operator` and `hfusion sim FOLDER`, in the layouts of ops-math and of msopgen."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.cli import main

BLEND = Path(__file__).with_name("blend")
A, B, BIAS = np.random.default_rng(0).integers(-8, 8, (3, 192)).astype(np.float32)


def line_of(comment):
    for file in BLEND.rglob("*.cpp"):
        for number, line in enumerate(file.read_text(encoding="utf-8").split("\n"), 1):
            if line.endswith(f"// {comment}"):
                return str(file), number
    raise LookupError(comment)


@pytest.fixture(scope="module")
def blend():
    return hf.load_operator(BLEND, strict=True)


def test_the_host_infers_the_output_and_chooses_the_kernel(blend):
    assert "Blend(xs[], bias=None, rows, calls, *, gain=0.1, mode='right', terms=[0])" in repr(
        blend
    )
    calls = np.int32([4])
    y, again = blend([A, B], None, 3, calls, gain=0.5, terms=(1, 2))
    assert y.dtype == np.float32 and y.tolist() == ((A + B) / 2 + 3).reshape(3, 64).tolist()
    assert again is calls and calls == 5
    a, bias = A.astype(np.float16), BIAS.astype(np.float16)
    y, _ = blend([a], bias=bias, rows=[2], calls=calls, gain=2)
    assert y.dtype == np.float16 and y.tolist() == (2 * A + BIAS).reshape(2, 96).tolist()
    counted = blend.profile([A], None, 1, calls).to_dict()
    assert (counted["cores"], counted["bytes_written"]) == (3, 2 * A.nbytes)


def test_views_are_made_dense_and_written_back(blend):
    y, calls = np.zeros((192, 2), np.float32), np.int32([0, 9, 0])
    blend([A[::-1].astype(">f4")], None, 1, calls[::2], gain=1, out={"y": y[:, 1]})
    assert y.T.tolist() == [[0] * 192, A[::-1].tolist()] and calls.tolist() == [1, 9, 0]


@pytest.mark.parametrize(
    ("changes", "says", "comment"),
    [
        ({"xs": [A.astype(int)]}, r"not take \(xs: int64.*\n.*lists \(float16, int64", None),
        ({"bias": BIAS.astype("f2")}, "not take .xs: float32, bias: float16", None),
        ({"xs": A}, "'xs' takes a list of arrays", None),
        ({"rows": 1.5}, "not take .*rows: float", None),
        ({"rows": None}, "Blend needs 'rows'", None),
        ({"gian": 1}, "did you mean 'gain'", None),
        ({"terms": [0.5]}, "'terms' takes an integer", None),
        ({"calls": 0}, "'calls' must be an array that can be written", None),
        ({"out": (A.copy(), np.int32([0]))}, "'calls' is updated in place", None),
        ({"rows": -1}, r"the host gives 'y' the shape \[-1, -192\]", None),
        ({"xs": [A[:100]]}, "tiling function of Blend failed:\n  100 不是 64 的倍数", "refuses"),
        ({"mode": "peeks"}, "(?s)of Blend touched memory.*only if it is ValueDepend", "peeks"),
        ({"mode": "throws"}, "(?s)tiling function of Blend aborted.*no plan", ...),
        ({"mode": "idles"}, "asks for 0 blocks", None),
        ({"mode": "unlisted"}, "(?s)invalid tiling key.*TILE is not declared to take 65", ...),
        ({"mode": "unbuilt"}, "TILE = 17, HAS_BIAS = 0, which ASCENDC_TPL_SEL leaves out", None),
        ({"mode": "cramps"}, "outside 'workspace, less CANN's own 16 MiB', which has 32", "parks"),
        ({"mode": "forgets"}, "padding after 'workspace, less CANN's own 16 MiB'", "parks"),
        ({"mode": "skips"}, "byte 256 of 'y' is uninitialised", ...),
    ],
    ids=lambda part: str(part)[:16],
)
def test_a_bad_call_or_a_bad_host_is_an_error(blend, changes, says, comment):
    calls = np.int32([0])
    with pytest.raises(hf.HFusionError, match=says) as raised:
        blend(**{"xs": [A], "rows": 1, "calls": calls} | changes)
    place = raised.value.location
    assert comment is ... or (place and place[:2]) == (comment and line_of(comment))
    assert calls == 0


def test_what_cannot_be_loaded(tmp_path):
    with pytest.raises(hf.HFusionError, match="has no op_host/"):
        hf.load_operator(tmp_path)
    with pytest.raises(hf.HFusionError, match="did you mean 'Blend'"):
        hf.load_operator(BLEND, name="Blund")


SHIFT = {
    "op_host/shift_custom_tiling.h": """
#include "register/tilingdata_base.h"
namespace optiling {
constexpr int TERMS = 3;
BEGIN_TILING_DATA_DEF(Step)
TILING_DATA_FIELD_DEF(int16_t, by)
END_TILING_DATA_DEF
BEGIN_TILING_DATA_DEF(ShiftData)
TILING_DATA_FIELD_DEF(uint8_t, count);
TILING_DATA_FIELD_DEF_STRUCT(Step, step);
TILING_DATA_FIELD_DEF_ARR(int16_t, TERMS, terms);
END_TILING_DATA_DEF;
REGISTER_TILING_DATA_CLASS(ShiftCustom, ShiftData)
}""",
    "op_host/shift_custom.cpp": """
#include "shift_custom_tiling.h"
#include "register/op_def_registry.h"
namespace optiling {
static ge::graphStatus Tiling(gert::TilingContext* context) {
  ShiftData data;
  int16_t terms[] = {0, 0, 100};
  data.set_count(context->GetInputTensor(0)->GetShapeSize());
  data.set_terms(terms);
  data.step.set_by(*context->GetAttrs()->GetAttrPointer<uint32_t>(0));
  auto* raw = context->GetRawTilingData();
  data.SaveToBuffer(raw->GetData(), raw->GetCapacity());
  raw->SetDataSize(data.GetDataSize());
  context->SetBlockDim(1);
  return context->SetTilingKey(data.step.get_by() < 0 ? 9 : 1);
}
}
namespace ops {
struct ShiftCustom : OpDef {
  explicit ShiftCustom(const char* name) : OpDef(name) {
    Input("x").DataType({ge::DT_BF16}).Format({ge::FORMAT_ND});
    Output("y").DataType({ge::DT_FLOAT}).Format({ge::FORMAT_ND});
    Attr("by").AttrType(REQUIRED).Int(0);
    AICore().SetTiling(optiling::Tiling).AddConfig("ascend910b");
  }
};
OP_ADD(ShiftCustom);
}""",
    "op_kernel/shift_custom.cpp": """
using namespace AscendC;
__aicore__ inline float Amount(const ShiftData& data) { return data.step.by + data.terms[2]; }
extern "C" __global__ __aicore__ void shift_custom(GM_ADDR x, GM_ADDR y, GM_ADDR, GM_ADDR tiling) {
  GET_TILING_DATA(data, tiling);
  if (!TILING_KEY_IS(1)) return;
  LocalMemAllocator<> ub;
  auto narrow = ub.Alloc<DTYPE_X>(64);
  auto wide = ub.Alloc<DTYPE_Y>(64);
  GlobalTensor<DTYPE_X> in;
  GlobalTensor<DTYPE_Y> out;
  in.SetGlobalBuffer((DTYPE_X*)x), out.SetGlobalBuffer((DTYPE_Y*)y);
  DataCopy(narrow, in, data.count), PipeBarrier<PIPE_ALL>();
  Cast(wide, narrow, RoundMode::CAST_NONE, data.count);
  /* 加上偏移 */ Adds(wide, wide, Amount(data), data.count), PipeBarrier<PIPE_ALL>();  // 逐元素
  DataCopy(out, wide, data.count);
}""",
    "op_kernel/._shift_custom.cpp": "\0\5\x16\7",
}
X = np.arange(32).astype(ml_dtypes.bfloat16)


@pytest.fixture(scope="module")
def shift(tmp_path_factory):
    folder = tmp_path_factory.mktemp("算子 one")
    for name, text in SHIFT.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="gbk", newline="\r\n")
    np.save(folder / "x.npy", X.view(np.uint16))
    return folder


def test_the_kernel_gets_the_hosts_struct_and_only_the_keys_that_it_tests(shift):
    op = hf.load_operator(shift, strict=True)
    assert op(X, by=2).tolist() == list(range(102, 134))
    assert op(X[:0], by=2).shape == (0,)
    with pytest.raises(hf.HFusionError, match="tiling key 9, which the kernel lacks"):
        op(X, by=-2)


def test_the_command(shift, capsys):
    x, y = str(shift / "x.npy"), shift / "y.npy"
    assert main(["sim", str(shift), x, "by=3", "-o", str(y)]) == 0
    assert np.load(y).tolist() == list(range(103, 135))
    assert main(["sim", str(shift), "-i", "by=0", f"x={x}", "--profile"]) == 0
    assert "y: float32[32]\n[100. 101." in capsys.readouterr().out
    assert main(["sim", str(shift), x, "by=3", "-o", x]) != 0
    assert (np.load(x) == X.view(np.uint16)).all()


def test_cmake_may_turn_synchronisation_off_and_chinese_is_readable(shift, capsys, tmp_path):
    folder = shutil.copytree(shift, tmp_path / "shift")
    (folder / "op_host/CMakeLists.txt").write_text("add_ops_compile_options(--cce-auto-sync=off)")
    assert main(["sim", str(folder), str(shift / "x.npy"), "by=3", "--strict"]) == 1
    said = capsys.readouterr().err
    assert (
        "add PipeBarrier<PIPE_V>" in said and "/* 加上偏移 */ Adds(" in said and "// 逐元素" in said
    )


def test_a_repository_gives_headers_a_chips_files_and_other_operators(shift, tmp_path):
    folder = shutil.copytree(shift, tmp_path / "math/shift")
    host = folder / "op_host/shift_custom.cpp"
    host.write_text('#include "amounts.h"' + host.read_text().replace("100}", "Own() + Other()}"))
    for name, text in {
        "common/inc/amounts.h": "int Own(); int Other();",
        "math/shift/CMakeLists.txt": "add_all_modules_sources(OPTYPE shift DEPENDENCIES other)",
        "math/shift/op_host/arch32/own.cpp": "int Own() { return 20; }",
        "math/shift/op_host/arch35/own.cpp": "int Own() { return 40; }",
        "math/other/op_host/other_tiling.cpp": "int Other() { return 7; }",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert hf.load_operator(folder)(X, by=0).tolist() == list(range(27, 59))
