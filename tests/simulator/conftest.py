from pathlib import Path

import numpy as np
import pytest

from hfusion_py.simulator.toolchain import build


class Bench:
    """Many kernel bodies in one build. A body sees `b`, the Bench of bench.h."""

    def __init__(self, bodies, target):
        self.numbers = {body: number for number, body in enumerate(dict.fromkeys(bodies))}
        entries = [
            f"MODEL_ENTRY(case{number}) {{ RunBench(host, [](Bench& b) {{ {body} }}); }}"
            for body, number in self.numbers.items()
        ]
        sources = {
            "bench.h": Path(__file__).with_name("bench.h").read_text(),
            "cases.cpp": "\n".join(['#include "bench.h"', *entries]),
        }
        self.library = build(sources, "cases.cpp", target)

    def run(self, body, inputs, out, cores=1, division_error=0, auto_sync=True, initialised=False):
        padded = [*inputs, *[inputs[0]] * (3 - len(inputs))]
        integers = [np.size(inputs[0]), cores, division_error, auto_sync, initialised]
        self.library.call(f"case{self.numbers[body]}", [*padded, out], integers)
        return out

    def profile(self, body, inputs, out, cores=1):
        integers = [np.size(inputs[0]), cores, 0, True, False]
        return self.library.profile(f"case{self.numbers[body]}", [*inputs, out], integers)


@pytest.fixture(scope="session")
def make_bench():
    return Bench
