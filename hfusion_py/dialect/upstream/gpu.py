"""Of the `gpu` dialect, the one op that Triton leaves behind. xDSL's has no custom form."""

from typing import ClassVar

from xdsl.ir import Dialect
from xdsl.irdl import irdl_op_definition

from hfusion_py.dialect.base.syntax import FormattedOp


@irdl_op_definition
class BarrierOp(FormattedOp):
    """Orders the accesses of one program, which a CPU runs in order anyway."""

    name = "gpu.barrier"
    FORMAT: ClassVar[str] = "attr-dict"


Gpu = Dialect("gpu", [BarrierOp])
