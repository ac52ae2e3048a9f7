"""`FILE.py:FUNCTION`: imports a numpy or a torch function."""

import importlib.util
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import unwrap
from pathlib import Path
from traceback import extract_tb
from types import CodeType, ModuleType
from typing import Any

from hfusion_py.cli.sources import unreadable
from hfusion_py.cli.terminal import Terminal
from hfusion_py.errors import HFusionError, Location, did_you_mean
from hfusion_py.frontend.jit import Jitted
from hfusion_py.frontend.specs import Spec

_SIZES = 768, 96, 24, 12, 6
"""For a `?`, from the last axis on. They broadcast as the `?`s do, and most counts divide them."""


def names_function(word: str) -> bool:
    return bool(re.fullmatch(r".+\.py(:[^/\\]*)?", word, re.DOTALL))


def load_function(word: str, terminal: Terminal) -> Callable[..., Any]:
    file, _, name = (word if ".py:" in word else f"{word}:").rpartition(":")
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None
    if not name:
        raise HFusionError(f"say which function of {file} to print", hint=f"write {file}:FUNCTION")
    # Under its own name, so that `if __name__ == "__main__"` does not run.
    stem = Path(file).stem
    module = ModuleType(f"_{stem}" if stem in sys.modules else stem)
    module.__file__, sys.modules[module.__name__] = file, module
    sys.path.insert(0, str(Path(file).resolve().parent))
    try:
        terminal.sources[file] = importlib.util.decode_source(source)
        exec(compile(source, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == file
        ]
        line = (lines or [getattr(error, "lineno", None)])[-1]
        message = f"importing {file} raised {type(error).__name__}: {error}"
        raise HFusionError(message, Location(file, line, 1) if line else None) from None
    function: Callable[..., Any] | None = vars(module).get(name)
    if not callable(function) or isinstance(function, type):
        own = [
            x
            for x, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        ]
        hint = did_you_mean(name, own) or "name a function, or an instance of a torch module"
        raise HFusionError(f"{file} has no function '{name}'", hint=hint)
    return function


def is_torchs(function: Callable[..., Any]) -> bool:
    """By what it names; failing that, by whether its file imports anything of torch's."""
    if isinstance(function, Jitted) or (torch := sys.modules.get("torch")) is None:
        return False
    if isinstance(function, torch.nn.Module) or "Tensor" in str(
        getattr(function, "__annotations__", "")
    ):
        return True

    def packages(values: Sequence[Any]) -> set[str]:
        homes = (
            x.__name__ if isinstance(x, ModuleType) else getattr(x, "__module__", "")
            for x in values
        )
        return {str(home).partition(".")[0] for home in homes}

    scope = getattr(plain := unwrap(function), "__globals__", {})
    names = _names(plain.__code__) if scope else []
    named = packages([function, *(scope[name] for name in names if name in scope)])
    return "torch" in named or ("numpy" not in named and "torch" in packages([*scope.values()]))


def _names(code: CodeType) -> list[str]:
    inner = (one for one in code.co_consts if isinstance(one, CodeType))
    return [*code.co_names, *(name for one in inner for name in _names(one))]


def torch_example(call: Mapping[str, Any]) -> dict[str, Any]:
    """Meta tensors for the specs. A name stands for one size, wherever it is."""
    torch, named = sys.modules["torch"], dict[str, int]()

    def size(given: int | str | None, from_end: int) -> int:
        usual = _SIZES[min(from_end, len(_SIZES) - 1)]
        if isinstance(given, str):
            free = (usual * n for n in range(1, 1000) if usual * n not in named.values())
            return named.setdefault(given, next(free))
        return usual if given is None else given

    def example(value: Any) -> Any:
        if not isinstance(value, Spec):
            return value
        if value.shape is None:
            return {"b": True, "i": 2, "u": 2}.get(value.dtype.kind, 0.75)
        shape = [size(x, len(value.shape) - 1 - axis) for axis, x in enumerate(value.shape)]
        return torch.empty(shape, dtype=getattr(torch, value.dtype.name), device="meta")

    return {name: example(value) for name, value in call.items()}
