"""Which outputs of a loop nest are reductions of a known kind, and where each one starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.nests import LoopNest, loops_in
from hfusion_py.analysis.selection import Selection, find_selection
from hfusion_py.dialect.base.elementwise import ElementwiseOp, function_of
from hfusion_py.dialect.upstream import arith, linalg
from hfusion_py.numerics.reductions import REDUCERS


class Combination(NamedTuple):
    """An output that is `function(accumulator, operand)`, the operand reading no accumulator."""

    function: str
    operand: SSAValue


@dataclass(frozen=True)
class Outputs:
    combined: dict[int, Combination]
    ordered: list[int]
    """The other outputs, whose iterations must be taken in order."""
    selection: Selection | None
    """The selection, such as a maximum with its index, that `ordered` forms, if it is one."""

    @staticmethod
    def of(nest: LoopNest, wanted: Sequence[int] | None = None) -> "Outputs":
        outputs = range(len(nest.outs)) if wanted is None else nest.entangled(wanted)
        if not nest.is_reduction:
            return Outputs({}, list(outputs), None)
        combined = {n: found for n in outputs if (found := _combination(nest, n))}
        ordered = [n for n in outputs if n not in combined]
        return Outputs(combined, ordered, find_selection(nest, ordered))

    @property
    def starts(self) -> dict[int, str]:
        """For each known reduction, the reducer whose identity replaces an unwritten init."""
        starts = {n: combination.function for n, combination in self.combined.items()}
        if selection := self.selection:
            starts[selection.value.output] = selection.extreme
            if selection.index and selection.tie:
                starts[selection.index.output] = selection.tie
        return starts


def combiner_of(op: Operation) -> str | None:
    return op.combiner if isinstance(op, linalg.ReduceOp) else None


def _combination(nest: LoopNest, output: int) -> Combination | None:
    op, accumulator = nest.yielded[output].owner, nest.accumulators[output]
    if not isinstance(op, ElementwiseOp) or len(op.ins) != 2:
        return None
    operands = [value for value in op.ins if value is not accumulator]
    if len(operands) != 1 or nest.accumulators_read(operands):
        return None
    map = nest.out_maps[output]
    if len(list(loops_in(map))) + sum(not index.used_dims() for index in map) != len(map):
        return None  # an index such as d0 + d1 brings elements of several rows together
    function = function_of(op)
    return Combination(function, operands[0]) if function and function in REDUCERS else None


class Search(NamedTuple):
    """An output that picks the element of `input` where the loop index equals `position`."""

    input: int
    position: SSAValue
    """A value of the body that is invariant in that loop."""


def find_search(nest: LoopNest, output: int, loop: int) -> Search | None:
    """The vendor's generalised gather is `select(linalg.index == position, element, old)`."""
    choice = nest.yielded[output].owner
    if not isinstance(choice, arith.SelectOp) or choice.ins[2] is not nest.accumulators[output]:
        return None
    test, element = choice.ins[0].owner, choice.ins[1]
    if not isinstance(test, arith.CmpiOp) or test.predicate != "eq" or element not in nest.elements:
        return None
    number = nest.elements.index(element)
    followed = [own for _, own in loops_in(nest.in_maps[number])]
    if len(followed) != len(nest.in_maps[number]) or loop not in followed:
        return None
    for step, position in (test.ins, test.ins[::-1]):
        while isinstance(cast := step.owner, arith.IndexCastOp) and cast.element.bits >= 32:
            step = cast.ins[0]
        if _counts(step, loop) and not _changes_along(nest, position, loop):
            return Search(number, position)
    return None


def _counts(value: SSAValue, loop: int) -> bool:
    return isinstance(value.owner, linalg.IndexOp) and value.owner.dim == loop


def _changes_along(nest: LoopNest, value: SSAValue, loop: int) -> bool:
    used = nest.used_by([value])
    maps = [map for own, map in zip(nest.elements, nest.in_maps, strict=True) if own in used]
    return (
        bool(nest.accumulators_read([value]))
        or any(_counts(source, loop) for source in used)
        or any(loop in index.used_dims() for map in maps for index in map)
    )
