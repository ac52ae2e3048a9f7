"""What every target states."""

from dataclasses import dataclass, field


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    fast_memory: int
    """Bytes that the slots of one core's tile may take: cache on a CPU, UB on Ascend."""
    max_streams: int
    """About how many arrays one kernel should read and write; `fuse` cuts a kernel there."""
    masks: bool = field(default=False, kw_only=True)
    """Whether a load or a store can cheaply cover just a window of its tile."""
    scalar_addresses: bool = field(default=False, kw_only=True)
    """Whether a scalar unit forms addresses, so that an index may come only from integers."""
    accumulates: bool = field(default=False, kw_only=True)
    """Whether a kernel can sum columns into memory while it reduces rows."""
    most_sums: int | None = field(default=None, kw_only=True)
    """If it must hold those in fast memory: how many it can, all f32 and of one static row."""
