"""Merges two kernels into one iteration space, or says why they must stay apart.

Both kernels touch some value. Their axes are paired so that they touch the same element of it at
each point, and an axis is split in two where that helps: [4096] pairs with [64, 64].
"""

from hfusion_py.analysis.access import Affine, Axis, Unprovable, flatten, over, pair_axes
from hfusion_py.analysis.sizes import Size, divide, estimate, product
from hfusion_py.lowering.fusion.graph import Kernel

MAX_REDUCTIONS = 12
"""A streamed kernel recomputes its body for each dependent reduction, so their number is capped."""

_MOST_SHARES = 4
_SHORT_ROW = 1 << 14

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
    """Merges the kernels so that the two indices coincide. Gives the reason if it cannot.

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
        # One kernel has extra axes. The other can join it only as work done once for each row.
        rest = our_rest or their_rest
        if their_rest:
            ours, theirs, pairs = theirs, ours, [(b, a) for a, b in pairs]
        is_row = _can_reduce(ours, rest, reduced_count) or _is_short_row(ours, rest)
        if theirs.reduced or not is_row:
            return SPACES
    elif ours.reduced and theirs.reduced and any(a.reduced != b.reduced for a, b in pairs):
        return SPACES
    else:
        rest = []
    if not all(_can_be_one(*pair) for pair in pairs):
        return SPACES
    mark_reduced(rest)
    for kept, replaced in pairs:
        kept.reduced |= replaced.reduced
        kept.collides |= replaced.collides
        kept.slid_by = kept.slid_by or replaced.slid_by
        kept.direction = kept.direction or replaced.direction
        replaced.parts = (kept,)
    ours.absorb(theirs)
    return None


def _can_be_one(a: Axis, b: Axis) -> bool:
    collides, reduced = a.collides or b.collides, a.reduced or b.reduced
    return a.direction * b.direction >= 0 and not (collides and reduced)


def _can_reduce(kernel: Kernel, axes: list[Axis], count: Size | None) -> bool:
    if kernel.reduced:
        return kernel.reduced == axes
    return bool(count and shares_of(axes, count)) and not any(axis.collides for axis in axes)


def _is_short_row(kernel: Kernel, axes: list[Axis]) -> bool:
    """Whether these axes are short enough to treat as reduced, though nothing reduces them."""
    is_short = estimate(product(axis.size for axis in axes)) <= _SHORT_ROW
    is_free = not kernel.reduced and not any(axis.collides for axis in axes)
    return is_short and is_free and kernel.axes[-len(axes) :] == axes


def shares_of(axes: list[Axis], count: Size) -> int | None:
    """`count` divided by the number of points in `axes`, if that is a small whole number."""
    shares = divide(count, product(axis.size for axis in axes))
    return shares if isinstance(shares, int) and 0 < shares <= _MOST_SHARES else None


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
    if rest and _can_reduce(kernel, rest, count) and shares_of(rest, count):
        return None
    if kernel.reduced:
        return "its user reduces over other axes"
    return "its user would repeat the reduction along a broadcast"
