"""Chooses which of torch's libraries multiplies two f32 matrices on the CPU.

`torch.mm` calls MKL. On an AMD CPU with AVX-512, torch's oneDNN is up to twice as fast.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from hfusion_py.torch.nodes import example_of
from hfusion_py.torch.symbols import hint, unbacked_in

aten = torch.ops.aten

_LEAST_PRODUCTS = 1 << 22
"""Below this many multiplications, oneDNN's longer call outweighs its gain."""
_LEAST_ROWS = 8
_WORTH_A_COPY = 256
"""oneDNN copies a left operand that is not contiguous, which so many columns repay."""


def quicker_matmul(node: Node) -> Callable[..., Any] | None:
    """A function of the node's own arguments, or None if torch's choice is as good."""
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return None
    *bias, left, right = operands = [example_of(one) for one in node.args]
    if any(x.dtype is not torch.float32 or not x.is_cpu or unbacked_in(x) for x in operands):
        return None
    if any(x.layout is not torch.strided for x in operands) or not prefers_onednn():
        return None
    (rows, terms), columns = map(hint, left.shape), hint(right.shape[1])
    pays = (
        rows * terms * columns >= _LEAST_PRODUCTS
        and min(rows, terms, columns) >= _LEAST_ROWS
        and (_strides(left) == (terms, 1) or columns >= _WORTH_A_COPY)
        and _strides(right) in ((columns, 1), (1, terms))
        and all(x.ndim == 1 and hint(x.shape[0]) == columns for x in bias)
    )
    return (_addmm if bias else _mm) if pays else None


def prefers_onednn() -> bool:
    cpu, backends = torch.cpu.get_capabilities(), torch.backends
    has_both = backends.mkl.is_available() and backends.mkldnn.is_available()
    is_amd = "AMD" in cpu.get("cpu_name", "")
    return bool(has_both and backends.mkldnn.enabled and is_amd and cpu.get("avx512_f"))


def _strides(example: Any) -> tuple[int, ...]:
    return tuple(map(hint, example.stride()))


def _mm(left: Any, right: Any) -> Any:
    return _addmm(None, left, right)


def _addmm(bias: Any, left: Any, right: Any) -> Any:
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, right.t(), bias, "none", [], "")
