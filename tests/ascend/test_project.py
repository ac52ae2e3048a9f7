"""The printed files, the tile that they use, and what is refused."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.programs import Writer
from support.wrapped_programs import AWKWARD, WRAPPED, write_files

import hfusion_py as hf
from hfusion_py.errors import HFusionError, HFusionWarning
from hfusion_py.simulator.builder import Builder
from hfusion_py.simulator.compiler import INCLUDE_DIR
from hfusion_py.simulator.headers import HOST
from hfusion_py.simulator.program import build_program
from hfusion_py.simulator.toolchain import build
from hfusion_py.targets import TARGETS

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
WORKLOADS = sorted((ROOT / "benchmarks" / "workloads").glob("*.mlir"))
HOST_FLAGS = "-std=c++11", "-pedantic-errors"


def one_op(function, element, *operands, shape=(64,)):
    """An operand is a number, or None for a tensor."""
    w = Writer()
    return w.text(w.apply(function, *(w.arg(element, shape) if x is None else x for x in operands)))


def kernel_of(source, **options):
    return next(t for name, t in hf.emit_ascendc(source, **options).items() if "_kernel.h" in name)


def test_the_golden_kernel():
    assert (
        kernel_of(hf.load(HERE / "golden" / "scale.mlir"))
        == (HERE / "golden" / "scale.h").read_text()
    )


@pytest.mark.parametrize("target", ["ascend910b", "ascend950"])
@pytest.mark.parametrize("path", WORKLOADS, ids=lambda path: path.stem)
def test_a_workload_is_one_vector_kernel_that_fills_ub(path, target):
    (kernel,) = hf.explain(hf.load(path), target=target).to_dict()["kernels"]
    assert kernel["scalar_loops"] == 0
    assert 0.5 <= kernel["scratch_bytes"] / TARGETS[target].fast_memory <= 1


@pytest.mark.parametrize("name", ["bias_tanh", "softmax"])
def test_a_workload_with_rows_moves_each_byte_once(name):
    text = (ROOT / "benchmarks" / "workloads" / f"{name}.mlir").read_text()
    text = text.replace("4096x4096", "44x4096")
    if name == "softmax":
        text = text.replace("<4096x", "<44x")
    program, reference = (hf.compile(text, backend=b) for b in ("ascendc-sim", "reference"))
    program._executable.cores = 2  # Each core reads the bias, and at full size has 85 rows.
    rng = np.random.default_rng(0)
    args = [rng.standard_normal(p.shape).astype(p.dtype) for p in program._inputs]
    result = program(*args)
    np.testing.assert_allclose(result.astype(float), reference(*args).astype(float), rtol=1e-2)
    counters = program._executable.counters
    assert counters.bytes_read <= 1.05 * sum(arg.nbytes for arg in args)
    assert (counters.bytes_written, counters.scalar_accesses) == (result.nbytes, 0)


def test_a_plan_past_32_bits_covers_each_index_once():
    """Runs the printed tiling function and the kernel's own arithmetic, with no data."""
    length = 2**32 + 33
    files = hf.emit_ascendc(one_op("abs", "f16", None, shape=(length,)))
    kernel = files["op_kernel/main_custom_kernel.h"]
    kernel = re.sub(r"CopyIn\(\);\s+Compute\(\);\s+CopyOut\(\);", "Visit(column, columns);", kernel)
    files["op_kernel/main_custom_kernel.h"] = kernel
    files["main.cpp"] = """
    #include "model_harness.h"
    #define HFUSION_LAUNCH(kernel, cores, stream, ...) \
        ((npu_model::Host*)stream)->Launch(cores, kernel, __VA_ARGS__)
    static int64_t next;
    void Visit(int64_t first, uint32_t count) {
      ASSERT(first == next && first * 2 % 512 == 0 && count > 0);
      next += count;
    }
    #include "direct/main_custom_launch.h"
    #include "op_host/main_custom_plan.h"
    MODEL_ENTRY(run) {
      const hfusion::TensorInfo x{hfusion::DType::F16, 1, {host.Integer(0)}};
      hfusion_main::MainPlan plan;
      ASSERT(!hfusion_main::PlanMain(plan, 48, {x}) && plan.tiling.launch0.grid.cores == 48);
      LaunchMain(plan.tiling, 0, &host, nullptr, nullptr, nullptr);
      ASSERT(next == x.shape[0]);
    }"""
    assert build(files, "main.cpp", "ascend910b").call("run", [], [length]).launches == 1


def test_the_custom_operator_runs_on_the_model(tmp_path):
    write_files(hf.emit_ascendc(hf.load(HERE / "golden" / "scale.mlir")), tmp_path)
    scale = hf.load_operator(tmp_path, strict=True)
    x = np.arange(40_000, dtype=np.float32) % 999
    y = scale(x, **{scale.definition.attributes[0].name: 0.5})
    assert y.dtype == np.float16 and (y == x / 2).all()


