"""Turns an ATen graph into one that calls regions between the ops that stay with torch."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from hfusion_py.dialect.asm import collector_paused
from hfusion_py.errors import HFusionError, warn_at
from hfusion_py.torch.copies import drop_needless_copies
from hfusion_py.torch.matmuls import quicker_matmul
from hfusion_py.torch.nodes import example_of, is_plain, root_of
from hfusion_py.torch.partition import Group, Partition, producer_of
from hfusion_py.torch.regions import Region, RegionTranslator
from hfusion_py.torch.support import ON_NUMBERS, python_arithmetic, why_left
from hfusion_py.torch.symbols import Symbols, evaluator, exact, symbols_in

aten = torch.ops.aten

_MATMULS = (aten.mm.default, aten.bmm.default, aten.addmm.default)
_reinterpret = torch._C._dynamo.guards._reinterpret_tensor
_QUICKER = {
    aten.mm.default: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.addmm.default: torch.addmm,
    aten.permute.default: torch.permute,
    aten.view.default: torch.Tensor.view,
    aten.unsqueeze.default: torch.unsqueeze,
    # An alias may have been a `detach`, and a view would need a gradient if its base does.
    aten.alias.default: torch.detach,
}
"""The same ops, by bindings that take less time to call than `torch.ops`."""

Runner = Callable[[Region], Callable[..., Any]]
"""Gives what a region's operands and symbols are passed to, for a sequence of its outputs."""


class Plan(NamedTuple):
    partition: Partition
    steps: list[Node | Region]


@collector_paused()
def plan(
    graph: Graph,
    devices: set[str] | None,
    refused: dict[Node, str] | None = None,
    for_cpu: bool = False,
) -> Plan:
    """Cuts `graph` into regions, after removing its needless copies.

    Unless they are `for_cpu`, the regions suit Ascend too: they add no f64, and are not joined.
    """
    drop_needless_copies(graph)
    symbols, returned = Symbols(graph), set(map(root_of, graph.output_node().all_input_nodes))
    calls = (node for node in graph.nodes if node.op == "call_function")
    left = {node: why for node in calls if (why := why_left(node, symbols, devices))}
    left |= dict.fromkeys(python_arithmetic(graph), ON_NUMBERS) | (refused or {})
    while True:
        partition, refusals = Partition(graph, symbols, left, joins=for_cpu), dict[Node, str]()
        steps = [
            RegionTranslator(partition, step, refusals, has_f64=for_cpu).region(returned)
            if type(step) is Group
            else step
            for step in partition.steps
        ]
        if not refusals:
            return Plan(partition, steps)
        left |= refusals


def compile_graph(
    module: GraphModule, runner: Runner, devices: set[str] | None, for_cpu: bool = False
) -> Any:
    """A function of one list of inputs. A region that `runner` refuses stays with torch."""
    refused: dict[Node, str] = {}
    while True:
        found, calls = plan(module.graph, devices, refused, for_cpu), {}
        regions = [step for step in found.steps if isinstance(step, Region)]
        for region in regions:
            try:
                calls[id(region)] = runner(region)
            except HFusionError as error:
                warn_at(error.location, f"a region stays with torch: {error.message}", error.hint)
                refused |= dict.fromkeys(region.nodes, error.message)
        if len(calls) == len(regions):
            return boxed(GraphModule(module, _Stitcher(found, calls).stitch(module.graph)).forward)


def boxed(function: Callable[[list[Any]], Any]) -> Any:
    """AOTAutograd then hands over its list, so that each input is freed after its last use."""

    def call(inputs: list[Any]) -> Any:
        return function(inputs)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


class _Stitcher:
    def __init__(self, found: Plan, calls: dict[int, Callable[..., Any]]) -> None:
        self._plan, self._calls, self._symbols = found, calls, found.partition.symbols
        self._made: set[Node] = set()
        self._graph, self._new = Graph(), dict[Any, Node]()

    def stitch(self, old: Graph) -> Graph:
        for node in old.find_nodes(op="placeholder"):
            self._copy(node)
        self._read_symbols()
        for step in self._plan.steps:
            self._call(step) if isinstance(step, Region) else self._copy(step)
            if not isinstance(step, Region) and step in self._symbols.defining:
                self._read_symbols()
        self._copy(old.output_node())
        self._graph.set_codegen(_BoxedCodeGen())
        return self._graph

    def _read_symbols(self) -> None:
        """Those that the ops so far have made known."""
        for symbol, (node, question) in self._symbols.sources.items():
            if symbol not in self._new and producer_of(node) in self._new:
                value = self._new[symbol] = self._value(node)
                if question:
                    self._new[symbol] = self._graph.call_method(question[0], (value, question[1]))

    def _copy(self, node: Node) -> Node:
        new = self._new[node] = self._graph.node_copy(node, self._value)
        if node.op == "call_function":
            new.target = quicker_matmul(node) or _QUICKER.get(node.target, node.target)
            if node.target is aten.permute.default and list(node.args[1]) == [1, 0]:
                new.target, new.args = torch.t, new.args[:1]
        return new

    def _value(self, node: Node) -> Node:
        """Views and sizes are made when something that stays with torch first needs them."""
        if node in self._new:
            return self._new[node]
        if not self._symbols.give(node):
            base = self._plan.partition.base_of(node)
            is_sure = base in self._made or base.target in _MATMULS
            if (
                is_sure
                and is_plain(example_of(base))
                and isinstance(example_of(node), torch.Tensor)
            ):
                return self._view(base, node)
            return self._copy(node)
        expr = example_of(node).node.expr
        if expr not in self._new:
            symbols = symbols_in([expr])
            values = tuple(self._new[symbol] for symbol in symbols)
            self._new[expr] = self._graph.call_function(evaluator(symbols, expr), values)
        return self._new[expr]

    def _view(self, base: Node, node: Node) -> Node:
        """Where the layout of the base is certain, a whole chain of views is one cheap call."""
        example = example_of(node)
        shape, strides = (tuple(map(exact, n)) for n in (example.shape, example.stride()))
        geometry = shape, strides, exact(example.storage_offset())
        # Equal views are made once, but each one that is returned is a tensor of its own.
        key = node if any(user.op == "output" for user in node.users) else (base, geometry)
        if key not in self._new:
            symbols = symbols_in([*shape, *strides, geometry[2]])
            evaluate = evaluator(symbols, geometry)

            def view(tensor: Any, *values: int) -> Any:
                return _reinterpret(tensor, *evaluate(*values))

            args = (self._new[base], *(map(self._new.get, symbols) if symbols else geometry))
            self._new[key] = self._graph.call_function(view if symbols else _reinterpret, args)
        return self._new[key]

    def _call(self, region: Region) -> None:
        args = *map(self._value, region.operands), *map(self._new.get, region.symbols)
        results = self._graph.call_function(self._calls[id(region)], args)
        for number, node in enumerate(region.outputs):
            self._new[node] = self._graph.call_function(operator.getitem, (results, number))
        self._made.update(region.outputs)
        self._new |= {node: self._new[target] for node, target in region.found_in.items()}
