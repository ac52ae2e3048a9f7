"""`specialize` takes every decision about a launch's native code. The backend only translates.

The backend, the pass `vec-specialize` and `explain` all call it, so what they show is what runs.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr

from hfusion_py.analysis.control import is_imperative, is_kernel
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import TYPICAL_SIZE, value_at
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.cpu import Specialization
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.cpu.collisions import Collisions, collisions_of
from hfusion_py.lowering.cpu.profile import KernelProfile
from hfusion_py.lowering.cpu.rewrite import make_variant
from hfusion_py.lowering.cpu.tasks import TransposeBlock, choose_block, choose_extents, count_boxes
from hfusion_py.lowering.cpu.tiles import FORCED
from hfusion_py.lowering.cpu.top_k import needs_a_sort
from hfusion_py.lowering.cpu.unroll import loops_left
from hfusion_py.lowering.cpu.variants import Choices, choose_variant
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import detach, functions_of
from hfusion_py.targets import cpu as cpus
from hfusion_py.targets.cpu import CACHE_LINE, MOST_LANES, SQUARE, TUNINGS, Cpu, Tuning


@dataclass
class LaunchSite:
    """The kernels that a `vec.launch` names, and what is known of its caller."""

    kernels: Sequence[vec.KernelOp]
    in_a_model: bool = False
    """Whether a library such as torch lends its threads, which stay awake between calls."""
    is_inlined: bool = False
    """Compiled host code calls it on its own thread, so one variant must serve every size."""
    tiled: frozenset[int] = frozenset()
    """The data arguments that are tiles of larger arrays, whose next tile the caller can name."""

    _profiles: dict[Hashable, KernelProfile] = field(default_factory=dict, init=False)
    _variants: dict[tuple[KernelProfile, Choices], cpu.VariantOp] = field(
        default_factory=dict, init=False
    )

    def __post_init__(self) -> None:
        self._sorts = needs_a_sort(self.kernels[0])
        self.needs_numpy = self._sorts and not self._loops_left
        """Whether the launch is left to the numpy backend, whose sort is already vectorized."""

    @cached_property
    def _loops_left(self) -> tuple[int, ...]:
        return () if self.is_inlined else tuple(loops_left(self.kernels[0]))

    def profile(self, indices: Sequence[int], tuning: Tuning) -> KernelProfile:
        """Profiles the form that suits these sizes: unrolled, resident, or streamed."""
        first = self.kernels[0]
        sizes = [resolve(size, indices) for size in first.sizes]
        loops = self._loops_left if self._sorts or prod(sizes) >= tuning.unrolled_points else ()
        if 0 < len(loops) < len(sizes) and sizes[loops[-1]] < SQUARE and not self._sorts:
            loops = ()
        is_cached = loops or prod(sizes[axis] for axis in first.reduced) <= tuning.cached_row
        key = first if is_cached else self.kernels[-1], loops
        return self._profiles.get(key) or self._profiles.setdefault(key, KernelProfile(*key))

    def variant(self, kernel: KernelProfile, choices: Choices) -> cpu.VariantOp:
        """Returns the same op for equal choices, so that a backend can key its code cache on it."""
        key = kernel, choices
        return self._variants.get(key) or self._variants.setdefault(
            key, make_variant(kernel, choices, self.tiled)
        )


def specialize(launch: LaunchSite, indices: Sequence[int], target: Cpu) -> Specialization:
    """The code and the tasks for these index arguments, which begin with the dynamic sizes."""
    tuning, first = target.tuning, launch.kernels[0]
    if FORCED in first.attributes and (points := first.tile_elements):
        tuning = replace(tuning, task_points=points, least_task_points=points)
    kernel = launch.profile(indices, tuning)
    sizes = [resolve(size, indices) for size in kernel.sizes]
    block = choose_block(kernel, sizes, tuning)
    collisions = collisions_of(kernel.kernel, indices, tuning) if kernel.colliding else Collisions()
    extents = choose_extents(kernel, sizes, block, collisions, tuning)
    calls = tuning.calls_in_a_model if launch.in_a_model else 1
    choices = choose_variant(
        *(kernel, indices, sizes, extents, tuning),
        calls=tuning.calls_in_a_grid if launch.is_inlined else calls,
        transposes=block.views > 0,
        has_copies=bool(collisions.private),
    )
    counts = tuple(map(ceil_div, sizes, extents))
    tiles = count_boxes(sizes, kernel.parallel, extents)
    pieces = max(count_boxes(sizes, kernel.reduced, extents), 1)
    scratch = _scratch(kernel, choices, extents[-1], pieces, block, collisions)
    if launch.is_inlined and not _is_static(first):  # The sizes were a guess: all is one task.
        is_narrow = choices.variant.is_narrow and isinstance(kernel.sizes[-1], int)
        variant = choices.variant._replace(is_narrow=is_narrow)
        variant = variant._replace(shifts_tail=False, batches_rows=False)
        choices = choices._replace(variant=variant, transposes=False)
        counts, tiles, scratch = (1,) * len(counts), 1, cpu.Scratch(copy_bytes=scratch.copy_bytes)

    ahead = 0, tuning.prefetch_columns
    if extents[-1] < tuning.long_row or choices.is_row_cached:
        ahead = ceil_div(tuning.prefetch_points, extents[-1]), 0
    tasks = cpu.Tasks(tuple(indices), tuple(extents), counts, tiles, pieces, 1, *ahead)
    alone = Specialization(launch.variant(kernel, choices), tasks, scratch)
    if launch.is_inlined:
        return alone
    least = tuning.work_per_awake_thread if launch.in_a_model else tuning.work_per_thread
    shared = alone.workspace_bytes(0)
    affordable = (tuning.call_scratch_bytes - shared) // max(alone.workspace_bytes(1) - shared, 1)
    threads = min(prod(sizes) * kernel.cost // least, affordable, tiles * pieces)
    return alone._replace(tasks=tasks._replace(threads=max(threads, 1)))


def _scratch(
    kernel: KernelProfile,
    choices: Choices,
    columns: int,
    pieces: int,
    block: TransposeBlock,
    scatters: Collisions,
) -> cpu.Scratch:
    variant = choices.variant
    if kernel.reduces_columns and not choices.keeps:
        columns = 0  # A slot holds one vector.
    if variant.batches_rows:
        columns = variant.lanes * (columns + variant.lanes)
    # A vector may reach past either end of a row, and scratch takes all its lanes.
    slot_bytes = 8 * (round_up(columns, 8) + 2 * MOST_LANES) + CACHE_LINE
    slots = len(kernel.kept) * choices.keeps
    if variant.in_scratch:
        slots = len(kernel.shared) + pieces * kernel.most_totals
    sized = {one.argument: one.length * one.element.bytes for one in scatters.private}
    copies = [sized.get(n, 0) for n in range(len(kernel.kernel.data_args))] if sized else []
    return cpu.Scratch(slots, slot_bytes if slots else 0, *block, tuple(copies))


def _is_static(kernel: vec.KernelOp) -> bool:
    return all(isinstance(size, int) for size in kernel.sizes)


def specialize_inlined(
    op: vec.LaunchOp,
    kernels: Sequence[vec.KernelOp],
    indices: Sequence[int | None],
    target: Cpu,
    *,
    in_grid: bool,
    tiled: frozenset[int] = frozenset(),
) -> tuple[Specialization, int] | None:
    """Specializes a launch that compiled host code will call directly.

    Unknown indices are None. Returns the specialization and the work of one call.

    Returns None if the kernel cannot be inlined, so that the host must launch it.
    """
    first, sorts = kernels[0], any(isinstance(o, vec.SortOp) for o in kernels[0].body_ops())
    if sorts or any(is_memref(value.type) for value in op.arguments):
        return None
    launch = LaunchSite(kernels, is_inlined=True, tiled=tiled)
    guesses = [TYPICAL_SIZE if index is None else index for index in indices]
    kernel = launch.profile(guesses, target.tuning)
    work = prod(resolve(size, guesses) for size in kernel.sizes) * kernel.cost
    is_small = _is_static(first) and work < target.tuning.most_inlined_work
    if kernel.checks or (kernel.reduced and not _is_static(first)) or not (is_small or in_grid):
        return None
    chosen = specialize(launch, guesses, target)
    return None if chosen.scratch.copy_bytes else (chosen, work)


def specializations(
    function: FuncOp, kernels: Mapping[str, vec.KernelOp], size: int, target: Cpu
) -> Iterator[tuple[vec.LaunchOp, Specialization]]:
    """What runs if every dynamic size is `size`. A launch that numpy runs is left out."""
    shapes, is_compiled = Shapes(function.body.block), is_imperative(function)
    for op in function.walk():
        if not isinstance(op, vec.LaunchOp) or not kernels.keys() >= set(op.kernel_names):
            continue
        launch = LaunchSite([kernels[name] for name in op.kernel_names])
        passed = [shapes.solved(v) for v in op.arguments[: len(launch.kernels[0].index_args)]]
        known = [index if isinstance(index, int) else None for index in passed]
        inlined = is_compiled and specialize_inlined(
            op, launch.kernels, known, target, in_grid=is_kernel(function)
        )
        if inlined:
            yield op, inlined[0]
        elif not launch.needs_numpy:
            yield op, specialize(launch, [value_at(index, size) for index in passed], target)


@dataclass(frozen=True)
class SpecializePass(Pass):
    """Show the native code and tasks that each launch has, if every dynamic size is `size`.

    Native code is specialized when a call brings its sizes, so this pass is in no pipeline. It adds
    what the backend would be given, and leaves the module fit to compile for any size.

        vec.launch @k(%n, %x, %y)

    becomes

        cpu.variant <lanes = 32, streaming, stretches = 1> {
          vec.kernel @k.0(...) {
            cpu.prefetch ahead(%x) at 0 strides [%n, 1]
            ...
            vec.store(%1, %y) at 0 strides [%n, 1] {cpu.path = #cpu.path<nontemporal>}
          }
        }
        vec.launch @k(%n, %x, %y) {native_variant = @k.0, tasks = #cpu.tasks<...>, scratch = ...}
    """

    name = "vec-specialize"
    LEVEL = Level.VEC

    size: int = TYPICAL_SIZE
    vector_bits: int | None = None
    """Takes the tuning of another kind of CPU than this one."""

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size < 0:
            raise HFusionError(f"size must be a whole number from 0 up, not {self.size!r}")
        if self.vector_bits not in (None, *TUNINGS):
            raise HFusionError(f"vector-bits must be one of {', '.join(map(str, TUNINGS))}")

    def run(self, module: ModuleOp) -> None:
        for stale in [op for op in module.ops if isinstance(op, cpu.VariantOp)]:
            detach(stale)
        kernels, bits, count = vec.kernels_of(module), self.vector_bits, 0
        target = Cpu("", "", frozenset(), TUNINGS[bits]) if bits else cpus.host_cpu()
        for function in functions_of(module):
            for op, (code, tasks, scratch) in specializations(function, kernels, self.size, target):
                source = kernels[code.kernel.sym_name.data]
                code.kernel.sym_name, count = (
                    StringAttr(f"{source.sym_name.data}.{count}"),
                    count + 1,
                )
                code.location = source.location
                module.body.block.insert_op_after(code, source)
                op.attributes["native_variant"] = SymbolRefAttr(code.kernel.sym_name)
                op.attributes["tasks"] = cpu.TasksAttr(tasks)
                op.attributes["scratch"] = cpu.ScratchAttr(scratch)


@dataclass(frozen=True)
class NativeVariantPass(SpecializePass):
    """Another name for vec-specialize."""

    name = "vec-native-variant"
