"""The ops, other than `vec.reduce`, that work along a kernel's reduced axis."""

from typing import ClassVar

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, StringAttr, i64
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, prop_def, result_def

from hfusion_py.dialect.base.checks import verify_reducer
from hfusion_py.dialect.base.syntax import ints_in
from hfusion_py.dialect.hfusion.ordering import READ_COLUMNS
from hfusion_py.dialect.vec.body import ReductionOp, TileOp
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import Shape, TileType, tile_of
from hfusion_py.numerics.elements import F32, F64, I32, I64, Element

_EXTREMES = ("maxf", "minf", "max_signed", "min_signed", "max_unsigned", "min_unsigned")


def _verify_choice(words: list[str], source: SSAValue, result: TileType) -> None:
    """Checks an op that gives either the elements that it selects, or their positions."""
    require(words[-1:] in (["value"], ["position"]), "it gives a value or a position")
    allowed = (I32, I64) if words[-1] == "position" else (tile_of(source).element,)
    require(result.element in allowed, f"the result is not {result.element}")


@irdl_op_definition
class ArgReduceOp(ReductionOp):
    """`"maxf first position"`: the extreme element of one axis, or its position.

    NaN beats every number and the two zeros tie. Of those that tie, the `first` or `last` wins.
    """

    name = "vec.arg_reduce"
    LABEL: ClassVar[str] = "how"

    how = prop_def(StringAttr)

    def __init__(
        self, function: str, first: bool, source: SSAValue, shape: Shape, position: Element | None
    ) -> None:
        how = f"{function} {'first' if first else 'last'} {'position' if position else 'value'}"
        tile = TileType.of(position or tile_of(source).element, shape)
        self._make([source], [tile], how=StringAttr(how))

    @property
    def function(self) -> str:
        return self.how.data.split(" ")[0]

    @property
    def keeps_first(self) -> bool:
        return " first " in self.how.data

    @property
    def gives_position(self) -> bool:
        return self.how.data.endswith("position")

    def verify_(self) -> None:
        super().verify_()
        words = self.how.data.split(" ")
        require(words[0] in _EXTREMES, f"'{words[0]}' does not order values")
        require(words[1:-1] in (["first"], ["last"]), "the first or the last wins a tie")
        verify_reducer(words[0], tile_of(self.source).element)
        _verify_choice(words, self.source, self.tile)


@irdl_op_definition
class ExpSumOp(ReductionOp):
    """The sum of `exp(x - max(x))` in one pass, rescaled as the maximum grows.

    It is 0 if every element is -inf.
    """

    name = "vec.exp_sum"

    def __init__(self, source: SSAValue, shape: Shape) -> None:
        self._make([source], [TileType.of(tile_of(source).element, shape)])

    def verify_(self) -> None:
        super().verify_()
        element = tile_of(self.source).element
        require(element in (F32, F64) and element == self.tile.element, "it sums f32 or f64")


class RowOp(TileOp):
    """From a full tile to a full tile, along the kernel's one reduced axis."""

    source = operand_def(TileType)
    result = result_def(TileType)

    def verify_(self) -> None:
        is_full = tile_of(self.source).shape is self.tile.shape is Shape.FULL
        require(is_full, "the source and the result are full tiles")


@irdl_op_definition
class ScanOp(RowOp):
    """Each element combined with all before it. In a sweep it goes on from step to step."""

    name = "vec.scan"
    LABEL: ClassVar[str] = "fun"

    fun = prop_def(StringAttr)

    def __init__(self, function: str, source: SSAValue) -> None:
        self._make([source], [tile_of(source)], fun=StringAttr(function))

    @property
    def function(self) -> str:
        return self.fun.data

    def verify_(self) -> None:
        super().verify_()
        require(self.source.type == self.tile, "a scan does not convert")
        verify_reducer(self.function, self.tile.element, scans=True)


@irdl_op_definition
class SortOp(RowOp):
    """`"descending position"`: a resident row in order, or where each element was.

    It is stable, NaN is the greatest, and the two zeros tie. With the attribute `count` it is a
    top-k: only so many of the first results are right, or if it is negative of the last. On Ascend
    the operand `keep` says that instead.
    """

    name = "vec.sort"
    LABEL: ClassVar[str] = "how"

    how = prop_def(StringAttr)
    source = operand_def(TileType)
    keep = opt_operand_def(TileType)

    def __init__(
        self,
        source: SSAValue,
        descending: bool,
        position: Element | None,
        count: int | SSAValue | None,
    ) -> None:
        how = f"{'de' if descending else 'a'}scending {'position' if position else 'value'}"
        tile = TileType.of(position or tile_of(source).element, Shape.FULL)
        keep = [count] if isinstance(count, SSAValue) else []
        self._make([source, *keep], [tile], how=StringAttr(how))
        if isinstance(count, int):
            self.attributes["count"] = IntegerAttr(count, i64)

    @property
    def descending(self) -> bool:
        return self.how.data.startswith("descending")

    @property
    def gives_position(self) -> bool:
        return self.how.data.endswith("position")

    @property
    def count(self) -> int | None:
        number = self.attributes.get("count")
        return number.value.data or None if isinstance(number, IntegerAttr) else None

    @property
    def wanted(self) -> tuple[int | None, ...]:
        """The start and the stop of the columns that must be right, as in a Python slice."""
        if isinstance(columns := self.attributes.get(READ_COLUMNS), DenseArrayBase):
            return ints_in(columns)[:2]
        return (None, self.count) if (self.count or 1) > 0 else (self.count, None)

    def verify_(self) -> None:
        super().verify_()
        words = self.how.data.split(" ")
        require(words[:-1] in (["ascending"], ["descending"]), "it is ascending or descending")
        _verify_choice(words, self.source, self.tile)


@irdl_op_definition
class PermuteOp(RowOp):
    """The elements of a resident row at these positions, all of which lie in the row.

    Only the first `keep` need be right.
    """

    name = "vec.permute"

    source = operand_def(TileType)
    positions = operand_def(TileType)
    keep = operand_def(TileType)

    def __init__(self, source: SSAValue, positions: SSAValue, keep: SSAValue) -> None:
        self._make([source, positions, keep], [tile_of(source)])

    def verify_(self) -> None:
        super().verify_()
        require(self.source.type == self.tile, "a permutation does not convert")
        require(
            self.positions.type == TileType.of(I32, Shape.FULL), "positions are a full i32 tile"
        )
