"""The tile and the scratch of a kernel on a CPU, as each backend has them."""

from collections import defaultdict
from math import prod

from hfusion_py.backends.numpy.steps import Code, Scratch
from hfusion_py.dialect import cpu, vec
from hfusion_py.lowering.cpu import tiles as cpu_tiles

Tile = tuple[int, list[tuple[str, int]]]
"""Its elements, and the name and the bytes of each part of a thread's scratch."""


def native_tile(chosen: cpu.Specialization) -> Tile:
    _, tasks, scratch = chosen
    slots = [(f"slot{n}", scratch.slot_bytes) for n in range(scratch.slots)]
    blocks = [(f"block{n}", scratch.block_bytes) for n in range(scratch.blocks)]
    if chosen.code.variant.is_split:  # Every piece has slots, which is too many to list.
        slots = [("slots", scratch.slots * scratch.slot_bytes)]
    return prod(tasks.extents), slots + blocks


def native_loops(chosen: cpu.Specialization) -> str:
    """`16 lanes, long sums, spills 1; 64 tasks of 8x4096`."""
    code, tasks, _ = chosen
    flags = [entry.replace("_", " ") for entry in cpu.entries(code.variant) if "=" not in entry]
    kinds = [type(op) for op in code.kernel.body_ops()]
    counts = {"spills": kinds.count(cpu.SpillOp), "prefetches": kinds.count(cpu.PrefetchOp)}
    counts |= {str(path): len(code.taking(path)) for path in cpu.Path}
    words = [f"{code.variant.lanes} lanes", *flags, *(f"{w} {n}" for w, n in counts.items() if n)]
    count, box = tasks.tiles * tasks.pieces, "x".join(map(str, tasks.extents))
    return f"{', '.join(words)}; {count:,} task{'s' * (count != 1)} of {box}"


def numpy_tile(kernel: vec.KernelOp) -> Tile:
    """With a dynamic size, the most that the tile and the scratch can be."""
    most = kernel.tile_elements or 1
    extents = [size if isinstance(size, int) else most for size in kernel.sizes]
    if all(isinstance(size, int) for size in kernel.sizes):
        extents = cpu_tiles.extents(kernel, extents, transposing=cpu_tiles.is_transposing(kernel))
    # A tile that holds whole rows has room for only so many values of one for each row.
    reduced = {axis: kernel.sizes[axis] for axis in kernel.reduced if kernel.is_resident}
    whole = {axis: size for axis, size in reduced.items() if isinstance(size, int) and size}
    slots: dict[tuple[str, int], int] = defaultdict(int)
    for register in Code(kernel).registers:
        if isinstance(register, Scratch):
            across = prod(size for axis, size in whole.items() if axis not in register.axes)
            elements = min(most // across, prod(extents[axis] for axis in register.axes))
            slots[register.slot] = max(slots[register.slot], elements * register.dtype.itemsize)
    return min(most, prod(extents)), [(f"{kind}{n}", size) for (kind, n), size in slots.items()]
