"""Turns a top-k into a reduction, where its k results fit the lanes of one vector."""

from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.walk import cloned
from hfusion_py.lowering.builder import VecBuilder
from hfusion_py.targets.cpu import top_k_fits


def _sorts(kernel: vec.KernelOp) -> list[vec.SortOp]:
    return [op for op in kernel.body_ops() if isinstance(op, vec.SortOp)]


def needs_a_sort(kernel: vec.KernelOp) -> bool:
    """Whether some sort is not a top-k that fits one vector."""
    return not all(
        top_k_fits(abs(op.count or 0), kernel.sizes[-1], vec.tile_of(op.source).element.bits)
        for op in _sorts(kernel)
    )


def with_top_k(kernel: vec.KernelOp) -> vec.KernelOp:
    """The kernel with a `cpu.top_k` for each sort. Ask `needs_a_sort` first."""
    if not _sorts(kernel):
        return kernel
    kernel = cloned(kernel, {})
    for op in _sorts(kernel):
        builder = VecBuilder.at(op)
        best = builder.add(cpu.TopKOp(op, kernel.reduced_shape))
        op.result.replace_all_uses_with(builder.broadcast(best, vec.Shape.FULL))
        kernel.body.block.erase_op(op)
    return kernel
