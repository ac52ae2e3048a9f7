"""Of the `gpu` dialect, the one op that Triton leaves behind."""

from xdsl.irdl import IRDLOperation, irdl_op_definition

from hfusion_py.dialect.base.syntax import dialect_of


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """Orders the accesses of one program, which a CPU runs in order anyway."""

    name = "gpu.barrier"
    assembly_format = "attr-dict"


Gpu = dialect_of("gpu", globals())
