"""Runs a lowered host function in Python, specialized on the sizes of its arguments.

Size arithmetic, size checks and each kernel's tiling run once for each set of sizes. That leaves a
list of steps, so that a call only allocates and launches. Control flow, and whatever else needs
the elements of an array, is a step that calls the interpreter.

A refused call has written nothing. Usually that is free, since every check comes before the first
write to the caller's memory. Otherwise results reach `out=` only at the end, and memrefs are
protected by running the index checks early (`prechecks.py`) or, as a last resort, by a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from itertools import dropwhile, islice
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.blas import is_blas_call
from hfusion_py.analysis.control import inner_blocks, ops_under, written_roots
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.effects import captured, is_pure
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of
from hfusion_py.dialect.upstream import arith, cf, memref
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.tensor_and_memref import SizeOp
from hfusion_py.numerics.elements import Array
from hfusion_py.passes.modules import target_of
from hfusion_py.reference.frame import Frame, Run, as_array
from hfusion_py.runtime.blas import is_blas_step, plan_step
from hfusion_py.runtime.host_ops import KEPT_SIZES, HostOps, plan_alloc
from hfusion_py.runtime.interpreted import InterpretedFunction
from hfusion_py.runtime.launches import Bind, CompileLaunch, Listing
from hfusion_py.runtime.memory import require_memory, restored_on_error, underlying
from hfusion_py.runtime.prechecks import checks_indices, compile_precheck
from hfusion_py.runtime.program import Fresh, check_out_shapes
from hfusion_py.runtime.strips import Sized, Strips, find_strips, is_large
from hfusion_py.targets import CPU

Registers = list[Any]
"""The contents of each value of the entry block, the arguments first."""
Step = Callable[[Registers], None]


class When(Enum):
    """The binding time of an op."""

    ONCE = auto()
    """It runs once for each set of sizes."""
    PLANNED = auto()
    """An allocation, a launch or a BLAS call whose sizes are known ahead of the call."""
    LATE = auto()
    """The whole op runs at each call."""


class _Schedule(NamedTuple):
    registers: Registers
    """The initial registers after the arguments: a value that is computed once, or else None."""
    steps: list[Step]
    result_shapes: list[tuple[int, ...]] | None
    """None if one of them depends on data."""
    has_strips: bool


class HostFunction(InterpretedFunction):
    def __init__(self, module: ModuleOp, function: FuncOp, compile_launch: CompileLaunch) -> None:
        self._host = host = HostOps(module, function, compile_launch)
        super().__init__(function, host.handlers, host.written)
        for launch in host.launches:  # So that `compile`, and not a call, refuses a kernel.
            host.binder(launch)
        block = function.body.block
        *ops, end = block.ops
        self._ops, self._returned = ops, end.operands
        values = [*block.args, *(result for op in ops for result in op.results)]
        self._register = {value: number for number, value in enumerate(values)}
        self._results = _reader([self._register[value] for value in self._returned])
        self._interpreter = Run(function, host.handlers)
        self._blas_steps = set(filter(is_blas_step, ops))
        self._is_for_cpu = target_of(module) is CPU

        self._dynamic = [a.index for a in block.args if None in shape_of(a.type)]
        self._deciding = [a.index for a in block.args if self._decides_sizes(a)]
        self._schedules: dict[Hashable, _Schedule] = {}
        """By the dynamic sizes and the deciding scalars. With neither, the one key is None."""
        self._fixed: set[SSAValue] = {block.args[number] for number in self._deciding}
        """The values that are the same in all calls with one schedule."""
        self._sized: set[SSAValue] = set(block.args)
        """The values whose shapes are the same in all calls with one schedule."""
        self._when = {op: self._binding_time(op) for op in self._ops}
        self._dying: dict[Operation, list[int]] = {}
        last_use = {value: op for op in block.ops for value in captured(op)}
        for value, op in last_use.items():
            if isinstance(value.owner, Operation) and is_shaped(value.type):
                self._dying.setdefault(op, []).append(self._register[value])

        self._writes = {op: self._written_by(op) for op in ops}
        self._buffers = {
            number: value
            for number, value in enumerate(self._returned)
            if isinstance(value.owner, vec.AllocOp) or is_blas_call(value.owner)
        }
        """The results that can be computed straight into the caller's arrays."""
        self._outs = [(number, self._register[value]) for number, value in self._buffers.items()]
        self._fills_outs = not any(map(self._may_refuse, self._from_write(*self._buffers.values())))
        self._exposed = self._from_write(*block.args)
        self._prechecks = self._plan_prechecks(compile_launch)

    # What holds for all sizes

    def _decides_sizes(self, argument: SSAValue) -> bool:
        """Whether the host, and not just a kernel, needs this scalar."""
        return not is_shaped(argument.type) and any(
            not isinstance(use.operation, vec.LaunchOp)
            or use.index < len(self._host.launches[use.operation].indices)
            for use in argument.uses
        )

    def _binding_time(self, op: Operation) -> When:
        """Classifies each op in program order, and adds its results to `_fixed` and `_sized`."""
        needed, when = captured(op), When.ONCE
        if isinstance(op, vec.LaunchOp):
            launch = self._host.launches[op]
            needed = [*launch.indices, *(value for value in launch.data if is_shaped(value.type))]
        if isinstance(op, vec.AllocOp | vec.LaunchOp) or op in self._blas_steps:
            when = When.PLANNED
        elif not _can_run_once(op):
            when = When.LATE
        takes_shapes = when is When.PLANNED or isinstance(op, SizeOp)
        for value in needed:
            if value not in (
                self._sized if takes_shapes and is_shaped(value.type) else self._fixed
            ):
                when = When.LATE
        if when is When.ONCE:
            self._fixed.update(op.results)
        self._sized.update(v for v in op.results if when is not When.LATE or _has_static_shape(v))
        return when

    def _written_by(self, op: Operation) -> set[SSAValue]:
        """The buffers that it fills or changes."""
        if self._when[op] is When.ONCE or op in self._blas_steps:
            return set[SSAValue](op.results) - self._fixed
        inner = (other for block in inner_blocks(op) for other in ops_under(block))
        return written_roots([op, *inner], self._host.written_by)

    def _from_write(self, *buffers: SSAValue) -> list[Operation]:
        """The ops from the first one that writes any of `buffers`."""
        return list(dropwhile(lambda op: self._writes[op].isdisjoint(buffers), self._ops))

    def _may_refuse(self, op: Operation) -> bool:
        """Whether it can refuse a call that has a schedule."""
        if isinstance(op, vec.LaunchOp):
            return checks_indices(self._host.launches[op].variants[0])
        is_arithmetic = isinstance(op, ElementwiseOp) and not any(map(is_shaped, op.operand_types))
        return self._when[op] is When.LATE and not is_arithmetic

    def _plan_prechecks(self, compile_launch: CompileLaunch) -> dict[vec.LaunchOp, Bind] | None:
        """Compiles the checks that follow a memref write to run first. None if one cannot."""
        prechecks, unready = {}, set[SSAValue]()
        for op in self._exposed:
            if self._may_refuse(op):
                if not isinstance(op, vec.LaunchOp) or self._when[op] is When.LATE:
                    return None
                kernel = self._host.launches[op].variants[0]
                passed = zip(kernel.body.block.args, op.arguments, strict=True)
                late = {parameter for parameter, value in passed if value in unready}
                if (bind := compile_precheck(kernel, late, compile_launch)) is None:
                    return None
                prechecks[op] = bind
            unready |= self._writes[op].union(set(op.results) - self._fixed)
        return prechecks

    # A call

    def run(self, args: list[Array], outs: Sequence[Array | None] | None) -> list[Array]:
        schedule = self._schedules.get(None) or self._schedule(args)
        registers: Registers = args + schedule.registers
        unchecked = None
        if outs is not None:
            is_fresh = type(outs) is Fresh
            if schedule.result_shapes is None:
                unchecked = None if is_fresh else outs
            else:
                if not is_fresh:
                    check_out_shapes(outs, schedule.result_shapes)
                if is_fresh or self._fills_outs:
                    for number, register in self._outs:
                        registers[register] = outs[number]
        if unchecked or self._prechecks is None:
            with restored_on_error([args[number] for number in self.written]):
                for step in schedule.steps:
                    step(registers)
                if unchecked:
                    check_out_shapes(unchecked, [one.shape for one in self._results(registers)])
        else:
            for step in schedule.steps:
                step(registers)
        return [*self._results(registers)]

    # What holds for one set of sizes

    def _schedule(self, args: list[Array]) -> _Schedule:
        key: Hashable = None
        if self._dynamic or self._deciding:
            key = (
                *[args[n].shape for n in self._dynamic],
                *[args[n].tobytes() for n in self._deciding],
            )
        schedule = self._schedules.get(key)
        if schedule is None:
            schedule = self._specialize(args)
            if len(self._schedules) >= KEPT_SIZES:
                self._schedules = {}
            self._schedules[key] = schedule
        return schedule

    def listing(self, args: list[Array]) -> Listing | None:
        """For calls that differ from this one only in their tensors' data.

        None if they do more than launch, or could be refused once they have written an argument.
        """
        is_direct = len(self._returned) == len(set(self._buffers.values()))
        is_static = When.LATE not in self._when.values() and not self._blas_steps
        if not (is_direct and is_static and self._prechecks == {}):
            return None
        if (schedule := self._schedule(args)).has_strips:
            return None
        known = args + schedule.registers
        shaped = [value for value in list(self._register)[: len(args)] if is_shaped(value.type)]
        found = Listing([*shaped, *self._returned], {}, {}, [])
        for op in self._ops:
            if isinstance(op, vec.AllocOp) and op.result not in found.given:
                count = prod(self._numbers(op.indices, known))
                found.temporaries[op.result] = count * element_of(op.result.type).bytes
            elif isinstance(op, vec.LaunchOp):
                launch = self._host.launches[op]
                run = self._host.binder(op)(self._numbers(launch.indices, known))
                found.launches.append((run, launch.data))
                for value in set(launch.data).difference(found.given, found.temporaries):
                    found.constants[value] = known[self._register[value]]
        return found

    def _specialize(self, args: list[Array]) -> _Schedule:
        known: Registers = [None] * len(self._register)
        for number, array in enumerate(args):
            known[number] = array.copy() if number in self._deciding else _stand_in(array.shape)
        steps: list[Step] = []
        held, sizes, precheck_at = 0, dict[int, int](), 0
        dying: list[int] = []
        strips, has_strips = None, False
        for place, op in enumerate(self._ops):
            if self._prechecks and op is self._exposed[0]:
                precheck_at = len(steps)
            strips = strips or self._strips_from(place, known)
            if self._when[op] is When.ONCE:
                self._interpret(op, known)
            elif strips and strips.covers(op):
                if strips.ends_with(op):
                    steps.append(self._plan_strips(strips, known))
                    strips, has_strips = None, True
            elif self._when[op] is When.PLANNED:
                steps.append(self._plan(op, known, known))
                if isinstance(op, vec.AllocOp):
                    register = self._register[op.result]
                    sizes[register] = known[register].size * element_of(op.result.type).bytes
                    held += sizes[register]
                    require_memory(held, "this run", location_of(op))
            else:
                steps.append(partial(self._run_late, op))
                for result in self._sized.intersection(op.results):
                    known[self._register[result]] = _stand_in(shape_of(result.type))
            dying += self._dying.get(op, ())
            if dying and not strips:
                held -= sum(sizes.get(number, 0) for number in dying)
                steps.append(partial(_forget, dying))
                dying = []
        steps[precheck_at:precheck_at] = [
            self._precheck(op, bind, known) for op, bind in (self._prechecks or {}).items()
        ]
        steps += [
            partial(_detach, self._register[value], len(args))
            for value in set(self._returned)
            if self._may_be_shared(value)
        ]
        shapes = None
        if self._sized.issuperset(self._returned):
            shapes = [one.shape for one in self._results(known)]
        registers = [known[n] if v in self._fixed else None for v, n in self._register.items()]
        return _Schedule(registers[len(args) :], steps, shapes, has_strips)

    def _strips_from(self, place: int, known: Registers) -> Strips | None:
        op = self._ops[place]
        if not (isinstance(op, vec.AllocOp) and self._when[op] is When.PLANNED):
            return None
        if not (is_large(op, self._numbers(op.indices, known)) and self._is_for_cpu):
            return None
        return find_strips(self._host, self._upcoming(place, known), self._users_of)

    def _upcoming(self, place: int, known: Registers) -> Iterator[Sized]:
        """The allocations and launches from here on, until any other step."""
        for op in islice(self._ops, place, None):
            if (when := self._when[op]) is When.ONCE:
                self._interpret(op, known)
            elif when is When.PLANNED and isinstance(op, vec.LaunchOp):
                yield op, self._numbers(self._host.launches[op].indices, known)
            elif when is When.PLANNED and isinstance(op, vec.AllocOp):
                shape = self._numbers(op.indices, known)
                if min(shape, default=1) < 1 or prod(shape) >> 60:  # `plan_alloc` may refuse it.
                    return
                known[self._register[op.result]] = _stand_in(shape)
                yield op, shape
            else:
                return

    def _users_of(self, buffer: SSAValue) -> set[Operation]:
        """The ops that need more than its shape."""
        return {u.operation for u in buffer.uses if self._when.get(u.operation) is not When.ONCE}

    def _plan_strips(self, strips: Strips, known: Registers) -> Step:
        def shape(value: SSAValue) -> tuple[int, ...]:
            return () if (array := known[self._register[value]]) is None else array.shape

        run = strips.plan(self._host.compile_launch, shape)
        return lambda registers: run(lambda value: registers[self._register[value]])

    def _may_be_shared(self, result: SSAValue) -> bool:
        """Whether a result could be a cached value, the caller's own scalar or a view."""
        if isinstance(result.owner, Operation):
            is_view = is_memref(result.type) and not isinstance(result.owner, memref.AllocOp)
            return is_view or result in self._fixed
        return not is_shaped(result.type)

    def _numbers(self, indices: Sequence[vec.Index], registers: Registers) -> tuple[int, ...]:
        return tuple(
            n if isinstance(n, int) else int(registers[self._register[n]]) for n in indices
        )

    def _plan(self, op: Operation, given: Registers, shapes: Registers | None = None) -> Step:
        """Does the part of `op` that needs only sizes, and notes its result's shape in `shapes`."""
        if isinstance(op, vec.LaunchOp):
            launch = self._host.launches[op]
            data = _reader([self._register[value] for value in launch.data])
            sizes = [() if one is None else one.shape for one in data(given)]
            run = self._host.plan_launch(op, self._numbers(launch.indices, given), sizes)
            return lambda registers: run(*data(registers))
        result, *operands = (self._register[value] for value in (*op.results, *op.operands))
        if isinstance(op, vec.AllocOp):
            allocate = plan_alloc(op, shape := self._numbers(op.indices, given))

            def step(registers: Registers) -> None:
                if registers[result] is None:
                    registers[result] = allocate()
        else:
            shape, compute = plan_step(op, [given[number] for number in operands])

            def step(registers: Registers) -> None:
                registers[result] = compute(*[registers[n] for n in (result, *operands)])

        if shapes is not None:
            shapes[result] = _stand_in(shape)
        return step

    def _precheck(self, op: vec.LaunchOp, bind: Bind, known: Registers) -> Step:
        launch, unused = self._host.launches[op], np.empty(0, np.int64)
        run = bind(self._numbers(launch.indices, known))
        data = [self._register[value] for value in launch.data]
        return lambda registers: run(
            *[unused if registers[n] is None else underlying(registers[n]) for n in data]
        )

    def _run_late(self, op: Operation, registers: Registers) -> None:
        if isinstance(op, vec.AllocOp) or op in self._blas_steps:
            self._plan(op, registers)(registers)
        else:
            self._interpret(op, registers)

    def _interpret(self, op: Operation, registers: Registers) -> None:
        frame = Frame(self._interpreter, {}, lambda value: registers[self._register[value]])
        for value, held in zip(op.results, frame.execute(op), strict=True):
            # Kernels take dense tensors, and may later overwrite what this one is a view of.
            own = held if is_memref(value.type) else np.array(held, order="C")
            registers[self._register[value]] = own


