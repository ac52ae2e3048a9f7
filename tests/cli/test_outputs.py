import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.cli import main
from hfusion_py.output_files import write_files, write_folder

FILES = {"kernel.cpp": "one", "host/main.cpp": "two"}


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text()
        for path in Path(folder).rglob("*")
        if path.is_file() and not path.name.endswith("emit.json")
    }


def test_emit_writes_what_the_api_gives_and_can_be_run_again(shell):
    module = hf.load("examples/power.mlir")
    assert "wrote out/CMakeLists.txt" in shell("hfusion emit examples/power.mlir -o out/").out
    assert contents("out") == (first := hf.emit_ascendc(module))
    printed = shell("hfusion emit examples/power.mlir").out
    assert all(text in printed for text in first.values())
    shell("hfusion emit examples/power.mlir -o out --target ascend950 --high-precision-power")
    assert contents("out") == hf.emit_ascendc(module, target="ascend950", high_precision_power=True)
    assert contents("out") != first
    Path("out/README.md").write_text("mine")
    assert "README.md" in shell("hfusion emit examples/power.mlir -o out", status=1).err


def test_emit_takes_a_tile_if_it_fits(shell):
    line = "hfusion emit examples/swiglu.mlir -o out --tile-elements"
    assert "bytes of UB" in shell(f"{line} 1000000", status=1).err
    assert not Path("out").exists()
    shell(f"{line} 1024")
    assert contents("out") == hf.emit_ascendc(hf.load("examples/swiglu.mlir"), tile_elements=1024)
    assert (
        "not a directory" in shell("hfusion emit examples/sign.mlir -o out/README.md", status=1).err
    )


def test_a_folder_can_be_written_again(tmp_path):
    write_folder(out := tmp_path / "a" / "b", FILES)
    (out / "notes.txt").write_text("mine")
    write_folder(out, {"other.cpp": "three"})
    write_folder(out, FILES | {"kernel.cpp": "new"})
    others = {"kernel.cpp": "new", "notes.txt": "mine", "other.cpp": "three"}
    assert contents(out) == FILES | others


@pytest.mark.parametrize(
    ("name", "expected"), [("host/main.cpp", "changed since"), ("new.cpp", "not written by")]
)
def test_the_users_files_are_never_overwritten(tmp_path, name, expected):
    write_folder(tmp_path, FILES)
    (tmp_path / name).write_text("mine")
    with pytest.raises(hf.HFusionError, match=expected):
        write_folder(tmp_path, dict.fromkeys([*FILES, "new.cpp"], "new"))
    assert contents(tmp_path) == FILES | {name: "mine"}


def test_a_link_is_not_written_through(tmp_path):
    (tmp_path / "kernel.cpp").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(hf.HFusionError, match="not written by"):
        write_folder(tmp_path, FILES)
    assert not contents(tmp_path)


@pytest.mark.parametrize("fault", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_everything_as_it_was(tmp_path, fault):
    def fail(file):
        file.write(b"half")
        raise fault

    (old := tmp_path / "old").write_text("old")
    writers = {old: lambda file: file.write(b"new"), tmp_path / "a" / "b": fail}
    with pytest.raises((hf.HFusionError, KeyboardInterrupt)):
        write_files(writers, make_folders=True)
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_text() == "old"


def test_a_short_write_says_what_happened(tmp_path):
    def write(file):
        raise OSError("1000 requested and 96 written")  # As numpy does, with no error number.

    with pytest.raises(hf.HFusionError, match=r"out\.npy: 1000 requested and 96 written"):
        write_files({tmp_path / "out.npy": write})


def test_an_output_keeps_its_mode_its_link_or_its_device(shell):
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    shell("hfusion-opt examples/sign.mlir -o link")
    assert Path("link").is_symlink()
    assert "func.func" in Path("real").read_text()
    assert Path("real").stat().st_mode & 0o777 == 0o600
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    shell("hfusion-opt examples/sign.mlir -o pipe")
    assert os.read(reader, 1 << 16) == Path("real").read_bytes()
    os.close(reader)


@pytest.mark.parametrize("output", ["{}", "examples/../{}", "missing/../{}", "{}/", "soft", "hard"])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((f"hfusion {command} f.mlir", "f.mlir") for command in ("run", "opt", "explain", "emit")),
        ("hfusion-opt f.mlir --cse", "f.mlir"),
        ("hfusion run f.mlir -i x.npy", "x.npy"),
        ("hfusion run f.mlir -i x=x.npy", "x.npy"),
        ("hfusion run -e -x --arg 'x: f32[4]' -i x.npz", "x.npz"),
    ],
)
def test_an_input_is_never_the_output(shell, line, name, output):
    shell("hfusion opt -e -x --arg 'x: f32[4]' -o f.mlir")
    np.save("x.npy", x := np.ones(4, np.float32))
    np.savez("x.npz", x=x)
    Path("soft").symlink_to(name)
    Path("hard").hardlink_to(name)
    before = Path(name).read_bytes()
    assert f"overwrite the input {name}" in shell(f"{line} -o {output.format(name)}", status=2).err
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("words", [["opt"], ["run", "-"]])
def test_standard_input_is_an_input_too(shell, monkeypatch, capsys, words):
    with Path("examples/sign.mlir").open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert main([*words, "-o", "examples/sign.mlir"]) == 2
    assert "overwrite the input on standard input" in capsys.readouterr().err


def test_a_file_under_dev_is_replaced_and_a_descriptor_is_written_through(shell):
    printed = shell("hfusion opt examples/sign.mlir").out
    for _ in range(2):
        shell(f"hfusion opt examples/sign.mlir -o /dev/..{Path.cwd()}/out")
    assert Path("out").read_text() == printed
    with Path("out").open("a") as file:
        Path("link").symlink_to(f"/dev/fd/{file.fileno()}")
        shell("hfusion opt examples/sign.mlir -o link")
        file.write("end")
    assert Path("out").read_text() == printed * 2 + "end"
    with Path("arrays").open("wb") as file:
        shell(f"hfusion run examples/sign.mlir -o /dev/fd/{file.fileno()}")
    with np.load("arrays") as arrays:
        assert np.array_equal(arrays["out0"], np.sign(arrays["in0"]))


def test_the_suffix_chooses_the_format_of_a_report(shell):
    def written(name, flag=""):
        shell(f"hfusion explain examples/sign.mlir {flag} -o {name}")
        return Path(name).read_text()

    assert written("a.html") == written("b.HTM") == written("c.json", "--html")
    assert "<html" in written("a.html")
    assert json.loads(written("a.json")) == json.loads(written("b.html", "--json"))
    assert written("a.txt") == shell("hfusion explain examples/sign.mlir").out
