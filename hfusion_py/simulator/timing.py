"""What time costs on each chip. Fitted to the vendor's published timings; none is measured here."""

from typing import NamedTuple


class Timing(NamedTuple):
    """`npu_model::Timing` of core/interface.h. Times are in microseconds."""

    cycles_per_us: float
    launch_us: float
    launch_us_per_core: float
    vector_call_cycles: float
    scalar_access_cycles: float
    dma_call_cycles: float
    burst_cycles: float
    """The least that one contiguous piece of a DMA takes, however short."""
    core_bytes_per_cycle: float
    load_latency_us: float
    store_latency_us: float
    memory_bytes_per_us: float
    """Shared by all cores, and by loads and stores."""
    l2_bytes_per_us: float
    l2_bytes: float
    line_bytes: float
    """A burst at least this long pays for every line that it touches."""

    def dma_us(self, bursts: float, burst_bytes: float) -> float:
        """How long one call keeps its pipe busy, if memory keeps up."""
        each = max(self.burst_cycles, burst_bytes / self.core_bytes_per_cycle)
        return max(self.dma_call_cycles, bursts * each) / self.cycles_per_us


_A2 = Timing(1850, 1.0, 0.125, 22, 11, 20, 8, 64, 0.24, 0.09, 1.5e6, 5.2e6, 192 << 20, 512)
_950 = Timing(1650, 1.0, 0.02, 35, 10, 40, 8, 64, 0.33, 0.12, 1.62e6, 5.2e6, 128 << 20, 128)
# The vendor publishes no timing of the 310P: these are A2's cycles, and a guess at its memory.
_310P = _A2._replace(
    cycles_per_us=1080, memory_bytes_per_us=2e5, l2_bytes_per_us=5e5, l2_bytes=16 << 20
)

TIMINGS = {"ascend910b": _A2, "ascend910_93": _A2, "ascend950": _950, "ascend310p": _310P}
