"""Translates a group of nodes into a module."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.sizes import Size, product
from hfusion_py.dialect.asm import print_module
from hfusion_py.dialect.types import tensor_type
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.types import BOOL, FLOAT32, INT64, DType, element_for, static
from hfusion_py.frontend.builder.values import Value, argument, size_value
from hfusion_py.torch.dtypes import FLOAT64, FROM_TORCH, is_float
from hfusion_py.torch.layouts import Layout
from hfusion_py.torch.nodes import (
    example_of,
    is_item,
    is_python_float,
    op_name,
    place_of,
    tensors_of,
    writes,
)
from hfusion_py.torch.partition import Group, Partition, kind_of
from hfusion_py.torch.rules import Call, Kind, Number, rule_for
from hfusion_py.torch.symbols import Expr, exact, expr_of, symbols_in

_IN_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_IN_THE_RESULT |= {"requires_grad"}
"""Arguments that a rule is not given, since torch's example of the result reflects them."""
_BLIND = (Kind.GENERATOR, Kind.OVERWRITE)
"""These do not read their first argument."""
_SKIPPING = (
    *("aten.slice", "aten.select", "aten.split", "aten.constant_pad_nd"),
    *("aten.embedding", "aten.index", "aten.gather", "aten.scatter"),
)
"""How the names begin of the ops that may read only part of an operand."""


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


class Translator:
    def __init__(
        self, partition: Partition, group: Group, refusals: dict[Node, str], *, has_f64: bool
    ) -> None:
        """A node that its rule refuses goes into `refusals`, and the region is then of no use."""
        self._partition, self._group, self._refusals = partition, group, refusals
        self._has_f64 = has_f64
        self._place = next(filter(None, map(place_of, group.nodes)), Location("<torch>", 1, 1))
        self._builder = FunctionBuilder(lambda: self._place)
        self._values: dict[Node, Any] = {}
        self._sizes: dict[Expr, Size] = {}
        self._scalars: dict[Scalar, Value | None] = {}

    def region(self, returned: Container[Node]) -> Region:
        """`returned` are the nodes whose memory leaves the graph."""
        group, builder = self._group, self._builder
        updates = {node.args[0]: node for node in group.nodes if writes(node)}
        tensors = {
            node: Layout.of(example_of(node))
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
            node: Layout.of(example_of(node), is_result=True)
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

    def _size(self, size: Any) -> Size:
        if not isinstance(size, int | torch.SymInt):
            raise HFusionError("a size depends on data")
        return self._polynomial(expr_of(size))

    def _polynomial(self, expr: Expr) -> Size:
        if isinstance(expr, int) or expr.is_Integer:
            return int(expr)
        if expr in self._sizes:
            return self._sizes[expr]
        is_whole = all(part.is_integer for part in expr.args)
        if is_whole and (expr.is_Add or expr.is_Mul):
            parts = map(self._polynomial, expr.args)
            return sum(parts) if expr.is_Add else product(parts)
        if is_whole and expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return product([self._polynomial(expr.base)] * int(expr.exp))
        name = f"size{len(self._scalars)}"
        self._scalars[Scalar(expr, INT64)] = None
        signed = not expr.is_nonnegative
        return self._sizes.setdefault(
            expr, self._builder.size_argument(name, signed=signed, declared=False)
        )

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

    def _value(self, node: Node) -> Any:
        if node in self._values:
            return self._values[node]
        if self._partition.symbols.give(node) and isinstance(example_of(node), torch.SymInt):
            return example_of(node)
        if node in self._group.inputs or self._partition.symbols.give(node):
            return Number(partial(self._number, node))
        value = self._value(node.args[0])[node.args[1]] if is_item(node) else self._build(node)
        return self._values.setdefault(node, value)

    def _build(self, node: Node) -> Any:
        call = Call(node, self._builder, self._size, self._has_f64)
        try:
            made = self._apply(call)
        except HFusionError as error:
            self._refusals[node] = error.message
            made = [call.cast(0)] * len(call.results)
            made = self._typed(made, call)
        if not isinstance(examples := example_of(node), tuple | list):
            return made[0]
        return [None if example is None else made.pop(0) for example in examples]

    def _apply(self, call: Call) -> list[Value]:
        node, found = call.node, rule_for(call.node)
        assert found is not None
        is_blind = found.kind in _BLIND
        is_unread = is_blind and isinstance(node.args[0], Node) and tensors_of(node.args[0])
        args = (None, *node.args[1:]) if is_unread else node.args
        options = {key: one for key, one in node.kwargs.items() if key not in _IN_THE_RESULT}
        args, options = map_arg((args, options), self._value)
        self._place = place_of(node) or self._place
        try:
            found.signature.bind(call, *args, **options)
        except TypeError:
            raise HFusionError("its rule does not take these arguments") from None
        if all(0 in map(expr_of, result.shape) for result in call.results):
            return self._typed([call.cast(0)] * len(call.results), call)
        made = found.build(call, *args, **options)
        if call.lookups and self._is_partly_read(node):
            for index, low, high in call.lookups:
                self._require_between(index.convert(INT64), low, high)
        return self._typed([made] if isinstance(made, Value) else made, call)

    def _is_partly_read(self, node: Node) -> bool:
        """Whether the region may skip some elements of the result, as `table[ids][:, 0]` does."""
        if node in self._group.outputs or any(map(writes, node.users)):
            return False
        reached, waiting, members = {node}, [node], set(self._group.nodes)
        while waiting:
            for user in waiting.pop().users.keys() - reached:
                if user in members or is_item(user) or kind_of(user) is Kind.VIEW:
                    reached.add(user)
                    waiting.append(user)
        return any(
            op_name(one).startswith(_SKIPPING)
            or (kind_of(one) in _BLIND and one.all_input_nodes[0] in reached)
            for one in reached - {node}
        )

    def _require_between(self, index: Value, low: Size, high: Size) -> None:
        """A kernel checks only the indices that it uses, but eager checks them all."""
        first, end = (size_value(self._builder, bound) for bound in (low, high))
        inside = ((index >= first) & (index < end)).reduce("vand", range(len(index.shape)))
        self._builder.insert(AssertOp(inside.scalar, "an index is out of bounds"))

    def _typed(self, values: Any, call: Call) -> list[Value]:
        return [
            value.convert(FROM_TORCH[one.dtype]).broadcast_to(tuple(map(self._size, one.shape)))
            for value, one in zip(values, call.results, strict=True)
        ]
