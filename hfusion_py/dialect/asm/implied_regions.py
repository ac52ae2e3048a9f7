"""The scalar regions that MLIR's generic form spells out and our ops leave implied."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.dispatch import dispatch
from hfusion_py.dialect.hfusion.rearranging import GatherMaskOp
from hfusion_py.dialect.interfaces import destinations
from hfusion_py.dialect.scalar_emitter import ScalarEmitter
from hfusion_py.dialect.types import INDEX, element_of, scalar_type
from hfusion_py.dialect.upstream import arith, linalg
from hfusion_py.dialect.upstream.linalg_loops import RearrangingOp
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.dialect.upstream.linalg_windows import WindowedOp
from hfusion_py.numerics.elements import I1, I32
from hfusion_py.numerics.emitter import CastRule

Values = Sequence[SSAValue]


def implied_region(op: Operation) -> Region:
    """The region of one of `IMPLIES_REGION`.

    Like the vendor's, it may leave part of the meaning, such as saturation, to the attributes.
    """
    block = Block(arg_types=[scalar_type(type) for type in op.operand_types])

    def add(inner: Operation) -> SSAValue:
        block.add_op(inner)
        return inner.results[0]

    values = dispatch(_BODIES, op, "the printer")(op, ScalarEmitter(add), block.args)
    types = block.arg_types[-len(destinations(op)) :]
    pairs = zip(values, types, strict=True)
    block.add_op(
        linalg.YieldOp(*(v if v.type == t else add(arith.IndexCastOp(v, t)) for v, t in pairs))
    )
    for inner in block.ops:
        inner.location = op.location
    return Region(block)


def _arange(op: hfusion.ArangeOp, emit: ScalarEmitter, args: Values) -> Values:
    value = args[0] if op.offset else emit.add(arith.ConstantOp.of(0, INDEX))
    for dim, stride in enumerate(args[bool(op.offset) : -1]):
        step = emit.add(arith.MuliOp(stride, emit.add(linalg.IndexOp(dim))))
        value = emit.add(arith.AddiOp(value, step))
    return [value]


def _windowed(op: WindowedOp, emit: ScalarEmitter, args: Values) -> Values:
    element, kind = element_of(op.init.type), op.POOLING
    term = convert(emit, args[0], element, unsigned=kind.endswith("unsigned"))
    if not kind:
        term = emit.apply("mul", term, convert(emit, args[1], element))
    if kind in ("max", "min"):
        kind += "f" if element.is_float else "_signed"
    return [emit.apply("add" if kind in ("", "sum") else kind, args[2], term)]


def _contraction(op: ContractionOp, emit: ScalarEmitter, args: Values) -> Values:
    element = element_of(op.init.type)
    factors = (convert(emit, value, element, unsigned=op.is_unsigned) for value in args[:2])
    return [emit.apply("add", args[2], emit.apply("mul", *factors))]


def _position(emit: ScalarEmitter, loop: int, model: SSAValue) -> SSAValue:
    index = emit.add(linalg.IndexOp(loop))
    return index if model.type == INDEX else emit.add(arith.IndexCastOp(index, model.type))


def _gather(op: hfusion.GatherOp, emit: ScalarEmitter, args: Values) -> Values:
    source, index, old = args
    is_here = emit.apply("veq", _position(emit, op.axis + 1, index), index)
    return [emit.apply("select", is_here, source, old)]


def _arg_reduce(op: hfusion.ArgReduceOp, emit: ScalarEmitter, args: Values) -> Values:
    new, *given, old, index = args
    best = emit.apply(op.function, new, old)
    relation = "u" * op.function.endswith("unsigned") + ("gt" if "max" in op.function else "lt")
    wins = emit.apply(f"v{relation}", best, old)
    here = given[0] if given else _position(emit, op.dim, index)
    return best, emit.apply("select", wins, here, index)


def _gather_mask(op: GatherMaskOp, emit: ScalarEmitter, args: Values) -> Values:
    source, mask, old, _ = args
    return emit.apply("select", emit.cast(mask, I1, CastRule()), source, old), emit.constant(0, I32)


_BODIES: dict[type[Operation], Callable[[Any, ScalarEmitter, Values], Values]] = {
    StructuredOp: lambda op, emit, args: [op.expand(emit, args[:-1])],
    RearrangingOp: lambda op, emit, args: args[:1],
    ContractionOp: _contraction,
    WindowedOp: _windowed,
    GatherMaskOp: _gather_mask,
    hfusion.ArangeOp: _arange,
    hfusion.ArgReduceOp: _arg_reduce,
    hfusion.GatherOp: _gather,
}
IMPLIES_REGION = tuple(_BODIES)
