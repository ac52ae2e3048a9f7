"""What the benchmarks share: the workloads, their inputs, and interleaved timing."""

import gc
import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import hfusion_py as hf
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.pool import core_count
from hfusion_py.runtime.program import parameters_of

WORKLOADS = Path(__file__).parent / "workloads"
FLAT = ("adam", "axpby_relu", "gelu", "hash_mix", "quantize", "select_pow", "swiglu")
"""The one-dimensional workloads."""


def workload(name: str) -> str:
    return (WORKLOADS / f"{name}.mlir").read_text()


def inputs_for(text: str) -> list[Array]:
    """Standard normal floats, and all bit patterns for integers."""
    (function,) = hf.parse(text).ops
    random, arrays = np.random.default_rng(0), []
    for parameter in parameters_of(function)[0]:
        if parameter.element.is_float:
            array = random.standard_normal(parameter.shape, np.float32)
        else:
            array = random.integers(0, 2**64, parameter.shape, np.uint64)
        arrays.append(array.astype(parameter.dtype))
    if function.sym_name.data == "adam":
        np.abs(arrays[3], out=arrays[3])  # The second moment is never negative.
    return arrays


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def race(contenders: Mapping[str, Callable[[], object]], rounds: int = 9) -> dict[str, float]:
    """Median seconds. The contenders take turns, so that a noisy moment hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    gc.collect()
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            result = run()
            times[name].append(time.perf_counter() - start)
            del result
    return {name: median(seconds[1:]) for name, seconds in times.items()}


def ratio(number: float | None) -> str:
    return "-" if number is None else f"{number:.2f}x"


def mean_ratio(numbers: Iterable[float | None]) -> str:
    known = [number for number in numbers if number is not None]
    return ratio(geometric_mean(known) if known else None)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def print_machine() -> None:
    print(f"{core_count()} cores, Python {platform.python_version()}, numpy {np.__version__}\n")
