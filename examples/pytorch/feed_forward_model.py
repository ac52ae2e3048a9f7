"""From an nn.Module to Ascend C: `python examples/pytorch/feed_forward_model.py [DIRECTORY]`."""

import sys

import torch
from torch import nn

from hfusion_py.torch import capture


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(width))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.scale
        gate, value = self.up(normed).chunk(2, dim=-1)
        return x + self.down(nn.functional.silu(gate) * value)


model, x = nn.Sequential(*(FeedForward(64) for _ in range(4))), torch.randn(2, 10, 64)

with torch.no_grad():
    # As fused kernels on this CPU, and then as the printed Ascend C on the model of the chip.
    for backend in ("auto", "ascendc-sim"):
        compiled = torch.compile(model, backend="hfusion", options={"backend": backend})
        torch.testing.assert_close(compiled(x), model(x))
        print(f"{backend}: the same as eager")

found = capture(model, (x,), dynamic=True)
print(found)

directory = sys.argv[1] if len(sys.argv) > 1 else "out/feed_forward"
found.write_extension(directory, name="feed_forward", target="ascend910b")
print(f"wrote {directory}")
