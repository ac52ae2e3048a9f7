"""Memory effects, from xDSL's traits; and on top of them, dead-code removal and value numbering."""

from collections.abc import Container, Hashable, Iterable, Sequence, Set
from functools import cache

from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import (
    EffectInstance,
    IsTerminator,
    MemoryEffect,
    MemoryEffectKind,
    RecursiveMemoryEffect,
)

from hfusion_py.dialect.interfaces import destinations
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.walk import ops_of

Effects = Set[EffectInstance] | None
"""None for an op that may do anything."""

_HARMLESS = (MemoryEffectKind.READ, MemoryEffectKind.ALLOC)


class OperandEffects(MemoryEffect):
    """The op reads its memrefs, writes those that are destinations, and has its bodies' effects."""

    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        effects = set()
        if memrefs := [value for value in op._operands if is_memref(value.type)]:
            written = [value for value in destinations(op) if value in memrefs]
            effects = {EffectInstance(MemoryEffectKind.READ, value) for value in memrefs}
            effects |= {EffectInstance(MemoryEffectKind.WRITE, value) for value in written}
        return _with_bodies(op, effects) if op.regions else effects


def _with_bodies(op: Operation, effects: set[EffectInstance]) -> Effects:
    for inner in (inner for region in op.regions for b in region.blocks for inner in b.ops):
        if (found := frozenset() if _ends(inner) else effects_of(inner)) is None:
            return None
        effects |= found
    return effects


def _ends(op: Operation) -> bool:
    return op.next_op is None and op.has_trait(IsTerminator, value_if_unregistered=False)


@cache
def _traits(op_class: type[Operation]) -> Sequence[MemoryEffect]:
    """xDSL's recursive trait gives way to ours, which follows calls."""
    traits = [trait for trait in op_class.traits if isinstance(trait, MemoryEffect)]
    return [OperandEffects() if type(t) is RecursiveMemoryEffect else t for t in traits]


def effects_of(op: Operation) -> Effects:
    """As xDSL's `get_effects`, but quicker, and a call does what its callee does."""
    if type(op) is CallOp:
        callee = functions_beside(op).get(callee_name(op))
        return _with_bodies(callee, set()) if callee and not callee.is_declaration else None
    traits = _traits(type(op))
    if len(traits) == 1:
        return traits[0].get_effects(op)
    found = [trait.get_effects(op) for trait in traits]
    return set().union(*filter(None, found)) if found and None not in found else None


def is_pure(op: Operation) -> bool:
    """Whether the results depend on the operands alone, and are all that the op does."""
    return (effects := effects_of(op)) is not None and not effects


def is_removable(op: Operation) -> bool:
    """Whether the op is dead once its results are unused. Its size checks are dropped with it."""
    effects = effects_of(op)
    return effects is not None and all(effect.kind in _HARMLESS for effect in effects)


def callee_name(call: CallOp) -> str:
    return call.callee.root_reference.data


def functions_beside(op: Operation) -> dict[str, FuncOp]:
    """The functions that a call in `op` may name."""
    while not isinstance(op, FuncOp) and (parent := op.parent_op()):
        op = parent
    siblings = op.parent.ops if op.parent else [op]
    return {other.sym_name.data: other for other in siblings if isinstance(other, FuncOp)}


def captured(op: Operation) -> list[SSAValue]:
    """The operands, and the values from outside that its regions use."""
    if not op.regions:
        return list(op._operands)
    inner = list(op.walk())
    blocks = (block for other in inner for region in other.regions for block in region.blocks)
    defined = {*(v for other in inner for v in other.results), *(v for b in blocks for v in b.args)}
    return [value for other in inner for value in other.operands if value not in defined]


def live_ops(
    ops: Iterable[Operation], wanted: Iterable[SSAValue] = (), given: Container[SSAValue] = ()
) -> list[Operation]:
    """The ops that an effect or a `wanted` value depends on. `given` values count as inputs."""
    needed, live = set(wanted), []
    for op in reversed(list(ops)):
        if any(v in needed and v not in given for v in op.results) or not is_removable(op):
            needed.update(captured(op))
            live.append(op)
    return live[::-1]


def erase_dead(block: Block, among: Sequence[Operation] | None = None) -> None:
    """Erases the dead ops of the block, and of the control flow inside it."""
    for op in reversed(ops_of(block) if among is None else among):
        if all(v.first_use is None for v in op.results) and is_removable(op) and not _ends(op):
            erase(op)
        elif op.regions and op.dialect_name() != "linalg" and not _ends(op):
            for inner in (inner for region in op.regions for inner in region.blocks):
                erase_dead(inner)


def erase(op: Operation) -> None:
    """Erases an op that has no users. xDSL's `erase_op` spends most of its time checking that."""
    assert op.parent is not None
    op.parent.detach_op(op)
    op.drop_all_references()


def value_number(
    op: Operation, names: dict[SSAValue, Hashable] | None = None, *, bare: bool = False
) -> Hashable:
    """A key for CSE: two pure ops with equal keys give equal results.

    `names` stand in for some of the values. If `bare`, the op's attributes do not count.
    """
    operands: tuple[Hashable, ...] = tuple(op._operands)
    if names:
        operands = tuple([names.get(value, value) for value in op._operands])
    body = []
    for region in op.regions:
        names = dict(names or {})
        for block in region.blocks:
            names.update({value: (len(names), n) for n, value in enumerate(block.args)})
            for inner in block.ops:
                body.append(value_number(inner, names))
                names.update({value: (len(names), n) for n, value in enumerate(inner.results)})
    # Types are slow to hash, and an op with destinations has theirs.
    types = () if destinations(op) else tuple([result.type for result in op.results])
    settings = frozenset(op.properties.items()), bare or frozenset(op.attributes.items())
    return type(op), operands, types, settings, tuple(body)
