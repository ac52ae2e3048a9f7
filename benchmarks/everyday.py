"""Everyday array code under `hf.jit`: `python benchmarks/everyday.py [--avx2] [PATTERN]`.

The peers are eager numpy and `jax.jit`, on the same source.
"""

import re
import sys
from contextlib import suppress
from functools import partial

import numpy as np
from harness import as_tuple, in_tuned_process, kernels, mean_ratio, print_table, race, ratio

import hfusion_py as hf

SPEC = re.compile(r"(\w)(\d+)\[(.*)\]<?(\d*)")


def argument(spec, random):
    kind, bits, sizes, bound = SPEC.fullmatch(spec).groups()
    shape, dtype = [int(size) for size in sizes.split(",")], np.dtype(f"{kind}{int(bits) // 8}")
    if kind == "f":
        return random.standard_normal(shape).astype(dtype)
    return random.integers(int(bound or np.iinfo(dtype).max), size=shape, dtype=dtype)


def outcome(function, arrays):
    """The results, or else the arguments that it wrote."""
    copies = [array.copy() for array in arrays]
    results = function(*copies)
    return copies if results is None else as_tuple(results)


def times(function, in_jax, arrays):
    import jax

    ours, theirs, placed = hf.jit(function), jax.jit(in_jax), [*map(jax.numpy.asarray, arrays)]
    for got, want in zip(outcome(ours, arrays), outcome(function, arrays), strict=True):
        assert np.isclose(got, want, 2e-3, 1e-4 * np.abs(want).max()).mean() > 0.999
    contenders = {"ours": partial(ours, *arrays), "numpy": partial(function, *arrays)}
    with suppress(AttributeError, NotImplementedError):  # jax lacks a function, or cannot write.
        theirs(*placed)
        contenders["jax"] = lambda: jax.block_until_ready(theirs(*placed))
    return race(contenders, rounds=5)


def main(pattern=""):
    import jax

    jax.config.update("jax_enable_x64", True)
    in_jax, rows, gains = kernels("everyday", "jax.numpy"), [], []
    for name, (function, specs) in kernels("everyday").items():
        if re.search(pattern, name):
            random = np.random.default_rng(0)
            found = times(function, in_jax[name][0], [argument(spec, random) for spec in specs])
            ours = found.pop("ours")
            gains.append(min(found.values()) / ours)
            peers = (
                ratio(found[peer] / ours) if peer in found else "-" for peer in ("numpy", "jax")
            )
            rows.append([name, f"{1e3 * ours:.2f}", *peers, ratio(gains[-1])])
    rows.append(["**geometric mean**", "", "", "", mean_ratio(gains)])
    print_table(["program", "ms", "vs numpy", "vs jax", "vs the faster"], rows)


if __name__ == "__main__":
    main(*in_tuned_process(sys.argv[1:]))
