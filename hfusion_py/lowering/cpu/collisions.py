"""How threads share a kernel in which several points combine into one address.

The colliding axes are cut into a few chunks, whatever the number of threads. Each chunk combines
into a private copy of the buffer, and the copies are then combined in order.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from hfusion_py.analysis.stages import Axes, addresses, colliding_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.reductions import is_ordered
from hfusion_py.targets.cpu import Tuning


class Private(NamedTuple):
    """A scatter's destination, of which each chunk gets a private copy."""

    argument: int
    """The buffer's position among the kernel's data arguments."""
    function: str
    element: Element
    length: int


class Collisions(NamedTuple):
    axes: Axes = Axes()
    """The colliding axes. Within a chunk, one thread walks them in order."""
    chunks: int = 1
    private: Sequence[Private] = ()


def collisions_of(kernel: vec.KernelOp, indices: Sequence[int], tuning: Tuning) -> Collisions:
    users = [op for op in kernel.body_ops() if isinstance(op, vec.MemoryOp)]
    colliding = {op: colliding_axes(kernel, op) for op in users if isinstance(op, vec.ScatterOp)}
    axes, private = Axes().union(*colliding.values()), []
    for op in filter(colliding.get, colliding):
        element = vec.tile_of(op.value).element
        # A scatter that rounds keeps its order, and so numpy's very result.
        rounds = element.is_float and op.combiner not in ("maxf", "minf")
        keeps_order = op.combiner is None or (rounds and op.lookups)
        keeps_order = keeps_order or is_ordered(op.combiner or "", element)
        if keeps_order or sum(other.buffer is op.buffer for other in users) > 1:
            return Collisions(axes)
        length = addresses(kernel, op, indices).stop
        private.append(
            Private(kernel.data_args.index(op.buffer), op.combiner or "", element, length)
        )
    if not private:
        return Collisions(axes)
    sizes = [resolve(size, indices) for size in kernel.sizes]
    held = sum(one.length * one.element.bytes for one in private)
    work = prod(sizes) // max(tuning.least_chunk_points, 2 * held)
    chunks = min(tuning.most_chunks, work, tuning.private_bytes // max(held, 1), sizes[min(axes)])
    return Collisions(axes, chunks, private) if chunks > 1 else Collisions(axes)
