"""The reference interpreter as an executable."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation

from hfusion_py.analysis.meaning import aliased_memref
from hfusion_py.analysis.support import check_runnable
from hfusion_py.dialect import bufferization
from hfusion_py.dialect.debugging import DebuggingOp
from hfusion_py.dialect.func import FuncOp, ReturnOp
from hfusion_py.dialect.interfaces import TensorOp
from hfusion_py.dialect.types import is_memref
from hfusion_py.numerics.elements import Array
from hfusion_py.reference import run_function
from hfusion_py.runtime.program import check_out_shapes


class InterpretedFunction:
    def __init__(self, function: FuncOp) -> None:
        check_runnable(function)
        self._function = function
        self._memref_results = [isinstance(t, MemRefType) for t in function.function_type.outputs]
        self.written = [
            argument.index
            for argument in function.args
            if isinstance(argument.type, MemRefType)
            and any(_may_write(use.operation, use.index) for use in argument.uses)
        ]

    def run(self, args: list[Array], outs: Sequence[Array | None] | None) -> list[Array]:
        # Memrefs change only once the whole function has run, so that a refusal loses nothing.
        working = [array.copy() if n in self.written else array for n, array in enumerate(args)]
        results = run_function(self._function, working)
        if outs is not None:
            check_out_shapes(outs, [result.shape for result in results])
        passed = {id(copy): array for copy, array in zip(working, args, strict=True)}
        results = [
            passed[id(result)]
            if is_buffer and id(result) in passed
            else np.array(result, order="C")
            for result, is_buffer in zip(results, self._memref_results, strict=True)
        ]
        for number in self.written:
            args[number][...] = working[number]
        return results


def _may_write(op: Operation, operand: int) -> bool:
    """Also through another name that the op gives the memref."""
    if isinstance(op, bufferization.ToTensorOp):
        return any(aliased_memref(use.operation) for use in op.result.uses)
    if isinstance(op, TensorOp) and not any(map(is_memref, op.result_types)):
        return op.operands[operand] in op.destinations
    return not isinstance(op, ReturnOp | DebuggingOp)
