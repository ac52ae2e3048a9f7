"""`program[grid](*args)`: checks a Triton kernel's own arguments, and adds those of its launch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from operator import index
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i32

from hfusion_py.analysis.control import GRID_ARGUMENTS, is_kernel
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import I8, Array
from hfusion_py.reference.frame import Held
from hfusion_py.reference.views import MemRefView
from hfusion_py.runtime.arguments import Parameter

Grid = tuple[int, int, int]
_FOR_THE_VENDOR = ("SyncBlockLockArgIdx", "WorkspaceArgIdx")


class Pointer(NamedTuple):
    """An argument that points into a buffer, so that a kernel may reach back from it."""

    buffer: Array
    start: int
    is_own: Array | None = None
    """For each element of the buffer, whether it is the tensor's. Only the sanitizer reads it."""


def own_arguments(function: FuncOp) -> list[int]:
    """The numbers of the arguments that the kernel's author wrote."""
    name = f"@{function.sym_name.data}"
    if not is_kernel(function):
        hint = "only a function with the attribute global_kernel has one; call this one directly"
        raise error_at(function, f"{name} has no launch grid", hint)
    types = function.function_type
    if types.outputs or types.inputs.data[-GRID_ARGUMENTS:] != (i32,) * GRID_ARGUMENTS:
        raise error_at(function, f"{name} must end in six i32 arguments and return nothing")
    marks = (function.attributes.get(key) for key in _FOR_THE_VENDOR)
    hidden = {mark.value.data for mark in marks if isinstance(mark, IntegerAttr)}
    return [n for n in range(len(types.inputs) - GRID_ARGUMENTS) if n not in hidden]


def own_parameters(function: FuncOp) -> list[Parameter]:
    arguments = [function.args[number] for number in own_arguments(function)]
    return [Parameter.of(f"argument {n}", a.type, a.name_hint) for n, a in enumerate(arguments)]


def checked_grid(grid: Any) -> Grid:
    try:
        x, y, z, *rest = *map(index, grid if isinstance(grid, tuple | list) else [grid]), 1, 1
    except (TypeError, ValueError):
        rest = [0] * 3
    if len(rest) > 2 or not all(0 <= n < 2**31 for n in (x, y, z)) or x * y * z >= 2**62:
        raise HFusionError(f"a grid is one to three whole numbers below 2^31, not {grid!r}")
    return x, y, z


class Launcher:
    """Unlike a call, a launch works on its arrays where they lie, even if they overlap."""

    def __init__(
        self,
        function: FuncOp,
        written: Sequence[int],
        launch: Callable[[Sequence[Held], Grid], object],
    ) -> None:
        self._name, self._launch, self._written = function.sym_name.data, launch, written
        self._own = dict(zip(own_arguments(function), own_parameters(function), strict=True))
        others = [Parameter.of("", argument.type) for argument in function.args[:-GRID_ARGUMENTS]]
        self._blanks = [np.zeros([n or 0 for n in p.shape], p.element.dtype) for p in others]

    def __call__(self, grid: Grid, *args: Any) -> None:
        arrays = self.accepted(args)
        try:
            if prod(grid):
                self._launch(arrays, grid)
        except MemoryError as error:
            raise HFusionError(f"@{self._name} ran out of memory: {error}") from None

    def accepted(self, args: Sequence[Any]) -> list[Held]:
        """All the function's arguments but those of the grid."""
        if len(args) != len(self._own):
            types = ", ".join(parameter.type for parameter in self._own.values())
            raise HFusionError(
                f"@{self._name} takes {len(self._own)} argument(s), but got {len(args)}",
                hint=f"its arguments are ({types}); constexprs, None and 1 are compiled in",
            )
        arrays: list[Held] = list(self._blanks)
        for (number, parameter), given in zip(self._own.items(), args, strict=True):
            array = _accept(parameter, given.buffer if isinstance(given, Pointer) else given)
            arrays[number] = array
            if isinstance(given, Pointer) and (given.start or given.is_own is not None):
                start, rest = given.start, (array.size - given.start,)
                arrays[number] = MemRefView(array, start, rest, (1,), True, start, given.is_own)
            if number in self._written and not array.flags.writeable:
                raise parameter.error("is read-only, but the program writes it")
        return arrays


def _accept(parameter: Parameter, given: Any) -> Array:
    if parameter.is_memref and parameter.shape == (None,):  # A pointer: any dense array will do.
        array = parameter.as_array(given)
        if array.dtype == bool and parameter.element == I8:
            array = array.view(np.int8)
        array = replace(parameter, shape=array.shape).accept(array) if array.ndim != 1 else array
        if not array.flags.c_contiguous:
            raise parameter.error("is a pointer, so its array must be contiguous")
        given = array.reshape(-1)
    array = parameter.accept(given)
    if not parameter.is_laid_out(array):
        if parameter.is_memref:
            raise parameter.error(f"must be aligned, and laid out as {parameter.type} says")
        array = np.array(array, parameter.element.dtype, order="C")
    return array
