"""Finds the ops of a kernel that triton-ascend 3.2.0 is known to lower wrongly."""

from collections.abc import Iterator, Sequence
from math import prod

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.passes.triton import Trap
from hfusion_py.triton.ttir.offsets import sizes_of
from hfusion_py.triton.ttir.source import arg_reduction, name_of, setting

_ACCESSES = ("tt.load", "tt.store", "tt.atomic_rmw")
_AFFINE = {
    *("tt.addptr", "tt.bitcast", "tt.broadcast", "tt.expand_dims", "tt.make_range", "tt.splat"),
    *("arith.addi", "arith.constant", "arith.extsi", "arith.muli"),
}
_UNIFORM = ("tt.splat", "arith.constant")


def traps_in(op: Operation) -> Iterator[Trap]:
    name = name_of(op)
    if name == "tt.atomic_cas" and op.results[0].first_use:
        yield Trap.SWAP
    elif name == "tt.mulhiui":
        yield Trap.UMULHI
    elif name == "tt.fp_to_fp":
        yield Trap.ROUNDING
    elif name == "tt.reduce":
        if tests := arg_reduction(op):
            if tests[0] in ("slt", "ult") and element_of(op.operands[0].type).bits > 8:
                yield Trap.ARGMIN
        elif len(op.regions[0].block.ops) > 2:
            yield Trap.COMBINER
    elif name in _ACCESSES:
        yield from _in_access(op)


def _in_access(op: Operation) -> Iterator[Trap]:
    pointer, makers = op.operands[0], _makers(op.operands[:1])
    if checked := setting(op, "boundaryCheck"):
        blocks = [maker for maker in makers if name_of(maker) == "tt.make_tensor_ptr"]
        orders = [list(setting(block, "order")) for block in blocks]
        if any(len(checked) < len(o) and o != sorted(o, reverse=True) for o in orders):
            yield Trap.BLOCK_ORDER
    elif is_shaped(pointer.type) and not all(map(_is_direct, makers)):
        is_load = name_of(op) == "tt.load"
        if is_load and prod(sizes_of(pointer)) == 1:
            yield Trap.ONE_LANE
        per_lane = makers if is_load else _makers(op.operands)
        if any(name_of(maker) == "tt.make_range" and setting(maker, "start") for maker in per_lane):
            yield Trap.RANGE_START


def _is_direct(op: Operation) -> bool:
    """Whether triton-ascend follows offsets through this op, and so needs no loop over lanes."""
    if name_of(op) == "arith.subi":
        return all(name_of(maker) in _UNIFORM for maker in _makers(op.operands[1:]))
    return name_of(op) in _AFFINE


def _makers(tiles: Sequence[SSAValue]) -> set[Operation]:
    """The ops that compute tiles, or block pointers, from scalars and loaded tiles."""
    found, values = set[Operation](), list(tiles)
    for value in values:
        op = value.owner
        if not isinstance(op, Operation):
            loop = op.parent_op()
            if loop and loop.name == "scf.for" and value is not op.args[0]:
                values.append(loop.operands[op.args.index(value) + 2])
        elif op not in found:
            found.add(op)
            if name_of(op) == "tt.advance":
                values.append(op.operands[0])
            elif name_of(op) != "tt.load":
                values += [operand for operand in op.operands if is_shaped(operand.type)]
    return found
