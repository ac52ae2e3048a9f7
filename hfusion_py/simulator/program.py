"""Builds Ascend C files that come without an operator's host code."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hfusion_py.errors import HFusionError, warn_at
from hfusion_py.simulator import tiling
from hfusion_py.simulator.builder import Builder
from hfusion_py.simulator.diagnostics import read_source
from hfusion_py.simulator.host import Host
from hfusion_py.simulator.process import Executable


def build_program(builder: Builder, paths: Sequence[Path]) -> Executable:
    """A whole program, with its `main`."""
    units = preprocess(builder, *paths)
    if any(map(tiling.lacks_struct, units)):
        hint = "name the struct with REGISTER_TILING_DEFAULT(Struct);"
        raise HFusionError("GET_TILING_DATA has no struct to fill", hint=hint)
    return builder.link(units)


def preprocess(builder: Builder, *paths: Path) -> list[str]:
    units = builder.preprocess(*paths)
    if len(keys := tiling.open_keys("".join(units))) > 1:
        message = (
            f"the kernels have {len(keys)} tiling keys, and each takes the first that it tests"
        )
        hint = f"choose one by defining TILING_KEY_VAR, as in TILING_KEY_VAR={keys[0]}"
        warn_at(None, message, hint)
    return [_with_hosts_struct(builder, *pair) for pair in zip(paths, units, strict=True)]


def _with_hosts_struct(builder: Builder, path: Path, text: str) -> str:
    """As CANN's build does, this takes a missing tiling struct from the host's header."""
    if not tiling.reads_tiling(text) or "using NpuModelTiling" in text:
        return text
    folders = (path.parent, path.parent / "../op_host", *map(Path, builder.include_dirs))
    for header in filter(Path.is_file, (one / f"{path.stem}_tiling.h" for one in folders)):
        users = re.findall(r"REGISTER_TILING_DATA_CLASS\(\s*(\w+)", read_source(header))
        if users:
            own = [user for user in users if user.lower() == path.stem.replace("_", "")]
            defines = {name: value for name, value in builder.defines.items() if name != "main"}
            structs = Host(replace(builder, defines=defines), [header]).structs
            return structs.declared_in(text, (own or users)[0], defines.get("TILING_KEY_VAR"))
    return text
