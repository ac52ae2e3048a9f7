"""Finds the tiles that a kernel may read or write in place, with no copy to or from scratch.

The caller must still check at run time that the view is whole, dense and in bounds, and that no
other argument overlaps its buffer.
"""

from collections.abc import Mapping, Sequence

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import ops_under, root_of, roots_of, written_roots
from hfusion_py.dialect import tile, vec
from hfusion_py.dialect.effects import is_pure
from hfusion_py.dialect.types import is_memref, shape_of
from hfusion_py.dialect.upstream.func import FuncOp


class Placement:
    def __init__(
        self, function: FuncOp, variants: Mapping[vec.LaunchOp, Sequence[vec.KernelOp]]
    ) -> None:
        self._arguments, self._variants = function.args, variants
        self._written = written_roots(ops_under(function.body.block))

    def may_borrow(self, load: tile.LoadOp) -> bool:
        """Whether kernels may read the tile in place: it is in an argument that nothing writes."""
        root = root_of(load.memory)
        return root in self._arguments and root not in self._written

    def may_overlap(self, first: SSAValue, second: SSAValue) -> bool:
        ours, theirs = roots_of(first), roots_of(second)
        are_arguments = all(not roots.isdisjoint(self._arguments) for roots in (ours, theirs))
        return are_arguments or not ours.isdisjoint(theirs)

    def stored_by(self, alloc: Operation | Block) -> tile.StoreOp | None:
        """The store that is this buffer's only reader, if its kernel may write there directly."""
        if not isinstance(alloc, vec.AllocOp) or None in shape_of(alloc.result.type):
            return None
        users = {type(use.operation): use for use in alloc.result.uses}
        if len(list(alloc.result.uses)) != 2 or users.keys() != {vec.LaunchOp, tile.StoreOp}:
            return None
        (launch, number), store = (
            (users[vec.LaunchOp].operation, users[vec.LaunchOp].index),
            users[tile.StoreOp].operation,
        )
        assert isinstance(launch, vec.LaunchOp) and isinstance(store, tile.StoreOp)
        root = root_of(store.memory)
        if store.mask or store.indices or root not in self._arguments:
            return None
        for kernel in self._variants[launch]:
            writers = [use.operation for use in kernel.body.block.args[number].uses]
            if not all(isinstance(op, vec.StoreOp) and not op.combiner for op in writers):
                return None
        op = alloc.next_op
        while op is not None and op is not store and not _may_touch(op, root):
            op = op.next_op
        return store if op is store else None


def _may_touch(op: Operation, root: SSAValue) -> bool:
    memrefs = (value for value in op.operands if is_memref(value.type))
    return bool(op.regions) or (not is_pure(op) and any(root in roots_of(m) for m in memrefs))
