"""`torch_npu`, `torch.npu` and the device `"npu"`, all of which work on the CPU."""

import os
import sys
from functools import cache, partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from hfusion_py.errors import HFusionError
from hfusion_py.triton import device, tensors

_CpuGenerator = torch.Generator


class _Philox(_CpuGenerator):  # type: ignore[misc,valid-type]
    """A chip's generator, whose state is a seed and an offset that launchers read and advance.

    torch's own ops draw from the CPU generator that it also is.
    """

    _offset = 0

    @property
    def device(self) -> torch.device:
        return torch.device("npu", 0)

    def manual_seed(self, seed: int) -> Any:
        self._offset = 0
        return super().manual_seed(seed)

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> None:
        self._offset = offset

    def get_state(self) -> torch.Tensor:
        words = [self.initial_seed(), self._offset]
        return torch.tensor(words, dtype=torch.uint64, device="cpu").view(torch.uint8)

    def set_state(self, state: torch.Tensor) -> Any:
        seed, offset = state.view(torch.uint64).tolist()
        if seed != self.initial_seed() or offset <= self._offset:  # Else it has only advanced.
            self.manual_seed(seed)
        self._offset = offset
        return self


class _AnyGenerator(type):
    """Makes `torch.Generator("npu")` work, for which torch has no hook in Python."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _CpuGenerator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return _Philox() if torch.device(device).type == "npu" else _CpuGenerator(device)


def _services() -> dict[str, Any]:
    """The members of `torch.npu` that need torch."""
    generator = _Philox()
    return {
        "default_generators": (generator,),
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
        "amp": SimpleNamespace(
            autocast=lambda enabled=True, dtype=torch.float16, cache_enabled=True: torch.autocast(
                "npu", dtype, enabled, cache_enabled
            ),
            custom_fwd=partial(torch.amp.custom_fwd, device_type="npu"),
            custom_bwd=partial(torch.amp.custom_bwd, device_type="npu"),
        ),
    }


def _vendor_op(name: str) -> Any:
    """Libraries import these as they load, and most never call them."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise HFusionError(f"torch_npu.{name} needs a chip, and has no stand-in")

    if not name.startswith("npu_"):
        raise AttributeError(f"the stand-in for torch_npu has no {name}")
    return refuse


@cache
def supply() -> None:
    _setup_privateuseone_for_python_backend("npu", device)
    tensors.register()
    vars(device).update(_services())
    vars(torch).update(Generator=_AnyGenerator("Generator", (), {}))
    # A device that Python backs has no pinned memory, and no streams to wait for.
    torch.Tensor.pin_memory = lambda self, device=None: self
    torch.accelerator.synchronize = device.synchronize
    torch_npu = module_from_spec(ModuleSpec("torch_npu", None, is_package=True))
    vars(torch_npu).update(npu=device, __version__=torch.__version__, __getattr__=_vendor_op)
    sys.modules.update({"torch_npu": torch_npu, "torch_npu.npu": device})
    # Without this, Liger-Kernel asks CANN.
    os.environ.setdefault("ASCEND_UB_CAPACITY_BITS", str(8 * device.UB_BYTES))
