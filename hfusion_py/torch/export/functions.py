"""A function or a module as something to trace. A module's tensors become further arguments."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import torch
from torch.nn.utils.stateless import _reparametrize_module

from hfusion_py.backends.ascendc.signature import identifier
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.user_code import definition_of
from hfusion_py.torch.export.signatures import signature_of
from hfusion_py.torch.export.tracing import Arguments


class Exported:
    def __init__(self, function: Callable[..., Any]) -> None:
        is_module = isinstance(function, torch.nn.Module)
        self._function, body = function, function.forward if is_module else function  # type: ignore[attr-defined]
        owner = function if is_module else getattr(function, "__self__", None)
        self._module: Any = owner if isinstance(owner, torch.nn.Module) else torch.nn.Module()
        inner = inspect.unwrap(body.func if isinstance(body, partial) else body)
        self.body, self.place = inner, definition_of(inner)
        self.scope: dict[str, Any] = getattr(inner, "__globals__", {})
        self.signature = signature_of(body, self.place)
        self.name: str = (
            type(function).__name__
            if is_module
            else getattr(inner, "__name__", type(inner).__name__)
        )
        self.state: dict[str, str] = {}
        """The paths of the module's parameters and buffers, by their names as inputs."""
        for path, _ in chain(self._module.named_parameters(), self._module.named_buffers()):
            name = f"layer{path}" if path[0].isdigit() else path
            self.state[identifier(name, [*self.signature.parameters, *self.state])] = path

    def tensors(self) -> dict[str, Any]:
        """The module's, as they are now."""
        return {name: attrgetter(path)(self._module) for name, path in self.state.items()}

    def run(self, arguments: Arguments) -> Any:
        given = {path: arguments[name] for name, path in self.state.items()}
        own = {name: value for name, value in arguments.items() if name not in self.state}
        call = inspect.BoundArguments(self.signature, own)
        call.apply_defaults()
        with _restored(self._module), _reparametrize_module(self._module, given, tie_weights=True):
            result = self._function(*call.args, **call.kwargs)
        for name, path in self.state.items():
            if given[path] is not arguments[name]:
                hint = f"update it in place, as by self.{path}.copy_(...)"
                raise HFusionError(f"the module assigns to {path}", self.place, hint)
        return result


@contextmanager
def _restored(module: Any) -> Iterator[None]:
    """A module that caches a tensor on itself must not keep a fake one."""
    saved = [(vars(one), dict(vars(one))) for one in module.modules()]
    saved += [(one._buffers, dict(one._buffers)) for one in module.modules()]
    try:
        yield
    finally:
        for attributes, before in saved:
            attributes.clear()
            attributes.update(before)
