"""What an op tells the analyses about itself: how it fuses, its sizes, and what it indexes."""

from abc import ABCMeta
from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect.base.misuse import explained

Mixed = int | SSAValue
"""A size, offset or stride: known now, or an `index` value."""

Sizes = Sequence[Any]
"""Numbers and symbols, which add and multiply."""


class Pattern(Enum):
    """The part that an op of converted tensor IR can play in a kernel."""

    HOST = auto()
    """It runs on the host, outside any kernel."""
    SCALAR = auto()
    """One value. Each kernel computes it for itself, and so does the host if it needs it."""
    VIEW = auto()
    """Moves no data. Each kernel that reads it changes its own access instead."""
    MAP = auto()
    REDUCE = auto()
    SCAN = auto()
    """Each element of the result depends on its whole row, as in a scan or a sort."""
    INSERT = auto()
    """Writes some of its destination's buffer."""


class Coordinate(NamedTuple):
    """An index into the larger tensor: `offset + stride * i`, along `dim` of the smaller one."""

    dim: int | None
    offset: Mixed = 0
    stride: Mixed = 1


class SizeRules(Protocol):
    """What `result_shape` computes with. Each requirement becomes a check when the program runs."""

    def shape(self, value: SSAValue) -> Sizes: ...

    def index(self, value: Mixed) -> Any: ...

    def sizes(self, values: Sequence[Mixed]) -> Sizes:
        """As `index`, and none may be negative."""

    def require(self, relation: str, sizes: Sizes, what: str) -> None:
        """A relation of `vec.check`."""

    def require_equal(self, left: Sizes, right: Sizes, pair: str) -> None: ...

    def require_inside(self, window: Sizes, what: str) -> None:
        """That a slice fits: `window` is its offset, size and stride, and the axis's extent."""


class ByAncestry(ABCMeta):
    """Passes call `isinstance` all the time, and `ABCMeta`'s is several times slower."""

    __instancecheck__ = type.__instancecheck__


class OpClass(ByAncestry):
    """Users build these ops too, so a constructor that fails says which argument is wrong."""

    if not TYPE_CHECKING:  # Each class keeps the signature of its own `__init__`.

        def __call__(cls, /, *args, **options):
            try:
                return type.__call__(cls, *args, **options)
            except Exception as error:
                raise explained(error, cls, args, options) from None


class TensorOp(Operation, metaclass=OpClass):
    """An op of tensor IR. By default it runs on the host, and writes only its destinations."""

    @property
    def pattern(self) -> Pattern:
        return Pattern.HOST

    @property
    def destinations(self) -> Sequence[SSAValue]:
        """Its last operands, which it writes if they are memrefs, or gives a result for each."""
        return ()

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        """The operands whose elements it reads; the others give only sizes and positions."""
        return self.operands[:1]

    @property
    def coordinates(self) -> Sequence[Coordinate] | None:
        """How a view or an insert indexes each axis; None if it keeps the row-major order."""
        return None

    def result_shape(self, rules: SizeRules) -> Sizes | None:
        """The shape of every result, if it follows from the operands."""
        return rules.shape(self.destinations[0]) if len(self.destinations) == 1 else None


def pattern_of(op: Operation) -> Pattern:
    return op.pattern if isinstance(op, TensorOp) and op.results else Pattern.HOST


def destinations(op: Operation) -> Sequence[SSAValue]:
    return op.destinations if isinstance(op, TensorOp) else ()


def data_operands(op: Operation) -> Sequence[SSAValue]:
    return op.data_operands if isinstance(op, TensorOp) else op.operands
