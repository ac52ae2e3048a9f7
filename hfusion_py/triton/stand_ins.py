"""`torch_npu`, `torch.npu`, `Tensor.npu()` and `device="npu"`, all of which mean the CPU."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hfusion_py.triton import device

_MARK = "_is_on_npu"
"""Moving a tensor makes a copy, which a kernel may write while the original stays as it is.
So we follow, as far as is cheap, which side each tensor would be on."""


def _names_npu(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"npu(:\d+)?", value) is not None


class _NpuIsCpu(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        given, first = dict(kwargs or {}), args[0] if args else None
        wanted = [value for value in (*args, given.get("device")) if isinstance(value, str)]
        to_npu = any(map(_names_npu, wanted)) or isinstance(given.get("device"), int)
        if to_npu:
            if func is torch.device:
                return torch.device("cpu")  # With no index, as a tensor has it.
            args = ["cpu" if _names_npu(value) else value for value in args]
            given |= {"device": "cpu"} if given.get("device") is not None else {}
        result, was_on_npu = func(*args, **given), getattr(first, _MARK, False)
        if type(result) is torch.Tensor:
            is_on_npu = to_npu or (
                was_on_npu and func is not torch.Tensor.cpu and "cpu" not in wanted
            )
            if result is first and is_on_npu != was_on_npu:
                result = torch.clone(result)
            if is_on_npu:
                setattr(result, _MARK, True)
        return result


@cache
def supply() -> None:
    torch_npu = module_from_spec(ModuleSpec("torch_npu", None, is_package=True))
    vars(torch_npu).update(npu=device, __version__=torch.__version__)
    vars(torch).update(npu=device)
    sys.modules.update({"torch_npu": torch_npu, "torch_npu.npu": device, "torch.npu": device})
    for owner, name, member in (
        (torch.Tensor, "npu", _moved),
        (torch.Tensor, "is_npu", True),
        (torch.nn.Module, "npu", lambda self, device=None: self),
    ):
        setattr(owner, name, member)
    # Without this, Liger-Kernel asks CANN.
    os.environ.setdefault("ASCEND_UB_CAPACITY_BITS", str(8 * device.UB_BYTES))
    _NpuIsCpu().__enter__()


def _moved(self: torch.Tensor, device: object = None, non_blocking: bool = False) -> torch.Tensor:
    moved = self if getattr(self, _MARK, False) else self.clone()
    setattr(moved, _MARK, True)
    return moved
