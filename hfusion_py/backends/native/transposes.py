"""Views that are contiguous along the rows pass through scratch, a square of vectors at a time."""

from hfusion_py.backends.native import memory
from hfusion_py.backends.native.frame import Frame
from hfusion_py.backends.native.ir import Type, Value
from hfusion_py.backends.native.schedule import TURNED_PITCH, TURNED_SIDE
from hfusion_py.backends.native.stages import Access, element_bytes
from hfusion_py.backends.native.walk import Carried, Walk
from hfusion_py.dialect import vec


def _transposed(square: list[Value]) -> list[Value]:
    half = TURNED_SIDE // 2
    zipped = [lane // 2 + lane % 2 * TURNED_SIDE for lane in range(TURNED_SIDE)]
    orders = zipped, [lane + half for lane in zipped]
    for _ in range(half.bit_length()):
        pairs = zip(square[:half], square[half:], strict=True)
        square = [first.shuffle(order, second) for first, second in pairs for order in orders]
    return square


def turned_place(frame: Frame, walk: Walk, room: int, op: Access) -> Value:
    """Where scratch holds the view's element at the current point."""
    position = walk.within_box(-2) * TURNED_PITCH + walk.within_box(-1)
    return frame.room(room).offset(position, element_bytes(op))


def turn(frame: Frame, walk: Walk, room: int, op: Access) -> None:
    """Brings the box's part of a load into scratch, or takes that of a store out."""
    code, width = frame.code, element_bytes(op)
    type, one, stride = Type("i", 8 * width, TURNED_SIDE), code.index(1), walk.step(op)

    def square(carried: Carried) -> Carried:
        rows, columns = (frame.box[axis][1] - walk.point[axis] for axis in (-2, -1))
        inside, outside = turned_place(frame, walk, room, op), walk.address(op)
        near = [inside.offset(n * TURNED_PITCH, width) for n in range(TURNED_SIDE)]
        far = [outside.offset(stride * n, width) for n in range(TURNED_SIDE)]
        in_rows = memory.first_lanes(rows, TURNED_SIDE)
        masks = [in_rows & (columns > n).splat(TURNED_SIDE) for n in range(TURNED_SIDE)]
        for address in far:
            memory.prefetch(address.offset(stride * TURNED_SIDE, width), 1, level=2)
        if isinstance(op, vec.LoadOp):
            read = [memory.load(a, type, one, mask) for a, mask in zip(far, masks, strict=True)]
            for address, value in zip(near, _transposed(read), strict=True):
                address.store(value)
        else:
            turned = _transposed([address.load(type) for address in near])
            for address, value, mask in zip(far, turned, masks, strict=True):
                memory.store(address, value, one, mask)
        return carried

    walk.nest([-1, -2], square, [], by=TURNED_SIDE)
