"""One list of passes serves every command, and each pass says what it needs."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

import hfusion_py as hf
from hfusion_py.cli import main
from hfusion_py.pipeline.manager import instrumented

GELU = Path(__file__).parents[2] / "examples" / "gelu.mlir"


def passes_run_by(action):
    names = []

    @contextmanager
    def note(one, module):
        yield
        names.append(one.name)

    with instrumented(note):
        action(hf.load(GELU))
    return names


def test_every_function_runs_the_named_pipeline_once():
    named = passes_run_by(lambda module: hf.run_passes(module, "lower-to-ascend910b"))
    assert len(set(named)) == len(named) and "hfusion-fuse" in named
    on_numpy = passes_run_by(lambda module: hf.compile(module, target="ascend910b"))
    assert on_numpy == named[: named.index("vec-to-ascend")]
    for function in hf.emit_ascendc, hf.explain:
        assert passes_run_by(lambda module, f=function: f(module, target="ascend910b")) == named


def test_a_command_shows_the_passes_that_it_runs(capsys):
    dumps = []
    for words in ["run", "--size", "8"], ["opt", "--lower-to-cpu"]:
        assert main([words[0], str(GELU), *words[1:], "--mlir-print-ir-after-all"]) == 0
        dumps.append(re.findall(r"IR Dump After .*?\n\n", capsys.readouterr().err, re.S))
    assert dumps[0] == dumps[1] and "vec.kernel" in dumps[0][-1]


def test_what_a_pass_needs_runs_first():
    names = passes_run_by(lambda m: hf.run_passes(m, "hfusion-fuse-ops,hfusion-to-vec,vec-tile"))
    needed = ["hfusion-inline", "hfusion-promote-memrefs", "hfusion-convert"]
    assert names[:4] == [*needed, "hfusion-fuse-ops"]
    again = names[4 : names.index("hfusion-fuse")]
    assert {"hfusion-inline", "hfusion-bufferize", "hfusion-convert"} <= set(again)
    assert names[-2:] == ["vec-assign-buffers", "vec-tile"]


@pytest.mark.parametrize("name", ["vec-legalize", "vec-assign-buffers", "vec-tile"])
def test_a_pass_that_comes_too_early_is_refused(name):
    with pytest.raises(hf.HFusionError, match=f"{name} works on vec") as caught:
        hf.run_passes(hf.load(GELU), name)
    assert "hfusion-fuse" in caught.value.hint
