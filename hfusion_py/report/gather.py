"""Lowers a function, and reads the report off the result."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from math import prod

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from hfusion_py.analysis.control import ops_under
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import TYPICAL_SIZE, Size, value_at
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend.imperative import BoxOp, ComputeOp, LookUpOp
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.cpu import Specialization
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import arith
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import Location, printable
from hfusion_py.lowering.cpu.specialize import specializations
from hfusion_py.lowering.fusion.to_vec.kernel import BOUNDARY
from hfusion_py.numerics import casts
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.passes.checks import CheckSupportPass
from hfusion_py.pipeline.manager import apply_passes, instrumented
from hfusion_py.pipeline.table import pipeline_for
from hfusion_py.report import traffic
from hfusion_py.report.cpu import native_loops, native_tile, numpy_tile
from hfusion_py.report.data import Boundary, Buffer, KernelReport, Note, ProgramReport, Sample
from hfusion_py.report.estimate import estimate
from hfusion_py.report.graph import SourceOps, make_graph
from hfusion_py.report.report import Report
from hfusion_py.simulator.timeline import Span
from hfusion_py.targets import Target
from hfusion_py.targets import cpu as cpus

_LISTED = (
    *(vec.MapOp, vec.CastOp, vec.IotaOp, vec.IotaBoxOp, vec.ReductionOp),
    *(vec.RowOp, vec.GatherOp, vec.PickOp, vec.ScatterOp),
)


def make_report(
    module: ModuleOp,
    entry: FuncOp,
    target: Target,
    size: int | None = None,
    *,
    is_native: bool = False,
) -> Report:
    """Lowers `module` in place, and describes the result. `size` stands for every dynamic size."""
    source, unfused = SourceOps(entry), None

    @contextmanager
    def before_fusion(one: ModulePass, _: ModuleOp) -> Iterator[None]:
        nonlocal source, unfused
        if isinstance(one, CheckSupportPass):
            source, unfused = SourceOps(entry), _host_traffic(entry, Shapes(entry.body.block))
        yield

    with instrumented(before_fusion):
        apply_passes(module, pipeline_for(target.name))

    kernels, host, shapes = (
        vec.kernels_of(module),
        list(ops_under(entry.body.block)),
        Shapes(entry.body.block),
    )
    guess = TYPICAL_SIZE if size is None else size
    running = (op for op in host if isinstance(op, vec.LaunchOp) and _runs(op, shapes, guess))
    launches = {op: kernels[op.kernel_names[0]] for op in running}
    device = ascend.devices_of(module).get(entry.sym_name.data)
    on_chip, joining = device.kernels if device else {}, _joining(device, launches)
    native = dict(specializations(entry, kernels, guess, cpus.host_cpu())) if is_native else {}
    launches |= {op: kernels[one.code.kernel.sym_name.data] for op, one in native.items()}
    described, timelines, fused = [], list[list[Span]](), _host_traffic(entry, shapes)
    for op, kernel in launches.items():
        value = traffic.index_values(op, kernel, shapes)
        if size is not None and device:
            kernel = kernels[_variant(op, on_chip, shapes, size)]
            value = traffic.index_values(op, kernel, shapes)
        moved = traffic.of_kernel(kernel, value)
        fused += traffic.total(moved.values())
        chip = on_chip.get(kernel.sym_name.data)
        described.append(_describe(kernel, chip, moved, size, native.get(op)))
        if chip and vec.STANDS_IN in kernel.attributes:
            _describe_program(described[-1], chip)
            timelines.append([])
            continue
        timelines.append(_add_estimate(described[-1], op, chip, shapes, size, op in joining))
    sample = None
    is_known = not any(vec.STANDS_IN in kernel.attributes for kernel in launches.values())
    if is_known and traffic.static(fused) is None:
        sample = Sample(guess, None if unfused is None else _at(unfused, guess), _at(fused, guess))
    report = ProgramReport(
        entry=printable(entry.sym_name.data),
        target=target.name,
        kernels=described,
        launches=len(launches) - len(joining),
        boundaries=[
            Boundary(str(location_of(op)), reason.data, printable(kernel.sym_name.data))
            for kernel in launches.values()
            for op in kernel.body_ops()
            if isinstance(reason := op.attributes.get(BOUNDARY), StringAttr)
        ],
        host_ops=[op.name for op in host if traffic.touches_data(op)],
        bytes_unfused=None if unfused is None or not is_known else traffic.static(unfused),
        bytes_fused=traffic.static(fused) if is_known else None,
        sample=sample,
    )
    return Report(report, make_graph(entry, launches, source), timelines)


def _at(count: Size, size: int) -> int:
    return abs(value_at(count, size))


def _runs(launch: vec.LaunchOp, shapes: Shapes, size: int) -> bool:
    """Whether its guard lets it run, if every dynamic size is `size`."""

    def value(of: SSAValue) -> Array:
        op = of.owner
        if isinstance(op, ElementwiseOp) and element_of(of.type).is_bool:
            return op.expand(ArrayEmitter(), list(map(value, op.ins)))
        if isinstance(op, arith.ConstantOp):
            return op.array
        return casts.scalar(value_at(shapes.solved(of), size), element_of(of.type))

    return not launch.guard or bool(value(launch.guard.condition)) == launch.guard.expected


def _joining(device: ascend.DeviceOp | None, running: Container[vec.LaunchOp]) -> set[vec.LaunchOp]:
    """The `vec.launch` ops that share an earlier one's launch on the device."""
    if device is None:
        return set()
    host = device.host_launches
    rounds = ([host[run.launch.data] for run in one.find(ascend.RunOp)] for one in device.launches)
    return {op for ops in rounds for op in [op for op in ops if op in running][1:]}


