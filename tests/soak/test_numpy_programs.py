"""A few of the random numpy functions that `make soak` runs at length."""

from collections import Counter
from functools import partial

import numpy_programs
import pytest
from driver import soak
from numpy_programs import CHIPS, check, draw


@pytest.mark.parametrize(
    ("backend", "targets", "seeds"),
    [
        ("reference", ["cpu"], range(60)),
        ("numpy", ["cpu"], range(100, 220)),
        ("native", ["cpu"], range(200, 350)),
        ("numpy", CHIPS, range(400, 430)),
        ("ascendc-sim", CHIPS, range(500, 506)),
    ],
)
def test_random_functions_equal_numpy(backend, targets, seeds):
    counts = Counter()
    failure = next(
        soak(partial(draw, backend=backend, targets=targets), check, seeds, counts), None
    )
    assert failure is None, str(failure)
    assert counts["agreed"] >= 0.6 * len(seeds)


def test_a_failure_shrinks_to_the_line_that_causes_it(monkeypatch):
    def run_with_a_wrong_sort(function, arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("numpy.sort", lambda x, **options: x.copy())
            exact, close = function(*arguments)
        return exact + close

    monkeypatch.setattr(numpy_programs, "_run", run_with_a_wrong_sort)
    failure = next(soak(partial(draw, backend="numpy"), check, range(100)))
    body = [line for line in failure.lines if line.startswith("    ")]
    assert len(body) <= 5
    assert any("np.sort" in line for line in body)
