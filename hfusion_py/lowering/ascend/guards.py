"""Completes the guards of boxed kernels once their tiles are known, and folds static ones."""

from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from hfusion_py.dialect import vec
from hfusion_py.dialect.builder import Builder
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.types import INDEX
from hfusion_py.dialect.upstream import arith
from hfusion_py.lowering.ascend.tiles import tile_of
from hfusion_py.passes.modules import detach


def settle_guards(module: ModuleOp) -> None:
    launches = [op for op in module.walk() if isinstance(op, vec.LaunchOp)]
    guarded, kernels = [op for op in launches if op.guard], vec.kernels_of(module)
    for launch in guarded:
        last = kernels.get(launch.kernel_names[-1])
        if last and last.is_resident and vec.box_in(last.body.block):
            _require_room(launch, last)
    blocks = {launch.parent: None for launch in guarded if launch.parent}
    for launch in guarded:
        if launch.guard and (is_true := _constant(launch.guard.condition)) is not None:
            if bool(is_true) == launch.guard.expected:
                launch.guard = None
            else:
                launches.remove(launch)
                Rewriter.erase_op(launch)
    used = {name for launch in launches for name in launch.kernel_names}
    for name in {name for launch in guarded for name in launch.kernel_names} - used:
        detach(kernels[name])
    for block in blocks:
        erase_dead(block)


def _constant(value: SSAValue) -> int | None:
    return int(value.owner.array) if isinstance(value.owner, arith.ConstantOp) else None


def _require_room(launch: vec.LaunchOp, kernel: vec.KernelOp) -> None:
    """Adds to the condition that the tile holds the rows, since there is no streamed form."""
    assert launch.guard and launch.parent
    old, rows, most = launch.guard.condition, kernel.sizes[0], tile_of(kernel).rows
    size = rows if isinstance(rows, int) else launch.arguments[kernel.index_args.index(rows)]
    if size <= most if isinstance(size, int) else _bounds(old, size, most):
        return
    users = [op for op in launch.parent.ops if isinstance(op, vec.LaunchOp) and old in op.operands]
    builder = Builder(launch.parent)
    builder.before, builder.location = users[0], launch.location
    if isinstance(size, int):
        new = builder.add(arith.ConstantOp.of(0, i1))
    else:
        fits = arith.CmpiOp(size, builder.add(arith.ConstantOp.of(most, INDEX)), "sle")
        new = builder.add(arith.AndIOp(old, builder.add(fits)))
    for user in users:
        user.guard = user.guard and user.guard._replace(condition=new)


def _bounds(condition: SSAValue, size: SSAValue, most: int) -> bool:
    """Whether the condition says already that `size` is at most `most`."""
    op = condition.owner
    if isinstance(op, arith.AndIOp):
        return any(_bounds(one, size, most) for one in op.operands)
    if not (isinstance(op, arith.CmpiOp) and op.predicate == "sle" and op.operands[0] is size):
        return False
    return (bound := _constant(op.operands[1])) is not None and bound <= most
