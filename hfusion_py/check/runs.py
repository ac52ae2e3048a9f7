"""Calls a program without changing its inputs."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect.names import clone_module, name_argument
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.numerics.elements import Array
from hfusion_py.passes.bufferize import PromotePass
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.inline import InlinePass
from hfusion_py.passes.modules import find_entry, is_lowered, keep_only
from hfusion_py.runtime.grid import own_arguments

_SECONDS, _MOST_RUNS = 0.5, 1000


def converted(module: ModuleOp, entry: str) -> tuple[ModuleOp, FuncOp]:
    """A copy of the function in which each op makes one value, from values."""
    module = clone_module(module)
    function = find_entry(module, entry)
    keep_only(module, function)
    if not is_lowered(module):
        for one in InlinePass(), PromotePass(), ConvertPass():  # The user's dumps leave these out.
            one.run(module)
    return module, function


def as_launched(kernel: FuncOp) -> tuple[ModuleOp, FuncOp]:
    """An empty function with the arguments that a launch of a Triton kernel takes."""
    own = [kernel.args[number] for number in own_arguments(kernel)]
    function = FuncOp(kernel.sym_name.data, ([argument.type for argument in own], []))
    function.body.block.add_op(ReturnOp())
    function.location = kernel.location
    for new, old in zip(function.args, own, strict=True):
        name_argument(new, None if re.fullmatch(r"arg\d+", old.name_hint or "") else old.name_hint)
    return ModuleOp([function]), function


def fresh_memrefs(function: FuncOp, inputs: Sequence[Array]) -> list[Array]:
    pairs = zip(function.args, inputs, strict=True)
    return [array.copy() if is_memref(argument.type) else array for argument, array in pairs]


def memrefs_among(function: FuncOp, arrays: Sequence[Array]) -> list[Array]:
    return [arrays[argument.index] for argument in function.args if is_memref(argument.type)]


def outputs_of(
    program: Callable[..., Any], function: FuncOp, inputs: Sequence[Array]
) -> list[Array]:
    """The results, and then each memref argument as the run leaves it."""
    arrays = fresh_memrefs(function, inputs)
    returned = program(*arrays)
    results = [] if returned is None else returned if isinstance(returned, tuple) else [returned]
    return [*results, *memrefs_among(function, arrays)]


def time_runs(
    program: Callable[..., Any], function: FuncOp, inputs: Sequence[Array]
) -> list[float]:
    """The seconds that each of several calls took. Every call allocates its own results."""
    seconds: list[float] = []
    deadline = time.perf_counter() + _SECONDS
    while not seconds or (time.perf_counter() < deadline and len(seconds) < _MOST_RUNS):
        arrays = fresh_memrefs(function, inputs)
        start = time.perf_counter()
        program(*arrays)
        seconds.append(time.perf_counter() - start)
    return seconds
