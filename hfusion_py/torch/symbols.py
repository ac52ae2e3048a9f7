"""torch's symbolic sizes, as sympy expressions in what a graph's inputs tell at each call."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._sympy.printers import PythonPrinter

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Expr = Any
"""An int, or a sympy expression that is not constant."""


def hint(size: Any) -> int:
    """The value in the call being compiled."""
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def exact(size: Any) -> Expr:
    expr = size.node.expr if isinstance(size, torch.SymInt) else size
    return expr if getattr(expr, "free_symbols", None) else int(expr)


def expr_of(size: Any) -> Expr:
    """A size of 0 or 1 changes the meaning of ops, so torch is made to guard on it."""
    return int(size) if hint(size) in (0, 1) else exact(size)


def usual(number: Any, values: Sequence[float]) -> Any:
    """The number as a constant, if it is one of the `values` for which there is quicker code.

    An exported operator then gets a variant for that value, and another for all values.
    """
    symbols: Any = number.node.shape_env if isinstance(number, SYMBOLIC) else None
    return symbols.speculate(number, values) if hasattr(symbols, "speculate") else number


def symbols_in(exprs: Iterable[Expr]) -> list[Any]:
    found = {symbol for expr in exprs for symbol in sympy.sympify(expr).free_symbols}
    return sorted(found, key=str)


def evaluator(symbols: list[Any], tree: Any) -> Callable[..., Any]:
    """A function of the symbols' values, which gives nested tuples of expressions as numbers."""

    def text(part: Any) -> str:
        if isinstance(part, tuple | list):
            return f"({''.join(f'{text(item)}, ' for item in part)})"
        return str(part if isinstance(part, int) else PythonPrinter().doprint(part))

    source = f"lambda {', '.join(map(str, symbols))}: {text(tree)}"
    function: Callable[..., Any] = eval(source, globals() | {"math": math})
    function.__name__ = "size"
    return function


def _numbers(example: Any) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Each number that describes a value, with the method and arguments that would give it."""
    if isinstance(example, tuple | list):
        for item in example:
            yield from _numbers(item)
    elif isinstance(example, torch.Tensor) and example.layout is torch.strided:
        for method in ("size", "stride") * (not example.is_nested):
            numbers = getattr(example, method)()
            yield from ((number, (method, dim)) for dim, number in enumerate(numbers))
    else:
        yield example, ()


class Symbols:
    def __init__(self, graph: Graph) -> None:
        self.sources: dict[Any, tuple[Node, tuple[Any, ...]]] = {}
        """For each symbol, an input and what to ask of it."""
        for node in graph.find_nodes(op="placeholder"):
            for number, question in _numbers(node.meta.get("val")):
                is_symbol = isinstance(number, torch.SymInt) and number.node.expr.is_symbol
                if is_symbol and not free_unbacked_symbols(number):
                    self.sources.setdefault(number.node.expr, (node, question))

    def cover(self, example: Any) -> bool:
        """Whether this number, or the sizes of these tensors, follow from the graph's inputs."""
        return all(
            number.node.expr.free_symbols <= self.sources.keys()
            for number, _ in _numbers(example)
            if isinstance(number, SYMBOLIC)
        )

    def give(self, node: Node) -> bool:
        """Whether the node is such a number."""
        example = node.meta.get("val")
        return isinstance(example, SYMBOLIC) and self.cover(example)
