"""Lowers a function, and reads the facts off the result."""

from collections import defaultdict
from math import prod

from xdsl.dialects.builtin import ModuleOp, StringAttr

from hfusion_py.backends.numpy.steps import Code, Scratch
from hfusion_py.dialect import vec
from hfusion_py.dialect.func import FuncOp
from hfusion_py.dialect.locations import location_of
from hfusion_py.lowering import cpu_tiles
from hfusion_py.lowering.to_vec import BOUNDARY
from hfusion_py.passes.modules import is_lowered
from hfusion_py.pipeline import lower_for, simplify_for
from hfusion_py.report import traffic
from hfusion_py.report.data import Boundary, Buffer, Facts, KernelReport
from hfusion_py.report.graph import SourceOps, make_graph
from hfusion_py.report.report import Report
from hfusion_py.targets import Target


def make_report(module: ModuleOp, entry: FuncOp, target: Target) -> Report:
    """Takes `module` to tiled `vec` on the way."""
    simplify_for(module, entry, target)
    source = SourceOps(entry)
    unfused = None if is_lowered(module) else traffic.total(map(traffic.of_op, entry.body.ops))
    lower_for(module, entry, target)

    kernels, host = vec.kernels_of(module), list(entry.body.ops)
    launched = [kernels[op.kernel_names[0]] for op in host if isinstance(op, vec.LaunchOp)]
    described = [_describe(kernel, target) for kernel in launched]
    moved = [count for k in described for count in (k.bytes_read, k.bytes_written)]
    facts = Facts(
        entry=entry.sym_name.data,
        target=target.name,
        kernels=described,
        boundaries=[
            Boundary(str(location_of(op)), reason.data, kernel.sym_name.data)
            for kernel in launched
            for op in kernel.body_ops()
            if isinstance(reason := op.attributes.get(BOUNDARY), StringAttr)
        ],
        host_ops=[op.name for op in host if traffic.touches_data(op)],
        bytes_unfused=unfused,
        bytes_fused=traffic.total([*moved, *map(traffic.of_op, host)]),
    )
    return Report(facts, make_graph(entry, kernels, source))


def _describe(kernel: vec.KernelOp, target: Target) -> KernelReport:
    ops = list(kernel.body_ops())
    lines: dict[str, set[int]] = defaultdict(set)
    for op in ops:
        is_work = isinstance(op, vec.TileOp | vec.StoreOp) and not isinstance(op, vec.ConstantOp)
        if is_work and (place := location_of(op)):
            lines[place.file].add(place.line)
    elements, buffers = _cpu_tile(kernel)
    return KernelReport(
        name=kernel.sym_name.data,
        lines={file: sorted(numbers) for file, numbers in lines.items()},
        sizes=[size if isinstance(size, int) else None for size in kernel.sizes],
        reduced_axes=list(kernel.reduced),
        sweeps=max(1, sum(isinstance(op, vec.SweepOp) for op in ops)),
        ops=[
            op.function if isinstance(op, vec.MapOp) else op.name.removeprefix("vec.")
            for op in ops
            if isinstance(op, vec.MapOp | vec.CastOp | vec.ReduceOp | vec.IotaOp)
        ],
        bytes_read=traffic.read_by(kernel),
        bytes_written=traffic.written_by(kernel),
        tile_elements=elements,
        scratch_bytes=sum(buffer.bytes for buffer in buffers),
        buffers=buffers,
    )


def _cpu_tile(kernel: vec.KernelOp) -> tuple[int, list[Buffer]]:
    """The tile and the scratch of the numpy backend; with a dynamic size, the most they can be."""
    most = kernel.tile_elements or 1
    extents = [size if isinstance(size, int) else most for size in kernel.sizes]
    if all(isinstance(size, int) for size in kernel.sizes):
        extents = cpu_tiles.extents(kernel, extents, transposing=cpu_tiles.is_transposing(kernel))
    rooms: dict[tuple[str, int], int] = defaultdict(int)
    for register in Code(kernel).registers:
        if isinstance(register, Scratch):
            elements = min(most, prod(extents[axis] for axis in register.axes))
            rooms[register.room] = max(rooms[register.room], elements * register.dtype.itemsize)
    buffers = [Buffer(f"{kind}{number}", size) for (kind, number), size in rooms.items()]
    return min(most, prod(extents)), buffers
