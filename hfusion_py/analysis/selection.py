"""Recognises reduction bodies that keep an extreme value, alone or with its index.

Such bodies are spelled in many ways, so we go by behaviour. A body that only compares its operands
and chooses among them cannot tell two operands apart but by their order, by NaN and by the sign of
a zero. A few samples of each therefore show all that it can do.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import nan
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from hfusion_py.analysis.nests import LoopNest, ops_for
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream.arith import ConstantOp
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.compare import same_bits
from hfusion_py.numerics.elements import BY_DTYPE, I1, Array, Element
from hfusion_py.numerics.emitter import CastRule, Emitter
from hfusion_py.numerics.functions import FUNCTIONS, evaluate

_BEATS = {
    "maxf": "vgt",
    "minf": "vlt",
    "max_signed": "vgt",
    "min_signed": "vlt",
    "max_unsigned": "vugt",
    "min_unsigned": "vult",
}


class Track(NamedTuple):
    """An output, and the value of the body that competes for it."""

    output: int
    candidate: SSAValue


@dataclass(frozen=True)
class Selection:
    value: Track
    index: Track | None
    extreme: str
    """The reducer that orders the values."""
    nan_wins: bool
    """Whether a NaN beats every number. If not, a NaN neither replaces nor is replaced."""
    tie: str | None
    """The reducer that orders the indices of equal values."""
    keeps_first: bool
    """Whether the earlier element wins a tie that nothing else decides."""


def find_selection(nest: LoopNest, outputs: Sequence[int]) -> Selection | None:
    """The selection that makes up exactly these outputs, if they are one."""
    tracks = [track for output in outputs if (track := track_of(nest, output))]
    if len(tracks) != len(outputs) or len({nest.out_maps[k] for k in outputs}) != 1:
        return None
    if len(tracks) > 2 or len({track.candidate for track in tracks}) != len(tracks):
        return None
    for order in (tracks, tracks[::-1]):
        samples = _samples([element_of(track.candidate.type) for track in order])
        try:
            observed = run_body(nest, order, samples)
        except NotASelection:
            return None
        for selection in _selections(*order):
            take = _takes(selection, samples)
            expected = [np.where(take, new, old) for new, old in samples]
            if all(map(same_bits, observed, expected)):
                return selection
    return None


def track_of(nest: LoopNest, output: int) -> Track | None:
    op, accumulator = nest.yielded[output].owner, nest.accumulators[output]
    if not isinstance(op, ElementwiseOp) or element_of(accumulator.type).is_bool:
        return None
    others = [value for value in op.ins[-2:] if value is not accumulator]
    if len(op.ins) < 2 or len(others) != 1 or nest.accumulators_read([others[0]]):
        return None
    return Track(output, others[0])


def _samples(elements: Sequence[Element]) -> list[tuple[Array, Array]]:
    """For each track, the new and the old value in every combination."""
    choices = [
        np.array([scalar(n, e) for n in ((-1, 0, 1) if e.is_int else (-1.0, -0.0, 0.0, 1.0, nan))])
        for e in elements
    ]
    grids = np.meshgrid(*(values for values in choices for _ in range(2)))
    return list(zip(grids[::2], grids[1::2], strict=True))


def extremes_of(element: Element) -> list[str]:
    return [name for name in _BEATS if FUNCTIONS[name].accepts(element)]


def _selections(value: Track, index: Track | None = None) -> Iterator[Selection]:
    element = element_of(value.candidate.type)
    extremes = extremes_of(element)
    ties: list[str | None] = [None]
    if index and (index_element := element_of(index.candidate.type)).is_int:
        ties += extremes_of(index_element)
    for extreme, nan_wins, tie, first in product(extremes, (False, True), ties, (True, False)):
        yield Selection(value, index, extreme, nan_wins, tie, first)


def _takes(selection: Selection, samples: Sequence[tuple[Array, Array]]) -> Array:
    """Where `selection` replaces the old value with the new."""
    new, old = samples[0]
    better, equal = evaluate(_BEATS[selection.extreme], new, old), evaluate("veq", new, old)
    if selection.nan_wins:
        new_nan, old_nan = evaluate("vne", new, new), evaluate("vne", old, old)
        better, equal = better | new_nan & ~old_nan, equal | new_nan & old_nan
    if selection.tie:
        better = better | equal & evaluate(_BEATS[selection.tie], *samples[1])
        equal = equal & evaluate("veq", *samples[1])
    return better if selection.keeps_first else better | equal


class NotASelection(Exception):
    pass


class _Sample(NamedTuple):
    track: int | None
    """None for a condition."""
    array: Array


class _OrderEmitter(Emitter[_Sample]):
    """Computes on samples, and refuses every step that could see more than their order."""

    def element(self, value: _Sample) -> Element:
        return BY_DTYPE[value.array.dtype]

    def constant(self, number: int | float, element: Element) -> _Sample:
        if element != I1:
            raise NotASelection
        return _Sample(None, scalar(number, I1))

    def apply(self, function: str, *operands: _Sample) -> _Sample:
        track = operands[-1].track
        is_compare = FUNCTIONS[function].is_compare
        by_order = is_compare or function == "select" or function in _BEATS
        if operands[-2:][0].track != track or not (by_order or track is None):
            raise NotASelection
        result = evaluate(function, *(operand.array for operand in operands))
        return _Sample(None if is_compare else track, result)

    def cast(self, value: _Sample, to: Element, rule: CastRule) -> _Sample:
        raise NotASelection

    def bitcast(self, value: _Sample, to: Element) -> _Sample:
        raise NotASelection


def run_body(
    nest: LoopNest, tracks: Sequence[Track], samples: Sequence[tuple[Array, Array]]
) -> list[Array]:
    known: dict[SSAValue, _Sample] = {}
    for number, (track, (new, old)) in enumerate(zip(tracks, samples, strict=True)):
        known[track.candidate] = _Sample(number, new)
        known[nest.accumulators[track.output]] = _Sample(number, old)
    emitter = _OrderEmitter()

    def sample(value: SSAValue) -> _Sample:
        if value in known:
            return known[value]
        if isinstance(value.owner, ConstantOp) and element_of(value.type) == I1:
            return _Sample(None, value.owner.array)
        raise NotASelection

    wanted = [nest.yielded[track.output] for track in tracks]
    for op in ops_for(nest.body, wanted, given=known):
        if isinstance(op, ElementwiseOp):
            known[op.results[0]] = op.expand(emitter, [sample(value) for value in op.ins])
    return [sample(value).array for value in wanted]
