"""The device's side of a function: its kernels, and the launches that run them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import (
    DenseArrayBase,
    IndexType,
    IntAttr,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, opt_prop_def, prop_def, traits_def
from xdsl.traits import IsolatedFromAbove, NoTerminator, SymbolOpInterface, SymbolTable
from xdsl.utils.exceptions import VerifyException

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, RegionOp, number, numbers
from hfusion_py.dialect.ascend.compute import CallOp, chip_of
from hfusion_py.dialect.ascend.control import BarrierOp, IfOp, LanesOp, StageOp, StepsOp, TilesOp
from hfusion_py.dialect.ascend.halos import HaloOp
from hfusion_py.dialect.ascend.imperative import BoxOp, ComputeOp, PointerOp
from hfusion_py.dialect.ascend.indexed import PickOp
from hfusion_py.dialect.ascend.memory import BoxViewOp, PartsOp, QueueOp, ReserveOp, SumsOp
from hfusion_py.dialect.ascend.routines import RoutineOp
from hfusion_py.dialect.ascend.transfers import AddressOp, BypassOp, InvalidateOp, StoreOp
from hfusion_py.dialect.ascend.types import Condition
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.upstream import bufferization
from hfusion_py.dialect.vec.syntax import join_indices, require
from hfusion_py.errors import Location
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets import tiling
from hfusion_py.targets.tiling import BoxAccess, BoxGrid, PartLimits, Space, TileGrid, TileLimits

SCALAR_OPS = vec.ConstantOp, vec.MapOp, vec.CastOp, vec.ReinterpretOp, vec.IndexOp
Note = tuple[Location | None, str]


@contextmanager
def _blaming(op: Operation) -> Iterator[None]:
    try:
        yield
    except VerifyException as error:
        raise error_at(op, f"{op.name}: {error}") from None


@irdl_op_definition
class TilingOp(AscendOp):
    """The limits within which the host cuts a call into tiles."""

    name = "ascend.tiling"
    elements = prop_def(IntAttr)
    rows = prop_def(IntAttr)
    columns = prop_def(IntAttr)
    """The most that a tile has of each, padding included."""
    depth = prop_def(IntAttr)
    """Buffers in each queue: 2 overlaps copying with computing."""
    alignment = prop_def(IntAttr)
    row_alignment = prop_def(IntAttr)
    """Columns and rows are padded to multiples of these."""
    least_elements = prop_def(IntAttr)
    """A tile of fewer is not worth a core."""
    core_elements = opt_prop_def(IntAttr)
    """So many take a core about as long as its start delays a launch."""
    least_stored = opt_prop_def(DenseArrayBase)
    """If DMA moves only whole blocks: the rows and columns that fill one in every store."""
    phases = prop_def(IntAttr)
    record_bytes = opt_prop_def(IntAttr)
    """The launches that it takes for cores to exchange totals, and the workspace for each core."""
    most_parts = opt_prop_def(IntAttr)
    least_saving = opt_prop_def(IntAttr)
    """If the host may split the steps among cores: into how many parts, and for what gain."""
    ends_in_join = opt_prop_def(UnitAttr)
    """No sweep follows the last join of the parts' totals, so one part of a tile can do it."""
    needs_steps = opt_prop_def(UnitAttr)
    """It reduces, and has no way to give the result of an empty reduction."""
    most_cores = opt_prop_def(IntAttr)
    """In place of the device's number, so that the order of a sum is the same on any device.
    With one phase it only limits that number."""

    def check(self) -> None:
        sizes = (one.data for one in self.properties.values() if isinstance(one, IntAttr))
        require(all(sizes) and self.depth.data <= 2, "its numbers are positive, and depth 1 or 2")
        rows, columns = self.row_alignment.data, self.alignment.data
        padded = (
            round_up(self.rows.data, rows) * columns,
            round_up(self.columns.data, columns) * rows,
        )
        require(self.elements.data >= max(padded), "its rows or columns do not fit its elements")
        require(len(numbers(self.least_stored)) in (0, 2), "least_stored is rows and columns")


