"""Each target as data."""

from dataclasses import dataclass

from hfusion_py.errors import HFusionError, did_you_mean


@dataclass(frozen=True)
class Target:
    name: str
    fast_memory: int
    """Bytes that the slots of one core's tile may take: cache on a CPU, UB on Ascend."""
    max_streams: int
    """About how many arrays one kernel should read and write; `fuse` cuts a kernel there."""


CPU = Target("cpu", fast_memory=2 << 20, max_streams=48)

TARGETS = {target.name: target for target in (CPU,)}


def target_named(name: str) -> Target:
    if name not in TARGETS:
        hint = did_you_mean(name, TARGETS) or f"the targets are {', '.join(TARGETS)}"
        raise HFusionError(f"there is no target '{name}'", hint=hint)
    return TARGETS[name]
