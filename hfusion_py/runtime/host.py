"""Runs a lowered host function.

Whatever follows from the arguments' sizes alone (size arithmetic, checks, each kernel's tiling)
is worked out once for each set of sizes. A call then only allocates and launches.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from hfusion_py.analysis.blas import is_blas_call
from hfusion_py.dialect import arith, memref, tensor, vec
from hfusion_py.dialect.debugging import DebuggingOp
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.func import FuncOp
from hfusion_py.dialect.layouts import strided_layout, strides_at
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.types import element_of, is_shaped, shape_of
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array
from hfusion_py.reference import run_op
from hfusion_py.runtime.blas import is_blas_step, plan_step
from hfusion_py.runtime.launches import Bind, CompileLaunch, check_views, variants_of
from hfusion_py.runtime.memory import allocator, require_memory, span_bytes, underlying
from hfusion_py.runtime.program import Fresh, check_out_shapes
from hfusion_py.runtime.rehearsal import checks_indices, rehearsal_of

_KEPT_SIZES = 128

Registers = list[Any]
Step = Callable[[Registers], None]


@dataclass
class _Schedule:
    registers: Registers
    """For all values but the arguments: those that are known, and None."""
    steps: list[Step]
    result_shapes: list[tuple[int, ...]] | None
    """None if a run can still be refused after its first launch."""
    saves: bool = False
    """Whether it can be refused after it has written a memref, which must then be put back."""


def _stand_in(shape: Sequence[int]) -> Array:
    """An array with a shape and no memory."""
    return np.broadcast_to(np.zeros((), bool), shape)


class HostFunction:
    def __init__(self, module: ModuleOp, function: FuncOp, compile_launch: CompileLaunch) -> None:
        block, kernels = function.body.block, vec.kernels_of(module)
        *self._ops, self._end = block.ops
        self._arguments = block.args
        values = [*block.args, *(result for op in self._ops for result in op.results)]
        self._register = {value: number for number, value in enumerate(values)}
        self._results = [self._register[value] for value in self._end.operands]
        self._allocated_results = [
            (number, self._register[value])
            for number, value in enumerate(self._end.operands)
            if isinstance(value.owner, vec.AllocOp) or is_blas_call(value.owner)
        ]
        self._variants = {
            op: variants_of(op, kernels) for op in self._ops if isinstance(op, vec.LaunchOp)
        }
        self._binders = {op: compile_launch(variants) for op, variants in self._variants.items()}
        self.written = self._written_arguments()

        self._checks_indices = any(checks_indices(v[0]) for v in self._variants.values())
        self._first_write, self._rehearsals = self._plan_rehearsals(compile_launch)
        self._dynamic = [a.index for a in block.args if None in shape_of(a.type)]
        self._deciding = [a.index for a in block.args if self._decides_sizes(a)]
        self._schedules: dict[Hashable, _Schedule] = {}
        self._blas_steps = set(filter(is_blas_step, self._ops))
        self._dying: dict[Operation, list[int]] = {}
        last_use = {value: op for op in block.ops for value in captured(op)}
        for value, op in last_use.items():
            if isinstance(value.owner, Operation) and is_shaped(value.type):
                self._dying.setdefault(op, []).append(self._register[value])

    def _written_arguments(self) -> list[int]:
        written = set()
        for launch, variants in self._variants.items():
            for buffer in set().union(*(variant.written() for variant in variants)):
                value = launch.arguments[getattr(buffer, "index")]  # noqa: B009
                if isinstance(value, BlockArgument) and value.type.name == "memref":
                    written.add(value.index)
                elif not isinstance(value.owner, vec.AllocOp | memref.AllocOp):
                    raise error_at(launch, "a kernel may write only memrefs and new buffers")
        return sorted(written)

    def _plan_rehearsals(
        self, compile_launch: CompileLaunch
    ) -> tuple[Operation | None, dict[vec.LaunchOp, Bind | None]]:
        """The launch that first writes a memref, and the checks that must pass before it does."""
        first, rehearsals, unready = None, {}, set[SSAValue]()
        for launch, (kernel, *_) in self._variants.items() if self._checks_indices else ():
            passed = dict(zip(kernel.body.block.args, launch.arguments, strict=True))
            written = {
                passed[buffer] for buffer in kernel.body.block.args if buffer in kernel.written()
            }
            if first is None and not written.isdisjoint(self._arguments):
                first = launch
            if first is not None:
                if checks_indices(kernel):
                    late = {buffer for buffer, value in passed.items() if value in unready}
                    rehearsals[launch] = rehearsal_of(kernel, late, compile_launch)
                unready |= written
        return first, rehearsals

    def _rehearse(self, known: Registers) -> Step | None:
        """None if some check cannot be made early."""
        runs = []
        for launch, bind in self._rehearsals.items():
            count = self._index_count(launch)
            numbers = [self._register[value] for value in launch.arguments]
            if bind is None or any(known[number] is None for number in numbers[:count]):
                return None
            runs.append((bind(self._numbers(launch.arguments[:count], known)), numbers[count:]))
        unused = np.empty(0, np.uint8)

        def step(registers: Registers) -> None:
            for run, data in runs:
                run(*[unused if registers[n] is None else underlying(registers[n]) for n in data])

        return step

    def _decides_sizes(self, argument: SSAValue) -> bool:
        """Whether the host, and not just a kernel, needs this scalar."""
        return not is_shaped(argument.type) and any(
            use.operation not in self._variants or use.index < self._index_count(use.operation)
            for use in argument.uses
        )

    def _index_count(self, launch: Any) -> int:
        return len(self._variants[launch][0].index_args)

    def run(self, args: list[Array], outs: Sequence[Array | None] | None) -> list[Array]:
        key: Hashable = None
        if self._dynamic or self._deciding:
            key = (
                *[args[n].shape for n in self._dynamic],
                *[args[n].tobytes() for n in self._deciding],
            )
        schedule = self._schedules.get(key)
        if schedule is None:
            schedule = self._schedule(args)
            if len(self._schedules) >= _KEPT_SIZES:
                self._schedules = {}
            self._schedules[key] = schedule
        registers = args + schedule.registers
        if outs is not None:
            self._place(outs, schedule, registers)
        saved = [(args[n], args[n].copy()) for n in self.written] if schedule.saves else ()
        try:
            for step in schedule.steps:
                step(registers)
        except HFusionError:
            for array, before in saved:
                array[...] = before
            raise
        return [registers[number] for number in self._results]

    def _place(
        self, outs: Sequence[Array | None], schedule: _Schedule, registers: Registers
    ) -> None:
        """Puts the caller's arrays in place of the buffers that would be allocated."""
        if schedule.result_shapes is not None:
            if not (is_fresh := type(outs) is Fresh):
                check_out_shapes(outs, schedule.result_shapes)
            if is_fresh or not self._checks_indices:
                for number, register in self._allocated_results:
                    registers[register] = outs[number]

    def _schedule(self, args: list[Array]) -> _Schedule:
        known: Registers = [None] * len(self._register)
        settled: set[SSAValue] = {self._arguments[number] for number in self._deciding}
        for argument, array in zip(self._arguments, args, strict=True):
            known[argument.index] = array.copy() if argument in settled else _stand_in(array.shape)
        steps: list[Step] = []
        foreseen, launched, held = True, False, 0
        sizes: dict[int, int] = {}
        rehearse_at = 0
        for op in self._ops:
            rehearse_at = len(steps) if op is self._first_write else rehearse_at
            if op in self._blas_steps and self._has_known_sizes(op, settled, known):
                planned, step = self._blas(op, known)
                known[self._register[op.results[0]]] = _stand_in(planned)
                steps.append(step)
            elif self._is_foreseeable(op, settled, known):
                step = self._prepare(op, known)
                if isinstance(op, vec.AllocOp):
                    register = self._register[op.result]
                    known[register] = _stand_in(self._numbers(op.indices, known))
                    sizes[register] = known[register].size * element_of(op.result.type).bytes
                    held += sizes[register]
                    require_memory(held, "this run", location_of(op))
                if isinstance(op, vec.AllocOp | vec.LaunchOp):
                    steps.append(step)
                else:
                    step(known)
                    settled.update(op.results)
            else:
                steps.append(lambda registers, op=op: self._prepare(op, registers)(registers))  # type: ignore[misc]
                foreseen = foreseen and not launched
                for result in op.results:
                    if None not in (shape := shape_of(result.type)):
                        known[self._register[result]] = _stand_in([n or 0 for n in shape])
            launched = launched or op in self._variants
            if dying := [
                n for n in self._dying.get(op, ()) if n in sizes or op not in self._variants
            ]:
                held -= sum(sizes.get(number, 0) for number in dying)
                steps.append(_forget(dying))
        rehearsal = self._rehearse(known) if self._rehearsals else None
        if rehearsal:
            steps.insert(rehearse_at, rehearsal)
        schedule = self._finish(known, settled, steps, foreseen)
        schedule.saves = bool(self._rehearsals) and rehearsal is None
        return schedule

    def _finish(
        self, known: Registers, settled: set[SSAValue], steps: list[Step], foreseen: bool
    ) -> _Schedule:
        results = [known[number] for number in self._results]
        foreseen = foreseen and all(result is not None for result in results)
        for value in set(self._end.operands):
            if value in settled or (isinstance(value, BlockArgument) and not is_shaped(value.type)):
                steps.append(_renew(self._register[value]))
        registers = [known[n] if value in settled else None for value, n in self._register.items()]
        shapes = [result.shape for result in results] if foreseen else None
        return _Schedule(registers[len(self._arguments) :], steps, shapes)

    def _is_foreseeable(self, op: Operation, settled: set[SSAValue], known: Registers) -> bool:
        """Whether the op, or for a launch its tiling, needs the contents of no array."""
        operands = captured(op)
        shaped: list[SSAValue] = []
        if isinstance(op, vec.LaunchOp):
            count = self._index_count(op)
            operands, shaped = operands[:count], [v for v in operands[count:] if is_shaped(v.type)]
        elif isinstance(op, tensor.DimOp | memref.DimOp):
            operands, shaped = [op.index], [op.source]
        elif isinstance(op, DebuggingOp) or (
            any(map(is_shaped, op.result_types))
            and not isinstance(op, vec.AllocOp | arith.ConstantOp)
        ):
            return False
        return settled.issuperset(operands) and all(
            known[self._register[v]] is not None for v in shaped
        )

    def _has_known_sizes(self, op: Operation, settled: set[SSAValue], known: Registers) -> bool:
        return all(
            known[self._register[value]] is not None if is_shaped(value.type) else value in settled
            for value in op.operands
        )

    def _blas(self, op: Operation, known: Registers) -> tuple[tuple[int, ...], Step]:
        result, *operands = (self._register[value] for value in (*op.results, *op.operands))
        shape, compute = plan_step(op, [known[number] for number in operands])

        def step(registers: Registers) -> None:
            registers[result] = compute(*[registers[number] for number in (result, *operands)])

        return shape, step

    def _numbers(self, indices: Sequence[vec.Index], registers: Registers) -> tuple[int, ...]:
        return tuple(
            n if isinstance(n, int) else int(registers[self._register[n]]) for n in indices
        )

    def _prepare(self, op: Operation, registers: Registers) -> Step:
        """Does the part of `op` that needs only sizes, and gives the rest."""
        if isinstance(op, vec.LaunchOp):
            count = self._index_count(op)
            indices = self._numbers(op.arguments[:count], registers)
            values = op.arguments[count:]
            data = [self._register[value] for value in values]
            lengths = [_length(value, registers[self._register[value]]) for value in values]
            for variant in self._variants[op]:
                check_views(variant, indices, lengths)
            run = self._binders[op](indices)
            if any(strided_layout(value.type) for value in values):
                return lambda registers: run(*[underlying(registers[number]) for number in data])
            return lambda registers: run(*[registers[number] for number in data])
        if isinstance(op, vec.AllocOp):
            shape, element = self._numbers(op.indices, registers), element_of(op.result.type)
            needed = prod(max(size, 1) for size in shape) * element.bytes
            if min(shape, default=0) < 0 or (0 in shape and needed >= 1 << 62):
                raise error_at(op, f"there is no array of shape {shape}")
            require_memory(prod(shape) * element.bytes, "this tensor", location_of(op))
            return _allocate(self._register[op.result], shape, element.dtype)
        if op in self._blas_steps:
            return self._blas(op, registers)[1]
        if isinstance(op, vec.CheckOp):
            if fault := op.fault(self._numbers(op.indices, registers)):
                raise error_at(op, fault)
            return lambda _: None
        return lambda registers: self._interpret(op, registers)

    def _interpret(self, op: Operation, registers: Registers) -> None:
        results = run_op(op, lambda value: registers[self._register[value]])
        for value, array in zip(op.results, results, strict=True):
            # A copy, since the reference may give a view of something that a kernel overwrites.
            registers[self._register[value]] = np.array(array, order="C")


def _length(value: SSAValue, array: Array | None) -> int:
    """How many elements a kernel may address, counting the gaps of a layout."""
    if array is None:
        return 1
    if (declared := strided_layout(value.type)) is None or not array.size:
        return array.size
    return span_bytes(array.shape, strides_at(declared, array.shape), 1)


def _allocate(register: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Step:
    empty = allocator(prod(shape) * dtype.itemsize)

    def step(registers: Registers) -> None:
        if registers[register] is None:
            registers[register] = empty(shape, dtype)

    return step


def _forget(numbers: list[int]) -> Step:
    def step(registers: Registers) -> None:
        for number in numbers:
            registers[number] = None

    return step


def _renew(register: int) -> Step:
    """A result that every call would share, or that is the caller's own scalar, is copied."""

    def step(registers: Registers) -> None:
        registers[register] = registers[register].copy()

    return step
