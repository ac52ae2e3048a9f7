"""Random numpy programs under random thresholds, so that small sizes reach every variant.

As a script it runs at length, with the options of `tests/soak/driver.py`.
"""

import sys
from dataclasses import replace
from random import Random
from unittest.mock import patch

import numpy_programs
from driver import command_line, main, soak

from hfusion_py import cache
from hfusion_py.lowering.fusion import columns, placement
from hfusion_py.passes import selections
from hfusion_py.targets import cpu as cpus

THRESHOLDS = {
    "vector_bits": [128, 256, 512],
    "task_points": [1, 64, 4096],
    "few_tiles": [2, 32],
    "strip_columns": [64, 4096],
    "work_per_thread": [1],
    "task_scratch_bytes": [1 << 12, 1 << 19],
    "block_rows": [8, 128],
    "block_columns": [64, 512],
    "least_chunk_points": [1],
    "cached_row": [16, 1 << 16],
    "costly_row": [0, 4],
    "unrolled_points": [0, 0, 1 << 30],
    "large_bytes": [0, 0, 1 << 30],
    "bypass_bytes": [0],
    "bits_per_cost": [1e-3],
    "streamed_row": [9, 100],
    "stretches": [1, 2, 4],
    "two_registers_work": [0, 1 << 30],
    "two_registers_points": [0],
    "two_registers_columns": [9],
    "four_registers_work": [0, 1 << 30],
    "four_registers_columns": [33],
    "outlined_cost": [0, 400, 400],
}


def draw(random):
    """The first line is a comment with the seed of the thresholds."""
    return [f"# {random.random()}", *numpy_programs.draw(random, backend="native", targets=["cpu"])]


def check(lines):
    random, host = Random(lines[0]), cpus.host_cpu()
    drawn = {name: random.choice(values) for name, values in THRESHOLDS.items()}
    tuned = host._replace(tuning=replace(host.tuning, **drawn))
    if host.is_x86:  # Each has a gather of its own.
        tuned = tuned._replace(name=random.choice(["znver3", "skylake"]))
    with (
        patch.object(cpus, "host_cpu", lambda: tuned),
        patch.multiple(selections, PIECE=random.choice([2, 50]), SHRINKS=random.choice([1, 3])),
        patch.object(selections, "top_k_fits", lambda *_: False),
        patch.object(columns, "_LEAST_ELEMENTS", random.choice([0, 1 << 12])),
        patch.object(placement, "_LARGE_SORT", 0),
        patch.object(cache, "load", lambda key: None),
        patch.object(cache, "store", lambda key, data: None),
    ):
        numpy_programs.check(lines[1:])


def test_results_do_not_depend_on_the_thresholds():
    assert not list(map(str, soak(draw, check, range(25))))


if __name__ == "__main__":
    sys.exit(main(draw, check, command_line(__doc__).parse_args()))
