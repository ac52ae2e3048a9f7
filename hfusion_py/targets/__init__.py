"""Each target as data, which the passes read.

Start with `target.py`, the fields that every target has. `cpu.py` has native code's thresholds,
`ascend.py` the chips, and `instruction_table.py` their instructions, as records of the types in
`instructions.py`. `tiling.py` is the algorithm that cuts a call on Ascend into tiles.
"""

from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.targets.ascend import CHIPS, AscendTarget
from hfusion_py.targets.target import Target

__all__ = ["CPU", "TARGETS", "AscendTarget", "Target", "target_named"]

CPU = Target(
    "cpu",
    fast_memory=2 << 20,
    max_streams=48,
    masks=True,
    accumulates=True,
    registers=True,
    long_rows=True,
)

TARGETS: dict[str, Target] = {target.name: target for target in (CPU, *CHIPS)}


def target_named(name: str) -> Target:
    if name in TARGETS:
        return TARGETS[name]
    known = f"the targets are {', '.join(TARGETS)}"
    raise HFusionError(f"there is no target '{name}'", hint=did_you_mean(name, TARGETS) or known)
