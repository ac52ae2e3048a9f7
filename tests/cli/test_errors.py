import codecs
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hfusion_py as hf
from hfusion_py import api
from hfusion_py.backends.registry import BACKENDS
from hfusion_py.targets import TARGETS

UNARY = """func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = hfusion.elemwise_unary {fun = #hfusion.unary_fn<sqrt>}
      ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
COMMANDS = ["opt", "run", "emit", "explain"]
PYTHON = [sys.executable, "-m", "hfusion_py"]


@pytest.mark.parametrize("command", COMMANDS)
def test_an_error_shows_place_line_caret_and_fix_and_writes_nothing(shell, command):
    Path("a.mlir").write_text(UNARY.replace("<sqrt>", "<sqrtt>"))
    outcome = shell(f"hfusion {command} a.mlir -o result", status=1)
    headline, line, caret, hint = outcome.err.splitlines()
    assert headline.startswith("a.mlir:2:56: error: ")
    assert line[caret.index("^") :].startswith("sqrtt")
    assert hint == "hint: did you mean 'sqrt'?"
    assert not outcome.out
    assert {path.name for path in Path().iterdir()} == {"a.mlir", "examples"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("elemwise_unary", "elemwise_unry", "did you mean 'hfusion.elemwise_unary'"),
        ("<sqrt>", "<exp>", "linalg"),
        ("<sqrt>", "<absi>", "abs"),
        ("ins(", "ins\N{FULLWIDTH LEFT PARENTHESIS}", "'('"),
        ("outs(%x : tensor<4x", "outs(%x : tensor<4\N{MULTIPLICATION SIGN}", "'x'"),
    ],
)
def test_hints_give_the_fix(shell, old, new, expected):
    hint = shell("hfusion-opt", UNARY.replace(old, new), status=1).err.splitlines()[-1]
    assert hint.startswith("hint: ")
    assert expected in hint


def test_the_caret_allows_for_tabs_and_wide_characters(shell):
    err = shell("hfusion-opt", '\tmodule attributes {a = "中文"} oops', status=1).err
    line, caret = err.splitlines()[1:3]
    assert caret.index("^") == line.index("oops") + 2


def test_long_lines_and_control_characters_are_tamed(shell):
    text = f'module attributes {{a = "{"x" * 5000}"}} oops // \x1b[2J {"y" * 5000}'
    err = shell("hfusion-opt", text, status=1).err
    assert len(err) < 500
    assert "\x1b" not in err


def test_a_warning_prints_like_an_error_and_can_be_expected(shell):
    text = UNARY.replace("{fun =", "{unary_fn =")
    for command in "opt", "run", "explain":
        headline, line, caret, *_ = shell(f"hfusion {command} -", text).err.splitlines()
        assert headline.startswith("<stdin>:2:8: warning: ")
        assert (line, caret) == (text.splitlines()[1], "       ^")
    shell("hfusion-opt --verify-diagnostics", text, status=1)
    comment = "// expected-warning @+2 {{unary_fn}}\n"
    assert not shell("hfusion-opt --verify-diagnostics", comment + text).err


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + UNARY.encode(),
        UNARY.replace("\n", "\r\n").encode(),
        UNARY.encode("utf-16"),
        f"// 平方根\n{UNARY}".encode("gbk"),
        UNARY.replace("  ", "\t").replace(" =", "\N{NO-BREAK SPACE}=").rstrip().encode(),
    ],
)
def test_files_as_people_save_them(shell, data):
    Path("平方 根.mlir").write_bytes(data)
    clean = shell("hfusion-opt", UNARY).out
    assert shell("hfusion-opt '平方 根.mlir'").out == shell("hfusion-opt", data).out == clean


@pytest.mark.parametrize(
    ("line", "stdin", "expected"),
    [
        ("run examples/sing.mlir", "", "did you mean 'examples/sign.mlir'"),
        ("run examples", "", "cannot read examples"),
        ("run -", "", "no function"),
        ("opt", b"ML\xefR\x01", "bytecode"),
        ("run - --entry g", UNARY, "no function @g"),
        ("opt -o examples", UNARY, "cannot write examples"),
        ("opt -o no/such.mlir", UNARY, "cannot write no/such.mlir"),
        ("run -", UNARY.replace("<4x", "<4194304x4194304x"), "needs 64.0 TiB"),
    ],
)
def test_wrong_input_is_status_1(shell, line, stdin, expected):
    assert expected in shell(f"hfusion {line}", stdin, status=1).err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "the commands are"),
        ("rnu a.mlir", "did you mean 'run'"),
        ("run", "give a FILE"),
        ("run a.mlir b.mlir", "one too many"),
        ("run a.mlir --chek", "did you mean '--check'"),
        ("run a.mlir --backend numpi", "did you mean 'numpy'"),
        ("run a.mlir --backend reference --target ascend950", "does not run"),
        ("run a.mlir --threads 0", "from 1 up"),
        ("run a.mlir --check --rtol nan", "from 0 up"),
        ("run a.mlir --atol 1", "add --check"),
        ("run a.mlir --size 3x4", "whose shape"),
        ("run a.mlir -e x", "not both"),
        ("run a.mlir --arg 'x: f32'", "no formula"),
        ("explain a.mlir --json --html", "not allowed with"),
    ],
)
def test_a_wrong_command_line_is_status_2(shell, line, expected):
    assert expected in shell(f"hfusion {line}", status=2).err


def test_help_names_every_target_and_backend(shell):
    text = shell("hfusion run --help").out
    assert all(name in text for name in (*TARGETS, *BACKENDS))
    assert shell("hfusion --version").out == f"hfusion-py {hf.__version__}\n"


def test_an_internal_fault_says_that_it_is_a_bug(shell, monkeypatch):
    monkeypatch.setattr(api, "explain", lambda *_, **__: {}["key"])
    assert "a bug in hfusion-py: KeyError" in shell("hfusion explain -", UNARY, status=70).err


def _imported(*calls):
    code = f"import sys; from hfusion_py.cli import *; {'; '.join(calls)}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], input=UNARY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_commands_import_only_what_they_need():
    calls = [f"main([{words}])" for words in ("'--help'", "'--version'", "'run', '-h'")]
    calls += ["opt_main(['--help'])", "opt_main(['-version'])"]
    assert not _imported(*calls) & {"xdsl", "numpy"}
    modules = _imported("assert opt_main(['--hfusion-fuse-ops']) == 0")
    assert not modules & {"lark", "ml_dtypes", "llvmlite", "hfusion_py.api"}


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*PYTHON, "opt"], input=UNARY.encode(), stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_ends_quietly(tmp_path):
    os.mkfifo(fifo := tmp_path / "slow.mlir")
    process = subprocess.Popen(
        [*PYTHON, "opt", fifo],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with fifo.open("w"):  # Returns once the command is reading.
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


@pytest.mark.parametrize("plain", ["", "1"])
def test_colour_on_a_terminal_unless_refused(shell, monkeypatch, plain):
    screen, device = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", plain)
    with os.fdopen(device, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        shell("hfusion-opt", "oops", status=1)
        shown = os.read(screen, 4096)
    os.close(screen)
    assert b"error: " in shown
    assert (b"\x1b[1;31m" in shown) != bool(plain)
