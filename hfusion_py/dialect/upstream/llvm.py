"""Of the `llvm` dialect, the one op that Triton leaves behind. xDSL lacks it."""

from xdsl.dialects.builtin import i1
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def


@irdl_op_definition
class AssumeOp(IRDLOperation):
    """A promise to the optimizer, which we do not rely on."""

    name = "llvm.intr.assume"
    condition = operand_def(i1)


Llvm = Dialect("llvm", [AssumeOp])
