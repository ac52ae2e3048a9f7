"""What a routine is, and the ways to build one from others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from hfusion_py.numerics.elements import Array, Element

DType = np.dtype[Any]


@dataclass(frozen=True)
class Routine:
    """Called as `call(*ins, out, *temps)`. Temps are contiguous and shaped as `out`."""

    call: Callable[..., object]
    temps: tuple[DType, ...] = ()


class Unknown(Enum):
    SCALAR = "scalar"


UNKNOWN_SCALAR = Unknown.SCALAR

# What is known of an operand: None for a tile, its value, or only that it will be 0-d.
Scalar = Array | Unknown | None
Scalars = Sequence[Scalar]

# Chooses the routine of one function for a type and operands; None if it has no fast one.
Chooser = Callable[[Element, Scalars], Routine | None]


def constant(number: float, dtype: DType | type[np.generic]) -> Array:
    """A 0-d array, which a ufunc takes faster than a Python number."""
    return np.array(number, dtype)


def plain(ufunc: np.ufunc) -> Chooser:
    return lambda element, scalars: Routine(ufunc)


def convert(x: Array, out: Array) -> None:
    """numpy's own conversion."""
    np.copyto(out, x, "unsafe")


def allocating(compute: Callable[..., Array]) -> Routine:
    """The slow way, for what is rare: computes a fresh array and copies it."""

    def call(*arrays: Array) -> None:
        np.copyto(arrays[-1], compute(*arrays[:-1]))

    return Routine(call)


def chain(first: Routine, middle: DType, second: Routine) -> Routine:
    """One routine of a single input after another, through a temp of type `middle`."""
    temps, (run_first, run_second) = share_temps(first, second)

    def call(x: Array, out: Array, between: Array, *shared: Array) -> None:
        run_first(shared, x, between)
        run_second(shared, between, out)

    return Routine(call, (middle, *temps))


def share_temps(*routines: Routine) -> tuple[tuple[DType, ...], list[Callable[..., object]]]:
    """Temps that serve routines run in turn, and each routine as `run(temps, *ins, out)`."""
    pool: list[DType] = []

    def bind(routine: Routine) -> Callable[..., object]:
        places: list[int] = []
        for dtype in routine.temps:
            free = [i for i, held in enumerate(pool) if held == dtype and i not in places]
            places.append(free[0] if free else len(pool))
            if not free:
                pool.append(dtype)
        return lambda temps, *arrays: routine.call(*arrays, *[temps[i] for i in places])

    runs = [bind(routine) for routine in routines]
    return tuple(pool), runs
