"""Which lanes of each value cannot be trusted, and how that spreads through the ops on tensors.

A taint is 0 for a good lane. Any other number stands for one lane of the access that it came from.
"""

import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.views import reduced_dims
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.dispatch import dispatch, look_up
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.types import is_shaped
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.dialect.upstream.tensor_and_memref import SizeOp
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.emitter import CastRule, Emitter
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.reference.frame import Frame, Held
from hfusion_py.reference.handlers import HANDLERS

CLEAN = np.zeros((), np.int64)


class Cause(NamedTuple):
    op: Operation
    describe: Callable[[int], str]
    """What was wrong with the lane of this number."""
    hint: str


class Taints:
    def __init__(self) -> None:
        self._by_id: dict[int, Array] = {}
        """So that a taint follows its value through loops and branches."""
        self._firsts, self._causes = [1], list[Cause]()

    def of(self, held: Held) -> Array:
        return self._by_id.get(id(held), CLEAN)

    def put(self, held: Held, taint: Array) -> Any:
        """Gives the value back, as an object of its own."""
        if not taint.any():
            return held
        if isinstance(held, np.ndarray):
            held, taint = held.view(), np.broadcast_to(taint, held.shape)
        self._by_id[id(held)] = taint
        weakref.finalize(held, self._by_id.pop, id(held), None).atexit = False
        return held

    def new(self, lanes: Array, cause: Cause) -> Array:
        """Taints the lanes that are true."""
        if not lanes.any():
            return CLEAN
        self._firsts.append(end := self._firsts[-1] + lanes.size)
        self._causes.append(cause)
        # Downwards: where taints meet the greatest stays, and that should be the first lane's.
        return np.where(lanes, end - 1 - np.arange(lanes.size).reshape(lanes.shape), 0)

    def cause_of(self, taint: int) -> tuple[Cause, int]:
        number = bisect_right(self._firsts, taint) - 1
        return self._causes[number], self._firsts[number + 1] - 1 - taint

    def spread(self, op: Operation, frame: Frame, results: Sequence[Held]) -> Sequence[Held]:
        taints = (
            {value: self.of(frame.held(value)) for value in captured(op)} if self._by_id else {}
        )
        if not results or all(taint is CLEAN for taint in taints.values()):
            return results
        taint = (look_up(_RULES, op) or _anywhere)(op, frame, taints)
        return [self.put(result, np.asarray(taint)) for result in results]


_Taints = dict[SSAValue, Array]


def _anywhere(op: Operation, frame: Frame, taints: _Taints) -> Array:
    return np.array(max(taint.max(initial=0) for taint in taints.values()))


def _whole(value: SSAValue, frame: Frame, taints: _Taints) -> Array:
    return np.broadcast_to(taints[value], frame[value].shape)


class _Lane(NamedTuple):
    value: Array
    taint: Array = CLEAN


_DECIDING = {"vand": 0, "mul": 0, "vor": -1}
"""The integer that decides the result, whatever the other operand is."""


class _TaintEmitter(Emitter[_Lane]):
    _values = ArrayEmitter()

    def element(self, value: _Lane) -> Element:
        return self._values.element(value.value)

    def constant(self, number: int | float, element: Element) -> _Lane:
        return _Lane(self._values.constant(number, element))

    def apply(self, function: str, *operands: _Lane) -> _Lane:
        values, taints = zip(*operands, strict=True)
        taint, element = reduce(np.maximum, taints), self.element(operands[-1])
        if function == "select":
            taint = np.maximum(taints[0], np.where(values[0], *taints[1:]))
        elif function in _DECIDING and element.is_int:
            deciding = self._values.constant(_DECIDING[function], element)
            for value, own in operands:
                taint = np.where((value == deciding) & (own == 0), 0, taint)
        return _Lane(self._values.apply(function, *values), taint)

    def cast(self, value: _Lane, to: Element, rule: CastRule) -> _Lane:
        return _Lane(self._values.cast(value.value, to, rule), value.taint)

    def bitcast(self, value: _Lane, to: Element) -> _Lane:
        return _Lane(self._values.bitcast(value.value, to), value.taint)


def _elementwise(op: ElementwiseOp, frame: Frame, taints: _Taints) -> Array:
    taint = op.expand(_TaintEmitter(), [_Lane(frame[v], taints[v]) for v in op.ins]).taint
    is_atomic = isinstance(op, hfusion.StoreOp) and op.combiner
    return np.maximum(taint, taints[op.operands[-1]]) if is_atomic else taint


def _moved(op: Operation, frame: Frame, taints: _Taints) -> Array:
    """The op moves taints as it moves elements. A tainted index taints all that it picks."""
    data, indices = [op.operands[0]], [v for v in op.operands if not is_shaped(v.type)]
    if isinstance(op, tensor.InsertSliceOp):
        data.append(op.dest)
    elif isinstance(op, hfusion.GatherOp):
        data, indices = [op.source, op.init], [op.indices]
        if op.indices in data:
            return _anywhere(op, frame, taints)
    shadow = frame.inner({value: _whole(value, frame, taints) for value in data})
    (moved,) = dispatch(HANDLERS, op, "the sanitizer")(op, shadow)
    assert isinstance(moved, np.ndarray)
    return reduce(np.maximum, (taints[value] for value in indices), moved)


def _reduced(op: linalg.ReduceOp | hfusion.ArgReduceOp, frame: Frame, taints: _Taints) -> Array:
    axes = tuple(reduced_dims(op))
    rows = [_whole(value, frame, taints).max(axes, initial=0) for value in op.ins]
    starts = [taints[value] for value in op.inits] if isinstance(op, linalg.ReduceOp) else []
    return np.asarray(reduce(np.maximum, [*rows, *starts]))


def _scanned(op: hfusion.ScanOp, frame: Frame, taints: _Taints) -> Array:
    flipped = (op.dim,) * op.reverse
    source = np.flip(_whole(op.source, frame, taints), flipped)
    return np.flip(np.maximum.accumulate(source, op.dim), flipped)


def _multiplied(op: ContractionOp, frame: Frame, taints: _Taints) -> Array:
    *own, kept = op.loops
    total = taints[op.init]
    for value, loops in zip((op.lhs, op.rhs), own, strict=True):
        summed = tuple(axis for axis, loop in enumerate(loops) if loop not in kept)
        left = [loop for loop in loops if loop in kept]
        part = _whole(value, frame, taints).max(summed, initial=0)
        part = part.transpose([left.index(loop) for loop in kept if loop in left])
        added = tuple(axis for axis, loop in enumerate(kept) if loop not in left)
        total = np.maximum(total, np.expand_dims(part, added))
    return total


_RULES: dict[type[Operation], Callable[[Any, Frame, _Taints], Array]] = {
    ContractionOp: _multiplied,
    ElementwiseOp: _elementwise,
    hfusion.ArgReduceOp: _reduced,
    hfusion.ScanOp: _scanned,
    hfusion.SortOp: lambda op, frame, taints: _whole(op.source, frame, taints).max(
        -1, keepdims=True, initial=0
    ),
    linalg.ReduceOp: _reduced,
    SizeOp: lambda op, frame, taints: CLEAN,
    **dict.fromkeys((hfusion.GatherOp, linalg.BroadcastOp, linalg.TransposeOp), _moved),
    **dict.fromkeys((tensor.CastOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp), _moved),
    **dict.fromkeys((tensor.ExtractOp, tensor.ExtractSliceOp, tensor.InsertSliceOp), _moved),
    hfusion.ViewOp: _moved,
    tensor.ReshapeOp: _moved,
}
