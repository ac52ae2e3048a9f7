"""The tiling function's `Call` and `Plan` in ctypes, laid out as `plan.py` prints them."""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.interface import DTYPES, MOST_RANK, Slot

_INT = ctypes.c_int64
_SHAPE = _INT * MOST_RANK
_DTYPES = list(DTYPES)


class TensorType(NamedTuple):
    dtype: str
    """As in `DTYPES`, if it is one of them."""
    shape: tuple[int, ...]


@cache
def struct(*types: Any) -> Any:
    """Its fields are `f0`, `f1`, and so on."""
    fields = [(f"f{number}", type) for number, type in enumerate(types)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


_TENSOR = struct(_INT, _INT, _SHAPE)
_TYPES: dict[str, Any] = {
    "Tensor": _TENSOR,
    "float": ctypes.c_double,
    "int": _INT,
    "bool": ctypes.c_bool,
    "str": ctypes.c_char_p,
}


def _packed(kind: str, value: Any) -> Any:
    if kind != "Tensor":
        return value.encode(errors="replace") if kind == "str" else value
    is_known = value.dtype in DTYPES and len(value.shape) <= MOST_RANK
    shape = value.shape if is_known else ()
    return _TENSOR(_DTYPES.index(value.dtype) if is_known else len(DTYPES), len(shape), shape)


def _field(slot: Slot, value: Any) -> tuple[Any, Any]:
    type = _TYPES[slot.kind]
    if slot.is_list:
        items = [_packed(slot.kind, item) for item in value or ()]
        listed = struct(ctypes.POINTER(type), _INT)
        type, held = listed, listed((type * len(items))(*items), len(items))
    else:
        held = type(*[b""] * (slot.kind == "str")) if value is None else _packed(slot.kind, value)
    if not slot.is_optional:
        return type, held
    optional = struct(ctypes.c_bool, type)
    return optional, optional(value is not None, held)


def pack_call(op: Definition, values: Sequence[Any]) -> Any:
    """There is a value for each parameter, with a `TensorType` for each tensor."""
    fields = [_field(slot, value) for slot, value in zip(op.parameters, values, strict=True)]
    return struct(*(type for type, _ in fields))(*(held for _, held in fields))


class Planned:
    """The start of a `Plan`: the results and the strides."""

    def __init__(self, op: Definition) -> None:
        self._slots = [*op.results, *(slot for slot in op.inputs if slot.is_strided)]
        types = [
            struct(_TENSOR * op.most_results(x), _INT) if x.is_list else _TYPES[x.kind]
            for x in op.results
        ]
        self.memory = struct(*types, *[_SHAPE] * (len(self._slots) - len(types)))()

    def __getitem__(self, slot: Slot) -> Any:
        """A result, with a `TensorType` for each tensor; or the strides of a parameter."""
        held = getattr(self.memory, f"f{self._slots.index(slot)}")
        if not (slot.is_result and slot.is_tensor):
            return held
        items = held.f0[: held.f1] if slot.is_list else [held]
        tensors = [TensorType(_DTYPES[one.f0], tuple(one.f2[: one.f1])) for one in items]
        return tensors if slot.is_list else tensors[0]
