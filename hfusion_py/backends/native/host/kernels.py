"""A kernel as a function of plain pointers, which does all its tasks on the caller's thread."""

from array import array
from collections.abc import Mapping, Sequence
from functools import reduce

from hfusion_py.analysis.loop_nest import LoopNest
from hfusion_py.backends.native import frame
from hfusion_py.backends.native.codegen import write_tasks
from hfusion_py.backends.native.host.values import Held, Strided, every
from hfusion_py.backends.native.host.workspace import Workspace
from hfusion_py.backends.native.ir import BIT, INDEX, POINTER, Function, Value
from hfusion_py.dialect import vec
from hfusion_py.dialect.cpu import Specialization
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.errors import HFusionError
from hfusion_py.runtime.launches import check_views


class CalledKernel:
    def __init__(self, chosen: Specialization) -> None:
        self._chosen, self._nest = chosen, LoopNest(chosen.code.kernel)

    def stays_inside(self, indices: Sequence[Value], data: Sequence[Held], code: Function) -> Value:
        kernel = self._nest.kernel
        lengths = [held.length if isinstance(held, Strided) else code.index(1) for held in data]
        known = [int(value.known) for value in (*indices, *lengths) if value.known is not None]
        if len(known) == len(indices) + len(lengths):
            try:
                check_views(kernel, known[: len(indices)], known[len(indices) :])
            except HFusionError:
                return code.constant(BIT, 0)
            return code.constant(BIT, 1)

        def wide(index: vec.Index) -> Value:
            """Widens an index to 192 bits, so that no product overflows."""
            given = (
                code.index(index)
                if isinstance(index, int)
                else indices[resolve(index, range(len(indices)))]
            )
            return given.resize(192)

        length_of = dict(zip(kernel.data_args, lengths, strict=True))
        tests = [wide(size) >= 0 for size in kernel.sizes if not isinstance(size, int)]
        walks = every(code, [wide(size) > 0 for size in kernel.sizes if not isinstance(size, int)])
        for op in self._nest.views:
            if isinstance(op, vec.MemoryOp):
                steps = [*zip(kernel.sizes, op.view.strides, strict=True)]
                steps += [(lookup.extent, lookup.stride) for lookup in op.lookups]
                spans = [(wide(n) - 1) * wide(stride) for n, stride in steps if stride != 0]
                for extreme in ("smin", "smax"):
                    parts = (span.intrinsic(extreme, 0) for span in spans)
                    end = reduce(lambda a, b: a + b, parts, wide(op.view.offset))
                    tests.append(end.below(length_of[op.buffer].resize(192)))
        return every(code, [*tests, walks])

    def call(
        self,
        indices: Sequence[Value],
        data: Sequence[Held],
        upcoming: Mapping[int, Value],
        workspace: Workspace,
    ) -> None:
        """`upcoming` has, for some of the data by number, the memory to fetch ahead."""
        nest, chosen = self._nest, self._chosen
        scratch = workspace.slot(chosen.workspace_bytes(1))
        passed = [*indices, *(held[0] for held in data), *upcoming.values()]
        code, types = scratch.code, [POINTER, INDEX, INDEX, *(value.type for value in passed)]
        function = Function(code.module, f"kernel{len(code.module.functions)}", types)
        write_tasks(_Frame(function, nest, chosen, list(upcoming)), nest, chosen.code)
        for stage, _, shares in frame.runs(nest, chosen, 1):
            code.call_void(function.name, scratch, code.index(stage), code.index(shares), *passed)


class _Frame(frame.CallFrame):
    """The frame of an inlined kernel, in which the plan's words are constants or arguments."""

    def __init__(
        self, code: Function, nest: LoopNest, chosen: Specialization, fetched: Sequence[int]
    ) -> None:
        self.code, self._thread, count = code, code.index(0), len(nest.kernel.index_args)
        self._workspace, stage, shares, *passed = code.arguments
        self._words = list(map(code.index, array("q", frame.plan(chosen, 1, 0, 1))))
        self._describe(nest, chosen.code)
        self._indices, self._tasks = passed[:count], [code.index(0), code.index(chosen.tasks.tiles)]
        if chosen.code.variant.is_split:
            self._words[:2] = stage, shares
            self._tasks[1] = shares * chosen.tasks.tiles
        names = nest.kernel.data_args
        data = dict(zip(names, passed[count:], strict=False))
        self.upcoming = dict(
            zip((names[n] for n in fetched), passed[count + len(names) :], strict=True)
        )
        self.buffers = {name: value for name, value in data.items() if value.type == POINTER}
        lanes = chosen.code.variant.lanes
        self.scalars = {name: v.splat(lanes) for name, v in data.items() if v.type != POINTER}

    def _word(self, number: int) -> Value:
        return self._words[number]

    def _cut(self, axes: Sequence[int], number: Value) -> None:
        super()._cut([axis for axis in axes if self._entry(frame.COUNTS, axis).known != 1], number)
