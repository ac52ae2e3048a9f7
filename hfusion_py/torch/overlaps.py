"""Runs a graph in eager torch when an input that it writes overlaps another input.

AOTAutograd moves every write of an input to the end of the graph, which is right only if no other
input can see the write. It looks at the first call's tensors, and no guard looks at later ones.
"""

from collections.abc import Callable, Container, Sequence
from functools import wraps
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import SyntheticBaseAOTInput, ViewBaseAOTInput
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


def merges_inputs(module: GraphModule) -> bool:
    """Whether AOTAutograd made one input of several, with their offsets as constants."""
    sources = (node.meta.get("desc") for node in module.graph.find_nodes(op="placeholder"))
    return any(isinstance(one, SyntheticBaseAOTInput | ViewBaseAOTInput) for one in sources)


def written_inputs(count: int) -> Sequence[int]:
    """The positions of the inputs that the graph being compiled may write, out of `count`."""
    inputs = TracingContext.get().fw_metadata.input_info
    written = [number for number, one in enumerate(inputs) if one.mutates_data]
    # Tensor subclasses have been replaced by their parts, and the positions then tell nothing.
    return range(count) if written and len(inputs) != count else written


def guarded(
    compiled: Callable[..., Any],
    eager: Callable[..., Any],
    examples: Sequence[Any],
    written: Container[int],
) -> Callable[..., Any]:
    """Calls `compiled`, or `eager` if a written argument overlaps another."""
    watched = [(n, n in written) for n, example in enumerate(examples) if _has_address(example)]
    if len(watched) < 2 or not any(is_written for _, is_written in watched):
        return compiled

    @wraps(compiled)
    def call(*args: Any) -> Any:
        return (eager if _overlap(args, watched) else compiled)(*args)

    return call


def _has_address(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and example.layout is torch.strided
        and torch._C._has_storage(example)
        and not (example.is_nested or example.is_meta or is_traceable_wrapper_subclass(example))
    )


def _overlap(args: Sequence[Any], watched: list[tuple[int, bool]]) -> bool:
    """Sweeps the tensors in address order. Each spans from its first byte to its last."""
    spans = []
    for number, is_written in watched:
        tensor = args[number]
        if size := tensor.nbytes:
            if not tensor.is_contiguous():
                axes = zip(tensor.shape, tensor.stride(), strict=True)
                size = (1 + sum((n - 1) * stride for n, stride in axes)) * tensor.itemsize
            spans.append((tensor.data_ptr(), size, is_written))
    any_end = written_end = 0
    for start, size, is_written in sorted(spans):
        if start < (any_end if is_written else written_end):
            return True
        if start + size > any_end:
            any_end = start + size
        if is_written:
            written_end = start + size
    return False
