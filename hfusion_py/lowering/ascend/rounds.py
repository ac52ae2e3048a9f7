"""Which kernels share a launch: those that need nothing from each other."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.lowering.ascend.sums import is_summed, sums_of


def rounds_of(kernels: Mapping[vec.LaunchOp, vec.KernelOp]) -> list[list[vec.LaunchOp]]:
    """Each kernel is in the first round after every one whose memory it must wait for."""
    rounds: list[list[vec.LaunchOp]] = []
    uses: dict[SSAValue, dict[Hashable, int]] = defaultdict(dict)
    """For each buffer, the last round that uses it in each way."""
    in_phases: set[SSAValue] = set()
    """What a kernel may still use after its first phase."""
    for launch, kernel in kernels.items():
        passed = zip(kernel.body.block.args, launch.arguments, strict=True)
        own = {
            (value, _way(use.operation))
            for buffer, value in passed
            if isinstance(buffer.type, vec.BufferType)
            for use in buffer.uses
        }
        # Only the second phase touches a sum, so the first can run beside what clears it.
        late = {value for value, way in own if isinstance(way, Operation) and is_summed(way)}
        late -= in_phases
        waits = (
            n - (value in late)
            for value, way in own
            for other, n in uses[value].items()
            if other != way
        )
        number = 1 + max(waits, default=-1)
        in_phases.update(value for value, _ in own if kernel.reduced or sums_of(kernel))
        if number == len(rounds):
            rounds.append([])
        rounds[number].append(launch)
        for value, way in own:
            uses[value][way] = max(number, uses[value].get(way, 0))
    return rounds


def _way(op: Operation) -> Hashable:
    """Reads wait for no reads, and the writes of a partition not for each other."""
    return op.attributes.get(op.PARTITION, op) if isinstance(op, vec.WriteOp) else "read"
