"""Prints a long run of repeated calls as a loop, which makes the same calls in the same order.

A recipe such as the integer power is unrolled in the IR, with a few calls for each bit:

    ShiftLeft(a, b, uint32_t(1), n);        for (int64_t turn = 0; turn < 31; ++turn) {
    Mul(c, c, a, n);                            ShiftLeft(a, b, uint32_t(1 + turn), n);
    ShiftLeft(a, b, uint32_t(2), n);            Mul(c, c, a, n);
    Mul(c, c, a, n);  ...                   }
"""

import re
from itertools import chain

from hfusion_py.backends.ascendc.text import Lines, affine

_CALL = re.compile(r"[A-Z].*\);")
_COUNTER = re.compile(r"(?<=_t\()\d{1,9}(?=\)[,)])")
"""An argument such as `uint32_t(3)`, which may step from one turn to the next."""
_LONGEST_BODY, _FEWEST_TURNS, _FEWEST_LINES = 32, 4, 32


def rerolled(lines: list[str]) -> list[str]:
    forms, out, start = [_COUNTER.sub("@", line) for line in lines], Lines(), 0

    def turns_of(period: int) -> list[list[int]]:
        """The counters of each repeat of `period` lines, for as long as they step evenly."""
        turns, body = list[list[int]](), forms[start : start + period]
        for at in range(start, len(lines), period):
            if forms[at : at + period] != body:
                break
            own = [*map(int, chain(*map(_COUNTER.findall, lines[at : at + period])))]
            if len(turns) > 1 and own != [2 * b - a for a, b in zip(*turns[-2:], strict=True)]:
                break
            turns.append(own)
        is_long = len(turns) >= max(_FEWEST_TURNS, _FEWEST_LINES / period)
        return turns if is_long and all(map(_CALL.fullmatch, body)) else []

    while start < len(lines):
        end = min(start + _LONGEST_BODY + 1, len(lines))
        for period in (at - start for at in range(start + 1, end) if forms[at] == forms[start]):
            if turns := turns_of(period):
                _print_loop(out, lines[start : start + period], turns)
                start += period * len(turns)
                break
        else:
            out.add(lines[start])
            start += 1
    return out.lines


def _print_loop(out: Lines, body: list[str], turns: list[list[int]]) -> None:
    counters = (affine(str(a), [("turn", str(b - a))]) for a, b in zip(*turns[:2], strict=True))
    with out.block(f"for (int64_t turn = 0; turn < {len(turns)}; ++turn)"):
        out.add(*(_COUNTER.sub(lambda _: next(counters), line) for line in body))
