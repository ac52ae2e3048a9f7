"""How a reduction holds and combines its partial results."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from hfusion_py.backends.native import casts, exponentials, floats, maps
from hfusion_py.backends.native.ir import Function, Type, Value, select
from hfusion_py.dialect import vec
from hfusion_py.numerics.casts import float_format
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.reductions import LOG_ADD, identity, neutral

_EXTREMES = {
    "maxf": ("smax", True),
    "minf": ("smin", False),
    "maxnumf": ("smax", False),
    "minnumf": ("smin", True),
}
"""For each float extreme: its intrinsic on order-preserving integers, and if NaN is greatest."""


def _ordered(bits: Value) -> Value:
    """Turns a float's bits into an integer of the same order, and back."""
    return bits ^ (bits >> bits.type.bits - 1).op("lshr", 1)


def rank_of(
    x: Value, element: Element, *, least_first: bool, nan_wins: bool = True, unsigned: bool = False
) -> Value:
    """A signed integer that is greater for what wins. The zeros tie, and so do NaNs."""
    if element.is_int:
        rank = x ^ 1 << x.type.bits - 1 if unsigned or element.is_bool else x
        return ~rank if least_first else rank
    wide = casts.widen(x, element)
    rank, least = _ordered((wide + 0.0).as_ints()), 1 << wide.type.bits - 1
    return select(floats.is_nan(wide), least - nan_wins, ~rank if least_first else rank)


def _log_add(x: Value, y: Value) -> Value:
    gap = select(x.equals(y), 0, -abs(x - y))  # Infinities of one sign are no distance apart.
    return select(x < y, y, x) + exponentials.log1p(exponentials.exp(gap))


@dataclass(frozen=True)
class Combiner:
    """One reducer, on values in the form that suits it."""

    function: str
    element: Element
    is_long: bool
    """Whether a float sum has so many terms that it is held in f64."""

    def constant(self, code: Function, value: Array, lanes: int) -> Value:
        return self.enter(casts.constant(code, value, self.element, lanes))

    def enter(self, x: Value) -> Value:
        """Converts an element to the form in which partial results are held."""
        if self.element.is_int:
            return x
        x = casts.widen(x, self.element)
        if self.function not in _EXTREMES:
            return x.resize(64) if self.is_long else x
        least = 1 << x.type.bits - 1
        nan = least - 1 if _EXTREMES[self.function][1] else least
        return select(floats.is_nan(x), nan, _ordered(x.as_ints()))

    def combine(self, x: Value, y: Value) -> Value:
        if self.element.is_int:
            return maps.apply(self.function, self.element, x, y)
        if self.function in _EXTREMES:
            return x.intrinsic(_EXTREMES[self.function][0], y)
        if self.function == LOG_ADD:
            return x.code.outlined(LOG_ADD, _log_add, x, y)
        return maps.ON_FLOATS[self.function](x, y)

    def leave(self, x: Value) -> Value:
        """Converts a partial result back to an element."""
        if self.element.is_int:
            return x
        x = _ordered(x).as_floats() if self.function in _EXTREMES else x
        return casts.narrow(x, self.element)


State = list[Value]


def _across(merge: Callable[[State, State], State], state: State) -> State:
    half = lanes = state[0].type.lanes
    while half := half // 2:
        low, high = ([part.shuffle(range(n, n + half)) for part in state] for n in (0, half))
        state = merge(low, high)
    return [part.shuffle([0] * lanes) for part in state]


class Accumulator(ABC):
    """What each lane holds while a sweep goes on, for one op."""

    masks_itself = False
    """Whether `step` ignores lanes past the row's end, as it must if it mixes lanes."""

    @abstractmethod
    def start(self, code: Function, lanes: int) -> State: ...

    @abstractmethod
    def step(self, state: State, x: Value, position: Callable[[int], Value]) -> State:
        """`position(bits)` is where the lanes are along the reduced axis."""

    @abstractmethod
    def merge(self, ours: State, theirs: State) -> State: ...

    @abstractmethod
    def result(self, state: State) -> Value: ...

    def across_lanes(self, state: State) -> State:
        """Leaves the combination of all lanes in each."""
        return _across(self.merge, state)


class Total(Accumulator):
    def __init__(self, op: vec.ReduceOp | vec.ScanOp, is_long: bool) -> None:
        self.combiner = Combiner(op.function, op.tile.element, is_long)

    def start(self, code: Function, lanes: int) -> State:
        value = identity(self.combiner.function, self.combiner.element)
        return [self.combiner.constant(code, value, lanes)]

    def step(self, state: State, x: Value, position: Callable[[int], Value]) -> State:
        return self.merge(state, [self.combiner.enter(x)])

    def merge(self, ours: State, theirs: State) -> State:
        return [self.combiner.combine(ours[0], theirs[0])]

    def result(self, state: State) -> Value:
        return self.combiner.leave(state[0])


