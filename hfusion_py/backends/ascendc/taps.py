"""Prints the ops of overlapping loads, as calls of `hfusion_halo.h`."""

from hfusion_py.backends.ascendc.frame import Frame, Tensor, tensor_type
from hfusion_py.backends.ascendc.transfers import address_of, is_on
from hfusion_py.dialect import ascend
from hfusion_py.dialect.vec import Shape
from hfusion_py.dialect.vec.taps import Line


def _line(frame: Frame, line: Line) -> str:
    fields = [frame.index(line.step)]
    if line.lookup:
        index, stride, extent = line.lookup
        fields += frame.scalar(index), frame.index(extent), frame.index(stride)
    text = f"Line{{{', '.join(fields)}}}"
    for axis, number, count, dilation in line.shifts:
        counter = number if axis is None else frame.starts[axis]
        text += f".Tap({counter}, {frame.index(count)}, {frame.index(dilation)})"
    return text


def print_tap(frame: Frame, op: ascend.TapOp) -> list[str]:
    lines, shape, type = (
        op.lines(frame.sizes),
        ascend.tile_in(op.source).shape,
        tensor_type(op.source),
    )
    others = [one for one in op.lookups if all(one != line.lookup for line in lines)]
    extents = f"{frame.rows}, columns, {frame.pitch}"
    if shape is not Shape.FULL or frame.is_flat:
        extents = f"1, {frame.lanes(shape)}, {frame.lanes(shape)}"
    call = f"{frame.names[op.halo]}.Read<{str(bool(op.may_alias)).lower()}>("
    call += f"{frame.tensor(op.source)}, {frame.array(op.array)}, "
    call += f"{address_of(frame, op, others)}, {is_on(frame, others) or 'true'},"
    if op.may_alias:
        name = frame.new_name(op.result, "Tap")
        frame.tensors[op.result] = Tensor(name, type)
        call = f"LocalTensor<{type}> {name} = {call}"
    return [call, *(f"    {_line(frame, line)}," for line in lines), f"    {extents});"]
