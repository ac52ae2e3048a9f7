"""`hfusion-fuse`: groups tensor ops into kernels, so that their intermediates stay out of memory.

                                            vec.kernel @f_0(%x, %y) sizes [1, 4096] {
    func.func @f(%x) {                        %0 = vec.load(%x)
      %0 = elemwise_unary exp ins(%x)         %1 = vec.map exp(%0)
      %1 = elemwise_binary mul          ==>   %2 = vec.map mul(%1, %0)
             ins(%0, %x)                      vec.store(%2, %y)
      return %1                             }
    }                                       func.func @f(%x) {
                                              %y = vec.alloc [4096]
                                              vec.launch @f_0(%x, %y)
                                              return %y
                                            }

Each block goes through three steps: `prepare` makes its copies explicit, `plan` decides which ops
share a kernel, and `to_vec` builds those kernels and the host code that launches them.
"""

from dataclasses import dataclass, replace
from itertools import count

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Block

from hfusion_py.analysis.control import PROGRAM
from hfusion_py.dialect import vec
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.ascend.programs.fit import FitProgramsPass
from hfusion_py.lowering.fusion.blocks import plan_in_blocks
from hfusion_py.lowering.fusion.column_sums import plan_with_column_sums
from hfusion_py.lowering.fusion.plan import Plan, make_plan
from hfusion_py.lowering.fusion.prepare import prepare
from hfusion_py.lowering.fusion.sink import SinkPass
from hfusion_py.lowering.fusion.to_vec.host import lower_function
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.blocks import isolated_blocks
from hfusion_py.passes.bufferize import BufferizePass
from hfusion_py.passes.checks import CheckSizesPass, CheckSupportPass
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.device import MoveToDevicePass
from hfusion_py.passes.matmuls import SplitMatmulsPass
from hfusion_py.passes.modules import LOWERED, functions_of, symbol_names, target_of
from hfusion_py.passes.rematerialize import RematerializePass
from hfusion_py.passes.sorts import ExpandSortsPass
from hfusion_py.targets import Target

_FORMS = "", "_streamed", "_boxed", "_boxed_streamed"


@dataclass(frozen=True)
class FusePass(Pass):
    """Fuse tensor ops into kernels of the vector IR."""

    name = "hfusion-fuse"
    LEVEL = Level.TENSOR
    NEEDS = (
        *(BufferizePass, ExpandSortsPass, RematerializePass, ConvertPass),
        *(CheckSupportPass, FitProgramsPass, SplitMatmulsPass, MoveToDevicePass),
        *(CheckSizesPass, SinkPass),
    )

    held_row: int = 0
    """A static row of up to this many elements gets no streamed form, whatever the tile."""

    def __post_init__(self) -> None:
        if not isinstance(self.held_row, int) or self.held_row < 0:
            raise HFusionError(f"held-row must be a whole number from 0 up, not {self.held_row!r}")

    def run(self, module: ModuleOp) -> None:
        target, taken = target_of(module), symbol_names(module)
        target = replace(target, held_row=self.held_row) if self.held_row else target
        for function in functions_of(module):
            names = (f"{function.sym_name.data}_{number}" for number in count())
            free = (name for name in names if taken.isdisjoint(name + end for end in _FORMS))
            kernels, own = [], _local(target) if PROGRAM in function.attributes else target
            for block in isolated_blocks(function.body.block):
                plan = _plan(block, own)
                kernels += lower_function(block, plan, plan_in_blocks(block, plan), free.__next__)
            taken.update(kernel.sym_name.data for kernel in kernels)
            assert function.parent is not None
            function.parent.insert_ops_before(kernels, function)
        module.attributes[vec.TARGET] = StringAttr(target.name)
        module.attributes[LOWERED] = UnitAttr()


def _local(target: Target) -> Target:
    """Windows, halos and boxes are ways to use the DMA, which a program's kernels do not."""
    return replace(target, masks=False, halos=False, boxes=False, accumulates=False, is_local=True)


def _plan(block: Block, target: Target) -> Plan:
    return plan_with_column_sums(block, make_plan(block, prepare(block), target))
