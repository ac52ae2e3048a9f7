"""The host ops in Python: allocations, size checks and kernel launches.

With these added to its handlers, the reference interpreter runs a lowered host function.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import ops_under, written_operands, written_roots
from hfusion_py.dialect import vec
from hfusion_py.dialect.layouts import strided_layout, strides_at
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.types import element_of, is_memref
from hfusion_py.dialect.upstream import memref
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.numerics.elements import Array
from hfusion_py.reference.frame import Frame, Handler
from hfusion_py.reference.handlers import HANDLERS
from hfusion_py.runtime.launches import Bind, CompileLaunch, Run, check_views, variants_of
from hfusion_py.runtime.memory import allocator, require_memory, span_bytes, underlying

KEPT_SIZES = 128
"""How many sets of sizes stay cached."""


class CallSite:
    """A `vec.launch`, with the kernels that it names."""

    def __init__(
        self, op: vec.LaunchOp, variants: list[vec.KernelOp], memrefs: set[SSAValue]
    ) -> None:
        """`memrefs` has the function's memref arguments."""
        self.variants, count = variants, len(variants[0].index_args)
        self.indices, self.data = [*op.arguments[:count]], op.arguments[count:]
        self.indices += [op.guard.condition] if op.guard else []  # It too comes from sizes alone.
        self.gapped = {v for v in self.data if v in memrefs and strided_layout(v.type)}
        """The arrays that a kernel gets as flat memory, with the gaps of their layout."""
        written = set[SSAValue]().union(*(kernel.written() for kernel in variants))
        passed = (zip(kernel.data_args, self.data, strict=True) for kernel in variants)
        self.written = [value for pairs in passed for buffer, value in pairs if buffer in written]
        for value in self.written:
            if not (value in memrefs or isinstance(value.owner, vec.AllocOp | memref.AllocOp)):
                raise error_at(op, "a kernel may write only memrefs and new buffers")

    def length(self, value: SSAValue, shape: tuple[int, ...]) -> int:
        """How many elements of this operand a kernel may address."""
        if value in self.gapped and all(shape):
            return span_bytes(shape, strides_at(strided_layout(value.type) or (), shape), 1)
        return prod(shape)


class HostOps:
    """Each op comes in two parts: what needs only sizes, and what is left for each call."""

    def __init__(self, module: ModuleOp, function: FuncOp, compile_launch: CompileLaunch) -> None:
        kernels, block = vec.kernels_of(module), function.body.block
        memrefs: set[SSAValue] = {value for value in function.args if is_memref(value.type)}
        self.launches = {
            op: CallSite(op, variants_of(op, kernels), memrefs)
            for op in ops_under(block)
            if isinstance(op, vec.LaunchOp)
        }
        self.handlers: dict[type[Operation], Handler] = {
            **HANDLERS,
            vec.AllocOp: lambda op, frame: [plan_alloc(op, tuple(frame.ints(op.indices)))()],
            vec.LaunchOp: self._launch,
            vec.LayoutOp: _layout,
        }
        self.written = written_roots(ops_under(block), self.written_by)
        self.compile_launch = compile_launch
        self._binders: dict[vec.LaunchOp, Bind] = {}

    def written_by(self, op: Operation) -> Sequence[SSAValue]:
        return self.launches[op].written if isinstance(op, vec.LaunchOp) else written_operands(op)

    def binder(self, op: vec.LaunchOp) -> Bind:
        """Compiles the launch's kernels on first use, and caches them."""
        if op not in self._binders:
            bind = self.compile_launch(self.launches[op].variants)
            self._binders[op] = lru_cache(KEPT_SIZES)(bind)
        return self._binders[op]

    def plan_launch(
        self, op: vec.LaunchOp, indices: tuple[int, ...], shapes: Sequence[tuple[int, ...]]
    ) -> Run:
        """Checks that the kernel stays inside data of these shapes, and tiles it."""
        launch = self.launches[op]
        if op.guard:
            if bool(indices[-1]) != op.guard.expected:
                return lambda *data: None
            indices = indices[:-1]
        lengths = list(map(launch.length, launch.data, shapes))
        for variant in launch.variants:
            check_views(variant, indices, lengths)
        run = self.binder(op)(indices)
        return (lambda *data: run(*map(underlying, data))) if launch.gapped else run

    def _launch(self, op: vec.LaunchOp, frame: Frame) -> Sequence[Array]:
        launch = self.launches[op]
        data = [
            frame[v] if v in launch.gapped else np.require(frame[v], requirements=("C", "A"))
            for v in launch.data
        ]
        self.plan_launch(op, tuple(frame.ints(launch.indices)), [a.shape for a in data])(*data)
        return ()


def plan_alloc(op: vec.AllocOp, shape: tuple[int, ...]) -> Callable[[], Array]:
    element = element_of(op.result.type)
    if min(shape, default=0) < 0 or (
        0 in shape and prod(max(size, 1) for size in shape) * element.bytes >= 1 << 62
    ):
        raise error_at(op, f"there is no array of shape {shape}")
    require_memory(size := prod(shape) * element.bytes, "this tensor", location_of(op))
    return partial(allocator(size), shape, element.dtype)


def _layout(op: vec.LayoutOp, frame: Frame) -> Sequence[Array]:
    view = frame.view(op.source)
    return [np.array(number, np.int64) for number in (view.offset - view.origin, *view.strides)]
