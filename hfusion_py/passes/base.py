"""What a pass states about its place in a pipeline."""

from abc import abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


class Level(Enum):
    ANY = auto()
    TENSOR = auto()
    """Once the module is `vec`, the pass has nothing left to do."""
    VEC = auto()
    """Until then, the pass is refused."""


@dataclass(frozen=True)
class Pass(ModulePass):
    LEVEL: ClassVar[Level] = Level.ANY
    NEEDS: ClassVar[tuple[type["Pass"], ...]] = ()
    """The passes that the manager runs first, if the pipeline has not."""
    UNDOES_NEEDS: ClassVar[bool] = False

    def applies_to(self, module: ModuleOp) -> bool:
        """The manager skips a pass that is for another target, so dumps do not show it."""
        return True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.run(op)

    @abstractmethod
    def run(self, module: ModuleOp) -> None: ...
