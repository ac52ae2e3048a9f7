"""The printed torch_npu wrappers, built against the real headers of torch and torch_npu.

torch_npu's library needs CANN, so stand-ins define the few functions that the wrappers call.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.wrapped_programs import WRAPPED, write_files

import hfusion_py as hf

torch = pytest.importorskip("torch")
TORCH = Path(torch.__file__).parent
TORCH_NPU = Path(os.environ.get("HFUSION_TORCH_NPU", sys.prefix + "/torch-npu")) / "torch_npu"


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build(folder):
    """One translation unit for all the wrappers, since torch's headers take most of the time."""
    assert TORCH_NPU.exists(), "`make test-torch` installs the headers of torch_npu"
    lines = []
    for text in WRAPPED.values():
        files = hf.emit_ascendc(hf.parse(text, filename="odd*/\\\n#error ??/"))
        write_files(files, folder)
        (wrapper,) = (name for name in files if name.endswith("_torch.cpp"))
        header = files[wrapper.replace("_torch.cpp", "_device.h")]
        namespace, start = re.search(r"namespace (\w+).*(void Start.*?);", header, re.S).groups()
        lines += [
            f'#include "{wrapper}"',
            f"int64_t {namespace}::CountVectorCores() {{ return 8; }}",
        ]
        lines += [f"namespace {namespace} {{ {start} {{}} }}"] * (namespace != "hfusion_strided")
    lines.append(Path(__file__).with_name("npu_stand_ins.cpp").read_text())
    (folder / "all.cpp").write_text("\n".join(lines))
    # The standard and the torch_npu folders are those that the printed build uses.
    cmake = files["direct/CMakeLists.txt"]
    flags = ["-std=c++" + re.search(r"CXX_STANDARD (\d+)", cmake)[1], f"-isystem{TORCH}/include"]
    flags += [f"-isystem{TORCH_NPU}{p}" for p in re.findall(r"npu_home}(/include[\w/]*)", cmake)]
    flags += ["-Wall", "-Werror", "-Wno-unused", "-shared", "-fPIC", "-Wl,--no-undefined"]
    libraries = [f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10"]
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    run(*compiler, *flags, "all.cpp", *libraries, "-o", "all.so", cwd=folder)
    return folder / "all.so"


def npu_functions(library):
    listed = run("nm", "--dynamic", "--defined-only", library, cwd=library.parent)
    return set(re.findall(r" T (_ZNK?(?:6at_npu|7c10_npu)\w+)", listed))


def test_the_wrappers_build_and_hand_over_plain_layouts(tmp_path):
    library = build(tmp_path)
    stand_ins = npu_functions(library)
    assert len(stand_ins) == 4 and stand_ins <= npu_functions(TORCH_NPU / "lib/libtorch_npu.so")
    torch.ops.load_library(library)  # This also checks each schema against its C++ signature.

    copy, y = torch.ops.strided_custom.run, torch.zeros(2, 96)[:, :2]
    copy(torch.tensor([[1.0, 2], [3, 4]]).t(), y)
    assert y.tolist() == [[1, 3], [2, 4]]
    blocked = torch.full((2, 96), 29.0)[:, :2]
    copy(blocked, y)
    assert y.tolist() == [[-29, -29], [-29, -29]]
    for arguments, says in [
        ((y, blocked), "must not be in a blocked NPU format"),
        ((y, torch.zeros(2, 2)), "must have the strides of its type"),
        ((y.double(), y), "must be f32, of rank 2"),
        ((torch.zeros(3, 2), y), "shape|size|differ"),
    ]:
        with pytest.raises(RuntimeError, match=says):
            copy(*arguments)
    copy(y.to("meta"), y.to("meta"))
    x, written = torch.empty(5, 3, device="meta").bfloat16(), torch.empty(3, device="meta").long()
    awkward = torch.ops.op1_odd_name_error_custom.run
    *tensors, number = awkward(x, written, 1.5, True, 7, torch.empty((), device="meta"))
    assert [one.shape for one in tensors] == [(), ()] and number == 7
