"""torch functions in Python, for those whose C++ binding would add a needless guard.

`torch.layer_norm` takes `eps` as a `double`, so it asks for the value, and the variant would then
take no other. Where torch has a decomposition that keeps the symbol, that is used.
"""

import math
from collections.abc import Callable
from functools import partial
from types import EllipsisType
from typing import Any

import sympy
import torch
from torch import _refs
from torch._decomp.decompositions import (
    _compute_scale,
    _compute_source_index,
    _fused_rms_norm,
    native_batch_norm_helper,
    upsample_compute_output_size,
)
from torch._prims_common import get_computation_dtype
from torch._refs.nn import functional
from torch.fx.experimental.symbolic_shapes import sym_eq
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import FloorDiv

from hfusion_py.torch.checks import require
from hfusion_py.torch.decompositions import decompositions
from hfusion_py.torch.export.numbers import value_of
from hfusion_py.torch.symbols import SYMBOLIC, exact

aten = torch.ops.aten

_NO_REDUCTION, _MEAN = 0, 1


def _layer_norm(
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
    cudnn_enable: bool = True,
) -> Any:
    return _refs.native_layer_norm(input, normalized_shape, weight, bias, eps)[0]


def _rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    shape = tuple(normalized_shape)
    for tensor in (input,) if weight is None else (input, weight):
        torch._check(sym_eq(tuple(tensor.shape[-len(shape) :]), shape))
    return _fused_rms_norm(input, shape, weight, eps)[0]


def _group_norm(
    input: Any,
    num_groups: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
    cudnn_enabled: bool = True,
) -> Any:
    torch._check(num_groups > 0)
    (batch, channels, *inner), decompose = (
        input.shape,
        decompositions()[aten.native_group_norm.default],
    )
    return decompose(input, weight, bias, batch, channels, math.prod(inner), num_groups, eps)[0]


def _widened(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _batch_norm(x: Any, *args: Any) -> Any:
    return native_batch_norm_helper(x, *args[:-1], functional=False)[0]


def _instance_norm(x: Any, weight: Any, bias: Any, mean: Any, var: Any, *rest: Any) -> Any:
    uses_input, _, eps, _ = rest
    if not uses_input:
        return _batch_norm(x, weight, bias, mean, var, *rest)
    if mean is not None or var is not None:
        return NotImplemented
    return _group_norm(x, x.shape[1], weight, bias, eps)


def _cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: Any = 1e-8) -> Any:
    torch._check(eps >= 0)
    dtype = torch.result_type(x1, x2)
    x, y = (
        one / torch.linalg.vector_norm(one, 2, dim, True).clamp_min(eps)
        for one in torch.broadcast_tensors(x1.to(dtype), x2.to(dtype))
    )
    return (x * y).sum(dim)


