"""The numpy backend beside eager numpy and numexpr: `python benchmarks/numpy_backend.py [PART]`.

Every contender allocates its outputs, and each result is first compared with eager numpy's.
"""

import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import eager
import numpy as np
from harness import (
    FLAT,
    as_tuple,
    inputs_for,
    mean_ratio,
    print_machine,
    print_table,
    race,
    ratio,
    workload,
)

import hfusion_py as hf

EXAMPLES = Path(__file__).parent.parent / "examples"

COLUMN_SUM = """
func.func @column_sum(%x: tensor<4096x4096xf32>) -> tensor<4096xf32> {
  %init = tensor.empty() : tensor<4096xf32>
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<4096x4096xf32>)
      outs(%init : tensor<4096xf32>) dimensions = [0]
  return %sum : tensor<4096xf32>
}"""
TRANSPOSED = """
!matrix = tensor<4096x4096xf32>
func.func @transposed(%x: !matrix, %y: !matrix) -> !matrix {
  %init = tensor.empty() : !matrix
  %t = linalg.transpose ins(%x : !matrix) outs(%init : !matrix) permutation = [1, 0]
  %sum = linalg.add ins(%t, %y : !matrix, !matrix) outs(%init : !matrix) -> !matrix
  return %sum : !matrix
}"""
ADD = """
!matrix = tensor<4096x4096xf32>
func.func @add(%x: !matrix, %y: !matrix) -> !matrix {
  %sum = arith.addf %x, %y : !matrix
  return %sum : !matrix
}"""


def timed(contenders, args):
    expected = as_tuple(contenders["eager"](*args))
    for run in contenders.values():
        for got, want in zip(as_tuple(run(*args)), expected, strict=True):
            assert got.dtype == want.dtype
            tolerance = 1e-2 if want.itemsize == 2 else 1e-3
            np.testing.assert_allclose(got.astype("f4"), want.astype("f4"), tolerance, 1e-3)
    del expected
    return race({name: partial(run, *args) for name, run in contenders.items()})


def flat():
    rows, gains = [], []
    for name in FLAT:
        contenders = {
            "ours": hf.compile(workload(name), backend="numpy"),
            "eager": getattr(eager, name),
        }
        if name in eager.NUMEXPR:
            contenders["numexpr"] = eager.NUMEXPR[name]
        times = timed(contenders, inputs_for(workload(name)))
        gains.append(
            [times[p] / times["ours"] if p in times else None for p in ("eager", "numexpr")]
        )
        rows.append([name, f"{times['ours'] * 1e3:.1f}", *map(ratio, gains[-1])])
    rows.append(["geometric mean", "", *map(mean_ratio, zip(*gains, strict=True))])
    print_table(["workload", "ms", "vs eager numpy", "vs numexpr"], rows)


def layers():
    def normal(*shape):
        return np.random.default_rng(0).standard_normal(shape, np.float32)

    square, softmax = normal(4096, 4096), (EXAMPLES / "softmax.mlir").read_text()
    cases = {
        "bias_tanh": (workload("bias_tanh"), eager.bias_tanh, inputs_for(workload("bias_tanh"))),
        "softmax": (workload("softmax"), eager.softmax, [square]),
        "RMSNorm": ((EXAMPLES / "rmsnorm.mlir").read_text(), eager.rmsnorm, [square, normal(4096)]),
        "softmax, rows of 8": (softmax, eager.softmax, [square.reshape(-1, 8)]),
        "softmax, rows of 2^20": (softmax, eager.softmax, [square.reshape(-1, 2**20)]),
        "column sum": (COLUMN_SUM, lambda x: x.sum(0), [square]),
        "transpose(x) + y": (TRANSPOSED, lambda x, y: x.T + y, [square, square + 1]),
        "x + y, x in Fortran order": (ADD, np.add, [square.T, square + 1]),
        "softmax, Fortran order": (softmax, eager.softmax, [square.T]),
    }
    rows = []
    for name, (text, formula, args) in cases.items():
        times = timed({"ours": hf.compile(text, backend="numpy"), "eager": formula}, args)
        rows.append([name, f"{times['ours'] * 1e3:.1f}", ratio(times["eager"] / times["ours"])])
    print_table(["layer", "ms", "vs eager numpy"], rows)


def peak_beyond_outputs(text, times):
    """Megabytes, over a first call: in a new process, so that its scratch counts."""
    args = inputs_for(text)
    for size in "16777216x", "4096x4096x":
        longer = size.replace(first := size.partition("x")[0], str(int(first) * times), 1)
        text = text.replace(size, longer)
    args = [np.concatenate([a] * times) if a.size == 2**24 else a for a in args]
    if "linalg.reduce" in text:
        text = text.replace("<4096xf32>", f"<{4096 * times}xf32>")
    program = hf.compile(text, backend="numpy")
    tracemalloc.start()
    results = as_tuple(program(*args))
    return (tracemalloc.get_traced_memory()[1] - sum(r.nbytes for r in results)) / 1e6


def memory():
    rows = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in (*FLAT, "bias_tanh", "softmax"):
            peaks = pool.map(partial(peak_beyond_outputs, workload(name)), (1, 10))
            rows.append([name, *(f"{peak:.1f}" for peak in peaks)])
    print_table(["workload", "MB at 2^24 elements", "MB at ten times that"], rows)


if __name__ == "__main__":
    print_machine()
    parts = {"flat": flat, "layers": layers, "memory": memory}
    for part in sys.argv[1:] or parts:
        parts[part]()