def test_a_custom_operator_reads_and_writes_views_in_place(tmp_path):
    write_files(hf.emit_ascendc(WRAPPED["strided"]), tmp_path)
    x, y = np.linspace(0, 1, 5 * 96, dtype=np.float32).reshape(5, 96), np.zeros((5, 96), np.float32)
    hf.load_operator(tmp_path, strict=True)(x[:, :40], y[:, 8:48])
    np.testing.assert_allclose(y, np.pad(np.exp(x[:, :40]), [(0, 0), (8, 48)]), rtol=1e-6)


def check_syntax(folder, name):
    """With warnings on, and in the C++ that CANN builds it as."""
    if "op_host" in name:
        headers = HOST.stand_ins() | {"prelude.h": f'#include "{INCLUDE_DIR / HOST.prelude}"'}
        for header, text in headers.items():
            (folder / "cann" / header).parent.mkdir(parents=True, exist_ok=True)
            (folder / "cann" / header).write_text(f"#pragma GCC system_header\n{text}\n")
        flags = [*HOST_FLAGS, "-Icann", "-include", "prelude.h", "-DNPU_MODEL_ARCH=2201"]
    else:
        flags = ["-std=c++17", f"-isystem{INCLUDE_DIR}", "-D__NPU_ARCH__=2201"]
        flags += ["-DNPU_MODEL_SEPARATE_CORE"]
    flags += ["-fsyntax-only", "-Wall", "-Werror", "-Wno-unused"]
    command = [*shlex.split(os.environ.get("CXX", "c++")), *flags, "-xc++", name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("target", ["ascend910b", "ascend310p"])
def test_the_host_code_is_cpp11(target, tmp_path):
    """CANN builds op_host/ as that. This program splits long rows and sums columns."""

    def steps(x, scale):
        return (x - x.max(-1, keepdims=True)) * (scale / 3), x.sum(0), x[1:-1:2].cumsum(-1)

    module = hf.jit(steps).trace("f32[rows, columns]", np.float32(2))
    write_files(hf.emit_ascendc(module, target=target), tmp_path)
    check_syntax(tmp_path, "op_host/steps_custom.cpp")


@pytest.mark.parametrize("text", WRAPPED.values(), ids=WRAPPED)
def test_what_cann_builds_compiles(text, tmp_path):
    files = hf.emit_ascendc(hf.parse(text, filename="odd*/\\\n#error ??/"))
    write_files(files, tmp_path)
    for name, content in files.items():
        assert re.fullmatch(r"[\w/]+\.\w+", name) and not re.search(r"%\w+%", content)
    (description,) = json.loads(next(t for name, t in files.items() if name.endswith(".json")))
    definition = next(t for name, t in files.items() if re.fullmatch(r"op_host/.*\.cpp", name))
    assert f"OP_ADD({description['op']});" in definition
    for side in "Input", "Output":
        named = [operand["name"] for operand in description[f"{side.lower()}_desc"]]
        assert re.findall(rf'this->{side}\("(\w+)"\)', definition) == named
    for name in files:
        if name.endswith(".cpp") and not name.endswith("_torch.cpp"):
            check_syntax(tmp_path, name)
    (tmp_path / "main.cpp").write_text("int main() {}")
    build_program(Builder(), [*tmp_path.glob("direct/*.asc"), tmp_path / "main.cpp"])


def test_the_wrappers_have_what_cann_and_torch_need():
    files = hf.emit_ascendc(AWKWARD.replace("%tiling", "%workspace_size"))
    by_ending = {name.rsplit("custom", 1)[-1] + name[:4]: text for name, text in files.items()}
    assert re.search(r"npu_op_kernel_sources\(.* KERNEL_DIR \. ", files["CMakeLists.txt"])
    inputs = re.findall(r"this->Input[^;]*", by_ending[".cppop_h"])
    assert len(inputs) == 3 and all("Contiguous()" in line for line in inputs)  # No constant.
    assert ".AutoContiguous()" in inputs[0]
    assert 'Attr("workspaceSize0")' in by_ending[".cppop_h"]  # aclnn has a `workspaceSize`.
    assert re.search(r"TORCH_LIBRARY_IMPL\(\w+, Meta, m\)", by_ending["_torch.cppdire"])


def test_text_from_the_program_is_inert_in_every_file():
    hostile = "<img src=x onerror=a()>`[b](c)`${d}&lt;*e*\\1B www.f.example"
    text = f"""func.func @"{hostile}"(%x: tensor<8xf32>) -> tensor<8xf32> {{
      %y = math.erf %x : tensor<8xf32> loc("{hostile}":3:1)
      return %y : tensor<8xf32>
    }}"""
    files = hf.emit_ascendc(text)
    for name, content in files.items():
        assert not re.search(r"<img|\$\{d\}|&lt|\*e\*|\x1b", content), name
    assert files["README.md"].count("[b](c)") == 2
    assert "[b](c)" not in re.sub(r"`[^`\n]*`", "", files["README.md"])


@pytest.mark.parametrize(
    ("base", "exponent", "operands"),
    [
        ("f32[640]", "f32[640]", "xLocal, yLocal"),
        ("f32[640]", np.float32(2.5), "xLocal, tiling.yValue"),
        (np.float32(2.5), "f32[640]", "tiling.xValue, yLocal"),
    ],
)
def test_the_three_forms_of_power(base, exponent, operands):
    module = hf.jit(lambda x, y: x**y).trace(base, exponent)
    assert re.search(rf"Power\(\w+, {operands}, tmpLocal, columns\)", kernel_of(module))


def test_high_precision_power_is_needed_for_bf16_and_an_option_otherwise():
    def is_precise(element, **options):
        kernel = kernel_of(one_op("powf", element, None, None), target="ascend950", **options)
        return bool(re.search(r"Power<\w+, false, POWER_DOUBLE_FLOAT_TECH>", kernel))

    assert is_precise("bf16") and is_precise("f32", high_precision_power=True)
    assert not is_precise("f32")
    with pytest.raises(HFusionError, match="ascend910b has no high-precision Power"):
        hf.emit_ascendc(one_op("powf", "f32", None, None), high_precision_power=True)


def test_an_atomic_store_follows_a_plain_one_across_a_barrier():
    w = Writer()
    x, y = (w.apply("abs", w.arg("f16", (256,))) for _ in range(2))
    calls = re.findall(r"^ +(\w+)[<(].*;", kernel_of(w.text(w.store(x, y, "min"))), re.MULTILINE)
    start = calls.index("PipeBarrier") - 1
    assert " ".join(calls[start : start + 6]) == (
        "DataCopyPad PipeBarrier SetAtomicMin SetAtomicType DataCopyPad SetAtomicNone"
    )


def test_a_forced_tile_that_overflows_ub_says_what_would_fit():
    text = one_op("add", "f32", None, None, shape=(1 << 20,))
    with pytest.raises(HFusionError) as caught:
        hf.emit_ascendc(text, tile_elements=16384)
    assert "needs 393472 bytes of UB" in str(caught.value) and caught.value.location
    assert "inQueue1 131072, bankSpacer 256, inQueue0 131072, outQueue0 131072" in str(caught.value)
    largest = int(re.search(r"fits has (\d+)", str(caught.value))[1])
    assert f"TILE_ELEMENTS = {largest};" in kernel_of(text, tile_elements=largest)
    assert 188416 - 24 * 128 < 24 * largest <= 188416


def test_a_scalar_loop_is_warned_of_and_counted():
    message = r"<string>:3:\d+: warning: the powi on i64 runs as a"
    with pytest.warns(HFusionWarning, match=message) as caught:
        report = hf.explain(one_op("powi", "i64", None, None), target="ascend910b")
    assert report.to_dict()["kernels"][0]["scalar_loops"] == 1
    assert caught[0].filename == __file__


EXTRACT = """func.func @f(%x: tensor<f32>) -> f32 {
  %y = tensor.extract %x[] : tensor<f32>
  return %y : f32
}"""


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        (one_op("abs", "f64", None), "ascend950", r"<string>:3:.* cannot compute with f64"),
        (one_op("abs", "f8E5M2", None), "ascend910b", r"<string>:3:.* cannot compute with f8E5M2"),
        (EXTRACT, "ascend910b", r"<string>:2:.*'tensor.extract' is outside every kernel"),
        (one_op("abs", "bf16", None), "ascend310p", r"<string>:3:.* cannot compute with bf16"),
        (EXTRACT, "cpu", "there is no Ascend C for the target cpu"),
    ],
)
def test_refusals(text, target, message):
    with pytest.raises(HFusionError, match=message):
        hf.emit_ascendc(text, target=target)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("vec.map exp", "vec.map exp2", "no call for exp2 on f32"),
        ("tile_elements = 64", "tile_elements = 8", "do not fit a tile of 8"),
    ],
)
def test_edited_vec_is_checked_again(old, new, message):
    text = hf.to_text(hf.run_passes(one_op("exp", "f32", None), "lower-to-ascend910b"))
    with pytest.raises(HFusionError, match=message):
        hf.emit_ascendc(text.replace(old, new))
