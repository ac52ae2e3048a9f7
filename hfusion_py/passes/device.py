"""`hfusion-move-to-device`: moves data-dependent scalars, slices and asserts into kernels.

Ascend's host code cannot read tensor data. So a scalar that comes from a tensor becomes a tensor of
rank 0, a slice at such an offset becomes a gather, and an insert there a scatter.

    %i = tensor.extract %at[]                   %is = elemwise_binary add ins(arange(8), %at)
    %0 = tensor.extract_slice %x[%i][8][1]  ==> %0 = hfusion.gather ins(%x, %is)
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp, UnitAttr, i1
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.affine_maps import affine_result
from hfusion_py.analysis.control import PROGRAM
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.dispatch import look_up as rule_for
from hfusion_py.dialect.hfusion.debugging import CHECKED
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.locations import asserting
from hfusion_py.dialect.types import is_shaped, is_tensor
from hfusion_py.dialect.upstream import affine, cf, tensor
from hfusion_py.numerics.elements import I1, I32, I64
from hfusion_py.numerics.terms import Term
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.checks import CheckSupportPass
from hfusion_py.passes.convert.assertions import everywhere
from hfusion_py.passes.modules import functions_of, target_of
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.passes.tensorize.lookups import look_up
from hfusion_py.targets import AscendTarget

_DEEPEST = 64


@dataclass(frozen=True)
class MoveToDevicePass(Pass):
    """Move data-dependent scalars, slices and asserts into kernels, for Ascend."""

    name = "hfusion-move-to-device"
    LEVEL, NEEDS = Level.TENSOR, (CheckSupportPass,)

    def applies_to(self, module: ModuleOp) -> bool:
        return isinstance(target_of(module), AscendTarget)

    def run(self, module: ModuleOp) -> None:
        for function in (one for one in functions_of(module) if PROGRAM not in one.attributes):
            block = function.body.block
            if any(isinstance(op, tensor.ExtractOp | hfusion.AssertOp) for op in block.ops):
                rewrite(block, partial(_move, set()))


class _OnlyOnHost(Exception):
    """The op has no form on tensors. It stays, and printing it as Ascend C is refused later."""


def _move(data: set[SSAValue], op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    """`data` collects the scalars that depend on the elements of a tensor."""
    rule, values = rule_for(_RULES, op), None
    with suppress(_OnlyOnHost):
        values = rule(op, _Scalars(builder, data)) if rule else None
    if isinstance(op, tensor.ExtractOp) or not data.isdisjoint(op.operands):
        data.update(value for value in values or op.results if not is_shaped(value.type))
    return values


class _Scalars(TensorEmitter):
    """Scalars that depend on data, as tensors of rank 0."""

    def __init__(self, builder: Rewriter, data: set[SSAValue]) -> None:
        super().__init__(builder, [])
        self._data = data
        self._lifted: dict[SSAValue, SSAValue] = {}

    def is_data(self, *values: Mixed) -> bool:
        return not self._data.isdisjoint(values)

    def lift(self, value: Mixed, depth: int = 0) -> SSAValue:
        if isinstance(value, int) or not self.is_data(value):
            return self.builder.index(value)
        if value not in self._lifted:
            op = value.owner
            if depth > _DEEPEST or not isinstance(op, Operation):
                raise _OnlyOnHost
            ins = [v if is_shaped(v.type) else self.lift(v, depth + 1) for v in op.operands]
            if isinstance(op, tensor.ExtractOp):
                self._lifted[value] = look_up(self, ins[0], ins[1:])
            elif isinstance(op, affine.AffineOp):
                constant = partial(self.constant, element=I64)
                self._lifted[value] = affine_result(op, ins, constant, self.apply)
            elif isinstance(op, ElementwiseOp):
                self._lifted[value] = op.expand(self, ins)
            else:
                raise _OnlyOnHost
        return self._lifted[value]

    def positions(
        self, op: tensor.ExtractSliceOp | tensor.InsertSliceOp
    ) -> tuple[TensorEmitter, list[SSAValue]]:
        """For each element of the slice, its index along each axis of the whole tensor."""
        if not self.is_data(*op.offsets) or self.is_data(*op.sizes, *op.strides):
            raise _OnlyOnHost
        sizes = [size for axis, size in enumerate(op.sizes) if axis not in op.dropped_dims]
        emit, indices = TensorEmitter(self.builder, sizes), []
        for dim, offset, stride in op.coordinates:
            steps = emit.arange([stride if axis == dim else 0 for axis in range(len(sizes))])
            indices.append(emit.apply("add", steps, self.without_index(self.lift(offset))))
        return emit, indices


def _assert(op: cf.AssertOp | hfusion.AssertOp, scalars: _Scalars) -> Sequence[SSAValue] | None:
    """A kernel can stop only at a bad index, so a failed assert becomes a gather at index -1.

    What is left of the assert is marked `CHECKED`, and only keeps that gather alive.
    """
    if CHECKED in op.attributes:
        return None
    builder, condition = scalars.builder, op.condition
    if is_tensor(condition.type):
        emit = TensorEmitter(builder, builder.sizes(condition))
        holds = everywhere(Term(emit, condition).to(I1).value, emit)
    elif scalars.is_data(condition):
        holds = Term(scalars, scalars.lift(condition)).to(I1).value
    elif isinstance(op, hfusion.AssertOp) and condition.type == i1:
        builder.insert(cf.AssertOp(condition, op.msg.data))
        return ()
    else:
        return None
    index = scalars.apply("select", holds, scalars.constant(0, I32), scalars.constant(-1, I32))
    ones = TensorEmitter(builder, [2]).whole(scalars.constant(1, I32))
    builder.location = asserting(op.msg.data, op.location)
    checked = look_up(scalars, ones, [index])
    kept = hfusion.AssertOp.build(operands=[checked], properties={"msg": op.msg})
    builder.insert(kept).attributes[CHECKED] = UnitAttr()
    return ()


def _extract(op: tensor.ExtractOp, scalars: _Scalars) -> list[SSAValue] | None:
    if not scalars.is_data(*op.indices):
        return None
    return [scalars.builder.add(tensor.ExtractOp(scalars.lift(op.result), []))]


def _extract_slice(op: tensor.ExtractSliceOp, scalars: _Scalars) -> list[SSAValue]:
    emit, indices = scalars.positions(op)
    return [emit.whole(look_up(emit, op.source, indices))]


def _insert_slice(op: tensor.InsertSliceOp, scalars: _Scalars) -> list[SSAValue] | None:
    """An insert becomes a scatter if it moves along only one axis, as a KV cache update does."""
    emit, indices = scalars.positions(op)
    whole = scalars.builder.sizes(op.dest)
    windows = enumerate(zip(op.offsets, op.sizes, op.strides, strict=True))
    shapes = scalars.builder.shapes
    moving = [
        axis
        for axis, window in windows
        if tuple(map(shapes.index, window)) != (0, shapes.index(whole[axis]), 1)
    ]
    if len(moving) != 1 or op.dropped_dims:
        return None
    scatter = hfusion.ScatterOp(emit.whole(op.source), indices[moving[0]], op.dest, moving[0])
    return [scalars.builder.add(scatter)]


_RULES: dict[type[Operation], Callable[[Any, _Scalars], Sequence[SSAValue] | None]] = {
    cf.AssertOp: _assert,
    hfusion.AssertOp: _assert,
    tensor.ExtractOp: _extract,
    tensor.ExtractSliceOp: _extract_slice,
    tensor.InsertSliceOp: _insert_slice,
}
