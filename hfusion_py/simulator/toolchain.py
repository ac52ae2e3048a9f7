"""Builds kernels with their harness against the model, and runs them in this process."""

import ctypes
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from numpy.typing import NDArray

from hfusion_py.errors import HFusionError
from hfusion_py.simulator.compiler import SCALAR_CHECKS, Unit, arch_of, core_unit, find_compiler
from hfusion_py.simulator.profile import Profile, Site, at_site
from hfusion_py.simulator.timing import TIMINGS

_KERNEL_FLAGS = (
    "-O0",
    # A fault is thrown and caught in the core; it only has to pass through the kernel's frames.
    "-fno-exceptions",
    "-funwind-tables",
    "-Werror=return-type",
    "-Werror=narrowing",
    SCALAR_CHECKS,
)


class Counters(NamedTuple):
    """What one call did, over all its launches and cores."""

    launches: int
    bytes_read: int
    bytes_written: int
    scalar_accesses: int
    ub_bytes: int
    """The most that any core allocated."""


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_uint64), ("writable", ctypes.c_bool))


class _Exchange(ctypes.Structure):
    """`npu_model::Exchange` of core/interface.h."""

    _fields_ = (
        ("buffers", ctypes.POINTER(_Buffer)),
        ("buffer_count", ctypes.c_uint64),
        ("integers", ctypes.POINTER(ctypes.c_int64)),
        ("integer_count", ctypes.c_uint64),
        *((name, ctypes.c_uint64) for name in Counters._fields),
        ("timing", ctypes.POINTER(ctypes.c_double)),
        ("profile", ctypes.c_char_p),
        ("fault", ctypes.c_char * 1024),
    )


class Library:
    """Built kernels with their harness. Calls share no state, and may run on several threads."""

    def __init__(self, handle: ctypes.CDLL, target: str) -> None:
        self._handle, self._target = handle, target

    def call(
        self, entry: str, buffers: Sequence[NDArray[Any]] = (), integers: Sequence[int] = ()
    ) -> Counters:
        """Runs `MODEL_ENTRY(entry)` of model_harness.h. The buffers are written in place."""
        exchange = self._run(entry, buffers, integers, ())
        return Counters(*(getattr(exchange, name) for name in Counters._fields))

    def profile(
        self,
        entry: str,
        buffers: Sequence[NDArray[Any]] = (),
        integers: Sequence[int] = (),
        name: Callable[[Site], tuple[str, str]] = at_site,
    ) -> Profile:
        """As `call`, counting every call of the kernels."""
        exchange = self._run(entry, buffers, integers, TIMINGS[self._target])
        return Profile.read(
            json.loads(exchange.profile.decode(errors="replace")), self._target, name
        )

    def _run(
        self,
        entry: str,
        buffers: Sequence[NDArray[Any]],
        integers: Sequence[int],
        timing: Sequence[float],
    ) -> _Exchange:
        try:
            function = self._handle[f"npu_model_entry_{entry}"]
        except AttributeError:
            raise HFusionError(f"the harness has no MODEL_ENTRY({entry})") from None
        if not all(array.flags.c_contiguous and array.flags.aligned for array in buffers):
            raise HFusionError("the Ascend C model takes only aligned, C-contiguous arrays")
        described = [_Buffer(a.ctypes.data, a.nbytes, a.flags.writeable) for a in buffers]
        exchange = _Exchange(
            (_Buffer * len(buffers))(*described),
            len(buffers),
            (ctypes.c_int64 * len(integers))(*integers),
            len(integers),
            timing=(ctypes.c_double * len(timing))(*timing) if timing else None,
        )
        if function(ctypes.byref(exchange)):
            fault = exchange.fault.decode(errors="replace")
            raise HFusionError(f"the Ascend C model stopped: {fault}")
        return exchange


def build(sources: Mapping[str, str], main: str, target: str) -> Library:
    """Compiles the file named `main`, one of `sources` (relative path: text), for `target`.

    The folder of every source is on the include path, and so is the model.
    """
    flags = (*_KERNEL_FLAGS, f"-D__NPU_ARCH__={arch_of(target)}")
    if main not in sources:
        raise HFusionError(f"the main file '{main}' is not among the sources")
    for path in map(PurePosixPath, sources):
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise HFusionError(f"the source name '{path}' is not a path inside the project")
    compiler = find_compiler()
    core, _ = core_unit(compiler).load()
    return Library(Unit(compiler, sources, main, flags, core).load()[1], target)
