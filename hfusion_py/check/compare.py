"""Compares a backend's outputs with the reference, and finds the first op that differs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from hfusion_py.check.rounding import noisy_outputs
from hfusion_py.check.runs import converted, outputs_of
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_memref, is_shaped, shape_of
from hfusion_py.dialect.upstream import bufferization
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.compare import Tolerance, default_tolerance
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.passes.modules import find_entry

Compile = Callable[[ModuleOp], Callable[..., Any]]

_CHUNK = 1 << 20
_FRUITLESS_TRIALS = 8
_PROBED_ELEMENTS = 1 << 26
"""How many elements of intermediate values one run keeps."""


@dataclass
class Comparison:
    """One output, compared with the reference's."""

    actual: Array
    expected: Array
    tolerance: Tolerance
    wrong: Array
    """The flat indices of the elements that are wrong."""
    excused: int = 0
    """How many others are outside the tolerance, but by an amount that rounding explains."""

    def first_departure(self) -> str:
        if self.actual.shape != self.expected.shape:
            return f"its shape is {self.actual.shape}, and the reference's {self.expected.shape}"
        index = np.unravel_index(self.wrong[0], self.actual.shape)
        return (
            f"at index {[int(n) for n in index]} it gives {_digits(self.actual[index])}, "
            f"and the reference {_digits(self.expected[index])}"
        )

    def extent(self) -> str:
        return f"{self.wrong.size:,} of {self.expected.size:,} elements ({self.terms()})"

    def terms(self) -> str:
        rtol, atol = self.tolerance
        return f"rtol {rtol:g}, atol {atol:.3g}" if rtol or atol else "no tolerance"


@dataclass(frozen=True)
class Checker:
    """Without `rtol` and `atol`, it uses each type's default and excuses amplified rounding."""

    backend: Compile
    reference: Compile
    entry: str
    inputs: Sequence[Array]
    rtol: float | None = None
    atol: float | None = None

    def check(self, module: ModuleOp, outputs: Sequence[Array]) -> list[Comparison]:
        """If an output is wrong, raises an error at the first op whose result is wrong."""
        comparisons = self._compare(module, outputs)
        for number, comparison in enumerate(comparisons):
            if comparison.wrong.size:
                failing = [n for n, other in enumerate(comparisons) if other.wrong.size]
                raise self._blame(module, failing, f"out{number}", comparison)
        return comparisons

    def _run(self, compile: Compile, module: ModuleOp) -> list[Array]:
        return outputs_of(compile(module), find_entry(module, self.entry), self.inputs)

    def _compare(self, module: ModuleOp, outputs: Sequence[Array]) -> list[Comparison]:
        comparisons = self._plain_comparisons(outputs, self._run(self.reference, module))
        if self.rtol is None and self.atol is None:
            self._excuse_rounding(module, comparisons)
        return comparisons

    def check_outputs(self, module: ModuleOp, outputs: Sequence[Array]) -> list[Comparison]:
        """For a function whose ops cannot be looked at one by one, such as a Triton kernel."""
        comparisons = self._plain_comparisons(outputs, self._run(self.reference, module))
        for number, one in enumerate(comparisons):
            if one.wrong.size:
                message = f"check failed: out{number} departs from the reference"
                function, hint = find_entry(module, self.entry), f"it departs in {one.extent()}"
                raise error_at(function, f"{message}: {one.first_departure()}", hint)
        return comparisons

    def _plain_comparisons(
        self, outputs: Sequence[Array], wanted: Sequence[Array]
    ) -> list[Comparison]:
        comparisons = []
        for actual, expected in zip(outputs, wanted, strict=True):
            rtol, atol = _default_for(expected)
            tolerance = Tolerance(
                rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol
            )
            wrong = _departures(actual, expected, tolerance)
            comparisons.append(Comparison(actual, expected, tolerance, wrong))
        return comparisons

    def _excuse_rounding(self, module: ModuleOp, comparisons: list[Comparison]) -> None:
        def pending() -> list[tuple[int, Comparison]]:
            alike = [
                (n, c) for n, c in enumerate(comparisons) if c.actual.shape == c.expected.shape
            ]
            return [(number, comparison) for number, comparison in alike if comparison.wrong.size]

        function = converted(module, self.entry)[1] if pending() else None
        trial = fruitless = 0
        while function and pending() and fruitless < _FRUITLESS_TRIALS:
            noisy = noisy_outputs(function, self.inputs, trial)
            trial, fruitless = trial + 1, fruitless + 1
            for number, comparison in pending():
                excused = _within_reach(comparison, noisy[number])
                comparison.wrong = comparison.wrong[~excused]
                comparison.excused += int(excused.sum())
                # More trials help only while they excuse elements. A real fault never is excused.
                if excused.mean() >= 0.1:
                    fruitless = 0

    def _blame(
        self, module: ModuleOp, failing: list[int], name: str, output: Comparison
    ) -> HFusionError:
        """Runs the function again with its intermediate values as results, a batch at a time."""
        module, function = converted(module, self.entry)
        outputs = _output_values(function)
        ends = [outputs[number] for number in failing]
        summary = f"{name} departs in {output.extent()}"
        largest = max(array.size for array in (*self.inputs, output.expected))
        for batch in _batches(_ancestors(function, ends), largest):
            probe = _returning(module, function, batch)
            comparisons = self._compare(probe, self._run(self.backend, probe))
            for value, comparison in zip(batch, comparisons, strict=False):
                if comparison.wrong.size:
                    first = f"{_describe(value.op)} is the first op to depart from the reference"
                    message = f"check failed: {first}: {comparison.first_departure()}"
                    return error_at(value.op, message, summary)
        last = ends[0].op if isinstance(ends[0], OpResult) else function
        message = f"check failed: {name} departs from the reference: {output.first_departure()}"
        return error_at(last, message, f"{summary}, though no op does when its result is kept")


