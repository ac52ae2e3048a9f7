"""Gives a region's arguments the model's names and order, for those who will read it."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from xdsl.dialects.builtin import FunctionType, ModuleOp

from hfusion_py.backends.ascendc.signature import identifier
from hfusion_py.dialect.names import name_argument
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.torch.nodes import example_of
from hfusion_py.torch.regions import Region

_PLUMBING = {"L", "G", "self", "fn", "kwargs"}
"""Beside those that start with `_`, the parts of dynamo's sources that the model did not write."""


class Origin(NamedTuple):
    """Where an input of dynamo's graph comes from."""

    path: list[str]
    """As `["layers", "0", "weight"]`."""
    position: tuple[int, ...] | None
    """Among the arguments of the model's call. None for a parameter, a buffer or a global."""


def origins_of(module: GraphModule) -> list[Origin]:
    """Call it while dynamo compiles `module`."""
    code, found = TracingContext.get().traced_code[0], []
    for node in module.graph.find_nodes(op="placeholder"):
        words = re.findall(
            r"\w+", getattr(getattr(node, "_dynamo_source", None), "name", node.name)
        )
        local = words[words.index("L") + 1] if "L" in words else None
        path = [word for word in words if word not in _PLUMBING and not word.startswith("_")]
        is_given = local in code.co_varnames and not {"_parameters", "_buffers"} & set(words)
        is_given = is_given and local not in ("self", "fn")
        items = [int(word) for word in path if word.isdigit()]
        found.append(Origin(path, (code.co_varnames.index(local), *items) if is_given else None))
    return found


def _origin(source: Any, origins: Sequence[Origin]) -> Origin | None:
    described: Any = source.meta.get("desc") if isinstance(source, Node) else None
    is_input = isinstance(described, PlainAOTInput) and described.idx < len(origins)
    return origins[described.idx] if is_input and source.op == "placeholder" else None


def _sources(region: Region) -> list[Any]:
    """For each argument, its node if it has one. A size has one if the model was given it."""
    inputs = region.nodes[0].graph.find_nodes(op="placeholder")
    sizes = {getattr(example_of(node), "node", node): node for node in inputs}
    sizes = {number.expr: node for number, node in sizes.items() if number is not node}
    return [*region.tensors, *(sizes.get(source, source) for source, _ in region.scalars)]


def arrange(region: Region, origins: Sequence[Origin]) -> list[int]:
    """Reorders the function's arguments, and gives the former place of each.

    The model's own arguments swap among themselves, so that equal layers still give equal regions.
    Its parameters follow them.
    """
    found = [_origin(source, origins) for source in _sources(region)]
    found = [None if one and "size" in one.path[1:] else one for one in found]
    positions = {n: one.position for n, one in enumerate(found) if one and one.position}
    given = iter(sorted(positions, key=positions.__getitem__))
    order = [next(given) if n in positions else n for n in range(len(found))]
    order.sort(
        key=lambda n: (
            found[n] is not None and n not in positions,
            n >= len(region.tensors) and n not in positions,
        )
    )
    function = _function(region.module)
    block, old = function.body.block, list(function.args)
    for number in order:
        new = block.insert_arg(old[number].type, len(block.args))
        name_argument(new, old[number].name_hint)
        old[number].replace_all_uses_with(new)
    for argument in old:
        block.erase_arg(argument)
    function.function_type = FunctionType.from_lists(
        block.arg_types, function.function_type.outputs.data
    )
    return order


def name_arguments(
    region: Region, origins: Sequence[Origin], order: Sequence[int], starred: Sequence[str]
) -> None:
    """`starred` names the model's arguments, for when dynamo sees them only as `*args`."""
    sources, names = _sources(region), list[str]()
    for argument, number in zip(_function(region.module).args, order, strict=True):
        source, name = sources[number], argument.name_hint or ""
        if origin := _origin(source, origins):
            path = list(origin.path)
            if path[:1] == ["args"] and path[1:2] in ([str(n)] for n in range(len(starred))):
                path[:2] = [starred[int(path[1])]]
            name = re.sub(r"^(?=\d)", "layer", "_".join(path)) or name
        elif isinstance(source, Node) and number < len(region.tensors):
            name = next((one.name for one in source.meta.get("from_node", ())), source.name)
        names.append(identifier(name, names))
        name_argument(argument, names[-1])


def _function(module: ModuleOp) -> FuncOp:
    (function,) = module.ops
    assert isinstance(function, FuncOp)
    return function
