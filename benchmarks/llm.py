"""LLM kernels under `hf.jit` beside `jax.jit`: `python benchmarks/llm.py [--avx2] [PATTERN]`.

Both trace the same source. A time is the best of 21 calls, taken in turns.
"""

import re
import sys
import time
from functools import partial

import numpy as np
from harness import as_tuple, in_tuned_process, kernels, mean_ratio, print_table, ratio
from ml_dtypes import bfloat16

import hfusion_py as hf

SPEC = re.compile(r"(\w+)\[(.*)\]([<!]?)(\d*)")
DTYPES = {"bf16": bfloat16, "f16": "f2", "f32": "f4", "i32": "i4", "i64": "i8"}


def argument(spec, tokens, random):
    element, sizes, kind, bound = SPEC.fullmatch(spec).groups()
    shape = [tokens if size == "T" else int(size) for size in sizes.split(",")]
    if kind == "!":
        values = random.permutation(int(bound))[:tokens]
    elif element.startswith("i"):
        values = random.integers(int(bound or 2**31), size=shape)
    else:
        values = random.standard_normal(shape, np.float32)
    is_factor = sizes == "T" and not kind
    return (abs(values) + 0.1 if is_factor else values).astype(DTYPES[element])


def arguments(specs, tokens):
    random = np.random.default_rng(0)
    return [argument(spec, tokens, random) for spec in specs]


def seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def gains(ours, theirs, specs):
    """At three sizes, and then on the first call of the second."""
    import jax

    def finished(*arrays):
        return jax.block_until_ready(theirs(*arrays))

    found, firsts = [], []
    for tokens in (1, 2, 32) if "151936" in specs[0] else (1, 32, 512):
        arrays = arguments(specs, tokens)
        runs = partial(ours, *arrays), partial(finished, *map(jax.numpy.asarray, arrays))
        times = np.array([[seconds(run) for run in runs] for _ in range(21)])
        found.append(times[:, 1].min() / times[:, 0].min())
        firsts.append(times[0, 1] / times[0, 0])
        for got, want in zip(*(as_tuple(run()) for run in runs), strict=True):
            slack = 1 if got.dtype == np.int8 else 0.05
            assert np.isclose(got.astype("f4"), np.asarray(want, "f4"), 0.02, slack).mean() > 0.98
    return [*found, firsts[1]]


def main(pattern=""):
    import jax

    jax.config.update("jax_enable_x64", True)
    in_jax, table = kernels("llm", "jax.numpy"), {}
    for name, (function, specs, _) in kernels("llm").items():
        # jax cannot write an argument.
        if re.search(pattern, name) and function(*arguments(specs, 1)) is not None:
            table[name] = gains(hf.jit(function), jax.jit(in_jax[name][0]), specs)
    rows = [[name, *map(ratio, found)] for name, found in table.items()]
    rows.append(["**geometric mean**", *map(mean_ratio, zip(*table.values(), strict=True))])
    print("Speed over jax at 1, 32 and 512 tokens; for a vocabulary, at 1, 2 and 32.\n")
    print_table(["kernel", "small", "medium", "large", "first call"], rows)


if __name__ == "__main__":
    main(*in_tuned_process(sys.argv[1:]))
