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
    halos: bool = field(default=False, kw_only=True)
    """Whether a tile holds neighbouring windows along both its axes, and loops over their taps."""
    boxes: bool = field(default=False, kw_only=True)
    """Whether a kernel with short rows should have a form whose tile spans all of its axes."""
    registers: bool = field(default=False, kw_only=True)
    """Whether a kernel computes vector by vector in registers, and not op by op on a whole tile.
    It can then shuffle short pieces together, but loads a broadcast operand at each use."""
    long_rows: bool = field(default=False, kw_only=True)
    """Whether a row may have 2^31 elements or more."""
    scalar_addresses: bool = field(default=False, kw_only=True)
    """Whether a scalar unit forms addresses. Only integer ops can then fuse into an index."""
    accumulates: bool = field(default=False, kw_only=True)
    """Whether a kernel can sum columns into memory while it reduces rows."""
    is_local: bool = field(default=False, kw_only=True)
    """Whether the core that runs a kernel runs its caller too, and holds its tensors. The caller
    then keeps its scalar ops, and a kernel holds its reduced axes whole."""
    held_row: int = field(default=0, kw_only=True)
    """A static row of up to this many elements is known to fit a tile, so is never streamed."""
    sorts_any_prefix: bool = field(default=False, kw_only=True)
    """Whether a kernel can take the first k of a long sorted row for any k, and not just a few."""
    most_sums: int | None = field(default=None, kw_only=True)
    """The most column sums that fit fast memory (f32, in static rows). None means no limit."""
