"""The native backend beside jax.jit, torch.compile and numba.

`python benchmarks/native.py [--avx2] [PART]`, where `--avx2` keeps every side from AVX-512.
The parts are `tuned`, `default`, `copy` and `latency`. Each runs in a process of its own, and all
but `default` with an allocator that keeps freed memory, so that page faults hide nobody's kernels.
Each peer's result is first compared with ours. With `--draw`, `tuned` draws docs/performance.svg.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np
from chart import bar_chart
from harness import (
    TUNABLES,
    WORKLOADS,
    as_tuple,
    in_tuned_process,
    inputs_for,
    mean_ratio,
    print_machine,
    print_table,
    race,
    ratio,
    workload,
)
from peers import PEERS, as_f64

import hfusion_py as hf
from hfusion_py.runtime.pool import core_count

ROOT = Path(__file__).parent.parent
MEMORY_BOUND = ("adam", "axpby_relu", "hash_mix", "quantize")


def chain(*ops):
    type = "tensor<16777216xf32>"
    lines = "".join(f"  %{n + 1} = math.{op} %{n} : {type}\n" for n, op in enumerate(ops))
    return f"func.func @f(%0: {type}) -> {type} {{\n{lines}  return %{len(ops)} : {type}\n}}"


NINE = {path.stem: workload(path.stem) for path in sorted(WORKLOADS.glob("*.mlir"))}
OTHERS = {"sin": chain("sin"), "cos": chain("cos"), "log1p": chain("absf", "log1p")}
OTHERS["rmsnorm"] = (ROOT / "examples/rmsnorm.mlir").read_text()
PROGRAMS = NINE | OTHERS


def inputs(name):
    # RMSNorm has a dynamic number of rows.
    if name == "rmsnorm":
        (x,) = inputs("softmax")
        return [x, x[0].copy()]
    return inputs_for(PROGRAMS[name])


def native(text, fast_math=False):
    return hf.compile(text, backend="native", fast_math=fast_math)


def milliseconds(seconds):
    return "-" if seconds is None else f"{seconds * 1e3:.1f}"


def calm_race(contenders):
    """Some peers' threads spin for a while after a call, which must not slow the next contender."""
    spaced = {}
    for name, run in contenders.items():
        spaced |= {f"before {name}": partial(time.sleep, 0.02), name: run}
    times = race(spaced)
    return {name: times[name] for name in contenders}


def time_peers(name):
    arrays = inputs(name)
    contenders = {"native": partial(native(PROGRAMS[name]), *arrays)}
    contenders["fast_math"] = partial(native(PROGRAMS[name], fast_math=True), *arrays)
    expected = as_tuple(contenders["native"]())
    for peer, prepare in PEERS.items():
        if run := prepare(name, arrays):
            contenders[peer] = run
            for got, want in zip(as_tuple(run()), expected, strict=True):
                tolerance = 1e-2 if want.itemsize == 2 else 1e-3
                np.testing.assert_allclose(as_f64(got[::61]), as_f64(want[::61]), tolerance, 1e-3)
    del expected
    return calm_race(contenders)


def against_peers(title):
    times = {name: time_peers(name) for name in PROGRAMS}

    def gains(name):
        rivals = [times[name][peer] for peer in ("jax", "torch") if peer in times[name]]
        return [min(rivals) / times[name][ours] if rivals else None for ours in columns[:2]]

    columns, rows = ["native", "fast_math", *PEERS], []
    for group in NINE, OTHERS:
        for name in group:
            spent = map(milliseconds, map(times[name].get, columns))
            rows.append([name, *spent, *map(ratio, gains(name))])
        means = map(mean_ratio, zip(*map(gains, group), strict=True))
        rows.append(["**geometric mean**", *[""] * len(columns), *means])
    print(f"{title}; milliseconds.\n")
    print_table(["program", *columns, "vs the faster of jax and torch", "with fast_math"], rows)
    return times


def tuned():
    times = against_peers("Fresh outputs, from an allocator that keeps freed memory")
    series = [name for name in ("native", "jax", "torch") if name == "native" or name in PEERS]
    if len(series) > 1 and "--draw" in sys.argv:
        bars = {name: [seconds[one] * 1e3 for one in series] for name, seconds in times.items()}
        chart = bar_chart("Milliseconds for 2^24 elements; shorter is faster", series, bars)
        (ROOT / "docs/performance.svg").write_text(chart)


def default():
    against_peers("Fresh outputs, from the default allocator")


def copy():
    def threaded_copy(pool, dest, source):
        parts = (np.array_split(array, core_count()) for array in (dest, source))
        list(pool.map(np.copyto, *parts))

    rows = []
    with ThreadPoolExecutor(core_count()) as pool:
        for name in NINE:
            program, arrays = native(NINE[name]), inputs(name)
            out = program(*arrays)
            # A copy reads and writes each byte, so half as many make the same traffic.
            source = np.ones(sum(a.nbytes for a in (*arrays, *as_tuple(out))) // 2, np.uint8)
            times = calm_race(
                {
                    "ours": partial(program, *arrays, out=out),
                    "copy": partial(threaded_copy, pool, source.copy(), source),
                }
            )
            label = name if name in MEMORY_BOUND else f"{name} (computes more)"
            cost = ratio(times["ours"] / times["copy"])
            rows.append([label, *map(milliseconds, times.values()), cost])
    print("With `out=`, beside a threaded copy that moves as many bytes; milliseconds.\n")
    print_table(["program", "native", "copy", "time over the copy's"], rows)


def first_result(name, arrays):
    """Seconds from text, or from a new Python function, to a first result."""

    def once(run):
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    ours, theirs = [], []
    for _ in range(9):
        ours.append(once(lambda: native(PROGRAMS[name])(*arrays)))
        if "jax" in PEERS:
            theirs.append(once(PEERS["jax"](name, arrays)))
    return median(ours), median(theirs) if theirs else None


def small_call(name):
    """Seconds for a call on 1,024 elements."""
    text = NINE[name].replace("16777216x", "1024x").replace("4096x", "32x")
    arrays = inputs_for(text)
    contenders = {"ours": partial(native(text), *arrays)}
    if "jax" in PEERS:
        contenders["jax"] = PEERS["jax"](name, arrays)

    def repeated(run):
        for _ in range(1000):
            run()

    times = race({who: partial(repeated, run) for who, run in contenders.items()})
    return [times[who] / 1000 if who in times else None for who in ("ours", "jax")]


def latency():
    first_result("sin", inputs("sin"))  # Warms the process.
    rows = []
    for name in NINE:
        first = map(milliseconds, first_result(name, inputs(name)))
        rows.append([name, *first, *(milliseconds(t and t * 1e3) for t in small_call(name))])
    print("Time to a first result in a warm process, and a call on 1,024 elements.\n")
    print_table(["program", "first, ms", "jax's, ms", "small call, us", "jax's, us"], rows)


def main(arguments):
    parts = {part.__name__: part for part in (tuned, default, copy, latency)}
    if arguments[:1] == ["--here"]:
        in_tuned_process(arguments, "" if arguments[1] == "default" else TUNABLES)
        parts[arguments[1]]()
        return
    print(", ".join(f"{name} {version(name)}" for name in ("llvmlite", *PEERS)), end=", ")
    print_machine()
    flags = [argument for argument in arguments if argument.startswith("--")]
    for part in [argument for argument in arguments if argument not in flags] or parts:
        sys.stdout.flush()
        subprocess.run([sys.executable, __file__, "--here", part, *flags], check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
