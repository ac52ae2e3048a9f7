import re
from pathlib import Path

import pytest
from support.filecheck_runner import run_filecheck

from hfusion_py.pipeline.table import PASSES

FILES = sorted((Path(__file__).parent / "filecheck").glob("*.mlir"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_filecheck(path):
    run_filecheck(path)


def test_every_pass_is_named_in_a_run_line():
    text = "".join(path.read_text() for path in FILES)
    pipelines = re.findall(r"^// RUN:.* -p ([^|]*)", text, re.MULTILINE)
    named = set(re.findall(r"[\w-]+", " ".join(pipelines)))
    assert sorted(PASSES.keys() - named) == []


def test_a_check_that_does_not_match_fails(tmp_path):
    path = tmp_path / "wrong.mlir"
    path.write_text(
        "// RUN: hfusion-opt %s -p cse | filecheck %s\n// CHECK: @g\nfunc.func @f() { return }\n"
    )
    with pytest.raises(AssertionError, match="fails on"):
        run_filecheck(path)
