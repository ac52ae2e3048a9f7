"""Runs the blocks of a page of the manual, in order, in the current folder."""

import ast
import contextlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import hfusion_py as hf
from hfusion_py.cli import main, opt_main

ROOT = Path(__file__).parents[2]
_AT_THE_ROOT = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"]
PAGES = [*(ROOT / name for name in _AT_THE_ROOT), *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(.*)\n((?s:.*?))^```$", re.MULTILINE)
INPUTS = ("examples", "benchmarks/workloads")
IN_PROCESS = {"hfusion": main, "hfusion-opt": opt_main}
IN_A_SHELL = {*IN_PROCESS, "xdsl-opt", "python", "sed", "export"}


def name(page):
    return page.relative_to(ROOT).as_posix()


def extra_of(page):
    """The extra that a page names as `<!-- needs: torch -->`, if any."""
    found = re.search(r"<!-- needs: (.*) -->", page.read_text("utf-8"))
    return found and found[1]


def pages_needing(extra):
    return [page for page in PAGES if extra_of(page) == extra]


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def run_page(page, folder, monkeypatch):
    for inputs in INPUTS:
        shutil.copytree(ROOT / inputs, folder / inputs)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder / "triton-cache"))
    assert not re.search(r"```|~~~|\n\n {4}", prose(page)), "unknown: code outside a plain fence"

    text, names = page.read_text("utf-8"), {"__name__": "page"}
    for block in FENCE.finditer(text):
        kind, code = block.groups()
        # So that a traceback gives the page's own line.
        in_place = "\n" * text.count("\n", 0, block.start(2)) + code
        if kind == "python":
            exec(compile(in_place, str(page), "exec"), names)
        elif kind == "mlir":
            hf.parse(in_place, filename=str(page))
        elif kind == "cpp":
            _check_excerpt(code)
        elif kind != "text":
            assert kind in ("sh", "console"), f"unknown kind of block: {kind!r}"
            for command, shown in _commands(kind, code):
                _run_command(command, shown)


def _check_excerpt(code):
    """C++ is quoted from a kernel that the page has emitted."""
    kernels = [_squeezed(path.read_text("utf-8")) for path in Path().rglob("*_kernel.h")]
    assert any(_squeezed(code) in kernel for kernel in kernels), f"not printed:\n{code}"


def _squeezed(text):
    return " ".join(text.split())


def _commands(kind, code):
    """Each command, with the lines that are shown as its output."""
    found = []
    for line in filter(str.strip, code.replace("\\\n", "").splitlines()):
        if kind == "sh" or line.startswith("$ "):
            found.append((line.removeprefix("$ "), []))
        else:
            found[-1][1].append(line)
    return found


def _run_command(command, shown):
    words = shlex.split(command, comments=True)
    bare = [*words]
    while bare and re.match(r"[A-Z_]+=", bare[0]):
        del bare[0]
    match bare:
        case ["pip", "install", *requirements]:
            status, output = _check_install(requirements)
        case ["make", *targets]:
            status, output = _check_make(targets)
        case ["python", script, *_] if script.startswith("benchmarks/"):
            ast.parse((ROOT / script).read_text("utf-8"))  # Tests hold no timings.
            status, output = 0, ""
        case [program, *rest] if program in IN_PROCESS and bare == words and _is_plain(rest):
            stream = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
            with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
                status = IN_PROCESS[program](rest)
            output = stream.buffer.getvalue().decode()
        case _:
            assert not bare or bare[0] in IN_A_SHELL, f"unknown command: {command}"
            status, output = _spawn("bash", "-o", "pipefail", "-c", command)

    report = f"$ {command}\n{output}"
    assert status in ((0, 1, 2) if any("error: " in line for line in shown) else (0,)), report
    printed = map(_squeezed, output.splitlines())  # Consumed as it matches, so order counts.
    for line in shown:
        pattern = ".*".join(map(re.escape, _squeezed(line).split("...")))
        assert any(re.fullmatch(pattern, one) for one in printed), f"not printed: {line}\n{report}"


def _is_plain(words):
    """Whether no shell is needed, and no child process prints."""
    return not {*"|<>", "sim"} & {*words}


def _spawn(*words, cwd=None):
    done = subprocess.run(
        words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600
    )
    return done.returncode, done.stdout


def _check_install(requirements):
    """The Makefile does the installing. This checks that it is by path, with extras that exist."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for requirement in requirements:
        assert not requirement.startswith("hfusion"), "unknown to PyPI: install it by path"
        if requirement.startswith("."):
            for extra in re.findall(r"[\w-]+", requirement):
                assert extra in project["optional-dependencies"], f"unknown extra: {extra}"
    return 0, ""


def _check_make(targets):
    """`make test` cannot run itself. This checks that `.ci/run` runs each target."""
    in_ci = re.findall(r"^make (\S+)$", (ROOT / ".ci/run").read_text("utf-8"), re.MULTILINE)
    assert {*targets} <= {*in_ci, "bench", "soak"}, f"unknown to .ci/run: {targets}"
    return _spawn("make", "--dry-run", *targets, cwd=ROOT)
