"""torch's symbolic sizes, as sympy expressions in symbols that each call reads off its values.

Most symbols are sizes of the graph's inputs. An unbacked one depends on data, as the length of
`x[mask]` does. It has no example value, and is known only once the op that defines it has run.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, optimization_hint
from torch.utils._sympy.printers import PythonPrinter

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Expr = Any
"""An int, or a sympy expression that is not constant."""
_UNBACKED_HINT = 1009
_SQUEEZES = torch.ops.aten.squeeze.dim, torch.ops.aten.squeeze.dims


def hint(size: Any) -> int:
    """The value in the call being compiled, with a stand-in for each unbacked symbol."""
    return int(optimization_hint(size, _UNBACKED_HINT) if isinstance(size, torch.SymInt) else size)


def exact(size: Any) -> Expr:
    expr = size.node.expr if isinstance(size, torch.SymInt) else size
    return expr if getattr(expr, "free_symbols", None) else int(expr)


def expr_of(size: Any) -> Expr:
    """A size of 0 or 1 changes the meaning of ops, so torch is made to guard on it, if it can."""
    return int(size) if hint(size) in (0, 1) and not free_unbacked_symbols(size) else exact(size)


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


def unbacked_in(example: Any) -> set[Any]:
    numbers = [number for number, _ in _numbers(example)]
    if isinstance(example, torch.Tensor) and example.layout is torch.strided:
        numbers.append(example.storage_offset())
    return {s for n in numbers if isinstance(n, SYMBOLIC) for s in free_unbacked_symbols(n)}


def _assumes_a_size(node: Node, new: set[Any]) -> bool:
    """Whether the real result may not have its example's shape, with nothing to check that.

    torch replaces an unbacked symbol by a size that it must equal, though eager would broadcast
    a 1. And it squeezes no unbacked axis, though eager would squeeze a 1.
    """
    if node.target in _SQUEEZES:
        shape, dims = node.args[0].meta["val"].shape, node.args[1]
        dims = [dims] if isinstance(dims, int) else dims
        return bool(unbacked_in([shape[dim] for dim in dims if shape]))
    return len(node.meta.get("unbacked_bindings") or ()) > len(new)


class Symbols:
    def __init__(self, graph: Graph) -> None:
        self.sources: dict[Any, tuple[Node, tuple[Any, ...]]] = {}
        """For each symbol, the first node that has it, and what to ask of that node's value."""
        self.defining: set[Node] = set()
        """The calls whose results have an unbacked symbol that no earlier node has."""
        self.unsure: set[Node] = set()
        """The nodes for which `_assumes_a_size`, and all that is computed from them."""
        self._from_data: set[Node] = set()
        """The numbers that are computed from unbacked symbols."""
        seen: set[Any] = set()
        for node in graph.nodes:
            example, is_input = node.meta.get("val"), node.op == "placeholder"
            new, inputs = unbacked_in(example) - seen, set(node.all_input_nodes)
            if new and not is_input:
                self.defining.add(node)
            if inputs & self.unsure or (not is_input and _assumes_a_size(node, new)):
                self.unsure.add(node)
            if isinstance(example, SYMBOLIC) and (inputs & self._from_data or unbacked_in(example)):
                self._from_data.add(node)
            if (is_input or new) and not isinstance(example, tuple | list):  # Items are nodes too.
                seen |= new
                self._add_sources(node, None if is_input else new)

    def _add_sources(self, node: Node, wanted: set[Any] | None) -> None:
        """Each symbol that is itself a number, size or stride of the node. None wants them all."""
        for number, question in _numbers(node.meta.get("val")):
            symbol = number.node.expr if isinstance(number, torch.SymInt) else sympy.S.Zero
            if symbol.is_symbol and (wanted is None or symbol in wanted):
                self.sources.setdefault(symbol, (node, question))

    def cover(self, example: Any) -> bool:
        """Whether this number, or the sizes of these tensors, follow from the `sources`."""
        return all(
            number.node.expr.free_symbols <= self.sources.keys()
            for number, _ in _numbers(example)
            if isinstance(number, SYMBOLIC)
        )

    def give(self, node: Node) -> bool:
        """Whether the node is such a number, and follows from the graph's inputs.

        Arithmetic on unbacked symbols stays with torch, which asserts what it has assumed of
        them. As an expression, such an assertion is already simplified to true.
        """
        example = node.meta.get("val")
        is_from_data = node in self._from_data or node in self.unsure
        return isinstance(example, SYMBOLIC) and self.cover(example) and not is_from_data
