"""What Triton asks of a backend and a driver. Its own stages run as far as the linalg IR."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

import triton
import triton.language as tl
from triton.backends import Backend, backends
from triton.backends.ascend.compiler import AscendBackend
from triton.backends.ascend.utils import _get_triton_adapter_opt_path
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.language.extra import ascend, libdevice
from triton.runtime.autotuner import Autotuner

from hfusion_py.errors import HFusionError
from hfusion_py.triton import device, vendor
from hfusion_py.triton.launcher import Binary, Launcher, is_tuning

_FORMAT = 2
"""Of what we put into Triton's cache."""
_EXTENSIONS = (
    "extract_slice",
    "insert_slice",
    "get_element",
    "compile_hint",
    "multibuffer",
    "parallel",
    "sort",
    "flip",
)
"""What later versions have moved from `triton.language` to `extra.cann.extension`."""
_WITHOUT_EFFECT = ("hash", "num_ctas", "num_stages", "num_warps")
"""Libraries tune these for GPUs, and neither the adapter nor the planner reads them."""
_MOST_BINARIES = 64
_binaries: dict[tuple[str, str], Binary] = {}


class _AnyOption(dict[str, Any]):
    """Libraries pass the tuning options of later versions, which change no result."""

    def __contains__(self, name: object) -> bool:
        return True


class _Compiler(AscendBackend):  # type: ignore[misc]
    def parse_options(self, opts: dict[str, Any]) -> Any:
        # The SIMT modes hand the vendor's compiler Triton's own IR.
        options = super().parse_options(
            {k: v for k, v in opts.items() if "simt" not in k and k != "compile_mode"}
        )
        object.__setattr__(options, "__dict__", _AnyOption(vars(options)))
        return options

    def add_stages(self, stages: dict[str, Any], options: Any) -> None:
        super().add_stages(stages, options)
        # The second stage's result is what `kernel.asm["ttadapter"]` shows.
        stages.update(ttadapter=partial(_lower, stages["ttadapter"]), npubin=_pack)

    def hash(self) -> str:
        """So that Triton's cache never takes our text for a binary."""
        return f"hfusion-py {_FORMAT} {self.target} {vendor.planner() is not None}"

    def get_module_map(self) -> dict[str, ModuleType]:
        return {"triton.language.extra.libdevice": _libdevice()}


def _lower(stage: Callable[..., str], module: Any, metadata: dict[str, Any]) -> str:
    """Asks the vendor's tools about a kernel, once for all the configs that give the same IR."""
    options = {key: value for key, value in metadata.items() if key not in _WITHOUT_EFFECT}
    if (binary := _binaries.get(key := (str(module), repr(options)))) is None:
        if len(_binaries) >= _MOST_BINARIES:
            _binaries.clear()
        binary = _binaries[key] = _binary(stage, module, metadata)
    metadata["hfusion"] = binary
    return binary.linalg


def _binary(adapt: Callable[..., str], module: Any, metadata: dict[str, Any]) -> Binary:
    """The adapter's tool also prints its input for us, in the generic form."""
    command = [_get_triton_adapter_opt_path(), "--mlir-print-op-generic", "--mlir-print-debuginfo"]
    generic = subprocess.run(command, input=str(module).encode(), capture_output=True, check=True)
    try:
        linalg = adapt(module, metadata)
        failure = vendor.left_unlowered(linalg)
    except subprocess.CalledProcessError as error:
        linalg, failure = "", vendor.why_it_failed(error)
    overflow = None if failure else vendor.overflow(linalg, metadata)
    return Binary(generic.stdout.decode(), linalg, failure, overflow)


def _pack(linalg: str, metadata: dict[str, Any]) -> bytes:
    binary: Binary = metadata.pop("hfusion")
    name = re.findall(r'sym_name = "(.*?)", sym_visibility = "public"', binary.ttir)[0]
    metadata.update(name=f"{name} aiv", shared=0, tensor_kinds=[])
    return binary.encode()


def _module(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(members)
    return module


@cache
def _libdevice() -> ModuleType:
    """The generic library has only stubs. Ascend's, or else `tl.math`, has the functions."""
    members = {k: _lacking(f"libdevice.{k}") for k in vars(libdevice) if not k.startswith("_")}
    for source in (tl.math, ascend.libdevice):
        members |= {k: v for k, v in vars(source).items() if not k.startswith("_")}
    vars(libdevice).update((name, members[name]) for name in members.keys() & vars(libdevice))
    return _module("triton.language.extra.cann.libdevice", **members)


def _lacking(name: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise HFusionError(f"triton-ascend 3.2.0 has no {name}")

    return tl.core.builtin(refuse)


def _no_extension(name: str) -> None:
    raise AttributeError(f"triton-ascend 3.2.0 has no extension.{name}")


def _alias_later_names() -> None:
    moved = {name: getattr(tl, name) for name in _EXTENSIONS if hasattr(tl, name)}
    extension = _module("triton.language.extra.cann.extension", __getattr__=_no_extension, **moved)
    tl.extra.cann = _module(
        "triton.language.extra.cann", __path__=[], libdevice=_libdevice(), extension=extension
    )


def _mark_tuning(bench: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the tuner's trial of one config, which any benchmarker may time."""

    @wraps(bench)
    def marked(*args: Any, **kwargs: Any) -> Any:
        token = is_tuning.set(True)
        try:
            return bench(*args, **kwargs)
        finally:
            is_tuning.reset(token)

    return marked


def _benchmark(call: Callable[[], None], *, quantiles: Sequence[float], **_: Any) -> list[float]:
    """A CPU's times say nothing of a chip's, so one run after the first will do."""
    call()
    start = time.perf_counter()
    call()
    return [1e3 * (time.perf_counter() - start)] * len(quantiles)


class _Driver(DriverBase):  # type: ignore[misc]
    launcher_cls = Launcher
    utils = SimpleNamespace(
        load_binary=lambda name, data, shared, device: (name, Binary.decode(data), 0, 0),
        get_device_properties=lambda _: {
            "max_shared_mem": 1,
            "num_aicore": device.CUBE_CORES,
            "num_vectorcore": device.VECTOR_CORES,
        },
        get_arch=lambda: device.NAME,
        get_aicore_num=lambda: device.CUBE_CORES,
        get_aivector_core_num=lambda: device.VECTOR_CORES,
    )

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> Any:
        return GPUTarget("npu", device.NAME, 0)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, number: int) -> None:
        pass

    def get_current_stream(self, number: int | None = None) -> int:
        return 0

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _benchmark

    def get_device_interface(self) -> ModuleType:
        return device

    def get_active_torch_device(self) -> Any:
        torch = sys.modules["torch"]
        return torch.device("npu", 0) if hasattr(torch, "npu") else torch.device("cpu")

    def get_empty_cache_for_benchmark(self) -> Any:
        return SimpleNamespace(zero_=lambda: None)


@cache
def activate() -> None:
    backends["ascend"] = Backend(_Compiler, _Driver)
    triton.runtime.driver.set_active(_Driver())
    _alias_later_names()
    Autotuner._bench = _mark_tuning(Autotuner._bench)
