"""Cuts a graph into regions and the ops that stay with torch, in an order that can run.

Each op gets a level: even if it stays, and odd if it is fused. Levels start as low as the inputs
allow, which gives the fewest. Then each op moves up to its first user, so that nothing is computed
long before it is needed, and equal layers give equal regions.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import torch
from networkx.utils import UnionFind
from torch.fx import Graph, Node

from hfusion_py.torch.checks import ASSERT
from hfusion_py.torch.layouts import Layout
from hfusion_py.torch.nodes import (
    example_of,
    fills_its_storage,
    is_alias,
    is_item,
    root_of,
    tensors_of,
    writes,
)
from hfusion_py.torch.rules import Kind, rule_for
from hfusion_py.torch.symbols import Symbols

aten = torch.ops.aten

_BY_ADDRESS = (aten.as_strided.default, aten.as_strided_scatter.default)
_KEEP_STORAGE = (
    *(aten.slice_scatter.default, aten.select_scatter.default, aten.diagonal_scatter.default),
    *(aten.as_strided_scatter.default, aten.copy.default),
)
"""Each copies the whole storage of its first argument, and gives a tensor at the same place."""
_SEE_STORAGE = {*_BY_ADDRESS, *_KEEP_STORAGE, aten.view.dtype, aten.view_as_complex.default}
_MOST_JOINED = 4
"""Up to this many unrelated parts of a level become one call. More, as in an optimizer's step, stay
apart, so that equal ones compile once."""


class Group(NamedTuple):
    """The nodes of one region."""

    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]


def kind_of(node: Node) -> Kind | None:
    found = rule_for(node)
    return found.kind if found else None


def producer_of(node: Node) -> Node:
    while is_item(node):
        node = node.args[0]
    return node


def inspected_roots(graph: Graph) -> set[Node]:
    """The tensors for which it matters where they lie in their storage, or what else is there."""
    return {root_of(node.args[0]) for node in graph.nodes if node.target in _SEE_STORAGE}


class Partition:
    def __init__(
        self, graph: Graph, symbols: Symbols, left: Mapping[Node, str], joins: bool
    ) -> None:
        """`left` has the nodes that cannot be fused, each with the reason.

        `joins` saves calls, but a chip that refuses one part of a region would then lose the rest.
        """
        self._joins = joins
        self.symbols, self.left, self._end = symbols, dict(left), graph.output_node()
        self._views: set[Node] = set()
        self.ops: list[Node] = []
        """The calls, but for views, items of results, and arithmetic on sizes."""
        for node in graph.nodes:
            is_view = kind_of(node) is Kind.VIEW and node not in left
            is_view = node.args[0] in self._views if is_item(node) else is_view
            if is_view and self._has_known_sizes(node):
                self._views.add(node)
            elif node.op == "call_function" and not (is_item(node) or symbols.give(node)):
                self.ops.append(node)
        self.inspected = inspected_roots(graph)
        self._leave_what_memory_forbids()
        written = {root_of(node) for node in self.ops if writes(node)}
        self._generators = {
            node
            for node in self.ops
            if self._is_fused(node)
            and kind_of(node) is Kind.GENERATOR
            and node not in written
            and self._has_known_sizes(node)
        }
        self._reads = {node: self._bases_read(node) for node in (*self.ops, self._end)}
        wanted = {base for bases in self._reads.values() for base in bases}
        placed = [node for node in self.ops if node not in self._generators or node in wanted]
        self.steps = self._steps(placed, self._dependencies(placed))

    def _is_fused(self, node: Node) -> bool:
        return node not in self.left and node is not self._end

    def _has_known_sizes(self, node: Node) -> bool:
        return all(tensors_of(one) or self.symbols.give(one) for one in node.all_input_nodes)

    def base_of(self, node: Node) -> Node:
        while node in self._views:
            node = node.args[0]
        return node

    def _leave_what_memory_forbids(self) -> None:
        """Leaves to torch the ops whose effect on memory a region could not reproduce."""
        later, addressed = set[Node](), set[Node]()
        aliased = {root_of(node) for node in self.ops if is_alias(node)}
        for node in reversed(self.ops):
            if kind_of(node) is Kind.VIEW:
                self.left.setdefault(node, "a size depends on data")
            if node in addressed and not all(map(fills_its_storage, tensors_of(node))):
                self.left.setdefault(node, "as_strided needs its layout")
            if node.target in _BY_ADDRESS or (node in addressed and node.target in _KEEP_STORAGE):
                addressed.add(root_of(node.args[0]))
            if writes(node) and node not in self.left:
                target = node.args[0]
                if target.op != "placeholder" or target in later or target in aliased:
                    self.left[node] = "what it writes is also read in another way"
                elif 0 in Layout.of(example_of(target)).steps:
                    self.left[node] = "it writes an expanded tensor"
            later.update(map(root_of, node.all_input_nodes))

    def _bases_read(self, node: Node) -> list[Node]:
        given = [one for one in node.all_input_nodes if not self.symbols.give(one)]
        if not self._is_fused(node):
            return list(dict.fromkeys(map(self.base_of, given)))
        if kind_of(node) is Kind.GENERATOR:
            given = [one for one in given if not tensors_of(one)]
        elif kind_of(node) is Kind.OVERWRITE and not writes(node):
            given = [one for one in given if one is node.args[1]]
        return [base for base in map(self.base_of, given) if base not in self._generators]

    def _dependencies(self, ops: list[Node]) -> dict[Node, list[Node]]:
        """What each op must follow.

        Beside its operands: effects keep their order, as do the reads and writes of one storage,
        and a write waits for the assertions before it. Every op waits until the unbacked symbols
        before it are known, and torch has checked what it assumed of them.
        """
        needs: dict[Node, list[Node]] = {}
        readers, writer = defaultdict[Node, list[Node]](list), dict[Node, Node]()
        last_effect, last_assertion = list[Node](), list[Node]()
        last_barrier: list[Node] = []
        for node in ops:
            needs[node] = [p for p in map(producer_of, self._reads[node]) if p in needs]
            needs[node] += last_barrier
            if node in self.symbols.defining or node.target is aten._assert_scalar.default:
                last_barrier = [node]
            for root in map(root_of, self._reads[node]):
                needs[node] += [writer[root]] if writer.get(root, node) is not node else []
                is_written = writes(node) and (node in self.left or root is node.args[0])
                if is_written:
                    needs[node] += [
                        reader for reader in readers.pop(root, ()) if reader is not node
                    ]
                    writer[root] = node
                else:
                    readers[root].append(node)
            if node in self.left and node.is_impure():
                needs[node] += last_effect
                last_effect = [node]
            if node.target is ASSERT:
                last_assertion = [node]
            elif writes(node):
                needs[node] += last_assertion
        return needs

    def _levels(self, needs: dict[Node, list[Node]]) -> dict[Node, int]:
        level, first_use = dict[Node, int](), dict[Node, int]()
        for node, before in needs.items():
            least = max(map(level.__getitem__, before), default=0)
            level[node] = least + (least + self._is_fused(node)) % 2
        for node in reversed(needs):
            if node in first_use:
                level[node] = first_use[node] - (first_use[node] + self._is_fused(node)) % 2
            for other in needs[node]:
                first_use[other] = min(first_use.get(other, level[node]), level[node])
        return level

    def _steps(self, ops: list[Node], needs: dict[Node, list[Node]]) -> list[Node | Group]:
        level, joined = self._levels(needs), UnionFind()
        for node in filter(self._is_fused, ops):
            shared = [(level[node], base) for base in self._reads[node] if _has_axes(base)]
            joined.union(node, *shared, *(n for n in needs[node] if level[n] == level[node]))
        unrelated = defaultdict(set)
        for node in filter(self._is_fused, ops if self._joins else ()):
            unrelated[level[node]].add(joined[node])
        for parts in unrelated.values():
            if len(parts) <= _MOST_JOINED:
                joined.union(*parts)
        groups = defaultdict(list)
        for node in sorted(ops, key=level.__getitem__):
            groups[joined[node]].append(node)
        exported = defaultdict(list)
        for node in (*ops, self._end):
            for base in self._reads[node]:
                if joined[home := producer_of(base)] != joined[node]:
                    exported[home].append(base)
        return [
            self._group(nodes, exported) if self._is_fused(nodes[0]) else nodes[0]
            for nodes in groups.values()
        ]

    def _group(self, nodes: list[Node], exported: Mapping[Node, list[Node]]) -> Group:
        members = set(nodes)
        read = (base for node in nodes for base in self._reads[node])
        inputs = [base for base in dict.fromkeys(read) if producer_of(base) not in members]
        outputs = [base for node in nodes for base in dict.fromkeys(exported[node])]
        return Group(nodes, inputs, outputs)


def _has_axes(node: Node) -> bool:
    return any(tensor.dim() for tensor in tensors_of(node))