def _tensor(data: Any, dtype: Any = None, *args: Any, **options: Any) -> Any:
    if not any(isinstance(item, SYMBOLIC) for item in tree_leaves(data)):
        return NotImplemented

    def convert(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return torch.stack([*map(convert, part)])
        return torch.scalar_tensor(part, dtype=dtype)

    dtype = dtype or _refs._infer_scalar_type(data)
    return convert(data)


def _chunk(input: Any, chunks: Any, dim: int = 0) -> Any:
    """The binding divides by the size of a piece to count them, which makes an obscure guard."""
    size, chunks = input.shape[dim], int(chunks)
    piece = (size + chunks - 1) // chunks
    if piece * (chunks - 1) >= size:
        return NotImplemented
    return input.split_with_sizes([piece] * (chunks - 1) + [size - piece * (chunks - 1)], dim)


def _roll(input: Any, shifts: Any, dims: Any = ()) -> Any:
    """torch's own decomposition has a path, and so a guard, for a tensor with no elements."""
    shifts, dims = (one if isinstance(one, list | tuple) else [one] for one in (shifts, dims))
    y = input if dims else input.flatten()
    for shift, dim in zip(shifts, map(int, dims or [0]), strict=True):
        size = y.shape[dim]
        source = torch.arange(size) - shift % torch.sym_max(size, 1)
        y = y.index_select(dim, source.where(source >= 0, source + size))
    return y if dims else y.view(input.shape)


def _unbind(input: Any, dim: int = 0) -> Any:
    return tuple(input.select(dim, place) for place in range(input.shape[dim]))


def _dropout(input: Any, p: Any, train: bool) -> Any:
    """When idle, eager gives the input itself, but torch traces a copy."""
    return NotImplemented if train and p != 0 else input


def _logsumexp(input: Any, dim: Any, keepdim: bool = False) -> Any:
    """torch's own decomposition has a path, and so a guard, for a tensor with no elements."""
    if not input.is_floating_point():
        return NotImplemented
    top = _widened(input).amax(dim, keepdim=True)
    top = top.masked_fill(top.abs() == math.inf, 0)
    total = (input - top).exp().sum(dim, keepdim=True).log() + top
    return (total if keepdim else total.squeeze(dim)).to(input.dtype)


def _take_along_dim(input: Any, indices: Any, dim: Any = None) -> Any:
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    x, indices = input.movedim(dim, -1), indices.movedim(dim, -1)
    shape = torch.broadcast_shapes(x.shape[:-1], indices.shape[:-1])
    x, indices = (one.expand(*shape, -1) for one in (x, indices))
    return x.gather(-1, indices % x.shape[-1]).movedim(-1, dim)


def _one_hot(tensor: Any, num_classes: Any = -1) -> Any:
    if num_classes < 0:
        return NotImplemented
    require((tensor >= 0) & (tensor < num_classes), "Class values must be in [0, num_classes)")
    return (tensor[..., None] == torch.arange(num_classes)).long()


def _cross_entropy(
    x: Any, target: Any, weight: Any, reduction: int, ignored: Any, smoothing: Any
) -> Any:
    """The binding fixes `smoothing`, and guards on whether soft targets have no elements."""
    is_soft, axis = target.is_floating_point(), int(x.dim() > 1)
    if not (is_soft or (isinstance(smoothing, torch.SymFloat) and smoothing > 0)) or smoothing > 1:
        return NotImplemented
    plain, share = torch._C._nn.cross_entropy_loss, smoothing / x.shape[axis]
    logs = x.log_softmax(axis)
    logs = logs if weight is None else logs.movedim(axis, -1).mul(weight).movedim(-1, axis)
    if is_soft:
        torch._check(sym_eq(tuple(x.shape), tuple(target.shape)))
        losses = logs * (target * (1 - smoothing) + share if smoothing > 0 else target)
        total = -losses.sum(axis) if reduction == _NO_REDUCTION else -losses.sum()
        count = math.prod(losses.sum(axis).shape) * torch.sym_min(x.shape[axis], 1)
        return total / count if reduction == _MEAN else total
    counted = target != ignored
    spread = torch.where(counted, -logs.sum(axis), 0)
    spread = spread if reduction == _NO_REDUCTION else spread.sum()
    if reduction == _MEAN:
        spread = spread / (counted if weight is None else weight[target * counted] * counted).sum()
    return (1 - smoothing) * plain(x, target, weight, reduction, ignored) + share * spread


def _pad(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    is_filled = mode == "constant" and value is not None
    return torch.constant_pad_nd(input, pad, value) if is_filled else NotImplemented


def _inferred(total: Any, sizes: Any) -> list[Any]:
    """Works out a size of -1 in lowest terms: `d // heads`, not `n * d // (n * heads)`."""
    if not isinstance(total, torch.SymInt):
        return list(sizes)
    numbers, known = total.node.shape_env, math.prod(n for n in sizes if value_of(n) != -1)
    for part in sympy.Mul.make_args(exact(known)):
        if isinstance(part, FloorDiv) and part.args[0] in sympy.Mul.make_args(total.node.expr):
            whole, divisor = map(numbers.whole, part.args)
            if value_of(whole) % value_of(divisor) == 0:  # As in `x.view(n, g, c // g)`.
                torch._check(whole % divisor == 0)
    if [*map(value_of, sizes)].count(-1) != 1:
        return list(sizes)
    for size in (size for size in sizes if value_of(size) != -1):
        torch._check(size > 0)
    whole, divisor = map(numbers.whole, sympy.fraction(sympy.sympify(exact(total)) / exact(known)))
    torch._check(whole % divisor == 0)
    return [whole // divisor if value_of(size) == -1 and size == -1 else size for size in sizes]


def _reshaping(method: Any, x: Any, /, *shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], list | tuple) else shape
    is_shape = all(isinstance(size, int | torch.SymInt) for size in sizes)
    return method(x, _inferred(x.numel(), sizes)) if is_shape else NotImplemented


def _unflatten(input: Any, dim: int, sizes: Any) -> Any:
    return torch.unflatten(input, dim, _inferred(input.shape[dim], sizes))


def _assign(x: Any, index: Any, value: Any) -> Any:
    """The binding strips the value's leading sizes of 1, and so guards on its first size."""
    items = index if isinstance(index, tuple) else (index,)
    if not (torch.is_tensor(value) and value.dim()):
        return NotImplemented
    if all(isinstance(one, int | torch.SymInt | slice | EllipsisType | None) for one in items):
        if value.dim() > (part := x[index]).dim():
            return NotImplemented
        part.copy_(value)
    elif all(isinstance(one, slice) or _is_lookup(one) for one in items):
        part = x[tuple(one if isinstance(one, slice) else slice(None) for one in items)]
        aten.index_put_(part, [one if _is_lookup(one) else None for one in items], value)
    else:
        return NotImplemented
    return None


def _is_lookup(index: Any) -> bool:
    return torch.is_tensor(index) and index.dim() > 0 and index.dtype in (torch.int32, torch.int64)


def _resize(x: Any, size: Any, align_corners: bool, factors: Any = None, *others: Any) -> Any:
    """One axis at a time, with eager's two weights. torch's `a + (b - a) * t` loses more digits."""
    if others or not (x.is_floating_point() and isinstance(factors, list | tuple | None)):
        return NotImplemented
    y = x
    for axis, count in enumerate(upsample_compute_output_size(x.shape, size, factors), 2):
        last, dtype = x.shape[axis] - 1, get_computation_dtype(x.dtype)
        scale = _compute_scale(x.shape[axis], count, align_corners, factors and factors[axis - 2])
        place = torch.arange(count, dtype=torch.int32).to(dtype)
        place = _compute_source_index(scale, place, align_corners).clamp(min=0)
        below = place.int().clamp(max=last)
        t = (place - place.floor()).reshape(count, *[1] * (x.dim() - 1 - axis))
        a, b = (y.index_select(axis, at).to(dtype) for at in (below, (below + 1).clamp(max=last)))
        y = a * (1 - t) + b * t
    return y.to(x.dtype)


def _decomposed(op: Any) -> Callable[..., Any]:
    return lambda x, /, *args, **options: decompositions()[op](x, *args, **options)


def _im2col(x: Any, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    """torch finds the shape by indexing, which guards on whether there is just one window."""
    pairs = [[int(one) for one in pair] for pair in (kernel_size, dilation, padding, stride)]
    if x.dim() not in (3, 4) or any(len(pair) != 2 for pair in pairs):
        return NotImplemented
    sizes = [size for size in x.shape if isinstance(size, torch.SymInt)]
    if not sizes or any(size < 1 for size in x.shape[-3:]):
        return NotImplemented
    for extent, size, apart, pad, step in zip(x.shape[-2:], *pairs, strict=True):
        if min(size, apart, step) < 1 or pad < 0 or extent + 2 * pad <= apart * (size - 1):
            return NotImplemented
    with sizes[0].node.shape_env.suppress_guards():
        return torch._C._nn.im2col(x, *pairs)


def _with_method(name: str, function: Callable[..., Any]) -> dict[Any, Callable[..., Any]]:
    return dict.fromkeys((getattr(torch, name), getattr(torch.Tensor, name)), function)


IN_PYTHON: dict[Any, Callable[..., Any]] = {
    torch.layer_norm: _layer_norm,
    torch.rms_norm: _rms_norm,
    torch.group_norm: _group_norm,
    torch.batch_norm: _batch_norm,
    torch.instance_norm: _instance_norm,
    torch.cosine_similarity: _cosine_similarity,
    torch.pairwise_distance: functional.pairwise_distance,
    torch._C._nn.cross_entropy_loss: _cross_entropy,
    torch._C._nn.smooth_l1_loss: _decomposed(aten.smooth_l1_loss.default),
    torch._C._nn.huber_loss: _decomposed(aten.huber_loss.default),
    torch._C._nn.pad: _pad,
    torch._C._nn.upsample_linear1d: _resize,
    torch._C._nn.upsample_bilinear2d: _resize,
    torch._C._nn.upsample_trilinear3d: _resize,
    torch._C._nn.one_hot: _one_hot,
    torch._C._nn.im2col: _im2col,
    **_with_method("logit", _decomposed(aten.logit.default)),
    **_with_method("nan_to_num", _refs.nan_to_num),
    **_with_method("isclose", _refs.isclose),
    **_with_method("take_along_dim", _take_along_dim),
    **_with_method("logsumexp", _logsumexp),
    **{f: partial(_reshaping, f) for f in (torch.reshape, torch.Tensor.reshape, torch.Tensor.view)},
    **_with_method("unflatten", _unflatten),
    torch.Tensor.__setitem__: _assign,
    **_with_method("chunk", _chunk),
    **_with_method("roll", _roll),
    **_with_method("unbind", _unbind),
    **dict.fromkeys((torch.dropout, torch.feature_dropout, torch.alpha_dropout), _dropout),
    **dict.fromkeys((torch.tensor, torch.as_tensor), _tensor),
    torch.Tensor.new_tensor: lambda x, data, dtype=None, **_: _tensor(data, dtype or x.dtype),
}
"""If one gives NotImplemented, the binding is called."""
