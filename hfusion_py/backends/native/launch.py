"""Compiles the variants of a launch as sizes need them, and runs them on the shared threads."""

import pickle
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hfusion_py import cache
from hfusion_py.analysis.loop_nest import LoopNest
from hfusion_py.backends.native import frame, pool
from hfusion_py.backends.native.codegen import write_kernel
from hfusion_py.backends.native.jit import MachineCode, object_file
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.snapshot import cache_key
from hfusion_py.lowering.cpu.collisions import Private
from hfusion_py.lowering.cpu.specialize import LaunchSite, specialize
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.launches import Bind, Run, bad_index
from hfusion_py.targets import cpu as cpus


class _Plan(NamedTuple):
    """All that a launch needs at one set of sizes. It holds no IR, so the disk cache keeps it."""

    image: bytes = b""
    """The object file. It is empty if there is nothing to do."""
    runs: Sequence[tuple[bytes, int, int]] = ()
    """For each call of its function: `frame.plan`, the threads and the tasks."""
    workspace_bytes: int = 0
    checks: Sequence[int] = ()
    """For each index check of the code, its number among those of the launch's kernels."""
    private: Sequence[Private] = ()
    chunks: int = 1


def compile_launch(
    variants: Sequence[vec.KernelOp], threads: int, lent: pool.Share | None = None
) -> Bind:
    """`lent` runs tasks on the threads of another library, in place of our own."""
    site = LaunchSite(variants, in_a_model=lent is not None)
    if site.needs_numpy:
        from hfusion_py.backends import numpy

        return numpy.compile_launch(variants, threads)
    return _Launch(site, threads, lent or pool.share).bind


class _Launch:
    def __init__(self, site: LaunchSite, threads: int, share: pool.Share) -> None:
        self._site, self._threads, self._share, self._cpu = site, threads, share, cpus.host_cpu()
        ops = (op for kernel in site.kernels for op in kernel.body_ops())
        self._checks = [op for op in ops if isinstance(op, vec.IndexOp)]
        self._compiled: dict[cpu.VariantOp, tuple[LoopNest, bytes]] = {}
        self._loaded: dict[bytes, MachineCode] = {}

    def bind(self, indices: tuple[int, ...]) -> Run:
        # Only the first sizes go to the disk, since a program may meet new ones for ever.
        plan = self._plan(indices) if self._loaded else self._stored_plan(indices)
        if not plan.image:
            return lambda *_: None
        if (code := self._loaded.get(plan.image)) is None:
            code = self._loaded[plan.image] = MachineCode(plan.image, frame.ENTRY)
        run = Call(code, plan, self._share, [self._checks[number] for number in plan.checks])
        return partial(_run_on_copies, run, plan.private, plan.chunks) if plan.private else run

    def _stored_plan(self, indices: tuple[int, ...]) -> _Plan:
        site, target = self._site, self._cpu._replace(features=frozenset())
        facts = indices, self._threads, site.in_a_model, target, sorted(self._cpu.features)
        key = cache_key(site.kernels, facts)
        if key and (stored := cache.load(key)):
            return _Plan(*pickle.loads(stored))
        plan = self._plan(indices)
        if key:
            cache.store(key, pickle.dumps(tuple(plan)))
        return plan

    def _plan(self, indices: tuple[int, ...]) -> _Plan:
        variant, tasks, scratch = chosen = specialize(self._site, indices, self._cpu)
        if not tasks.tiles:
            return _Plan()
        if variant not in self._compiled:
            nest = LoopNest(variant.kernel)
            self._compiled[variant] = nest, object_file(write_kernel(nest, variant, self._cpu))
        nest, image = self._compiled[variant]
        threads, places = min(self._threads, tasks.threads), [op.location for op in self._checks]
        private = [_private(op, nest.kernel, scratch) for op in variant.taking(cpu.Path.PRIVATE)]
        return _Plan(
            image,
            [
                (frame.plan(chosen, threads, stage, shares), workers, tasks.tiles * shares)
                for stage, workers, shares in frame.runs(nest, chosen, threads)
            ],
            chosen.workspace_bytes(threads) if scratch.slots or scratch.blocks else 0,
            [places.index(op.location) for op in nest.checks],
            private,
            tasks.counts[min(nest.colliding)] if private else 1,
        )


def _private(op: vec.ScatterOp, kernel: vec.KernelOp, scratch: cpu.Scratch) -> Private:
    number, element = kernel.data_args.index(op.buffer), vec.tile_of(op.value).element
    return Private(number, op.combiner or "", element, scratch.copy_bytes[number] // element.bytes)


def _run_on_copies(run: Run, private: Sequence[Private], chunks: int, *arrays: Array) -> None:
    from hfusion_py.backends.numpy.partials import combine_copies, new_copies

    copies = {one.argument: new_copies(one, chunks) for one in private}
    run(*(copies.get(number, array) for number, array in enumerate(arrays)))
    for one in private:
        combine_copies(one, copies[one.argument], arrays[one.argument])


class Call:
    """A launch at one set of sizes."""

    def __init__(
        self, code: MachineCode, plan: _Plan, share: pool.Share, checks: Sequence[vec.IndexOp]
    ) -> None:
        self.code, self.share, self.checks = code, share, checks
        self.runs, self.workspace_bytes = plan.runs, plan.workspace_bytes
        self._entry = pool.TASKS(code.address)
        self._unused = None if plan.workspace_bytes else np.empty(0, np.uint8)

    def __call__(self, *arrays: Array) -> None:
        workspace = self._unused
        if workspace is None:
            workspace = np.empty(self.workspace_bytes, np.uint8)
        if self.checks:
            arrays = *arrays, np.zeros((len(self.checks), 3), np.int64)
        for plan, workers, tasks in self.runs:
            if workers == 1:
                self._entry(arrays, plan, workspace, 0, 0, tasks)
            else:
                self.share(self.code.address, (arrays, plan, workspace), workers, tasks)
        if self.checks:
            for op, (has_failed, *fault) in zip(self.checks, arrays[-1].tolist(), strict=True):
                if has_failed:
                    raise bad_index(op, *fault)
