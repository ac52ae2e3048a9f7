"""`hfusion-to-vec`: plans the kernels of each function, and builds them and their launches."""

from dataclasses import dataclass
from itertools import count

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr

from hfusion_py.analysis.control import blocks_under, is_kernel
from hfusion_py.analysis.support import check_runnable
from hfusion_py.dialect import vec
from hfusion_py.lowering.to_vec.blocks import lower_blocks
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.blas import fit_to_blas
from hfusion_py.passes.bufferize import BufferizePass
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.device import keep_on_device
from hfusion_py.passes.modules import (
    LOWERED,
    functions_of,
    symbol_names,
    target_of,
)
from hfusion_py.passes.rematerialize import RematerializePass
from hfusion_py.passes.sorts import ExpandSortsPass
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class ToVecPass(Pass):
    """Fuse ops into kernels of the vector IR."""

    name = "hfusion-to-vec"
    LEVEL = Level.TENSOR
    NEEDS = (BufferizePass, ExpandSortsPass, RematerializePass, ConvertPass)

    def run(self, module: ModuleOp) -> None:
        target, taken = target_of(module), symbol_names(module)
        for function in functions_of(module):
            check_runnable(function, imperative=not isinstance(target, AscendTarget))
            block = function.body.block
            for inner in blocks_under(block):
                fit_to_blas(inner, through_views=not is_kernel(function))
            if isinstance(target, AscendTarget):
                keep_on_device(block)
            names = (f"{function.sym_name.data}_{number}" for number in count())
            free = (name for name in names if not taken & {name, f"{name}_streamed"})
            kernels = lower_blocks(block, target, free.__next__)
            taken.update(kernel.sym_name.data for kernel in kernels)
            assert function.parent is not None
            function.parent.insert_ops_before(kernels, function)
        module.attributes[vec.TARGET] = StringAttr(target.name)
        module.attributes[LOWERED] = UnitAttr()
