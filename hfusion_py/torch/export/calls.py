"""Sees each torch function that the traced function calls, and knows the line that calls it."""

import sys
import sysconfig
from collections.abc import Callable, Iterator
from inspect import isfunction, signature
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch._prims_common import is_contiguous_for_memory_format_or_false
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental import _config
from torch.overrides import TorchFunctionMode, redispatch_function, resolve_name
from torch.utils._pytree import tree_leaves

from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.user_code import place_of
from hfusion_py.torch.export.bindings import IN_PYTHON
from hfusion_py.torch.export.numbers import value_of

_LIBRARIES = {"hfusion_py", "torch", "numpy", "sympy", "mpmath"}
_STANDARD = sysconfig.get_path("stdlib")
_READS_DATA = "reads a tensor's values on the host, which is a graph break"
_READS_DATA_HINT = "keep the value in a tensor, and choose with torch.where"
_REFUSED = {
    **dict.fromkeys(["__repr__", "__format__", "__array__", "numpy", "tolist"], _READS_DATA),
    **dict.fromkeys(
        ["stride", "storage_offset", "data_ptr", "untyped_storage"],
        "depends on where a tensor lies in memory, and an operator sees only its values",
    ),
}
"""Methods of a tensor, and why the function itself may not call them."""
_VIEWS_OR_COPIES = ("contiguous", "reshape", "reshape_as", "flatten", "ravel")
_OVERLAPPING = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid", "unfold")
"""Views in which elements may share memory. torch traces a write through one wrongly."""


class Step(NamedTuple):
    """One call that gives tensors. Two runs that take the same steps compute the same."""

    place: Location
    function: Any
    numbers: list[str]
    """The arguments and results, with each tensor as its dtype and shape."""


def name_of(function: Any) -> str:
    name = resolve_name(function) or getattr(function, "__name__", str(function))
    return str(name).removesuffix(".__get__").replace("torch.Tensor.", "Tensor.")


def is_users(scope: dict[str, Any]) -> bool:
    """Whether these are the globals of one of the user's modules."""
    package = str(scope.get("__name__")).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and scope.get(
        "__file__", _STANDARD
    ).startswith(_STANDARD)
    return not (is_standard or package in _LIBRARIES)


def _users(frames: Iterator[tuple[FrameType, int]]) -> list[FrameType]:
    return [frame for frame, _ in frames if is_users(frame.f_globals)]


