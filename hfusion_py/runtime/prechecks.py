"""Runs a kernel's index checks ahead of the kernel, before the call has written anything.

`cache[slots] = rows` must leave the cache alone if the last slot is out of bounds. Copying the
cache to undo the write would cost far more than reading `slots` twice.
"""

from collections.abc import Container

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, SSAValue

from hfusion_py.analysis.stages import varying_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import live_ops
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.dialect.walk import cloned
from hfusion_py.runtime.launches import Bind, CompileLaunch, Run


def checks_indices(kernel: vec.KernelOp) -> bool:
    return any(isinstance(op, vec.IndexOp) for op in kernel.body_ops())


def compile_precheck(
    kernel: vec.KernelOp, unready: Container[SSAValue], compile_launch: CompileLaunch
) -> Bind | None:
    """Compiles a copy of the kernel that has the same arguments, and only its index checks.

    Returns None if the checks need a reduction, or an argument in `unready`, which holds those that
    are not yet computed at the first write.
    """
    passed_over = vec.WriteOp | vec.SweepOp | vec.YieldOp
    ops = live_ops(op for op in kernel.body_ops() if not isinstance(op, passed_over))
    defined = {*kernel.body.block.args, *(result for op in ops for result in op.results)}
    for op in ops:
        is_plain = isinstance(op, _PLAIN) and defined.issuperset(op.operands)
        if not is_plain or any(value in unready for value in op.operands):
            return None

    old, rank = kernel.body.block, len(kernel.sizes)
    block = Block(arg_types=[*[IndexType()] * rank, *old.arg_types])
    values: dict[SSAValue, SSAValue] = dict(zip(old.args, block.args[rank:], strict=True))
    block.add_ops(cloned(op, values) for op in ops)
    checks = vec.KernelOp("checks", [None] * rank, [], block)
    bind, axes = compile_launch([checks]), varying_axes(kernel)
    walked = frozenset[int]().union(*(axes[op.results[0]] for op in ops))

    def bind_all(indices: tuple[int, ...]) -> Run:
        sizes = [resolve(size, indices) for size in kernel.sizes]
        return bind(
            (*(n if axis in walked else min(n, 1) for axis, n in enumerate(sizes)), *indices)
        )

    return bind_all


_PLAIN = (
    *(vec.BroadcastOp, vec.CastOp, vec.ConstantOp, vec.GatherOp, vec.IndexOp),
    *(vec.IotaOp, vec.LoadOp, vec.MapOp, vec.PickOp, vec.TapOp, vec.ReinterpretOp),
)
