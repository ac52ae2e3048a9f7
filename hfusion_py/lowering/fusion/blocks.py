"""One kernel for reductions along different axes of small blocks, such as a batch of matrices.

A kernel reduces over one set of axes, so normalising the rows and the columns of each matrix in
turn takes a kernel for each step. If a whole matrix fits a tile, a boxed kernel can do them all.
That may depend on the sizes of a call, so the first plan stays, and the host chooses.
"""

from collections.abc import Hashable, Iterator
from difflib import SequenceMatcher

from xdsl.ir import Block

from hfusion_py.lowering.fusion.graph import Kernel
from hfusion_py.lowering.fusion.placement import reduces_in_blocks
from hfusion_py.lowering.fusion.plan import Plan, make_plan


def plan_in_blocks(block: Block, plan: Plan) -> Plan | None:
    """The second plan, if it is better and can share the first one's host ops and buffers."""
    kernels = plan.kernels
    if not plan.target.boxes or sum(bool(kernel.reduced) for kernel in kernels) < 2:
        return None
    other = make_plan(block, plan.shapes, plan.target, blocks=True)
    is_alike = (other.aliases, other.in_place) == (plan.aliases, plan.in_place)
    is_plain = len(plan.tail) == 1 and all(map(_launches_last, (plan, other)))
    blocks = [kernel for kernel in other.kernels if kernel.is_block]
    is_unordered = not any(axis.direction for kernel in blocks for axis in kernel.axes)
    # A reduction may have joined its kernel before that became a block.
    instances = (instance for kernel in blocks for instance in kernel.instances())
    is_plain &= all(reduces_in_blocks(one.op) for one in instances if one.reduced)
    # With no batch to work across, a boxed kernel is slow, and must save more than one launch.
    has_batch = all(len(kernel.axes) > len(kernel.reduced) for kernel in blocks)
    saves = len(kernels) - len(other.kernels) > (not has_batch)
    return other if blocks and is_alike and is_plain and is_unordered and saves else None


def _launches_last(plan: Plan) -> bool:
    kinds = [isinstance(unit, Kernel) for unit in plan.running]
    return kinds == sorted(kinds)


def differences(plan: Plan, other: Plan) -> Iterator[tuple[bool, list[Kernel], list[Kernel]]]:
    """The kernels of the two plans in runs: whether they are the same, and each plan's."""

    def work(kernel: Kernel) -> Hashable:
        ops = frozenset(instance.op for instance in kernel.instances())
        return ops, tuple(write.read.value for write in kernel.writes), kernel.is_block

    ours, theirs = plan.kernels, other.kernels
    matcher = SequenceMatcher(None, [*map(work, ours)], [*map(work, theirs)], autojunk=False)
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        yield kind == "equal", ours[start:end], theirs[other_start:other_end]
