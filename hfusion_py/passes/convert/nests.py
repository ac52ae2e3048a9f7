"""Rewrites `linalg.generic`, `reduce` and `map` as views, element-wise ops and plain reduces."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.combiners import Combination, Outputs, combiner_of
from hfusion_py.analysis.meaning import allocates, viewed
from hfusion_py.analysis.nests import LoopNest, NestOp, loops_in, ops_for
from hfusion_py.analysis.selection import Selection
from hfusion_py.dialect import linalg
from hfusion_py.dialect.func import FuncOp
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import shape_of
from hfusion_py.passes.convert.bodies import Body, Inexact
from hfusion_py.passes.convert.reduces import Reducer, identity_of
from hfusion_py.passes.convert.spaces import Space
from hfusion_py.passes.rewrite import Rewriter

_MOST_UNROLLED_OPS = 1024
"""A reduction that must run in order is written out step by step, if it is this short."""


def convert_nest(
    op: NestOp, builder: Rewriter, functions: dict[str, FuncOp]
) -> Sequence[SSAValue] | None:
    nest = LoopNest.of(op)
    outputs = Outputs.of(nest)
    for n, function in outputs.starts.items():
        if isinstance(source := viewed(out := nest.outs[n]).owner, Operation) and allocates(source):
            fill = linalg.FillOp(identity_of(function, out, builder), out)
            op.operands[len(nest.ins) + n] = builder.add(fill)
    if isinstance(op, linalg.ReduceOp) and op.dimensions and combiner_of(op):
        return None
    try:
        return _Converter(LoopNest.of(op), builder, functions).convert(outputs)
    except Inexact:
        return None


class _Converter:
    def __init__(self, nest: LoopNest, builder: Rewriter, functions: dict[str, FuncOp]) -> None:
        self.builder, self.functions = builder, functions
        operands = list(zip(nest.ins + nest.outs, nest.in_maps + nest.out_maps, strict=True))
        sizes: dict[int, Mixed] = {}
        for value, map in operands:
            own = builder.sizes(value)
            for axis, loop in loops_in(map):
                if loop not in sizes or isinstance(own[axis], int):
                    sizes[loop] = own[axis]
        self.sizes = [sizes[loop] for loop in range(nest.loops)]
        # Where one operand knows the size of a loop, a cast checks it in the others.
        cast = []
        for value, map in operands:
            shape: list[Mixed | None] = list(shape_of(value.type))
            for axis, loop in loops_in(map):
                shape[axis] = sizes[loop]
            cast.append(builder.with_sizes(value, shape))
        split, self.original_outs = len(nest.ins), nest.outs
        self.nest = replace(nest, ins=tuple(cast[:split]), outs=tuple(cast[split:]))
        self.used = nest.used_by(nest.yielded)
        self.full = Space(builder, self.sizes, range(nest.loops))
        for element, value, map in zip(nest.elements, nest.ins, nest.in_maps, strict=True):
            if element not in self.used:
                self.full.claim(value, map)
        self.full_body = self._body(self.full)

    def convert(self, outputs: Outputs) -> list[SSAValue]:
        nest = self.nest
        results = {n: self._combine(n, found) for n, found in outputs.combined.items()}
        if outputs.selection and len(nest.kept_loops(outputs.ordered[0])) < nest.loops:
            results |= self._select(outputs.selection)
        else:
            for loops in dict.fromkeys(map(nest.kept_loops, outputs.ordered)):
                group = [n for n in outputs.ordered if nest.kept_loops(n) == loops]
                results |= self._in_order(group, loops)
        return [results[n] for n in range(len(nest.outs))]

    def _body(self, space: Space) -> Body:
        nest = self.nest
        views = {
            element: space.view(value, map)
            for element, value, map in zip(nest.elements, nest.ins, nest.in_maps, strict=True)
            if element in self.used
        }
        return Body(space, self.functions, views, space.loop_index)

    def _reducer(self, output: int) -> tuple[Reducer, Space]:
        loops = self.nest.kept_loops(output)
        axes = [loop for loop in range(self.nest.loops) if loop not in loops]
        kept = Space(self.builder, self.sizes, loops) if axes else self.full
        return Reducer(self.full, kept, axes), kept

    def _start(self, output: int, space: Space) -> SSAValue:
        return space.view(self.nest.outs[output], self.nest.out_maps[output])

    def _finish(self, output: int, value: SSAValue, space: Space) -> SSAValue:
        out, map = self.nest.outs[output], self.nest.out_maps[output]
        if space.is_plain(map):
            if isinstance(value.owner, linalg.ReduceOp) and value.owner.inits[0] is out:
                return value
            if (original := self.original_outs[output]) is not out:
                return space.copy(space.whole(value), original)
            # Giving up the op's own init must not give up a check of sizes.
            alone = len(self.nest.outs) == 1 or self.builder.sizes(out) == space.sizes
            if alone and not space.claims:
                return space.into(value, out)
        return space.store(space.whole(value), out, map)

    def _combine(self, output: int, combination: Combination) -> SSAValue:
        reducer, kept = self._reducer(output)
        (values,) = self.full_body.evaluate(self.nest.body, [combination.operand])
        total = reducer.reduce(combination.function, values, self._start(output, kept))
        return self._finish(output, total, kept)

    def _select(self, selection: Selection) -> dict[int, SSAValue]:
        tracks = [track for track in (selection.value, selection.index) if track]
        reducer, kept = self._reducer(selection.value.output)
        candidates = self.full_body.evaluate(self.nest.body, [t.candidate for t in tracks])
        winners = reducer.select(
            selection, candidates, [self._start(track.output, kept) for track in tracks]
        )
        return {
            track.output: self._finish(track.output, winner, kept)
            for track, winner in zip(tracks, winners, strict=True)
        }

    def _in_order(self, outputs: Sequence[int], loops: tuple[int, ...]) -> dict[int, SSAValue]:
        """Writes out the steps of the loops that are not in `loops`; mostly there are none."""
        nest, group = self.nest, self.nest.entangled(outputs)
        if any(nest.kept_loops(n) != loops for n in group):
            raise Inexact
        wanted = [nest.yielded[n] for n in group]
        read = nest.accumulators_read(wanted)
        stepped = [loop for loop in range(nest.loops) if loop not in loops]
        counts = [size for loop in stepped if isinstance(size := self.sizes[loop], int)]
        if len(counts) < len(stepped):
            raise Inexact
        # A body that reads no accumulator leaves only what its last step gave.
        steps = [range(count) if read else range(count)[-1:] for count in counts]
        size = prod(map(len, steps)) * max(len(ops_for(nest.body, wanted)), 1)
        if stepped and (size > _MOST_UNROLLED_OPS or self.full.claims):
            raise Inexact
        space = Space(self.builder, self.sizes, loops) if stepped else self.full
        values = {n: self._start(n, space) for n in group}
        for point in product(*steps):
            if stepped:
                fixed = dict(zip(stepped, point, strict=True))
                space = Space(self.builder, self.sizes, loops, fixed)
            body = self._body(space) if stepped else self.full_body
            body.values.update({nest.accumulators[n]: values[n] for n in read})
            values = dict(zip(group, body.evaluate(nest.body, wanted), strict=True))
        return {n: self._finish(n, values[n], space) for n in outputs}
