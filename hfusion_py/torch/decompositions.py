"""What torch rewrites while it traces, so that few ops need a rule."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import get_computation_dtype, suggest_memory_format

from hfusion_py.torch.checks import check_divisor, require
from hfusion_py.torch.support import has_unfit_number, kind_left_to_torch
from hfusion_py.torch.symbols import SYMBOLIC, usual

aten = torch.ops.aten

Decomposition = Callable[..., Any]
"""Takes an op's arguments. If it returns NotImplemented, the op itself is traced."""

_BATCH_NORMS = """
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training _batch_norm_with_update _batch_norm_with_update_functional
    _batch_norm_no_update
"""
_BEYOND_CORE = (
    f"{_BATCH_NORMS} batch_norm_backward native_group_norm elu hardtanh linalg_vector_norm"
)
_KEPT_WHOLE = """
    silu gelu_backward mish mish_backward softplus
    select_scatter var_mean index_add index_add_ index_copy index_copy_ index_fill index_fill_
    im2col col2im unfold_backward reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
"""
"""These have rules. The decompositions of the `index` ops would accept any negative index."""
_DIVISIONS = (
    *(aten.div.Tensor_mode, aten.div.Scalar_mode, aten.fmod.Tensor, aten.fmod.Scalar),
    *(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor),
)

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


def _checking_divisor(x: Any, y: Any, rounding_mode: str | None = "trunc") -> Any:
    if rounding_mode is not None:
        check_divisor(x, y)
    return NotImplemented


def _checking_probabilities(decompose: Decomposition, /, *args: Any, **options: Any) -> Any:
    for name, tensor in zip(("input", "target"), args, strict=False):
        require((tensor >= 0) & (tensor <= 1), f"all elements of {name} should be between 0 and 1")
    return decompose(*args, **options)


def _checking_places(decompose: Decomposition, x: Any, indices: Any, size: Any, *rest: Any) -> Any:
    """Without the check, an index of `max_unpool` could reach into another channel."""
    require((indices >= 0) & (indices < math.prod(size)), "Found an invalid max index")
    return decompose(x, indices, size, *rest)


def _centred_first(decompose: Decomposition, x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    """Eager folds a group norm into `x * a + b`, whose terms cancel badly in a flat group.

    So the mean is subtracted first, but for an infinite weight, where that would lose eager's NaNs.
    """
    (batch, channels, inner, groups, _), wide = rest, x.to(get_computation_dtype(x.dtype))
    _, mean, scale = found = decompose(wide, None, None, *rest)
    shape = batch, groups, channels // groups, inner
    mean, scale = mean[..., None, None], scale[..., None, None]
    shift = 0 if bias is None else bias.reshape(*shape[1:3], 1).to(wide.dtype)
    if weight is not None:
        weight = weight.reshape(*shape[1:3], 1).to(wide.dtype)
        is_finite, scale = weight.abs() < math.inf, scale * weight
        shift, mean = torch.where(is_finite, shift, shift - mean * scale), mean.where(is_finite, 0)
    y = (wide.reshape(shape) - mean) * scale + shift
    return tuple(one.to(x.dtype) for one in (y.reshape(x.shape), *found[1:]))


def _of_any_order(
    decompose: Decomposition,
    x: Any,
    ord: Any = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Any:
    """For a symbolic order, torch's vector norm would also guard on whether that is even."""
    order = usual(ord, (1, 2))
    if not isinstance(order, SYMBOLIC) or order in (0, math.inf, -math.inf) or x.is_complex():
        return decompose(x, order, dim, keepdim, dtype=dtype)
    powers = x.to(get_computation_dtype(dtype or x.dtype)).abs().pow(order)
    return powers.sum(dim, keepdim).pow(1 / order).to(dtype or x.dtype)


def _laid_out(
    format_for: Callable[[Any], Any], decompose: Decomposition, x: Any, *args: Any, **options: Any
) -> Any:
    """Gives the first result the memory format that eager's kernel chooses for the input `x`."""
    results = decompose(x, *args, **options)
    first, *others = results if isinstance(results, tuple) else [results]
    first = first.contiguous(memory_format=format_for(x))
    return (first, *others) if others else first


def _unless_16_bit(decompose: Decomposition, x: Any, *args: Any, **options: Any) -> Any:
    """Eager's 16-bit `logit` rounds `1 - eps`, often to 1, and torch's formula does not."""
    return NotImplemented if x.element_size() == 2 else decompose(x, *args, **options)


_CORRECTIONS: dict[str, Callable[..., Any]] = {
    "binary_cross_entropy": _checking_probabilities,
    "max_unpool2d max_unpool3d": _checking_places,
    "native_group_norm": _centred_first,
    "native_group_norm max_unpool2d channel_shuffle": partial(_laid_out, suggest_memory_format),
    _BATCH_NORMS: partial(_laid_out, suggest_memory_format),
    "log_sigmoid_forward": partial(_laid_out, lambda _: torch.contiguous_format),
    "linalg_vector_norm": _of_any_order,
    "logit": _unless_16_bit,
}
"""Wrappers for those of torch's decompositions that depart from eager."""


def _unless_unfit(op: Any, decompose: Decomposition, /, *args: Any, **options: Any) -> Any:
    """Keeps the op whole if eager may refuse one of its numbers, so that torch decides."""
    dtypes = (one.dtype for one in args if isinstance(one, torch.Tensor))
    if has_unfit_number(op, args, options, options.get("dtype") or next(dtypes, None)):
        return NotImplemented
    return decompose(*args, **options)


def _masked_by_torch(x: Any, p: float, train: bool | None) -> Any:
    """Dropout with torch's own random numbers, so that the ops before and after it fuse."""
    if train is False or not (isinstance(p, float) and 0 < p < 1 and x.is_contiguous()):
        return NotImplemented
    mask = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * mask * (1 / (1 - p)), mask


def _packets(names: str) -> list[Any]:
    return [getattr(aten, name) for name in names.split()]


@cache
def decompositions(for_cpu: bool = False) -> dict[Any, Decomposition]:
    table = {**core_aten_decompositions(), **get_decompositions(_packets(_BEYOND_CORE))}
    table[aten.true_divide.Tensor] = aten.div.Tensor
    for name, function in _FOR_EACH.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in packet.overloads():
            has_packed_scalars = name.startswith("addc") and overload == "Tensor"
            if not (overload.endswith("out") or has_packed_scalars):
                table[getattr(packet, overload)] = partial(_for_each, function)
    for names, correct in _CORRECTIONS.items():
        for op in get_decompositions(_packets(names)).keys() & table.keys():
            table[op] = partial(correct, table[op])
    table |= dict.fromkeys(_DIVISIONS, _checking_divisor)
    kept = set(_packets(_KEPT_WHOLE))
    return {
        op: partial(_unless_unfit, op, function)
        for op, function in table.items()
        if not (kind_left_to_torch(op) or op.overloadpacket in kept)
    } | ({aten.native_dropout.default: _masked_by_torch} if for_cpu else {})
