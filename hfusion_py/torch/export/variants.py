"""Translates a trace into a variant: one function of tensor IR, with its guard."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect.types import tensor_type
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import FLOAT32, INT64, DType, element_for, static
from hfusion_py.frontend.builder.values import Value, argument, constant
from hfusion_py.runtime.dlpack import from_dlpack
from hfusion_py.torch.checks import ASSERT
from hfusion_py.torch.dtypes import FLOAT64, FROM_TORCH
from hfusion_py.torch.export.calls import name_of
from hfusion_py.torch.export.numbers import opaque_floats
from hfusion_py.torch.export.tracing import Trace
from hfusion_py.torch.nodes import example_of, is_item, place_of, tensors_of, writes
from hfusion_py.torch.rules import Call, Number
from hfusion_py.torch.support import scalars_of, why_left
from hfusion_py.torch.symbols import SYMBOLIC, Expr, exact
from hfusion_py.torch.translator import Translator


def live_nodes(trace: Trace) -> list[Node]:
    """Those that the results, the written inputs and eager's checks need."""
    live = {*trace.results, *trace.written.values()}
    for node in reversed(trace.graph.nodes):
        if node in live or node.target is ASSERT or writes(node):
            live.update((node, *node.all_input_nodes))
    return [node for node in trace.graph.nodes if node in live]


def left_to_torch(node: Node, why: str) -> HFusionError:
    called = node.meta["called"]
    what = f"{name_of(called)} ({node.target})" if called else str(node.target)
    hint = "an operator is the whole function, so move this call out of it"
    return HFusionError(f"{what} would be left to torch: {why}", place_of(node), hint)


def _require_fit(node: Node) -> None:
    """Eager's kernels differ in what they do with a number that their integers cannot hold."""
    dtype = tensors_of(node)[0].dtype
    if dtype.is_floating_point or dtype in (torch.bool, torch.int64):
        return
    for given in scalars_of(node.target, node.args, node.kwargs):
        if isinstance(given, Node):
            torch._check(example_of(given) >= torch.iinfo(dtype).min)
            torch._check(example_of(given) <= torch.iinfo(dtype).max)


def translate(trace: Trace, unused: Collection[str], kept: list[Node]) -> "Function":
    """The function gives `kept`, and does not take the `unused` inputs.

    A rule may add a guard that makes a size static, and the function is then built again.
    """
    while True:
        count = trace.numbers.guard_count
        try:
            with opaque_floats():
                function = Function(trace, unused, kept)
        except HFusionError:
            if count == trace.numbers.guard_count:
                raise
        if count == trace.numbers.guard_count:
            return function


class Function(Translator):
    def __init__(self, trace: Trace, unused: Collection[str], kept: list[Node]) -> None:
        self.trace = trace
        nodes = live_nodes(trace)
        super().__init__(nodes, {*kept, *trace.written.values()}, has_f64=False)
        self._numbers, self._scalars = trace.numbers, dict[tuple[str, DType], Value]()
        self.arguments: list[str] = []
        """An expression for each argument of the function."""
        inputs = {text: node for text, node in trace.inputs.items() if text not in unused}
        memories = self._declare(inputs)
        for node in nodes:
            self._translate(node)
        for text, node in trace.written.items():
            self._builder.update(memories[text], self._stored(node, inputs[text]))
        self.module = self._builder.finish("variant", [self._stored(node, node) for node in kept])
        self.guard = trace.numbers.guard()
        places = enumerate(inputs.values()), enumerate(kept, len(self.arguments))
        self.unsigned = frozenset(
            place for some in places for place, x in some if example_of(x).dtype is torch.uint8
        )

    def _declare(self, inputs: dict[str, Node]) -> dict[str, Any]:
        builder, memories = self._builder, {}
        for text, node in inputs.items():
            example = example_of(node)
            if example.dtype not in FROM_TORCH:
                raise HFusionError(f"{text} is a {example.dtype} tensor, which no kernel takes")
            shape = [*map(exact, example.shape)]
            type = tensor_type(static(shape), element_for(FROM_TORCH[example.dtype]))
            memories[text] = builder.argument(type, text.replace("[", "_").rstrip("]"))
            self.arguments.append(text)
            for dim, size in enumerate(shape):
                if not isinstance(size, int) and not (size.is_Add or size.is_Mul or size.is_Pow):
                    self._sizes.setdefault(size, builder.symbol(memories[text], dim))
        for guard in (self._numbers.replace(one.expr) for one in self._numbers.guards):
            if guard.is_Equality and guard.rhs == 1:  # As when `n // 2` broadcasts.
                self._sizes[guard.lhs] = 1
        for text, node in inputs.items():
            dtype, shape = FROM_TORCH[example_of(node).dtype], example_of(node).shape
            self._values[node] = Value(builder, memories[text], dtype, (*map(self._size, shape),))
        return memories

    def _translate(self, node: Node) -> None:
        self._place = place_of(node) or self._place
        if node.target is ASSERT:
            self._builder.insert(AssertOp(self._value(node.args[0]).scalar, node.args[1]))
        elif node.op == "call_function" and not is_item(node):
            if writes(node):
                raise left_to_torch(node, "it writes a tensor that is not an argument")
            if why := why_left(node, None, None):
                raise left_to_torch(node, why)
            _require_fit(node)
            self._value(node)

    def _stored(self, node: Node, like: Node) -> Any:
        return self._value(node).broadcast_to((*map(self._size, example_of(like).shape),)).tensor

    def _input(self, node: Node) -> Any:
        example = example_of(node)
        if node.op == "get_attr":
            array = np.array(from_dlpack(example.detach().cpu().resolve_neg()))
            return self._values.setdefault(node, constant(self._builder, array))
        if isinstance(example, torch.SymInt):
            return int(example) if example.node.expr.is_number else example
        if isinstance(example, torch.SymFloat):
            return self._numbers.fixed.get(example.node.expr) or Number(
                partial(self._float, example)
            )
        return None

    def _float(self, number: Any, wanted: DType) -> Value:
        """The host computes in f64, as Python does, and then rounds once."""
        dtype = {"i": INT64, "u": INT64, "b": wanted}.get(wanted.kind, FLOAT32)
        key = self._numbers.text(number), FLOAT64 if wanted == FLOAT64 else dtype
        if key not in self._scalars:
            text, dtype = key
            self._scalars[key] = argument(self._builder, dtype, None, self._named(text, "number"))
            self.arguments.append({"i": f"int({text})", "b": f"bool({text})"}.get(dtype.kind, text))
        return self._scalars[key]

    def _named(self, text: str, kind: str) -> str:
        return text if text.isidentifier() else f"{kind}{len(self.arguments)}"

    def _expr(self, size: Any) -> Expr:
        expr = exact(size)
        return 1 if self._sizes.get(expr) == 1 else expr

    def _derived_size(self, expr: Expr) -> Size:
        text, signed = self._numbers.text(expr), self._numbers.bounds(expr).lower < 0
        name = self._named(text, "size")
        self.arguments.append(text)
        return self._builder.size_argument(name, signed=bool(signed), declared=False)

    def _refused(self, call: Call, error: HFusionError) -> list[Value]:
        """A rule may need its numbers to be constants. So they are fixed, for another try."""
        for example in map(example_of, call.node.all_input_nodes):
            if isinstance(example, SYMBOLIC):
                example.node.evaluate()
        raise left_to_torch(call.node, error.message)
