"""Removes the copies that no one could tell from their source.

A copy between two of torch's ops would otherwise be a region, and a call, of its own.
"""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.operator_schemas import normalize_function

from hfusion_py.torch.nodes import example_of, fills_its_storage, root_of, writes
from hfusion_py.torch.partition import inspected_roots, producer_of
from hfusion_py.torch.symbols import exact

aten = torch.ops.aten

_COPIES = (aten.clone.default, aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def drop_idle_dropouts(module: GraphModule) -> None:
    """In dynamo's graph. In eval mode eager's dropout is its input, but torch traces a clone."""
    dropout = torch.nn.functional.dropout
    for node in module.graph.find_nodes(op="call_function", target=dropout):
        given = normalize_function(dropout, node.args, node.kwargs, None, None, True).kwargs
        if given["training"] is False or given["p"] == 0:
            node.replace_all_uses_with(given["input"])
            module.graph.erase_node(node)
    module.recompile()


def drop_needless_copies(graph: Graph) -> None:
    """In an ATen graph. The source must have the copy's dtype, strides and storage offset."""
    returned = set(map(root_of, graph.output_node().all_input_nodes))
    written = {root_of(one) for node in graph.nodes if writes(node) for one in node.all_input_nodes}
    inspected = inspected_roots(graph)
    for node in [node for node in graph.nodes if node.target in _COPIES]:
        source, root = node.args[0], root_of(node.args[0])
        if root in written or node in written or node in inspected or node.kwargs.get("pin_memory"):
            continue
        if _described(example_of(node)) != _described(example_of(source)):
            continue
        if not (root.op == "placeholder" or _is_fresh(root)):
            continue
        if node in returned:
            # The caller must get memory that nothing else holds, and no more of it than the copy's.
            if root in returned or not (_is_fresh(root) and fills_its_storage(example_of(source))):
                continue
            returned.add(root)
        node.replace_all_uses_with(source)
        graph.erase_node(node)


def _is_fresh(root: Node) -> bool:
    """Whether the graph allocates it. A custom op may return a buffer that it will use again."""
    return getattr(producer_of(root).target, "namespace", None) in ("aten", "prims")


def _described(example: Any) -> object:
    """Equal for two tensors that every view treats alike."""
    if not isinstance(example, torch.Tensor) or example.layout is not torch.strided:
        return object()
    if example.is_nested:
        return object()
    geometry = [*map(exact, (*example.stride(), example.storage_offset()))]
    return example.dtype, example.device, geometry, example.is_neg(), example.is_conj()
