"""A sanitized function as an executable."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from hfusion_py.analysis.control import is_kernel
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.reference.frame import Frame, Held, Run
from hfusion_py.reference.views import MemRefView
from hfusion_py.runtime.grid import Grid, own_arguments, own_parameters
from hfusion_py.runtime.interpreted import InterpretedFunction, program_ids, with_grid
from hfusion_py.runtime.memory import restored_on_error
from hfusion_py.runtime.program import parameters_of
from hfusion_py.sanitizer.history import histories_of
from hfusion_py.sanitizer.watch import Pointer, Watch


class SanitizedFunction(InterpretedFunction):
    """Takes a function that has been through `hfusion-bufferize`."""

    def execute(self, args: Sequence[Held]) -> Sequence[Held]:
        labels = {n: p.label for n, p in enumerate(parameters_of(self.function)[0])}
        name = f"@{self.function.sym_name.data}"
        return self._watched(args, labels, lambda _: name, lambda: [args])

    def launch(self, args: Sequence[Held], grid: Grid) -> None:
        own = zip(own_arguments(self.function), own_parameters(self.function), strict=True)
        labels = {number: parameter.label for number, parameter in own}

        def calls() -> Iterable[Sequence[Held]]:
            return (with_grid(args, grid, id) for id in program_ids(grid))

        self._watched(args, labels, partial(_program_name, grid), calls)

    def _watched(
        self,
        args: Sequence[Held],
        labels: dict[int, str],
        name_of: Callable[[int], str],
        calls: Callable[[], Iterable[Sequence[Held]]],
    ) -> Sequence[Held]:
        """If it finds a fault, it leaves the arguments as they were."""
        views, pointers = _memrefs(self.function, args), dict[SSAValue, Pointer]()
        histories = histories_of({n: view.buffer for n, view in views.items()}, self.written)
        for number, view in views.items():
            label = labels.get(number, "a buffer that is kept for the vendor's compiler")
            pointers[self.function.args[number]] = Pointer(label, view, histories.get(number))
        watch = Watch(pointers, name_of)
        body = self.function.body.block

        def run_all() -> Sequence[Held]:
            frame, results = Frame(Run(self.function, watch.handlers), {}), list[Held]()
            for program, arguments in enumerate(calls(), 1):
                watch.start(program)
                results = frame.enter(body, arguments)
                watch.finish(body.last_op or self.function, results)
            return results

        with restored_on_error(self.written_buffers(args)) as restore:
            results = run_all()
            if watch.has_late_change:
                restore()
                for history in histories.values():
                    history.restart()
                results = run_all()
        return results


def _memrefs(function: FuncOp, args: Sequence[Held]) -> dict[int, MemRefView]:
    pairs = zip(function.args, args, strict=False)
    return {
        a.index: MemRefView.of(held, is_kernel(function)) for a, held in pairs if is_memref(a.type)
    }


def _program_name(grid: Grid, program: int) -> str:
    id = [int(n) for n in np.unravel_index(program - 1, grid)]
    rank = max(axis + 1 for axis, size in enumerate(grid) if size > 1 or not axis)
    return f"program {tuple(id[:rank]) if rank > 1 else id[0]}"
