"""Questions about one node of an ATen graph."""

import operator
import re
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from hfusion_py.errors import Location

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_TORCH = str(Path(torch.__file__).parent / "_")[:-1]


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def tensors_of(node: Node) -> list[Any]:
    example = example_of(node)
    examples = example if isinstance(example, tuple | list) else [example]
    return [one for one in examples if isinstance(one, torch.Tensor)]


def is_item(node: Node) -> bool:
    """Whether it picks one result of an op that has several."""
    return node.target is operator.getitem


def is_alias(node: Node) -> bool:
    """Whether it shares the memory of its first argument, and does nothing else."""
    return is_alias(node.args[0]) if is_item(node) else getattr(node.target, "is_view", False)


def writes(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def root_of(node: Node) -> Node:
    """The node that owns the memory."""
    while (is_alias(node) or writes(node)) and node.args and isinstance(node.args[0], Node):
        node = node.args[0]
    return node


def is_plain(example: Any) -> bool:
    """Whether the tensor is dense and starts its storage, as a region's result does."""
    is_dense = torch._prims_common.is_non_overlapping_and_dense_or_false(example)
    return bool(is_dense and statically_known_true(example.storage_offset() == 0))


def fills_its_storage(example: Any) -> bool:
    """Whether it is plain, and its storage also ends where it ends."""
    size = example.numel() * example.element_size()
    return is_plain(example) and statically_known_true(example.untyped_storage().nbytes() == size)


def is_python_float(node: Node) -> bool:
    """Under `dynamic=True`, torch hands over a float such as `self.eps` as a 0-d f64 tensor."""
    example = example_of(node)
    is_double = isinstance(example, torch.Tensor) and example.dtype is torch.float64
    return is_double and not example.dim() and example.device.type == "cpu"


def op_name(node: Node) -> str:
    is_op = isinstance(node.target, torch._ops.OperatorBase)
    return str(node.target if is_op else getattr(node.target, "__name__", node.target))


def is_torchs_file(path: str) -> bool:
    return path.startswith((_TORCH, "<eval_with_key>"))


def place_of(node: Node) -> Location | None:
    """The innermost line that is not torch's own. A backward node has that of its forward one."""
    if place := node.meta.get("place"):
        return Location(*place)
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not is_torchs_file(frame[0])] or frames
    return Location(own[-1][0], int(own[-1][1]), 1) if own else None
