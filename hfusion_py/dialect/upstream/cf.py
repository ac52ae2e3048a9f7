"""The `cf` dialect. The branches are xDSL's own; `hfusion-desugar` rewrites them as `scf`."""

from xdsl.dialects.builtin import StringAttr, i1
from xdsl.dialects.cf import BranchOp as BranchOp
from xdsl.dialects.cf import ConditionalBranchOp as ConditionalBranchOp
from xdsl.ir import SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, prop_def

from hfusion_py.dialect.base.syntax import dialect_of


@irdl_op_definition
class AssertOp(IRDLOperation):
    """Refuses the call with `msg` unless the condition holds."""

    name = "cf.assert"

    condition = operand_def(i1)
    msg = prop_def(StringAttr)

    assembly_format = "$condition `,` $msg attr-dict"

    def __init__(self, condition: SSAValue, message: str) -> None:
        super().__init__(operands=[condition], properties={"msg": StringAttr(message)})


Cf = dialect_of("cf", globals())
