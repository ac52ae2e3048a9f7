"""Converts the loads that share a patch in UB."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.vec.taps import coordinate_of
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.convert.builder import AscendBuilder
from hfusion_py.lowering.ascend.patches import PATTERN_BYTES
from hfusion_py.numerics.elements import I64


def reserve_halos(builder: AscendBuilder) -> None:
    for number, (op, patch) in builder.memory.patches.items():
        element = op.tile.element
        fill = np.array(op.number("fill"), f"u{element.bytes}").view(element.dtype)
        halo = ascend.HaloOp(
            builder.constant(fill, element),
            result=ascend.HaloType(),
            bytes=patch.bytes(*builder.tile[:3]),
            patterns=patch.picks and PATTERN_BYTES,
        )
        name = builder.names.of(op.result).replace("Local", "Halo")
        builder.reserved[f"halo{number}"] = builder.value(halo, name)


def release_halos(builder: AscendBuilder) -> None:
    for number in builder.memory.patches:
        builder.add(ascend.ReleaseOp(builder.reserved[f"halo{number}"]))


def convert(builder: AscendBuilder, op: vec.TapOp, stage: Sequence[Operation]) -> None:
    builder.location, users = op.location, [use.operation for use in op.result.uses]
    may_alias = all(user in stage and _only_reads(builder, user) for user in users)
    tensor = builder.tensor(op.result)
    new = ascend.TapOp(
        tensor,
        builder.arguments[op.buffer],
        builder.reserved[f"halo{op.number('halo')}"],
        result=tensor.type,
        ways=op.attributes["ways"],
        place=op.attributes.get("place"),
        may_alias=may_alias,
    )
    lookups = [one._replace(index=builder.position(coordinate_of(one), I64)) for one in op.lookups]
    builder.addressed(new, op.view, *lookups)
    new.result.name_hint = builder.names.of(op.result).replace("Local", "Tap")
    if may_alias:
        builder.aliases[op.result] = new.result


def _only_reads(builder: AscendBuilder, op: Operation) -> bool:
    """Whether the call takes its operands wherever they lie, and leaves them as they are."""
    call = steps.call_of(op, builder.target)
    is_plain = isinstance(op, vec.MapOp | vec.CastOp | vec.ReduceOp | vec.BroadcastOp)
    is_plain |= isinstance(op, vec.CopyOp) and op.tile.packing is not vec.Packing.INTERLEAVED
    return is_plain and call is not None and not (call.spoils or call.accumulates)
