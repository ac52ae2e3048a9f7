"""Rewrites `linalg.generic`, `reduce` and `map` as views, element-wise ops and plain reduces.

Each indexing map becomes a view of its operand, and each scalar op of the body an op on tensors.

    %r = linalg.generic ins(%x) outs(%init) {      %s = linalg.elemwise_binary {mul} ins(%x, %x)
    ^bb0(%a: f32, %sum: f32):                      %r = linalg.reduce { arith.addf } ins(%s)
      %s = arith.mulf %a, %a : f32                          outs(%init) dimensions = [1]
      %t = arith.addf %sum, %s : f32
      linalg.yield %t : f32 }
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations, product
from math import prod

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.arg_reductions import ArgReduction, find_arg_reduction
from hfusion_py.analysis.combiners import Combination, Outputs, combiner_of, find_search
from hfusion_py.analysis.nests import LoopNest, NestOp, loops_in, ops_for
from hfusion_py.analysis.producers import allocates, splat_of, viewed
from hfusion_py.analysis.selection import Selection, Track, track_of
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import element_of, mlir_type, scalar_type, shape_of
from hfusion_py.dialect.upstream import arith, cf, linalg, tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.numerics.elements import I32, I64
from hfusion_py.passes.convert.assertions import assert_everywhere, restates_bounds
from hfusion_py.passes.convert.reduces import Reducer, identity_of
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.bodies import Body, Inexact, assertions_in, computing
from hfusion_py.passes.tensorize.lookups import line_of, look_up
from hfusion_py.passes.tensorize.spaces import Space

_MOST_UNROLLED_OPS = 1024
"""A reduction that must run in order is written out step by step, if it is this short."""


def convert_nest(
    op: NestOp, builder: Rewriter, functions: dict[str, FuncOp]
) -> Sequence[SSAValue] | None:
    nest = LoopNest.of(op)
    for n, function in Outputs.of(nest).starts.items():
        if isinstance(source := viewed(out := nest.outs[n]).owner, Operation) and allocates(source):
            fill = linalg.FillOp(identity_of(function, out, builder), out)
            op.operands[len(nest.ins) + n] = builder.add(fill)
    if isinstance(op, linalg.ReduceOp) and op.dimensions and combiner_of(op):
        return None
    # An output that nothing uses, as the index beside torch-mlir's maximum, is not computed.
    wanted = [result.index for result in op.results if result.first_use] or range(len(nest.outs))
    try:
        return _Converter(LoopNest.of(op), builder, functions).convert(wanted)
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

    def convert(self, wanted: Sequence[int]) -> list[SSAValue]:
        nest, outputs = self.nest, Outputs.of(self.nest, wanted)
        for n in set(range(len(nest.outs))).difference(outputs.combined, outputs.ordered):
            self.full.claim(nest.outs[n], nest.out_maps[n])
        assertions = self._assertions(wanted)
        results = {n: self._combine(n, found) for n, found in outputs.combined.items()}
        if found := self._arg_reduce(outputs) or self._gather(outputs.ordered):
            results |= found
        elif outputs.selection and len(nest.kept_loops(outputs.ordered[0])) < nest.loops:
            results |= self._select(outputs.selection)
        else:
            for loops in dict.fromkeys(map(nest.kept_loops, outputs.ordered)):
                group = [n for n in outputs.ordered if nest.kept_loops(n) == loops]
                results |= self._in_order(group, loops)
        for op, condition in assertions:
            assert_everywhere(op, condition, self.full)
        return [results.get(n, out) for n, out in enumerate(self.original_outs)]

    def _assertions(self, wanted: Sequence[int]) -> list[tuple[cf.AssertOp, SSAValue]]:
        """The assertions that no bounds check of the body implies, and their conditions."""
        nest, ops = self.nest, assertions_in(self.nest.body)
        if not ops:
            return []
        if nest.accumulators_read([]):
            raise Inexact
        live = computing(nest.body, [nest.yielded[n] for n in wanted])
        reads = [op for op in live if isinstance(op, tensor.ExtractOp)]
        ops = [op for op in ops if not restates_bounds(op, reads, self.builder.shapes)]
        conditions = self.full_body.evaluate(nest.body, [op.condition for op in ops])
        return list(zip(ops, conditions, strict=True))

    def _body(self, space: Space, used: set[SSAValue] | None = None) -> Body:
        nest = self.nest
        views = {
            element: space.read(value, map)
            for element, value, map in zip(nest.elements, nest.ins, nest.in_maps, strict=True)
            if element in (used or self.used)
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

    def _reduced_loop(self, outputs: Sequence[int]) -> int | None:
        """The loop along which all these outputs reduce, if there is just one."""
        nest = self.nest
        if len({nest.out_maps[n] for n in outputs}) != 1:
            return None
        loops = set(range(nest.loops)).difference(nest.kept_loops(outputs[0]))
        return loops.pop() if len(loops) == 1 else None

    def _is_position(self, value: SSAValue, loop: int) -> bool:
        (indices,) = self.full_body.evaluate(self.nest.body, [value])
        return line_of(self.full, indices) == (0, {loop: 1})

    def _arg_reduce(self, outputs: Outputs) -> dict[int, SSAValue]:
        nest, group = self.nest, self.nest.entangled(outputs.ordered)
        if len(group) != 2 or (loop := self._reduced_loop(group)) is None:
            return {}
        for value, index in permutations(filter(None, (track_of(nest, n) for n in group)), 2):
            if (
                index.output in outputs.ordered
                and value.candidate is not index.candidate
                and element_of(index.candidate.type) in (I32, I64)
                and self.sizes[loop] != 0
                and self._is_position(index.candidate, loop)
            ):
                starts = [splat_of(self.original_outs[track.output]) for track in (value, index)]
                gives_value = value.output in outputs.ordered
                if found := find_arg_reduction(nest, value, index, starts, gives_value):
                    return self._last_step(found, value, index)
        return {}

    def _last_step(self, found: ArgReduction, value: Track, index: Track) -> dict[int, SSAValue]:
        """Runs the body once, on the inits and each row's best element, to get the results."""
        nest, builder, (reducer, kept) = self.nest, self.builder, self._reducer(value.output)
        (axis,) = reducer.axes
        (values,) = self.full_body.evaluate(nest.body, [value.candidate])
        values = reducer.contenders(found, self.full.whole(values))
        starts = {nest.accumulators[n]: self._start(n, kept) for n in (value.output, index.output)}
        size, results, counted = self.sizes[axis], {}, element_of(index.candidate.type)
        is_short = isinstance(size, int) and size < 1 << 31
        inits = [
            kept.init(scalar_type(values.type)),
            kept.init(mlir_type(I32 if is_short else counted)),
        ]
        for n, first in found.keeps_first.items():
            best = hfusion.ArgReduceOp(
                found.extreme, values, inits, axis, first, may_be_empty=not isinstance(size, int)
            )
            extreme, position = builder.insert(best).results
            winners = {value.candidate: extreme, index.candidate: convert(kept, position, counted)}
            body = Body(kept, self.functions, starts | winners, kept.loop_index)
            (result,) = body.evaluate(nest.body, [nest.yielded[n]])
            if not isinstance(size, int):
                is_empty = builder.add(arith.CmpiOp(size, builder.index(0), "eq"))
                result = kept.apply("select", is_empty, starts[nest.accumulators[n]], result)
            results[n] = self._finish(n, result, kept)
        return results

    def _gather(self, outputs: Sequence[int]) -> dict[int, SSAValue]:
        nest, loop = self.nest, self._reduced_loop(outputs)
        if len(outputs) != 1 or loop is None or self.full.claims:
            return {}
        (n,) = outputs
        if (found := find_search(nest, n, loop)) is None:
            return {}
        kept, table, map = self._reducer(n)[1], nest.ins[found.input], nest.in_maps[found.input]
        kept.claim(table, map)
        body = self._body(kept, nest.used_by([found.position]))
        indices = kept.indices_at(map, {loop: body.evaluate(nest.body, [found.position])[0]})
        return {n: self._finish(n, look_up(kept, table, indices, self._start(n, kept)), kept)}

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
        """Unrolls the loops that are not in `loops`. An element-wise nest has none."""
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
