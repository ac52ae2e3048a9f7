"""xDSL's `cf` ops. `hfusion-desugar` rewrites the branches as `scf`."""

from xdsl.dialects import cf as stock
from xdsl.dialects.cf import BranchOp, ConditionalBranchOp
from xdsl.ir import Dialect, SSAValue

from hfusion_py.dialect.interfaces import OpClass


class AssertOp(stock.AssertOp, metaclass=OpClass):
    """Refuses the call with `msg` unless the condition holds, as `hfusion.assert` does."""

    def __init__(self, condition: SSAValue, message: str) -> None:
        super().__init__(condition, message)

    @property
    def condition(self) -> SSAValue:
        return self.arg


Cf = Dialect("cf", [AssertOp, BranchOp, ConditionalBranchOp])
