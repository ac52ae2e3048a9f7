"""Which nodes a region can take, and why the others stay with torch."""

import math
import re
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from hfusion_py.torch.dtypes import FROM_TORCH
from hfusion_py.torch.nodes import example_of, is_python_float, op_name, tensors_of
from hfusion_py.torch.rules import Kind, rule_for
from hfusion_py.torch.rules.convolution import is_depthwise
from hfusion_py.torch.symbols import Symbols, unbacked_in

ON_NUMBERS = "arithmetic on Python numbers"
_TORCHS_OWN = {
    "attention": r".*attention.*",
    "matmul": r"\w*mm(_\w+)?|(add)?mv|v?dot|.*matmul.*|linear(_backward)?",
    "convolution": r"_?convolution.*",
    "a range with rounded values": r"linspace|logspace",
}
GATHERS = "aten.embedding.", "aten.index.", "aten.index_select.", "aten.gather."
"""How the names begin of the ops that read part of their first argument, by index."""
_OF_ANY_SIZE = {
    *("_to_copy", "convert_element_type", "cat", "sum", "mean", "prod", "any", "all", "var"),
    *("var_mean", "cumsum", "_softmax", "_log_softmax", "linalg_vector_norm"),
}


def kind_left_to_torch(op: Any) -> str | None:
    """Why an op always stays: torch's libraries are faster, or only torch has its exact values."""
    if torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
        return "attention" if "attention" in str(op) else "random numbers"
    name = getattr(op, "__name__", "").partition(".")[0]
    return next((kind for kind, names in _TORCHS_OWN.items() if re.fullmatch(names, name)), None)


def scalars_of(op: Any, args: Any, options: Any) -> list[Any]:
    """The arguments that the schema calls `Scalar`."""
    parameters = op._schema.arguments
    given = {one.name: value for one, value in zip(parameters, args, strict=False)} | dict(options)
    return [given.get(one.name) for one in parameters if "number" in str(one.type)]


def has_unfit_number(op: Any, args: Any, options: Any, dtype: Any) -> bool:
    """Whether a `Scalar` argument is outside the range of `dtype`, as -1e9 is for float16.

    Some of eager's kernels refuse such a number, and others wrap it or make it infinite.
    """
    if dtype not in FROM_TORCH or dtype is torch.bool:
        return False
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    return any(
        not limits.min <= number <= limits.max
        and (math.isfinite(number) or not dtype.is_floating_point)
        for number in scalars_of(op, args, options)
        if isinstance(number, int | float)
    )


def python_arithmetic(graph: Graph) -> set[Node]:
    """Under `dynamic=True`, torch writes the model's arithmetic on floats as ops on 0-d tensors."""
    found: set[Node] = set()
    for node in filter(is_python_float, graph.nodes):
        operands = [one for one in node.all_input_nodes if tensors_of(one)]
        numbers = [one for one in operands if one.target is torch.ops.aten.scalar_tensor.default]
        if all(one in found or one in numbers for one in operands) and not kind_left_to_torch(
            node.target
        ):
            found.update((node, *numbers))
    return found


def _only_checks_indices(node: Node) -> bool:
    """Whether it selects empty slices. Eager still refuses a bad index, where no kernel runs."""
    place = {"aten.index_select.default": 2, "aten.embedding.default": 1}.get(str(node.target))
    if place is None:
        return False
    result, indices = (example_of(one).numel() for one in (node, node.args[place]))
    return statically_known_true(result == 0) and not statically_known_true(indices == 0)


def _takes_any_size(node: Node) -> bool:
    """Whether an unbacked size may be 0 or 1. Many ops refuse an empty tensor, as `max` does."""
    name, rule = node.target.__name__.partition(".")[0], rule_for(node)
    if op_name(node).startswith(GATHERS):
        return not unbacked_in(example_of(node.args[0]))
    is_plain = rule is not None and rule.kind in (Kind.VIEW, Kind.GENERATOR)
    return is_plain or torch.Tag.pointwise in node.target.tags or name in _OF_ANY_SIZE


def why_left(node: Node, symbols: Symbols | None, devices: set[str] | None) -> str | None:
    """None if it can be fused. With no `devices`, any one device will do.

    `symbols` are needed if a size may depend on data.
    """
    if (kind := kind_left_to_torch(node.target)) and not is_depthwise(node):
        return kind
    operands = [one for one in node.all_input_nodes if tensors_of(one)]
    if rule_for(node) is None or not tensors_of(node):
        return "there is no rule for it"
    tensors = tensors_of(node) + [
        t for n in operands if not is_python_float(n) for t in tensors_of(n)
    ]
    for tensor in tensors:
        if tensor.dtype not in FROM_TORCH:
            return f"the dtype {tensor.dtype} is not supported"
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_neg():
            return "a tensor is sparse, nested or a negated view"
        if tensor.device != tensors[0].device:
            return "its tensors are on several devices"
        if devices is not None and tensor.device.type not in devices:
            return f"a tensor is on the device '{tensor.device.type}'"
    if _only_checks_indices(node):
        return "it selects nothing, and only checks its indices"
    if has_unfit_number(node.target, node.args, node.kwargs, tensors[0].dtype):
        return f"a number does not fit {tensors[0].dtype}"
    if any(example_of(one) is None for one in node.all_input_nodes) or node.kwargs.get(
        "pin_memory"
    ):
        return "it needs something of torch's that is not a plain tensor"
    if symbols is None:
        return None
    if node in symbols.defining or node in symbols.unsure or not symbols.cover(tensors):
        return "a size depends on data"
    if unbacked_in(tensors) and not _takes_any_size(node):
        return "a size depends on data, and eager may refuse it"
    return None
