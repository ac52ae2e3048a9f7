"""The attributes that the Ascend passes leave on a kernel and its ops. No others verify there."""

from enum import auto

from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IntegerAttr, StringAttr, UnitAttr
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Operation, SpacedOpaqueSyntaxAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.str_enum import StrEnum

from hfusion_py.dialect.locations import error_at
from hfusion_py.errors import did_you_mean


class Progress(StrEnum):
    """The last of the legalizing passes that a kernel has been through, in their order."""

    DECOMPOSED = auto()
    SUMMED = auto()
    CONTRACTED = auto()
    PLACED = auto()
    STAGED = auto()
    LEGAL = auto()


@irdl_attr_definition
class ProgressAttr(EnumAttribute[Progress], SpacedOpaqueSyntaxAttribute):
    name = "vec.progress"


ON_KERNELS: dict[str, type[Attribute]] = {
    "progress": ProgressAttr,
    "slots": ArrayAttr,
    **dict.fromkeys(("slides", "stands_in"), DenseArrayBase),
    **dict.fromkeys(("fast_math", "local", "routine", "split"), UnitAttr),
    **dict.fromkeys(("tile_elements", "tile_rows", "tile_columns", "queue_depth"), IntegerAttr),
}
ON_OPS: dict[str, type[Attribute]] = {
    **dict.fromkeys(("call", "origin"), StringAttr),
    **dict.fromkeys(("slot", "stage", "partition", "halo", "fill"), IntegerAttr),
    **dict.fromkeys(("ways", "place"), DenseArrayBase),
    **dict.fromkeys(("address", "shared", "scalar_loop", "summed_in_ub"), UnitAttr),
    **dict.fromkeys(("contract", "contracted", "high_precision"), UnitAttr),
}


def verify_marks(op: Operation, allowed: dict[str, type[Attribute]]) -> None:
    """A name with a dot in it belongs to another dialect."""
    for name, value in op.attributes.items():
        if "." not in name and name not in allowed:
            raise error_at(op, f"{op.name} has no attribute '{name}'", did_you_mean(name, allowed))
        if not isinstance(value, allowed.get(name, Attribute)):
            raise error_at(op, f"{op.name}: '{name}' must be a {allowed[name].name}")
