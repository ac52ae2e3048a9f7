"""Runs passes, each after those that it needs. Every command and function comes through here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from itertools import dropwhile

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py import cache
from hfusion_py.dialect.context import make_context
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.snapshot import cache_key, name_parts, restored, snapshot
from hfusion_py.dialect.vec import LaunchOp
from hfusion_py.dialect.walk import walk
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.desugar import DesugarPass, has_sugar
from hfusion_py.passes.modules import functions_of, is_lowered

Instrumentation = Callable[[ModulePass, ModuleOp], AbstractContextManager[None]]
"""Returns a context manager that wraps one run of a pass, for example to dump or time it."""

_instrumentations: ContextVar[tuple[Instrumentation, ...]] = ContextVar("passes", default=())


@contextmanager
def instrumented(instrumentation: Instrumentation) -> Iterator[None]:
    token = _instrumentations.set((*_instrumentations.get(), instrumentation))
    try:
        yield
    finally:
        _instrumentations.reset(token)


def apply_passes(module: ModuleOp, passes: Sequence[ModulePass]) -> None:
    context, done = make_context(), set[type[ModulePass]]()

    def run(one: ModulePass) -> None:
        if not isinstance(one, Pass):
            done.clear()  # Someone else's pass may bring back what ours had removed.
        elif one.LEVEL is Level.TENSOR and is_lowered(module):
            return
        elif one.LEVEL is Level.VEC and not is_lowered(module):
            message = f"{one.name} works on vec kernels, and this module is tensor IR"
            raise error_at(module, message, "run hfusion-fuse first")
        elif not one.applies_to(module):
            done.add(type(one))
            return
        else:
            if DesugarPass not in done and not isinstance(one, DesugarPass):
                done.add(DesugarPass)
                if has_sugar(module):
                    run(DesugarPass())
            # Rerun every prerequisite from the first missing one on: it may make work for the rest.
            for needed in dropwhile(done.__contains__, one.NEEDS):
                run(needed())
        with ExitStack() as stack:
            for instrumentation in _instrumentations.get():
                stack.enter_context(instrumentation(one, module))
            one.apply(context, module)
        if isinstance(one, Pass) and one.UNDOES_NEEDS:
            done.clear()
        done.update(type(one).mro())  # A subclass does all that its base does.

    for one in passes:
        run(one)


def lower(module: ModuleOp, target: str, *, stays_vec: bool) -> None:
    """Runs the pipeline. Importing its passes takes longer than running them, so that waits."""
    from hfusion_py.lowering.tile import TilePass
    from hfusion_py.pipeline.table import pipeline_for

    apply_passes(module, pipeline_for(target, until=TilePass if stays_vec else None))


def _lower_what_runs(module: ModuleOp) -> None:
    """Lowers for the CPU, but makes no streamed form that `vec-tile` would drop.

    Nor does it tile, unless that is to choose between two forms. Only the numpy backend has a use
    for slots and tiles, and it adds them where they are missing.
    """
    from hfusion_py.lowering.cpu.tiles import HELD_ROW
    from hfusion_py.lowering.fast_math import FastMathPass
    from hfusion_py.lowering.fusion.fuse import FusePass
    from hfusion_py.lowering.tile import TilePass
    from hfusion_py.pipeline.table import pipeline_for

    apply_passes(module, pipeline_for("cpu", FusePass(HELD_ROW), until=FastMathPass))
    ops = (op for function in functions_of(module) for op in walk(function.body.block))
    if any(isinstance(op, LaunchOp) and len(op.kernels) > 1 for op in ops):
        apply_passes(module, [TilePass()])


def lowered_for_cpu(module: ModuleOp) -> ModuleOp:
    """As `lower`, through the disk cache. The result may be another module."""
    if _instrumentations.get():
        lower(module, "cpu", stays_vec=True)
        return module
    if (key := cache_key([module], "lowered")) and (stored := cache.load(key)):
        return name_parts(restored(stored), stored)
    _lower_what_runs(module)
    if key and (after := snapshot(module)):
        cache.store(key, after)
        name_parts(module, after)
    return module


def desugar(module: ModuleOp) -> None:
    """Runs `hfusion-desugar` alone, for callers that inspect a function before the pipeline."""
    if has_sugar(module):
        apply_passes(module, [DesugarPass()])
