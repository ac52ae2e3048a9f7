"""Builds canonical `linalg.reduce` ops, and selections such as arg-max from several of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from hfusion_py.analysis.arg_reductions import ArgReduction, NaNs
from hfusion_py.analysis.selection import Selection
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.ops_by_function import reduce_op
from hfusion_py.dialect.types import element_of, scalar_type
from hfusion_py.dialect.upstream import arith, cf
from hfusion_py.numerics.casts import int_range
from hfusion_py.numerics.elements import I32, I64, INT_OF_WIDTH
from hfusion_py.numerics.reductions import identity
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.emitter import TensorEmitter


def identity_of(function: str, value: SSAValue, builder: Rewriter) -> SSAValue:
    """The scalar identity of `function` in the element type of `value`."""
    return builder.constant(identity(function, element_of(value.type)), scalar_type(value.type))


@dataclass
class Reducer:
    """Reduces tensors of the shape `full` along `axes`, to tensors of the shape `kept`."""

    full: TensorEmitter
    kept: TensorEmitter
    axes: Sequence[int]

    def reduce(self, function: str, values: SSAValue, init: SSAValue) -> SSAValue:
        if not self.axes:
            return self.kept.apply(function, init, values)
        values, init = self.full.whole(values), self.kept.without_index(init)
        return self.full.builder.add(reduce_op(function, values, init, self.axes))

    def total(self, function: str, values: SSAValue) -> SSAValue:
        start = self.kept.whole(identity_of(function, values, self.full.builder))
        return self.reduce(function, values, start)

    def spread(self, value: SSAValue) -> SSAValue:
        """Broadcasts each row's value back over the row."""
        every = range(len(self.full.sizes))
        return self.full.spread(value, [axis for axis in every if axis not in self.axes])

    def contenders(self, found: ArgReduction, values: SSAValue) -> SSAValue:
        """Replaces each of `values` that cannot win, such as a losing NaN, by the worst value."""
        if found.nans is NaNs.WIN:
            return values
        full, builder, (axis,) = self.full, self.full.builder, self.axes
        counts = full.apply("veq", values, values)
        if found.nans is NaNs.END_THE_ROW:
            size, longest = full.sizes[axis], int_range(I32, unsigned=False)[1]
            if not isinstance(size, int):  # 64-bit positions would be slow in every call
                fits = builder.add(arith.CmpiOp(size, builder.index(longest), "sle"))
                builder.insert(cf.AssertOp(fits, f"the row is longer than {longest:,} elements"))
            positions = full.indices(axis, I64 if isinstance(size, int) and size > longest else I32)
            never = identity_of("min_signed", positions, builder)
            end = self.total("min_signed", full.apply("select", counts, never, positions))
            counts = full.apply("vlt", positions, self.spread(end))
        return full.apply("select", counts, values, identity_of(found.extreme, values, builder))

    def select(
        self, selection: Selection, candidates: Sequence[SSAValue], inits: Sequence[SSAValue]
    ) -> list[SSAValue]:
        """The winner's value and, if there is one, its index. The init competes too.

        Each rule in turn narrows the field: the value, the index, the place in the order.
        """
        full, kept = self.full, self.kept
        values, init = full.whole(candidates[0]), inits[0]
        is_float = element_of(init.type).is_float
        ranked = values
        if is_float and not selection.nan_wins:
            worst = identity_of(selection.extreme, values, full.builder)
            ranked = full.apply("select", full.apply("veq", values, values), values, worst)
        best = self.reduce(selection.extreme, ranked, init)
        field = _Field(self, *self.equal(values, init, best))
        if is_float:
            field.init_in = kept.apply("vor", field.init_in, kept.apply("vne", init, init))
            if selection.nan_wins:
                field.is_in = full.apply("vor", field.is_in, full.apply("vne", values, values))
        results = [best]
        if selection.tie:
            results.append(field.narrow(selection.tie, candidates[1], inits[1]))
        if is_float or len(results) < len(inits):
            first = kept.whole(kept.constant(-1, I64))
            order = "min_signed" if selection.keeps_first else "max_signed"
            field.narrow(order, self._positions(), first)
            if is_float:
                results[0] = field.pick(values, init)  # equal zeros may differ in sign
            if len(results) < len(inits):
                results.append(field.pick(candidates[1], inits[1]))
        return results

    def equal(self, values: SSAValue, init: SSAValue, best: SSAValue) -> tuple[SSAValue, SSAValue]:
        return self.full.apply("veq", values, self.spread(best)), self.kept.apply("veq", init, best)

    def _positions(self) -> SSAValue:
        """Numbers the elements of each row in the order of the loops."""
        full, builder = self.full, self.full.builder
        strides: list[Mixed] = [0] * len(full.sizes)
        stride: Mixed = 1
        for axis in reversed(self.axes):
            strides[axis], stride = stride, builder.compute("mul", stride, full.sizes[axis])
        return full.arange(strides)


@dataclass
class _Field:
    """Which elements, and which inits, may still win."""

    reducer: Reducer
    is_in: SSAValue
    init_in: SSAValue

    def _best(self, function: str, keys: SSAValue, init: SSAValue) -> SSAValue:
        full, kept = self.reducer.full, self.reducer.kept
        neutral = identity_of(function, keys, full.builder)
        return self.reducer.reduce(
            function,
            full.apply("select", self.is_in, keys, neutral),
            kept.apply("select", self.init_in, init, neutral),
        )

    def narrow(self, function: str, keys: SSAValue, init: SSAValue) -> SSAValue:
        """Keeps the candidates that have the best key, and gives that key."""
        best = self._best(function, keys, init)
        equal, init_equal = self.reducer.equal(keys, init, best)
        self.is_in = self.reducer.full.apply("vand", self.is_in, equal)
        self.init_in = self.reducer.kept.apply("vand", self.init_in, init_equal)
        return best

    def pick(self, values: SSAValue, init: SSAValue) -> SSAValue:
        """The exact bits of the one candidate that is left."""
        full, kept, element = self.reducer.full, self.reducer.kept, element_of(init.type)
        if element.is_int:
            return self._best("vor", values, init)
        bits = INT_OF_WIDTH[element.bits]
        return kept.bitcast(
            self.pick(full.bitcast(values, bits), kept.bitcast(init, bits)), element
        )
