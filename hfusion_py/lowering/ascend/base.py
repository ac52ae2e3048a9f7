"""The base of the passes that run only for an Ascend chip."""

from abc import abstractmethod
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import target_of
from hfusion_py.targets import AscendTarget


@dataclass(frozen=True)
class AscendPass(Pass):
    LEVEL = Level.VEC

    def applies_to(self, module: ModuleOp) -> bool:
        return isinstance(target_of(module), AscendTarget)

    def run(self, module: ModuleOp) -> None:
        if isinstance(target := target_of(module), AscendTarget):
            self.run_for(module, target)

    @abstractmethod
    def run_for(self, module: ModuleOp, target: AscendTarget) -> None: ...
