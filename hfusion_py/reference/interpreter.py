"""Runs a function, or one op of it. Every value is an array; scalars and indices are 0-d."""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.numerics.elements import Array
from hfusion_py.reference.frame import Frame, Held, Observer, Run, as_array
from hfusion_py.reference.handlers import HANDLERS


def run_function(
    func: FuncOp, args: Sequence[Array], observe: Observer | None = None
) -> list[Array]:
    """Runs a function that `check_runnable` accepts. Memrefs are updated in place.

    `observe` is given each op that runs outside the body of a loop, with its results.
    """
    block = func.body.block
    arguments = zip(block.args, args, strict=True)
    frame = Frame(Run(func, HANDLERS), dict(arguments), observe=observe)
    return _owned(func, func.function_type.outputs.data, frame.run_block(block))


def run_op(op: Operation, value_of: Callable[[SSAValue], Array]) -> list[Array]:
    """Runs one op of converted IR. `value_of` gives its operands and what its body captures."""
    return _owned(op, op.result_types, Frame(Run(op, HANDLERS), {}, value_of).execute(op))


def _owned(op: Operation, types: Sequence[Attribute], arrays: Sequence[Held]) -> list[Array]:
    """Copies each tensor result, since inside the interpreter tensors share memory freely."""
    try:
        return [
            as_array(array) if is_memref(type) else np.array(array, order="C")
            for type, array in zip(types, arrays, strict=True)
        ]
    except MemoryError as error:
        raise error_at(op, f"{op.name}: out of memory: {error}") from None
