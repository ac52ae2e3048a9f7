"""What the disk cache saves a second process: `python benchmarks/second_start.py`.

Each pair of processes starts with an empty cache. A time is the median of five pairs.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
from harness import WORKLOADS, kernels, print_table, ratio
from llm import arguments, seconds

import hfusion_py as hf


def first_results():
    """Prints the mean time to an LLM kernel's first result. A small program does the imports."""
    hf.jit(lambda x: x - x.sum())(np.ones(1 << 20, np.float32))
    runs = [
        partial(hf.jit(function), *arguments(specs, 2 if "151936" in specs[0] else 32))
        for function, specs, _ in kernels("llm").values()
    ]
    print(geometric_mean(map(seconds, runs)))


def twice(command, prints_its_time):
    with tempfile.TemporaryDirectory() as cache:
        environment, found = os.environ | {"HFUSION_CACHE_DIR": cache}, []
        for _ in range(2):
            start = time.perf_counter()
            output = subprocess.check_output([sys.executable, *command], env=environment)
            found.append(float(output) if prints_its_time else time.perf_counter() - start)
    return found


def main():
    run = ["-m", "hfusion_py", "run", str(WORKLOADS.parents[1] / "examples/softmax.mlir")]
    cases = {
        "An LLM kernel's first result, imports apart": ([__file__, "--child"], True),
        "`hfusion run` of a small softmax": ([*run, "--size", "x=8x100"], False),
        "Python, importing only numpy and xDSL": (["-c", "import numpy, xdsl.parser"], False),
    }
    rows = []
    for name, case in cases.items():
        first, second = np.median([twice(*case) for _ in range(5)], axis=0)
        rows.append([name, f"{1e3 * first:.0f}", f"{1e3 * second:.0f}", ratio(first / second)])
    print_table(["", "first process, ms", "second, ms", "gain"], rows)


if __name__ == "__main__":
    first_results() if "--child" in sys.argv else main()
