"""The Python in the manual, and the example scripts, run as written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hfusion_py import ir

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/embedding.md", "docs/ascend-model.md"])
def test_python_blocks(page, tmp_path, monkeypatch):
    text = (ROOT / page).read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    if not blocks:
        pytest.skip(f"{page} has no Python")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "page"}
    for block in blocks:
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], str(ROOT / page), "exec"), names)


def test_the_manual_names_every_public_op():
    text = (ROOT / "docs/embedding.md").read_text(encoding="utf-8")
    for dialect in ("arith", "bufferization", "cf", "hfusion", "linalg", "math", "tensor"):
        (row,) = re.findall(rf"^\| `{dialect}` \|(.*)", text, re.MULTILINE)
        assert sorted(re.findall(r"`(\w+Op)\b", row)) == sorted(getattr(ir, dialect).__all__)


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.stem)
def test_example(script, tmp_path):
    """Each script checks its own results."""
    if script.stem.startswith("dask"):
        pytest.importorskip("distributed")
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True, timeout=120)
