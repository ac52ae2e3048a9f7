"""The base of the passes that run only for an Ascend chip."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect import vec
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


@dataclass(frozen=True)
class KernelPass(AscendPass):
    """A step of legalization. It rewrites each kernel once, so a pipeline can resume anywhere."""

    REACHES: ClassVar[vec.Progress]

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        order = [None, *vec.Progress]
        for kernel in vec.kernels_of(module).values():
            if order.index(kernel.progress) < order.index(self.REACHES):
                self.rewrite(kernel, target)
                kernel.progress = self.REACHES

    @abstractmethod
    def rewrite(self, kernel: vec.KernelOp, target: AscendTarget) -> None: ...
