"""Raises the errors that eager torch raises for bad data, with eager's types.

A kernel checks its own indices, and `as_eager` gives its error the right type. Other checks that
eager's kernels make become `aten._assert_async` nodes: a region computes the condition, and torch
raises the error.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from hfusion_py.errors import HFusionError, Location
from hfusion_py.torch.nodes import place_of

aten = torch.ops.aten

ASSERT = aten._assert_async.msg


class TorchIndexError(HFusionError, IndexError):
    pass


class TorchRuntimeError(HFusionError, RuntimeError):
    pass


class TorchLookupError(TorchIndexError, TorchRuntimeError):
    """For an op such as `index_add`, whose error in eager depends on the axis and the layout."""


_BAD_INDEX: dict[str, type[HFusionError]] = {
    **dict.fromkeys(("embedding", "index", "index_put", "take"), TorchIndexError),
    **dict.fromkeys(("index_copy", "index_fill"), TorchIndexError),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), TorchIndexError),
    **dict.fromkeys(("gather", "scatter", "scatter_add", "scatter_reduce"), TorchRuntimeError),
    **dict.fromkeys(("index_add", "index_select"), TorchLookupError),
}
"""By the op that the model called, before any decomposition."""


def as_eager(nodes: Iterable[Node]) -> Callable[[HFusionError], HFusionError]:
    """Converts an error of the region with these nodes. The error's line tells which op failed."""
    types = defaultdict[Location | None, set[type[HFusionError]]](set)
    for node in nodes:
        op = node.meta.get("original_aten", node.target)
        if found := _BAD_INDEX.get(getattr(op, "__name__", "").partition(".")[0].rstrip("_")):
            types[place_of(node)].add(found)

    def convert(error: HFusionError) -> HFusionError:
        # An op with no line of its own may have failed at any line.
        first, *others = types[error.location] | types[None] or {TorchRuntimeError}
        return (TorchLookupError if others else first)(error.message, error.location, error.hint)

    return convert


def require(condition: Any, message: str) -> None:
    """Traces a check that every element of `condition` is true."""
    ASSERT(condition.all(), message)


def check_divisor(x: Any, y: Any) -> None:
    """Eager refuses an integer division by zero, unless there is nothing to divide."""
    dtype = torch.result_type(x, y)
    if dtype.is_floating_point or dtype.is_complex:
        return
    tensors = [one for one in (x, y) if isinstance(one, torch.Tensor)]
    if any(statically_known_true(tensor.numel() == 0) for tensor in tensors):
        return
    if not isinstance(y, torch.Tensor):
        # A number is wrapped to the dtype first, so 256 is a zero to an 8-bit tensor.
        if statically_known_true((y if dtype is torch.int64 else y % 256**dtype.itemsize) != 0):
            return
        y = torch.scalar_tensor(y, dtype=torch.int64, device=tensors[0].device)
    require(y.to(dtype) != 0, "ZeroDivisionError")
