"""`hfusion-expand-extensions`: rewrites our one extension, `sign`, for the vendor's tools."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect import hfusion, memref
from hfusion_py.passes.base import Pass
from hfusion_py.passes.convert.emitter import TensorEmitter
from hfusion_py.passes.rewrite import Rewriter, blocks_in, rewrite


@dataclass(frozen=True)
class ExpandExtensionsPass(Pass):
    """Rewrites `sign` as two compares and two selects."""

    name = "hfusion-expand-extensions"

    def run(self, module: ModuleOp) -> None:
        for block in blocks_in(module):
            rewrite(block, _expand_sign)


class _MemrefEmitter(TensorEmitter):
    def init(self, element: Attribute) -> SSAValue:
        return self.builder.add(memref.AllocOp(self.sizes, element))


def _expand_sign(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    if not isinstance(op, hfusion.ElemwiseUnaryOp) or op.fun != "sign":
        return None
    emit = (TensorEmitter if op.results else _MemrefEmitter)(builder, builder.sizes(op.init))
    (value,) = op.converted(emit, op.ins)
    if op.element.is_bool:  # its own sign, and the vendor's tools differ on how i1 is ordered
        return builder.insert(hfusion.LoadOp(value, op.init)).results
    minus_one, zero, one = (emit.constant(number, op.element) for number in (-1, 0, 1))
    otherwise = emit.apply("select", emit.apply("vlt", value, zero), minus_one, zero)
    is_positive = emit.apply("vgt", value, zero)
    return builder.insert(hfusion.SelectOp([is_positive, one, otherwise], op.init)).results
