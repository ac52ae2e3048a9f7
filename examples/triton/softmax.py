"""A script written for an NPU.

python -m hfusion_py.triton examples/triton/softmax.py
"""

import torch
import torch_npu  # noqa: F401
import triton
import triton.language as tl


@triton.autotune([triton.Config({"ROWS": rows}) for rows in (1, 8)], key=["columns"])
@triton.jit
def softmax_kernel(x_ptr, out_ptr, rows, columns, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (column < columns)
    x = tl.load(x_ptr + row * columns + column, mask=inside, other=-float("inf"))
    weights = tl.exp(x - tl.max(x, axis=1)[:, None])
    result = weights / tl.sum(weights, axis=1)[:, None]
    tl.store(out_ptr + row * columns + column, result, mask=inside)


def softmax(x):
    out, (rows, columns) = torch.empty_like(x), x.shape
    block = triton.next_power_of_2(columns)
    softmax_kernel[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](
        x, out, rows, columns, BLOCK=block
    )
    return out


x = torch.randn(1823, 781, device="npu")
torch.testing.assert_close(softmax(x), torch.softmax(x, dim=1))
print("softmax matches torch")
