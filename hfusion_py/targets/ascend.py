"""The Ascend chips. The figures are the vendor's; none was measured here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hfusion_py.targets.instruction_table import instructions_with
from hfusion_py.targets.instructions import Feature, Form, Instruction, mnemonic
from hfusion_py.targets.target import Target

BLOCK_BYTES = 32
"""Every operand in UB starts on a block."""
REPEAT_BYTES = 256
"""The bytes that the vector unit processes in one step, which the vendor calls a repeat."""
SPLIT_BYTES = 512
"""Cores that touch one such line of global memory wait for each other."""
TRANSPOSED_LANES = 16
"""The least side of a square that the vector unit transposes."""
QUEUE_BUFFERS = 8
"""The most buffers in the queues of one position."""
PIPE_BUFFERS = 64


@dataclass(frozen=True, eq=False)
class AscendTarget(Target):
    cores: int
    """Vector cores of the usual part. A launch uses the number that its device reports."""
    start_cycles: int
    """By how much each core that a launch starts delays it."""
    npu_arch: str
    soc: str
    """One SoC of the family, for `msopgen`."""
    modelled_as: str
    """The chip of the CPU model that runs its kernels, and whose timings estimate them."""
    l2_bytes: int | None
    """The size of the L2 cache, or None if loads cannot bypass it."""
    features: Feature
    staggers_banks: bool = False
    """Whether two sources are read faster if they lie an odd number of repeats apart."""
    atomics: frozenset[str] = frozenset({"i8", "i16", "i32", "f16", "bf16", "f32"})
    atomic_kinds: frozenset[str] = frozenset({"Add", "Max", "Min"})

    @cached_property
    def instructions(self) -> Mapping[str, Instruction]:
        return instructions_with(self.features)

    def call(self, step: str, element: str, form: Form | None = None) -> Instruction | None:
        """Looks an instruction up, or returns None. With no `form`, any form will do."""
        keys = (mnemonic(step, element, one) for one in ([form] if form else Form))
        return next(filter(None, map(self.instructions.get, keys)), None)


_BEFORE_950 = Feature.SUBNORMALS | Feature.MEMORY_LIBRARY
_NEW_IN_950 = (
    Feature.BF16_ARITHMETIC
    | Feature.ALL_INTEGERS
    | Feature.LANE_SHIFTS
    | Feature.PRECISION_CONFIGS
    | Feature.REGISTER_LIBRARY
    | Feature.ORDERS_CALLS
)

_A2 = AscendTarget(
    "ascend910b",
    fast_memory=184 << 10,
    max_streams=16,
    halos=True,
    masks=True,
    sorts_any_prefix=True,
    boxes=True,
    accumulates=True,
    most_sums=16384,
    scalar_addresses=True,
    cores=48,
    start_cycles=230,
    npu_arch="dav-2201",
    soc="Ascend910B1",
    modelled_as="ascend910b",
    l2_bytes=192 << 20,
    features=~_NEW_IN_950,
    staggers_banks=True,
)

CHIPS = (
    _A2,
    replace(_A2, name="ascend910_93", soc="Ascend910_9391", modelled_as="ascend910_93"),
    AscendTarget(
        "ascend950",
        fast_memory=(248 << 10) - 512,  # Broadcast takes the rest, unasked.
        max_streams=16,
        halos=True,
        masks=True,
        sorts_any_prefix=True,
        boxes=True,
        accumulates=True,
        most_sums=16384,
        scalar_addresses=True,
        cores=64,
        start_cycles=33,
        npu_arch="dav-3510",
        soc="Ascend950PR_9589",
        modelled_as="ascend950",
        l2_bytes=128 << 20,
        features=~_BEFORE_950,
    ),
    AscendTarget(
        "ascend310p",
        fast_memory=248 << 10,
        max_streams=16,
        halos=True,
        cores=8,
        start_cycles=135,
        npu_arch="dav-2002",
        soc="Ascend310P3",
        modelled_as="ascend310p",
        l2_bytes=None,
        features=_BEFORE_950,
        atomics=frozenset({"i16", "f16", "f32"}),
        atomic_kinds=frozenset({"Add"}),
    ),
)
