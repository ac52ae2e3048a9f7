"""The dialect's functions that numpy lacks. They work on traced and on plain arrays."""

from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.frontend.jit import Jitted
from hfusion_py.frontend.numpy.scalars import Number
from hfusion_py.frontend.numpy.tracer import Tracer, stand_in
from hfusion_py.frontend.specs import dtype_named
from hfusion_py.numerics.emitter import RoundMode


def erf(x: Any) -> Any:
    """The error function, in the dtype that np.tanh would give."""
    return _run(_float_function, x, "erf")


def lgamma(x: Any) -> Any:
    """log(abs(gamma(x))), in the dtype that np.tanh would give."""
    return _run(_float_function, x, "lgamma")


def rsqrt(x: Any) -> Any:
    """1 / sqrt(x), in the dtype that np.sqrt would give."""
    return _run(_float_function, x, "rsqrt")


def cast(x: Any, dtype: Any, round_mode: str = "rint", saturate: bool = False) -> Any:
    """`hfusion.cast`: rounds once, by `round_mode`: rint, round, floor, ceil, trunc or odd.

    An integer that is out of range is clamped under `saturate`, and otherwise wraps. NaN gives 0.
    """
    modes = [mode.value for mode in RoundMode]
    if round_mode not in modes:
        hint = did_you_mean(str(round_mode), modes) or f"the modes are {', '.join(modes)}"
        raise HFusionError(f"there is no round mode {round_mode!r}", hint=hint)
    return _run(_cast, x, dtype_named(dtype), round_mode, bool(saturate))


def bitcast(x: Any, dtype: Any) -> Any:
    """The same bits, read as another type of the same width."""
    return _run(_bitcast, x, dtype_named(dtype))


def _run(function: Jitted, x: Any, *options: Any) -> Any:
    if type(x) is Number:
        x = x.tape.lift(x.tape.value(x, np.asarray(stand_in(x)).dtype))
    elif type(x) is not Tracer and isinstance(x, int | float | list | tuple):
        x = np.asarray(x)
    return function(x, *options)


@Jitted
def _float_function(x: Tracer, name: str) -> Tracer:
    dtype = np.tanh.resolve_dtypes((x.dtype, None))[-1]
    return x.owner.result(x.owner.value(x, dtype).apply(name))


@Jitted
def _cast(x: Tracer, dtype: np.dtype[Any], round_mode: str, saturate: bool) -> Tracer:
    if dtype == x.dtype or "b" in (x.dtype.kind, dtype.kind):
        return x.owner.result(x.owner.value(x, dtype))
    return x.owner.result(x.value.cast(dtype, RoundMode(round_mode), saturate))


@Jitted
def _bitcast(x: Tracer, dtype: np.dtype[Any]) -> Tracer:
    return x.owner.result(x.view(dtype).value)
