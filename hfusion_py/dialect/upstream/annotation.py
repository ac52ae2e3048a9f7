"""The vendor's `annotation` dialect."""

from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    ParsePropInAttrDict,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    var_operand_def,
)

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.faults import Invalid


@irdl_op_definition
class MarkOp(syntax.FormattedOp):
    """Attaches attributes, or `values` under `keys`, to a value. `hfusion.CastOp` reads them."""

    name = "annotation.mark"
    FORMAT: ClassVar[str] = (
        "$source attr-dict (`keys` `=` $keys^)? "
        "(`values` `=` ` ` `[` $values^ `:` type($values) `]`)? `:` type($source)"
    )

    source = operand_def()
    values = var_operand_def()
    keys = opt_prop_def(ArrayAttr[StringAttr])
    effects = opt_prop_def(ArrayAttr[StringAttr])

    irdl_options = (ParsePropInAttrDict(),)

    def verify_(self) -> None:
        if len(self.keys or ()) != len(self.values):
            raise Invalid("needs one key for each value")


Annotation = Dialect("annotation", [MarkOp])
