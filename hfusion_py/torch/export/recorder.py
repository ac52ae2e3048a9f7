"""Records the ATen ops of a trace as a graph, below functionalization and after decomposition.

torch works out each result's shape without asking whether a size is 0 or 1, so one trace serves
those too. Where that would change the meaning, as for `squeeze`, a guard is added here.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import _refs
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._sympy.functions import Max, Min

from hfusion_py.errors import HFusionError
from hfusion_py.torch.decompositions import decompositions
from hfusion_py.torch.export.calls import Calls
from hfusion_py.torch.export.numbers import Numbers, as_value, value_of
from hfusion_py.torch.symbols import SYMBOLIC

aten = torch.ops.aten

_LARGEST_CONSTANT = 1 << 16
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_SHAPED_BY_VALUES = (aten.arange, torch.ops.prims.iota)
_RENAMED = {
    aten.lift_fresh.default: aten.alias.default,
    aten.detach.default: aten.alias.default,
}


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, numbers: Numbers, calls: Calls) -> None:
        super().__init__()
        self.graph, self._numbers, self._calls = Graph(), numbers, calls
        self._nodes: dict[int, Node] = {}

    def add(self, op: str, target: Any, example: Any, args: Any = (), kwargs: Any = None) -> Node:
        node = self.graph.create_node(op, target, args, kwargs)
        node.meta |= {"val": example, "place": self._calls.place, "called": self._calls.function}
        if isinstance(example, torch.Tensor):
            self._nodes[id(example)] = node
        return node

    def node_of(self, value: Any) -> Any:
        """A number that is known is itself. A tensor from outside the function is a constant."""
        if isinstance(value, torch.SymBool):
            return bool(value)
        if isinstance(value, SYMBOLIC):
            return self.add("placeholder", "number", value)
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in self._nodes:
            return self._nodes[id(value)]
        hint = "pass it as an argument, or register it as a buffer of the module"
        if isinstance(value, FakeTensor) or value.is_meta:
            raise HFusionError("a tensor from outside the function has no values", hint=hint)
        if value.numel() > _LARGEST_CONSTANT:
            message = f"a tensor from outside the function has over {_LARGEST_CONSTANT} elements"
            raise HFusionError(message, hint=hint)
        return self.add("get_attr", "constant", value)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, op = kwargs or {}, _RENAMED.get(op, op)
        if op.namespace == "prim" or op.overloadpacket.__name__.startswith(("sym_", "is_")):
            return op(*args, **kwargs)
        if op is aten.size.default:  # Some of torch's C++ knows no symbolic sizes.
            return tuple(map(int, args[0].shape))
        if op is aten._local_scalar_dense.default:
            raise DataDependentOutputException(op)
        args, kwargs = _on_values(op, args, kwargs, as_value)
        if torch.Tag.pointwise in op.tags:
            # This fixes the sizes of 1 that broadcast, which torch's quick path does not.
            _refs._broadcast_shapes(*(one.shape for one in args if torch.is_tensor(one)))
        with self:
            result = NotImplemented
            if op in decompositions():
                result = decompositions()[op](*args, **kwargs)
            if result is NotImplemented and op.has_kernel_for_dispatch_key(_COMPOSITE):
                result = op.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        if guard := _GUARDS.get(op.overloadpacket):
            args, kwargs = guard(self._numbers, *args, **kwargs) or args, {}
        operands = map_aggregate((args, kwargs), self.node_of)
        result = _shaped(op, args, kwargs)
        node = self.add("call_function", op, result, *operands)
        for place, item in enumerate(result if isinstance(result, tuple | list) else ()):
            self.add("call_function", operator.getitem, item, (node, place))
        return result


def _on_values(op: Any, args: Any, kwargs: Any, change: Callable[[Any], Any]) -> tuple[Any, Any]:
    """Changes the symbolic numbers that `op` computes with, as opposed to its sizes."""

    def changed(parameter: Any, given: Any) -> Any:
        if not any(word in str(parameter.type) for word in ("number", "Tensor", "float")):
            return given
        return map_aggregate(given, lambda one: change(one) if isinstance(one, SYMBOLIC) else one)

    parameters = op._schema.arguments
    named = {one.name: changed(one, kwargs[one.name]) for one in parameters if one.name in kwargs}
    return tuple(map(changed, parameters, args)), named


def _shaped(op: Any, args: Any, kwargs: Any) -> Any:
    """The fake result. No value changes a shape, so none is allowed to cause a guard."""
    if op is aten.slice.Tensor:
        return _sliced(*args)
    if op in (aten.cummax.default, aten.cummin.default):  # torch asks whether there are elements.
        return args[0].new_empty(args[0].shape), args[0].new_empty(args[0].shape, dtype=torch.int64)
    if op.overloadpacket not in _SHAPED_BY_VALUES:
        args, kwargs = _on_values(op, args, kwargs, value_of)
    result = op(*args, **kwargs)
    # Each node needs an example of its own, and a fake `_to_copy` may give back its argument.
    return aten.alias(result) if any(result is one for one in args) else result


def _position(numbers: Numbers, index: Any, size: Any) -> Any:
    """An end of a slice, as a position from 0 to `size`.

    If it lies there in the example, the guard says so, and sizes stay polynomials. One that
    an attribute gives is clamped on the host instead, like one that is outside in the example.
    """
    if statically_known_true(index >= size):
        return size
    is_given = isinstance(index, torch.SymInt) and index.node.expr.free_symbols & numbers.attributes
    clamps = is_given or abs(value_of(index)) > value_of(size)
    if index < 0:
        return torch.sym_max(index + size, 0) if clamps or index + size < 0 else index + size
    return torch.sym_min(index, size) if clamps or index > size else index


def _slice(
    numbers: Numbers, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    size = x.shape[dim]
    start = 0 if start is None else _position(numbers, start, size)
    is_open = end is None or statically_known_true(end >= sys.maxsize)
    return x, dim, start, size if is_open else _position(numbers, end, size), int(step)


def _sliced(x: Any, dim: int, start: Any, end: Any, step: int) -> Any:
    span, shape, strides = end - start, list(x.shape), list(x.stride())
    is_clamped = isinstance(span, torch.SymInt) and span.node.expr.has(Min, Max)
    if not statically_known_true(span >= 0):
        span = torch.sym_max(span, 0) if is_clamped or value_of(span) < 0 or span < 0 else span
    offset = x.storage_offset() + start * strides[dim]
    shape[dim], strides[dim] = (span + step - 1) // step, strides[dim] * step
    return x.as_strided(shape, strides, offset)


def _slice_scatter(numbers: Numbers, x: Any, source: Any, *args: Any, **options: Any) -> Any:
    return x, source, *_slice(numbers, x, *args, **options)[1:]


def _select(numbers: Numbers, x: Any, dim: int, index: Any) -> Any:
    index = index + x.shape[dim] if index < 0 else index
    torch._check(index >= 0)
    torch._check(index < x.shape[dim])
    return x, dim, index


def _select_scatter(numbers: Numbers, x: Any, source: Any, dim: int, index: Any) -> Any:
    return x, source, *_select(numbers, x, dim, index)[1:]


def _squeeze(numbers: Numbers, x: Any, dim: Any = None) -> None:
    for axis in range(x.dim()) if dim is None else [dim] if isinstance(dim, int) else dim:
        bool(x.dim() and x.shape[axis] == 1)


def _pow(numbers: Numbers, x: Any, exponent: Any) -> None:
    if isinstance(exponent, torch.SymInt) and not x.is_floating_point():
        torch._check(exponent >= 0)


_GUARDS: dict[Any, Callable[..., Any]] = {
    aten.slice: _slice,
    aten.slice_scatter: _slice_scatter,
    aten.select: _select,
    aten.select_scatter: _select_scatter,
    aten.squeeze: _squeeze,
    aten.pow: _pow,
}
"""Each adds the guards that an op's rule relies on, and may give simpler arguments."""