def _reader(numbers: Sequence[int]) -> Callable[[Registers], Sequence[Any]]:
    """Takes these registers with no loop in Python. `itemgetter` would unwrap a single one."""
    if len(numbers) > 1:
        return itemgetter(*numbers)
    return itemgetter(slice(numbers[0], numbers[0] + 1) if numbers else slice(0))


def _can_run_once(op: Operation) -> bool:
    """Whether calls may share what the op gives, if they agree on its operands."""
    if isinstance(op, arith.ConstantOp):
        return not is_memref(op.results[0].type)
    is_plain = isinstance(op, vec.CheckOp | cf.AssertOp | SizeOp) or is_pure(op)
    return is_plain and not any(map(is_shaped, op.result_types))


def _has_static_shape(value: SSAValue) -> bool:
    """Whether `value` is a whole array of static shape. A planned launch cannot take a view."""
    is_whole = not is_memref(value.type) or isinstance(value.owner, memref.AllocOp)
    return is_whole and None not in shape_of(value.type)


def _stand_in(shape: Sequence[Any]) -> Array:
    """An array with a shape and no memory."""
    return np.broadcast_to(np.zeros((), bool), shape)


def _forget(numbers: list[int], registers: Registers) -> None:
    for number in numbers:
        registers[number] = None


def _detach(register: int, arguments: int, registers: Registers) -> None:
    """Copies a result, unless it has turned out to be a memref argument."""
    held = registers[register]
    if register < arguments or not any(held is array for array in registers[:arguments]):
        registers[register] = np.array(as_array(held), order="C")
