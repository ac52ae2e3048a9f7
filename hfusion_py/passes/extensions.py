"""`hfusion-expand-extensions`: rewrites the functions that the vendor's released tools lack.

%0 = elemwise_unary nearbyint ins(%x)   ==>   %0 = hfusion.cast {round_mode = rint} ins(%x)
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.ins_outs import FunctionOp
from hfusion_py.dialect.types import is_shaped, scalar_type
from hfusion_py.dialect.upstream import linalg, math, memref, tensor
from hfusion_py.numerics.elements import F32, INT_OF_WIDTH
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.terms import Term
from hfusion_py.passes.base import Pass
from hfusion_py.passes.rewrite import Rewriter, blocks_in, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter

_OPS = (hfusion.ElemwiseUnaryOp, hfusion.ElemwiseBinaryOp, math.CoshOp, math.CopySignOp)


@dataclass(frozen=True)
class ExpandExtensionsPass(Pass):
    """Rewrites `sign`, `cosh`, `copysign`, `nearbyint`, `gcd` and `view` for the vendor's tools."""

    name = "hfusion-expand-extensions"

    def run(self, module: ModuleOp) -> None:
        for block in blocks_in(module):
            rewrite(block, _expand)


class _MemrefEmitter(TensorEmitter):
    def init(self, element: Attribute) -> SSAValue:
        return self.builder.add(memref.AllocOp(self.sizes, element))


def _expand(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    if isinstance(op, hfusion.ViewOp):
        return [_view(op, builder)]
    if not isinstance(op, _OPS) or (recipe := _RECIPES.get(op.function)) is None:
        return None
    if not is_shaped((model := op.init or op.ins[0]).type):
        return None
    emit = (TensorEmitter if op.results else _MemrefEmitter)(builder, builder.sizes(model))
    init = op.init or emit.init(scalar_type(model.type))
    value = recipe(emit, *(op.converted(emit, op.ins) if isinstance(op, FunctionOp) else op.ins))
    if op.results:
        return [emit.into(value, init)]
    return builder.insert(hfusion.LoadOp(value, init)).results


def _view(op: hfusion.ViewOp, builder: Rewriter) -> SSAValue:
    """A loop nest that computes the coordinates of each element, and reads it."""
    rank, element = len(op.sizes), scalar_type(op.source.type)
    body, at = builder.nested([element]), list[SSAValue]()
    loops = [body.add(linalg.IndexOp(dim)) for dim in range(rank)]
    for total, strides in zip(op.offsets, op.strides, strict=True):
        for loop, stride in zip(loops, strides, strict=True):
            if stride != 0:
                total = body.compute("add", total, body.compute("mul", loop, stride))
        at.append(body.index(total))
    body.insert(linalg.YieldOp(body.add(tensor.ExtractOp(op.source, at))))
    maps, init = [AffineMap.identity(rank)], builder.empty(op.sizes, element)
    return builder.add(linalg.GenericOp([], [init], maps, ["parallel"] * rank, Region(body.block)))


def _sign(emit: TensorEmitter, x: SSAValue) -> SSAValue:
    if emit.element(x).is_bool:  # its own sign, and the vendor's tools differ on how i1 is ordered
        return x
    minus_one, zero, one = (emit.constant(number, emit.element(x)) for number in (-1, 0, 1))
    otherwise = emit.apply("select", emit.apply("vlt", x, zero), minus_one, zero)
    return emit.apply("select", emit.apply("vgt", x, zero), one, otherwise)


def _cosh(emit: TensorEmitter, x: SSAValue) -> SSAValue:
    """Computes cosh from exp(|x| / 2), which overflows no sooner than the result does."""
    element = emit.element(x)
    if element.bits < 32:
        return emit.cast(_cosh(emit, emit.cast(x, F32, CastRule())), element, CastRule())
    half = emit.constant(0.5, element)
    root = emit.apply("exp", emit.apply("mul", emit.apply("abs", x), half))
    rising = emit.apply("mul", emit.apply("mul", root, half), root)
    return emit.apply("add", rising, emit.apply("div", emit.constant(0.25, element), rising))


def _copysign(emit: TensorEmitter, x: SSAValue, y: SSAValue) -> SSAValue:
    bits = INT_OF_WIDTH[emit.element(x).bits]
    sign = emit.apply("vand", emit.bitcast(y, bits), emit.constant(1 << bits.bits - 1, bits))
    size = emit.bitcast(emit.apply("abs", x), bits)
    return emit.bitcast(emit.apply("vor", size, sign), emit.element(x))


def _gcd(emit: TensorEmitter, x: SSAValue, y: SSAValue) -> SSAValue:
    """Euclid's algorithm, unrolled. It takes fewer than 1.5 steps for each bit."""
    if emit.element(x).is_bool:
        return emit.apply("vor", x, y)
    a, b = Term(emit, x), Term(emit, y)
    for _ in range(a.element.bits * 3 // 2):
        is_done = b.equals(0)
        a, b = b.unless(is_done, a), a % b.unless(is_done, 1)
    magnitude: SSAValue = abs(a).value
    return magnitude


_RECIPES: dict[str, Callable[..., SSAValue]] = {
    "sign": _sign,
    "cosh": _cosh,
    "gcd": _gcd,
    "copysign": _copysign,
    "nearbyint": lambda emit, x: emit.cast(x, emit.element(x), CastRule()),
}
