"""Compiles a launch, and runs it on the shared threads."""

from collections.abc import Sequence
from functools import cache, partial
from math import prod

import numpy as np

from hfusion_py.backends.native import frame, pool
from hfusion_py.backends.native.codegen import write_kernel
from hfusion_py.backends.native.jit import MachineCode, host_cpu
from hfusion_py.dialect import vec
from hfusion_py.lowering.cpu.collisions import Private
from hfusion_py.lowering.cpu.schedule import Schedule, Variant, is_short, schedule
from hfusion_py.lowering.cpu.streams import Stages
from hfusion_py.lowering.cpu.top_k import needs_a_sort
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.launches import Bind, Run, bad_index

_WORK_PER_THREAD = 1 << 18
"""Points times the cost of one: with less, waking a thread takes longer than it saves."""
_MOST_SCRATCH = 24 << 20
"""For all threads together."""


def compile_launch(variants: Sequence[vec.KernelOp], threads: int) -> Bind:
    """Code is built when sizes first need it."""
    if needs_a_sort(variants[0]):
        from hfusion_py.backends import numpy  # Its sort is SIMD already.

        return numpy.compile_launch(variants, threads)
    # Short rows keep their exponentials for the last sweep, so they gain nothing by the online sum.
    is_online = any(isinstance(op, vec.ExpSumOp) for op in variants[-1].body_ops())
    staged, target = cache(lambda number: Stages(variants[number])), host_cpu()
    share = pool.SHARING.get()
    # A library that lends its threads keeps them awake, and calls a kernel at every step.
    least, calls = (_WORK_PER_THREAD, 1) if share is pool.share else (_WORK_PER_THREAD // 4, 16)
    built: dict[tuple[Stages, Variant], MachineCode] = {}

    def bind(indices: tuple[int, ...]) -> Run:
        stages = staged(0 if is_online and is_short(variants[0], indices) else -1)
        chosen = schedule(stages, indices, target.vector_bits, calls)
        if not chosen.tiles:
            return lambda *_: None
        code = built.get((stages, chosen.variant))
        if code is None:
            module = write_kernel(stages, chosen.variant, target)
            code = built[stages, chosen.variant] = MachineCode(module, frame.ENTRY)
        useful = prod(chosen.sizes) * stages.cost // least
        shared = frame.workspace_bytes(chosen, 0)
        each = max(frame.workspace_bytes(chosen, 1) - shared, 1)
        useful = min(useful, (_MOST_SCRATCH - shared) // each)
        workers = max(min(threads, useful, chosen.tiles * chosen.pieces), 1)
        run: Run = _Launch(code, stages, chosen, indices, workers, share).run
        if stages.checks:
            run = partial(_run_checked, run, stages.checks)
        if chosen.private:
            run = partial(_run_on_copies, run, chosen.private, chosen.counts[min(stages.colliding)])
        return run

    return bind


def _run_checked(run: Run, checks: Sequence[vec.IndexOp], *arrays: Array) -> None:
    faults = np.zeros((len(checks), 3), np.int64)
    run(*arrays, faults)
    for op, (has_failed, index, extent) in zip(checks, faults.tolist(), strict=True):
        if has_failed:
            raise bad_index(op, index, extent)


def _run_on_copies(run: Run, private: Sequence[Private], chunks: int, *arrays: Array) -> None:
    from hfusion_py.backends.numpy.partials import combine_copies, new_copies

    copies = {one.argument: new_copies(one, chunks) for one in private}
    run(*(copies.get(number, array) for number, array in enumerate(arrays)))
    for one in private:
        combine_copies(one, copies[one.argument], arrays[one.argument])


def stage_runs(stages: Stages, chosen: Schedule, threads: int) -> list[tuple[int, int, int]]:
    """For each run of the kernel: its stage, its threads, and how many tasks a tile is."""
    if not chosen.variant.is_split:
        return [(0, threads, 1)]
    return [
        (number, threads, chosen.pieces) if stage.sweep else (number, 1, 1)
        for number, stage in enumerate(stages.all)
        if stage.ops or number
    ]


class _Launch:
    def __init__(
        self,
        code: MachineCode,
        stages: Stages,
        chosen: Schedule,
        indices: Sequence[int],
        threads: int,
        share: pool.Share,
    ) -> None:
        self._share = share
        self._code, self._entry = code, pool.TASKS(code.address)
        self._plans = [
            (frame.plan(chosen, indices, threads, stage, shares), workers, chosen.tiles * shares)
            for stage, workers, shares in stage_runs(stages, chosen, threads)
        ]
        self._workspace_bytes = frame.workspace_bytes(chosen, threads)
        needs_none = not (chosen.region_bytes or chosen.block.views)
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
