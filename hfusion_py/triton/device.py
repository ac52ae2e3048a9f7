"""`torch.npu`, for one device that is the CPU. It describes itself as a 910B4."""

import time
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

NAME, CUBE_CORES, VECTOR_CORES = "Ascend910B4", 20, 40
UB_BYTES, _MEMORY = 192 << 10, 32 << 30


class Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._seconds = 0.0

    def record(self, stream: object = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return 1e3 * (end._seconds - self._seconds)

    def synchronize(self) -> None:
        """A launch has finished when it returns."""


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


synchronize = set_device = empty_cache = reset_peak_memory_stats = _nothing
manual_seed = manual_seed_all = _nothing
"""`torch.manual_seed` seeds the one generator that there is."""
utils = SimpleNamespace(set_device=set_device)


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def current_stream(device: object = None) -> Any:
    return SimpleNamespace(npu_stream=0, synchronize=_nothing)


def device(device: object) -> nullcontext[None]:
    return nullcontext()


def get_device_name(device: object = None) -> str:
    return NAME


def get_device_capability(device: object = None) -> tuple[int, int]:
    return 0, 0


def get_device_properties(device: object = None) -> Any:
    return SimpleNamespace(
        name=NAME, total_memory=_MEMORY, cube_core_num=CUBE_CORES, vector_core_num=VECTOR_CORES
    )
