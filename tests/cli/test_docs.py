"""Runs the commands that the README and docs/ show, and holds the reference to the code."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import hfusion_py as hf
from hfusion_py.pipeline import vendor

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def commands(page):
    """Each of our commands in a `sh` or `console` block, and the lines shown as its output."""
    found = []
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            if kind == "sh" or line.startswith("$ "):
                found.append((line.removeprefix("$ ").replace(".venv/bin/", ""), []))
            else:
                found[-1][1].append(line)
    return [pair for pair in found if re.search(r"(^|\| *)hfusion(-opt)?( |$)", pair[0])]


def outline(line):
    """Figures differ between machines, so only the words are compared."""
    return re.sub(r"-?\d[\d.,]*(e[-+]\d+)?", "0", line).rstrip()


def needs_a_shell(command):
    words = shlex.shlex(command, posix=True, punctuation_chars=True)
    return any(word in ("|", "<", ">", "&&", ";") for word in words)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
def test_the_commands_run_as_shown(shell, page):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, shown in commands(page):
        fails = any("error: " in line for line in shown)
        if needs_a_shell(command):
            done = subprocess.run(
                command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
            )
            status, out, err = done.returncode, done.stdout, done.stderr
        else:
            status, out, err = shell(command, status=None)
        assert status in ((1, 2) if fails else (0,)), f"{command}\n{err}"
        printed = [outline(line) for line in (out + err).splitlines()]
        for line in filter(None, map(outline, shown)):
            start = line.partition("...")[0]
            assert any(one.startswith(start) for one in printed), f"{command}\n{out}{err}"


def test_the_list_of_passes_is_complete(shell):
    assert shell("hfusion-opt --list-passes").out in read("passes.md")
    for name, listed in re.findall(
        r"^\| `([\w-]+)` \| (`.*`) \|$", read("passes.md"), re.MULTILINE
    ):
        accepted = {f"`{key}={value}`" for key, value in vendor.options_of(name).items() if value}
        assert set(listed.split(", ")) == accepted


@pytest.mark.parametrize("command", ["run", "emit", "explain", "opt", "sim"])
def test_every_option_is_documented(shell, command):
    options = shell(f"hfusion {command} --help").out.partition("options:")[2].partition("\n\n")[0]
    for flag in set(re.findall(r"--[a-z][a-z-]*", options)) - {"--help"}:
        assert f"`{flag}" in read("cli.md")


@pytest.mark.parametrize("target", ["ascend910b", "ascend950"])
def test_the_estimate_beside_the_vendors_timings_is_ours(target):
    type = "tensor<8192x8192xf16>"
    text = f"""func.func @add(%x: {type}, %y: {type}) -> {type} {{
      %z = arith.addf %x, %y : {type}
      return %z : {type}
    }}"""
    (kernel,) = hf.explain(text, target=target).to_dict()["kernels"]
    assert f"| `{target}` | {kernel['estimated_microseconds']:.0f} |" in read("cli.md")
