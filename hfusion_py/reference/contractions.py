"""The handler of `linalg.matmul` and its kin."""

import numpy as np

from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.numerics.casts import round_float
from hfusion_py.numerics.contractions import contract
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.reductions import accumulator
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame


def run_contraction(op: ContractionOp, frame: Frame) -> list[Array]:
    """Floats are summed in f64."""
    *ins, init = arrays = frame.all(op.operands)
    shapes.loop_sizes(arrays, [enumerate(own) for own in op.loops])
    element = element_of(op.init.type)
    wide = np.float64 if element.is_float else element.dtype
    lhs, rhs = (convert(ArrayEmitter(), array, element, unsigned=op.is_unsigned) for array in ins)
    total = np.empty(init.shape, wide)
    with np.errstate(all="ignore"):
        contract(lhs.astype(wide), rhs.astype(wide), total, op.loops)
        total += init.astype(wide)
        if element.is_int:
            return [total]
        held = round_float(total, accumulator("add", element))
        return [round_float(held.astype(np.float64), element)]
