"""Takes out of kernels what no tile can do, and gives it to *routines*.

A routine is a kernel that one class of the headers runs whole, from memory to memory. Its `vec`
form says what it computes, and the numpy backend runs that. The other Ascend passes skip it.
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect import vec
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.routines.scatters import outline_scatters
from hfusion_py.lowering.ascend.routines.sorts import outline_sorts
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature


@dataclass(frozen=True)
class OutlineRoutinesPass(AscendPass):
    """Give sorts of long rows, and scatters of single elements, kernels of their own.

    What the op needs is stored by a kernel before it, unless it is in memory already. A kernel
    after a sort does the rest. If only the call can say whether a row fits UB, the host chooses:

                                              %fits = arith.cmpi ult, %last, %c4096
        vec.launch @top_k(%n, %x, %out)  ==>  vec.launch @top_k(%n, %x, %out) if %fits
                                              vec.launch @top_k_sort(%n, %v, %p, %x) unless %fits
                                              vec.launch @top_k_after(%p, %out) unless %fits
    """

    name = "vec-outline-routines"

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        for outline in (outline_sorts, outline_scatters) * (Feature.SORTING in target.features):
            kernels = vec.kernels_of(module)
            launches = [op for op in module.walk() if isinstance(op, vec.LaunchOp)]
            names = [name for launch in launches for name in launch.kernel_names]
            for launch in launches:
                forms = [kernels.get(name) for name in launch.kernel_names]
                is_new = all(x and not (x.progress or vec.LOCAL in x.attributes) for x in forms)
                if is_new and names.count(launch.kernel_names[0]) == 1:
                    outline(launch, list(filter(None, forms)), target)
