"""A printed operator: its files, and calls of it on the CPU model."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.backends.ascendc.definition import Definition
from hfusion_py.backends.ascendc.interface import DTYPES, Slot
from hfusion_py.backends.ascendc.plan import NOT_TAKEN
from hfusion_py.backends.ascendc.project import print_project
from hfusion_py.backends.ascendc.runner import Model
from hfusion_py.backends.ascendc.signature import REQUIRED
from hfusion_py.backends.ascendc.structs import Planned, TensorType
from hfusion_py.backends.ascendc.torch_op import schema
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array
from hfusion_py.operators.cases import test_files
from hfusion_py.output_files import write_folder
from hfusion_py.runtime.memory import require_memory, span_bytes
from hfusion_py.runtime.program import overlap
from hfusion_py.simulator.profile import Profile

_DECLARED = {name: declared for declared, name in DTYPES.items()}
_ACCEPTED: dict[str, tuple[type, ...]] = {
    "Tensor": (np.ndarray, np.generic),
    "float": (int, float, np.integer, np.floating),
    "int": (int, np.integer),
    "bool": (bool, np.bool_),
    "str": (str,),
}


class Operator:
    def __init__(self, definition: Definition, sources: Sequence[ModuleOp]) -> None:
        """`sources` has each variant's module, from before it was lowered."""
        self.sources = sources
        self.definition, self.signature = definition, definition.signature
        self.schema = schema(definition)

    def __repr__(self) -> str:
        return f"<operator {self.schema}>"

    def files(self) -> dict[str, str]:
        """The project, as the text of each file by its relative path."""
        op = self.definition
        return print_project(op) | test_files(op.stem, [(op, self.sources)])

    def write(self, directory: str | PathLike[str]) -> None:
        """It overwrites only files that it wrote itself, and that nobody has edited."""
        write_folder(Path(directory), self.files())

    def to_dict(self) -> dict[str, Any]:
        op = self.definition
        counts = {"variants": len(op.programs), "kernels": len(op.families)}
        names = {"name": self.signature.name, "schema": self.schema, "target": op.target.name}
        return {**names, **counts, "tiling_keys": len(op.keys), "takes": op.takes()}

    def build(self) -> Model:
        """Compiles it for the CPU model, which the first call does otherwise."""
        return self._model

    @cached_property
    def _model(self) -> Model:
        return Model(self.definition)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the printed code on numpy arrays. Several results are a tuple, and none is None."""
        results = self._run(self._bind(args, kwargs), False)[0]
        return results[0] if len(results) == 1 else tuple(results) or None

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Runs a call, and counts its work and estimates its time."""
        profile: Profile = self._run(self._bind(args, kwargs), True)[1]
        return profile

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        op = self.definition
        positional = (name for name, slot in op.by_name.items() if not slot.keyword_only)
        given = dict(zip(positional, args, strict=False))
        faults = ["too many arguments"] * (len(given) < len(args))
        faults += [f"two values for {name}" for name in kwargs if name in given]
        faults += [f"no parameter is called {name}" for name in kwargs if name not in op.by_name]
        values = {name: slot.default for name, slot in op.by_name.items()} | given | kwargs
        faults += [f"{name} is missing" for name, value in values.items() if value is REQUIRED]
        if faults:
            raise HFusionError(f"{self.signature.name}: {faults[0]}", hint=f"it is {self.schema}")
        return [self._checked(slot, values[name]) for name, slot in op.by_name.items()]

    def _checked(self, slot: Slot, value: Any) -> Any:
        if value is None and slot.is_optional:
            return None
        is_list = isinstance(value, list | tuple)
        items = list(value) if is_list else [value]
        if is_list != slot.is_list or not all(isinstance(x, _ACCEPTED[slot.kind]) for x in items):
            wanted = slot.kind + "[]" * slot.is_list
            raise HFusionError(
                f"{slot.label} must be of the type {wanted}", hint=f"it is {self.schema}"
            )
        if slot.kind in ("int", "float") and any(
            isinstance(x, int) and not -(2**63) <= x < 2**63 for x in items
        ):
            raise HFusionError(f"{slot.label} does not fit 64 bits")
        convert = {"Tensor": np.asarray, "float": float, "int": int, "bool": bool, "str": str}
        items = [convert[slot.kind](item) for item in items]  # type: ignore[operator]
        return items if is_list else items[0]

    def _run(self, values: list[Any], profiles: bool) -> tuple[list[Any], Any]:
        op, given = self.definition, dict(zip(self.definition.parameters, values, strict=True))
        types = [_each(_type_of, x) if slot.is_tensor else x for slot, x in given.items()]
        try:
            planned = self._model.plan(types)
        except HFusionError as error:
            if not error.message.startswith(NOT_TAKEN):
                raise
            call = ", ".join(
                f"{slot.label}={_shown(x)}" for slot, x in zip(given, types, strict=True)
            )
            raise HFusionError(error.message, hint=f"the call is {op.function}({call})") from None
        tensors = {slot: _listed(given[slot]) for slot in op.inputs}
        _check_written(tensors)
        arrays = {slot: [_laid_out(slot, x, planned) for x in own] for slot, own in tensors.items()}
        results = [_each(_allocate, planned[x]) if x.is_tensor else planned[x] for x in op.results]
        arrays |= {
            x: _listed(own) for x, own in zip(op.results, results, strict=True) if x.is_tensor
        }
        counted = self._model.launch(types, arrays, profiles)
        for slot in (slot for slot in op.inputs if slot.is_written):
            for array, copy in zip(tensors[slot], arrays[slot], strict=True):
                array[...] = copy
        return results, counted


def _each(function: Any, value: Any) -> Any:
    if isinstance(value, list):
        return list(map(function, value))
    return None if value is None else function(value)


def _listed(value: Any) -> list[Array]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _type_of(array: Array) -> TensorType:
    return TensorType(_DECLARED.get(array.dtype.name, array.dtype.name), array.shape)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, TensorType) else repr(value)


def _allocate(type: TensorType) -> Array:
    dtype = np.dtype(DTYPES[type.dtype])
    require_memory(dtype.itemsize * int(np.prod(type.shape, dtype=object)), "this result")
    return np.empty(type.shape, dtype)


def _check_written(tensors: dict[Slot, list[Array]]) -> None:
    every = [(slot, array) for slot, own in tensors.items() for array in own]
    for number, (slot, array) in enumerate(every):
        if slot.needs_dense and not array.flags.c_contiguous:
            raise HFusionError(f"{slot.label} must be dense")
        if slot.is_written and not array.flags.writeable:
            raise HFusionError(f"{slot.label} is read-only, but the operator writes it")
        for other, earlier in every[:number]:
            if (slot.is_written or other.is_written) and overlap(array, earlier):
                raise HFusionError(f"{slot.label} overlaps {other.label}, and one is written")


def _laid_out(slot: Slot, array: Array, planned: Planned) -> Array:
    """A written tensor is always copied, so that a call that fails has changed nothing."""
    dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    if not (slot.is_strided and array.size):
        return np.require(array.copy() if slot.is_written else array, dtype, ["C", "A"])
    steps = [stride * dtype.itemsize for stride in planned[slot][: array.ndim]]
    memory = np.zeros(span_bytes(array.shape, steps, dtype.itemsize), np.uint8)
    copy = np.ndarray(array.shape, dtype, memory, 0, steps)
    copy[...] = array
    return copy
