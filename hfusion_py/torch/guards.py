"""Finds the calls that AOTAutograd would get wrong, which must run in eager torch.

It traces a write of an input as a new tensor, which is copied back at the end of the graph. That
assumes two things, and no guard of torch's checks either:

- No other input can see the write, so none overlaps the written one.
- Where the graph addresses the input's storage, as `as_strided` does, the new tensor lies at the
  same place. So the input must fill its storage.
"""

from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch._functorch._aot_autograd.descriptors import SyntheticBaseAOTInput, ViewBaseAOTInput
from torch._functorch._aot_autograd.schemas import OutputType
from torch._guards import TracingContext
from torch.fx import GraphModule
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass


class Assumptions(NamedTuple):
    """About the inputs of a graph, by their positions."""

    written: Collection[int]
    addressed: Collection[int]
    are_merged: bool
    """Whether AOTAutograd made one input of several, with their offsets as constants."""

    @staticmethod
    def of(source: GraphModule, traced: GraphModule, inputs: Sequence[Any]) -> "Assumptions":
        """Call it while AOTAutograd compiles `traced`, the ATen form of dynamo's graph `source`."""
        metadata = TracingContext.get().fw_metadata
        written = {n for n, one in enumerate(metadata.input_info) if one.mutates_data}
        addressed = written & {one.base_idx for one in metadata.output_info if _is_by_address(one)}
        if any("as_strided" in str(node.target) for node in source.graph.nodes):
            # Its gradient, too, has the input's offset as a constant.
            learned = {n for n, one in enumerate(metadata.input_info) if one.requires_grad}
            addressed = written | learned
        if len(metadata.input_info) != len(inputs):
            # Tensor subclasses have been replaced by their parts, so positions tell nothing.
            written, addressed = (
                set(range(len(inputs)) if s else ()) for s in (written, addressed)
            )
        origins = (node.meta.get("desc") for node in traced.graph.find_nodes(op="placeholder"))
        merged = any(isinstance(one, SyntheticBaseAOTInput | ViewBaseAOTInput) for one in origins)
        return Assumptions(written, addressed, merged)

    def guard(
        self, compiled: Callable[..., Any], source: GraphModule, inputs: Sequence[Any]
    ) -> Callable[..., Any]:
        """A function that calls `compiled` where they hold, and otherwise runs `source`."""
        tensors = [number for number, example in enumerate(inputs) if _has_address(example)]
        addressed = [number for number in tensors if number in self.addressed]
        watched = [(number, number in self.written) for number in tensors if self.written]
        if not (self.are_merged or addressed or len(watched) > 1):
            return compiled

        @wraps(compiled)
        def call(*args: Any) -> Any:
            is_partial = any(
                args[n].nbytes != args[n].untyped_storage().nbytes() for n in addressed
            )
            if not (self.are_merged or is_partial or _overlap(args, watched)):
                return compiled(*args)
            # A lazy module's first call prints the whole graph if an op raises.
            _LazyGraphModule.force_recompile(source)
            return source.forward(*args)

        return call


def _is_by_address(output: Any) -> bool:
    """Whether it is a view of an input that AOTAutograd rebuilds with `as_strided`."""
    if output.output_type is not OutputType.alias_of_input:
        return False
    views = output.view_meta_sequence
    return views is None or any(view.has_symbolic_inputs for view in views.sequence)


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
