"""What the benchmarks share: the workloads, their inputs, and interleaved timing."""

import gc
import os
import platform
import sys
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
TUNABLES = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17000000000"
    ":glibc.malloc.arena_max=1:glibc.malloc.hugetlb=1"
)
"""Keep freed pages, so that page faults hide nobody's kernels."""


def without_disk_cache() -> None:
    """So that no first result comes from an earlier run or round."""
    from hfusion_py import cache

    cache.load = lambda key: None


def in_tuned_process(arguments: Sequence[str], tunables: str = TUNABLES) -> list[str]:
    """Starts the script again if it must. Takes `--avx2`, and gives the other arguments."""
    if os.environ.get("GLIBC_TUNABLES", "") != tunables:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": tunables})
    without_disk_cache()
    if tunables:  # Or whoever finds no hole that fits pays for the heap's growth, for some rounds.
        np.ones(1 << 29, np.uint8)
    if "--avx2" in arguments:
        from hfusion_py.targets import cpu as cpus

        os.environ.update(XLA_FLAGS="--xla_cpu_max_isa=AVX2", ATEN_CPU_CAPABILITY="avx2")
        # Inductor corrupts the heap if it reuses kernels that it cached for another vector width.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(__file__).parents[1] / "out/inductor-avx2")
        os.environ["NUMBA_CPU_NAME"], os.environ["NUMBA_CPU_FEATURES"] = "haswell", ""
        cpu = cpus.host_cpu()
        kept = frozenset(f for f in cpu.features if not f.startswith(("avx512", "avx10", "evex")))
        cpus.host_cpu = lambda: cpus.cpu_named(cpu.triple, cpu.name, kept)  # type: ignore[assignment]
    return [argument for argument in arguments if argument != "--avx2"]


def workload(name: str) -> str:
    return (WORKLOADS / f"{name}.mlir").read_text()


def kernels(name: str, library: str = "numpy") -> dict:
    """The functions of a Python workload, with `library` in numpy's place."""
    scope, source = {}, (WORKLOADS / f"{name}.py").read_text()
    exec(source.replace("import numpy as np", f"import {library} as np"), scope)
    return scope["KERNELS"]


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
