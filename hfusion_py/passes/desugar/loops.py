"""Turns `scf.parallel` and `scf.forall` into nests of `scf.for`.

Their iterations may run in any order, so they may run in row-major order. What they reduce or
share becomes a loop-carried value.

    scf.forall (%i) in (4) shared_outs(%o = %t)      scf.for %i = %c0 to %c4 step %c1
        -> (tensor<4xf32>) {                             iter_args(%o = %t) -> (tensor<4xf32>) {
      scf.forall.in_parallel {                         %n = tensor.insert_slice %v into %o[%i] ...
        tensor.parallel_insert_slice                   scf.yield %n : tensor<4xf32>
            %v into %o[%i] ... } }                   }
"""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.dialect.types import INDEX
from hfusion_py.dialect.upstream import scf, tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.passes.rewrite import Rewriter, replace

Values = Sequence[SSAValue]
_Loop = scf.ParallelOp | scf.ForallOp


def serialize(function: FuncOp) -> None:
    for op in list(function.walk(region_first=True)):
        if isinstance(op, _Loop):
            builder = Rewriter.ahead_of(op)
            ranges = [list(map(builder.index, bounds)) for bounds in op.ranges]
            replace(op, _nest(op, ranges, [], op.inits, builder))


def _nest(
    op: _Loop, ranges: Sequence[Values], counters: Values, carried: Values, builder: Rewriter
) -> Values:
    if not ranges:
        return _iteration(op, counters, carried, builder)
    types = [value.type for value in carried]
    inner = builder.nested([INDEX, *types])
    counter, *arguments = inner.block.args
    inner.insert(scf.YieldOp(*_nest(op, ranges[1:], [*counters, counter], arguments, inner)))
    operands, regions = [*ranges[0], *carried], [Region(inner.block)]
    loop = scf.ForOp.create(operands=operands, result_types=types, regions=regions)
    return builder.insert(loop).results


def _iteration(op: _Loop, counters: Values, carried: Values, builder: Rewriter) -> Values:
    if isinstance(op, scf.ParallelOp):
        reduce = _splice(op.body.block, counters, builder)
        steps = zip(reduce.regions, carried, reduce.operands, strict=True)
        return [_splice(body.block, pair, builder).operands[0] for body, *pair in steps]
    shared = op.body.block.args[len(counters) :]
    inserts = [i for i in op.inserts if isinstance(i, tensor.ParallelInsertSliceOp)]
    slots, results = [shared.index(insert.dest) for insert in inserts], list(carried)
    _splice(op.body.block, [*counters, *carried], builder)
    for n, insert in zip(slots, inserts, strict=True):
        builder.location, window = insert.location, (insert.offsets, insert.sizes, insert.strides)
        results[n] = builder.add(tensor.InsertSliceOp(insert.source, results[n], *window))
    return results


def _splice(block: Block, arguments: Values, builder: Rewriter) -> Operation:
    """Moves all but the block's terminator to the builder, and returns the terminator."""
    for argument, value in zip(block.args, arguments, strict=True):
        argument.replace_all_uses_with(value)
    *ops, end = block.ops
    for op in ops:
        builder.place(block.detach_op(op))
    return end