@irdl_op_definition
class KernelOp(RegionOp):
    """What one core runs for the `vec.kernel` of the same name, space and arguments.

    The body is an `ascend.tiling`, what is set up once, and the `ascend.tiles` loop or a routine.
    """

    name = "ascend.kernel"
    LABEL: ClassVar[str] = "sym_name"
    sym_name = prop_def(StringAttr)
    space = prop_def(DenseArrayBase)
    reduces = opt_prop_def(DenseArrayBase)
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface())

    @property
    def sizes(self) -> tuple[vec.Index, ...]:
        indices = [arg for arg in self.body.block.args if isinstance(arg.type, IndexType)]
        return join_indices(self.space, indices)

    @property
    def reduced(self) -> tuple[int, ...]:
        return numbers(self.reduces)

    @property
    def reduced_shape(self) -> vec.Shape:
        """The shape of a reduction's result."""
        rank, reduced = len(self.space), self.reduced
        return vec.Shape.of(rank - 2 not in reduced, rank - 1 not in reduced)

    @property
    def is_resident(self) -> bool:
        """Whether one tile must hold the reduced axes."""
        return bool(self.reduced) and not any(self.find(StepsOp))

    @property
    def tiling(self) -> TilingOp:
        first = self.body.block.first_op
        assert isinstance(first, TilingOp)
        return first

    @property
    def arrays(self) -> list[BlockArgument]:
        return [arg for arg in self.body.block.args if isinstance(arg.type, vec.BufferType)]

    def written(self) -> list[BlockArgument]:
        stored = {op.array for op in self.walk() if isinstance(op, StoreOp | SumsOp)}
        stored.update(op.array for op in self.find(PointerOp) if op.written)
        stored.update(self.routine.written if self.routine else ())
        return [array for array in self.arrays if array in stored]

    @property
    def routine(self) -> RoutineOp | None:
        return next((op for op in self.body.block.ops if isinstance(op, RoutineOp)), None)

    def tile_limits(self) -> TileLimits:
        one, keeps_rows = self.tiling, self.is_resident and self.reduced_shape.has_columns
        sizes = one.elements, one.rows, one.columns, one.row_alignment, one.alignment
        elements, rows, columns, row_alignment, alignment = (size.data for size in sizes)
        work = one.least_elements.data, number(one.core_elements) or 1
        return TileLimits(elements, rows, columns, row_alignment, alignment, keeps_rows, *work)

    def part_limits(self) -> PartLimits:
        one = self.tiling
        parts = number(one.most_parts), number(one.least_saving)
        return PartLimits(*parts, one.phases.data, bool(one.ends_in_join))

    def column_tables(self) -> list[tuple[int, vec.Index, bool]]:
        """The last arguments of `tiling.table_columns`, for each table that grows with a row."""
        picks = (op for op in self.find(PickOp) if op.view.strides[-1] != 0)
        listed = ((op.room, op.lookups[0].extent, not op.is_by_row) for op in picks)
        return list(dict.fromkeys(listed)) if self.reduced_shape.has_columns else []

    def grid(self, value: Callable[[vec.Index], int]) -> TileGrid:
        """How the host cuts a call with these indices, on the chip's usual number of cores."""
        if self.routine:
            split, arguments = self.routine.split
            return split(*(prod(map(value, one)) for one in arguments), chip_of(self).cores)
        if self.box_views:
            return self.box_grid(value)[0]
        *loops, rows, columns = map(value, self.sizes)
        shape, most, cores = self.reduced_shape, self.tile_limits(), chip_of(self).cores
        for room, extent, is_shared in self.column_tables():
            table = rows, most.column_alignment, room, value(extent), is_shared
            most = most._replace(columns=tiling.table_columns(most.columns, *table))
        parallel = prod(n for axis, n in enumerate(loops) if axis not in self.reduced)
        reduced = prod(n for axis, n in enumerate(loops) if axis in self.reduced)
        space = Space(rows, columns, parallel, reduced, not shape.has_rows, not shape.has_columns)
        if self.tiling.most_parts:
            grid = tiling.split_into_parts(space, most, self.part_limits(), cores)
        elif self.tiling.most_cores and self.tiling.phases.data > 1:
            grid = tiling.split_with_sums(space, most, self.tiling.most_cores.data)
        else:
            grid = tiling.split_into_tiles(
                space, most, min(number(self.tiling.most_cores) or cores, cores)
            )
        least = numbers(self.tiling.least_stored)
        return tiling.with_whole_stores(grid, space, most, *least) if least else grid

    @property
    def box_views(self) -> list[BoxViewOp]:
        return [op for op in self.body.block.ops if isinstance(op, BoxViewOp)]

    def box_grid(
        self, value: Callable[[vec.Index], int]
    ) -> tuple[TileGrid, BoxGrid, list[BoxAccess]]:
        """How the host cuts a call of a boxed kernel, and the accesses that decide it."""
        views, cores = self.box_views, chip_of(self).cores
        sizes, row_axes = list(map(value, views[0].box.sizes)), views[0].box.row_axes
        box = BoxGrid(len(sizes), row_axes, sizes, [1] * len(sizes))
        accesses = [BoxAccess([*map(value, op.box.strides)], *op.limits()) for op in views]
        limits = self.tile_limits(), self.part_limits()
        return tiling.split_box(box, accesses, len(accesses), *limits, cores), box, accesses

    def ub_map(self) -> list[tuple[str, int]]:
        """The name and bytes of each queue and buffer."""

        def size(op: ReserveOp) -> int:
            if isinstance(op, PartsOp):
                return number(op.bytes) + number(op.saved)
            if isinstance(op, HaloOp):
                return number(op.bytes) * number(self.tiling.depth) + number(op.patterns)
            count = number(op.buffers or self.tiling.depth) if isinstance(op, QueueOp) else 1
            return number(op.bytes) * count

        reserved = (op for op in self.body.block.ops if isinstance(op, ReserveOp))
        whole = [("wholeBuffer", number(self.routine.bytes))] if self.routine else []
        return whole + [(op.results[0].name_hint or op.name, size(op)) for op in reserved]

    def scalar_loops(self) -> list[Note]:
        loops = (op for op in self.walk() if isinstance(op, LanesOp | RoutineOp | BoxOp))
        return list(dict.fromkeys((location_of(op), op.slow.data) for op in loops if op.slow))

    def caveats(self) -> list[Note]:
        """How the kernel's instructions are known to deviate from their functions."""
        calls = ((op, op.instruction) for op in self.find(CallOp))
        notes = ((location_of(op), f"{one.name}: {one.caveat}") for op, one in calls if one.caveat)
        return list(dict.fromkeys(notes))

    def check(self) -> None:
        block, chip, rank = self.body.block, chip_of(self), len(self.sizes)
        require(isinstance(block.first_op, TilingOp), "a kernel starts with ascend.tiling")
        loops = [*self.find(TilesOp), *(op for op in block.ops if isinstance(op, RoutineOp))]
        require(len(loops) == 1, "a kernel has one ascend.tiles, or one routine")
        used = sum(size for _, size in self.ub_map())
        require(used <= chip.fast_memory, f"it takes {used} bytes of UB, of {chip.fast_memory}")
        require(rank >= 2 and {*self.reduced} <= {*range(rank)}, "an axis does not exist")
        for op in self.body.walk():
            with _blaming(op):
                self._verify_place(op)
                self._verify_axes(op, rank)

    def _verify_axes(self, op: Operation, rank: int) -> None:
        axes: tuple[int, ...] = ()
        if isinstance(op, AddressOp):
            rank = len(inner.sizes) if (inner := op.enclosing(ComputeOp)) else rank
            require(len(op.view.strides) == rank, f"a view needs {rank} strides")
        elif isinstance(op, TilesOp):
            axes = *numbers(op.axes), *numbers(op.ordered)
        elif isinstance(op, IfOp) and op.condition.data is Condition.FIRST_TILE:
            axes = numbers(op.given)
        require({*axes} <= {*range(rank)}, "an axis does not exist")

    def _verify_place(self, op: Operation) -> None:
        if isinstance(op, SCALAR_OPS):
            require(op.tile.shape is vec.Shape.SCALAR, f"'{op.name}' takes scalars here")
        else:
            is_outer = isinstance(op, DeviceOp | KernelOp | LaunchOp | RunOp | ResetOp)
            require(isinstance(op, AscendOp) and not is_outer, f"'{op.name}' is not for a kernel")
        if isinstance(op, TilingOp | ReserveOp | PointerOp | BypassOp | InvalidateOp | TilesOp):
            require(op.parent is self.body.block, f"'{op.name}' must be at the top of its kernel")
        if isinstance(op, StageOp):
            for value in (value for inner in op.body.walk() for value in inner.operands):
                owner = value.owner
                is_member = owner is self.body.block or (
                    isinstance(owner, ReserveOp | vec.ConstantOp)
                )
                require(is_member or op.is_ancestor(owner), "a stage uses a value of another")


