"""One description for `linalg.generic`, `linalg.reduce` and `linalg.map`."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr

from hfusion_py.dialect.effects import live_ops
from hfusion_py.dialect.types import shape_of
from hfusion_py.dialect.upstream import linalg

Map = tuple[AffineExpr, ...]
"""An operand's indices, in terms of the loops."""

NestOp = linalg.GenericOp | linalg.ReduceOp | linalg.MapOp


def loops_in(map: Map) -> Iterator[tuple[int, int]]:
    """Yields (axis, loop) for each axis that is indexed by a bare loop counter."""
    return ((axis, e.position) for axis, e in enumerate(map) if isinstance(e, AffineDimExpr))


def ops_for(
    body: Block, wanted: Iterable[SSAValue], given: Container[SSAValue] = ()
) -> list[Operation]:
    """The ops of `body`, in order, that compute `wanted` from `given`."""
    return live_ops(list(body.ops)[:-1], wanted, given)


def yielded_by(body: Block) -> tuple[SSAValue, ...]:
    assert body.last_op is not None
    return tuple(body.last_op.operands)


@dataclass(frozen=True)
class LoopNest:
    loops: int
    ins: tuple[SSAValue, ...]
    outs: tuple[SSAValue, ...]
    in_maps: tuple[Map, ...]
    out_maps: tuple[Map, ...]
    body: Block
    is_reduction: bool

    @staticmethod
    def of(op: NestOp) -> "LoopNest":
        ins, operands = tuple(op.ins), tuple(op.operands)
        if isinstance(op, linalg.GenericOp):
            loops, maps = len(op.iterators), [map.results for map in op.maps]
            is_reduction = "reduction" in op.iterators and "gather" not in op.iterators
        else:
            loops = len(shape_of(operands[0].type))
            is_reduction = isinstance(op, linalg.ReduceOp)
            reduced = op.dimensions if isinstance(op, linalg.ReduceOp) else ()
            whole = tuple(AffineExpr.dimension(loop) for loop in range(loops))
            kept = tuple(index for loop, index in enumerate(whole) if loop not in reduced)
            maps = [whole if n < len(ins) else kept for n in range(len(operands))]
        split = len(ins)
        in_maps, out_maps = tuple(maps[:split]), tuple(maps[split:])
        return LoopNest(
            loops, ins, operands[split:], in_maps, out_maps, op.body.block, is_reduction
        )

    @property
    def elements(self) -> tuple[SSAValue, ...]:
        """The body's argument for each of `ins`."""
        return self.body.args[: len(self.ins)]

    @property
    def accumulators(self) -> tuple[SSAValue, ...]:
        """The body's argument for each of `outs`. A `linalg.map` has none."""
        return self.body.args[len(self.ins) :]

    @property
    def yielded(self) -> tuple[SSAValue, ...]:
        return yielded_by(self.body)

    def kept_loops(self, output: int) -> tuple[int, ...]:
        """The loops whose iterations write different elements of an output."""
        return tuple(sorted({loop for _, loop in loops_in(self.out_maps[output])}))

    def used_by(self, values: Iterable[SSAValue]) -> set[SSAValue]:
        """`values`, and all that the body computes them from."""
        wanted = set(values)
        return wanted.union(*(op.operands for op in ops_for(self.body, wanted)))

    def accumulators_read(self, values: Iterable[SSAValue]) -> set[int]:
        used = self.used_by(values)
        return {n for n, accumulator in enumerate(self.accumulators) if accumulator in used}

    def entangled(self, outputs: Iterable[int]) -> list[int]:
        """`outputs`, and those whose accumulators they depend on."""
        found, yielded = set(outputs), self.yielded
        while more := self.accumulators_read(yielded[n] for n in found) - found:
            found |= more
        return sorted(found)
