"""Runs consecutive launches strip by strip, so that a large array between them never exists whole.

`((x[:, None] - c) ** 2).sum(-1).argmin(1)` is two kernels with a matrix between them. Both walk it
row by row, so they can take turns on a few megabytes of it.

Each kernel is cut along the outermost axis of what it stores, into the same number of *parts*. The
parts of a buffer lie one *pitch* apart. That is valid if, of each buffer that is written, every
kernel touches only its own part. A strip is a run of parts.

A stencil also reads the start of the next part. A kernel that writes only temporaries may compute
that *halo* too, and the next strip computes it again.
"""

from collections.abc import Callable, Iterable, Sequence
from math import gcd, prod
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.stages import addresses
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import int_array
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.dialect.walk import cloned
from hfusion_py.numerics.counts import ceil_div
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.host_ops import CallSite, HostOps
from hfusion_py.runtime.launches import CompileLaunch, check_views
from hfusion_py.runtime.memory import aligned_empty
from hfusion_py.runtime.prechecks import checks_indices

LARGE_BYTES = 16 << 20
"""A larger temporary is worth compiling its kernels twice: for a strip, and for the last one."""
STRIP_BYTES = 8 << 20
"""Of all the temporaries together."""
_MOST_LAUNCHES = 8
_HALOS_IN_A_STRIP = 4
"""At least, so that little is computed twice."""

Sized = tuple[vec.AllocOp | vec.LaunchOp, tuple[int, ...]]
"""An allocation with its shape, or a launch with its index arguments."""


class _Cut(NamedTuple):
    """A launch whose points along `axis` can run in any order."""

    site: CallSite
    indices: tuple[int, ...]
    sizes: list[int]
    axis: int
    operands: list[tuple[int, int]]
    """The number of a data argument, and its stride along the axis. The launch's own come first,
    and then again those that are read with a further stride, as in `x[:, None] - x`."""
    rows: int = 0
    """The points along the axis in one part."""
    halo: int = 0
    """And those after the last part."""

    @property
    def strides(self) -> list[tuple[SSAValue, int]]:
        return [(self.site.data[number], stride) for number, stride in self.operands]

    @property
    def pitches(self) -> list[tuple[SSAValue, int]]:
        return [(value, stride * self.rows) for value, stride in self.strides]

    def kernels(self, count: int) -> list[vec.KernelOp]:
        """Its variants for the first `count` parts, which take `operands`."""
        sizes = self.sizes.copy()
        sizes[self.axis] = self.rows * count + self.halo
        kernels = [cloned(kernel, {}) for kernel in self.site.variants]
        for kernel in kernels:
            kernel.static_sizes, block = int_array(sizes), kernel.body.block
            for number, _ in self.operands[len(self.site.data) :]:
                block.insert_arg(kernel.data_args[number].type, len(block.args))
            for op, number in _accesses(kernel):
                stride = resolve(op.view.strides[self.axis], self.indices)
                own = kernel.data_args[self.operands.index((number, stride))]
                op.operands[op.operands.index(op.buffer)] = own
        return kernels


def _accesses(kernel: vec.KernelOp) -> list[tuple[vec.MemoryOp, int]]:
    """Each with the number of its buffer among the data arguments."""
    ops = (op for op in kernel.body_ops() if isinstance(op, vec.MemoryOp))
    return [(op, kernel.data_args.index(op.buffer)) for op in ops]


def _cut(site: CallSite, indices: tuple[int, ...]) -> _Cut | None:
    """None also if the launch could refuse the call, after earlier strips have written results."""
    first = site.variants[0]
    sizes = [resolve(size, indices) for size in first.sizes]
    ops = [op for kernel in site.variants for op in kernel.body_ops()]
    writes = [op for op in ops if isinstance(op, vec.WriteOp)]
    axes = [axis for axis, size in enumerate(sizes) if size > 1 and axis not in first.reduced]
    if not (axes and writes) or min(sizes) < 1 or site.gapped or checks_indices(first):
        return None
    axis = max(axes, key=lambda axis: resolve(writes[0].view.strides[axis], indices))
    if not all(_can_shift(op, axis, indices) for op in ops if isinstance(op, vec.ViewOp)):
        return None
    accesses = (access for kernel in site.variants for access in _accesses(kernel))
    pairs = sorted({(number, resolve(op.view.strides[axis], indices)) for op, number in accesses})
    own = [(number, dict(pairs).get(number, 0)) for number in range(len(site.data))]
    return _Cut(site, indices, sizes, axis, own + [pair for pair in pairs if pair not in own])


def _can_shift(op: vec.ViewOp, axis: int, indices: tuple[int, ...]) -> bool:
    """Whether the op does its work for later points if its buffer starts later."""
    stride = resolve(op.view.strides[axis], indices)
    match op:
        case vec.IotaOp():
            return stride == 0
        case vec.LoadOp() | vec.GatherOp():
            return stride >= 0
        case vec.StoreOp() | vec.ScatterOp():
            return stride > 0 and op.combiner is None
    return False


class _Layout(NamedTuple):
    """Of a buffer that is written, in elements."""

    pitch: int
    halo: int


