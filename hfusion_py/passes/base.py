"""The base class of passes, on which each declares its level of IR and its prerequisites."""

from abc import abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass


class Level(Enum):
    """The IR that a pass takes."""

    ANY = auto()
    TENSOR = auto()
    """The manager skips the pass if the module is already `vec`."""
    VEC = auto()
    """The manager refuses the pass if the module is still tensor IR."""


@dataclass(frozen=True)
class Pass(ModulePass):
    LEVEL: ClassVar[Level] = Level.ANY
    NEEDS: ClassVar[tuple[type["Pass"], ...]] = ()
    """The passes that the manager runs first, if the pipeline has not."""
    UNDOES_NEEDS: ClassVar[bool] = False
    """Whether the pass invalidates the work of earlier ones, so that they must run again."""

    def applies_to(self, module: ModuleOp) -> bool:
        """The manager skips a pass that is for another target, so dumps do not show it."""
        return True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.run(op)

    @abstractmethod
    def run(self, module: ModuleOp) -> None: ...
