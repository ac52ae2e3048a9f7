"""Names a kernel's tiles and buffers after the user's values, or else after what they hold."""

import re
from collections.abc import Mapping
from itertools import chain, count

from xdsl.ir import BlockArgument, Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.upstream import arith
from hfusion_py.dialect.upstream.func import ReturnOp
from hfusion_py.dialect.vec import Packing, Role, tile_of
from hfusion_py.lowering.ascend.shared_transfers import has_transfer, mover_of
from hfusion_py.lowering.ascend.slots import Buffer, slot_of
from hfusion_py.lowering.ascend.steps import SHARED, origin_of, vector_ops
from hfusion_py.lowering.buffers import storage_of

_ADDED = re.compile(r"(?:[FI]\d+|Bf16|Repeated|Blocks|Tile)[_\d]*$")
_LONGEST = 48
_NOUNS = {
    "add": "sum",
    "sub": "difference",
    "mul": "product",
    "div": "quotient",
    "negf": "negated",
    "select": "chosen",
    **dict.fromkeys(("maxf", "maxnumf", "max_signed", "max_unsigned"), "max"),
    **dict.fromkeys(("minf", "minnumf", "min_signed", "min_unsigned"), "min"),
}


def holder_of(value: SSAValue) -> SSAValue:
    """The value whose tensor holds this one."""
    op = storage_of(value).owner
    return mover_of(op).results[0] if isinstance(op, Operation) else value


def _array_name(array: SSAValue) -> str:
    """The name for an array of the host function."""
    if isinstance(array, BlockArgument):
        return array.name_hint or f"arg{array.index}"
    if returns := [use.index for use in array.uses if isinstance(use.operation, ReturnOp)]:
        return array.name_hint or f"out{min(returns)}"
    return "const" if isinstance(array.owner, arith.ConstantOp) else "temp"


class TileNames:
    """Names each tensor `<stem>Local`. `arguments` maps kernel arguments to host values."""

    def __init__(self, kernel: vec.KernelOp, arguments: Mapping[SSAValue, SSAValue]) -> None:
        self._stems: dict[SSAValue, str] = {}
        self._given: dict[tuple[str, int, str], str] = {}
        ops = vector_ops(kernel)
        self._taken = {"sharedTmp", "tmp", "part", "step", "inTiles", "outTiles"}
        self._taken.update(f"carry{n}" for n in range(len(ops)))
        self._moved: list[tuple[int, SSAValue]] = []
        """The tile of each transfer, with a rank that is lower the more often it runs."""
        for op in ops:
            if isinstance(op, vec.MemoryOp) and has_transfer(op):
                tile = op.value if isinstance(op, vec.WriteOp) else op.results[0]
                self._give(storage_of(tile), _array_name(arguments[op.buffer]))
                rarity = (op.parent_op() is kernel) + (SHARED in op.attributes)
                self._moved.append((rarity, storage_of(tile)))
            elif isinstance(op, vec.TapOp):
                self._give(op.result, _array_name(arguments[op.buffer]))
        for op in ops:
            if (
                isinstance(op, vec.TileOp)
                and op.slot is not None
                and op.results[0] not in self._stems
            ):
                self._give(op.results[0], op.results[0].name_hint or self._describe(op))

    def of(self, value: SSAValue) -> str:
        return f"{self._stems[holder_of(value)]}Local"

    def renamed(self, buffers: list[Buffer]) -> list[Buffer]:
        """A queue is named after what it carries most often, and a buffer after its first value."""
        moved = [value for _, value in sorted(self._moved, key=lambda pair: pair[0])]
        first = {slot_of(value): self._stems[value] for value in reversed([*moved, *self._stems])}
        return [
            one._replace(
                name=first[min(one.offsets)] + ("Buffer" if one.role is Role.TEMP else "Queue")
            )
            if len(one.offsets) == 1 and min(one.offsets) in first
            else one
            for one in buffers
        ]

    def _give(self, value: SSAValue, wanted: str) -> None:
        if value not in self._stems:
            key = wanted, slot_of(value), tile_of(value).element.name
            if key not in self._given:
                self._given[key] = self._unique(wanted)
            self._stems[value] = self._given[key]

    def _unique(self, wanted: str) -> str:
        first, *rest = re.findall(r"[A-Za-z0-9]+", wanted[:_LONGEST]) or ["value"]
        stem = (
            "value" * first[0].isdigit()
            + first[0].lower()
            + first[1:]
            + "".join(word[0].upper() + word[1:] for word in rest)
        )
        numbered = (f"{stem}{'_' * stem[-1].isdigit()}{n}" for n in count(2))
        name = next(one for one in chain([stem], numbered) if one not in self._taken)
        self._taken.add(name)
        return name

    def _describe(self, op: vec.TileOp) -> str:
        sources = [
            self._stems.get(holder_of(x)) for x in op.operands if isinstance(x.type, vec.TileType)
        ]
        if op.tile.packing is Packing.MASK:
            return "mask"
        if isinstance(op, vec.CastOp | vec.CopyOp | vec.BroadcastOp):
            if sources[0] is None:
                return "constant"
            suffix = {vec.CastOp: op.tile.element.name, vec.BroadcastOp: "repeated"}.get(type(op))
            suffix = suffix or ("blocks" if op.tile.packing is Packing.BLOCKS else "tile")
            return _ADDED.sub("", sources[0]) + suffix.title()
        what = origin_of(op).split()
        if isinstance(op, vec.ReduceOp):
            return "total" if op.function == "add" else f"{_NOUNS.get(op.function, 'total')}Total"
        return _NOUNS.get(what[0], what[0]) if what else "value"
