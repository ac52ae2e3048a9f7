"""A compiler for HFusion, the MLIR dialect of Huawei's Ascend NPUs."""

from importlib import import_module
from typing import TYPE_CHECKING

from hfusion_py.errors import HFusionError, HFusionWarning

if TYPE_CHECKING:
    from hfusion_py.api import compile, emit_ascendc, explain, load, parse, run_passes, to_text

__version__ = "0.1.0"

__all__ = [
    "HFusionError",
    "HFusionWarning",
    "compile",
    "emit_ascendc",
    "explain",
    "load",
    "parse",
    "run_passes",
    "to_text",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `hfusion --help` pays for neither xDSL nor numpy.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module("hfusion_py.api"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
