"""When two kernels, or a kernel and a reduction, can share one iteration space."""

from hfusion_py.analysis.access import Affine, Axis, Unprovable, flatten, over, pair_axes
from hfusion_py.analysis.sizes import Size, product
from hfusion_py.lowering.fusion.graph import Kernel

MAX_REDUCTIONS = 12
"""A streamed kernel recomputes its body for each dependent reduction, so their number is capped."""

CYCLE = "its users depend on each other, and fusing it into all of them would make a cycle"
SPACES = "its users walk different iteration spaces"
STREAMS = "one kernel would read and write more arrays than the target allows"
REDUCTIONS = f"one kernel would hold more than {MAX_REDUCTIONS} reductions"


def merge(
    ours: Kernel,
    our_index: Affine,
    theirs: Kernel,
    their_index: Affine,
    reduced_count: Size | None,
    max_streams: int,
) -> str | None:
    """Makes one kernel of two, in which the two indices are the same; or says why not.

    `reduced_count` is set where the indexed value comes from a reduction of that many elements.
    """
    if len(ours.streams | theirs.streams) + len(ours.writes) + len(theirs.writes) > max_streams:
        return STREAMS
    if ours.reductions + theirs.reductions > MAX_REDUCTIONS:
        return REDUCTIONS
    if ours.must_stay_before(theirs) or theirs.must_stay_before(ours):
        return CYCLE
    try:
        pairs = pair_axes(our_index, their_index)
        our_rest, their_rest = ours.axes_outside(our_index), theirs.axes_outside(their_index)
        if our_rest and their_rest:
            pairs += pair_axes(flatten(over(our_rest)), flatten(over(their_rest)))
    except Unprovable:
        return SPACES
    if bool(our_rest) != bool(their_rest):
        # The smaller kernel can be only the larger one's work for each row.
        rest = our_rest or their_rest
        if their_rest:
            ours, theirs, pairs = theirs, ours, [(b, a) for a, b in pairs]
        if theirs.reduced or not _can_reduce(ours, rest, reduced_count):
            return SPACES
        mark_reduced(rest)
    elif ours.reduced and theirs.reduced and any(a.reduced != b.reduced for a, b in pairs):
        return SPACES
    for kept, replaced in pairs:
        kept.reduced |= replaced.reduced
        replaced.parts = (kept,)
    ours.absorb(theirs)
    return None


def _can_reduce(kernel: Kernel, axes: list[Axis], count: Size | None) -> bool:
    if kernel.reduced:
        return kernel.reduced == axes
    return product(axis.size for axis in axes) == count


def mark_reduced(axes: list[Axis]) -> None:
    for axis in axes:
        axis.reduced = True


def reduction_obstacle(kernel: Kernel, index: Affine, count: Size) -> str | None:
    """Why `kernel` cannot compute a reduction of `count` elements that it reads at `index`."""
    if kernel.reductions >= MAX_REDUCTIONS:
        return REDUCTIONS
    rest = kernel.axes_outside(index)
    if not rest and not kernel.reduced:
        return None
    if count != 0 and _can_reduce(kernel, rest, count) and product(a.size for a in rest) == count:
        return None
    if kernel.reduced:
        return "its user reduces over other axes"
    return "its user would repeat the reduction along a broadcast"
