"""Writes a host function. An op that has no native form is left to Python, where it stands."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from math import prod
from typing import Any, cast

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import GRID_ARGUMENTS, is_kernel, is_pointer, root_of
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.backends.native import casts
from hfusion_py.backends.native.host import accesses, products, views
from hfusion_py.backends.native.host.kernels import CalledKernel
from hfusion_py.backends.native.host.values import (
    Held,
    Scalar,
    ScalarEmitter,
    Strided,
    every,
    from_words,
    same,
    times,
    to_words,
    word_count,
)
from hfusion_py.backends.native.host.workspace import Workspace
from hfusion_py.backends.native.ir import BIT, INDEX, POINTER, Function, Module, Value, select
from hfusion_py.dialect import arith, memref, scf, shaped, tensor, tile, vec
from hfusion_py.dialect.cf import AssertOp
from hfusion_py.dialect.contractions import ContractionOp
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.elementwise import ElementwiseOp
from hfusion_py.dialect.func import FuncOp
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of
from hfusion_py.lowering.cpu.placement import Placement
from hfusion_py.numerics.elements import I32, I64, Array
from hfusion_py.runtime.memory import aligned_empty
from hfusion_py.targets.cpu import Cpu

ENTRY = "run"
_WORTH_THREADS = 1 << 22
"""Outside a grid, Python launches a kernel with this much work, on all threads."""
_LONGEST_MOVE = 1 << 30
"""Nothing interrupts a move, so one of more elements is left to Python."""

Results = Sequence[Held]


class NotNative(Exception):
    """Raised before any code is written for the op."""


class HostWriter:
    """The function runs programs until none is left. Outside a grid there is just one.

    Its first argument holds the number of programs, how many a thread takes at a time, and then
    each argument's words. A memref has one more, which says that no other argument disturbs it.
    """

    def __init__(
        self,
        function: FuncOp,
        variants: Mapping[vec.LaunchOp, Sequence[vec.KernelOp]],
        cpu: Cpu,
        has_grid: bool,
    ) -> None:
        self.code = code = Function(Module(cpu), ENTRY, [POINTER] * 4)
        plan, self._counter, base, callback = code.arguments
        self.workspace = Workspace(base, callback)
        self.requests: list[Operation] = []
        """The ops that Python may be asked to run, by their numbers."""
        self.left_to_python: list[Operation] = []
        self.constants: list[Array] = []
        self.work = 0
        """Of one program, if each loop runs once."""
        self._variants, self._has_grid, self._is_kernel = variants, has_grid, is_kernel(function)
        self._mover, self._emit = accesses.Mover(code, self.workspace), ScalarEmitter(code)
        self._placement = Placement(function, variants)
        self._values: dict[SSAValue, Held] = {}
        self._homes: dict[SSAValue, Value] = {}
        """Where a buffer must be, for a loop to carry it without a copy."""
        self._is_alone: dict[SSAValue, Value] = {}

        words = (plan.offset(number, 8).load(INDEX) for number in range(1 << 30))
        total, share = next(words), next(words)
        for argument in function.args:
            self._values[argument] = from_words(argument.type, words)
            if is_memref(argument.type):
                self._is_alone[argument] = next(words).differs(0)
        if has_grid:
            self._programs(function.body.block, total, share)
        else:
            self._program(function.body.block)
        self.workspace.close()

    def _programs(self, body: Block, total: Value, share: Value) -> None:
        code, last = self.code, body.args[-GRID_ARGUMENTS:]

        def claim() -> Value:
            return code.emit(INDEX, f"atomicrmw add {self._counter}, {share} monotonic")

        def program(number: Value, _: list[Value]) -> list[Value]:
            for size, id in zip(last[2:0:-1], last[:3:-1], strict=True):
                extent = self._index(size)
                self._values[id] = Scalar((number % extent).resize(32), I32)
                number /= extent
            self._values[last[3]] = Scalar(number.resize(32), I32)
            self._counted(partial(self._program, body))
            return []

        def stretch(state: list[Value]) -> list[Value]:
            code.loop(state[0], (state[0] + share).intrinsic("smin", total), program)
            return [claim()]

        code.repeat([claim()], lambda state: state[0] < total, stretch)

    def _program(self, body: Block) -> None:
        if self._block(body, ()) and body.last_op:
            self._ask(body.last_op)

    def _counted(self, write: Callable[[], Any]) -> Any:
        """For what runs again and again."""
        before, result = self.work, write()
        self.workspace.spend(min(self.work - before + 16, _LONGEST_MOVE))
        return result

    def _block(self, block: Block, arguments: Results) -> list[Held]:
        self._values.update(zip(block.args, arguments, strict=False))
        for op in list(block.ops)[:-1]:
            try:
                results = (look_up(_RULES, op) or HostWriter._refuse)(self, op)
            except NotNative:
                self.left_to_python.append(op)
                results = self._ask(op)
            self._values.update(zip(op.results, results, strict=True))
        return [self._values[value] for value in yielded_by(block)]

    # Values

    def _scalar(self, value: SSAValue) -> Scalar:
        return cast(Scalar, self._values[value])

    def _strided(self, value: SSAValue) -> Strided:
        return cast(Strided, self._values[value])

    def _index(self, value: Mixed) -> Value:
        if isinstance(value, int):
            return self.code.index(value)
        return self._scalar(value).value.resize(64)

    def _indices(self, values: Sequence[Mixed]) -> list[Value]:
        return [self._index(value) for value in values]

    def _slot_for(self, value: SSAValue) -> Strided:
        shape, element = _static_shape(value), element_of(value.type)
        pointer = self._homes.get(value) or self.workspace.slot(prod(shape) * element.bytes)
        self.work += prod(shape)
        return Strided.dense(pointer, self._indices(shape), element)

    # Python

    def _refuse(self, op: Operation) -> Results:
        raise NotNative

    def _ask(self, op: Operation) -> list[Held]:
        self.requests.append(op)
        operands = [word for value in operands_of(op) for word in to_words(self._values[value])]
        count = sum(map(word_count, op.result_types))
        words = iter(self.workspace.ask(len(self.requests) - 1, operands, count))
        return [from_words(type, words) for type in op.result_types]

    def _either(
        self,
        op: Operation,
        condition: Value,
        then: Callable[[], Results],
        otherwise: Callable[[], Results],
    ) -> Results:
        def words(branch: Callable[[], Results]) -> list[Value]:
            return [word for held in branch() for word in to_words(held)]

        if condition.known is not None:
            return then() if condition.known else otherwise()
        joined = iter(self.code.choose(condition, partial(words, then), partial(words, otherwise)))
        return [from_words(type, joined) for type in op.result_types]

    def _checked(
        self, op: Operation, tests: Sequence[Value], write: Callable[[], Results]
    ) -> Results:
        """If a test fails, Python runs the op, and so raises the reference's error."""
        return self._either(op, every(self.code, tests), write, partial(self._ask, op))

    # Control flow

    def _if(self, op: scf.IfOp) -> Results:
        def otherwise() -> Results:
            return self._block(op.else_region.block, ()) if op.else_region.blocks else ()

        then = partial(self._block, op.then_region.block, ())
        return self._either(op, self._scalar(op.condition).value, then, otherwise)

    def _carry(self, inits: Sequence[SSAValue]) -> list[Value]:
        """A loop carries a scalar, or the pointer to a tensor of static sizes."""
        if any(is_memref(v.type) or None in shape_of(v.type) for v in inits):
            raise NotNative
        return [self._values[value][0] for value in inits]

    def _carried(self, models: Sequence[SSAValue], state: Sequence[Value]) -> list[Held]:
        return [
            Strided.dense(part, self._indices(_static_shape(model)), element_of(model.type))
            if is_shaped(model.type)
            else Scalar(part, element_of(model.type))
            for model, part in zip(models, state, strict=True)
        ]

    def _iterate(self, block: Block, arguments: Results, state: Sequence[Value]) -> list[Value]:
        """Each tensor has two slots. The next value goes to the one that the last is not in."""
        yielded, nexts = yielded_by(block), dict[int, Strided]()
        for number, value in enumerate(yielded):
            if is_shaped(value.type):
                first, second = self._slot_for(value), self._slot_for(value)
                pointer = select(state[number].equals(first.pointer), second.pointer, first.pointer)
                nexts[number] = first._replace(pointer=pointer)
        for number, home in nexts.items():
            if isinstance(alloc := yielded[number].owner, vec.AllocOp) and alloc.parent is block:
                self._homes[alloc.result] = home.pointer
        results = self._counted(partial(self._block, block, arguments))
        for number, home in nexts.items():
            if results[number].pointer is not home.pointer:
                self._mover.copy(home, results[number])
        return [nexts.get(number, held)[0] for number, held in enumerate(results)]

    def _for(self, op: scf.ForOp) -> Results:
        inits, element = self._carry(op.inits), element_of(op.lower.type)
        lower, upper, step = self._indices((op.lower, op.upper, op.step))

        def body(counter: Value, state: list[Value]) -> list[Value]:
            arguments = (
                Scalar(counter.resize(element.bits), element),
                *self._carried(op.inits, state),
            )
            return self._iterate(op.body.block, arguments, state)

        def loop() -> Results:
            return self._carried(op.inits, self.code.loop(lower, upper, body, inits, step))

        is_positive = (self._scalar(op.step).value.known or 0) > 0
        return self._checked(op, [] if is_positive else [step > 0], loop)

    def _while(self, op: scf.WhileOp) -> Results:
        passed: list[Held] = []

        def goes_on(state: list[Value]) -> Value:
            condition, *passed[:] = self._block(op.before.block, self._carried(op.inits, state))
            return condition[0]

        self.code.repeat(
            self._carry(op.inits), goes_on, partial(self._iterate, op.after.block, passed)
        )
        return passed

    def _assert(self, op: AssertOp) -> Results:
        return self._checked(op, [self._scalar(op.condition).value], tuple)

    def _check(self, op: vec.CheckOp) -> Results:
        test = views.RELATIONS[op.relation.data](*self._indices(op.indices))
        return self._checked(op, [test], tuple)

    # Scalars and tensors

    def _constant(self, op: Operation) -> Results:
        """An unwritten tensor is one too."""
        type, element = op.results[0].type, element_of(op.results[0].type)
        array = op.array if isinstance(op, arith.ConstantOp) else np.zeros((), element.dtype)
        if not is_shaped(type):
            return [Scalar(casts.constant(self.code, array, element, 0), element)]
        if is_memref(type):
            raise NotNative
        shape = _static_shape(op.results[0])
        self.constants.append(aligned_empty(shape, element.dtype))
        self.constants[-1][...] = array
        pointer = self.code.index(self.constants[-1].ctypes.data).convert("inttoptr", POINTER)
        return [Strided.dense(pointer, self._indices(shape), element)]

    def _elementwise(self, op: ElementwiseOp) -> Results:
        if not op.results or is_shaped(op.results[0].type):
            raise NotNative
        return [op.expand(self._emit, [self._scalar(value) for value in op.ins])]

    def _dim(self, op: shaped.SizeOp) -> Results:
        axis, sizes = self._index(op.index).known, self._strided(op.source).sizes
        if axis is None or not 0 <= axis < len(sizes):
            raise NotNative
        return [Scalar(sizes[int(axis)], I64)]

    def _extract(self, op: tensor.ExtractOp) -> Results:
        source, point = self._strided(op.source), self._indices(op.indices)
        tests = [
            index.below(size)
            for index, size in zip(point, source.sizes, strict=True)
            if index.known is None or not 0 <= index.known < (size.known or 0)
        ]
        return self._checked(op, tests, lambda: [self._mover.read(source, point)])

    def _reshape(self, op: shaped.AliasingOp) -> Results:
        source, shape = self._strided(op.operands[0]), _static_shape(op.results[0])
        if source.length.known != prod(shape):
            raise NotNative
        return [Strided.dense(source.pointer, self._indices(shape), source.element)]

    def _alloc(self, op: vec.AllocOp) -> Results:
        own, store = self._slot_for(op.result), self._placement.stored_by(op)
        if store is None or store.memory not in self._values:
            return [own]
        view = self._strided(store.memory)
        is_direct = self._can_stand_for(store.memory, own)
        return [own._replace(pointer=select(is_direct, view.address(view.offset), own.pointer))]

    def _can_stand_for(self, memory: SSAValue, tile: Strided) -> Value:
        is_alone = self._is_alone[root_of(memory)]
        return every(self.code, [is_alone, accesses.is_like(self._strided(memory), tile)])

    def _launch(self, op: vec.LaunchOp) -> Results:
        variants = self._variants[op]
        count = len(variants[0].index_args)
        indices, values = self._indices(op.arguments[:count]), op.arguments[count:]
        sorts = any(isinstance(inner, vec.SortOp) for inner in variants[0].body_ops())
        if sorts or any(is_memref(value.type) for value in values):
            raise NotNative
        kernel = CalledKernel(variants, indices, self.code.cpu.vector_bits)
        is_small = kernel.is_static and kernel.work < _WORTH_THREADS
        if not kernel.is_possible or not (is_small or self._has_grid):
            raise NotNative
        self.work += kernel.work
        data = [self._values[value] for value in values]

        def call() -> Results:
            kernel.call(indices, data, self.workspace)
            return ()

        return self._checked(op, [kernel.stays_inside(indices, data, self.code)], call)

    def _product(self, op: ContractionOp) -> Results:
        """Outside a grid, BLAS does better."""
        if not (
            self._has_grid and isinstance(op.init.owner, tensor.EmptyOp) and products.is_plain(op)
        ):
            raise NotNative
        out = self._slot_for(op.results[0])
        products.multiply(out, self._strided(op.lhs), self._strided(op.rhs))
        self.work += prod(_static_shape(op.lhs)) * _static_shape(op.rhs)[-1] // 4
        return [out]

    # Memory

    def _new_memref(self, op: memref.AllocOp) -> Results:
        own = self._slot_for(op.result)
        self._mover.copy(own, self._emit.constant(0, own.element))
        return [own]

    def _view(self, op: Operation) -> Results:
        view, tests = views.view_of(
            op, self._strided(op.operands[0]), self._indices, self._is_kernel
        )
        return self._checked(op, tests, lambda: [view])

    def _address(self, op: memref.AddressOp) -> Results:
        base = self._base(op.source)
        return [Scalar(base.address(base.offset).convert("ptrtoint", INDEX), I64)]

    def _base(self, memory: SSAValue) -> Strided:
        """Its offset is where indices count from."""
        view = self._strided(memory)
        return view if is_pointer(memory) else view._replace(offset=self.code.index(0))

    def _accessed(self, op: tile.AccessOp) -> Strided:
        return self._base(op.memory) if op.indices else self._strided(op.memory)

    def _tests(self, op: tile.AccessOp, *tiles: Held | None) -> list[Value]:
        """What makes an access an error, outside a Triton kernel."""
        view = self._strided(op.memory)
        if self._is_kernel:
            return []
        if op.indices:
            raise NotNative
        bounds = [held.sizes for held in tiles if isinstance(held, Strided)]
        fits = [a <= b for sizes in bounds for a, b in zip(view.sizes, sizes, strict=True)]
        return [accesses.is_inside(view), *fits]

    def _is_brief(self, view: Strided) -> Value:
        """For a move that no tile bounds."""
        if all(size.known is not None for size in view.sizes):
            count = prod(int(size.known or 0) for size in view.sizes)
            self.work += count
            return self.code.constant(BIT, count < _LONGEST_MOVE)

        def grown(count: Value, size: Value) -> Value:
            bounded = size.intrinsic("smax", 1).intrinsic("smin", _LONGEST_MOVE)
            return times(count, bounded).intrinsic("smin", _LONGEST_MOVE)

        total = reduce(grown, view.sizes, self.code.index(1))
        self.workspace.spend(total)
        return total < _LONGEST_MOVE

    def _optional(self, value: SSAValue | None) -> Any:
        return value and self._values[value]

    def _load(self, op: tile.LoadOp) -> Results:
        view, mover = self._accessed(op), self._mover
        if not is_shaped(op.result.type):
            return self._checked(op, self._tests(op), lambda: [mover.read(view, [])])
        own = self._slot_for(op.result)
        tests = self._tests(op, own)

        def load() -> Results:
            if op.indices:
                mover.gather(own, view, self._strided(op.indices))
                return [own]
            padding = self._optional(op.padding) or self._emit.constant(0, own.element)

            def copy() -> Results:
                mover.load(own, view, padding)
                return [own]

            if not self._placement.may_borrow(op):
                return copy()
            borrowed = [own._replace(pointer=view.address(view.offset))]
            return self._either(op, self._can_stand_for(op.memory, own), lambda: borrowed, copy)

        if op.indices and shape_of(op.indices.type) != shape_of(op.result.type):
            raise NotNative
        return self._checked(op, tests, load)

    def _store(self, op: tile.StoreOp) -> Results:
        view, value = self._accessed(op), self._values[op.value]
        indices, mask = self._optional(op.indices), self._optional(op.mask)
        tests = self._tests(op, value, mask)
        if isinstance(value, Scalar) and not indices:
            tests.append(self._is_brief(view))

        def store() -> Results:
            self._mover.store(view, value, indices, mask)
            return ()

        def unless_there() -> Results:
            assert isinstance(value, Strided)
            is_there = value.pointer.equals(view.address(view.offset))
            return self._either(op, is_there, tuple, store)

        is_direct = self._placement.stored_by(op.value.owner) is op
        return self._checked(op, tests, unless_there if is_direct else store)

    def _atomic(self, op: tile.AtomicOp) -> Results:
        view, value = self._accessed(op), self._values[op.value]
        indices, mask, expected = map(self._optional, (op.indices, op.mask, op.expected))
        olds = self._slot_for(op.result) if op.result else None
        tests = self._tests(op, value, mask, expected, olds)
        if isinstance(value, Scalar) and not indices:
            tests.append(self._is_brief(view))
        self.work += 16 * prod(n or 1 for n in shape_of(op.value.type))

        def update() -> Results:
            if olds:
                self._mover.copy(olds, self._optional(op.other))
            self._mover.atomic(op.function, view, value, indices, mask, expected, olds)
            return [olds] if olds else []

        return self._checked(op, tests, update)

    def _copy(self, op: memref.CopyOp) -> Results:
        source, dest = self._strided(op.source), self._strided(op.dest)
        tests = [*map(same, source.sizes, dest.sizes), self._is_brief(dest)]
        if not self._is_kernel:
            tests += map(accesses.is_inside, (source, dest))

        def copy() -> Results:
            self._mover.copy(dest, source)
            return ()

        return self._checked(op, tests, copy)


