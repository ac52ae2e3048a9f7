"""Unchanged scripts. All but the first tests need the extra `triton`: run `make test-triton`."""

import os
import re
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import manual

ROOT = Path(__file__).parents[2]
HOOK = ("-m", "hfusion_py.triton")
needs_triton = pytest.mark.skipif(
    not any(distributions(name="triton-ascend")) or not find_spec("torch"),
    reason="triton-ascend or torch is not installed",
)


@pytest.fixture
def python(tmp_path):
    def run(*words, status=0, **variables):
        env = os.environ | {"TRITON_CACHE_DIR": str(tmp_path / "cache")} | variables
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=ROOT)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_importing_changes_nothing(python):
    python("-c", "import sys, hfusion_py.triton; assert not {'triton', 'torch'} & {*sys.modules}")


def test_one_line_says_that_triton_ascend_is_missing(python):
    code = """import runpy, sys
sys.modules["triton"] = None
runpy.run_module(sys.argv.pop(1), run_name="__main__")"""
    out = python("-c", code, HOOK[1], "examples/triton/softmax.py", status=1)
    install = "pip install triton-ascend==3.2.0 pybind11 setuptools"
    assert out == f"error: triton-ascend is not installed: {install}\n"


def test_one_line_says_that_upstream_triton_is_in_its_place(python, tmp_path):
    (tmp_path / "triton/backends/nvidia").mkdir(parents=True)
    (tmp_path / "triton/__init__.py").touch()
    out = python(*HOOK, "examples/triton/softmax.py", status=1, PYTHONPATH=str(tmp_path))
    assert out.startswith("error: upstream Triton is in the place") and out.count("\n") == 1


@needs_triton
@pytest.mark.parametrize("page", manual.pages_needing("triton"), ids=manual.name)
def test_the_manual(page, tmp_path, monkeypatch):
    manual.run_page(page, tmp_path, monkeypatch)


@needs_triton
def test_the_sanitizer_explains_the_buggy_script(python):
    out = python(*HOOK, "examples/triton/buggy_sum.py", HFUSION_TRITON="sanitize")
    for explained in (
        "sum.py:16:16: error: program 3 reads out of bounds, element 1000 of argument 0 (%x_ptr)",
        "buggy_sum.py:23:16: error: program 3 loads a tile from argument 0 (%x_ptr) whose lane 232",
        "program 1 races: it reads element 0 of argument 1 (%total_ptr), which program 0 writes",
    ):
        assert explained in out


@needs_triton
def test_a_script_runs_on_the_model_and_leaves_a_project_for_each_kernel(python, tmp_path):
    (script := tmp_path / "script.py").write_text("""import torch, triton, triton.language as tl
@triton.jit
def scale(x, out, n, by, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) * by, at < n)
x = torch.arange(100.0).npu()
for block in 32, 32, 64:
    scale[(triton.cdiv(100, block),)](x, out := torch.empty_like(x), 100, 0.5, block)
    assert torch.equal(out, x / 2)
""")
    options = "--emit", tmp_path / "ops", "--target", "ascend950"
    python(*HOOK, *options, script, HFUSION_TRITON="ascendc-sim")
    assert sorted(path.name for path in (tmp_path / "ops").iterdir()) == ["scale", "scale_2"]
    assert "1 of 1 variants passed" in python(tmp_path / "ops/scale_2/test/check.py", "--model")


@needs_triton
def test_install_supplies_no_stand_ins(python):
    code = """import hfusion_py.triton, torch, triton
hfusion_py.triton.install()
assert triton.runtime.driver.active.get_current_target().backend == "npu"
assert not hasattr(torch, "npu")"""
    python("-c", code)


@needs_triton
@pytest.mark.parametrize("mode", ["native", "sanitize"])
def test_the_pytest_plugin_runs_a_suite_written_for_an_npu(python, mode):
    suite = Path(__file__).with_name("npu_suite.py")
    out = python("-m", "pytest", "-q", "-p", HOOK[1], suite, HFUSION_TRITON=mode)
    counts = re.search(r"hfusion: (\d+) Triton kernel launch.*; (\d+) test", out)
    assert int(counts[1]) > 15 and 3 <= int(counts[2]) < 12


@needs_triton
@pytest.mark.parametrize(
    ("mode", "seed", "count"), [("native", 0, 20), ("sanitize", 100, 20), ("ascendc-sim", 1, 8)]
)
def test_random_kernels_agree_with_numpy(python, mode, seed, count):
    options = "--seed", seed, "--count", count
    out = python("tests/soak/triton_kernels.py", *options, HFUSION_TRITON=mode)
    assert int(re.search(r"(\d+) agreed\n", out)[1]) >= count // 4
