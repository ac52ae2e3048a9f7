"""Triton kernels beside the same job under `hf.jit`, and beside Triton's own interpreter.

    python benchmarks/triton_launches.py [FOLDER]

The interpreter needs the extra `triton`, and torch. A FOLDER of launches (NAME.mlir, and NAME.npz
with `grid` and `in0`, `in1`, ...) gets the median time to a first result.
"""

import os
import runpy
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import ml_dtypes
import numpy as np
from harness import WORKLOADS, print_machine, print_table, race, ratio, without_disk_cache

import hfusion_py as hf

ROWS, WIDTH = 1024, 4001
BLOCKS = {"add": 1024, "softmax": 4096, "rms_norm": 1024, "lookup": 1024}
INTERPRETED_PROGRAMS = 32
"""The interpreter runs so many, and its time is scaled to the grid."""


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def rms_norm(x, weight):
    return x * (1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)) * weight


def jobs():
    """Each kernel's grid, inputs and last argument, and its job as numpy."""
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, ROWS, WIDTH), np.float32)
    table, index = y[0].copy(), random.integers(0, WIDTH, x.shape, np.int32)
    blocks = -(-x.size // 1024)
    return {
        "add": (blocks, (x, y), x.size, lambda x, y: x + y),
        "softmax": (ROWS, (x,), WIDTH, softmax),
        "rms_norm": (ROWS, (x, table), WIDTH, rms_norm),
        "lookup": (blocks, (table, index), x.size, lambda table, index: table[index]),
    }


def first_result(path, grid, args):
    start = time.perf_counter()
    launch = partial(hf.compile(hf.load(path))[grid], *args)
    launch()
    return time.perf_counter() - start, launch


def interpreted(name, grid, args):
    """None if the interpreter is missing, or fails."""
    if not (find_spec("triton") and find_spec("torch")):
        return None
    os.environ["TRITON_INTERPRET"] = "1"
    import torch
    from triton.runtime.errors import InterpreterError

    function = runpy.run_path(str(WORKLOADS / "triton/kernels.py"))[name]
    tensors = [torch.from_numpy(arg) if isinstance(arg, np.ndarray) else arg for arg in args]

    def seconds(programs):
        launch = function[(programs,)]
        return race({name: partial(launch, *tensors, BLOCK=BLOCKS[name])}, 3)[name]

    try:  # Less what a launch costs whatever its grid.
        return (seconds(INTERPRETED_PROGRAMS + 1) - seconds(1)) * grid / INTERPRETED_PROGRAMS
    except InterpreterError:
        return None


def row(name, grid, inputs, count, function):
    want = function(*inputs)
    out, into = np.zeros_like(want), np.zeros_like(want)
    first, launch = first_result(WORKLOADS / f"triton/{name}.mlir", grid, (*inputs, out, count))
    np.testing.assert_allclose(out, want, 1e-4, 1e-6)
    seconds = race({"launch": launch, "jit": partial(hf.jit(function), *inputs, out=into)})
    theirs, ours = interpreted(name, grid, (*inputs, out, count)), seconds["launch"]
    over_jit, speedup = ratio(ours / seconds["jit"]), ratio(theirs and theirs / ours)
    return name, f"{ours * 1e3:.2f} ms", over_jit, speedup, f"{first:.2f} s"


def first_results(folder):
    for path in sorted(folder.glob("*.mlir")):
        data = np.load(path.with_suffix(".npz"))
        args = [data[f"in{n}"] for n in range(sum(key.startswith("in") for key in data))]
        args = [a.view(ml_dtypes.bfloat16) if a.dtype == np.uint16 else a for a in args]
        yield first_result(path, tuple(data["grid"]), args)[0]


def main(folder=None):
    print_machine()
    header = "Kernel", "Time", "Over `hf.jit`'s", "The interpreter's over it", "First result"
    print_table(header, [row(name, *job) for name, job in jobs().items()])
    if folder:
        seconds = list(first_results(Path(folder)))
        print(
            f"First result of {len(seconds)} launches: "
            f"median {median(seconds):.3f} s, most {max(seconds):.2f} s"
        )


if __name__ == "__main__":
    without_disk_cache()
    main(*sys.argv[1:])