def operands_of(op: Operation) -> list[SSAValue]:
    """What Python is given when it is asked to run the op."""
    return list(dict.fromkeys(captured(op)))


def _static_shape(value: SSAValue) -> tuple[int, ...]:
    shape = shape_of(value.type)
    if None in shape:
        raise NotNative
    return tuple(size or 0 for size in shape)


_RULES: dict[type[Operation], Callable[[HostWriter, Any], Results]] = {
    AssertOp: HostWriter._assert,
    ContractionOp: HostWriter._product,
    ElementwiseOp: HostWriter._elementwise,
    arith.ConstantOp: HostWriter._constant,
    memref.AddressOp: HostWriter._address,
    memref.AllocOp: HostWriter._new_memref,
    memref.CopyOp: HostWriter._copy,
    scf.ForOp: HostWriter._for,
    scf.IfOp: HostWriter._if,
    scf.WhileOp: HostWriter._while,
    shaped.SizeOp: HostWriter._dim,
    tensor.EmptyOp: HostWriter._constant,
    tensor.ExtractOp: HostWriter._extract,
    tile.AtomicOp: HostWriter._atomic,
    tile.LoadOp: HostWriter._load,
    tile.StoreOp: HostWriter._store,
    vec.AllocOp: HostWriter._alloc,
    vec.CheckOp: HostWriter._check,
    vec.LaunchOp: HostWriter._launch,
    **dict.fromkeys(views.VIEWS, HostWriter._view),
    **dict.fromkeys(
        (tensor.CastOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.ReshapeOp),
        HostWriter._reshape,
    ),
}
