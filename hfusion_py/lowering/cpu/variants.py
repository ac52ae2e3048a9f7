"""`vec-native-variant`."""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, StringAttr

from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import TYPICAL_SIZE, value_at
from hfusion_py.dialect import vec
from hfusion_py.lowering.cpu.schedule import schedule
from hfusion_py.lowering.cpu.streams import Stages
from hfusion_py.passes.base import Level, Pass


@dataclass(frozen=True)
class VariantPass(Pass):
    """Note on each launch the variant of native code that runs if every dynamic size is `size`."""

    name = "vec-native-variant"
    LEVEL = Level.VEC

    size: int = TYPICAL_SIZE
    vector_bits: int = 512

    def run(self, module: ModuleOp) -> None:
        kernels, shapes = vec.kernels_of(module), Shapes()
        for launch in module.walk():
            if isinstance(launch, vec.LaunchOp) and (
                kernel := kernels.get(launch.kernel_names[-1])
            ):
                passed = launch.arguments[: len(kernel.index_args)]
                indices = [value_at(shapes.index(value), self.size) for value in passed]
                chosen = schedule(Stages(kernel), indices, self.vector_bits)
                text = f"{chosen.variant}; tasks of {'x'.join(map(str, chosen.extents))}"
                launch.attributes["native_variant"] = StringAttr(text)
