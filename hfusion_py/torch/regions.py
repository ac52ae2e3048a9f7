"""Translates a group of nodes into a module."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect.asm import print_module
from hfusion_py.dialect.types import tensor_type
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import BOOL, FLOAT32, INT64, DType, element_for, static
from hfusion_py.frontend.builder.values import Value, argument
from hfusion_py.torch.dtypes import FLOAT64, FROM_TORCH, is_float
from hfusion_py.torch.layouts import Layout
from hfusion_py.torch.nodes import (
    example_of,
    is_python_float,
    place_of,
    root_of,
    tensors_of,
    writes,
)
from hfusion_py.torch.partition import Group, Partition
from hfusion_py.torch.rules import Call, Number
from hfusion_py.torch.symbols import Expr, exact, expr_of, symbols_in
from hfusion_py.torch.translator import Translator


class Scalar(NamedTuple):
    """An argument that is a node's number in some dtype, or else a size."""

    source: Node | Expr
    dtype: DType


@dataclass
class Region:
    """Its module takes the tensors and then the scalars."""

    nodes: list[Node]
    module: ModuleOp
    tensors: dict[Node, Layout]
    scalars: list[Scalar]
    outputs: dict[Node, Layout]
    written: list[Node]
    """The tensors that it updates in place."""
    found_in: dict[Node, Node]
    """The results that are not outputs, since a written tensor holds them afterwards."""

    @cached_property
    def key(self) -> str:
        """The same for regions that differ only in their places."""
        return sha256(print_module(self.module).encode()).hexdigest()[:16]

    @cached_property
    def symbols(self) -> list[Any]:
        sizes = [source for source, _ in self.scalars if not isinstance(source, Node)]
        layouts = *self.tensors.values(), *self.outputs.values()
        return symbols_in([*sizes, *(size for layout in layouts for size in layout.shape)])

    @property
    def operands(self) -> list[Node]:
        """What a call takes, before the values of the symbols."""
        return [*self.tensors, *(one for one, _ in self.scalars if isinstance(one, Node))]


def _only_seems_expanded(node: Node) -> bool:
    """torch's example of a scatter into an expanded tensor is expanded. The real one is dense."""
    root = root_of(node)
    made = tensors_of(root) if root.op == "call_function" else []
    strided = (one for one in made if one.layout is torch.strided and not one.is_nested)
    return any(statically_known_true(stride == 0) for one in strided for stride in one.stride())


class RegionTranslator(Translator):
    def __init__(
        self, partition: Partition, group: Group, refusals: dict[Node, str], *, has_f64: bool
    ) -> None:
        """A node that its rule refuses goes into `refusals`, and the region is then of no use."""
        super().__init__(group.nodes, group.outputs, has_f64=has_f64)
        self._partition, self._group, self._refusals = partition, group, refusals
        self._scalars: dict[Scalar, Value | None] = {}

    def region(self, returned: Container[Node]) -> Region:
        """`returned` are the nodes whose memory leaves the graph."""
        group, builder = self._group, self._builder
        updates = {node.args[0]: node for node in group.nodes if writes(node)}
        tensors = {
            node: Layout.of(example_of(node), may_expand=not _only_seems_expanded(node))
            for node in group.inputs
            if tensors_of(node) and (node in updates or not is_python_float(node))
        }
        memories = self._declare(tensors)
        for node in group.nodes:
            self._value(node)
        found_in = {}
        for target, layout in tensors.items():
            if write := updates.get(target):
                builder.update(memories[target], self._stored(write, layout), layout.declared)
                found_in[write] = target
                new = write.args[1]
                if (
                    new in group.outputs
                    and new not in returned
                    and self._may_stand_for(target, new)
                ):
                    found_in[new] = target
            elif layout.declared:
                builder.update(memories[target], None, layout.declared)
        outputs = {
            node: Layout.of(example_of(node), may_expand=False)
            for node in group.outputs
            if node not in found_in
        }
        results = [self._stored(node, layout) for node, layout in outputs.items()]
        module = builder.finish("region", results)
        scalars = list(self._scalars)
        return Region(group.nodes, module, tensors, scalars, outputs, [*updates], found_in)

    def _may_stand_for(self, target: Node, new: Node) -> bool:
        """Whether later ops can read `new` from the input that it was copied into."""
        ours, theirs = (
            (one.dtype, [*map(exact, (*one.shape, *one.stride()))])
            for one in map(example_of, (target, new))
        )
        return ours == theirs and new not in self._partition.inspected

    def _declare(self, tensors: dict[Node, Layout]) -> dict[Node, Any]:
        """Sizes are read off the tensors where they can be, and are arguments otherwise."""
        builder, memories = self._builder, dict[Node, Any]()
        for node, layout in tensors.items():
            shape = layout.in_memory(layout.shape)
            type = tensor_type(static(shape), element_for(FROM_TORCH[layout.dtype]))
            memories[node] = builder.argument(type, f"in{len(memories)}")
            for dim, size in enumerate(shape):
                if not isinstance(size, int) and not (size.is_Add or size.is_Mul or size.is_Pow):
                    self._sizes.setdefault(size, builder.symbol(memories[node], dim))
        for node, layout in tensors.items():
            shape = tuple(map(self._polynomial, layout.shape))
            held = Value(builder, memories[node], FROM_TORCH[layout.dtype], layout.in_memory(shape))
            self._values[node] = held.untranspose(layout.order).broadcast_to(shape)
        return memories

    def _stored(self, node: Node, layout: Layout) -> Any:
        self._place = place_of(node) or self._place
        return self._value(node).transpose(layout.order).tensor

    def _expr(self, size: Any) -> Expr:
        return expr_of(size)

    def _derived_size(self, expr: Expr) -> Size:
        name = f"size{len(self._scalars)}"
        self._scalars[Scalar(expr, INT64)] = None
        signed = not expr.is_nonnegative
        return self._builder.size_argument(name, signed=signed, declared=False)

    def _number(self, node: Node, wanted: DType) -> Value:
        """A float arrives as f32 where that serves, since Ascend has no f64."""
        example = example_of(node)
        dtype: DType = FLOAT32 if is_float(wanted) and wanted != FLOAT64 else FLOAT64
        if isinstance(example, int | torch.SymInt | torch.SymBool):
            dtype = BOOL if isinstance(example, bool | torch.SymBool) else INT64
        key = Scalar(node, dtype)
        value = self._scalars.get(key)
        value = value or argument(self._builder, dtype, None, f"number{len(self._scalars)}")
        self._scalars[key] = value
        return value

    def _input(self, node: Node) -> Any:
        if self._partition.symbols.give(node) and isinstance(example_of(node), torch.SymInt):
            return example_of(node)
        if node in self._group.inputs or self._partition.symbols.give(node):
            return Number(partial(self._number, node))
        return None

    def _refused(self, call: Call, error: HFusionError) -> list[Value]:
        self._refusals[call.node] = error.message
        return self._zeros(call)