class Scan(Total):
    """Its state is the result so far."""

    def start(self, code: Function, lanes: int) -> State:
        value = neutral(self.combiner.function, self.combiner.element)
        return [self.combiner.constant(code, value, lanes)]

    def along_lanes(self, state: State, x: Value) -> State:
        """A prefix scan across the lanes, continuing from the last lane of `state`."""
        lanes, total, distance = x.type.lanes, self.combiner.enter(x), 1
        (nothing,) = self.start(x.code, lanes)
        while distance < lanes:
            earlier = nothing.shuffle(range(lanes - distance, 2 * lanes - distance), total)
            total, distance = self.combiner.combine(earlier, total), 2 * distance
        return self.merge([state[0].shuffle([lanes - 1] * lanes)], [total])


class RowProduct(Total):
    """A product of floats along the lanes, taken one lane at a time. Every lane holds the total."""

    masks_itself = True

    def step(self, state: State, x: Value, position: Callable[[int], Value]) -> State:
        """Lanes past the end of the row must hold 1."""
        total, x = state[0].lane(0), self.combiner.enter(x)
        total = x.code.call(f"llvm.vector.reduce.fmul.{x.type.suffix}", total.type, total, x)
        return [total.splat(x.type.lanes)]

    def across_lanes(self, state: State) -> State:
        return state


class RunningProduct(Scan):
    """A scan that multiplies floats one lane at a time."""

    def along_lanes(self, state: State, x: Value) -> State:
        totals = x = self.combiner.enter(x)
        total = state[0].lane(x.type.lanes - 1)
        for lane in range(x.type.lanes):
            total = total * x.lane(lane)
            totals = totals.with_lane(lane, total)
        return [totals]


class ArgReduction(Accumulator):
    """Its state is the rank of the best element, its position, and perhaps its value."""

    def __init__(self, op: vec.ArgReduceOp, position_bits: int) -> None:
        self.op, self.element, self.bits = op, vec.tile_of(op.source).element, position_bits

    def start(self, code: Function, lanes: int) -> State:
        worst = casts.constant(code, identity(self.op.function, self.element), self.element, lanes)
        return self._entered(worst, code.constant(Type("i", self.bits, lanes), 0))

    def _entered(self, x: Value, position: Value) -> State:
        function = self.op.function
        rank = rank_of(
            x,
            self.element,
            least_first=function.startswith("min"),
            unsigned=function.endswith("unsigned"),
        )
        return [rank, position] if self.op.gives_position else [rank, position, x]

    def step(self, state: State, x: Value, position: Callable[[int], Value]) -> State:
        new = self._entered(x, position(self.bits))
        wins = new[0] > state[0] if self.op.keeps_first else new[0] >= state[0]
        return [select(wins, *pair) for pair in zip(new, state, strict=True)]

    def merge(self, ours: State, theirs: State) -> State:
        is_nearer = theirs[1] < ours[1] if self.op.keeps_first else theirs[1] > ours[1]
        wins = (theirs[0] > ours[0]) | (theirs[0].equals(ours[0]) & is_nearer)
        return [select(wins, *pair) for pair in zip(theirs, ours, strict=True)]

    def result(self, state: State) -> Value:
        return state[1].resize(self.op.tile.element.bits) if self.op.gives_position else state[2]


class ExpSum(Accumulator):
    """Its state is the maximum, and the sum that is scaled by it."""

    def __init__(self, op: vec.ExpSumOp, is_short: bool) -> None:
        """If a lane's run `is_short`, a branch on a new maximum would often be mispredicted."""
        self.element, self.is_short = op.tile.element, is_short

    def start(self, code: Function, lanes: int) -> State:
        type = casts.held_as(self.element, lanes)
        least = -float_format(self.element).greatest
        return [code.constant(type, least), code.constant(type.floats(64), 0)]

    def _raised(self, state: State, to: Value) -> State:
        top = select(to > state[0], to, state[0])
        return [top, state[1] * exponentials.decay(state[0] - top).resize(64)]

    def step(self, state: State, x: Value, position: Callable[[int], Value]) -> State:
        top, total = state
        rises = x > top
        if self.is_short:  # One exponential scales either the new term or the sum so far.
            ratio = exponentials.decay(-abs(x - top))
            factor, term = select(rises, ratio, 1).resize(64), select(rises, 1, ratio).resize(64)
            return [select(rises, x, top), total.multiply_add(factor, term)]
        # In data of any order but a rising one, the maximum soon stops growing.
        top, total = x.code.choose(~rises.any(), lambda: state, lambda: self._raised(state, x))
        return [top, total + exponentials.decay(x - top).resize(64)]

    def merge(self, ours: State, theirs: State) -> State:
        top, total = self._raised(ours, theirs[0])
        return [top, total + self._raised(theirs, top)[1]]

    def across_lanes(self, state: State) -> State:
        (top,) = _across(lambda a, b: [select(b[0] > a[0], b[0], a[0])], state[:1])
        return [top, *_across(lambda a, b: [a[0] + b[0]], self._raised(state, top)[1:])]

    def result(self, state: State) -> Value:
        top, total = state
        return total.resize(self.element.bits) + (top - top)  # An infinite maximum gives NaN.
