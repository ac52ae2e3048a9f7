"""The reference interpreter as an executable."""

from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import ops_under, written_roots
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.numerics.elements import Array
from hfusion_py.reference.frame import Frame, Handler, Held, Run, as_array
from hfusion_py.reference.handlers import HANDLERS
from hfusion_py.reference.views import MemRefView
from hfusion_py.runtime.grid import Grid
from hfusion_py.runtime.memory import restored_on_error
from hfusion_py.runtime.program import check_out_shapes


class InterpretedFunction:
    """Any op may refuse the call, so a run starts by copying the arguments that it may write."""

    def __init__(
        self,
        function: FuncOp,
        handlers: Mapping[type[Operation], Handler] = HANDLERS,
        written: Container[SSAValue] | None = None,
    ) -> None:
        self.function, self.handlers = function, handlers
        if written is None:
            written = written_roots(ops_under(function.body.block))
        self.written = [argument.index for argument in function.args if argument in written]

    def execute(self, args: Sequence[Held]) -> Sequence[Held]:
        return Frame(Run(self.function, self.handlers), {}).enter(self.function.body.block, args)

    def run(self, args: list[Array], outs: Sequence[Array | None] | None) -> list[Array]:
        with restored_on_error(self.written_buffers(args)):
            pairs = zip(self.execute(args), self.function.function_type.outputs, strict=True)
            results = [
                array
                if is_memref(type) and any(array is argument for argument in args)
                else np.array(array, order="C")
                for array, type in ((as_array(held), type) for held, type in pairs)
            ]
            if outs is not None:
                check_out_shapes(outs, [result.shape for result in results])
        return results

    def launch(self, args: Sequence[Held], grid: Grid) -> None:
        """Takes all arguments but those of the grid, and runs the programs in rising order."""
        frame = Frame(Run(self.function, self.handlers), {})
        with restored_on_error(self.written_buffers(args)):
            for id in program_ids(grid):
                frame.enter(self.function.body.block, with_grid(args, grid, id))

    def written_buffers(self, args: Sequence[Held]) -> list[Array]:
        written = (args[number] for number in self.written)
        return [held.buffer if isinstance(held, MemRefView) else held for held in written]


def with_grid(args: Sequence[Held], grid: Grid, id: Sequence[int]) -> list[Held]:
    return [*args, *(np.array(number, np.int32) for number in (*grid, *id))]


def program_ids(grid: Grid) -> Iterator[Grid]:
    """In the order of Triton's own interpreter."""
    return ((x, y, z) for x in range(grid[0]) for y in range(grid[1]) for z in range(grid[2]))
