"""What a function's bytecode does with the variables and attributes that it names."""

import dis
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_METADATA = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes"}
_PUSHES = ("LOAD_", "BUILD_", "PUSH_NULL", "KW_NAMES", "NOP")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def instructions(code: CodeType) -> list[dis.Instruction]:
    return _instructions(code, id(code))  # By identity, since code from two files can be equal.


@lru_cache(256)
def _instructions(code: CodeType, identity: int) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


class Load(NamedTuple):
    """An instruction that reads a name, and what the expression around it does with the value.

    In `x @ params["w"].T`, the load of `params` has the key "w" and one subscript, and its
    consumer is the `@`.
    """

    name: str
    key: str | int | None
    """The first subscript, if it is a constant."""
    subscripts: int
    consumer: int | None
    """The offset of the instruction that takes the value, if that is certain."""
    reads_data: bool = True
    """False for `W.shape`, `len(W)` and `W is None`."""


def loads(code: CodeType, names: set[str]) -> Iterator[tuple[int, Load]]:
    """Each load of a global, closure variable or attribute among `names`, after its offset."""
    steps = instructions(code)
    for number, step in enumerate(steps):
        is_named = step.opcode in dis.hasname or step.opname.endswith("DEREF")
        if is_named and not step.opname.startswith(("STORE", "DELETE")) and step.argval in names:
            yield step.offset, _follow(steps, number)


def _follow(steps: Sequence[dis.Instruction], start: int) -> Load:
    """Tracks the value on the stack through attributes, subscripts and its own method calls."""
    name, following = steps[start].argval, steps[start + 1 :]
    key = _constant_subscript(following)
    depth, subscripts = 1, 0  # The depth counts our value and everything above it.
    in_method = has_called = False
    for step in following:
        verb = step.opname
        is_attribute = depth == 1 and verb in ("LOAD_ATTR", "LOAD_METHOD")
        is_query = step.argval in _METADATA if is_attribute else _is_query(steps, start, step)
        if is_query and depth <= 1 + (verb == "IS_OP") and not has_called:
            return Load(name, key, subscripts, None, reads_data=False)
        if step.opcode in _JUMPS or step.is_jump_target or verb in ("COPY", "SWAP"):
            break
        before, depth = depth, depth + dis.stack_effect(step.opcode, step.arg)
        if is_attribute:
            in_method = depth > 1
            has_called |= in_method
        elif depth == 1 and _is_subscript(step):
            subscripts += 1
        elif depth == 1 and in_method and verb.startswith("CALL"):
            in_method = False
        elif depth <= 1 and verb not in ("PRECALL", "KW_NAMES"):
            return Load(name, key, subscripts, step.offset)
        elif before == 1 and not verb.startswith((*_PUSHES, "PRECALL")):
            break
    return Load(name, key, subscripts, None)


def _is_query(steps: Sequence[dis.Instruction], start: int, step: dis.Instruction) -> bool:
    """Whether `step` is an `is`, or calls `len` on the expression that holds the load."""
    if step.opname.endswith("CALL") and step.arg == 1:
        while steps[start].opname == "LOAD_ATTR":
            start -= 1
        return (steps[start - 1].opname, steps[start - 1].argval) == ("LOAD_GLOBAL", "len")
    return step.opname == "IS_OP" or step.opname.endswith("_NONE")


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname in ("BINARY_SUBSCR", "BINARY_SLICE") or step.argrepr == "[]"


def _constant_subscript(steps: Sequence[dis.Instruction]) -> str | int | None:
    if steps[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT") and _is_subscript(steps[1]):
        key = steps[0].argval
        return key if type(key) is str or (type(key) is int and key >= 0) else None
    return None
