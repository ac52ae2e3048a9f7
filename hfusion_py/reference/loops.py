"""Runs loop nests. Iterations that write different elements run at once, the rest in order."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.affine_maps import affine_value
from hfusion_py.analysis.combiners import Combination, Outputs
from hfusion_py.analysis.nests import LoopNest, Map, NestOp, loops_in, ops_for
from hfusion_py.numerics import reductions
from hfusion_py.numerics.casts import cast, scalar
from hfusion_py.numerics.elements import BY_DTYPE, I64, Array
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import evaluate
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame


def run_nest(op: NestOp, frame: Frame) -> list[Array]:
    nest = LoopNest.of(op)
    outputs, sizes = Outputs.of(nest), _loop_sizes(nest, frame)
    starts = frame.all(nest.outs)
    for n, function in outputs.starts.items():
        if frame.is_unwritten(nest.outs[n]):
            identity = reductions.identity(function, BY_DTYPE[starts[n].dtype])
            starts[n] = np.broadcast_to(identity, starts[n].shape)
    if 0 in sizes:
        return [start.copy() for start in starts]
    runner = _Runner(nest, frame, sizes, starts)
    results = runner.in_order(nest.entangled(outputs.ordered)) if outputs.ordered else {}
    for n, combination in outputs.combined.items():
        results[n] = runner.combine(n, combination)
    return [results[n] for n in range(len(starts))]


def _loop_sizes(nest: LoopNest, frame: Frame) -> list[int]:
    arrays = frame.all(nest.ins + nest.outs)
    sizes = shapes.loop_sizes(arrays, map(loops_in, nest.in_maps + nest.out_maps))
    return [sizes[loop] for loop in range(nest.loops)]


def _positions(map: Map, indices: Sequence[Array]) -> tuple[Array, ...]:
    constant = partial(scalar, element=I64)
    return tuple(affine_value(index, indices, (), constant, evaluate) for index in map)


class _Runner:
    def __init__(
        self, nest: LoopNest, frame: Frame, sizes: Sequence[int], starts: Sequence[Array]
    ) -> None:
        self.nest, self.frame, self.sizes, self.starts = nest, frame, sizes, starts
        self.indices = list(np.indices(sizes, np.int64, sparse=True))

    def run_body(
        self, ops: Sequence[Operation], indices: Sequence[Array], given: dict[SSAValue, Array]
    ) -> Frame:
        nest = self.nest
        body = self.frame.inner(given, indices)
        for element, value, map in zip(nest.elements, nest.ins, nest.in_maps, strict=True):
            body.values[element] = shapes.gather(self.frame[value], _positions(map, indices))
        for op in ops:
            body.execute(op)
        return body

    def in_order(self, outputs: Sequence[int]) -> dict[int, Array]:
        nest, yielded = self.nest, self.nest.yielded
        results = {n: self.starts[n].copy() for n in outputs}
        wanted = [yielded[n] for n in outputs]
        ops, read = ops_for(nest.body, wanted), nest.accumulators_read(wanted)
        stepped = [
            loop
            for loop in range(nest.loops)
            if any(loop not in nest.kept_loops(n) for n in outputs)
        ]
        indices = list(self.indices)
        for point in np.ndindex(*(self.sizes[loop] for loop in stepped)):
            for loop, index in zip(stepped, point, strict=True):
                indices[loop] = np.full([1] * nest.loops, index, np.int64)
            places = {n: _positions(nest.out_maps[n], indices) for n in outputs}
            old = {nest.accumulators[n]: shapes.gather(results[n], places[n]) for n in read}
            body = self.run_body(ops, indices, old)
            for n in outputs:
                shapes.scatter(results[n], places[n], body[yielded[n]])
        return results

    def combine(self, output: int, combination: Combination) -> Array:
        nest, (function, operand) = self.nest, combination
        body = self.run_body(ops_for(nest.body, [operand]), self.indices, {})
        result = self.starts[output].copy()
        place = _positions(nest.out_maps[output], self.indices)
        old, new = shapes.gather(result, place), np.broadcast_to(body[operand], self.sizes)
        reduced = [loop for loop in range(nest.loops) if loop not in nest.kept_loops(output)]
        if reduced and reductions.is_ordered(function, BY_DTYPE[new.dtype]):
            total = reductions.product(new, reduced, old)
        else:
            if reduced:
                new = np.expand_dims(reductions.reduce(function, new, reduced), reduced)
            total = evaluate(function, _as_type_of(new, old), new)
        shapes.scatter(result, place, _as_type_of(result, total))
        return result


def _as_type_of(model: Array, array: Array) -> Array:
    return array if array.dtype == model.dtype else cast(array, BY_DTYPE[model.dtype], CastRule())
