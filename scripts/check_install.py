"""Installs a built wheel and a git URL into fresh environments, and runs the main job in each."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Each command, and what it must print. Between them they read every kind of packaged file.
JOBS = [
    ("hfusion run swiglu.mlir --check", "check passed"),
    ("hfusion run softmax.mlir --size x=8x1000 --check --backend ascendc-sim", "check passed"),
    ("hfusion run -e x*2 --arg x:f32[8] --check", "check passed"),
    ("hfusion emit swiglu.mlir -o out", "swiglu_custom_kernel.h"),
    ("hfusion explain swiglu.mlir --target ascend910b --html", "</html>"),
    ("hfusion-opt swiglu.mlir --lower-to-cpu", "vec.kernel"),
    ("hfusion sim add.asc --strict", "1.5 + 1.5 = 3"),
]


def run(*words, cwd):
    done = subprocess.run(
        words, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stdout}")
    return done.stdout


def snapshot(folder):
    """A repository of what a commit would hold now, so that uncommitted changes are checked too."""
    run("git", "init", "--quiet", folder, cwd=folder.parent)
    git = ("git", f"--git-dir={folder / '.git'}", "-c", "user.name=CI", "-c", "user.email=ci@test")
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, "commit", "--quiet", "--no-gpg-sign", "--message=Snapshot", cwd=folder)
    run(*git, "reset", "--quiet", "--hard", cwd=folder)
    return folder


def environment(folder):
    shutil.copytree(ROOT / "examples", folder)
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    return folder / "venv" / "bin"


def check(commands, requirement):
    folder = commands.parents[1]
    run(commands / "pip", "install", "--no-compile", requirement, cwd=folder)
    for job, expected in JOBS:
        program, *words = job.split()
        output = run(commands / program, *words, cwd=folder)
        if expected not in output:
            sys.exit(f"{job} did not print {expected!r}:\n{output}")
    print(f"installed from a {folder.name}: {len(JOBS)} commands work")


def main(scratch):
    for variable in ("PYTHONPATH", "GIT_DIR", "GIT_INDEX_FILE"):
        os.environ.pop(variable, None)
    os.environ["HFUSION_CACHE_DIR"] = str(scratch / "cache")  # So the packaged headers are built.
    repository = snapshot(scratch / "repository")

    commands = environment(scratch / "wheel")
    run(commands / "pip", "wheel", "--no-deps", "--wheel-dir=dist", repository, cwd=scratch)
    (wheel,) = (scratch / "dist").iterdir()
    check(commands, wheel)
    check(environment(scratch / "git-url"), f"git+{repository.as_uri()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
