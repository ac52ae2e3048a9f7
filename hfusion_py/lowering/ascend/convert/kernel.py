"""Chooses a kernel's loop order, phases and use of the caches, and lays its stages out in them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from zlib import crc32

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from hfusion_py.analysis.control import PROGRAM
from hfusion_py.analysis.stages import Axes, Stage, varying_axes
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import Condition, array_behind
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.lowering.ascend import split, steps, tables
from hfusion_py.lowering.ascend.addresses import turns_of
from hfusion_py.lowering.ascend.base import AscendPass
from hfusion_py.lowering.ascend.convert import picks, taps
from hfusion_py.lowering.ascend.convert.builder import AscendBuilder
from hfusion_py.lowering.ascend.convert.calls import Calls
from hfusion_py.lowering.ascend.convert.names import TileNames
from hfusion_py.lowering.ascend.convert.routines import convert_routine
from hfusion_py.lowering.ascend.convert.transfers import Transfers
from hfusion_py.lowering.ascend.shared_transfers import has_transfer, is_summed
from hfusion_py.lowering.ascend.stages import is_read_once
from hfusion_py.lowering.ascend.sums import sum_bytes, sums_of
from hfusion_py.lowering.ascend.tiles import Geometry
from hfusion_py.lowering.tile import TilePass
from hfusion_py.passes.modules import detach
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature, Part


@dataclass(frozen=True)
class ToAscendPass(AscendPass):
    """Write each tiled kernel out in the `ascend` dialect, as what one core runs.

    A `vec` kernel says what happens to a tile. This pass adds how: the order of the tile loop, the
    phases in which cores exchange totals, the queues, the DMA, and which loads bypass L2.

        %0 = vec.load(%x) at 0 strides [0, 1] {slot = 0}
        %1 = vec.map exp(%0) {call = "Exp: exp f32", slot = 1}

    becomes

        ascend.tiles [1] {
          ascend.stage "CopyIn" {
            %xLocal = ascend.alloc(%xQueue)
            ascend.load(%xLocal, %x) at 0 strides [0, 1]
            ascend.enqueue(%xLocal)
          }
          ascend.stage "Compute" {
            ...
            ascend.call "exp f32"(%outLocal, %xLocal)

    The result is an `ascend.device` for each function, with a launch for each kernel. The `vec`
    kernels stay beside it: the numpy backend runs them, and calls are checked against them.
    If they have changed since they were converted, they are converted again.
    """

    name = "vec-to-ascend"
    NEEDS = (TilePass,)

    def run_for(self, module: ModuleOp, target: AscendTarget) -> None:
        devices, kernels = ascend.devices_of(module), vec.kernels_of(module)
        for function in [op for op in module.ops if isinstance(op, FuncOp)]:
            launches = [op for op in function.walk() if isinstance(op, vec.LaunchOp)]
            names = (name for launch in launches for name in launch.kernel_names)
            source = checksum(kernels[name] for name in names if name in kernels)
            old = devices.get(function.sym_name.data)
            is_left = function.is_declaration or PROGRAM in function.attributes
            if is_left or (old and old.source.data == source):
                continue
            if old:
                detach(old)
            device = ascend.DeviceOp(function=function.sym_name.data, source=source)
            device.location = function.location
            module.body.block.insert_op_before(device, function)
            _convert(device, launches, kernels, target)


_text_of = lru_cache(4096)(str)


def checksum(kernels: Iterable[vec.KernelOp]) -> int:
    """A checksum of the kernels that ignores value names. It detects edits after conversion."""
    numbers: dict[SSAValue, int] = {}
    words: list[object] = []
    for op in (op for kernel in kernels for op in kernel.walk()):
        for value in (*op.results, *(arg for region in op.regions for arg in region.block.args)):
            numbers[value] = len(numbers)
        settings = sorted(
            (name, _text_of(x)) for name, x in (op.properties | op.attributes).items()
        )
        words += (
            op.name,
            [numbers[x] for x in op.operands],
            settings,
            *map(_text_of, op.result_types),
        )
    return crc32(repr(words).encode())


def _convert(
    device: ascend.DeviceOp,
    launches: list[vec.LaunchOp],
    kernels: dict[str, vec.KernelOp],
    target: AscendTarget,
) -> None:
    passed: dict[vec.KernelOp, list[tuple[SSAValue, SSAValue]]] = {}
    for launch in launches:
        for name in launch.kernel_names:
            if name not in kernels or len(kernels[name].body.block.args) != len(launch.arguments):
                raise error_at(launch, f"there is no kernel @{name} that takes these arguments")
            given = zip(
                kernels[name].body.block.args, map(array_behind, launch.arguments), strict=True
            )
            passed.setdefault(kernels[name], []).extend(given)
    stored = set[SSAValue]().union(*(kernel.written() for kernel in passed))
    written = {array for pairs in passed.values() for own, array in pairs if own in stored}
    for kernel, pairs in passed.items():
        if vec.ROUTINE in kernel.attributes:
            device.body.block.add_op(convert_routine(kernel, target))
            continue
        builder = AscendBuilder(kernel, TileNames(kernel, dict(pairs)), target)
        _Converter(builder).run({own for own, array in pairs if array in written})
        device.body.block.add_op(builder.kernel)
    for number, launch in enumerate(launches):
        alone, run = ascend.LaunchOp(), ascend.RunOp(kernel=launch.kernel_names[0], launch=number)
        alone.location = run.location = launch.location
        alone.body.block.add_op(run)
        device.body.block.add_op(alone)


class _Converter:
    def __init__(self, builder: AscendBuilder) -> None:
        self.builder, self.kernel, self.target = builder, builder.source, builder.target
        self.calls, self.stages = Calls(builder), steps.queued_stages(self.kernel)
        self.geometry = Geometry(self.kernel, self.target)
        self.is_split = split.SPLIT in self.kernel.attributes
        self.may_be_empty = not all(known(self.kernel.sizes)[axis] for axis in self.kernel.reduced)
        self.record = builder.memory.record(builder.tile)
        self.sums: dict[vec.ScatterOp, SSAValue] = {}

    def run(self, written: set[SSAValue]) -> None:
        """`written` has the kernel's arrays that any kernel of the function writes."""
        self.state_tiling()
        self.steer_caches(written)
        self.reserve()
        for op in self.kernel.body_ops():
            call = steps.call_of(op, self.target)
            if isinstance(op, vec.TileOp) and call and call.setup:
                self.calls.call(op, Part.SETUP)
        self.tile_loop()
        taps.release_halos(self.builder)

    def state_tiling(self) -> None:
        kernel, geometry, tile = self.kernel, self.geometry, self.builder.tile
        sums = sum_bytes(kernel) * len(sums_of(kernel))
        has_exact_dma = Feature.PADDED_DMA in self.target.features
        reduces = any(isinstance(op, vec.ReductionOp) for op in kernel.body_ops())
        tiling = ascend.TilingOp(
            elements=tile.elements,
            rows=tile.rows,
            columns=tile.columns,
            depth=tile.depth,
            alignment=geometry.alignment,
            row_alignment=geometry.row_alignment,
            least_elements=geometry.least_elements,
            core_elements=geometry.core_elements(tile),
            least_stored=None if has_exact_dma else geometry.least_stored(),
            phases=split.phases_of(kernel),
            record_bytes=(self.record[1] if self.is_split else sums) or None,
            most_parts=self.is_split and split.MOST_PARTS,
            least_saving=self.is_split and split.LEAST_SAVING,
            ends_in_join=self.is_split and split.ends_in_join(kernel),
            needs_steps=kernel.is_resident and reduces and self.may_be_empty,
            most_cores=bool(sums) and split.MOST_PARTS,
        )
        self.builder.add(tiling)

    def steer_caches(self, written: set[SSAValue]) -> None:
        builder, kernel = self.builder, self.kernel
        arrays = [arg for arg in kernel.data_args if isinstance(arg.type, vec.BufferType)]
        # In a kernel that moves more than L2 holds, what is read once would only evict other data.
        once = [builder.arguments[array] for array in arrays if is_read_once(kernel, array)]
        if once and self.target.l2_bytes is not None:
            above, sizes = self.target.l2_bytes // self.geometry.traffic, known(kernel.sizes)
            if None in sizes or prod(filter(None, sizes)) > above:
                builder.add(ascend.BypassOp(*once, above=above))
        for array in arrays:
            if array in written and any(vec.ADDRESS in u.operation.attributes for u in array.uses):
                builder.add(ascend.InvalidateOp(builder.arguments[array]))
                break

    def reserve(self) -> None:
        builder = self.builder
        for name, role, size, *_ in builder.buffers:
            builder.reserved[name] = builder.value(
                ascend.BufferOp(result=ascend.BufferType(), bytes=size)
                if role is vec.Role.TEMP
                else ascend.QueueOp(result=ascend.QueueType(), bytes=size, role=role),
                name,
            )
        picks.reserve_tables(builder)
        taps.reserve_halos(builder)
        for view in builder.memory.views:
            builder.reserve_view(view)
        if sizes := builder.memory.exchange(builder.tile):
            loaded, saved = sizes.values()
            parts = ascend.PartsOp(result=ascend.PartsType(), bytes=loaded, saved=saved)
            builder.reserved["parts"] = builder.value(parts, "parts")
        for number, scatter in enumerate(sums_of(self.kernel)):
            size = sum_bytes(self.kernel)
            sums = ascend.SumsOp(
                builder.arguments[scatter.buffer],
                result=ascend.SumsType(),
                bytes=size,
                start=scatter.view.offset,
                offset=number * size,
            )
            self.sums[scatter] = builder.value(sums, f"sums{number}")

    def when(self, condition: Condition, *given: int) -> AbstractContextManager[None]:
        return self.builder.inside(ascend.IfOp(condition=condition, given=given or None))

    def tile_loop(self) -> None:
        builder, kernel, turns = self.builder, self.kernel, turns_of(self.kernel)
        stages = dict(enumerate(self.stages))
        hoisted = (
            n for n, one in stages.items() if one.ops and steps.SHARED in one.ops[0].attributes
        )
        shared = [stages.pop(number) for number in list(hoisted)]
        varying = varying_axes(kernel) if shared else {}
        values = [value for stage in shared for op in stage.ops for value in op.results]
        slow = Axes().union(*(varying[value] for value in values))
        last = len(kernel.sizes) - 1
        axes = [a for a, n in enumerate(kernel.sizes) if n != 1 or a == last]
        axes = [axis for axis in axes if axis not in kernel.reduced]
        # The axes of the shared values go outermost, so that those change least often. The ordered
        # axes go innermost, so that a core's run of tiles holds the whole of them.
        outer = slow | tables.slow_axes(kernel)
        axes.sort(key=lambda axis: 2 if axis in turns.axes else int(axis not in outer))
        loop = ascend.TilesOp(
            axes=axes, ordered=sorted(turns.axes) or None, all_cores=bool(turns.owner)
        )
        with builder.inside(loop):
            if shared:
                inner = axes[max((n + 1 for n, a in enumerate(axes) if a in slow), default=0) :]
                anew = self.when(Condition.FIRST_TILE, *(inner if slow else ()))
                with nullcontext() if slow and not inner else anew:
                    for number, stage in enumerate(shared):
                        self.stage(stage, f"Shared{number or ''}")
            if turns.owner:
                owner = Transfers(builder).scalar(turns.owner)
                with builder.inside(ascend.IfOp(owner, condition=Condition.FOREIGN)):
                    builder.add(ascend.NextTileOp())
            for number, stage in stages.items():
                if stage.sweep:
                    self.sweep(number, stage)
                    continue
                # Every part computes what is outside the sweeps, and one of them stores it.
                is_once = self.is_split and any(isinstance(op, vec.WriteOp) for op in stage.ops)
                with self.when(Condition.FIRST_PART) if is_once else nullcontext():
                    self.stage(stage, str(number) * (kernel.is_streamed or len(stages) > 1))
        with self.when(Condition.HAS_TILES):
            for sums in self.sums.values():
                builder.add(ascend.SaveSumsOp(sums))

    def sweep(self, number: int, stage: Stage) -> None:
        """A split sweep ends a phase: each part saves its totals, and the next phase joins them."""
        totals, builder = split.totals_of(stage), self.builder
        scans = any(isinstance(op, vec.ScanOp) for op in totals)
        # An instruction's first step sets its total, so only an empty sweep needs the identity.
        always = scans or any(steps.SCALAR_LOOP in op.attributes for op in totals)
        if always or self.may_be_empty:
            with nullcontext() if always else self.when(Condition.NO_STEPS):
                self.start(f"StartSweep{number}", totals)
        if not (self.is_split and totals):
            self.steps(number, stage)
            return
        phase = sum(bool(split.totals_of(earlier)) for earlier in self.stages[:number])
        if not scans:
            with self.when(Condition.UNTIL_PHASE, phase):
                self.steps(number, stage)
        with self.when(Condition.SPLIT):
            with self.when(Condition.IN_PHASE, phase):
                if scans:  # A part needs the totals of those before it, so it is swept twice.
                    self.steps(number, stage, stores=False)
                self.save(number, totals)
                builder.add(ascend.NextTileOp())
            if not scans and not any(later.sweep for later in self.stages[number + 1 :]):
                with self.when(Condition.LATER_PART):
                    builder.add(ascend.NextTileOp())
            self.join(number, totals, earlier=scans)
        if scans:
            self.steps(number, stage)

    def start(self, title: str, totals: list[vec.TileOp]) -> None:
        with self.builder.stage(title):
            for op in totals:
                self.calls.start(op)

    def save(self, number: int, totals: list[vec.TileOp]) -> None:
        with self.builder.stage(f"SaveTotals{number}"):
            for op in totals:
                operands = self.builder.reserved["parts"], self.calls.total(op)
                offset, is_pair = self.record[0][op], steps.is_pair(op, self.target)
                self.builder.add(ascend.SavePartOp(*operands, offset=offset, pair=is_pair))

    def join(self, number: int, totals: list[vec.TileOp], earlier: bool) -> None:
        with self.builder.stage(f"JoinTotals{number}"):
            for op in totals:
                self.calls.start(op)
                each = ascend.EachPartOp(
                    self.builder.reserved["parts"],
                    arguments=[self.calls.total(op).type],
                    offset=self.record[0][op],
                    pair=steps.is_pair(op, self.target),
                    earlier=earlier,
                )
                (part,) = each.body.block.args
                part.name_hint = "partLocal"
                with self.builder.inside(each):
                    self.calls.call(op, Part.JOIN, out=part)

    def steps(self, number: int, stage: Stage, stores: bool = True) -> None:
        with self.builder.inside(ascend.StepsOp()):
            self.stage(stage, str(number), stores)

    def stage(self, stage: Stage, suffix: str, stores: bool = True) -> None:
        """Emits CopyIn, Compute and CopyOut for one stage, with queues between them."""
        builder, moving = self.builder, [op for op in stage.ops if has_transfer(op)]
        loads = [op for op in moving if isinstance(op, steps.LOADS)]
        writes = [op for op in moving if isinstance(op, vec.WriteOp)]
        inputs, outputs = [op.results[0] for op in loads], [op.value for op in writes]
        with builder.stage(f"CopyIn{suffix}"), self.filling(inputs):
            transfers = Transfers(builder)
            for check in filter(steps.is_lone_check, stage.ops):
                transfers.check(check)
            for load in loads:
                transfers.move(load)
        with builder.stage(f"Compute{suffix}"), self.draining(inputs), self.filling(outputs):
            for op in stage.ops:
                if isinstance(op, vec.PickOp | vec.IndexOp):
                    picks.convert(builder, op)
                elif isinstance(op, vec.TapOp):
                    taps.convert(builder, op, stage.ops)
                elif isinstance(op, vec.TileOp):
                    self.calls.compute(op)
                elif isinstance(op, vec.ScatterOp) and is_summed(op):
                    builder.location = op.location
                    builder.add(ascend.SumColumnsOp(self.sums[op], builder.tensor(op.value)))
        with builder.stage(f"{'CopyOut' if stores else 'Discard'}{suffix}"), self.draining(outputs):
            transfers = Transfers(builder)
            for write in writes if stores else ():
                transfers.move(write)

    @contextmanager
    def filling(self, values: Sequence[SSAValue]) -> Iterator[None]:
        tensors = self.builder.take(ascend.AllocOp, values)
        yield
        self.builder.give(ascend.EnqueueOp, tensors)

    @contextmanager
    def draining(self, values: Sequence[SSAValue]) -> Iterator[None]:
        tensors = self.builder.take(ascend.DequeueOp, values)
        yield
        self.builder.give(ascend.FreeOp, tensors)
