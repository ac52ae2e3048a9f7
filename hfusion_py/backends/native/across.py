"""Translates `cpu.across`. Each lane is a row of its own, so no op here mixes lanes."""

from collections.abc import Sequence
from itertools import accumulate

from hfusion_py.backends.native.ir import Value, select
from hfusion_py.backends.native.reductions import Combiner, State, rank_of
from hfusion_py.dialect import cpu, vec
from hfusion_py.numerics.reductions import identity


def across(op: cpu.AcrossOp, row: Sequence[Value]) -> list[Value]:
    kind, function, *words = op.how.data.split(" ")
    element, code, type = vec.tile_of(op.operands[0]).element, row[0].code, row[0].type
    if kind in ("reduce", "scan"):
        combiner = Combiner(function, element, is_long=False)
        terms = [combiner.enter(x) for x in row]
        if kind == "reduce":
            terms.insert(0, combiner.constant(code, identity(function, element), type.lanes))
        totals = list(accumulate(terms, combiner.combine))
        return [combiner.leave(total) for total in totals[-len(op.results) :]]

    is_reversed, unsigned = function.startswith(("min", "descending")), "unsigned" in function
    nan_wins = function != "descending"
    positions = type.ints(vec.tile_of(op.results[0]).element.bits)
    entries = [
        [
            rank_of(x, element, least_first=is_reversed, nan_wins=nan_wins, unsigned=unsigned),
            code.constant(positions, number) if words[-1] == "position" else x,
        ]
        for number, x in enumerate(row)
    ]
    if kind == "sort":
        return _sorted(entries)
    best = entries[0]
    for new in entries[1:]:
        best = _either(new[0] > best[0] if words[0] == "first" else new[0] >= best[0], new, best)
    return best[1:]


def _either(condition: Value, first: State, second: State) -> State:
    return [select(condition, *pair) for pair in zip(first, second, strict=True)]


def _sorted(entries: list[State]) -> list[Value]:
    """An odd-even transposition sort by rank. It swaps only neighbours, so it is stable."""
    count = len(entries)

    def two_rounds(_: Value, parts: list[Value]) -> list[Value]:
        row = [parts[n : n + 2] for n in range(0, 2 * count, 2)]
        for n in (*range(0, count - 1, 2), *range(1, count - 1, 2)):
            low, high = row[n : n + 2]
            swaps = high[0] < low[0]
            row[n : n + 2] = _either(swaps, high, low), _either(swaps, low, high)
        return [part for entry in row for part in entry]

    parts = [part for entry in entries for part in entry]
    return parts[0].code.loop(0, (count + 1) // 2, two_rounds, parts)[1::2]
