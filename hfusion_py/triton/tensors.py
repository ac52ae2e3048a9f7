"""Tensors on torch's `PrivateUse1` device whose memory is the CPU's.

Each storage on the device is an alias of a CPU storage, its `host`. A library's own kernels for the
dispatch key run as on a chip. Every other op runs torch's CPU kernel, on aliases of its arguments.
"""

from collections.abc import Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

_aten = torch.ops.aten
_KEY = "PrivateUse1"
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
_AUTOCAST_TYPES = (torch.float16, torch.bfloat16, torch.float32)
_PRODUCTS = (
    *("addmm", "addmv", "baddbmm", "bmm", "einsum", "linear", "matmul", "mm", "mv"),
    *("conv1d", "conv2d", "conv3d", "convolution", "scaled_dot_product_attention"),
)
"""Autocast runs these in its 16-bit type."""
_IN_FLOAT32 = (
    *("cumsum", "exp", "log", "logsumexp", "pow.Tensor_Scalar", "rsqrt", "softplus", "sum"),
    *("group_norm", "layer_norm", "log_softmax.int", "softmax.int", "sum.dim_IntList"),
    *("cross_entropy_loss", "kl_div", "l1_loss", "mse_loss", "nll_loss"),
)
_libraries: list[Any] = []
"""A library's kernels last only as long as it does."""


def _is_ours(device: torch.device) -> bool:
    return bool(device.type == "npu")


def _point(tensor: torch.Tensor, storage: Any, like: torch.Tensor) -> torch.Tensor:
    """Gives the tensor this storage, and the layout of `like`. No override or autograd sees it."""
    layout = like.storage_offset(), like.shape, like.stride()
    _aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, tensor, storage, *layout)
    torch._C._set_conj(tensor, like.is_conj())
    torch._C._set_neg(tensor, like.is_neg())
    return tensor


