"""Of the `llvm` dialect, the one op that Triton leaves behind."""

from xdsl.dialects.builtin import i1
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def

from hfusion_py.dialect.base.syntax import dialect_of


@irdl_op_definition
class AssumeOp(IRDLOperation):
    """A promise to the optimizer, which we do not rely on."""

    name = "llvm.intr.assume"
    condition = operand_def(i1)


Llvm = dialect_of("llvm", globals())
