"""The iteration space of a loop nest, and its operands as views over that space."""

from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.ir import SSAValue
from xdsl.ir.affine import AffineConstantExpr

from hfusion_py.analysis.affine_maps import affine_value
from hfusion_py.analysis.nests import Map, loops_in
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import scalar_type, shape_of, tensor_type
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.numerics.elements import I64
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.bodies import Inexact
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.passes.tensorize.lookups import look_up


class Space(TensorEmitter):
    """Tensors over some of a nest's loops, in order. Each other loop has one `fixed` index."""

    def __init__(
        self,
        builder: Rewriter,
        loop_sizes: Sequence[Mixed],
        loops: Sequence[int],
        fixed: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__(builder, [loop_sizes[loop] for loop in loops])
        self.loops, self.fixed = list(loops), fixed or {}
        self.claims: list[list[Mixed]] = []
        """Sizes that must equal ours, from operands whose elements no op reads."""

    def whole(self, value: SSAValue) -> SSAValue:
        value = super().whole(value)
        for sizes in [*self.claims, self.sizes] if self.claims else ():
            value = self.copy(value, self.builder.empty(sizes, scalar_type(value.type)))
        return value

    def claim(self, value: SSAValue, map: Map) -> None:
        own = dict(zip(self.loops, self.sizes, strict=True))
        sizes = self.builder.sizes(value)
        claimed = own | {loop: sizes[axis] for axis, loop in loops_in(map)}
        if (wanted := [claimed[loop] for loop in self.loops]) != self.sizes:
            self.claims.append(wanted)

    def loop_index(self, loop: int) -> SSAValue:
        if loop in self.fixed:
            return self.builder.index(self.fixed[loop])
        return self.indices(self.loops.index(loop))

    def _places(self, map: Map) -> tuple[dict[int, int], list[int]]:
        """Splits `map` into the constant index of each fixed axis, and the loop of each other."""
        still = {a: e.value for a, e in enumerate(map) if isinstance(e, AffineConstantExpr)}
        still |= {a: self.fixed[loop] for a, loop in loops_in(map) if loop in self.fixed}
        moving = [loop for axis, loop in loops_in(map) if axis not in still]
        if len(still) + len(set(moving)) != len(map) or min(still.values(), default=0) < 0:
            raise Inexact
        return still, moving

    def _window(self, value: SSAValue, still: Mapping[int, int]) -> list[Sequence[Mixed]]:
        sizes = self.builder.sizes(value)
        axes = range(len(sizes))
        offsets = [still.get(axis, 0) for axis in axes]
        return [offsets, [1 if a in still else sizes[a] for a in axes], [1] * len(sizes)]

    def _sliced(self, value: SSAValue, still: Mapping[int, int]) -> SSAValue:
        if not still:
            return value
        offsets, sizes, strides = self._window(value, still)
        shape = [size for axis, size in enumerate(known(sizes)) if axis not in still]
        type = tensor_type(shape, scalar_type(value.type))
        return self.builder.add(tensor.ExtractSliceOp(value, offsets, sizes, strides, type))

    def view(self, value: SSAValue, map: Map) -> SSAValue:
        """An operand over this space. It keeps its own sizes, for the ops that read it to check."""
        still, moving = self._places(map)
        return self.spread(self._sliced(value, still), [self.loops.index(loop) for loop in moving])

    def read(self, value: SSAValue, map: Map) -> SSAValue:
        """Like `view`, but falls back on a gather for a map that no view can express."""
        try:
            return self.view(value, map)
        except Inexact:
            self.claim(value, map)
            return look_up(self, value, self.indices_at(map, {}))

    def indices_at(self, map: Map, given: Mapping[int, SSAValue]) -> list[SSAValue]:
        """`given` stands in for the indices of some loops."""
        count = len({*self.loops, *self.fixed, *given})
        loops = [given.get(loop) or self.loop_index(loop) for loop in range(count)]
        constant = partial(self.constant, element=I64)
        return [affine_value(index, loops, (), constant, self.apply) for index in map]

    def is_plain(self, map: Map) -> bool:
        return self._places(map) == ({}, self.loops)

    def store(self, value: SSAValue, out: SSAValue, map: Map) -> SSAValue:
        """`out`, with `value` in the places that `view` would read."""
        builder = self.builder
        still, moving = self._places(map)
        part = self._sliced(out, still)
        if moving != self.loops:
            value = self.copy(value, self.init(scalar_type(out.type)))
            order = [self.loops.index(loop) for loop in moving]
            value = builder.add(linalg.TransposeOp(value, part, order))
        else:
            value = self.copy(value, part)
        if not still:
            return value
        if all(shape_of(out.type)[axis] == 1 and index == 0 for axis, index in still.items()):
            groups = _groups(len(map), [axis for axis in range(len(map)) if axis not in still])
            return builder.add(tensor.ExpandShapeOp(value, groups, builder.sizes(out)))
        return builder.add(tensor.InsertSliceOp(value, out, *self._window(out, still)))


def _groups(rank: int, leaders: Sequence[int]) -> list[range]:
    """Groups of adjacent axes, with one of `leaders` in each."""
    bounds = [0, *leaders[1:], rank]
    return [range(bounds[n], bounds[n + 1]) for n in range(len(leaders))]