class _Aliases:
    """The CPU's side of one op's arguments, and the device's side of its results."""

    def __init__(self) -> None:
        self._pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        """Each argument and its alias, by the identity of either."""
        self._storages: dict[int, Any] = {}
        """The device's storages, by the identity of their hosts."""

    def to_host(self, value: Any) -> Any:
        if isinstance(value, torch.device) and _is_ours(value):
            return torch.device("cpu")
        if isinstance(value, torch.UntypedStorage) and _is_ours(value.device):
            return self._host(value)
        if not isinstance(value, torch.Tensor) or not _is_ours(value.device):
            return value
        if id(value) not in self._pairs:
            blank = torch.empty(0, dtype=value.dtype, device="cpu")
            alias = _point(blank, self._host(value.untyped_storage()), value)
            self._pairs[id(value)] = self._pairs[id(alias)] = value, alias
        return self._pairs[id(value)][1]

    def _host(self, storage: Any) -> Any:
        self._storages[storage.host._cdata] = storage
        return storage.host

    def to_device(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in self._pairs:
            return self._pairs[id(value)][0]
        return _point(
            torch._C._acc.create_empty_tensor((0,), value.dtype), self._storage(value), value
        )

    def _storage(self, alias: torch.Tensor) -> Any:
        host = alias.untyped_storage()
        memory = host.data_ptr(), torch.device("npu", 0), host.nbytes()
        if (storage := self._storages.get(host._cdata)) is None:
            storage = self._storages[host._cdata] = torch._C._construct_storage_from_data_pointer(
                *memory
            )
            storage.host = host
        elif (storage.data_ptr(), storage.nbytes()) != memory[::2]:  # Its views must follow it.
            for each in (0, storage.device, 0), memory:  # Only an empty storage may change size.
                storage._swap_data_ptr_(torch._C._construct_storage_from_data_pointer(*each))
        return storage

    def follow_changes(self) -> None:
        """An op may resize its `out`, or give a tensor another storage."""
        for key, (tensor, alias) in self._pairs.items():
            if key == id(tensor):
                storage = self._storage(alias)
                if _layout(tensor) != _layout(alias) or storage is not tensor.untyped_storage():
                    _point(tensor, storage, alias)


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def _with_tensors(op: Any, args: Sequence[Any]) -> Sequence[Any]:
    """The 64 of `x % 64` is a tensor in the dispatcher, but reaches Python as a number again."""
    tensors = [value for value in args if isinstance(value, torch.Tensor)]
    if not tensors or torch._C._should_allow_numbers_as_tensors(op.__name__.partition(".")[0]):
        return args

    def tensor(number: Any) -> torch.Tensor:
        return torch.from_numpy(np.array(number)).to(torch.result_type(tensors[-1], number))

    return [
        tensor(value) if isinstance(value, Number) and str(formal.type) == "Tensor" else value
        for value, formal in zip(args, op._schema.arguments, strict=False)
    ]


def _on_cpu(op: Any, *args: Any, **kwargs: Any) -> Any:
    aliases = _Aliases()
    ins, options = tree_map(aliases.to_host, (args, kwargs))
    with torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
        results = op(*_with_tensors(op, ins), **options)
        aliases.follow_changes()
        return tree_map(aliases.to_device, results)


def _copy(source: torch.Tensor, dest: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    aliases = _Aliases()
    aliases.to_host(dest).copy_(aliases.to_host(source))
    return dest


def _to_copy(tensor: torch.Tensor, non_blocking: bool = False, **options: Any) -> Any:
    """Always blocks, since torch would otherwise ask for pinned memory."""
    usual = torch._C.DispatchKey.CompositeExplicitAutograd
    return _aten._to_copy.default._op_dk(usual, tensor, **options)


def _convolution_backward(
    grad: Any, input: Any, weight: Any, *rest: Any
) -> Sequence[torch.Tensor | None]:
    biases = [grad.shape[1]]
    results: Sequence[Any] = _on_cpu(
        _aten.convolution_backward.default, grad, input, weight, biases, *rest
    )
    return results


def _new_storage(cls: Any, *args: Any, **kwargs: Any) -> Any:
    """torch has no allocator for the device, and would crash in `deepcopy` and `torch.load`."""
    if (device := kwargs.get("device")) is None or not _is_ours(torch.device(device)):
        return torch._C.StorageBase.__new__(cls, *args, **kwargs)
    make = torch.empty if not args or isinstance(args[0], int) else torch.tensor
    return make(*args or [0], dtype=torch.uint8, device=device).untyped_storage()


def _autocast(op: Any, is_product: bool, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("npu") if is_product else torch.float32

    def cast(value: Any) -> Any:
        is_ours = isinstance(value, torch.Tensor) and _is_ours(value.device)
        return value.to(dtype) if is_ours and value.dtype in _AUTOCAST_TYPES else value

    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        return op(*tree_map(cast, args), **tree_map(cast, kwargs))


def register() -> None:
    fallback, own = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    fallback.fallback(_on_cpu, _KEY)
    # torch leaves these to every device but its own.
    own.impl("_copy_from", _copy, _KEY)
    for view in ("Conjugate", "Negative"):  # These are resolved by a copy, which would never end.
        own.impl("_copy_from", torch.library.fallthrough_kernel, view)
    own.impl(
        "convolution_overrideable", lambda *args: _on_cpu(_aten.convolution.default, *args), _KEY
    )
    own.impl("convolution_backward_overrideable", _convolution_backward, _KEY)
    own.impl("_to_copy", _to_copy, _KEY)
    torch.library._impls.discard(f"aten/_to_copy/{_KEY}")  # A library may have its own.
    fallback.fallback(torch.library.fallthrough_kernel, f"Autocast{_KEY}")
    for name in (*_PRODUCTS, *_IN_FLOAT32):
        packet, _, overload = name.partition(".")
        op = getattr(getattr(_aten, packet), overload or "default")
        own.impl(op, partial(_autocast, op, name in _PRODUCTS), f"Autocast{_KEY}")
    torch.UntypedStorage.__new__ = staticmethod(_new_storage)
    _libraries.extend((fallback, own))
