"""`capture`: the regions of a model, and an account of what was fused and what was left."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from traceback import walk_stack
from typing import Any

import torch
from torch._functorch import config
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from xdsl.dialects.builtin import ModuleOp

from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.user_code import parameters_of
from hfusion_py.torch.arguments import Origin, arrange, name_arguments, origins_of
from hfusion_py.torch.backends import through_aot
from hfusion_py.torch.extension import print_extension, rename
from hfusion_py.torch.graphs import boxed, plan
from hfusion_py.torch.nodes import is_alias, is_torchs_file, op_name, place_of, tensors_of
from hfusion_py.torch.regions import Region
from hfusion_py.torch.support import ON_NUMBERS

_OUTSIDE = "it runs outside the compiled graphs, as at a graph break"


@dataclass
class _Fused:
    """A region, and those that equal it."""

    name: str
    module: ModuleOp
    ops: Counter[str]
    places: list[Location]
    calls: Counter[str] = field(default_factory=Counter)
    """By the kind of graph."""


class Capture:
    """`str` gives the report."""

    def __init__(self, dynamic: bool, parameters: Sequence[str]) -> None:
        self._dynamic, self._parameters = dynamic, parameters
        self._fused: dict[str, _Fused] = {}
        self._count = 0
        self._left: dict[tuple[str, str], list[Location | None]] = {}

    @property
    def regions(self) -> list[ModuleOp]:
        """A module for each region, in the order that they first run. Equal ones appear once."""
        return [one.module for one in self._fused.values()]

    def _compile(self, module: Any, inputs: Any) -> Any:
        return through_aot(partial(self._add, origins_of(module)), module, inputs)

    def _add(self, origins: list[Origin], kind: str, module: Any) -> Any:
        partition, steps = plan(module.graph, None)
        for node in partition.ops:
            if node not in partition.left:
                self._count += 1
            elif _is_counted(node) and partition.left[node] != ON_NUMBERS:
                key = op_name(node), partition.left[node]
                self._left.setdefault(key, []).append(place_of(node))
        for region in steps:
            if isinstance(region, Region):
                order = arrange(region, origins)
                unnamed = region.key  # Equal layers differ in their names.
                name_arguments(region, origins, order, self._parameters)
                self._fused.setdefault(unnamed, self._named(region)).calls[kind] += 1
        module.recompile()

        def run(inputs: list[Any]) -> Any:
            with _disable_current_modes():  # These ops have been counted; `_EagerOps` must not.
                return module.forward(*inputs)

        return boxed(run)

    def _named(self, region: Region) -> _Fused:
        name = f"region{len(self._fused)}"
        places = list(dict.fromkeys(filter(None, map(place_of, region.nodes))))
        return _Fused(
            name, rename(region.module, name), Counter(map(op_name, region.nodes)), places
        )

    def to_dict(self) -> dict[str, Any]:
        """Counts of ATen nodes. Views and arithmetic on Python numbers are not counted."""
        left, reasons = Counter[str](), dict[str, list[str]]()
        for (op, why), places in self._left.items():
            left[op] += len(places)
            reasons.setdefault(op, []).append(why)
        regions = [
            {
                "name": one.name,
                "calls": dict(one.calls),
                "ops": dict(one.ops),
                "lines": [f"{place.file}:{place.line}" for place in one.places],
            }
            for one in self._fused.values()
        ]
        return {"fused": self._count, "left": dict(left), "reasons": reasons, "regions": regions}

    def __str__(self) -> str:
        left = sum(map(len, self._left.values()))
        lines = [f"{self._count} nodes fused in {len(self._fused)} region(s); {left} left to torch"]
        for one in self._fused.values():
            calls = ", ".join(f"{count}x {kind}" for kind, count in one.calls.items())
            ops = [op.split(".")[1] for op in one.ops]
            lines += ["", f"{one.name} ({calls}): {' '.join(dict.fromkeys(ops))}"]
            lines += [f"  {line}" for line in _by_file(one.places)]
        lines += ["", "left to torch"] * bool(left)
        for (op, why), places in sorted(self._left.items(), key=lambda item: -len(item[1])):
            lines.append(f"  {len(places)}x {op}: {why}")
            lines += [f"    {line}" for line in _by_file([*filter(None, places)])]
        return "\n".join(lines)

    def write_extension(
        self,
        directory: str | PathLike[str],
        *,
        name: str = "hfusion_model",
        target: str | None = None,
        fast_math: bool = False,
    ) -> None:
        """Writes the regions as one torch_npu extension, and `name.py`, which swaps them in."""
        modules = {key: one.module for key, one in self._fused.items()}
        files = print_extension(modules, name, self._dynamic, target=target, fast_math=fast_math)
        for path, text in files.items():
            file = Path(directory, path)
            try:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text, encoding="utf-8")
            except OSError as error:
                raise HFusionError(f"cannot write {file}: {error.strerror}") from None


class _EagerOps(TorchDispatchMode):  # type: ignore[misc]
    """Records the ATen ops that run outside the compiled graphs."""

    supports_higher_order_operators = True

    def __init__(self, found: Capture) -> None:
        super().__init__()
        self._found = found

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise dynamo compiles nothing while the mode is active."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        has_tensors = any(map(torch.is_tensor, tree_leaves((args, result))))
        is_view = getattr(op, "is_view", False) or op is torch.ops.aten._unsafe_view.default
        if has_tensors and not is_view:
            frames = walk_stack(sys._getframe(1))
            places = (Location(frame.f_code.co_filename, line, 1) for frame, line in frames)
            place = next((one for one in places if not is_torchs_file(one.file)), None)
            self._found._left.setdefault((str(op), _OUTSIDE), []).append(place)
        return result


def _is_counted(node: Any) -> bool:
    return not is_alias(node) and any(map(tensors_of, (node, *node.all_input_nodes)))


def _by_file(places: Sequence[Location]) -> list[str]:
    files: dict[str, set[int]] = {}
    for place in places:
        files.setdefault(Path(place.file).name, set()).add(place.line)
    return [f"{file}:{','.join(map(str, sorted(lines)))}" for file, lines in files.items()]


def capture(
    function: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backward: bool = False,
    dynamic: bool = False,
) -> Capture:
    """Calls a module or function once, with torch's own kernels, and finds its regions.

    It runs under `no_grad`, unless `backward` asks for the regions of the gradients too.
    """
    if not isinstance(args, tuple | list):
        raise HFusionError(f"args is a {type(args).__name__}", hint="pass a tuple, as in (x,)")
    found = Capture(dynamic, list(parameters_of(getattr(function, "forward", function))))
    compiler = partial(Capture._compile, found)
    compiled = torch.compile(function, backend=compiler, dynamic=dynamic, isolate_recompiles=True)
    with (
        torch.set_grad_enabled(backward),
        config.patch(force_non_lazy_backward_lowering=True),
        _EagerOps(found),
    ):
        compiled(*args, **(kwargs or {}))
    return found