@irdl_op_definition
class RunOp(AscendOp):
    """Runs the function's `vec.launch` of that number, which names `kernel` first."""

    name = "ascend.run"
    LABEL: ClassVar[str] = "kernel"
    kernel = prop_def(SymbolRefAttr)
    launch = prop_def(IntAttr)


@irdl_op_definition
class ResetOp(AscendOp):
    """Frees all of UB for the next kernel. It waits for nothing."""

    name = "ascend.reset"


@irdl_op_definition
class LaunchOp(RegionOp):
    """One start of the device, or one for each phase. Inside it, no core waits for another."""

    name = "ascend.launch"

    def check(self) -> None:
        ops = [op for op in self.body.block.ops if not isinstance(op, BarrierOp)]
        is_alternating = all(isinstance(op, (RunOp, ResetOp)[n % 2]) for n, op in enumerate(ops))
        require(is_alternating and len(ops) % 2, "a launch is runs, with a reset between each two")


@irdl_op_definition
class DeviceOp(RegionOp):
    """The kernels of one host function, and its launches in order.

    `source` is a checksum of the `vec` kernels that they were converted from.
    """

    name = "ascend.device"
    LABEL: ClassVar[str] = "function"
    function = prop_def(SymbolRefAttr)
    source = prop_def(IntAttr)
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolTable())

    @property
    def kernels(self) -> dict[str, KernelOp]:
        return {op.sym_name.data: op for op in self.body.block.ops if isinstance(op, KernelOp)}

    @property
    def launches(self) -> list[LaunchOp]:
        return [op for op in self.body.block.ops if isinstance(op, LaunchOp)]

    @property
    def host_launches(self) -> list[vec.LaunchOp]:
        """What `ascend.run` numbers."""
        function = SymbolTable.lookup_symbol(self.parent_op() or self, self.function)
        require(function, f"there is no function {self.function}")
        return [op for op in function.walk() if isinstance(op, vec.LaunchOp)] if function else []

    def check(self) -> None:
        for op in self.body.walk():  # The rules across ops rely on the form of each.
            if isinstance(op, IRDLOperation):
                with _blaming(op):
                    op.get_irdl_definition().verify(op)
        module, kernels, launches = self.parent_op(), self.kernels, self.host_launches
        require(len(kernels) + len(self.launches) == len(self.body.ops), "it holds other ops")
        runs = (run for launch in self.launches for run in launch.find(RunOp))
        named = sorted((run.launch.data, run.kernel.root_reference.data) for run in runs)
        wanted = [(number, op.kernel_names[0]) for number, op in enumerate(launches)]
        require(named == wanted, "it must run each vec.launch of its function once")
        sources = vec.kernels_of(module) if isinstance(module, ModuleOp) else {}
        for name in (name for launch in launches for name in launch.kernel_names):
            own, source = kernels.get(name), sources.get(name)
            is_twin = own and source and own.body.block.arg_types == source.body.block.arg_types
            require(is_twin, f"it needs a kernel @{name}, with the arguments of the vec kernel")


def array_behind(value: SSAValue) -> SSAValue:
    """The host's value that owns the memory: `to_tensor` only renames its memref."""
    op = value.owner
    return op.source if isinstance(op, bufferization.ToTensorOp) else value


def devices_of(module: ModuleOp) -> dict[str, DeviceOp]:
    """By the name of the host function."""
    return {op.function.root_reference.data: op for op in module.ops if isinstance(op, DeviceOp)}
