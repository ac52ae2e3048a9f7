"""The types and enumerations of `ascend`."""

from __future__ import annotations

from enum import auto

from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Data, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.ir import SpacedOpaqueSyntaxAttribute as Spaced
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from hfusion_py.dialect.vec import Role, Shape, TileType
from hfusion_py.targets.instructions import Part


@irdl_attr_definition
class TensorType(Data[TileType | None], TypeAttribute):
    """A `LocalTensor`: UB that holds a tile, as `<f32, full>`, or untyped `<>` bytes."""

    name = "ascend.tensor"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TileType | None:
        start = parser.pos
        parser.parse_punctuation("<")
        if parser.parse_optional_punctuation(">"):
            return None
        parser._resume_from(start)
        return TileType.of(*TileType.parse_parameter(parser))

    def print_parameter(self, printer: Printer) -> None:
        if self.data is None:
            printer.print_string("<>")
        else:
            self.data.print_parameter(printer)


BYTES = TensorType(None)


def tile_in(tensor: SSAValue) -> TileType:
    if not isinstance(tensor.type, TensorType) or tensor.type.data is None:
        raise VerifyException(f"expected a tensor that holds a tile, not {tensor.type}")
    return tensor.type.data


@irdl_attr_definition
class QueueType(ParametrizedAttribute, TypeAttribute):
    name = "ascend.queue"


@irdl_attr_definition
class BufferType(ParametrizedAttribute, TypeAttribute):
    name = "ascend.buffer"


@irdl_attr_definition
class PartsType(ParametrizedAttribute, TypeAttribute):
    name = "ascend.parts"


@irdl_attr_definition
class SumsType(ParametrizedAttribute, TypeAttribute):
    name = "ascend.sums"


@irdl_attr_definition
class TableType(ParametrizedAttribute, TypeAttribute):
    name = "ascend.table"


@irdl_attr_definition
class HaloType(ParametrizedAttribute, TypeAttribute):
    name = "ascend.halo"


class Pipe(StrEnum):
    """The units of a core. Each runs its own instructions in order, beside the others."""

    SCALAR = auto()
    VECTOR = auto()
    LOAD = auto()
    STORE = auto()
    ALL = auto()


class Atomic(StrEnum):
    ADD = auto()
    MAX = auto()
    MIN = auto()


class Condition(StrEnum):
    TRUE = auto()  # its operand is
    FOREIGN = auto()  # the row that its operand indexes is another core's to store
    HAS_TILES = auto()  # this core has any
    FIRST_TILE = auto()  # of this core; or given axes, also the first along all of those
    NO_STEPS = auto()  # the reduced axes are empty
    LATER_STEP = auto()  # not the first of this part
    SPLIT = auto()  # the host has cut the steps into parts
    FIRST_PART = auto()
    LATER_PART = auto()
    IN_PHASE = auto()  # the given one
    UNTIL_PHASE = auto()  # the given one, or an earlier


@irdl_attr_definition
class PipeAttr(EnumAttribute[Pipe], Spaced):
    name = "ascend.pipe"


@irdl_attr_definition
class AtomicAttr(EnumAttribute[Atomic], Spaced):
    name = "ascend.atomic"


@irdl_attr_definition
class ConditionAttr(EnumAttribute[Condition], Spaced):
    name = "ascend.condition"


@irdl_attr_definition
class PartAttr(EnumAttribute[Part], Spaced):
    name = "ascend.part"


@irdl_attr_definition
class RoleAttr(EnumAttribute[Role], Spaced):
    name = "ascend.role"


@irdl_attr_definition
class ShapeAttr(EnumAttribute[Shape], Spaced):
    name = "ascend.shape"
