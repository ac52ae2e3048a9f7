"""Places buffers in UB so that the two sources of a call are read in one cycle.

A2's UB has 16 groups of banks, and consecutive blocks lie in consecutive groups. A repeat reads 8
blocks of each source, and each group gives one block a cycle. So two sources are read at once only
if they start an odd number of repeats apart: in opposite halves of the groups.
"""

from collections import Counter
from collections.abc import Iterable


def in_second_half(pairs: Iterable[tuple[int, int]]) -> dict[int, bool]:
    """A half for each slot that is read beside another, such that most of the `pairs` are apart.

    It is a maximum cut, by local search: a slot changes sides while that parts more pairs.
    """
    partners: dict[int, Counter[int]] = {}
    for pair in pairs:
        for slot, other in (pair, pair[::-1]) if pair[0] != pair[1] else ():
            partners.setdefault(slot, Counter())[other] += 1
    halves = dict.fromkeys(partners, False)

    def gain(slot: int) -> int:
        return sum(
            n if halves[other] == halves[slot] else -n for other, n in partners[slot].items()
        )

    while halves and gain(best := max(halves, key=gain)) > 0:
        halves[best] = not halves[best]
    return halves
