"""Groups independent kernels into one launch, since a launch costs as much as a small kernel.

Cores do not wait for each other inside a launch, so a kernel joins one only if no kernel in it
writes what this one uses, or uses what this one writes.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.upstream import bufferization
from hfusion_py.lowering.ascend.sums import is_summed, sums_of
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature


def rounds_of(
    variants: Mapping[vec.LaunchOp, Sequence[vec.KernelOp]], target: AscendTarget
) -> list[list[vec.LaunchOp]]:
    """Each kernel is in the first round after every one whose memory it must wait for."""
    rounds: list[list[vec.LaunchOp]] = []
    uses: dict[SSAValue, dict[Hashable, int]] = defaultdict(dict)
    """For each array, the last round that uses it in each way."""
    in_phases: set[SSAValue] = set()
    """The arrays that some kernel may still use after its first phase."""
    for launch, kernels in variants.items():
        accesses = list(_accesses(launch, kernels))
        own = {(array, _way(launch, op, target)) for array, op in accesses}
        # Only the second phase touches a sum, so the first can run beside what clears it.
        early = in_phases | {array for array, op in accesses if not is_summed(op)}
        waits = (
            number - (array not in early)
            for array, way in own
            for other, number in uses[array].items()
            if other != way
        )
        number = 1 + max(waits, default=-1)
        if any(kernel.reduced or sums_of(kernel) for kernel in kernels):
            in_phases.update(array for array, _ in own)
        if number == len(rounds):
            rounds.append([])
        rounds[number].append(launch)
        for array, way in own:
            uses[array][way] = max(number, uses[array].get(way, 0))
    return rounds


def array_behind(value: SSAValue) -> SSAValue:
    """The value that owns the memory: `to_tensor` only renames its memref."""
    op = value.owner
    return op.source if isinstance(op, bufferization.ToTensorOp) else value


def _accesses(
    launch: vec.LaunchOp, kernels: Sequence[vec.KernelOp]
) -> Iterator[tuple[SSAValue, Operation]]:
    for kernel in kernels:
        for buffer, value in zip(kernel.body.block.args, launch.arguments, strict=True):
            if isinstance(buffer.type, vec.BufferType):
                yield from ((array_behind(value), use.operation) for use in buffer.uses)


def _way(launch: vec.LaunchOp, op: Operation, target: AscendTarget) -> Hashable:
    """Accesses of one way need no order: two reads, or writes to disjoint windows of an array."""
    if not isinstance(op, vec.WriteOp):
        return "read"
    # Without DataCopyPad a short row is stored through the scalar cache, which writes whole
    # lines, and so would undo another core's store to the window beside it.
    is_exact = Feature.PADDED_DMA in target.features
    return op.attributes.get(op.PARTITION, launch) if is_exact else launch
