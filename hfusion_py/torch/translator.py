"""Translates ATen nodes into tensor IR, each by its rule."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_arg

from hfusion_py.analysis.sizes import Size, product
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.types import INT64
from hfusion_py.frontend.builder.values import Value, size_value
from hfusion_py.torch.dtypes import FROM_TORCH
from hfusion_py.torch.nodes import example_of, is_item, op_name, place_of, tensors_of, writes
from hfusion_py.torch.partition import kind_of
from hfusion_py.torch.rules import Call, Kind, rule_for
from hfusion_py.torch.support import GATHERS
from hfusion_py.torch.symbols import Expr

_IN_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_IN_THE_RESULT |= {"requires_grad"}
"""Arguments that a rule is not given, since torch's example of the result reflects them."""
_BLIND = (Kind.GENERATOR, Kind.OVERWRITE)
"""These do not read their first argument."""
_SKIPPING = "aten.slice", "aten.select", "aten.split", "aten.constant_pad_nd", "aten.scatter"
"""How the names begin of the ops that may read only part of an operand."""


class Translator(ABC):
    """A subclass decides how tensors, sizes and numbers enter the function."""

    def __init__(self, nodes: list[Node], outputs: Collection[Node], *, has_f64: bool) -> None:
        self._nodes, self._outputs, self._has_f64 = nodes, outputs, has_f64
        self._place = next(filter(None, map(place_of, nodes)), Location("<torch>", 1, 1))
        self._builder = FunctionBuilder(lambda: self._place)
        self._values: dict[Node, Any] = {}
        self._sizes: dict[Expr, Size] = {}

    @abstractmethod
    def _input(self, node: Node) -> Any:
        """What a rule is given for a node that comes from outside, and None for any other."""

    @abstractmethod
    def _expr(self, size: Any) -> Expr:
        """One of torch's sizes, as a number if it is to be static."""

    @abstractmethod
    def _derived_size(self, expr: Expr) -> Size:
        """A size that is no polynomial in those already known."""

    @abstractmethod
    def _refused(self, call: Call, error: HFusionError) -> list[Value]:
        """Raises, or gives stand-ins for the results of a node that its rule has refused."""

    def _size(self, size: Any) -> Size:
        if not isinstance(size, int | torch.SymInt):
            raise HFusionError("a size depends on data")
        return self._polynomial(self._expr(size))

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
        return self._sizes.setdefault(expr, self._derived_size(expr))

    def _value(self, node: Node) -> Any:
        if node in self._values:
            return self._values[node]
        if (given := self._input(node)) is not None:
            return given
        value = self._value(node.args[0])[node.args[1]] if is_item(node) else self._build(node)
        return self._values.setdefault(node, value)

    def _build(self, node: Node) -> Any:
        call = Call(node, self._builder, self._size, self._has_f64)
        try:
            made = self._apply(call)
        except HFusionError as error:
            made = self._refused(call, error)
        except GuardOnDataDependentSymNode:
            made = self._refused(call, HFusionError("a size depends on data"))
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
        if all(0 in map(self._expr, one.shape) for one in call.results):
            return self._zeros(call)
        made = found.build(call, *args, **options)
        if call.lookups and self._is_partly_read(node):
            for index, low, high in call.lookups:
                self._require_between(index.convert(INT64), low, high)
        return self._typed([made] if isinstance(made, Value) else made, call)

    def _is_partly_read(self, node: Node) -> bool:
        """Whether the region may skip some elements of the result, as `table[ids][:, 0]` does."""
        if node in self._outputs or any(map(writes, node.users)):
            return False
        reached, waiting, members = {node}, [node], set(self._nodes)
        while waiting:
            for user in waiting.pop().users.keys() - reached:
                if user in members or is_item(user) or kind_of(user) is Kind.VIEW:
                    reached.add(user)
                    waiting.append(user)
        return any(
            op_name(one).startswith(_SKIPPING)
            or (
                (kind_of(one) in _BLIND or op_name(one).startswith(GATHERS))
                and one.all_input_nodes[0] in reached
            )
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

    def _zeros(self, call: Call) -> list[Value]:
        return self._typed([call.cast(0)] * len(call.results), call)
