"""Rewrites Triton's loops over the lanes of an indirect access as gathers and scatters.

    %t = scf.for %lane ... {
      %i = tensor.extract %indices[%lane]
      %v = tile.load (element %i of %table)  ==>  %t = tile.load %table at %indices
      tensor.insert %v into %so_far[%lane]
    }

A loop that does anything else, such as moving whole rows, stays a loop.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineExpr

from hfusion_py.analysis.control import blocks_under
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect import tile
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.effects import is_pure
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import is_shaped, shape_of, with_element
from hfusion_py.dialect.upstream import arith, memref, scf, tensor
from hfusion_py.passes.rewrite import Rewriter, constant_index, rewrite
from hfusion_py.passes.tensorize.bodies import Inexact
from hfusion_py.passes.tensorize.spaces import Space


def vectorize_loops(body: Block) -> None:
    for block in blocks_under(body)[::-1]:
        owner = block.parent_op()
        if owner is None or tile.LANE_LOOP not in owner.attributes:
            rewrite(block, _vectorize)


def _trip_count(op: Operation) -> int | None:
    if not isinstance(op, scf.ForOp) or tile.LANE_LOOP not in op.attributes or len(op.results) > 1:
        return None
    lower, upper, step = map(constant_index, (op.lb, op.ub, op.step))
    return upper if (lower, step) == (0, 1) and upper and upper > 0 else None


def _vectorize(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    loops, sizes = list[scf.ForOp](), list[int]()
    inner = [op]
    while len(inner) == 1 and isinstance(loop := inner[0], scf.ForOp):
        if (count := _trip_count(loop)) is None:
            return None
        loops.append(loop)
        sizes.append(count)
        inner = [other for other in loop.body.ops if isinstance(other, scf.ForOp)]
    if inner:
        return None
    try:
        return _Lanes(loops, sizes, builder).run()
    except Inexact:
        return None


class _Lanes:
    """Vectorizes one loop nest: each value that differs from lane to lane becomes a tensor."""

    def __init__(self, loops: list[scf.ForOp], sizes: list[int], builder: Rewriter) -> None:
        self.loops, self.sizes, self.builder = loops, sizes, builder
        self.space = Space(builder, sizes, range(len(sizes)))
        self.counters: list[SSAValue] = [loop.body.block.args[0] for loop in loops]
        self.values = {counter: self.space.indices(n) for n, counter in enumerate(self.counters)}
        self.varying: set[SSAValue] = {arg for loop in loops for arg in loop.body.block.args}
        self.accesses: list[tile.AccessOp] = []
        self.gathered: list[SSAValue] = []

    def run(self) -> list[SSAValue]:
        self._block(self.loops[0].body.block, None)
        writes = [op for op in self.accesses if isinstance(op, tile.WriteOp)]
        if len(self.gathered) != len(self.loops[0].results):
            raise Inexact
        if writes and len(self.accesses) > 1:  # A lane may depend on an earlier one.
            raise Inexact
        for op in writes:
            self.builder.insert(op)
        return self.gathered

    def _value(self, value: SSAValue) -> SSAValue:
        if value in self.varying and value not in self.values:
            raise Inexact
        return self.values.get(value, value)

    def _block(self, block: Block, mask: SSAValue | None) -> None:
        for op in list(block.ops)[:-1]:
            if is_pure(op) and not op.regions and self.varying.isdisjoint(op.operands):
                if mask and isinstance(op, tensor.ExtractOp):  # Its guard may keep it in bounds.
                    raise Inexact
                hoisted = op.clone({value: self._value(value) for value in op.operands})
                self.values.update(
                    zip(op.results, self.builder.insert(hoisted).results, strict=True)
                )
            else:
                self.varying.update(op.results)
                self._varying(op, mask)

    def _varying(self, op: Operation, mask: SSAValue | None) -> None:
        space = self.space
        match op:
            case scf.ForOp() if op in self.loops:
                self._require_carried(op, op.iter_args)
                self._block(op.body.block, mask)
            case scf.IfOp() if not op.false_region.blocks:
                on = self._value(op.cond)
                self._block(op.true_region.block, space.apply("vand", mask, on) if mask else on)
            case memref.ReinterpretCastOp():
                pass
            case ElementwiseOp() if not is_shaped(op.results[0].type):
                self.values[op.results[0]] = op.expand(space, list(map(self._value, op.ins)))
            case tensor.ExtractOp():
                self.values[op.result] = self._extract(op)
            case tensor.InsertOp() if list(op.indices) == self.counters:
                self._require_carried(op, [op.dest])
                if shape_of(op.dest.type) != tuple(self.sizes):
                    raise Inexact
                self.gathered.append(space.whole(self._value(op.scalar)))
            case tile.AccessOp():
                self.accesses.append(self._access(op, mask))
            case _:
                raise Inexact

    def _require_carried(self, op: Operation, taken: Sequence[SSAValue]) -> None:
        """Raises `Inexact` unless `op` takes the loop-carried tensor and yields the next one."""
        assert op.parent is not None
        if tuple(taken) != op.parent.args[1:] or tuple(op.results) != yielded_by(op.parent):
            raise Inexact

    def _extract(self, op: tensor.ExtractOp) -> SSAValue:
        if op.source in self.varying:
            raise Inexact
        map = []
        for index, extent in zip(op.indices, shape_of(op.source.type), strict=True):
            if index in self.counters and extent == self.sizes[self.counters.index(index)]:
                map.append(AffineExpr.dimension(self.counters.index(index)))
            elif (still := constant_index(index)) is not None and 0 <= still < (extent or 0):
                map.append(AffineExpr.constant(still))
            else:
                raise Inexact
        return self.space.view(self._value(op.source), tuple(map))

    def _indices(self, offset: Mixed) -> SSAValue:
        offset = self.builder.index(offset)
        if isinstance(cast := offset.owner, arith.IndexCastOp) and cast.ins[0].type == i32:
            offset = cast.ins[0]
        return self.space.whole(self._value(offset))

    def _access(self, op: tile.AccessOp, mask: SSAValue | None) -> tile.AccessOp:
        view, others = op.memory.owner, [value for value in op.operands if value is not op.memory]
        if not isinstance(view, memref.ReinterpretCastOp) or set(view.sizes) != {1}:
            raise Inexact
        if any(is_shaped(value.type) for value in (*others, *op.results)):
            raise Inexact
        base, indices = self._value(view.source), self._indices(view.offsets[0])
        if isinstance(op, tile.LoadOp):
            type, mask = with_element(indices.type, op.result.type), mask and self.space.whole(mask)
            load = tile.LoadOp(base, type, indices, mask=mask)
            self.values[op.result] = self.builder.insert(load).result
            return load
        assert isinstance(op, tile.WriteOp)
        if len(others) > 1 or not self.loops[-1].is_ancestor(op):  # It must run once a lane.
            raise Inexact
        value, mask = self.space.whole(self._value(op.value)), mask and self.space.whole(mask)
        if isinstance(op, tile.AtomicOp):
            return tile.AtomicOp(op.fun.data, value, base, indices, mask)
        return tile.StoreOp(value, base, indices, mask)
