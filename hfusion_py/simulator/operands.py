"""An operator's tensors and workspace, as the global memory of one launch."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from hfusion_py.errors import HFusionError
from hfusion_py.simulator.host import Plan, Port, Presence
from hfusion_py.simulator.launch import UNTOUCHED, Region, Role, TensorList

Array = NDArray[Any]

_MOST_BYTES = 1 << 32
"""Of an output or the workspace. A host that asks for more has most likely overflowed."""


def new_output(name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or prod(filter(None, shape)) * dtype.itemsize > _MOST_BYTES:
        message = f"the host gives '{name}' the shape {list(shape)}"
        raise HFusionError(message, hint="pass an array for it, with out=")
    return np.full(size, UNTOUCHED, np.uint8).view(dtype).reshape(shape)


def dense(array: Array) -> Array:
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.asarray(array, dtype, order="C")


def workspace(plan: Plan) -> Region:
    """A kernel is passed what follows CANN's own part."""
    size = max(plan.workspace_bytes - plan.reserved_bytes, 0)
    if size > _MOST_BYTES:
        raise HFusionError(
            f"the tiling function asks for {plan.workspace_bytes:,} bytes of workspace"
        )
    name = f"workspace, less CANN's own {plan.reserved_bytes >> 20} MiB"
    region = Region.of(name, np.full(size, UNTOUCHED, np.uint8), Role.SCRATCH)
    region.item_bytes = 0
    # Some hosts forget CANN's part. Their kernels get a warning, and the bytes that were meant.
    if plan.workspace_bytes < plan.reserved_bytes:
        region.padding += plan.workspace_bytes
    return region


class Memory:
    """The global memory of one call. The kernel works on copies of arrays that are not dense."""

    def __init__(self, fresh: set[int]) -> None:
        self._fresh = fresh
        self._placed: dict[int, tuple[Array, Array, Region]] = {}
        self._before: list[tuple[Region, Array]] = []
        self._outputs: list[Array] = []

    def place(self, port: Port, arrays: Sequence[Array], is_output: bool = False) -> object:
        if port.presence != Presence.DYNAMIC:
            return self._region(port, port.name, arrays[0], is_output) if arrays else None
        members = [
            self._region(port, f"{port.name}[{n}]", one, is_output) for n, one in enumerate(arrays)
        ]
        return TensorList(port.name, members, [one.shape for one in arrays]) if arrays else None

    def _region(self, port: Port, name: str, array: Array, is_output: bool) -> Region:
        if is_output and port.initial:
            array[...] = port.initial[0]
        if id(array) not in self._placed:
            stored = _span(name, array) if port.keeps_strides else dense(array)
            is_fresh = id(array) in self._fresh and not port.initial
            role = Role.IN_OUT if array.flags.writeable else Role.INPUT
            if is_fresh:
                is_whole = port.presence != Presence.OPTIONAL and not port.computes_shape
                role = Role.OUTPUT if is_whole else Role.SCRATCH
            region = Region.of(name, stored, role)
            region.item_bytes = 0
            self._placed[id(array)] = array, stored, region
            self._before += [] if is_output else [(region, region.data.copy())]
        region = self._placed[id(array)][2]
        self._outputs += [region.data] * is_output
        return region

    def changed_inputs(self) -> list[str]:
        return [
            region.name
            for region, before in self._before
            if not np.array_equal(region.data, before)
            and not any(np.may_share_memory(region.data, one) for one in self._outputs)
        ]

    def copy_back(self) -> None:
        before = dict(self._before)
        for array, stored, region in self._placed.values():
            is_changed = region not in before or not np.array_equal(region.data, before[region])
            if is_changed and not np.may_share_memory(array, stored):
                array[...] = stored


def _span(name: str, array: Array) -> Array:
    """All the memory that a view spans, for a kernel that knows its strides."""
    if array.flags.c_contiguous or not array.dtype.isnative:
        return dense(array)
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        raise HFusionError(f"'{name}' has strides that no tensor of CANN can have")
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    bits = as_strided(
        array.view(f"V{array.itemsize}"), [last // array.itemsize + 1], [array.itemsize]
    )
    return bits.view(array.dtype)
