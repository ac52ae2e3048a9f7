"""Random functions on memrefs, with views, loops and branches, beside the reference.

Run it with `tests` on the path. It draws from `support/memory_programs.py`.
"""

import sys
import warnings
from functools import partial

import driver
from support.memory_programs import MemoryProgram


def draw(random):
    return [f"# {random.randrange(10**9)}"]


def check(options, lines):
    if lines:
        with warnings.catch_warnings(action="ignore"):
            MemoryProgram(int(lines[0][2:])).assert_runs_on(options.backend, options.target)


if __name__ == "__main__":
    parser = driver.command_line(__doc__)
    parser.add_argument("--backend", default="ascendc-sim")
    parser.add_argument("--target")
    options = parser.parse_args()
    sys.exit(driver.main(draw, partial(check, options), options))
