"""Calls a region on torch's tensors: as a compiled program, or as a torch operator."""

import ctypes
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import starmap
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import element_for
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.launches import Listing
from hfusion_py.runtime.program import Fresh, Program
from hfusion_py.torch.checks import as_eager
from hfusion_py.torch.dtypes import FROM_TORCH
from hfusion_py.torch.layouts import Layout
from hfusion_py.torch.regions import Region
from hfusion_py.torch.symbols import evaluator

_KEPT_SIZES = 128
_KEPT_ADDRESSES = 8
"""torch's allocator hands out the same few again and again."""
_ORIGIN = 16
_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(_ORIGIN))
"""All addresses as one buffer, in which an array costs far less to make than through DLPack.

`Tensor.numpy` is no way either: it lacks bfloat16, and forbids resizing the tensor ever after.
"""

_empty = torch._C._dynamo.guards._empty_strided_cpu
_guards: Any = torch._C._dynamo.guards.TensorGuards


class _Slot(NamedTuple):
    """A layout at given sizes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    memory_shape: tuple[int, ...]
    array_at: Callable[[int], Array]
    """A view of the memory at an address. It keeps no tensor alive."""

    @staticmethod
    def of(layout: Layout, shape: tuple[int, ...]) -> "_Slot":
        element = element_for(FROM_TORCH[layout.dtype]).dtype
        steps = tuple(stride * element.itemsize for stride in layout.memory_strides(shape))
        in_memory, gaps = layout.in_memory(shape), steps if any(layout.steps) else None

        @lru_cache(_KEPT_ADDRESSES)
        def array_at(address: int) -> Array:
            if not address:  # An empty tensor, or one of torch's zero tensors.
                return np.zeros(in_memory, element)
            return np.ndarray(in_memory, element, _MEMORY, address - _ORIGIN, gaps)

        return _Slot(shape, layout.strides(shape), layout.dtype, in_memory, array_at)

    def conform(self, tensor: Any) -> Any:
        """The tensor, or a copy of it that has these strides."""
        if tensor.shape != self.shape or tensor.dtype is not self.dtype:
            found = f"{tensor.dtype}{list(tensor.shape)}"
            message = f"torch promised a {self.dtype}{list(self.shape)}, and gave a {found}"
            raise HFusionError(message, hint="check the fake kernel of the op that made it")
        strides = [*zip(self.shape, self.strides, tensor.stride(), strict=True)]
        if 0 in self.shape or all(size == 1 or wanted == given for size, wanted, given in strides):
            return tensor
        copy = tensor.new_empty_strided(self.shape, self.strides)
        # torch refuses to write an expanded axis whole.
        once = tuple(slice(1 if wanted == given == 0 else None) for _, wanted, given in strides)
        copy[once].copy_(tensor[once])
        return copy


class _Binding(NamedTuple):
    tensors: list[_Slot]
    scalars: list[Any]
    """The sizes, with None for each number that the call is given."""
    outputs: list[_Slot]


def _binder(region: Region, as_scalar: Callable[[int], Any]) -> Callable[..., _Binding]:
    """What follows from the symbols' values is worked out once. It keeps no node alive."""
    tensors, outputs = [*region.tensors.values()], [*region.outputs.values()]
    is_given = [isinstance(source, Node) for source, _ in region.scalars]
    sizes = [0 if isinstance(source, Node) else source for source, _ in region.scalars]
    shapes = [[layout.shape for layout in layouts] for layouts in (tensors, outputs)]
    evaluate = evaluator(region.symbols, [sizes, *shapes])

    @lru_cache(_KEPT_SIZES)
    def bind(*values: int) -> _Binding:
        numbers, given, made = evaluate(*values)
        scalars = [
            None if skip else as_scalar(n) for skip, n in zip(is_given, numbers, strict=True)
        ]
        return _Binding([*map(_Slot.of, tensors, given)], scalars, [*map(_Slot.of, outputs, made)])

    return bind


def _places(region: Region) -> tuple[int, list[int], list[tuple[int, int, Any]]]:
    """How many operands there are, which are written, and where each number comes from and goes."""
    operands, count = region.operands, len(region.tensors)
    numbers = [
        (n, one.dtype) for n, one in enumerate(region.scalars) if isinstance(one.source, Node)
    ]
    moves = [(count + rank, count + n, dtype) for rank, (n, dtype) in enumerate(numbers)]
    return len(operands), [operands.index(node) for node in region.written], moves


