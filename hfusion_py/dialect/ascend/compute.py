"""Vector instructions, and the scalar unit's access to UB.

Scalars are values of `!vec.tile<T, scalar>`, on which `vec.constant`, `vec.map`, `vec.cast`,
`vec.reinterpret` and `vec.index` compute.
"""

from typing import ClassVar

from xdsl.dialects.builtin import IntAttr, StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    base,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, Effects
from hfusion_py.dialect.ascend.types import PartAttr, Pipe, TensorType, tile_in
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.targets import TARGETS, AscendTarget
from hfusion_py.targets.instructions import Instruction, Part


def chip_of(op: AscendOp) -> AscendTarget:
    name = getattr(op.get_toplevel_object(), "attributes", {}).get(vec.TARGET)
    chip = TARGETS.get(name.data) if isinstance(name, StringAttr) else None
    require(isinstance(chip, AscendTarget), "the module's target is not an Ascend chip")
    assert isinstance(chip, AscendTarget)
    return chip


@irdl_op_definition
class CallOp(AscendOp):
    """`ascend.call "mul f32 scalar_last"(%out, %x, %factor)`: an instruction of the chip's table.

    The operands are those that the instruction's text names, destination first. `part` picks
    another of its texts, and `origin` is the step of the program that the call belongs to.
    """

    name = "ascend.call"
    LABEL: ClassVar[str] = "mnemonic"
    mnemonic = prop_def(StringAttr)
    arguments = var_operand_def(base(TensorType) | base(vec.TileType))
    part = opt_prop_def(PartAttr)
    stride = opt_prop_def(IntAttr)
    lane = opt_prop_def(IntAttr)
    plane_bytes = opt_prop_def(IntAttr)
    axis = opt_prop_def(IntAttr)
    origin = opt_prop_def(StringAttr)

    @property
    def instruction(self) -> Instruction:
        return chip_of(self).instructions[self.mnemonic.data]

    @property
    def which(self) -> Part:
        return Part.CALL if self.part is None else self.part.data

    @property
    def named_operands(self) -> dict[str, SSAValue]:
        return dict(zip(self.instruction.operands(self.which), self.arguments, strict=True))

    @property
    def effects(self) -> Effects:
        named, joins = self.named_operands, self.which is Part.JOIN
        kept = {"out"} if joins else set() if self.instruction.spoils else {"x", "y", "z", "planes"}
        tensors = {name: x for name, x in named.items() if isinstance(x.type, TensorType)}
        writes = [x for name, x in tensors.items() if name not in kept]
        return Effects(Pipe.VECTOR, list(tensors.values()), writes, waits=joins)

    def check(self) -> None:
        chip, mnemonic = chip_of(self), self.mnemonic.data
        require(mnemonic in chip.instructions, f"{chip.name} has no instruction '{mnemonic}'")
        text, names = self.instruction.text_of(self.which), self.instruction.operands(self.which)
        require(text, f"'{mnemonic}' has no {self.which} part")
        require(len(names) == len(self.arguments), f"'{mnemonic}' takes {', '.join(names)}")
        for name, value in self.named_operands.items():
            is_scalar = f"{{{name}.scalar" in text or name == "identity"
            require(is_scalar or isinstance(value.type, TensorType), f"{name} must be in UB")
            if isinstance(value.type, TensorType) and name not in ("tmp", "planes"):
                tile_in(value)
        for name in "stride", "lane", "plane_bytes", "axis":
            require(f"{{{name}}}" not in text or name in self.properties, f"it needs a {name}")


@irdl_op_definition
class GetOp(AscendOp):
    """The current lane of a tensor.

    Given `first`, it is the lane before that one along the reduced axis, or `first` if none is.
    """

    name = "ascend.get"
    tensor = operand_def(TensorType)
    first = opt_operand_def(vec.TileType)
    result = result_def(vec.TileType)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.SCALAR, [self.tensor])

    def check(self) -> None:
        require(tile_in(self.tensor).element == self.result.type.element, "it does not convert")


@irdl_op_definition
class SetOp(AscendOp):
    """Writes the current lane of a tensor."""

    name = "ascend.set"
    tensor = operand_def(TensorType)
    value = operand_def(vec.TileType)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.SCALAR, writes=[self.tensor])

    def check(self) -> None:
        element = vec.tile_of(self.value).element
        require(tile_in(self.tensor).element == element, "it does not convert")
