"""Counts of the LLM kernels on the CPU model: `python benchmarks/ascend_counts.py [TARGET]`.

A figure for one token is the difference between two batches, so what a core loads once is left out.
"""

import sys

from harness import as_tuple, kernels, print_table
from llm import arguments

import hfusion_py as hf

LONG_ROW = 50_000


def least_bytes(function, specs, gathered):
    """For one token: every array that has a row for it is read or written once."""
    tokens = 7
    before, after = arguments(specs, tokens), arguments(specs, tokens)
    results = function(*after)
    written = [
        new for new, old in zip(after, before, strict=True) if new.tobytes() != old.tobytes()
    ]
    arrays = [*before, *written, *(() if results is None else as_tuple(results))]
    return sum(array.nbytes for array in arrays if len(array) == tokens) / tokens + gathered


def row(name, function, specs, limits, target):
    module = hf.jit(function).trace(*(spec[: spec.index("]") + 1] for spec in specs))
    is_long = arguments(specs, 1)[0].shape[-1] > LONG_ROW
    batches = (1, 48, 96) if is_long else (32, 192, 384)
    small, few, many = (
        hf.profile(module, *arguments(specs, tokens), target=target).to_dict() for tokens in batches
    )

    def each(*keys):
        return sum(many[key] - few[key] for key in keys) / (batches[2] - batches[1])

    least = least_bytes(function, specs, limits.get("gathered", 0))
    traffic = f"{each('bytes_read', 'bytes_written') / least:.2f}x"
    launches = dict.fromkeys(str(run["launches"]) for run in (many, small))
    cores = f"{small['cores']} at {batches[0]}"
    return name, " or ".join(launches), traffic, f"{each('repeats'):.0f}", cores


if __name__ == "__main__":
    target = sys.argv[1] if len(sys.argv) > 1 else "ascend910b"
    header = "kernel", "launches", "traffic over the least", "repeats a token", "cores at tokens"
    print_table(header, (row(name, *kernel, target) for name, kernel in kernels("llm").items()))
