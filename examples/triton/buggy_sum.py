"""Three kernels that may pass their tests on a chip for months. The sanitizer explains each:

HFUSION_TRITON=sanitize python -m hfusion_py.triton examples/triton/buggy_sum.py
"""

import torch
import triton
import triton.language as tl

import hfusion_py as hf


@triton.jit
def without_a_mask(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets)
    tl.atomic_add(total_ptr, tl.sum(x))


@triton.jit
def without_padding(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, care_padding=False)
    tl.atomic_add(total_ptr, tl.sum(x))


@triton.jit
def without_an_atomic(x_ptr, total_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
    tl.store(total_ptr, tl.load(total_ptr) + tl.sum(x))


for kernel in (without_a_mask, without_padding, without_an_atomic):
    x, total = torch.ones(1000, device="npu"), torch.zeros(1, device="npu")
    try:
        kernel[(4,)](x, total, 1000, BLOCK=256)
        print(f"{kernel.__name__}: {total.item()}, which looks right")
    except hf.HFusionError as error:
        print(f"{error}\n")
