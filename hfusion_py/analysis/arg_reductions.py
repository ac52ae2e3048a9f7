"""Recognises the reduction bodies that `hfusion.reduce_with_index` can replace.

A body is an arg-reduction if `step(step(s, a), b) == step(s, best(a, b))`. A whole row then leaves
the state that its best element alone would, so one last step of the body gives the result.
As in `selection.py`, a few samples of each ordering show whether that holds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import product
from math import nan

import numpy as np

from hfusion_py.analysis.nests import LoopNest
from hfusion_py.analysis.selection import NotASelection, Track, extremes_of, run_body
from hfusion_py.dialect.types import element_of
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.compare import same_bits
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.functions import evaluate
from hfusion_py.numerics.ordering import extreme_position, ranks
from hfusion_py.numerics.reductions import identity

State = Sequence[Array]
"""Values, and their indices."""

_EARLIER, _LATER = 2, 4
"""The positions of two sample elements."""


class NaNs(Enum):
    WIN = auto()
    LOSE = auto()
    END_THE_ROW = auto()
    """The index is that of the best element before the first NaN, as in torch-mlir."""


@dataclass(frozen=True)
class ArgReduction:
    extreme: str
    nans: NaNs
    keeps_first: dict[int, bool]
    """For each output, whether the first of two equal elements wins."""


def find_arg_reduction(
    nest: LoopNest, value: Track, index: Track, starts: Sequence[Array | None], gives_value: bool
) -> ArgReduction | None:
    """Classifies the body, or returns None.

    `index` is the track whose candidate is the loop counter. `starts` has the inits of the value
    and of the index, or None for one that is not a constant.
    """
    element = element_of(value.candidate.type)
    numbers = [-1, 0, 1] if element.is_int else [-1.0, -0.0, 0.0, 1.0]
    ends = [identity(extreme, element) for extreme in extremes_of(element)]
    values = np.array([*(scalar(number, element) for number in [*numbers, -2, 2]), *ends])
    with_nan = values if element.is_int else np.append(values, scalar(nan, element))
    may_start_at_nan = starts[0] is None or _is_nan(starts[0])
    first_indices = [-1, 1, _EARLIER, 3, _LATER, 5]
    if starts[1] is not None and starts[1] <= 0:
        first_indices = [1, -1 if starts[1] else _EARLIER]
    indices = np.array(first_indices, element_of(index.candidate.type).dtype)

    def step(state: State, new: Array, position: Array | int) -> State:
        news = np.broadcast_to(new, state[0].shape), np.full_like(state[1], position)
        return run_body(nest, (value, index), list(zip(news, state, strict=True)))

    is_alone = {nest.accumulators[index.output], index.candidate}.isdisjoint(
        nest.used_by([nest.yielded[value.output]])
    )
    modes = [NaNs.WIN] if element.is_int else list(NaNs)[: 3 - gives_value]
    try:
        for extreme, nans, first in product(extremes_of(element), modes, (True, False)):
            old = with_nan if may_start_at_nan else values
            new = with_nan if nans is NaNs.WIN else values
            *state, a, b = np.meshgrid(old, indices, new, new)
            both = step(step(state, a, _EARLIER), b, _LATER)
            best = partial(_best_alone, step, state, extreme, a, b)
            alone = best(first)
            if not (same_bits(both[1], alone[1]) and (ranks(both[0]) == ranks(alone[0])).all()):
                continue
            if not _treats_nans(nans, step, state, identity(extreme, element), a):
                continue
            if not gives_value:
                return ArgReduction(extreme, nans, {index.output: first})
            for own in (first, not first)[: 1 + is_alone]:
                if same_bits(both[0], best(own)[0]):
                    return ArgReduction(extreme, nans, {index.output: first, value.output: own})
    except NotASelection:
        pass
    return None


Step = Callable[[State, Array, Array | int], State]


def _is_nan(array: Array) -> bool:
    return bool(evaluate("vne", array, array).all())


def _best_alone(step: Step, state: State, extreme: str, a: Array, b: Array, first: bool) -> State:
    is_later = extreme_position(extreme, np.stack([a, b]), 0, first) == 1
    return step(state, np.where(is_later, b, a), np.where(is_later, _LATER, _EARLIER))


def _treats_nans(nans: NaNs, step: Step, state: State, worst: Array, numbers: Array) -> bool:
    """Whether the body treats NaNs as `nans` says, so that `worst` can replace the losers."""
    if nans is NaNs.WIN:
        return True
    not_a_number = scalar(nan, BY_DTYPE[worst.dtype])
    after_worst, after_nan = step(state, worst, _EARLIER), step(state, not_a_number, _EARLIER)
    if nans is NaNs.LOSE:
        return all(map(same_bits, [*after_worst, *after_nan], [*state, *state]))
    later = [step(after_nan, new, _LATER) for new in (numbers, not_a_number)]
    return all(same_bits(found[1], state[1]) for found in (after_worst, after_nan, *later)) and all(
        _is_nan(found[0]) for found in (after_nan, *later)
    )
