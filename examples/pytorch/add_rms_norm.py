"""A torch function as an operator: `python examples/pytorch/add_rms_norm.py [DIRECTORY]`."""

import sys

import torch

from hfusion_py.torch import export_operator


def add_rms_norm(
    x: torch.Tensor, residual: torch.Tensor | None, weight: torch.Tensor, epsilon: float = 1e-6
) -> tuple[torch.Tensor, torch.Tensor]:
    total = x if residual is None else x + residual
    wide = total.float()
    normed = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + epsilon) * weight
    return normed.to(x.dtype), total


if __name__ == "__main__":
    examples = []
    for dtype in (torch.float16, torch.bfloat16):
        x = torch.empty(2048, 4096, dtype=dtype, device="meta")
        examples += [(x, x, x[0]), (x, None, x[0])]
    operator = export_operator(add_rms_norm, examples, target="ascend910b")
    print(operator.schema)

    # The printed tiling function and kernels, on the CPU model, with sizes that no example had.
    x, residual = torch.randn(2, 7, 100).bfloat16()
    arguments = x, residual, torch.randn(100).bfloat16(), 1e-3
    torch.testing.assert_close(operator(*arguments), add_rms_norm(*arguments))
    print("the same as eager")

    directory = sys.argv[1] if len(sys.argv) > 1 else "out/add_rms_norm"
    operator.write(directory)
    print(f"wrote {directory}")
