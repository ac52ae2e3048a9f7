"""Converts a routine to the one op that calls its class."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.errors import warn_at
from hfusion_py.lowering.ascend.convert.builder import scalar_type
from hfusion_py.numerics.elements import I64, Element
from hfusion_py.targets import AscendTarget

_BYTES = 184 << 10
"""The headers lay out this much UB, for the pieces below."""
_ON_BOOLS = {"add": "vxor", "mul": "vand", "max_signed": "vand", "min_signed": "vor"}
_IN_LANES = ("add", "mul", "maxf", "minf", "max_signed", "min_signed", "vand", "vor")


def convert_routine(source: vec.KernelOp, target: AscendTarget) -> ascend.KernelOp:
    old = source.body.block
    kernel = ascend.KernelOp(
        arguments=old.arg_types, sym_name=source.sym_name, space=source.static_sizes
    )
    block, rank, kernel.location = kernel.body.block, len(source.sizes), source.location
    arguments = dict[vec.Index, SSAValue](zip(old.args, block.args, strict=True))
    for before, after in zip(old.args, block.args, strict=True):
        hint_name(after, before.name_hint)

    def numbers(indices: Sequence[vec.Index]) -> list[SSAValue]:
        ops = [ascend.PositionOp(result=scalar_type(I64)) for _ in indices]
        for op, index in zip(ops, indices, strict=True):
            op.set_view(vec.View(arguments.get(index, index), (0,) * rank), ())
        block.add_ops(ops)
        return [op.result for op in ops]

    loads = [op for op in old.ops if isinstance(op, vec.LoadOp)]
    stores = [op for op in old.ops if isinstance(op, vec.ScatterOp)]
    sort = next((op for op in old.ops if isinstance(op, vec.SortOp)), None)
    if (len(loads), len(stores)) != ((1, 2) if sort else (2, 1)):
        raise error_at(source, "a routine sorts or scatters, as vec-outline-routines leaves it")
    arrays = [arguments[op.buffer] for op in (*stores, *loads)]
    (lookup,), element = stores[0].lookups, buffer_element(stores[0].buffer)
    op: ascend.RoutineOp
    if sort:
        view, piece = loads[0].view, 2048 if element.bytes == 8 else 4096
        given = numbers([*source.sizes, lookup.extent, view.offset, view.strides[0]])
        op = ascend.SortOp(*arrays, *given, bytes=_BYTES, piece=piece, descending=sort.descending)
        block.add_op(op)
    else:
        views, combiner = [op.view for op in (*stores, *loads)], stores[0].combiner
        combiner = _ON_BOOLS.get(combiner or "", combiner) if element.is_bool else combiner
        axes = [list(one) for one in zip(source.sizes, *(v.strides for v in views), strict=True)]
        along, side = axes.pop(-1 if lookup.stride == 1 else -2), axes.pop()
        along[1], check = lookup.stride, lookup.index.owner
        start = [lookup.extent, *(view.offset for view in views)]
        given = numbers([n for axis in (start, along, side, *axes) for n in axis])
        slow = _slow(combiner, element)
        op = ascend.ScatterOp(
            *arrays,
            *given,
            result=scalar_type(I64),
            bytes=_BYTES,
            piece={4: 7168, 8: 4096}.get(element.bytes, 8192),
            mode=check.mode if isinstance(check, vec.IndexOp) else "keep",
            combiner=combiner,
            slow=slow,
        )
        block.add_op(op)
        if isinstance(check, vec.IndexOp):
            block.add_op(report := vec.IndexOp(op.results[0], given[0], check.mode.data))
            report.location = check.location
        if slow:
            message = f"{slow} runs as a scalar loop on {target.name}, which is very slow"
            warn_at(location_of(stores[0]), message)
    op.location = stores[0].location
    tiling = ascend.TilingOp(
        elements=op.piece,
        columns=op.piece,
        phases=2 if sort else 1,
        record_bytes=2 * op.piece.data * (element.bytes + 4) if sort else None,
        rows=1,
        depth=1,
        alignment=1,
        row_alignment=1,
        least_elements=1,
    )
    block.insert_op_before(tiling, block.ops.first or op)
    return kernel


def _slow(combiner: str | None, element: Element) -> str | None:
    is_in_lanes = combiner is None or (combiner in _IN_LANES and element.bytes in (2, 4))
    return None if is_in_lanes else f"the scatter by {combiner} on {element}"
