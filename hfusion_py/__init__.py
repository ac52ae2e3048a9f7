"""A compiler for HFusion, the MLIR dialect of Huawei's Ascend NPUs."""

from importlib import import_module
from typing import TYPE_CHECKING

from hfusion_py.errors import HFusionError, HFusionWarning

if TYPE_CHECKING:
    from hfusion_py.api import (
        compile,
        emit_ascendc,
        explain,
        load,
        parse,
        profile,
        run_passes,
        to_text,
    )
    from hfusion_py.frontend.dialect_functions import bitcast, cast, erf, lgamma, rsqrt
    from hfusion_py.frontend.formula.interpreter import evaluate
    from hfusion_py.frontend.jit import jit
    from hfusion_py.frontend.specs import Spec
    from hfusion_py.simulator.kernel import load_kernel
    from hfusion_py.simulator.operators import load_operator

__version__ = "0.1.0"

__all__ = [
    "HFusionError",
    "HFusionWarning",
    "Spec",
    "bitcast",
    "cast",
    "compile",
    "emit_ascendc",
    "erf",
    "evaluate",
    "explain",
    "jit",
    "lgamma",
    "load",
    "load_kernel",
    "load_operator",
    "parse",
    "profile",
    "rsqrt",
    "run_passes",
    "to_text",
]

_HOMES = {
    **dict.fromkeys(("bitcast", "cast", "erf", "lgamma", "rsqrt"), "frontend.dialect_functions"),
    "evaluate": "frontend.formula.interpreter",
    "jit": "frontend.jit",
    "load_kernel": "simulator.kernel",
    "load_operator": "simulator.operators",
    "Spec": "frontend.specs",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that `hfusion --help` pays for neither xDSL nor numpy.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = import_module(f"{__name__}.{_HOMES.get(name, 'api')}")
        value = globals()[name] = getattr(home, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
