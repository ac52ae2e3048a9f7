"""`hfusion-sink-into-concats`: moves element-wise ops from after a concat into its pieces.

    f(concat(a, b), y)   ==>   concat(f(a, y[:n]), f(b, y[n:]))

A concat is assembled in memory, which ends a kernel. Once it comes last, each piece is one kernel
that stores straight into its window of the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.concats import Chain, chain_to, is_concat, is_reshape
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.interfaces import Mixed, Pattern, pattern_of
from hfusion_py.dialect.types import INDEX, scalar_type, shape_of, tensor_type, with_element
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.dialect.walk import ops_of
from hfusion_py.lowering.fusion.columns import split_columns
from hfusion_py.lowering.fusion.prepare import is_atomic, prepare
from hfusion_py.lowering.fusion.untouched import spare_untouched
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.blocks import isolated_blocks
from hfusion_py.passes.checks import CheckSizesPass
from hfusion_py.passes.modules import functions_of, target_of
from hfusion_py.targets import AscendTarget

_MOST_PIECES = 8
_MOST_OPS = 256
_TO_MEMORY = (Pattern.HOST, Pattern.INSERT)


@dataclass(frozen=True)
class SinkPass(Pass):
    """Move element-wise ops from after a concat into its pieces."""

    name = "hfusion-sink-into-concats"
    LEVEL, NEEDS = Level.TENSOR, (CheckSizesPass,)

    def run(self, module: ModuleOp) -> None:
        is_ascend = isinstance(target_of(module), AscendTarget)
        for function in functions_of(module):
            if is_ascend:
                spare_untouched(function.body.block)
            for block in isolated_blocks(function.body.block):
                while _may_use_a_concat(block) and _sink_once(block, prepare(block)):
                    pass
                if not is_ascend:
                    split_columns(block)


def _may_use_a_concat(block: Block) -> bool:
    """A quick test, which spares most blocks the analysis of their shapes."""
    inserts = [op.result for op in ops_of(block) if type(op) is tensor.InsertSliceOp]
    return len(inserts) > 1 and any(
        not value.has_one_use() or pattern_of(use.operation) not in _TO_MEMORY
        for value in inserts
        for use in value.uses
    )


def _sink_once(block: Block, shapes: Shapes) -> bool:
    """Whether anything changed. A concat of concats takes a round for each level."""
    changed, rewritten = False, set[Operation]()
    place = {op: number for number, op in enumerate(block.ops)}
    for last in place:
        chain = chain_to(last)
        if not 1 < len(chain) <= _MOST_PIECES or not is_concat(chain, shapes):
            continue
        region = _region(chain, shapes)
        is_new = all(op in place and op not in rewritten for op in region)
        if is_new and any(isinstance(op, ElementwiseOp) for op in region):
            _Sinker(block, chain, shapes).run(sorted(region, key=place.__getitem__))
            rewritten.update(region)
            changed = True
    return changed


def _region(chain: Chain, shapes: Shapes) -> set[Operation]:
    """The ops to sink: the concat's transitive users, or none unless all paths end in memory."""
    found, pending = set[Operation](), list[SSAValue]([chain[-1].result])
    for value in pending:
        for use in value.uses:
            op, pattern = use.operation, pattern_of(use.operation)
            is_map = pattern is Pattern.MAP and isinstance(op, ElementwiseOp) and not is_atomic(op)
            if is_map or (is_reshape(op) and pattern is Pattern.VIEW and not use.index):
                if op not in found:
                    found.add(op)
                    pending += op.results
            elif not use.index and _is_last_transpose(op, chain, shapes):
                found.add(op)
            elif pattern not in _TO_MEMORY:
                return set()
        if len(found) > _MOST_OPS:
            return set()
    return found


def _is_last_transpose(op: Operation, chain: Chain, shapes: Shapes) -> bool:
    """Whether `op` transposes the whole just before it is stored. The windows then permute too."""
    return (
        isinstance(op, linalg.TransposeOp)
        and shapes.of(op.source) == shapes.of(chain[-1].result)
        and not any(insert.dropped_dims for insert in chain)
        and all(pattern_of(use.operation) in _TO_MEMORY for use in op.results[0].uses)
    )


