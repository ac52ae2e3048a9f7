"""`--emit DIR`: an Ascend C project for each kernel that a script launches."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.backends.ascendc.signature import identifier, operator_of
from hfusion_py.errors import HFusionError
from hfusion_py.passes.modules import find_entry
from hfusion_py.runtime.grid import Grid, Pointer

TARGET = "HFUSION_TRITON_TARGET"
"""The variable that names the chip, for `ascendc-sim` and for the projects."""


@dataclass
class Projects:
    folder: Path | None = None
    written: list[Path] = field(default_factory=list)
    refusals: list[HFusionError] = field(default_factory=list)
    """They do not stop the script, whose other kernels may well be printed."""
    _counts: Counter[str] = field(default_factory=Counter)

    def add(
        self, module: ModuleOp, entry: str, target: str | None, grid: Grid, args: Sequence[Any]
    ) -> None:
        """Triton compiles a kernel anew for other types and constants. Those get `_2`, `_3`, ..."""
        from hfusion_py.operators.build import build_operator

        assert self.folder is not None
        name = stem = identifier(entry)
        while self._counts[name.lower()]:
            self._counts[stem.lower()] += 1
            name = f"{stem}_{self._counts[stem.lower()]}"
        self._counts[name.lower()] += 1
        signature, (variant,) = operator_of([find_entry(module, entry)], name)
        given = [(x.buffer.size - x.start,) if isinstance(x, Pointer) else x for x in args]
        example = dict(zip((x.name for x in signature.parameters), [*given, *grid], strict=True))
        try:
            variants = [variant._replace(example=example)]
            build_operator(signature, variants, target=target).write(self.folder / name)
            self.written.append(self.folder / name)
        except HFusionError as error:
            self.refusals.append(error)


PROJECTS = Projects()
