"""Loops, conditions and synchronisation.

The loops have no induction variables. Each moves the *current tile*, or the current lane within
it, and the ops inside address memory relative to that.
"""

from typing import ClassVar

from xdsl.dialects.builtin import DenseArrayBase, StringAttr, UnitAttr
from xdsl.irdl import irdl_op_definition, opt_operand_def, opt_prop_def, prop_def

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, RegionOp, numbers
from hfusion_py.dialect.ascend.types import Condition, ConditionAttr, Pipe, PipeAttr, ShapeAttr
from hfusion_py.dialect.vec.syntax import require


@irdl_op_definition
class TilesOp(RegionOp):
    """Runs its body for each of this core's tiles, and each part of one. The last axis is fastest.

    One core takes all the tiles along the `ordered` axes. With `all_cores`, every core visits
    every tile, and the body skips those that are another's.
    """

    name = "ascend.tiles"
    LABEL: ClassVar[str] = "axes"
    axes = prop_def(DenseArrayBase)
    ordered = opt_prop_def(DenseArrayBase)
    all_cores = opt_prop_def(UnitAttr)


@irdl_op_definition
class StepsOp(RegionOp):
    """Moves the tile along the reduced axes, over this part's share of them."""

    name = "ascend.steps"

    def check(self) -> None:
        require(self.enclosing(TilesOp) and not self.enclosing(StageOp), "steps are in a tile loop")


@irdl_op_definition
class NextTileOp(AscendOp):
    """Skips the rest of the tile loop's body."""

    name = "ascend.next_tile"

    def check(self) -> None:
        is_nested = self.enclosing(StepsOp) or self.enclosing(StageOp) or self.enclosing(LanesOp)
        require(self.enclosing(TilesOp) and not is_nested, "it must be in the tile loop itself")


@irdl_op_definition
class LanesOp(RegionOp):
    """A loop of the scalar unit over the rows of the tile, its columns, both, or neither.

    `slow` describes the step of the program, if this loop does it one element at a time.
    """

    name = "ascend.lanes"
    LABEL: ClassVar[str] = "shape"
    shape = prop_def(ShapeAttr)
    slow = opt_prop_def(StringAttr)


@irdl_op_definition
class IfOp(RegionOp):
    name = "ascend.if"
    LABEL: ClassVar[str] = "condition"
    condition = prop_def(ConditionAttr)
    operand = opt_operand_def(vec.TileType)
    given = opt_prop_def(DenseArrayBase)

    def check(self) -> None:
        condition, count = self.condition.data, len(numbers(self.given))
        takes_operand = condition in (Condition.TRUE, Condition.FOREIGN)
        takes_phase = condition in (Condition.IN_PHASE, Condition.UNTIL_PHASE)
        require(len(self.operands) == takes_operand, f"wrong operands for {condition}")
        is_right = count == takes_phase or condition is Condition.FIRST_TILE
        require(is_right, f"wrong numbers given to {condition}")


@irdl_op_definition
class StageOp(RegionOp):
    """A member function of the printed kernel, such as `CopyIn`, called where this op stands."""

    name = "ascend.stage"
    LABEL: ClassVar[str] = "title"
    title = prop_def(StringAttr)

    def check(self) -> None:
        title = self.title.data
        require(title.isascii() and title.isalnum() and title[0].isupper(), "a title is CamelCase")
        require(self.enclosing(TilesOp) and not self.enclosing(StageOp), "a stage is in a loop")


@irdl_op_definition
class BarrierOp(AscendOp):
    """The pipe finishes what it has been given before it starts anything else."""

    name = "ascend.barrier"
    LABEL: ClassVar[str] = "pipe"
    pipe = prop_def(PipeAttr)

    def check(self) -> None:
        require(self.pipe.data is not Pipe.SCALAR, "the scalar pipe has no barrier")


@irdl_op_definition
class FlagOp(AscendOp):
    """`ascend.flag scalar after vector`: one pipe waits for all that another has been given."""

    name = "ascend.flag"
    LABEL: ClassVar[str] = "pipe"
    pipe = prop_def(PipeAttr)
    after = prop_def(PipeAttr)

    def check(self) -> None:
        pipes = {self.pipe.data, self.after.data}
        require(len(pipes - {Pipe.ALL}) == 2, "a flag is between two different pipes")
