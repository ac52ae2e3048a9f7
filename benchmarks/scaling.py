"""How indexing, scans and sorts grow with ten times the data: `python benchmarks/scaling.py`."""

import sys
import tracemalloc
from functools import partial

import numpy as np
from harness import as_tuple, in_tuned_process, print_machine, print_table, race, ratio

import hfusion_py as hf

SIZE = 1 << 22


def histogram(x, index):
    counts = np.zeros_like(x[:1000])
    np.add.at(counts, index % 1000, x)
    return counts


def scatter(x, index):
    y = x.copy()
    y[index] = x
    return y


def softmax(x, index):
    e = np.exp(x - x.max())
    return e / e.sum()


def nearest(x, index):
    points = x.reshape(-1, 16)
    return ((points[:, None] - points[:64]) ** 2).sum(-1).argmin(1)


PROGRAMS = {
    "gather": lambda x, index: x[index] * 2,
    "gather of rows": lambda x, index: x.reshape(-1, 256)[index[::256] // 256],
    "scatter": scatter,
    "scatter with add": histogram,
    "arg-max": lambda x, index: x.argmax(),
    "cumulative sum": lambda x, index: x.cumsum(),
    "softmax of one row": softmax,
    "nearest of 64 centres": nearest,
    "sort of one row": lambda x, index: np.sort(x),
    "argsort of one row": lambda x, index: np.argsort(x, stable=True),
    "top 1,000 of one row": lambda x, index: np.argsort(-x, stable=True)[:1000],
    "top 8 of each row": lambda x, index: np.argsort(x.reshape(-1, 256), stable=True)[:, :8],
}


def inputs(size):
    """The indices stay within a cache's reach of their place, so that only the work grows."""
    random = np.random.default_rng(0)
    near = np.arange(size, dtype=np.int32) & -4096
    return random.standard_normal(size, np.float32), near + random.integers(0, 4096, size, np.int32)


def megabytes_held(run):
    tracemalloc.start()
    results = as_tuple(run())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{(peak - sum(result.nbytes for result in results)) / 1e6:.1f}"


def main():
    sizes, rows = {"usual": inputs(SIZE), "tenfold": inputs(10 * SIZE)}, []
    for name, function in PROGRAMS.items():
        rows.append([name])
        for backend in "native", "numpy":
            compiled = hf.jit(function, backend=backend)
            runs = {size: partial(compiled, *arrays) for size, arrays in sizes.items()}
            np.testing.assert_allclose(runs["usual"](), function(*sizes["usual"]), 1e-2, 1)
            times = race(runs, rounds=3)
            held = ", ".join(map(megabytes_held, runs.values()))
            rows[-1] += [ratio(times["tenfold"] / times["usual"]), held]
    print("Time at ten times 2^22 elements over the time at 2^22; MB held beyond the results.\n")
    print_table(["program", "native", "MB", "numpy", "MB"], rows)


if __name__ == "__main__":
    in_tuned_process(sys.argv[1:])
    print_machine()
    main()