class Calls(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, start: Location, *, is_symbolic: bool) -> None:
        """`start` stands for the line when the traced function is torch's own."""
        super().__init__()
        self.place, self._is_symbolic = start, is_symbolic
        self.function: Any = None
        """The latest function that the user's code called, at `place`."""
        self.steps: list[Step] = []
        self.scopes: dict[int, dict[str, Any]] = {}
        """The globals of the user's modules that have run."""
        self.asks_for_layout = False
        self.refusal: HFusionError | None = None
        """The first error that eager would not have raised."""
        self._shared: list[tuple[Any, Any, int]] = []
        self._overlapping: dict[int, Any] = {}
        self._outer = set(_users(walk_stack(sys._getframe())))
        self._open: list[Any] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # A method in Python that calls `super()` comes back here as itself.
        is_python = isfunction(function) and function not in self._open
        self._open.append(function)
        try:
            if len(self._open) == 1:
                self._enter(function)
            if is_python:
                with self:
                    return redispatch_function(function, types, args, kwargs)
            return self._call(function, args, kwargs)
        except (HFusionError, DataDependentOutputException, DynamicOutputShapeException) as error:
            self.refusal = self.refusal or self.explained(error)
            raise
        finally:
            self._open.pop()

    def _enter(self, function: Any) -> None:
        frames = [f for f in _users(walk_stack(sys._getframe())) if f not in self._outer]
        self.scopes |= {id(frame.f_globals): frame.f_globals for frame in frames}
        self.function, self.place = function, place_of(frames[0]) if frames else self.place
        self.asks_for_layout |= function is torch.Tensor.is_contiguous
        if why := _REFUSED.get(getattr(function, "__name__", "")):
            raise HFusionError(f"{name_of(function)} {why}", self.place)

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        given = tree_leaves((args, kwargs))
        target = kwargs.get("out", given[0] if given else None)
        writes = _writes(target)
        try:
            result = self._run(function, args, kwargs)
        except (RuntimeError, ValueError, IndexError):
            if not _config.backed_size_oblivious:
                raise
            # The op has no path that serves every size, so let torch guard on sizes of 0 and 1.
            with _config.patch(backed_size_oblivious=False):
                result = self._run(function, args, kwargs)
        made = tree_leaves(result)
        if self._is_symbolic:
            self._follow_views(function.__name__, target, made, _writes(target) != writes)
        if any(one is None or isinstance(one, torch.Tensor) for one in made):
            self.steps.append(Step(self.place, function, [*map(describe, given + made)]))
        return result

    def _run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if (
            self._is_symbolic
            and _config.backed_size_oblivious
            and function.__name__ in _VIEWS_OR_COPIES
        ):
            # Finding out whether a view would do takes guards on sizes of 0 and 1.
            layout = kwargs.get("memory_format", torch.contiguous_format)
            if args and not is_contiguous_for_memory_format_or_false(args[0], memory_format=layout):
                args = args[0].clone(memory_format=layout), *args[1:]
            if function is torch.Tensor.contiguous:
                return args[0]
        if self._is_symbolic and function in IN_PYTHON and kwargs.get("out") is None:
            result = _in_python(function, args, kwargs)
            if result is not NotImplemented:
                return result
        return function(*args, **kwargs)

    def _follow_views(self, name: str, x: Any, made: list[Any], is_written: bool) -> None:
        if name in _VIEWS_OR_COPIES:
            self._shared.append((x, made[0], _writes(x) + _writes(made[0])))
        if id(x) in self._overlapping and is_written:
            message = f"{name_of(self.function)} writes through a view whose elements may overlap"
            raise HFusionError(message, self.place, "clone the view first")
        for view in filter(torch.is_tensor, made):
            if name in _OVERLAPPING or (
                id(x) in self._overlapping and torch._C._is_alias_of(x, view)
            ):
                self._overlapping[id(view)] = view

    def depends_on_copies(self) -> bool:
        """Whether a write makes it matter if some `reshape`, or the like, gave a view or a copy."""
        return any(_writes(x) + _writes(y) != count for x, y, count in self._shared)

    def explained(self, error: Exception) -> HFusionError:
        """An error of the traced function, at its line."""
        frames = _users(walk_tb(error.__traceback__))
        place = place_of(frames[-1]) if frames else self.place
        if frames:  # The frame has since run its `finally` blocks.
            line = [line for frame, line in walk_tb(error.__traceback__) if frame is frames[-1]][-1]
            place = place if place.line == line else place._replace(line=line, column=1)
        if isinstance(error, HFusionError):
            return type(error)(error.message, error.location or place, error.hint)
        if isinstance(error, DataDependentOutputException):
            return HFusionError(f"{name_of(self.function)} {_READS_DATA}", place, _READS_DATA_HINT)
        if isinstance(error, DynamicOutputShapeException):
            message = f"the shape that {name_of(self.function)} gives depends on a tensor's values"
            return HFusionError(message, place, "keep the shape, and mask with torch.where")
        when = "with symbolic sizes, " * self._is_symbolic
        return HFusionError(f"{when}the function raises {type(error).__name__}: {error}", place)


def _in_python(function: Any, args: Any, kwargs: Any) -> Any:
    """A binding takes more spellings of its arguments, such as `axis` for `dim`."""
    try:
        signature(IN_PYTHON[function]).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    return IN_PYTHON[function](*args, **kwargs)


def _writes(tensor: Any) -> int:
    is_traced = torch.is_tensor(tensor) and torch._is_functional_tensor(tensor)
    return torch._functionalize_mutation_counter(tensor) if is_traced else 0


def describe(value: Any) -> str:
    """The same for a symbolic argument as for the example's."""
    if isinstance(value, torch.Tensor):
        return f"{value.dtype}{describe(value.shape)}"
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(describe, value))}]"
    return repr(float(value) if isinstance(value, float) else value_of(value))
