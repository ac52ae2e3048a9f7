"""Rewrites `linalg`'s pooling and depthwise ops as the `linalg.generic` that each stands for.

linalg.pooling_nwc_max {strides = dense<2>}  ==>  linalg.generic {indexing_maps = [
                                                    (n, w, c, k) -> (n, w * 2 + k, c), ...
"""

from xdsl.rewriter import Rewriter

from hfusion_py.dialect.asm.implied_regions import implied_region
from hfusion_py.dialect.upstream import linalg
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.linalg_windows import WindowedOp


def generalize(function: FuncOp) -> None:
    for op in [op for op in function.walk() if isinstance(op, WindowedOp)]:
        ins, body = [op.source, op.kernel], implied_region(op)
        generic = linalg.GenericOp(ins, [op.init], op.maps, op.iterators, body)
        generic.location = op.location
        Rewriter.replace_op(op, generic)
