"""Keeps the best elements of a row in one vector, by a bitonic network."""

from collections.abc import Callable

from hfusion_py.backends.native import casts
from hfusion_py.backends.native.ir import BIT, Function, Type, Value, select
from hfusion_py.backends.native.reductions import Accumulator, State, rank_of
from hfusion_py.dialect import cpu, vec
from hfusion_py.numerics.networks import merge_steps, sort_steps

_NOTHING = (1 << 63) - 1


def _ordered(state: State, steps: list[int], *, descending: bool = False) -> State:
    """Runs steps of the network on the keys, which are the first part. The others follow them."""
    code, lanes = state[0].code, range(state[0].type.lanes)
    for mask in steps:
        partners = [part.shuffle([lane ^ mask for lane in lanes]) for part in state]
        wants_more = code.vector(BIT, [int((lane > lane ^ mask) != descending) for lane in lanes])
        swaps = (partners[0] < state[0]) ^ wants_more
        state = [select(swaps, *pair) for pair in zip(partners, state, strict=True)]
    return state


class TopK(Accumulator):
    """Its state is the least keys so far in ascending order, and perhaps their values.

    A key has the rank in its high half and the position in its low half, so no two tie. For the
    last k, both are reversed.
    """

    masks_itself = True

    def __init__(self, op: cpu.TopKOp, columns: int) -> None:
        self.op, self.element, self.columns = op, vec.tile_of(op.source).element, columns
        self.takes_last = op.count.value.data < 0
        self.reverses = op.how.data.startswith("descending") != self.takes_last
        self.gives_position = op.how.data.endswith("position")

    def start(self, code: Function, lanes: int) -> State:
        keys = code.constant(Type("i", 64, lanes), _NOTHING)
        values = code.constant(casts.held_as(self.element, lanes), 0)
        return [keys] if self.gives_position else [keys, values]

    def _counted(self, position: Value) -> Value:
        """Counts a position from the end that wins ties. It is its own inverse."""
        return self.columns - 1 - position if self.takes_last else position

    def step(self, state: State, x: Value, position: Callable[[int], Value]) -> State:
        lanes, column = x.type.lanes, position(32)
        rank = rank_of(x, self.element, least_first=self.reverses, nan_wins=not self.reverses)
        keys = rank.resize(64) << 32 | self._counted(column).resize(64, unsigned=True)
        if self.columns % lanes:
            keys = select(column < self.columns, keys, _NOTHING)
        new = [keys] if self.gives_position else [keys, x]
        is_better = keys < state[0].shuffle([lanes - 1] * lanes)
        return x.code.choose(
            ~is_better.any(),
            lambda: state,
            lambda: self._best(state, _ordered(new, sort_steps(lanes), descending=True)),
        )

    def _best(self, rising: State, falling: State) -> State:
        takes = falling[0] < rising[0]
        least = [select(takes, *pair) for pair in zip(falling, rising, strict=True)]
        return _ordered(least, merge_steps(takes.type.lanes))

    def merge(self, ours: State, theirs: State) -> State:
        return self._best(ours, [part.shuffle(range(part.type.lanes)[::-1]) for part in theirs])

    def across_lanes(self, state: State) -> State:
        return state

    def result(self, state: State) -> Value:
        best, lanes = state[-1], state[0].type.lanes
        if self.gives_position:
            best = self._counted(best.resize(32)).resize(self.op.tile.element.bits)
        if self.takes_last:
            return best.shuffle([(self.columns - 1 - lane) % lanes for lane in range(lanes)])
        return best
