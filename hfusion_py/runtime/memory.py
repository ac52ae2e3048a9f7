"""Refuses a run that cannot fit in memory, before the system kills the process for it."""

import os
from contextlib import suppress

from hfusion_py.errors import HFusionError, Location


def readable_bytes(count: int) -> str:
    for power, unit in (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if count >= 1 << power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count} B"


def _limit() -> int:
    limit = 1 << 62
    with suppress(AttributeError, ValueError, OSError, ImportError):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        import resource  # Not on Windows.

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        limit = limit if cap == resource.RLIM_INFINITY else min(limit, cap)
    return limit


def require_memory(needed: int, what: str, location: Location | None = None) -> None:
    if needed > 1 << 26 and needed > (limit := _limit()):
        message = (
            f"{what} needs {readable_bytes(needed)} of memory, and there is {readable_bytes(limit)}"
        )
        raise HFusionError(message, location)
