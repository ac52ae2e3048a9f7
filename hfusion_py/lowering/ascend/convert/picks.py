"""Converts the ops of a gather inside UB."""

from hfusion_py.dialect import ascend, vec
from hfusion_py.lowering.ascend.convert.builder import AscendBuilder, scalar_type
from hfusion_py.lowering.ascend.convert.transfers import Transfers
from hfusion_py.lowering.ascend.slots import TEMP_BUFFER
from hfusion_py.lowering.ascend.tables import tables_of
from hfusion_py.numerics.elements import I64


def reserve_tables(builder: AscendBuilder) -> None:
    for name, size in builder.memory.tables(builder.tile).items():
        table = ascend.TableOp(result=ascend.TableType(), bytes=size)
        builder.reserved[name] = builder.value(table, name)


def convert(builder: AscendBuilder, op: vec.PickOp | vec.IndexOp) -> None:
    builder.location = op.location
    if isinstance(op, vec.PickOp):
        _pick(builder, op)
    elif vec.ADDRESS not in op.attributes:
        _bound(builder, op)


def _bound(builder: AscendBuilder, op: vec.IndexOp) -> None:
    """The vector unit looks for a bad index, and the scalar unit's own check reports it."""
    extent, mode = Transfers(builder).scalar(op.extent), op.mode.data
    out, source = map(builder.tensor, (op.result, op.source))
    operands = out, source, extent, builder.whole(TEMP_BUFFER, "tmpLocal")
    found = builder.value(ascend.BoundOp(*operands, result=scalar_type(I64), mode=mode), "index")
    if mode != "keep":
        builder.add(vec.IndexOp(found, extent, mode), "index")


def _pick(builder: AscendBuilder, op: vec.PickOp) -> None:
    number, group = next(one for one in enumerate(tables_of(builder.source)) if op in one[1])
    earlier = group[: group.index(op)]
    new = ascend.PickOp(
        builder.tensor(op.result),
        builder.arguments[op.buffer],
        builder.reserved[f"table{number}"],
        builder.whole(TEMP_BUFFER, "tmpLocal"),
        again=any(other.parent is op.parent for other in earlier),
    )
    lookups = (one._replace(index=builder.tensor(one.index)) for one in op.lookups)
    builder.addressed(new, op.view, *lookups)
