"""The .mlir files beside this one are what triton-ascend 3.2.0 makes of these kernels."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@triton.jit
def softmax(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, inside, other=-float("inf"))
    e = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, e / tl.sum(e, 0), inside)


@triton.jit
def rms_norm(x, weight, out, width, BLOCK: tl.constexpr):
    start = tl.program_id(0) * width
    squares = tl.zeros([BLOCK], tl.float32)
    for first in range(0, width, BLOCK):
        column = first + tl.arange(0, BLOCK)
        part = tl.load(x + start + column, column < width, other=0.0)
        squares += part * part
    scale = 1 / tl.sqrt(tl.sum(squares, 0) / width + 1e-6)
    for first in range(0, width, BLOCK):
        column = first + tl.arange(0, BLOCK)
        inside = column < width
        y = tl.load(x + start + column, inside) * scale * tl.load(weight + column, inside)
        tl.store(out + start + column, y, inside)


@triton.jit
def lookup(table, index, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(table + tl.load(index + at, inside, other=0), inside), inside)
