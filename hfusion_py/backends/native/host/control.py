"""Loops, branches and checks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from xdsl.ir import Block, SSAValue

from hfusion_py.analysis.nests import yielded_by
from hfusion_py.backends.native.host.values import (
    Held,
    Scalar,
    Strided,
    same,
)
from hfusion_py.backends.native.host.writer import (
    HostWriter,
    NotNative,
    Results,
    Rules,
    static_shape,
)
from hfusion_py.backends.native.ir import Value, select
from hfusion_py.dialect import vec
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of
from hfusion_py.dialect.upstream import scf
from hfusion_py.dialect.upstream.cf import AssertOp


def _if(host: HostWriter, op: scf.IfOp) -> Results:
    def otherwise() -> Results:
        return host.block(op.false_region.block, ()) if op.false_region.blocks else ()

    then = partial(host.block, op.true_region.block, ())
    return host.either(op, host.scalar(op.cond).value, then, otherwise)


def _carry(host: HostWriter, inits: Sequence[SSAValue]) -> list[Value]:
    """A loop carries a scalar, or the pointer to a tensor of static sizes."""
    if any(is_memref(v.type) or None in shape_of(v.type) for v in inits):
        raise NotNative
    return [host.values[value][0] for value in inits]


def _carried(host: HostWriter, models: Sequence[SSAValue], state: Sequence[Value]) -> list[Held]:
    return [
        Strided.dense(part, host.indices(static_shape(model)), element_of(model.type))
        if is_shaped(model.type)
        else Scalar(part, element_of(model.type))
        for model, part in zip(models, state, strict=True)
    ]


def _iterate(
    host: HostWriter, block: Block, arguments: Results, state: Sequence[Value]
) -> list[Value]:
    """Emits a loop body. Each carried tensor is double-buffered between two slots."""
    yielded, nexts = yielded_by(block), dict[int, Strided]()
    for number, value in enumerate(yielded):
        if is_shaped(value.type):
            first, second = host.slot_for(value), host.slot_for(value)
            pointer = select(state[number].equals(first.pointer), second.pointer, first.pointer)
            nexts[number] = first._replace(pointer=pointer)
    for number, home in nexts.items():
        if isinstance(alloc := yielded[number].owner, vec.AllocOp) and alloc.parent is block:
            host.homes[alloc.result] = home.pointer
    results = host.counted(partial(host.block, block, arguments))
    for number, home in nexts.items():
        if results[number].pointer is not home.pointer:
            host.mover.copy(home, results[number])
    return [nexts.get(number, held)[0] for number, held in enumerate(results)]


def _for(host: HostWriter, op: scf.ForOp) -> Results:
    inits, element = _carry(host, op.iter_args), element_of(op.lb.type)
    lower, upper, step = host.indices((op.lb, op.ub, op.step))

    def body(counter: Value, state: list[Value]) -> list[Value]:
        arguments = (
            Scalar(counter.resize(element.bits), element),
            *_carried(host, op.iter_args, state),
        )
        return _iterate(host, op.body.block, arguments, state)

    def loop() -> Results:
        return _carried(host, op.iter_args, host.code.loop(lower, upper, body, inits, step))

    is_positive = (host.scalar(op.step).value.known or 0) > 0
    return host.checked(op, [] if is_positive else [step > 0], loop)


def _while(host: HostWriter, op: scf.WhileOp) -> Results:
    passed: list[Held] = []

    def goes_on(state: list[Value]) -> Value:
        condition, *passed[:] = host.counted(
            partial(host.block, op.before_region.block, _carried(host, op.arguments, state))
        )
        return cast(Scalar, condition).value

    host.code.repeat(
        _carry(host, op.arguments), goes_on, partial(_iterate, host, op.after_region.block, passed)
    )
    return passed


def _assert(host: HostWriter, op: AssertOp) -> Results:
    return host.checked(op, [host.scalar(op.condition).value], tuple)


def _is_inside(offset: Value, size: Value, stride: Value, extent: Value) -> Value:
    last = offset + (size - 1) * stride
    return size.equals(0) | ((size > 0) & offset.below(extent) & last.below(extent))


_RELATIONS: dict[str, Callable[..., Value]] = {
    "equal": same,
    "nonnegative": lambda size: size >= 0,
    "inside": _is_inside,
}


def _check(host: HostWriter, op: vec.CheckOp) -> Results:
    test = _RELATIONS[op.relation.data](*host.indices(op.indices))
    return host.checked(op, [test], tuple)


RULES: Rules = {
    AssertOp: _assert,
    scf.ForOp: _for,
    scf.IfOp: _if,
    scf.WhileOp: _while,
    vec.CheckOp: _check,
}
