"""`hfusion-convert`: from the many spellings of a computation to the one that later passes know.

    %0 = arith.mulf %x, %y : tensor<4xf32>       %e = tensor.empty() : tensor<4xf32>
                                            ==>  %0 = linalg.elemwise_binary {fun = mul}
                                                        ins(%x, %y) outs(%e)

`rules.py` has the rule for each op. An op that cannot be rewritten exactly stays as it is.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.control import blocks_under
from hfusion_py.analysis.support import Checker
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.bufferize import PromotePass
from hfusion_py.passes.convert.rules import convert_ops
from hfusion_py.passes.inline.calls import CallGraph
from hfusion_py.passes.modules import scopes_in


@dataclass(frozen=True)
class ConvertPass(Pass):
    """Rewrite loop bodies, arith on tensors and the rarer ops as named tensor ops."""

    name = "hfusion-convert"
    LEVEL, NEEDS = Level.TENSOR, (PromotePass,)

    def run(self, module: ModuleOp) -> None:
        for _, functions in scopes_in(module):
            calls, checker = CallGraph(functions), Checker(functions)
            for function in calls.live():
                for block in blocks_under(function.body.block):
                    convert_ops(block, checker, functions)
            calls.drop_unused()  # Those that only the body of a loop nest called.
