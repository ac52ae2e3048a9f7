"""Compiles the variants of a launch as sizes need them, and runs them on the shared threads."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hfusion_py.analysis.loop_nest import LoopNest
from hfusion_py.backends.native import frame, pool
from hfusion_py.backends.native.codegen import write_kernel
from hfusion_py.backends.native.jit import MachineCode
from hfusion_py.dialect import cpu, vec
from hfusion_py.lowering.cpu.collisions import Private
from hfusion_py.lowering.cpu.specialize import LaunchSite, specialize
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.launches import Bind, Run, bad_index
from hfusion_py.targets import cpu as cpus


def compile_launch(
    variants: Sequence[vec.KernelOp], threads: int, lent: pool.Share | None = None
) -> Bind:
    """`lent` runs tasks on the threads of another library, in place of our own."""
    launch, target = LaunchSite(variants, in_a_model=lent is not None), cpus.host_cpu()
    if launch.needs_numpy:
        from hfusion_py.backends import numpy

        return numpy.compile_launch(variants, threads)
    built: dict[cpu.VariantOp, _Code] = {}

    def bind(indices: tuple[int, ...]) -> Run:
        chosen = specialize(launch, indices, target)
        if not chosen.tasks.tiles:
            return lambda *_: None
        if (code := built.get(chosen.code)) is None:
            code = built[chosen.code] = _Code(chosen.code, target)
        run: Run = _Call(code, chosen, min(threads, chosen.tasks.threads), lent or pool.share).run
        if code.nest.checks:
            run = partial(_run_checked, run, code.nest.checks)
        if code.private:
            copies = [_private(op, code.nest.kernel, chosen.scratch) for op in code.private]
            run = partial(
                _run_on_copies, run, copies, chosen.tasks.counts[min(code.nest.colliding)]
            )
        return run

    return bind


class _Code:
    """A variant as machine code, which depends only on the variant's text and on the CPU."""

    def __init__(self, source: cpu.VariantOp, target: cpus.Cpu) -> None:
        self.nest, self.private = LoopNest(source.kernel), source.taking(cpu.Path.PRIVATE)
        self.machine = MachineCode(write_kernel(self.nest, source, target), frame.ENTRY)


def _run_checked(run: Run, checks: Sequence[vec.IndexOp], *arrays: Array) -> None:
    faults = np.zeros((len(checks), 3), np.int64)
    run(*arrays, faults)
    for op, (has_failed, index, extent) in zip(checks, faults.tolist(), strict=True):
        if has_failed:
            raise bad_index(op, index, extent)


def _private(op: vec.ScatterOp, kernel: vec.KernelOp, scratch: cpu.Scratch) -> Private:
    number, element = kernel.data_args.index(op.buffer), vec.tile_of(op.value).element
    return Private(number, op.combiner or "", element, scratch.copy_bytes[number] // element.bytes)


def _run_on_copies(run: Run, private: Sequence[Private], chunks: int, *arrays: Array) -> None:
    from hfusion_py.backends.numpy.partials import combine_copies, new_copies

    copies = {one.argument: new_copies(one, chunks) for one in private}
    run(*(copies.get(number, array) for number, array in enumerate(arrays)))
    for one in private:
        combine_copies(one, copies[one.argument], arrays[one.argument])


class _Call:
    def __init__(
        self, code: _Code, chosen: cpu.Specialization, threads: int, share: pool.Share
    ) -> None:
        self._share = share
        self._code, self._entry = code.machine, pool.TASKS(code.machine.address)
        self._plans = [
            (frame.plan(chosen, threads, stage, shares), workers, chosen.tasks.tiles * shares)
            for stage, workers, shares in frame.runs(code.nest, chosen, threads)
        ]
        self._workspace_bytes = chosen.workspace_bytes(threads)
        needs_none = not (chosen.scratch.slots or chosen.scratch.blocks)
        self._unused = np.empty(0, np.uint8) if needs_none else None

    def run(self, *arrays: Array) -> None:
        workspace = self._unused
        if workspace is None:
            workspace = np.empty(self._workspace_bytes, np.uint8)
        for plan, workers, tasks in self._plans:
            if workers == 1:
                self._entry(arrays, plan, workspace, 0, 0, tasks)
            else:
                self._share(self._code.address, (arrays, plan, workspace), workers, tasks)