def _number(given: Any) -> Any:
    return given.item() if isinstance(given, torch.Tensor) else given


def _write_back(written: Sequence[int], given: Sequence[Any], used: Sequence[Any]) -> None:
    for number in written:
        if used[number] is not given[number]:
            given[number].copy_(used[number])


def _direct_call(
    listing: Listing, tensors: Sequence[Any], outputs: Sequence[_Slot]
) -> Callable[..., Any] | None:
    """For tensors like these, a call with next to no Python. It gives None for any others."""
    from hfusion_py.backends.native.sequence import LaunchSequence

    if (sequence := LaunchSequence.of(listing)) is None:
        return None
    count, run, address_of = len(outputs), sequence.run, torch.Tensor.data_ptr
    buffers = [slot[:3] for slot in outputs]
    buffers += [((size,), (1,), torch.uint8) for size in sequence.scratch]
    are_alike = _guards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check

    def call(*given: Any) -> Any:
        if are_alike(*given):
            made = [*starmap(_empty, buffers)]
            addresses = [*map(address_of, given), *map(address_of, made)]
            if 0 not in addresses and run(addresses):
                return made[:count]
        return None

    return call


def program_call(region: Region, program: Program) -> Callable[..., Any]:
    bind = _binder(region, lambda size: np.array(size, np.int64))
    (count, written, numbers), run = _places(region), program.run_into
    convert = as_eager(region.nodes)
    direct: dict[tuple[int, ...], Callable[..., Any] | None] = {}
    """By the values of the symbols."""
    may_be_direct = program.backend == "native" and not numbers
    if any(layout.declared for layout in region.outputs.values()):
        may_be_direct = False
        run = lambda arrays, outs: program(*arrays, out=outs)  # noqa: E731

    def region_call(*args: Any) -> Any:
        call = direct.get(args[count:])
        results = call(*args[:count]) if call else None
        return checked_call(*args) if results is None else results

    def checked_call(*args: Any) -> Any:
        slots, scalars, outputs = bind(*args[count:])
        tensors, arrays, results, outs = [], [], [], Fresh()
        for tensor, slot in zip(args, slots, strict=False):
            shape, strides, dtype, _, array_at = slot
            if tensor.stride() != strides or tensor.shape != shape or tensor.dtype is not dtype:
                tensor = slot.conform(tensor)
            tensors.append(tensor)
            arrays.append(array_at(tensor.data_ptr()))
        arrays += scalars
        for source, place, dtype in numbers:
            arrays[place] = np.array(_number(args[source]), dtype)
        for shape, strides, dtype, _, array_at in outputs:
            results.append(result := _empty(shape, strides, dtype))
            outs.append(array_at(result.data_ptr()))
        try:
            run(arrays, outs)
        except HFusionError as error:
            raise convert(error) from None
        if written:
            _write_back(written, args, tensors)
        if may_be_direct and args[count:] not in direct and all(map(is_, args, tensors)):
            if len(direct) >= _KEPT_SIZES:
                direct.clear()
            listing = program.listing(arrays)
            direct[args[count:]] = listing and _direct_call(listing, tensors, outputs)
        return results

    return region_call


def operator_call(region: Region, operator: Callable[..., Any]) -> Callable[..., Any]:
    """`operator` has the schema that `emit` prints, in which integers have no sign."""
    bind, (count, written, numbers) = _binder(region, int), _places(region)
    layouts, orders = [*region.tensors.values()], [one.order for one in region.outputs.values()]

    def region_call(*args: Any) -> Any:
        slots, scalars, outputs = bind(*args[count:])
        tensors = [slot.conform(tensor) for tensor, slot in zip(args, slots, strict=False)]
        given = [
            tensor.as_strided(slot.memory_shape, layout.memory_strides(slot.shape))
            for tensor, slot, layout in zip(tensors, slots, layouts, strict=True)
        ]
        given = [one.view(torch.int8) if one.dtype is torch.uint8 else one for one in given]
        given += scalars
        for source, place, _ in numbers:
            given[place] = _number(args[source])
        results = operator(*given)
        _write_back(written, args, tensors)
        results = [results] if isinstance(results, torch.Tensor) else results or ()
        return [
            slot.conform(result.view(slot.dtype).movedim(tuple(range(len(order))), order))
            for result, slot, order in zip(results, outputs, orders, strict=True)
        ]

    return region_call
