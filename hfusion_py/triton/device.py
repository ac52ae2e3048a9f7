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

    def synchronize(self, stream: object = None) -> None:
        """A launch has finished when it returns."""

    wait = synchronize


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


class Stream:
    """Work is done when it is asked for, so no stream has anything to wait for."""

    npu_stream = 0
    synchronize = wait_stream = wait_event = __enter__ = __exit__ = _nothing

    def __init__(self, device: object = None, priority: int = 0) -> None:
        pass


synchronize = set_device = set_stream = init = empty_cache = reset_peak_memory_stats = _nothing
utils = SimpleNamespace(set_device=set_device)


def is_available() -> bool:
    return True


is_initialized = is_bf16_supported = is_available


def _is_in_bad_fork() -> bool:
    return False


def memory_allocated(device: object = None) -> int:
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated


def mem_get_info(device: object = None) -> tuple[int, int]:
    return _MEMORY, _MEMORY


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def current_stream(device: object = None) -> Stream:
    return Stream()


def device(device: object) -> nullcontext[None]:
    return nullcontext()


default_stream, stream = current_stream, device


def get_device_name(device: object = None) -> str:
    return NAME


def get_device_capability(device: object = None) -> tuple[int, int]:
    return 0, 0


def get_device_properties(device: object = None) -> Any:
    return SimpleNamespace(
        name=NAME,
        total_memory=_MEMORY,
        cube_core_num=CUBE_CORES,
        vector_core_num=VECTOR_CORES,
        multi_processor_count=VECTOR_CORES,
    )
