"""Which kernels share a launch: those that need nothing from each other."""

from collections.abc import Mapping

from xdsl.ir import SSAValue

from hfusion_py.dialect import vec


def rounds_of(kernels: Mapping[vec.LaunchOp, vec.KernelOp]) -> list[list[vec.LaunchOp]]:
    """Each kernel is in the first round after every one whose memory it must wait for."""
    rounds: list[list[vec.LaunchOp]] = []
    last_write: dict[SSAValue, int] = {}
    last_use: dict[SSAValue, int] = {}
    for launch, kernel in kernels.items():
        passed: dict[SSAValue, SSAValue] = dict(
            zip(kernel.body.block.args, launch.arguments, strict=True)
        )
        written = [passed[buffer] for buffer in kernel.written()]
        waits = [last_write.get(value, -1) for value in launch.arguments]
        number = 1 + max([*waits, *(last_use.get(value, -1) for value in written)], default=-1)
        if number == len(rounds):
            rounds.append([])
        rounds[number].append(launch)
        last_write.update(dict.fromkeys(written, number))
        last_use.update({value: max(number, last_use.get(value, 0)) for value in launch.arguments})
    return rounds
