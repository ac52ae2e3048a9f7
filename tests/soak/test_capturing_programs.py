from collections import Counter

import capturing_programs
from driver import soak


def test_no_captured_array_goes_stale():
    counts = Counter()
    failure = next(soak(capturing_programs.draw, capturing_programs.check, range(40), counts), None)
    assert failure is None, str(failure)
    assert counts["agreed"] >= 30
