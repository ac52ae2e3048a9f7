"""Names a kernel's tiles and buffers after the user's values, or else after what they hold."""

import re
from collections.abc import Mapping
from itertools import chain, count

from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.ascendc.text import camel
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Role, tile_of
from hfusion_py.lowering.ascend.interleaving import has_transfer, mover_of
from hfusion_py.lowering.ascend.slots import Buffer, slot_of
from hfusion_py.lowering.ascend.steps import origin_of, vector_ops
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
    """The value under whose name this one is printed."""
    op = storage_of(value).owner
    return mover_of(op).results[0] if isinstance(op, Operation) else value


class TileNames:
    """`arguments` names the kernel's own. Each local tensor is a stem with `Local` after it."""

    def __init__(self, kernel: vec.KernelOp, arguments: Mapping[SSAValue, str]) -> None:
        self._stems: dict[SSAValue, str] = {}
        self._given: dict[tuple[str, int, str], str] = {}
        ops = vector_ops(kernel)
        self._taken = {"sharedTmp", "part", *(f"carry{n}" for n in range(len(ops)))}
        for op in ops:
            if isinstance(op, vec.MemoryOp) and has_transfer(op):
                tile = op.value if isinstance(op, vec.WriteOp) else op.results[0]
                self._give(storage_of(tile), arguments[op.buffer])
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
        """A buffer with one slot takes the name of the first value in it."""
        first = {slot_of(value): stem for value, stem in reversed(self._stems.items())}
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
        stem = "value" * first[0].isdigit() + first[0].lower() + first[1:] + camel(rest)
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
