"""Overlapping loads: the queue that holds their patch, and each load's read of it."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, IndexType, IntAttr, UnitAttr
from xdsl.irdl import (
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, Effects
from hfusion_py.dialect.ascend.memory import AliasOp, ReserveOp
from hfusion_py.dialect.ascend.transfers import AddressOp
from hfusion_py.dialect.ascend.types import HaloType, Pipe, TensorType, tile_in
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.taps import Line, lines_of, verify_tap

LEAST_HALO_BYTES = 2560
"""With this much, any tap can be loaded a piece at a time."""


@irdl_op_definition
class HaloOp(ReserveOp):
    """A queue of patches of `bytes`, whose padding is `fill`.

    `patterns` are the bytes with which it takes columns that are strided, or start inside a block.
    """

    name = "ascend.halo"
    fill = operand_def(vec.TileType)
    patterns = opt_prop_def(IntAttr)
    result = result_def(HaloType)

    def check(self) -> None:
        require(
            self.bytes.data >= LEAST_HALO_BYTES, f"a halo has at least {LEAST_HALO_BYTES} bytes"
        )


@irdl_op_definition
class TapOp(AddressOp, AliasOp):
    """`vec.tap`, into `source`. It loads the halo's patch unless that is the last one loaded.

    With `may_alias` the result may be part of the patch instead, until the halo's next step.
    """

    name = "ascend.tap"
    source = operand_def(TensorType)
    array = operand_def(vec.BufferType)
    halo = operand_def(HaloType)
    indices = var_operand_def(base(vec.TileType) | base(IndexType))
    ways = prop_def(DenseArrayBase)
    place = opt_prop_def(DenseArrayBase)
    may_alias = opt_prop_def(UnitAttr)
    result = result_def(TensorType)

    def lines(self, sizes: Sequence[vec.Index]) -> list[Line]:
        return lines_of(self, sizes, self.ways, self.place)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, writes=[self.source])

    def check(self) -> None:
        require(tile_in(self.source).element == buffer_element(self.array), "it does not convert")
        require(self.result.type == self.source.type, "the result has the type of its tensor")
        verify_tap(self, self.ways, self.place)


@irdl_op_definition
class ReleaseOp(AscendOp):
    """Gives the last patch back to its queue."""

    name = "ascend.release"
    halo = operand_def(HaloType)
