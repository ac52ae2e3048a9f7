import io
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from hfusion_py.cli import main, opt_main

ROOT = Path(__file__).parents[2]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    """Runs one command in this process, from a folder that holds a copy of examples/."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HFUSION_TRACEBACK", raising=False)

    def run(line, stdin="", status=0):
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        command, *words = shlex.split(line, comments=True)
        code = {"hfusion": main, "hfusion-opt": opt_main}[command](words)
        outcome = Outcome(code, *capsys.readouterr())
        assert status in (None, outcome.status), outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return run
