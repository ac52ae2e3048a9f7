"""Reads Triton's own IR, in MLIR's generic form. Its `tt` ops and types stay unregistered."""

import re
from collections.abc import Hashable
from typing import Any

from xdsl.dialects.builtin import (
    CallSiteLoc,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    UnregisteredAttr,
    UnregisteredOp,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect.asm import read_module
from hfusion_py.dialect.locations import error_at, place_in
from hfusion_py.dialect.types import scalar_type
from hfusion_py.dialect.upstream import arith
from hfusion_py.numerics.elements import ELEMENTS, I8, Element

_TRITONS_OWN = re.compile(r"[/\\]triton[/\\](language|triton_patch)[/\\]")


def read_functions(text: str, filename: str) -> dict[str, Operation]:
    """The `tt.func` ops by name. Each op is located in the user's code, and not in `tl.sum`."""
    module = read_module(text, filename, True, 1)
    for op in module.walk():
        op.location = _users_frame(op.location)
    return {setting(op, "sym_name"): op for op in module.ops}


def _users_frame(location: Attribute) -> Any:
    if not isinstance(location, CallSiteLoc):
        return location
    place = place_in(callee := _users_frame(location.callee))
    return (
        callee if place and not _TRITONS_OWN.search(place.file) else _users_frame(location.caller)
    )


def name_of(op: Operation | Block) -> str:
    """A block, which owns its arguments, has no name."""
    if isinstance(op, UnregisteredOp):
        return op.op_name.data
    return op.name if isinstance(op, Operation) else ""


def setting(op: Operation, key: str) -> Any:
    """A property as a Python value, or None."""
    match value := op.properties.get(key):
        case IntegerAttr():
            return value.value.data
        case DenseArrayBase():
            return tuple(value.get_values())
        case StringAttr():
            return value.data
    return value


def is_pointer(type: Attribute) -> bool:
    """Whether this is a pointer, a tile of them, a block pointer or a descriptor."""
    return isinstance(scalar_type(type), UnregisteredAttr)


def pointee(type: Attribute, op: Operation) -> Element:
    """What memory holds there. A bool is a byte."""
    name = re.findall(r"([a-z]\w*)(?:, \d+)?>", str(scalar_type(type)))[0]
    if name not in ELEMENTS:
        raise error_at(op, f"a pointer to {name} is not supported")
    return I8 if ELEMENTS[name].is_bool else ELEMENTS[name]


def range_axis(value: SSAValue) -> int | None:
    """If `value` is `tl.arange(0, n)`, perhaps broadcast, the axis along which it counts."""
    op, name = value.owner, name_of(value.owner)
    if isinstance(op, Block):
        return None
    if name == "tt.make_range":
        return None if setting(op, "start") else 0
    axis = range_axis(op.operands[0]) if name in ("tt.broadcast", "tt.expand_dims") else None
    return axis if axis is None or name == "tt.broadcast" else axis + (setting(op, "axis") <= axis)


def arg_reduction(op: Operation) -> tuple[str, str] | None:
    """For the combiner of `tl.argmax` or `tl.argmin`: the tests of values, and of tied indices."""
    block = op.regions[0].block
    if len(op.operands) != 2:
        return None
    value, index = map(_expression, yielded_by(block))
    for better in ("ogt", "olt", "sgt", "slt", "ugt", "ult"):
        wins, equal = (better, 0, 2), ("oeq" if better[0] == "o" else "eq", 0, 2)
        tests: dict[Hashable, str] = {wins: "sgt"}
        for tie in ("slt", "sgt"):
            ties = "arith.andi", frozenset([equal, (tie, 1, 3)])
            tests["arith.ori", frozenset([wins, ties])] = tie
        for test, tie in tests.items():
            if (value, index) == (("arith.select", test, 0, 2), ("arith.select", test, 1, 3)):
                return better, tie
    return None


def _expression(value: SSAValue, depth: int = 4) -> Hashable:
    """A tree whose leaves are the numbers of the block's arguments."""
    op = value.owner
    if isinstance(op, Block):
        return op.args.index(value)
    if not depth:
        return None
    operands = [_expression(operand, depth - 1) for operand in op.operands]
    if op.name in ("arith.andi", "arith.ori"):
        return op.name, frozenset(operands)
    return op.predicate if isinstance(op, arith.CmpiOp | arith.CmpfOp) else op.name, *operands
