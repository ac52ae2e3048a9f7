"""The model's estimate for Triton kernels, beside the same job traced from numpy.

python benchmarks/triton_on_ascend.py [CHIP ...]
"""

import sys

import numpy as np
from harness import WORKLOADS, print_table, ratio
from triton_launches import jobs

import hfusion_py as hf


def row(chip, name, grid, inputs, count, function):
    want = function(*inputs)
    out, kernel = np.zeros_like(want), hf.load(WORKLOADS / f"triton/{name}.mlir")
    launch = hf.compile(kernel, backend="ascendc-sim", target=chip)[grid]
    ours = launch.profile(*(x.ravel() for x in (*inputs, out)), count).to_dict()["time_us"]
    np.testing.assert_allclose(out, want, 1e-4, 1e-6)
    traced = hf.profile(hf.jit(function).trace(*inputs), *inputs, target=chip).to_dict()["time_us"]
    return name, chip, f"{ours:.1f} µs", ratio(ours / traced)


if __name__ == "__main__":
    chips = sys.argv[1:] or ["ascend910b", "ascend950"]
    rows = [row(chip, name, *job) for chip in chips for name, job in jobs().items()]
    print_table(("Kernel", "Chip", "Estimate", "Over the traced function's"), rows)
