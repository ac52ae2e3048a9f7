"""The Ascend chips. The figures are the vendor's; none was measured here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.targets.calls import Call, Form, Key, calls_of, casts_of
from hfusion_py.targets.target import Target

BLOCK_BYTES = 32
"""Every operand in UB starts on a block."""
REPEAT_BYTES = 256
"""What the vector unit takes in one step."""
SPLIT_BYTES = 512
"""Cores that touch one such line of global memory wait for each other."""
QUEUE_BUFFERS = 8
"""The most buffers in the queues of one position."""
PIPE_BUFFERS = 64


@dataclass(frozen=True, eq=False)
class AscendTarget(Target):
    cores: int
    """Vector cores of the usual part. A launch uses the number that its device reports."""
    npu_arch: str
    soc: str
    """One SoC of the family, for `msopgen`."""
    clock_hz: float
    bytes_per_second: float
    calls: Mapping[Key, Call]
    casts: Mapping[tuple[str, str], frozenset[RoundMode] | None]
    """The round modes between two C types; None where every value is kept."""
    atomics: frozenset[str] = frozenset({"i8", "i16", "i32", "f16", "bf16", "f32"})
    orders_calls: bool = False
    """Whether the hardware makes a vector call wait for those that it depends on."""

    def call(self, function: str, element: str, form: Form | None = None) -> Call | None:
        """With no `form`, the call in whichever form the chip has."""
        found = (self.calls.get((function, element, one)) for one in ([form] if form else Form))
        return next(filter(None, found), None)


_A2 = AscendTarget(
    "ascend910b",
    fast_memory=184 << 10,
    max_streams=16,
    cores=48,
    npu_arch="dav-2201",
    soc="Ascend910B1",
    clock_hz=1.85e9,
    bytes_per_second=1.8e12,
    calls=calls_of(is_950=False),
    casts=casts_of(is_950=False),
)

CHIPS = (
    _A2,
    replace(_A2, name="ascend910_93", soc="Ascend910_9391"),
    AscendTarget(
        "ascend950",
        fast_memory=(248 << 10) - 512,  # Broadcast takes the rest, unasked.
        max_streams=16,
        cores=64,
        npu_arch="dav-3510",
        soc="Ascend950PR_9589",
        clock_hz=1.65e9,
        bytes_per_second=1.6e12,
        calls=calls_of(is_950=True),
        casts=casts_of(is_950=True),
        orders_calls=True,
    ),
)
