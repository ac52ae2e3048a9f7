"""What torch rewrites while it traces, so that few ops need a rule."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from hfusion_py.torch.support import kind_left_to_torch

aten = torch.ops.aten

_BEYOND_CORE = """
    _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training native_batch_norm native_group_norm
    elu hardtanh linalg_vector_norm var_mean
"""
_KEPT_WHOLE = (aten.silu.default, aten.select_scatter.default)

_SAME_NAME = "abs add copy div exp lerp mul neg pow reciprocal rsqrt sign sqrt sub"
_FOR_EACH: dict[str, Callable[..., Any]] = {
    **{name: getattr(aten, name) for name in _SAME_NAME.split()},
    **dict.fromkeys(("maximum", "clamp_min"), aten.clamp_min),
    **dict.fromkeys(("minimum", "clamp_max"), aten.clamp_max),
    "addcmul": lambda x, y, z, value=1: torch.addcmul(x, y, z, value=value),
    "addcdiv": lambda x, y, z, value=1: torch.addcdiv(x, y, z, value=value),
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
}
"""What each `_foreach` op of the optimizers does to one item of its lists."""


def _for_each(function: Callable[..., Any], *args: Any, **options: Any) -> list[Any]:
    count = next(len(one) for one in args if isinstance(one, list | tuple))
    columns = (one if isinstance(one, list | tuple) else [one] * count for one in args)
    return [function(*row, **options) for row in zip(*columns, strict=True)]


@cache
def decompositions() -> dict[Any, Any]:
    extra = [getattr(aten, name) for name in _BEYOND_CORE.split()]
    table = {**core_aten_decompositions(), **get_decompositions(extra)}
    table[aten.true_divide.Tensor] = aten.div.Tensor
    for name, function in _FOR_EACH.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            has_packed_scalars = name.startswith("addc") and overload == "Tensor"
            if not (overload.endswith("out") or has_packed_scalars):
                table[getattr(packet, overload)] = partial(_for_each, function)
    return {op: f for op, f in table.items() if not (kind_left_to_torch(op) or op in _KEPT_WHOLE)}
