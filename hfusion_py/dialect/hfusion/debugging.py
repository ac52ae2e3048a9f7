"""`hfusion.print`, `assert` and `barrier`. They state no effects, so nothing drops them."""

from typing import ClassVar

from xdsl.dialects.builtin import BoolAttr, StringAttr
from xdsl.irdl import ParsePropInAttrDict, irdl_op_definition, operand_def, prop_def

from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.syntax import FormattedOp
from hfusion_py.dialect.types import element_of

CHECKED = "hfusion.checked"
"""Marks an assertion that is already checked by the kernel that computes its condition."""


class DebuggingOp(FormattedOp):
    """Runs in every call, in program order."""


@irdl_op_definition
class PrintOp(DebuggingOp):
    name = "hfusion.print"
    FORMAT: ClassVar[str] = "$prefix attr-dict $value `:` type($value)"

    value = operand_def()
    prefix = prop_def(StringAttr)
    hex = prop_def(BoolAttr)

    irdl_options = (ParsePropInAttrDict(),)


@irdl_op_definition
class AssertOp(DebuggingOp):
    """Refuses the call with `msg` if any element is 0."""

    name = "hfusion.assert"
    FORMAT: ClassVar[str] = "$msg attr-dict $condition `:` type($condition)"

    condition = operand_def()
    msg = prop_def(StringAttr)

    def verify_(self) -> None:
        if not element_of(self.condition.type).is_int:
            raise Invalid(f"the condition must be of integers, not {self.condition.type}")


@irdl_op_definition
class BarrierOp(DebuggingOp):
    name = "hfusion.barrier"
    FORMAT: ClassVar[str] = "attr-dict"