def _default_for(expected: Array) -> Tolerance:
    """Scales `atol` down for small outputs such as a softmax's, where zeros would pass."""
    if expected.dtype.kind in "biu":
        return Tolerance(0.0, 0.0)
    flat, largest = expected.reshape(-1), 0.0
    for start in range(0, flat.size, _CHUNK):
        with np.errstate(all="ignore"):
            sizes = np.abs(flat[start : start + _CHUNK].astype(np.float64))
        if (largest := sizes.max(initial=largest, where=np.isfinite(sizes))) >= 1:
            break
    rtol, atol = default_tolerance(BY_DTYPE[expected.dtype])
    return Tolerance(rtol, atol * min(float(largest), 1.0))


def _gap(actual: Array, expected: Array) -> Array:
    """How far apart the values are, as f64: 0 for two NaNs, and infinite for one."""
    if expected.dtype.kind in "biu":
        high, low = np.maximum(actual, expected), np.minimum(actual, expected)
        return np.subtract(high.astype(np.uint64), low.astype(np.uint64)).astype(np.float64)
    with np.errstate(all="ignore"):
        a, b = actual.astype(np.float64), expected.astype(np.float64)
        same, gap = (a == b) | (np.isnan(a) & np.isnan(b)), np.abs(a - b)
    return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))


def _allowed(expected: Array, tolerance: Tolerance) -> Array:
    with np.errstate(all="ignore"):
        size = np.abs(expected.astype(np.float64))
        return np.where(np.isfinite(size), tolerance.atol + tolerance.rtol * size, 0.0)


def _departures(actual: Array, expected: Array, tolerance: Tolerance) -> Array:
    if actual.shape != expected.shape:
        return np.arange(max(expected.size, 1))
    found, bits = [np.empty(0, np.intp)], f"u{expected.itemsize}"
    actual, expected = actual.reshape(-1), expected.reshape(-1)
    for start in range(0, expected.size, _CHUNK):
        a, b = actual[start : start + _CHUNK], expected[start : start + _CHUNK]
        differing = np.flatnonzero(a.view(bits) != b.view(bits))
        a, b = a[differing], b[differing]
        found.append(start + differing[_gap(a, b) > _allowed(b, tolerance)])
    return np.concatenate(found)


def _within_reach(comparison: Comparison, noisy: Array) -> Array:
    """Which of the wrong elements are no further from the reference than the noisy run is."""
    actual, expected, noisy = (
        array.reshape(-1)[comparison.wrong].view(comparison.expected.dtype)
        for array in (comparison.actual, comparison.expected, noisy)
    )
    reach = _gap(noisy, expected) + _allowed(expected, comparison.tolerance)
    near = np.isfinite(reach) & (_gap(actual, expected) <= reach)
    return np.asarray(near | (_gap(actual, noisy) == 0))


def _output_values(function: FuncOp) -> list[SSAValue]:
    *ops, end = function.body.ops
    stored = {
        op.dest: op.source for op in ops if isinstance(op, bufferization.MaterializeInDestinationOp)
    }
    memrefs = [argument for argument in function.args if is_memref(argument.type)]
    return [stored.get(value, value) for value in (*end.operands, *memrefs)]


def _ancestors(function: FuncOp, ends: list[SSAValue]) -> list[OpResult]:
    """The computed values that `ends` depend on, themselves included, in program order."""
    needed, found = set(ends), []
    for op in reversed(list(function.body.ops)):
        if results := [result for result in op.results if result in needed]:
            needed.update(captured(op))
            is_filler = pattern_of(op) is Pattern.SCALAR and is_shaped(results[0].type)
            found += [r for r in reversed(results) if not is_filler and not is_memref(r.type)]
    return found[::-1]


def _batches(values: list[OpResult], dynamic_elements: int) -> Iterator[list[OpResult]]:
    batch: list[OpResult] = []
    room = _PROBED_ELEMENTS
    for value in values:
        shape = shape_of(value.type)
        elements = dynamic_elements if None in shape else prod(filter(None, shape))
        if batch and elements > room:
            yield batch
            batch, room = [], _PROBED_ELEMENTS
        batch.append(value)
        room -= elements
    if batch:
        yield batch


def _returning(module: ModuleOp, function: FuncOp, values: list[OpResult]) -> ModuleOp:
    copies: dict[SSAValue, SSAValue] = {}
    probe = module.clone(copies)
    twin = find_entry(probe, function.sym_name.data)
    assert twin.body.block.last_op is not None
    twin.body.block.last_op.operands = [copies[value] for value in values]
    types = [value.type for value in values]
    twin.function_type = FunctionType.from_lists(twin.function_type.inputs.data, types)
    twin.properties.pop("res_attrs", None)
    return probe


def _describe(op: Operation) -> str:
    function = getattr(op.properties.get("fun"), "data", None)
    return f"'{op.name}' ({function})" if function else f"'{op.name}'"


def _digits(value: Array) -> str:
    """The value, with enough digits to tell it from the neighbouring floats."""
    return str(value if value.dtype.kind in "biu" or value.itemsize >= 4 else np.float32(value))
