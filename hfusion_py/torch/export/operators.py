"""The public functions, and the operator that takes and gives torch's tensors."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only, tree_unflatten

from hfusion_py.backends.ascendc.expressions import evaluate
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import element_for
from hfusion_py.progress import Progress
from hfusion_py.runtime.dlpack import from_dlpack
from hfusion_py.simulator.profile import Profile
from hfusion_py.torch.dtypes import FROM_TORCH
from hfusion_py.torch.export.calls import name_of
from hfusion_py.torch.export.covering import Covering, cover
from hfusion_py.torch.export.functions import Exported
from hfusion_py.torch.export.signatures import plain
from hfusion_py.torch.export.tracing import Trace, leaves
from hfusion_py.torch.nodes import place_of

_DTYPES = {
    element_for(dtype).name: str(ours) for ours, dtype in FROM_TORCH.items() if dtype.kind != "u"
}
_OUR_OP = re.compile(r"'(?:hfusion|linalg|tensor|arith|math|vec|ascend)\.[\w.]+'")


class TorchOperator:
    """An Ascend C operator. Calling it runs the printed code on the CPU model of the chip."""

    def __init__(self, exported: Exported, found: Covering, operator: Any) -> None:
        self._exported, self._results, self._operator = exported, found.results, operator
        self._names = [parameter.name for parameter in found.signature.parameters]
        self._written = {text.partition("[")[0] for one in found.traces for text in one.written}
        self.name: str = found.signature.name
        self.schema: str = operator.schema

    def __repr__(self) -> str:
        return f"<operator {self.schema}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given, made = self._run(self._operator, args, kwargs)
        for tensor in tree_leaves([given.get(name) for name in self._written]):
            if tensor is not None:
                torch.autograd.graph.increment_version(tensor)
        made = tree_map_only(np.ndarray, _tensor, made)
        passed, structure = self._results.passed, self._results.structure
        own = iter([made] if len(self._results.results) == 1 else made or ())
        found = [
            evaluate(passed[n], given) if n in passed else next(own)
            for n in range(structure.num_leaves)
        ]
        found = [self._results.sequence(one) if isinstance(one, list) else one for one in found]
        return tree_unflatten(found, structure) if found else None

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Runs one call on the model, which counts its work and estimates its time."""
        profile: Profile = self._run(self._operator.profile, args, kwargs)[1]
        return profile

    def _run(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[str, Any], Any]:
        state = self._exported.tensors()
        kwargs = {name: state[name] for name in self._names[len(args) :] if name in state} | {
            **kwargs
        }
        given = dict(zip(self._names, args, strict=False)) | kwargs
        for text, tensor in leaves(given):
            if torch.is_tensor(tensor) and not (tensor.is_cpu and tensor.layout is torch.strided):
                message = f"{text} is a {tensor.layout} tensor on the device '{tensor.device}'"
                raise HFusionError(message, hint="the model takes strided tensors on the CPU")
        args, kwargs = tree_map(_for_model, (args, kwargs))
        progress = Progress()
        with progress.shown(f"building {self.name} for the model"):
            self._operator.build()
            progress.say(f"running {self.name} on the model")
            return given, function(*args, **kwargs)

    def files(self) -> dict[str, str]:
        """The project, as the text of each file by its relative path."""
        return dict(self._operator.files())

    def write(self, directory: str | PathLike[str]) -> None:
        """Writes the project. It refuses to replace a file that someone has edited."""
        self._operator.write(directory)

    def to_dict(self) -> dict[str, Any]:
        """The schema, the counts of variants and kernels, and what each variant takes."""
        return dict(self._operator.to_dict())


def _for_model(value: Any) -> Any:
    return from_dlpack(value.detach()) if torch.is_tensor(value) else plain(value, "")


def _tensor(array: Any) -> Any:
    """By way of its bits, since torch cannot read numpy's bfloat16."""
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))


def export_operator(
    function_or_module: Callable[..., Any],
    examples: Sequence[Sequence[Any] | Mapping[str, Any]],
    *,
    name: str | None = None,
    target: str | None = None,
    fast_math: bool = False,
) -> TorchOperator:
    """One Ascend C operator that takes all the examples, and all calls like them.

    Each example is a tuple of arguments, or a dict of keyword arguments. Only the dtypes and
    shapes of its tensors count, so they may be on the meta device.
    """
    from hfusion_py.operators.build import build_operator  # `torch.compile` starts without it.

    exported, progress = Exported(function_or_module), Progress()

    def counting(what: str) -> Callable[[int, int], None]:
        return lambda done, total: progress.say(f"{what} {min(done + 1, total)} of {total}")

    with progress.shown("tracing"):
        found = cover(exported, examples, name, counting("tracing example"))
        try:
            operator = build_operator(
                found.signature,
                found.variants,
                target=target,
                fast_math=fast_math,
                progress=counting("compiling variant"),
            )
        except HFusionError as error:
            raise _in_torchs_words(error, found.traces) from None
    return TorchOperator(exported, found, operator)


def _in_torchs_words(error: HFusionError, traces: Iterable[Trace]) -> HFusionError:
    """Names the torch function at the error's line in place of our op, and torch's dtypes."""
    nodes = (node for one in traces for node in one.graph.nodes if node.meta["called"])
    called = next((node.meta["called"] for node in nodes if place_of(node) == error.location), None)
    if called is None:
        return error
    message = re.sub(r"\w+", lambda word: _DTYPES.get(word[0], word[0]), error.message)
    message, count = _OUR_OP.subn(name_of(called), message)
    is_ours = error.hint is not None and re.search(r"hfusion|--\w", error.hint)
    message = message if count else f"in {name_of(called)}, {message}"
    return HFusionError(message, error.location, None if is_ours else error.hint)


def write_package(
    directory: str | PathLike[str], operators: Iterable[TorchOperator], *, name: str
) -> None:
    """Writes one package for pip, which has a function for each operator."""
    from hfusion_py.operators import package

    listed = list(operators) if isinstance(operators, Iterable) else [operators]
    for one in listed:
        if not isinstance(one, TorchOperator):
            hint = "pass a list of what export_operator gives"
            raise HFusionError(f"a {type(one).__name__} is not an operator", hint=hint)
    package.write_package(directory, [one._operator for one in listed], name=name)
