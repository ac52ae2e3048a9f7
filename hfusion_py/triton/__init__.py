"""Runs unchanged Triton-Ascend scripts here. It is a pytest plugin too: `-p hfusion_py.triton`."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hfusion_py.errors import HFusionError, warn_at
from hfusion_py.triton import tally

__all__ = ["install"]

_VERSION = "3.2.0"
_INSTALL = f"pip install triton-ascend=={_VERSION} pybind11 setuptools"
_REPLACE = f"pip uninstall triton triton-ascend, and then {_INSTALL}"


def install() -> None:
    """From now on, `@triton.jit` launches run here, on CPU tensors.

    Call it before any `@triton.autotune`, which asks for the driver as it decorates.
    """
    _require_triton_ascend()
    os.environ.setdefault("TRITON_DISABLE_LINE_INFO", "0")  # Errors name the kernel's own lines.
    from hfusion_py.triton import driver

    driver.activate()
    if not find_spec("ascendnpuir"):
        warn_at(None, "UB overflows are not checked", "pip install ascendnpu-ir==1.2.0")


def _require_triton_ascend() -> None:
    spec = find_spec("triton")
    if spec is None or spec.origin is None:
        raise HFusionError(f"triton-ascend is not installed: {_INSTALL}")
    backends = Path(spec.origin).parent / "backends"
    if not (backends / "ascend").is_dir() or (backends / "nvidia" / "compiler.py").exists():
        origin = "a CUDA build of torch brings it"
        raise HFusionError(
            f"upstream Triton is in the place of triton-ascend ({origin}): {_REPLACE}"
        )
    try:
        version = import_module("triton").__version__
    except ImportError as error:
        raise HFusionError(f"triton-ascend does not load ({error}): {_INSTALL}") from None
    if version != _VERSION:
        raise HFusionError(f"triton-ascend is {version}, and we need {_VERSION}: {_INSTALL}")


def install_with_stand_ins() -> None:
    """As `install`, and what a script asks of an NPU it gets from the CPU."""
    install()
    if find_spec("torch"):
        from hfusion_py.triton import stand_ins

        stand_ins.supply()


def pytest_load_initial_conftests() -> None:
    try:
        install_with_stand_ins()
    except HFusionError as error:
        raise import_module("pytest").UsageError(error.message) from None


def pytest_configure(config: Any) -> None:
    pytest_load_initial_conftests()  # For a conftest.py that names this plugin, which is later.
    config.pluginmanager.register(tally)
