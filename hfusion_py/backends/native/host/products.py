"""The matmul of two tiles. They are already in cache, so only register blocking is done."""

from functools import partial

from hfusion_py.backends.native import casts, memory
from hfusion_py.backends.native.host.values import Strided
from hfusion_py.backends.native.ir import Value
from hfusion_py.dialect.types import element_of, shape_of
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.numerics.elements import F32, F64, I32, I64

_ROWS, _VECTORS = 4, 2


def is_plain(op: ContractionOp) -> bool:
    """Whether it is a matmul or a batch of them, of static sizes and one type."""
    lhs, rhs, out = op.loops
    types = {element_of(value.type) for value in op.operands}
    return (
        len(lhs) == len(rhs) == len(out) in (2, 3)
        and (lhs[:-1], rhs) == (out[:-1], (*out[:-2], lhs[-1], out[-1]))
        and lhs[-1] not in out
        and len(types) == 1
        and types <= {F32, F64, I32, I64}
        and all(size for value in op.operands for size in shape_of(value.type))
    )


def multiply(out: Strided, lhs: Strided, rhs: Strided) -> None:
    code, (rows, columns) = out.pointer.code, (int(n.known or 0) for n in out.sizes[-2:])
    lanes = min(code.cpu.vector_bits // out.element.bits, 1 << (columns - 1).bit_length())
    type, one = casts.held_as(out.element, lanes), code.index(1)

    def block(
        batch: list[Value], height: int, width: int, row: Value, column: Value
    ) -> list[Value]:
        starts = range(0, width, lanes)
        masks = [
            memory.first_lanes(code.index(width - n), lanes) if width - n < lanes else None
            for n in starts
        ]

        def at(tile: Strided, *point: Value) -> Value:
            return tile.address(tile.position([*batch, *point]))

        def step(k: Value, totals: list[Value]) -> list[Value]:
            left = [at(lhs, row + n, k).load(type.times(0)).splat(lanes) for n in range(height)]
            right = [
                memory.load(at(rhs, k, column + n), type, one, mask)
                for n, mask in zip(starts, masks, strict=True)
            ]
            pairs = zip(((a, b) for a in left for b in right), totals, strict=True)
            return [
                a.intrinsic("fmuladd", b, c) if a.is_float else a * b + c for (a, b), c in pairs
            ]

        zeros = [code.constant(type, 0)] * (height * len(masks))
        totals = iter(code.loop(0, lhs.sizes[-1], step, zeros))
        for down in range(height):
            for n, mask in zip(starts, masks, strict=True):
                memory.store(at(out, row + down, column + n), next(totals), one, mask)
        return []

    def strip(batch: list[Value], height: int, row: Value) -> list[Value]:
        width = lanes * _VECTORS
        whole = columns - columns % width
        code.loop(0, whole, lambda at, _: block(batch, height, width, row, at), step=width)
        if whole < columns:
            block(batch, height, columns - whole, row, code.index(whole))
        return []

    def matrix(*batch: Value) -> list[Value]:
        whole, rows_from = rows - rows % _ROWS, partial(strip, list(batch))
        code.loop(0, whole, lambda at, _: rows_from(_ROWS, at), step=_ROWS)
        if whole < rows:
            rows_from(rows - whole, code.index(whole))
        return []

    if len(out.sizes) == 3:
        code.loop(0, out.sizes[0], lambda number, _: matrix(number))
    else:
        matrix()
