"""A printed package, built by its own files against real torch, with the CPU model behind it.

`stand_ins/` takes the place of CANN's compiler and of torch_npu's library.
"""

import importlib
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.operators import decay, decay_operator, from_text, update_each, update_each_operator
from support.wrapped_programs import WRAPPED

from hfusion_py.operators.package import write_package
from hfusion_py.simulator.compiler import INCLUDE_DIR, core_unit, find_compiler

torch = pytest.importorskip("torch")
TORCH_NPU = Path(os.environ.get("HFUSION_TORCH_NPU", sys.prefix + "/torch-npu")) / "torch_npu"


def with_stand_ins(folder):
    """The environment of a machine that seems to have CANN and torch_npu."""
    assert TORCH_NPU.exists(), "`make test-torch` installs the headers of torch_npu"
    (folder / "torch_npu").mkdir()
    (folder / "torch_npu" / "__init__.py").touch()
    (folder / "torch_npu" / "include").symlink_to(TORCH_NPU / "include")
    core = core_unit(find_compiler()).load()[0]
    settings = {
        "PATH": [Path(sys.executable).parent],
        "PYTHONPATH": [folder],
        "LD_LIBRARY_PATH": [core.parent],
        "CMAKE_PREFIX_PATH": [Path(__file__).with_name("stand_ins")],
    }
    paths = {
        x: os.pathsep.join([*map(str, y), *filter(None, [os.getenv(x)])])
        for x, y in settings.items()
    }
    return os.environ | paths | {"MODEL_CORE": str(core), "MODEL_HEADERS": str(INCLUDE_DIR)}


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def npu_functions(library):
    listed = run("nm", "--dynamic", "--defined-only", library)
    return set(re.findall(r" T (_ZNK?(?:6at_npu|7c10_npu)\w+)", listed))


def test_a_package_builds_installs_and_computes(tmp_path, monkeypatch):
    """One test, since torch's headers take most of the time."""
    source, site = tmp_path / "source", tmp_path / "site"
    site.mkdir()
    operators = [decay_operator(), update_each_operator(), *map(from_text, WRAPPED.values())]
    write_package(source, operators, name="some_ops")
    options = {"cwd": source, "env": with_stand_ins(site)}
    run("bash", "build.sh", **options)
    (wheel,) = (source / "dist").glob("some_ops-*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    stand_ins = npu_functions(site / "some_ops" / "libsome_ops.so")
    assert len(stand_ins) == 4 and stand_ins <= npu_functions(TORCH_NPU / "lib/libtorch_npu.so")
    check_the_printed_test(source, options)

    (source / "build").rename(source / "moved")  # The installed package needs nothing in it.
    monkeypatch.syspath_prepend(site)
    package = importlib.import_module("some_ops")  # torch checks each schema against its C++.
    del sys.modules["torch_npu"]
    check_attributes(package)
    check_lists(package)
    check_layouts(package)


def check_the_printed_test(source, options):
    stored = json.loads((source / "test/cases.json").read_text())
    for case in stored["cases"]:
        case["timed"] = case["arguments"]  # The model is slow.
    stored["cases"][1]["expected"][0]["values"][-1] += 0.5
    (source / "test/cases.json").write_text(json.dumps(stored))
    shown = run(
        sys.executable, "test/check.py", "--device", "cpu", "--runs", "1", status=1, **options
    )
    count = len(stored["cases"])
    assert f"{count - 1} of {count} variants passed" in shown, shown
    assert re.search(r"FAILED +decay\(.*\n +result 0 has \S+ for sample \d+, not", shown)
    assert re.search(r"passed +update_each\(xs=\[f32\[5000\]\].*: \S+ us, estimated \d", shown)


def check_attributes(package):
    assert inspect.signature(package.decay) == inspect.signature(decay)
    x, bias = torch.linspace(-2, 2, 6000).reshape(60, 100), torch.tensor(0.25)
    for given in x, x.half().t(), x[0, :0]:
        for arguments in (), (bias,), (None, 0.9, 7), (bias, -3.0):
            wanted = decay(given.numpy(), *(np.asarray(a) if a is bias else a for a in arguments))
            got = torch.ops.decay_custom.decay(given, *arguments)
            torch.testing.assert_close(got, torch.from_numpy(wanted))
    assert package.decay(x.bfloat16().to("meta")).dtype == torch.bfloat16
    for arguments, named in ((x.double(),), {}), ((x[None],), {}), ((x,), {"mode": "other"}):
        with pytest.raises(RuntimeError, match=r"x: f16\|bf16\|f32\[\?\], where bias is None"):
            package.decay(*arguments, **named)


def check_lists(package):
    for length, extra in (1, ()), (2, (3,)), (2, (None, [9.0, 0.5])):
        xs, ys = ([torch.arange(9.0 + n) * sign for n in range(length)] for sign in (1, -2))
        before = [x.numpy().copy() for x in xs]
        wanted = update_each(before, [y.numpy() for y in ys], [2, 5], *extra)
        sums, table = package.update_each(xs, ys, [2, 5], *extra)
        np.testing.assert_equal(
            [x.numpy() for x in (*xs, *sums, table)], [*before, *wanted[0], wanted[1]]
        )
    for arguments, says in [
        ((xs, ys[:1], [1]), "no variant takes"),
        ((xs, ys, []), "no variant takes"),
        ((xs, ys[::-1], [1]), r"shapes of xs\[0\] and ys\[0\] differ"),
        ((xs, xs, [1]), "single memory location"),
        (([torch.ones(18)[::2]], ys[:1], [1]), "xs, which is written, must be dense"),
    ]:
        with pytest.raises(RuntimeError, match=says):
            package.update_each(*arguments)


def check_layouts(package):
    exp, y = package.strided, torch.zeros(2, 96)[:, :2]
    x = torch.tensor([[1.0, 2], [3, 4]]).t()
    exp(x, y)
    torch.testing.assert_close(y, x.exp())
    blocked = torch.full((2, 96), 129.0)[:, :2]
    exp(blocked, y)
    assert y.max() < 1e-30
    for arguments, says in [
        ((y, blocked), "must not be in a blocked NPU format"),
        ((y, torch.zeros(2, 2)), "must have the strides of its type"),
        ((torch.zeros(3, 2), y), "differ"),
    ]:
        with pytest.raises(RuntimeError, match=says):
            exp(*arguments)
    exp(y.to("meta"), y.to("meta"))
