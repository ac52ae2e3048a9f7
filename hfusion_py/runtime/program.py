"""What `compile` returns: argument checks, layouts and overlaps around a backend's executable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from hfusion_py.dialect.layouts import overlaps_itself
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.arguments import Parameter
from hfusion_py.runtime.copies import Copy
from hfusion_py.runtime.grid import Grid, Launcher, checked_grid, own_arguments
from hfusion_py.runtime.launches import Listing

if TYPE_CHECKING:
    from hfusion_py.simulator.profile import Profile

_OVERLAP_EFFORT = 10_000


class Fresh(list[Array]):
    """New `outs` of the right shapes. The caller drops them if the run is refused."""


class Executable(Protocol):
    written: list[int]
    """The numbers of the memref arguments that a run may write."""

    def run(self, args: list[Array], outs: Sequence[Array | None] | None) -> list[Array]:
        """Runs the function. Each array must be laid out as its type says.

        No array that is written may overlap another.

        A result is fresh, or its entry of `outs`, or a memref argument. If a run is refused, as
        it is when an entry of `outs` has the wrong shape, nothing has been written.
        """
        ...


def parameters_of(function: FuncOp) -> tuple[list[Parameter], list[Parameter]]:
    """The arguments and the results."""
    given = {n: attrs.data for n, attrs in enumerate(function.arg_attrs or ())}
    try:
        return (
            [
                Parameter.of(f"argument {a.index}", a.type, a.name_hint, given.get(a.index, ()))
                for a in function.args
            ],
            [Parameter.of(f"out[{n}]", t) for n, t in enumerate(function.function_type.outputs)],
        )
    except HFusionError as error:
        raise HFusionError(error.message, location_of(function), error.hint) from None


def check_out_shapes(outs: Sequence[Array | None], shapes: Sequence[tuple[int, ...]]) -> None:
    for number, (out, shape) in enumerate(zip(outs, shapes, strict=True)):
        if out is not None and out.shape != shape:
            raise HFusionError(f"out[{number}] has shape {out.shape}, but the result has {shape}")


class Launch:
    """`program[grid]`."""

    def __init__(self, launcher: Launcher, executable: Executable, grid: Grid) -> None:
        self._launcher, self._executable, self._grid = launcher, executable, grid

    def __call__(self, *args: Any) -> None:
        self._launcher(self._grid, *args)

    def profile(self, *args: Any) -> Profile:
        """Launches it on the CPU model, which counts its work and estimates its time."""
        if (run := getattr(self._executable, "profile", None)) is None:
            raise HFusionError(
                "only ascendc-sim profiles a launch", hint="compile with that backend"
            )
        profile: Profile = run(self._launcher.accepted(args), self._grid)
        return profile


class Program:
    """A compiled function. It may be called from several threads, after `fork`, and pickled."""

    def __init__(
        self,
        function: FuncOp,
        backend: str,
        executable: Executable,
        copy: Copy,
        recipe: Callable[[], tuple[Callable[..., Program], tuple[Any, ...]]] | None = None,
    ) -> None:
        self._name, self.backend = function.sym_name.data, backend
        self._function = function
        self._inputs, self._results = parameters_of(function)
        self._executable, self._copy, self._recipe = executable, copy, recipe
        self._usual = [(n, p.element.dtype, p.shape) for n, p in enumerate(self._inputs)]
        self._has_gaps = any(p.strides for p in self._inputs)
        self._unsigned = any(p.dtype != p.element.dtype for p in self._results)

    def __repr__(self) -> str:
        inputs, results = (", ".join(p.type for p in ps) for ps in (self._inputs, self._results))
        return f"<program @{self._name}({inputs}) -> ({results})>"

    def __reduce__(self) -> tuple[Callable[..., Program], tuple[Any, ...]]:
        assert self._recipe is not None
        return self._recipe()

    def __getitem__(self, grid: Any) -> Launch:
        """Launches a Triton kernel, given its own arguments: `program[grid](*args)`."""
        return Launch(self._launcher, self._executable, checked_grid(grid))

    @cached_property
    def _launcher(self) -> Launcher:
        own_arguments(self._function)
        launch = getattr(self._executable, "launch")  # noqa: B009  Every backend has it for a kernel.
        return Launcher(self._function, self._executable.written, launch)

    def __call__(self, *args: Any, out: Any = None) -> Any:
        """No result gives None, one an array, and several a tuple; `out` is given likewise."""
        if len(args) != len(self._inputs):
            raise HFusionError(
                f"@{self._name} takes {len(self._inputs)} argument(s), but got {len(args)}",
                hint=f"its arguments are ({', '.join(p.type for p in self._inputs)})",
            )
        return self.run([*args], out)

    def run(self, arrays: list[Any], out: Any = None) -> Any:
        """A call, with one entry for each argument. The list may be changed."""
        dense = not self._has_gaps
        for number, dtype, shape in self._usual:
            array = arrays[number]
            if type(array) is not np.ndarray or array.dtype is not dtype or array.shape != shape:
                array = arrays[number] = self._inputs[number].accept(array)
                dense = dense and array.dtype.isnative
            flags = array.flags
            dense = dense and flags.c_contiguous and flags.aligned
        try:
            if dense and out is None and not self._executable.written:
                results = self._executable.run(arrays, None)
            else:
                results = self._run_staged(arrays, out)
        except MemoryError as error:
            raise HFusionError(f"@{self._name} ran out of memory: {error}") from None
        if out is not None:
            return (
                tuple(out) if len(results) > 1 else out[0] if isinstance(out, tuple | list) else out
            )
        if self._unsigned:
            results = [a.view(p.dtype) for a, p in zip(results, self._results, strict=True)]
        return results[0] if len(results) == 1 else tuple(results) or None

    def run_into(self, arrays: list[Array], outs: Fresh) -> None:
        """Skips the checks: the caller guarantees the preconditions of `Executable.run`."""
        for out, result in zip(outs, self._executable.run(arrays, outs), strict=True):
            if result is not out:
                self._copy(out, result)

    def listing(self, arrays: list[Array]) -> Listing | None:
        """As `HostFunction.listing`. None for any other executable."""
        make = getattr(self._executable, "listing", None)
        return make(arrays) if make else None

    def _run_staged(self, arrays: list[Array], out: Any) -> list[Array]:
        """Runs on dense copies of the arrays that are not dense, or that overlap a written one."""
        outs = self._accept_outs(out)
        written = [(self._inputs[n], arrays[n]) for n in self._executable.written]
        written += zip(self._results, outs, strict=False)
        _check_writable(written)

        def is_usable(parameter: Parameter, array: Array, others: Sequence[Array]) -> bool:
            shares = any(np.may_share_memory(array, other) for other in others)
            return parameter.is_laid_out(array) and not shares

        def stage(number: int) -> None:
            staged[number] = self._inputs[number].empty(arrays[number].shape)
            self._copy(staged[number], arrays[number])

        staged = list(arrays)
        for number, (parameter, array) in enumerate(zip(self._inputs, arrays, strict=True)):
            others = [*arrays[:number], *arrays[number + 1 :]]
            if not is_usable(parameter, array, others * (number in self._executable.written)):
                stage(number)
        pairs = zip(self._results, outs, strict=False)
        direct = [out if is_usable(p, out, staged) and not p.strides else None for p, out in pairs]
        if any(stand_in is not array for stand_in, array in zip(direct, outs, strict=True)):
            # The shapes of `outs` are then checked only after the run, so stage every write.
            direct = [None] * len(outs)
            for number in self._executable.written:
                if staged[number] is arrays[number]:
                    stage(number)

        results = self._executable.run(staged, direct or None)
        if outs:
            check_out_shapes(outs, [result.shape for result in results])
            # A result may be a memref argument, which the copies below could overwrite.
            results = [
                result.copy() if result is not out and _is_among(result, arrays) else result
                for result, out in zip(results, outs, strict=True)
            ]
        updates = [(arrays[number], staged[number]) for number in self._executable.written]
        for dest, source in (*updates, *zip(outs, results, strict=False)):
            if dest is not source:
                self._copy(dest, source)
        originals = {id(stand_in): array for stand_in, array in zip(staged, arrays, strict=True)}
        return [originals.get(id(result), result) for result in results]

    def _accept_outs(self, out: Any) -> list[Array]:
        if out is None:
            return []
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(self._results) or not given:
            count = len(self._results)
            raise HFusionError(f"@{self._name} has {count} result(s), but out= has {len(given)}")
        for parameter, array in zip(self._results, given, strict=True):
            if isinstance(array, int | float | np.generic):
                raise parameter.error("is a number, which cannot be written", "pass a 0-d array")
        return [p.accept(array) for p, array in zip(self._results, given, strict=True)]


def _is_among(array: Array, arrays: Sequence[Array]) -> bool:
    return any(array is other for other in arrays)


def _check_writable(written: Sequence[tuple[Parameter, Array]]) -> None:
    for number, (parameter, array) in enumerate(written):
        if not array.flags.writeable:
            raise parameter.error("is read-only, but the program writes it")
        if not array.flags.c_contiguous and overlaps_itself(
            array.shape, array.strides, array.itemsize
        ):
            raise parameter.error("is written, but several of its elements share memory")
        for other, earlier in written[:number]:
            if overlap(array, earlier):
                raise parameter.error(f"overlaps {other.label}, and both are written")


def overlap(left: Array, right: Array) -> bool:
    try:
        return bool(np.shares_memory(left, right, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
