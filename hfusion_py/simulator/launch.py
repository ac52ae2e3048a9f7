"""Passes a kernel its arguments, in a file that both processes map. user/launch.h reads them."""

import numbers
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hfusion_py.errors import HFusionError
from hfusion_py.simulator.process import Executable
from hfusion_py.simulator.profile import Profile

UNTOUCHED = 0xCD
"""Fills memory that nothing has written."""
_GUARD_BYTES = 1 << 17
"""At least a page of this many lies between arrays, and cannot be touched."""


class Role(IntEnum):
    """`npu_model::Role`. The last two start uninitialised, and an output must not stay so."""

    INPUT = 0
    IN_OUT = 1
    OUTPUT = 2
    SCRATCH = 3


@dataclass(eq=False)
class Region:
    """An array, as global memory."""

    name: str
    data: NDArray[np.uint8]
    role: Role
    item_bytes: int = 0
    """0 for plain bytes, which may be read as any type."""
    padding: int = 0
    """What follows the array. A kernel that touches it gets a warning."""
    offset: int = 0

    @staticmethod
    def of(name: str, value: Any, role: Role | None = None) -> "Region":
        if not isinstance(value, np.ndarray):
            data = np.frombuffer(value.tobytes() if isinstance(value, np.void) else value, np.uint8)
        elif value.flags.c_contiguous and value.dtype.isnative and not value.dtype.hasobject:
            data = np.asarray(value).reshape(-1).view(np.uint8)
        else:
            message = f"'{name}' is not an array of plain numbers in C order"
            raise HFusionError(message, hint="use np.ascontiguousarray")
        if role is None:
            role = Role.IN_OUT if data.flags.writeable else Role.INPUT
        item_bytes = value.itemsize if isinstance(value, np.ndarray) else 0
        return Region(name, data, role, item_bytes, padding=-data.size % 32 + 32)  # As aclrtMalloc.

    @property
    def end(self) -> int:
        return self.offset + self.data.size


class TensorList:
    """What `ListTensorDesc` reads: a table of the members' shapes, and then of their offsets."""

    def __init__(
        self, name: str, members: Sequence[Region], shapes: Sequence[tuple[int, ...]]
    ) -> None:
        words = [
            word
            for index, shape in enumerate(shapes)
            for word in (len(shape) | (index or len(shapes)) << 32, *(shape or [2**32 - 1]))
        ]
        self.words = np.array([8 + 8 * len(words), *words, *[0] * len(members)], np.uint64)
        self.table, self.members = Region.of(name, self.words, Role.INPUT), members


def launch(
    executable: Executable,
    cores: int,
    arguments: Sequence[tuple[str, object]],
    *,
    strict: bool,
    profile: bool,
    auto_sync: bool = True,
) -> Profile | None:
    """Each argument has a name. Regions are written in place, unless the kernel stops."""
    regions = list(dict.fromkeys(one for _, value in arguments for one in _regions(value)))
    size = _lay_out(regions)
    words: list[object] = [cores, len(regions)]
    for region in regions:
        words += [int(region.role), region.name, region.offset, region.data.size, region.padding]
    for name, value in arguments:
        words += _described(name, value)
    with tempfile.NamedTemporaryFile(prefix="hfusion-") as file:
        shared = np.memmap(file, np.uint8, "w+", shape=size)
        shared[:] = UNTOUCHED
        for region in regions:
            shared[region.offset : region.end] = region.data
        command = [file.name, *map(str, words)]
        outcome = executable.run(command, strict=strict, profile=profile, auto_sync=auto_sync)
        if outcome.status:
            raise HFusionError(f"the kernel ended its process with status {outcome.status}")
        if profile and outcome.profile is None:
            raise HFusionError("the kernel ended its process before the launch was over")
        for region in filter(lambda region: region.padding, regions):
            # A raw pointer can write the rest of an array's last page, and no signal tells.
            if (touched := np.flatnonzero(shared[region.end :][:_GUARD_BYTES] != UNTOUCHED)).size:
                message = f"a raw pointer wrote {touched[0]} bytes past the end of '{region.name}'"
                raise HFusionError(message)
        for region in regions:
            if region.role is not Role.INPUT:
                region.data[:] = shared[region.offset : region.end]
    return outcome.profile


def _regions(value: object) -> Iterator[Region]:
    if isinstance(value, TensorList):
        yield from (value.table, *value.members)
    elif isinstance(value, Region):
        yield value


def _lay_out(regions: Sequence[Region]) -> int:
    """Places each region, and gives the file's size. Arrays that overlap here do so there."""
    shift = end = padding = 0
    for region in sorted(regions, key=lambda region: region.data.ctypes.data):
        address = region.data.ctypes.data
        if address + shift >= end or not end:
            shift = ((end + padding) // _GUARD_BYTES + 2) * _GUARD_BYTES - address
        region.offset, padding = address + shift, region.padding
        end = max(end, region.end)
    for region in regions:
        if any(other.offset <= region.end < other.end for other in regions):
            region.padding = 0
    return end + padding + _GUARD_BYTES


def _described(name: str, value: Any) -> tuple[object, ...]:
    """`npu_model::Argument`."""
    if isinstance(value, Region):
        kind = "a" if value.item_bytes else "b"
        return kind, name, value.offset, value.data.size, value.item_bytes
    if isinstance(value, TensorList):
        value.words[int(value.words[0]) // 8 :] = [member.offset for member in value.members]
        return "l", name, value.table.offset, value.table.data.size, 0
    if value is None:
        return "n", name, "", 0, 0
    if isinstance(value, numbers.Integral | np.bool_):
        return "i", name, int(value), 0, 0
    if isinstance(value, float) or (isinstance(value, np.generic) and value.dtype.kind in "fV"):
        return "f", name, float(value).hex(), 0, 0
    hint = "pass numpy arrays, numbers, None, and a struct as bytes or a numpy record"
    raise HFusionError(f"'{name}' is a {type(value).__name__}", hint=hint)