def _variant(
    launch: vec.LaunchOp, kernels: Mapping[str, ascend.KernelOp], shapes: Shapes, size: int
) -> str:
    """The kernel that the host chooses at this size: the resident one if one step holds a row."""
    first = kernels[launch.kernel_names[0]]
    value = traffic.index_values(launch, first, shapes)
    is_held = first.grid(lambda index: _at(value(index), size)).steps == 1
    return launch.kernel_names[0 if is_held else -1]


def _add_estimate(
    described: KernelReport,
    launch: vec.LaunchOp,
    kernel: ascend.KernelOp | None,
    shapes: Shapes,
    size: int | None,
    shares_launch: bool,
) -> list[Span]:
    """Adds the estimate, and returns the timeline. With unknown sizes, it adds only tiny bursts."""
    if kernel is None:
        return []
    value, guess = traffic.index_values(launch, kernel, shapes), size or TYPICAL_SIZE
    found = estimate(kernel, lambda index: _at(value(index), guess), shares_launch)
    described.tiny_bursts = _notes(found.tiny_bursts)
    if size is None and None in map(traffic.static, map(value, kernel.sizes)):
        return []
    described.cores, described.estimated_microseconds = found.cores, found.microseconds
    return found.timeline


def _host_traffic(entry: FuncOp, shapes: Shapes) -> Size:
    return traffic.total(traffic.of_op(op, shapes) for op in ops_under(entry.body.block))


def _describe(
    kernel: vec.KernelOp,
    chip: ascend.KernelOp | None,
    moved: Mapping[vec.AccessOp, Size],
    size: int | None,
    native: Specialization | None,
) -> KernelReport:
    def total(writes: bool) -> int | None:
        count = traffic.total(n for op, n in moved.items() if isinstance(op, vec.WriteOp) == writes)
        return traffic.static(count) if size is None else _at(count, size)

    ops = list(kernel.body_ops())
    lines: dict[str, set[int]] = defaultdict(set)
    for op in ops:
        is_work = isinstance(op, vec.TileOp | vec.WriteOp) and not isinstance(op, vec.ConstantOp)
        if is_work and (place := location_of(op)):
            lines[printable(place.file)].add(place.line)
    if chip:
        elements, slots = _ascend_tile(chip), chip.ub_map()
    else:
        elements, slots = native_tile(native) if native else numpy_tile(kernel)
    described = KernelReport(
        name=printable(kernel.sym_name.data),
        lines={file: sorted(numbers) for file, numbers in lines.items()},
        sizes=list(known(kernel.sizes)),
        reduced_axes=list(kernel.reduced),
        sweeps=max(1, sum(isinstance(op, vec.SweepOp) for op in ops)),
        ops=[
            op.function if isinstance(op, vec.MapOp) else op.name.removeprefix("vec.")
            for op in ops
            if isinstance(op, _LISTED)
        ],
        bytes_read=total(writes=False),
        bytes_written=total(writes=True),
        tile_elements=elements,
        scratch_bytes=sum(size for _, size in slots),
        buffers=[Buffer(name, size) for name, size in slots],
        native_loops=native_loops(native) if native else None,
    )
    if chip:
        described.usable_bytes = ascend.chip_of(chip).fast_memory
        described.scalar_loops = len(chip.scalar_loops())
        described.scalar_loop_notes = _notes(chip.scalar_loops())
        described.caveats = _notes(chip.caveats())
    return described


def _describe_program(described: KernelReport, kernel: ascend.KernelOp) -> None:
    """Its loops and masks may depend on data, so only a profile has its traffic and its time."""
    lines: dict[str, set[int]] = defaultdict(set)
    steps: dict[object, str] = {}
    for op in kernel.walk():
        if isinstance(op, ascend.CallOp | BoxOp | LookUpOp) and (place := location_of(op)):
            lines[printable(place.file)].add(place.line)
            if isinstance(op, LookUpOp):
                steps[op] = "gather"
            elif isinstance(op, ascend.CallOp) and op.origin and op.origin.data != "store":
                steps[place, op.origin] = op.origin.data.split()[0]
    described.lines = {file: sorted(numbers) for file, numbers in lines.items()}
    described.ops, described.bytes_read, described.bytes_written = [*steps.values()], None, None
    sizes = [prod(op.sizes) for op in kernel.find(ComputeOp)]
    described.sizes, described.tile_elements = [None], max(sizes, default=1)


def _notes(listed: list[tuple[Location | None, str]]) -> list[Note]:
    return [Note(str(place) if place else None, message) for place, message in listed]


def _ascend_tile(kernel: ascend.KernelOp) -> int:
    """The elements in a tile, not counting padding."""
    tile = kernel.tile_limits()
    pairs = zip(kernel.sizes[-2:], (tile.rows, tile.columns), strict=True)
    used = (min(size, extent) if isinstance(size, int) else extent for size, extent in pairs)
    return min(tile.elements, prod(used))