class Strips(NamedTuple):
    cuts: dict[Operation, _Cut]
    parts: int
    temporaries: dict[SSAValue, _Layout]
    """The buffers that nothing else uses."""

    def covers(self, op: Operation) -> bool:
        return op in self.cuts or (isinstance(op, vec.AllocOp) and op.result in self.temporaries)

    def ends_with(self, op: Operation) -> bool:
        return op is next(reversed(self.cuts))

    def plan(
        self, compile_launch: CompileLaunch, shape_of: Callable[[SSAValue], tuple[int, ...]]
    ) -> Callable[[Callable[[SSAValue], Array]], None]:
        """Gives a function that runs all the launches, given a way to find the other buffers."""
        for cut in self.cuts.values():
            for kernel in cut.site.variants:
                check_views(kernel, cut.indices, [prod(shape_of(v)) for v in cut.site.data])
        held = sum(one.pitch * element_of(v.type).bytes for v, one in self.temporaries.items())
        least = max(ceil_div(_HALOS_IN_A_STRIP * cut.halo, cut.rows) for cut in self.cuts.values())
        strips = ceil_div(self.parts, max(STRIP_BYTES // max(held, 1), least, 1))
        count = ceil_div(self.parts, strips)
        launches = {
            n: [
                (compile_launch(cut.kernels(n))(cut.indices), cut.pitches)
                for cut in self.cuts.values()
            ]
            for n in {count, self.parts % count or count}
        }

        def run_strips(find: Callable[[SSAValue], Array]) -> None:
            own = {
                value: aligned_empty((count * pitch + halo,), element_of(value.type).dtype)
                for value, (pitch, halo) in self.temporaries.items()
            }

            def strip_of(value: SSAValue, start: int) -> Array:
                if value in own:
                    return own[value]
                return find(value).reshape(-1)[start:] if start else find(value)

            for part in range(0, self.parts, count):
                for run, pitches in launches[min(count, self.parts - part)]:
                    run(*(strip_of(value, part * pitch) for value, pitch in pitches))

        return run_strips


def _in_parts(cuts: dict[Operation, _Cut], parts: int, inner: set[SSAValue]) -> Strips | None:
    """From the last launch back, each takes the pitch with which its result is read."""
    divided: dict[Operation, _Cut] = {}
    read: dict[SSAValue, int] = {}
    layouts: dict[SSAValue, _Layout] = {}
    for op, cut in reversed(cuts.items()):
        size = cut.sizes[cut.axis]
        written = [(value, stride) for value, stride in cut.strides if value in cut.site.written]
        wanted = (read[value] // stride for value, stride in written if stride and value in read)
        rows = next(wanted, size // parts)
        halo = size - rows * parts
        if rows < 1 or halo < 0 or (halo and not inner.issuperset(cut.site.written)):
            return None
        divided[op] = cut._replace(rows=rows, halo=halo)
        read |= divided[op].pitches
        for value, stride in written:
            layout = _Layout(stride * rows, stride * halo)
            if layouts.setdefault(value, layout) != layout:
                return None
    layouts = dict.fromkeys(inner, _Layout(0, 0)) | layouts
    if not all(_keeps_to_its_part(cut, layouts) for cut in divided.values()):
        return None
    return Strips(dict(reversed(divided.items())), parts, {v: layouts[v] for v in inner})


def _keeps_to_its_part(cut: _Cut, layouts: dict[SSAValue, _Layout]) -> bool:
    for kernel in cut.kernels(1):
        for op, number in _accesses(kernel):
            value, pitch = cut.pitches[number]
            if (layout := layouts.get(value)) is not None:
                touched, end = addresses(kernel, op, cut.indices), layout.pitch + layout.halo
                if pitch != layout.pitch or not 0 <= touched.start <= touched.stop <= end:
                    return False
    return True


def _divide(cuts: dict[Operation, _Cut], inner: set[SSAValue]) -> Strips | None:
    """As finely as the results allow, or else as every launch does."""
    sizes = {op: cut.sizes[cut.axis] for op, cut in cuts.items()}
    exact = [size for op, size in sizes.items() if not inner.issuperset(cuts[op].site.written)]
    counts = dict.fromkeys([gcd(*exact), gcd(*sizes.values())])
    return next(filter(None, (_in_parts(cuts, n, inner) for n in counts if n > 1)), None)


def is_large(op: vec.AllocOp, shape: Sequence[int]) -> bool:
    return prod(shape) * element_of(op.result.type).bytes > LARGE_BYTES


def find_strips(
    host: HostOps, upcoming: Iterable[Sized], users_of: Callable[[SSAValue], set[Operation]]
) -> Strips | None:
    """The longest run of these ops that holds every use of the first, which is an allocation."""
    cuts: dict[Operation, _Cut] = {}
    users: dict[SSAValue, set[Operation]] = {}
    large: list[SSAValue] = []
    best = None
    for op, numbers in upcoming:
        if isinstance(op, vec.AllocOp):
            users[op.result] = users_of(op.result)
            large += [op.result] * is_large(op, numbers)
            if not all(isinstance(user, vec.LaunchOp) for user in users[large[0]]):
                return None
            continue
        cut = None if op.guard else _cut(host.launches[op], numbers)
        if cut is None or len(cuts) == _MOST_LAUNCHES:
            break
        cuts[op] = cut
        inner = {value for value in users if users[value] <= cuts.keys()}
        if any(value in inner and op in users[value] for value in large):
            if (strips := _divide(cuts, inner)) is None:
                break
            if large[0] in inner:
                best = strips
    return best