class _Sinker(SizeBuilder):
    def __init__(self, block: Block, chain: Chain, shapes: Shapes) -> None:
        super().__init__(block)
        self.chain, self.shapes, self.whole = chain, shapes, chain[-1].result
        self.pieces: dict[SSAValue, list[SSAValue]] = {self.whole: [op.source for op in chain]}

    def run(self, region: list[Operation]) -> None:
        assembled = {}
        for op in region:
            self.before, self.location = op, op.location
            (result,) = op.results
            if isinstance(op, linalg.TransposeOp):
                assembled[result] = self.transposed(op)
                continue
            if isinstance(op, ElementwiseOp):
                inputs = zip(self.chain, *map(self.split, op.ins), strict=True)
                self.pieces[result] = [self.piece(op, part.source, ins) for part, *ins in inputs]
            else:
                self.pieces[result] = self.pieces[op.operands[0]]
            if any(use.operation not in region for use in result.uses):
                assembled[result] = self.reshaped(self.assembled(self.pieces[result]), result)
        for old, new in assembled.items():
            old.replace_all_uses_with(new)

    def split(self, value: SSAValue) -> list[SSAValue]:
        if value in self.pieces:
            return self.pieces[value]
        if not shape_of(value.type):
            return [value] * len(self.chain)
        other = chain_to(value.owner)
        if is_concat(other, self.shapes) and self.windows(other) == self.windows(self.chain):
            return [op.source for op in other]
        value, element = self.reshaped(value, self.whole), scalar_type(value.type)
        return [
            self.add(
                tensor.ExtractSliceOp(
                    value, op.offsets, op.sizes, op.strides, with_element(op.source.type, element)
                )
            )
            for op in self.chain
        ]

    def windows(self, chain: Chain) -> list[object]:
        return [
            (op.dropped_dims, *map(self.shapes.solved, (*op.offsets, *op.sizes, *op.strides)))
            for op in chain
        ]

    def piece(self, op: ElementwiseOp, model: SSAValue, ins: list[SSAValue]) -> SSAValue:
        type = with_element(model.type, scalar_type(op.results[0].type))
        inits = [self.empty(model, op.results[0])] if op.init else []
        return self.add(
            op.create(operands=[*ins, *inits], result_types=[type], properties=dict(op.properties))
        )

    def empty(self, shaped_like: SSAValue, holding: SSAValue) -> SSAValue:
        sizes = self.sizes_for(shaped_like.type, self.shapes.shape(shaped_like))
        return self.add(tensor.EmptyOp(sizes, scalar_type(holding.type)))

    def assembled(self, pieces: list[SSAValue]) -> SSAValue:
        whole = self.empty(self.whole, pieces[0])
        for op, piece in zip(self.chain, pieces, strict=True):
            whole = self.insert(
                tensor.InsertSliceOp(piece, whole, op.offsets, op.sizes, op.strides)
            ).result
        return whole

    def transposed(self, op: linalg.TransposeOp) -> SSAValue:
        def permuted(entries: Sequence[Mixed]) -> list[Mixed]:
            return [entries[axis] for axis in op.permutation]

        whole = self.empty(op.results[0], op.source)
        for insert, piece in zip(self.chain, self.pieces[op.source], strict=True):
            offsets, sizes, strides = map(permuted, (insert.offsets, insert.sizes, insert.strides))
            init = self.add(tensor.EmptyOp(sizes, scalar_type(piece.type)))
            turned = self.add(linalg.TransposeOp(piece, init, op.permutation))
            whole = self.insert(tensor.InsertSliceOp(turned, whole, offsets, sizes, strides)).result
        return whole

    def reshaped(self, value: SSAValue, model: SSAValue) -> SSAValue:
        type = with_element(model.type, scalar_type(value.type))
        if value.type == type and self.shapes.of(value) == self.shapes.of(model):
            return value
        sizes = [self.index(size) for size in self.shapes.shape(model)]
        listed = self.add(tensor.FromElementsOp(sizes, tensor_type([len(sizes)], INDEX)))
        return self.add(tensor.ReshapeOp(value, listed, type))
