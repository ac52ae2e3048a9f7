"""Groups independent kernels into one launch."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import ascend, vec
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.convert.kernel import ToAscendPass
from hfusion_py.lowering.ascend.programs.convert import ProgramsToAscendPass
from hfusion_py.passes.modules import detach
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature


@dataclass(frozen=True)
class GroupLaunchesPass(AscendPass):
    """Run independent kernels in one launch, since a launch costs as much as a small kernel.

    Cores do not wait for each other inside a launch. So each kernel goes in the first launch after
    every one that writes what it uses, or uses what it writes, unless their guards exclude
    each other.

        ascend.launch { ascend.run @a launch 0 }        ascend.launch {
        ascend.launch { ascend.run @b launch 1 }   ==>    ascend.run @a launch 0
                                                          ascend.reset
                                                          ascend.run @b launch 1
                                                        }
    """

    name = "ascend-group-launches"
    NEEDS = (ToAscendPass, ProgramsToAscendPass)

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        for device in ascend.devices_of(module).values():
            runs = sorted(device.find(ascend.RunOp), key=lambda run: run.launch.data)
            old, new = device.launches, list[ascend.LaunchOp]()
            for run, number in zip(runs, _launch_numbers(device, target), strict=True):
                opening = ascend.LaunchOp() if number == len(new) else ascend.ResetOp()
                opening.location = run.location
                if isinstance(opening, ascend.LaunchOp):
                    new.append(opening)
                else:
                    new[number].body.block.add_op(opening)
                detach(run)
                new[number].body.block.add_op(run)
            for launch in old:
                device.body.block.erase_op(launch)
            device.body.block.add_ops(new)


def _launch_numbers(device: ascend.DeviceOp, target: AscendTarget) -> Iterator[int]:
    """Yields the number of the device launch that each `vec.launch` joins."""
    uses: dict[SSAValue, dict[tuple[Hashable, vec.Guard | None], int]] = defaultdict(dict)
    """For each array, the last launch that uses it in each way, and under each guard."""
    in_phases: set[SSAValue] = set()
    """The arrays that some kernel may still use after its first phase."""
    kernels, block, first, count = device.kernels, None, 0, 0
    for launch in device.host_launches:
        if launch.parent is not block:  # The host's control flow lies between.
            block, first = launch.parent, count
        variants = [kernels[name] for name in launch.kernel_names]
        accesses = [
            (ascend.array_behind(launch.arguments[array.index]), use.operation)
            for kernel in variants
            for array in kernel.arrays
            for use in array.uses
        ]
        own = {(array, _way(launch, op, target)) for array, op in accesses}
        # Only the second phase touches a sum, so the first can run beside what clears it.
        early = in_phases | {array for array, op in accesses if not isinstance(op, ascend.SumsOp)}
        after = (
            number + (array in early)
            for array, way in own
            for (other, guard), number in uses[array].items()
            if other != way and not (guard and guard.opposite == launch.guard)
        )
        yield (number := max([first, *after]))
        count = max(count, number + 1)
        if any(kernel.tiling.phases.data > 1 for kernel in variants):
            in_phases.update(array for array, _ in own)
        for array, way in own:
            uses[array][way, launch.guard] = max(number, uses[array].get((way, launch.guard), 0))


def _way(launch: vec.LaunchOp, op: Operation, target: AscendTarget) -> Hashable:
    """Classifies an access. Two of one class need no order: reads, or disjoint writes."""
    if not isinstance(op, ascend.StoreOp | ascend.SumsOp | ascend.RoutineOp):
        return "read"
    # Without DataCopyPad a short row is stored through the scalar cache, which writes whole
    # lines, and so would undo another core's store to the window beside it.
    is_exact = Feature.PADDED_DMA in target.features
    partition = op.partition if is_exact and isinstance(op, ascend.StoreOp) else None
    return launch if partition is None else partition
